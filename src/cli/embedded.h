/*
 * An authority and an agent in one helper process, for root on a machine where neither runs. Other
 * commands share it, and it leaves when the last has finished.
 */
#pragma once

#include "base/error.h"

/* Returns false if the state folder is busy, as when another one is starting or leaving. */
MUST_CHECK int embedded_start(void);

/* If ours is the last command, waits until nothing of it is left. */
void embedded_release(void);

int embedded_main(void);
