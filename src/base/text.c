#include "base/text.h"

#include "base/cleanup.h"

#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define LONGEST_DURATION (366L * 24 * 3600)

int name_check(const char *what, const char *name)
{
    size_t length = strlen(name);

    if (length < NAME_SIZE && strspn(name, LETTERS_AND_DIGITS) > 0 &&
        strspn(name, LETTERS_AND_DIGITS "._-") == length)
        return 0;
    OWNED_MEMORY char *shown = text_printable(name);

    return fail("\"%.80s\" is not a %s name. Use up to %d letters, digits, '.', '_' and '-', "
                "starting with a letter or digit",
                shown ? shown : "", what, NAME_SIZE - 1);
}

char *text_format(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0) {
        error_set("out of memory");
        text = NULL;
    }
    va_end(arguments);
    return text;
}

int text_into(char *out, size_t size, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(out, size, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= size)
        return fail("\"%.60s...\" is longer than %zu bytes", out, size - 1);
    return 0;
}

char *text_printable(const char *text)
{
    char *copy = malloc(4 * strlen(text) + 1);
    char *end = copy;

    if (!copy) {
        error_set("out of memory");
        return NULL;
    }
    for (const uint8_t *byte = (const uint8_t *)text; *byte; byte++) {
        if (*byte >= ' ' && *byte <= '~')
            *end++ = (char)*byte;
        else
            end += sprintf(end, "\\x%02x", *byte);
    }
    *end = '\0';
    return copy;
}

void text_hex(char *out, const void *bytes, size_t size)
{
    *out = '\0';
    for (size_t i = 0; i < size; i++)
        sprintf(out + 2 * i, "%02x", ((const uint8_t *)bytes)[i]);
}

int text_random_hex(char *out, size_t size)
{
    uint8_t bytes[64];
    size_t count = (size - 1) / 2;

    if (count > sizeof(bytes) || getrandom(bytes, count, 0) != (ssize_t)count)
        return fail_errno("reading random bytes");
    text_hex(out, bytes, count);
    return 0;
}

int text_to_number(const char *text, long least, long most, long *number)
{
    char *end;

    errno = 0;
    long value = strtol(text, &end, 10);

    if (*text < '0' || *text > '9' || *end || errno || value < least || value > most)
        return fail("\"%s\" is not a number from %ld to %ld", text, least, most);
    *number = value;
    return 0;
}

int text_to_seconds(const char *text, long *seconds)
{
    static const struct {
        const char *suffix;
        long seconds;
    } units[] = {{"", 1}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};
    char *suffix;
    long count = strtol(text, &suffix, 10);

    FOR_EACH(unit, units) {
        if (text_equal(suffix, unit->suffix) && count > 0 &&
            count <= LONGEST_DURATION / unit->seconds) {
            *seconds = count * unit->seconds;
            return 0;
        }
    }
    return fail("\"%s\" is not a duration from 1s to 366d. Write it like 90s, 15m or 12h", text);
}

const char *text_time(long long unix_time, char out[TIME_TEXT_SIZE])
{
    struct tm parts = {0};

    gmtime_r(&(time_t){unix_time}, &parts);
    strftime(out, TIME_TEXT_SIZE, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return out;
}

bool text_equal(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}
