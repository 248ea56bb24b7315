/* Which nodes belong to the cluster. Each function that answers a request returns the reply. */
#pragma once

#include "authority/authority.h"

json_t *nodes_invite(const struct authority *authority, const json_t *request);
json_t *nodes_list(const struct authority *authority, const json_t *request);
json_t *nodes_remove(const struct authority *authority, const json_t *request);

/* Spends a token and certifies the node's key. */
json_t *nodes_enrol(const struct authority *authority, const json_t *request);

/* Given a verified certificate, returns the namespaces that its node may run. */
json_t *nodes_recognise(const struct authority *authority, const X509 *certificate,
                        struct identity *identity);

/* Fails, saying why, unless the node has joined and may run the namespace. */
MUST_CHECK int nodes_check_namespace(const struct authority *authority, const char *node,
                                     const char *namespace);
