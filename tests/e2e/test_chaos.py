"""Four users' jobs, while tmd and its workers are killed at random. TM_CHAOS_JOBS=200 runs the long form."""

import collections
import contextlib
import os
import random
import signal
import time
from pathlib import Path

import harness
from wire import ALICE, BOB, CAROL, DAVE, Client, name_of, needs_root

JOBS = int(os.environ.get("TM_CHAOS_JOBS", "24"))
USERS = [ALICE, BOB, CAROL, DAVE]
EPOCHS = 6

# Faults this frequent would rightly fail a job under the usual cap.
CONFIG = "[devices]\ngpus = none\ncores = 3\nslice = 50ms\n[faults]\nmax_faults = 1000\n"


def submission(data, index, checkpoints):
    options = {"clauses": 20, "T": 15, "s": 3.9, "batch": 64, "epochs": EPOCHS, "seed": index, "threads": 1}
    return Client.submission(data=data, token=f"job {index}", checkpoint_every=checkpoints, **options)


def undisturbed_models(start_tmd, rows):
    client = Client(start_tmd(config=CONFIG))
    data = client.upload(rows)
    jobs = [client.call(submit=submission(data, index, 60)).id for index in range(JOBS)]
    return [client.download(client.wait(job).output.handle) for job in jobs]


class Storm:
    def __init__(self, daemon, rows, seed):
        self.daemon, self.random = daemon, random.Random(seed)
        self.clients = [Client(daemon, uid) for uid in USERS]
        self.data = [client.upload(rows) for client in self.clients]
        self.jobs, self.seen, self.unfinished = [], {}, set()

    def client(self, index):
        return self.clients[index % len(USERS)]

    def workers(self):
        return [
            int(pid) for pid in Path(f"/proc/{self.daemon.pid}/task/{self.daemon.pid}/children").read_text().split()
        ]

    def kill_worker(self):
        running = [job.worker_pid for client in self.clients for job in client.jobs() if job.worker_pid]
        if running := [pid for pid in running if pid in self.workers()]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.random.choice(running), signal.SIGKILL)

    def kill_daemon(self):
        workers = self.workers()
        self.daemon.kill()
        harness.wait_for(lambda: not any(map(harness.is_running, workers)), "the workers to die with tmd")
        self.daemon.start()
        self.clients = [Client(self.daemon, uid) for uid in USERS]

    def submit(self):
        """Sometimes the reply is lost, at any point between the request and the commit, and the submit is repeated."""
        index = len(self.jobs)
        request = submission(self.data[index % len(USERS)], index, 0)
        if index % 8 == 3:
            self.client(index).send(submit=request)
            time.sleep(self.random.uniform(0, 0.002))
            self.kill_daemon()
        self.jobs.append(self.client(index).call(submit=request).id)
        self.seen[index] = []
        self.unfinished.add(index)

    def follow(self):
        for index in sorted(self.unfinished):
            events = self.seen[index]
            events += self.client(index).events(self.jobs[index], after=len(events))
            if name_of(events[-1], "type") == "DONE":
                self.unfinished.remove(index)

    def rage(self):
        while len(self.jobs) < JOBS or self.unfinished:
            if len(self.jobs) < JOBS and len(self.unfinished) < 12:
                self.submit()
            time.sleep(self.random.uniform(0, 0.02))  # not a wait: it scatters the kills over the jobs' lives
            self.follow()
            if len(self.jobs) < JOBS:
                self.random.choices([self.kill_worker, self.kill_daemon, lambda: None], [4, 1, 5])[0]()


@needs_root
def test_no_job_is_lost_failed_doubled_or_changed(start_tmd, xor):
    rows = xor.train[0].read_bytes()
    storm = Storm(start_tmd(config=CONFIG), rows, seed=int(os.environ.get("TM_CHAOS_SEED", "1")))
    storm.rage()
    assert [job.id for job in storm.clients[0].jobs()] == storm.jobs

    causes = []
    for index, model in enumerate(undisturbed_models(start_tmd, rows)):
        client, job, seen = storm.client(index), storm.jobs[index], storm.seen[index]
        assert client.download(client.wait(job).output.handle) == model
        assert seen == client.events(job) and [event.number for event in seen] == list(range(1, len(seen) + 1))
        assert [event.epoch for event in seen if name_of(event, "type") == "EPOCH"] == list(range(1, EPOCHS + 1))
        causes += [event.cause for event in seen if name_of(event, "type") == "RESTART"]
    print(f"{JOBS} jobs, restarted after: {collections.Counter(causes)}")
    assert causes
