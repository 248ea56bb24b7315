/* The authority's Unix socket. Only its own user can open it, and may then do anything. */
#pragma once

#include "authority/authority.h"

MUST_CHECK int operator_listen(const struct authority *authority);
