#pragma once

#include "cell/view.h"

/* Adds to the view's notices what the job changed in its throwaway home, caches aside. */
MUST_CHECK int discarded_describe(struct view *view);
