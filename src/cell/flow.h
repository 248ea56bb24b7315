/* One line of `bulkhead monitor`, as the filter, a link or the gate reports it. */
#pragma once

#include "base/address.h"
#include "cell/filter_abi.h"

#include <jansson.h>

struct flow {
    bool allowed;
    bool inbound;
    const char *protocol;
    struct endpoint peer;
    uint16_t local_port; /* 0 where it has none yet */
    const char *peer_id; /* NULL until a certificate has proved it */
    const char *reason;
};

json_t *flow_message(const struct flow *flow);
json_t *flow_message_from_filter(const struct filter_flow *seen);

struct endpoint endpoint_from_filter(const struct filter_endpoint *endpoint);
struct filter_endpoint endpoint_to_filter(const struct endpoint *endpoint);
