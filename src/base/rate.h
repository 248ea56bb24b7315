/* Lets a fixed number of things through each second. */
#pragma once

#include "base/loop.h"

#include <stdbool.h>

struct rate {
    long second;
    unsigned used;
};

static inline bool rate_admits(struct rate *rate, unsigned per_second)
{
    long second = (long)clock_now();

    if (second != rate->second)
        *rate = (struct rate){.second = second};
    return rate->used++ < per_second;
}
