#pragma once

#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#undef fail /* cmocka has its own */
#include <cmocka.h>

#define assert_ok(call)                      \
    do {                                     \
        if ((call) < 0)                      \
            fail_msg("%s", error_message()); \
    } while (0)

#define assert_fails(call, reason)                                      \
    do {                                                                \
        assert_true((call) < 0);                                        \
        if (!strstr(error_message(), reason))                           \
            fail_msg("\"%s\" lacks \"%s\"", error_message(), (reason)); \
    } while (0)
