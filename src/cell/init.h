/*
 * Process 1 of a cell. It builds the sandbox as root, enters it for good, and then starts a
 * session for each client. The job ends when its first session does.
 */
#pragma once

int init_main(void);
