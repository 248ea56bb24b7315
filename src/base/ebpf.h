#pragma once

#include "base/error.h"

#include <bpf/libbpf.h>

/* Call before loading: keeps libbpf's words for the error message instead of printing them. */
void ebpf_capture_log(void);
void error_set_ebpf(const char *doing);
#define fail_ebpf(doing) (error_set_ebpf(doing), -1)

/*
 * Attaches the loaded programs whose names start with `prefix`. The cgroup itself holds them, so
 * they need no pin, outlive every process and go when it does.
 */
MUST_CHECK int ebpf_attach(struct bpf_object *object, const char *prefix, int cgroup);
