#include "link/aead.h"

#include <openssl/evp.h>

static const char *start(void)
{
    return "OpenSSL's choice";
}

static void *key_new(const uint8_t key[AEAD_KEY_SIZE], bool sealing)
{
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();

    if (cipher && EVP_CipherInit_ex2(cipher, EVP_aes_256_gcm(), key, NULL, sealing, NULL))
        return cipher;
    EVP_CIPHER_CTX_free(cipher);
    return NULL;
}

static void key_free(void *cipher)
{
    EVP_CIPHER_CTX_free(cipher);
}

static bool transform(EVP_CIPHER_CTX *cipher, const struct aead_job *job)
{
    int size;

    return EVP_CipherInit_ex2(cipher, NULL, NULL, job->nonce, -1, NULL) &&
           EVP_CipherUpdate(cipher, NULL, &size, job->header, (int)job->header_size) &&
           EVP_CipherUpdate(cipher, job->out, &size, job->in, (int)job->size);
}

static bool seal(void *cipher, const struct aead_job *job, uint8_t last)
{
    uint8_t *tag = job->out + job->size + 1;
    int size;

    return transform(cipher, job) &&
           EVP_CipherUpdate(cipher, job->out + job->size, &size, &last, 1) &&
           EVP_CipherFinal_ex(cipher, tag, &size) &&
           EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, AEAD_TAG_SIZE, tag) > 0;
}

static bool open(void *cipher, const struct aead_job *job)
{
    int size;

    return transform(cipher, job) &&
           EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, AEAD_TAG_SIZE,
                               (void *)(job->in + job->size)) > 0 &&
           EVP_CipherFinal_ex(cipher, job->out + job->size, &size);
}

const struct aead_engine aead_evp = {"evp", start, key_new, key_free, seal, open};
