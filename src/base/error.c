#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[1024];

VPRINTF_LIKE(2) static void compose(const char *cause, const char *format, va_list arguments)
{
    /* The cause or an argument may be the current message, so build the new one aside. */
    char text[sizeof(message)] = "";
    int saved = errno;
    int length = vsnprintf(text, sizeof(text), format, arguments);

    if (cause && length >= 0 && (size_t)length < sizeof(text))
        snprintf(text + length, sizeof(text) - (size_t)length, ": %s", cause);
    memcpy(message, text, sizeof(message));
    errno = saved;
}

void error_set(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    compose(NULL, format, arguments);
    va_end(arguments);
}

void error_set_errno(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    compose(strerror(errno), format, arguments);
    va_end(arguments);
}

void error_prefix(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    compose(message, format, arguments);
    va_end(arguments);
}

const char *error_message(void)
{
    return message;
}
