/* A command and its options as data, from which both parsing and help follow. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

#define EXIT_USAGE 2
#define ANY_NUMBER (-1)
#define MAX_OPTIONS 12

struct option_spec {
    const char *name;
    const char *value; /* how help shows its value; NULL for a flag */
    const char *help;
    bool repeats;
};

struct invocation {
    json_t *options; /* true, a string, or an array where it repeats. Strings may be any bytes. */
    char **operands;
};

struct command {
    const char *name; /* one word or two */
    const char *operands;
    int least, most;
    bool options_end_at_operand;
    const char *summary;
    /* Returns the exit status, or fails. */
    int (*run)(const struct invocation *invocation);
    int failure_status; /* 0 for the usual 1 */
    struct option_spec options[MAX_OPTIONS];
};

#define JSON_OPTION                       \
    {                                     \
        "json", NULL, "print JSON", false \
    }

extern const struct command command_run, command_job_list, command_job_show, command_job_stop,
    command_job_exec, command_job_forward, command_monitor, command_authority, command_agent,
    command_node_invite, command_node_list, command_node_remove;

/* `arguments` starts at the command's last word. Returns the exit status. */
int command_execute(const struct command *command, int count, char **arguments);

/* Prints error_message() as a fault in the command line, and returns EXIT_USAGE. */
int usage_error(void);

/* The option's value, or `otherwise`. */
const char *option_text(const struct invocation *invocation, const char *name,
                        const char *otherwise);

/* These leave `*value` alone where the option was not given. */
MUST_CHECK int option_number(const struct invocation *invocation, const char *name, long least,
                             long most, long *value);
MUST_CHECK int option_seconds(const struct invocation *invocation, const char *name, long *value);

/* Splits "a,b,c" into a new array of checked names. Spaces around a name do not count. */
json_t *names_from_list(const char *what, const char *list);
