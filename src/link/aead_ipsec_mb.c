/* Intel's multi-buffer library, which brings VAES to systems whose OpenSSL has none. */
#include "link/aead.h"

#include <intel-ipsec-mb.h>
#include <openssl/crypto.h>
#include <stdlib.h>

/* Only its table of functions is used, which threads can share. */
static IMB_MGR *library;
static IMB_ARCH architecture;

static const char *start(void)
{
    if (!library && (library = alloc_mb_mgr(0)))
        init_mb_mgr_auto(library, &architecture);
    if (!library || architecture < IMB_ARCH_AVX2)
        return NULL;
    /* Up to version 1.3 the VAES code needs AVX-512 as well. */
    return architecture == IMB_ARCH_AVX512 && library->features & IMB_FEATURE_VAES ? "VAES"
                                                                                   : "AES-NI";
}

static void *key_new(const uint8_t key[AEAD_KEY_SIZE], bool sealing)
{
    void *schedule;

    if (posix_memalign(&schedule, 64, sizeof(struct gcm_key_data)))
        return NULL;
    IMB_AES256_GCM_PRE(library, key, schedule);
    return schedule;
}

static void key_free(void *schedule)
{
    OPENSSL_cleanse(schedule, sizeof(struct gcm_key_data));
    free(schedule);
}

static bool seal(void *schedule, const struct aead_job *job, uint8_t last)
{
    struct gcm_context_data state;

    IMB_AES256_GCM_INIT(library, schedule, &state, job->nonce, job->header, job->header_size);
    IMB_AES256_GCM_ENC_UPDATE(library, schedule, &state, job->out, job->in, job->size);
    IMB_AES256_GCM_ENC_UPDATE(library, schedule, &state, job->out + job->size, &last, 1);
    IMB_AES256_GCM_ENC_FINALIZE(library, schedule, &state, job->out + job->size + 1, AEAD_TAG_SIZE);
    return true;
}

static bool open(void *schedule, const struct aead_job *job)
{
    struct gcm_context_data state;
    uint8_t tag[AEAD_TAG_SIZE];

    /* Were the library to refuse its arguments and write no tag, this could not match. */
    tag[0] = (uint8_t)~job->in[job->size];
    IMB_AES256_GCM_DEC(library, schedule, &state, job->out, job->in, job->size, job->nonce,
                       job->header, job->header_size, tag, sizeof(tag));
    /* It only computes the tag. Comparing is ours to do. */
    return CRYPTO_memcmp(tag, job->in + job->size, sizeof(tag)) == 0;
}

const struct aead_engine aead_ipsec_mb = {"ipsec-mb", start, key_new, key_free, seal, open};
