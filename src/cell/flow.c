#include "cell/flow.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "base/message.h"

#include <string.h>

json_t *flow_message(const struct flow *flow)
{
    char peer[ENDPOINT_TEXT_SIZE] = "";

    if (flow->peer.port || !address_is_any(&flow->peer.address))
        endpoint_text(&flow->peer, peer);
    return MESSAGE("flow", "s:s, s:s, s:s, s:s, s:i, s:o, s:o", "verdict",
                   flow->allowed ? "allowed" : "denied", "direction", flow->inbound ? "in" : "out",
                   "protocol", flow->protocol, "peer", peer, "local_port", flow->local_port,
                   "peer_id", json_printable(flow->peer_id ? flow->peer_id : ""), "reason",
                   json_printable(flow->reason));
}

static const char *protocol_name(uint16_t protocol)
{
    switch (protocol) {
    case IPPROTO_TCP:
        return "tcp";
    case IPPROTO_UDP:
        return "udp";
    case IPPROTO_ICMP:
    case IPPROTO_ICMPV6:
        return "icmp";
    case IPPROTO_SCTP:
        return "sctp";
    case IPPROTO_MPTCP:
        return "mptcp";
    default:
        return "other";
    }
}

json_t *flow_message_from_filter(const struct filter_flow *seen)
{
    static const char *const reasons[] = {
        [FILTER_SAME_CELL] = "same job on this node",
        [FILTER_NOT_MEMBER] = "not a member of the job",
        [FILTER_FOREIGN_SOCKET] = "that local socket is not the job's",
        [FILTER_UNENCRYPTED] = "between nodes only TCP through the link is allowed",
        [FILTER_PROTOCOL] = "only plain TCP and UDP are allowed",
    };

    return flow_message(&(struct flow){
        .allowed = seen->reason == FILTER_SAME_CELL,
        .inbound = seen->inbound,
        .protocol = protocol_name(seen->protocol),
        .peer = endpoint_from_filter(&seen->peer),
        .local_port = seen->local_port,
        .reason = seen->reason < COUNT(reasons) ? reasons[seen->reason] : "unknown",
    });
}

struct endpoint endpoint_from_filter(const struct filter_endpoint *endpoint)
{
    struct endpoint converted = {.port = endpoint->port};

    memcpy(&converted.address, &endpoint->address, sizeof(converted.address));
    return converted;
}

struct filter_endpoint endpoint_to_filter(const struct endpoint *endpoint)
{
    struct filter_endpoint converted = {.port = endpoint->port};

    memcpy(&converted.address, &endpoint->address, sizeof(converted.address));
    return converted;
}
