#include "cli/command.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/embedded.h"

#include <getopt.h>
#include <string.h>

#define FIRST_OPTION 256

static const struct command *current;

int usage_error(void)
{
    say("%s. See `bulkhead %s --help`.", error_message(), current->name);
    return EXIT_USAGE;
}

static void print_help(const struct command *command)
{
    printf("Usage: bulkhead %s%s %s\n\n%s.\n\n", command->name,
           command->options[0].name ? " [OPTION]..." : "",
           command->operands ? command->operands : "", command->summary);
    for (const struct option_spec *option = command->options; option->name; option++) {
        int width = printf("  --%s %s", option->name, option->value ? option->value : "");

        printf("%*s%s\n", width < 28 ? 28 - width : 1, "", option->help);
    }
}

static int record(const struct option_spec *option, json_t *options)
{
    if (option->repeats) {
        if (!json_object_get(options, option->name))
            TRY(json_put(options, option->name, json_array()));
        return json_push(json_object_get(options, option->name), json_string_nocheck(optarg));
    }
    if (json_object_get(options, option->name))
        return fail("--%s is given twice", option->name);
    if (option->value && !*optarg)
        return fail("--%s is empty", option->name);
    return json_put(options, option->name,
                    option->value ? json_string_nocheck(optarg) : json_true());
}

/* Returns whether help was asked for. */
static int parse(const struct command *command, int count, char **arguments,
                 struct invocation *invocation)
{
    struct option table[MAX_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};

    for (int i = 0; command->options[i].name; i++) {
        table[i + 1] = (struct option){command->options[i].name,
                                       command->options[i].value ? required_argument : no_argument,
                                       NULL, FIRST_OPTION + i};
    }
    opterr = 0;
    for (int found;
         (found = getopt_long(count, arguments, command->options_end_at_operand ? "+:h" : ":h",
                              table, NULL)) != -1;) {
        if (found == 'h')
            return true;
        if (found == ':')
            return fail("%s needs a value", arguments[optind - 1]);
        if (found < FIRST_OPTION && optopt && optopt < FIRST_OPTION)
            return fail("-%c is not an option of this command", optopt);
        if (found < FIRST_OPTION)
            return fail("%s is not an option of this command", arguments[optind - 1]);
        TRY(record(&command->options[found - FIRST_OPTION], invocation->options));
    }
    invocation->operands = arguments + optind;
    if (count - optind < command->least)
        return fail("this command needs %s", command->operands);
    if (command->most != ANY_NUMBER && count - optind > command->most)
        return fail("\"%s\" is one word too many", invocation->operands[command->most]);
    return false;
}

int command_execute(const struct command *command, int count, char **arguments)
{
    OWNED(json_t) *options = json_object();
    struct invocation invocation = {.options = options};

    current = command;
    int wants_help = parse(command, count, arguments, &invocation);

    if (wants_help < 0)
        return usage_error();
    if (wants_help) {
        print_help(command);
        return EXIT_SUCCESS;
    }
    int status = command->run(&invocation);

    embedded_release();

    if (status >= 0 && (fflush(stdout) || ferror(stdout)))
        status = fail_errno("writing to standard output");
    if (status >= 0)
        return status;
    say("%s.", error_message());
    return command->failure_status ? command->failure_status : EXIT_FAILURE;
}

const char *option_text(const struct invocation *invocation, const char *name,
                        const char *otherwise)
{
    return json_object_get(invocation->options, name) ? json_text(invocation->options, name)
                                                      : otherwise;
}

int option_number(const struct invocation *invocation, const char *name, long least, long most,
                  long *value)
{
    const char *text = option_text(invocation, name, NULL);

    return text && text_to_number(text, least, most, value) < 0 ? fail_while("--%s", name) : 0;
}

int option_seconds(const struct invocation *invocation, const char *name, long *value)
{
    const char *text = option_text(invocation, name, NULL);

    return text && text_to_seconds(text, value) < 0 ? fail_while("--%s", name) : 0;
}

json_t *names_from_list(const char *what, const char *list)
{
    OWNED(json_t) *names = json_array();
    OWNED_MEMORY char *copy = strdup(list);
    char *rest = NULL;

    for (const char *name = copy ? strtok_r(copy, ", \t\r\n", &rest) : NULL; name;
         name = strtok_r(NULL, ", \t\r\n", &rest)) {
        if (name_check(what, name) < 0 || json_push(names, json_string(name)) < 0)
            return NULL;
    }
    if (*list && !json_array_size(names)) {
        error_set("\"%s\" names no %s", list, what);
        return NULL;
    }
    return MOVE(names);
}
