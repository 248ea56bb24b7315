#include "base/json.h"

#include "base/cleanup.h"
#include "base/text.h"

#include <event2/http.h>

static const char *text_or_empty(const json_t *value)
{
    return json_is_string(value) ? json_string_value(value) : "";
}

const char *json_text(const json_t *object, const char *key)
{
    return text_or_empty(json_object_get(object, key));
}

const char *json_text_at(const json_t *array, size_t index)
{
    return text_or_empty(json_array_get(array, index));
}

long long json_whole(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

bool json_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

bool json_lists(const json_t *array, const char *text)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (text_equal(json_text_at(array, i), text))
            return true;
    }
    return false;
}

int json_put(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) < 0 ? fail("cannot record \"%s\"", key) : 0;
}

int json_push(json_t *array, json_t *value)
{
    return json_array_append_new(array, value) < 0 ? fail("cannot add to a list") : 0;
}

json_t *json_from_path(const char *path)
{
    OWNED_MEMORY char *encoded = evhttp_uriencode(path, -1, 0);

    return json_string(encoded);
}

char *json_to_path(const json_t *value)
{
    char *path = evhttp_uridecode(text_or_empty(value), 0, NULL);

    if (!path)
        error_set("out of memory");
    return path;
}

json_t *json_printable(const char *text)
{
    OWNED_MEMORY char *shown = text_printable(text);

    return json_string(shown);
}

char *json_join(const json_t *array, const char *separator)
{
    char *joined = NULL;
    size_t size;
    FILE *stream = open_memstream(&joined, &size);

    if (!stream) {
        error_set("out of memory");
        return NULL;
    }
    for (size_t i = 0; i < json_array_size(array); i++)
        fprintf(stream, "%s%s", i ? separator : "", json_text_at(array, i));
    fclose(stream);
    return joined;
}
