/*
 * The one error convention. A function that can fail returns a negative int or NULL and leaves a
 * sentence for error_message(). Callers pass it up, adding what they were doing where that helps.
 */
#pragma once

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define VPRINTF_LIKE(format_at) __attribute__((format(printf, format_at, 0)))

/* All three leave errno as they found it. */
PRINTF_LIKE(1) void error_set(const char *format, ...);
PRINTF_LIKE(1) void error_set_errno(const char *format, ...);
PRINTF_LIKE(1) void error_prefix(const char *format, ...);
const char *error_message(void);

#define fail(...) (error_set(__VA_ARGS__), -1)
#define fail_errno(...) (error_set_errno(__VA_ARGS__), -1)
#define fail_while(...) (error_prefix(__VA_ARGS__), -1)
#define fail_memory() fail("out of memory")

#define TRY(call)       \
    do {                \
        if ((call) < 0) \
            return -1;  \
    } while (0)

/* For a step whose failure changes nothing: the reason belongs in a comment at the call. */
#define BEST_EFFORT(call) ((void)!(call))
