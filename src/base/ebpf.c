#include "base/ebpf.h"

#include "base/text.h"

#include <bpf/bpf.h>
#include <string.h>

static char first_warning[256];

VPRINTF_LIKE(2)
static int keep_first_warning(enum libbpf_print_level level, const char *format, va_list arguments)
{
    if (level == LIBBPF_WARN && !first_warning[0]) {
        vsnprintf(first_warning, sizeof(first_warning), format, arguments);
        *strchrnul(first_warning, '\n') = '\0';
    }
    return 0;
}

void ebpf_capture_log(void)
{
    libbpf_set_print(keep_first_warning);
}

void error_set_ebpf(const char *doing)
{
    error_set_errno("%s, which needs Linux 5.15 or later with cgroup eBPF (%s)", doing,
                    first_warning);
}

int ebpf_attach(struct bpf_object *object, const char *prefix, int cgroup)
{
    for (struct bpf_program *program = NULL;
         (program = bpf_object__next_program(object, program));) {
        if (bpf_program__autoload(program) &&
            text_starts_with(bpf_program__name(program), prefix) &&
            bpf_prog_attach(bpf_program__fd(program), cgroup,
                            bpf_program__expected_attach_type(program), BPF_F_ALLOW_MULTI) < 0)
            return fail_errno("attaching the eBPF program %s", bpf_program__name(program));
    }
    return 0;
}
