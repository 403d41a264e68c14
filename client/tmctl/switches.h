/* A verb's flags and options as one list, in the order and the groups in which help and the manual show them. */
#ifndef TM_CLIENT_TMCTL_SWITCHES_H
#define TM_CLIENT_TMCTL_SWITCHES_H

#include "client/tmctl/tmctl.h"

enum { MAX_SWITCHES = FLAG_COUNT + TM_OPTION_COUNT };

struct switch_entry {
    const char *group; /* the same pointer for all in one group */
    bool common;       /* every verb takes it */
    const char *name;
    const char *placeholder;
    char usage[64]; /* as in "-o, --output FILE" */
    char help[256]; /* with the default, if there is one */
};

size_t list_switches(const struct verb *verb, struct switch_entry entries[MAX_SWITCHES]);

/* What the operands of all verbs mean, and how tune is told what to search. */
extern const char operand_help[], search_help[];

#endif
