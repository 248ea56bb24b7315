#include "base/log.h"

#include "base/cleanup.h"
#include "base/text.h"

#include <stdarg.h>
#include <time.h>

VPRINTF_LIKE(2) static void write_line(const char *prefix, const char *format, va_list arguments)
{
    char text[4096];

    vsnprintf(text, sizeof(text), format, arguments);
    OWNED_MEMORY char *shown = text_printable(text);

    if (shown)
        fprintf(stderr, "%s %s\n", prefix, shown);
}

void say(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    write_line("bulkhead:", format, arguments);
    va_end(arguments);
}

void log_line(const char *format, ...)
{
    char now[TIME_TEXT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    write_line(text_time(time(NULL), now), format, arguments);
    va_end(arguments);
}
