#include "agent/host.h"

#include "base/json.h"
#include "cell/members.h"

#include <ifaddrs.h>
#include <net/if.h>

static struct endpoint named;

void host_learn_name(void)
{
    char name[HOST_SIZE] = "";
    char with_port[HOST_SIZE + sizeof(":0")];

    gethostname(name, sizeof(name) - 1);
    snprintf(with_port, sizeof(with_port), "%s:0", name);
    BEST_EFFORT(endpoint_resolve(with_port, &named)); /* many hosts' names resolve nowhere */
}

static bool is_usable(const struct ifaddrs *interface, struct in6_addr *address)
{
    if (!interface->ifa_addr || !(interface->ifa_flags & IFF_UP))
        return false;
    *address = endpoint_from_socket_address(interface->ifa_addr).address;
    return !address_is_any(address) && !address_is_loopback(address) &&
           !IN6_IS_ADDR_LINKLOCAL(address);
}

static json_t *list_addresses(const struct in6_addr *preferred)
{
    const struct in6_addr *const passes[] = {&named.address, preferred, NULL};
    OWNED(json_t) *addresses = json_array();
    struct ifaddrs *interfaces;

    if (getifaddrs(&interfaces) < 0)
        return NULL;
    FOR_EACH(wanted, passes) {
        for (const struct ifaddrs *interface = interfaces; interface;
             interface = interface->ifa_next) {
            struct in6_addr address;
            char text[ADDRESS_TEXT_SIZE];

            if (is_usable(interface, &address) && (!*wanted || address_equal(*wanted, &address)) &&
                json_array_size(addresses) < NODE_MAX_ADDRESSES &&
                !json_lists(addresses, address_text(&address, text)))
                json_array_append_new(addresses, json_string(text));
        }
    }
    freeifaddrs(interfaces);
    return MOVE(addresses);
}

json_t *host_describe(const struct agent *agent, const struct in6_addr *preferred)
{
    char hostname[HOST_SIZE] = "";

    gethostname(hostname, sizeof(hostname) - 1);
    return json_pack("{s:s, s:i, s:o}", "hostname",
                     hostname_check(hostname) < 0 ? agent->membership.node : hostname, "gate_port",
                     agent->gate_port, "addresses", list_addresses(preferred));
}
