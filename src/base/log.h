#pragma once

#include "base/error.h"

/* One line on standard error, as "bulkhead: TEXT". Control bytes in TEXT are shown escaped. */
PRINTF_LIKE(1) void say(const char *format, ...);

/* The same with the time in front, for daemons. */
PRINTF_LIKE(1) void log_line(const char *format, ...);
