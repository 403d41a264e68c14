/*
 * Rows hold protobuf messages, so a new fact about a job needs no migration. The process has the database to
 * itself, which lets its write-ahead log do without shared memory, and so work on a network file system.
 */
#include "daemon/storage/journal.h"

#include "daemon/memory.h"

#include <errno.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>

/* migrations[n] turns schema version n into n + 1. Append only: released ones have already run. */
static const char *const migrations[] = {
    "CREATE TABLE jobs (id INTEGER PRIMARY KEY AUTOINCREMENT, submit BLOB NOT NULL, record BLOB NOT NULL);"
    "CREATE TABLE events (job INTEGER, number INTEGER, event BLOB NOT NULL, PRIMARY KEY (job, number)) WITHOUT ROWID;",
};

enum statement { INSERT_JOB, UPDATE_JOB, INSERT_EVENT, DELETE_JOB, DELETE_EVENTS, READ_JOBS, READ_EVENTS, STATEMENTS };

static const char *const sources[STATEMENTS] = {
    [INSERT_JOB] = "INSERT OR REPLACE INTO jobs (id, record, submit) VALUES (?1, ?2, ?3)",
    [UPDATE_JOB] = "UPDATE jobs SET record = ?2 WHERE id = ?1",
    [INSERT_EVENT] = "INSERT OR REPLACE INTO events (job, number, event) VALUES (?1, ?2, ?3)",
    [DELETE_JOB] = "DELETE FROM jobs WHERE id = ?1",
    [DELETE_EVENTS] = "DELETE FROM events WHERE job = ?1",
    [READ_JOBS] = "SELECT submit, record FROM jobs ORDER BY id",
    [READ_EVENTS] = "SELECT event FROM events WHERE job = ?1 AND number > ?2 AND number <= ?3 ORDER BY number",
};

struct journal {
    sqlite3 *database;
    sqlite3_stmt *statements[STATEMENTS];
};

static int to_errno(int code)
{
    if (code == SQLITE_OK || code == SQLITE_DONE || code == SQLITE_ROW)
        return 0;
    return code == SQLITE_FULL ? -ENOSPC : -EIO;
}

static int execute(struct journal *journal, const char *source)
{
    return to_errno(sqlite3_exec(journal->database, source, NULL, NULL, NULL));
}

/* 0 if there is no row, and -1 on failure. */
static int64_t query_number(struct journal *journal, const char *source)
{
    sqlite3_stmt *statement;
    if (sqlite3_prepare_v2(journal->database, source, -1, &statement, NULL) != SQLITE_OK)
        return -1;
    int64_t number = sqlite3_step(statement) == SQLITE_ROW ? sqlite3_column_int64(statement, 0) : 0;
    return sqlite3_finalize(statement) == SQLITE_OK ? number : -1;
}

static bool migrate(struct journal *journal, size_t version)
{
    for (; version < COUNT_OF(migrations); version++) {
        char *source =
            must(sqlite3_mprintf("BEGIN; %s PRAGMA user_version = %d; COMMIT", migrations[version], (int)version + 1));
        int status = execute(journal, source);
        sqlite3_free(source);
        if (status < 0)
            return false;
    }
    return true;
}

static bool prepare_statements(struct journal *journal)
{
    for (size_t i = 0; i < STATEMENTS; i++)
        if (sqlite3_prepare_v2(journal->database, sources[i], -1, &journal->statements[i], NULL) != SQLITE_OK)
            return false;
    return true;
}

struct journal *journal_open(const char *path, bool lock, char *why, size_t why_size)
{
    static const char settings[] = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL;"
                                   "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                                   "PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY;"
                                   "PRAGMA cache_size = 64";
    struct journal *journal = allocate(sizeof *journal);
    bool opened = sqlite3_open_v2(path, &journal->database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE,
                                  lock ? NULL : "unix-none") == SQLITE_OK &&
                  execute(journal, settings) == 0;
    int64_t version = opened ? query_number(journal, "PRAGMA user_version") : -1;
    if (version > (int64_t)COUNT_OF(migrations))
        snprintf(why, why_size, "%s was written by a newer tmd: its schema is version %lld, and this one knows %zu",
                 path, (long long)version, COUNT_OF(migrations));
    else if (version < 0 || !migrate(journal, (size_t)version) || !prepare_statements(journal))
        snprintf(why, why_size, "%s: %s", path, sqlite3_errmsg(journal->database));
    else
        return journal;
    journal_close(journal);
    return NULL;
}

void journal_close(struct journal *journal)
{
    for (size_t i = 0; i < STATEMENTS; i++)
        sqlite3_finalize(journal->statements[i]);
    sqlite3_close(journal->database);
    free(journal);
}

int journal_begin(struct journal *journal, bool durable)
{
    return execute(journal, durable ? "PRAGMA synchronous = FULL; BEGIN" : "PRAGMA synchronous = NORMAL; BEGIN");
}

int journal_end(struct journal *journal, int status)
{
    if (status == 0)
        status = execute(journal, "COMMIT");
    if (!sqlite3_get_autocommit(journal->database))
        execute(journal, "ROLLBACK");
    /* On a full disk, emptying the log lets later transactions reuse the space that it already has. */
    if (status < 0)
        execute(journal, "PRAGMA wal_checkpoint(RESTART)");
    return status;
}

static sqlite3_stmt *statement_for(struct journal *journal, enum statement which, uint64_t job)
{
    sqlite3_bind_int64(journal->statements[which], 1, (sqlite3_int64)job);
    return journal->statements[which];
}

static void bind_bytes(sqlite3_stmt *statement, int place, ProtobufCBinaryData bytes)
{
    sqlite3_bind_blob64(statement, place, bytes.data, bytes.len, SQLITE_STATIC);
}

static ProtobufCBinaryData column_bytes(sqlite3_stmt *statement, int column)
{
    uint8_t *data = (uint8_t *)sqlite3_column_blob(statement, column);
    return (ProtobufCBinaryData){.len = (size_t)sqlite3_column_bytes(statement, column), .data = data};
}

static int run(sqlite3_stmt *statement)
{
    sqlite3_step(statement);
    return to_errno(sqlite3_reset(statement));
}

int journal_put_job(struct journal *journal, uint64_t job, ProtobufCBinaryData submit, ProtobufCBinaryData record)
{
    sqlite3_stmt *statement = statement_for(journal, submit.len ? INSERT_JOB : UPDATE_JOB, job);
    bind_bytes(statement, 2, record);
    if (submit.len)
        bind_bytes(statement, 3, submit);
    return run(statement);
}

int journal_put_event(struct journal *journal, uint64_t job, uint64_t number, ProtobufCBinaryData event)
{
    sqlite3_stmt *statement = statement_for(journal, INSERT_EVENT, job);
    sqlite3_bind_int64(statement, 2, (sqlite3_int64)number);
    bind_bytes(statement, 3, event);
    return run(statement);
}

int journal_delete_job(struct journal *journal, uint64_t job)
{
    int status = run(statement_for(journal, DELETE_EVENTS, job));
    return status < 0 ? status : run(statement_for(journal, DELETE_JOB, job));
}

int journal_read_jobs(struct journal *journal, job_reader *reader, void *context)
{
    sqlite3_stmt *statement = journal->statements[READ_JOBS];
    while (sqlite3_step(statement) == SQLITE_ROW)
        if (!reader(context, column_bytes(statement, 0), column_bytes(statement, 1)))
            break;
    return to_errno(sqlite3_reset(statement));
}

int journal_read_events(struct journal *journal, uint64_t job, uint64_t after, uint64_t last, event_reader *reader,
                        void *context)
{
    sqlite3_stmt *statement = statement_for(journal, READ_EVENTS, job);
    sqlite3_bind_int64(statement, 2, (sqlite3_int64)after);
    sqlite3_bind_int64(statement, 3, (sqlite3_int64)last);
    while (sqlite3_step(statement) == SQLITE_ROW)
        if (!reader(context, column_bytes(statement, 0)))
            break;
    return to_errno(sqlite3_reset(statement));
}

uint64_t journal_last_job(struct journal *journal)
{
    int64_t last = query_number(journal, "SELECT seq FROM sqlite_sequence WHERE name = 'jobs'");
    return last < 0 ? 0 : (uint64_t)last;
}
