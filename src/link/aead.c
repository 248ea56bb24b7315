#include "link/aead.h"

#include "base/cleanup.h"
#include "base/text.h"

const struct aead_engine *aead_start(const char *name, const char **instructions)
{
    static const struct aead_engine *const fastest_first[] = {
#ifdef HAVE_IPSEC_MB
        &aead_ipsec_mb,
#endif
        &aead_evp,
    };

    FOR_EACH(engine, fastest_first) {
        if ((text_equal(name, "auto") || text_equal(name, (*engine)->name)) &&
            (*instructions = (*engine)->start()))
            return *engine;
    }
    error_set("the engine \"%s\" is not available here. The engines are auto, evp, and on x86-64 "
              "ipsec-mb",
              name);
    return NULL;
}
