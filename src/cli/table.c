#include "cli/table.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "base/text.h"

#include <string.h>

static char *pairs_text(json_t *object)
{
    OWNED(json_t) *pairs = json_array();
    const char *key;
    json_t *value;

    json_object_foreach(object, key, value)
        json_array_append_new(pairs, json_sprintf("%s=%s", key, json_text(object, key)));
    return json_join(pairs, ",");
}

static char *raw_text(json_t *value)
{
    if (json_is_array(value))
        return json_join(value, ",");
    if (json_is_object(value))
        return pairs_text(value);
    if (json_is_integer(value))
        return text_format("%lld", json_integer_value(value));
    if (json_is_boolean(value))
        return strdup(json_is_true(value) ? "yes" : "no");
    return strdup(json_is_string(value) ? json_string_value(value) : "");
}

static char *cell_text(const json_t *row, const struct column *column)
{
    OWNED_MEMORY char *raw =
        row ? raw_text(json_object_get(row, column->key)) : strdup(column->heading);

    return raw ? text_printable(*raw ? raw : "-") : NULL;
}

/* Measures the row, and prints it too if asked. With `row` NULL, the headings. */
static int lay_out(const json_t *row, const struct column *columns, int *widths, bool print)
{
    for (int i = 0; columns[i].key; i++) {
        OWNED_MEMORY char *text = cell_text(row, &columns[i]);

        if (!text)
            return fail_memory();
        if ((int)strlen(text) > widths[i])
            widths[i] = (int)strlen(text);
        if (print && columns[i + 1].key)
            printf("%-*s  ", widths[i], text);
        else if (print)
            puts(text);
    }
    return 0;
}

int print_table(const json_t *rows, const struct column *columns)
{
    int widths[MAX_COLUMNS] = {0};

    for (int print = false; print <= true; print++) {
        TRY(lay_out(NULL, columns, widths, print));
        for (size_t i = 0; i < json_array_size(rows); i++)
            TRY(lay_out(json_array_get(rows, i), columns, widths, print));
    }
    return 0;
}

int print_fields(const json_t *object, const struct column *fields)
{
    for (; fields->key; fields++) {
        OWNED_MEMORY char *text = cell_text(object, fields);

        if (!text)
            return fail_memory();
        printf("%-11s %s\n", fields->heading, text);
    }
    return 0;
}

int print_json(const json_t *value, size_t flags)
{
    json_dumpf(value, stdout, flags | JSON_ENSURE_ASCII);
    putchar('\n');
    return 0;
}
