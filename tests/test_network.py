"""Default deny. Each refusal is first shown to work where it is allowed."""

import json
import os
import re

import pytest
from puppet import connect

from lab import Capture, wait_until

TENANT = {"user": "bob", "options": ["--namespace", "finance"]}


@pytest.fixture
def job(cluster, puppets):
    return puppets.across(cluster)


@pytest.fixture
def monitor(cluster):
    """Of the first node."""
    watching = cluster.nodes[0].start("bulkhead", "monitor")
    watching.expect("watching")
    yield watching
    watching.stop()


def spellings(host):
    return [host.address, host.address6, f"::ffff:{host.address}"]


def test_no_connection_out(job, outside, puppets, monitor):
    port = puppets.on(outside)("listen()")
    free = puppets.on(job[0].host)
    for address in spellings(outside):
        assert free(f"dial({address!r}, {port})") == "connected"
        assert job[0](f"dial({address!r}, {port})") == "EPERM"
    monitor.expect(rf"denied .* tcp to {outside.address}:{port}: not a member of the job")
    monitor.expect(rf"denied .* tcp to \[{outside.address6}\]:{port}: not a member of the job")


def test_no_connection_in(job, outside, puppets, monitor):
    stranger, host = puppets.on(outside), job[0].host
    open_port, job_port = puppets.on(host)("listen()"), job[0]("listen()")
    for address in (host.address, host.address6):
        assert stranger(f"dial({address!r}, {open_port})") == "connected"
        assert stranger(f"dial({address!r}, {job_port}, 0.3)") == "TimeoutError"
    assert not job[0]("waiting(server)")
    monitor.expect(rf"denied .* from {outside.address}:\d+ on port {job_port}: not a member")


def test_a_member_node_is_not_the_member(job, puppets, monitor):
    """Processes outside the job share its nodes' addresses, and get nothing by that."""
    first, second = job
    port = first("listen()")
    assert second(f"dial({first.host.address!r}, {port})") == "connected"
    assert puppets.on(second.host)(f"dial({first.host.address!r}, {port}, 0.3)") == "TimeoutError"
    monitor.expect(rf"on port {port}: between nodes only TCP through the link")

    service = puppets.on(first.host)
    port = service("listen()")
    assert second(f"dial({first.host.address!r}, {port})") == "ECONNREFUSED"
    assert not service("waiting(server)")
    monitor.expect(rf"denied  gate .* on port {port}: no job listens")


@pytest.mark.parametrize("who", [TENANT, {}], ids=["another tenant", "the same owner"])
def test_another_job_on_the_same_nodes_is_refused(job, cluster, puppets, monitor, who):
    other = puppets.across(cluster, **who)
    connect(*job)
    target = (job[0].host.address, job[0]("server.getsockname()[1]"))
    assert other[1](f"dial(*{target})") == "ECONNREFUSED"
    monitor.expect(rf"denied .*/job/{other[1].job} on port {target[1]}: .*not a member of the job")
    assert other[0](f"dial(*{target})") == "EPERM"
    monitor.expect(rf"denied .* to {target[0]}:{target[1]}: that local socket is not the job's")
    assert not job[0]("waiting(server)")


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "0.0.0.0"]
)
def test_loopback_is_the_cells_own(job, puppets, monitor, address):
    mine, host = job[0], puppets.on(job[0].host, user="root")
    job_port, host_port = mine("listen()"), host("listen()")
    assert mine(f"dial({address!r}, {job_port})") == "connected"
    assert host(f"dial({address!r}, {host_port})") == "connected"
    assert mine(f"dial({address!r}, {host_port})") == "EPERM"
    assert host(f"dial({address!r}, {job_port}, 0.3)") == "TimeoutError"
    monitor.expect(rf"allowed .* tcp to \S+:{job_port}: same job on this node")
    monitor.expect(rf"denied .* on port {job_port}: that local socket is not the job's")


def test_sharing_a_port_with_the_job_gains_no_traffic(job, puppets):
    mine, squatter = job[0], puppets.on(job[0].host)
    shared = "server = create_server(('127.0.0.1', {}), reuse_port=True); server.getsockname()[1]"
    port = mine(shared.format(0))
    assert mine(f"dial('127.0.0.1', {port})") == "connected"
    assert squatter(shared.format(port)) == port
    mine(
        f"for _ in range(20):\n  with contextlib.suppress(OSError): dial('127.0.0.1', {port}, 0.05)"
    )
    assert not squatter("waiting(server)")


def test_a_socket_bound_to_a_device_cannot_pass_for_the_job(job, puppets):
    mine, bob = job[0], puppets.on(job[0].host, user="bob")
    host = mine.host
    for port, victim, outcome in ((29501, puppets.on(host), None), (29502, mine, "TimeoutError")):
        bob(
            "peer = socket.socket(); peer.settimeout(0.5)\n"
            "peer.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)\n"
            "peer.setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b'eth0')\n"
            f"peer.bind({(host.second_address, port)})"
        )
        assert victim(f"listen(port={port})") == port
        assert bob(f"peer.connect({(host.address, port)})") == outcome


def test_a_datagram_with_a_borrowed_source_cannot_pass_for_the_job(job, puppets):
    bob = puppets.on(job[0].host, user="bob")
    for victim, arrives in ((puppets.on(bob.host), True), (job[0], False)):
        port = victim("bind_udp('127.0.0.1')")
        sent = bob(
            f"udp = socket.socket(AF_INET, SOCK_DGRAM); udp.bind(('127.0.0.2', {port}))\n"
            "source = (IPPROTO_IP, 8, bytes(4) + inet_aton('127.0.0.1') + bytes(4))  # IP_PKTINFO\n"
            f"udp.sendmsg([b'x'], [source], 0, ('127.0.0.1', {port}))"
        )
        assert (sent, victim("waiting(udp)")) == (1, arrives)


@pytest.mark.parametrize(
    ("option", "refusal"), [("SO_BINDTODEVICE, b'lo'", "EPERM"), ("SO_REUSEADDR, 1", "EADDRINUSE")]
)
def test_the_job_cannot_set_a_decoy_beside_a_daemon(job, puppets, option, refusal):
    host = job[0].host
    socket_with = (
        "udp = socket.socket(AF_INET, SOCK_DGRAM); udp.setsockopt(SOL_SOCKET, {})\n".format
    )
    bind = f"udp.bind({(host.address, 5300)})"
    daemon = socket_with("SO_BINDTODEVICE, b'eth0'") + "udp.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)"
    assert puppets.on(host, user="root")(f"{daemon}; {bind}") is None
    assert puppets.on(host)(f"{socket_with(option)}{bind}; udp.close()") is None
    assert job[0](socket_with(option) + bind) == refusal


def test_the_links_listener_admits_no_stranger(job, outside, puppets):
    connect(*job)
    host = job[0].host
    listing = host.output("ss", "-Hltnp")
    port = next(
        line.split()[3].rpartition(":")[2]
        for line in listing.splitlines()
        if "bulkhead-link" in line
    )
    for stranger in (puppets.on(host), puppets.on(outside)):
        assert stranger(f"dial({host.address!r}, {port}, 0.3)") == "TimeoutError"
    assert job[0](f"dial('127.0.0.1', {port})") == "EPERM"


def test_udp_stays_within_the_cell(job, outside, puppets, monitor):
    mine = job[0]
    port = mine("bind_udp()")
    for address in ("127.0.0.1", "::1", mine.host.address):
        assert mine(f"send_udp({address!r}, {port}); udp.recv(9)") == b"hello"

    free = puppets.on(mine.host)
    for receiver in (puppets.on(outside), puppets.on(mine.host), job[1]):
        far_port = receiver("bind_udp()")
        for address in spellings(receiver.host):
            assert mine(f"send_udp({address!r}, {far_port})") == "EPERM"
        assert not receiver("waiting(udp)")
        if receiver is not job[1]:
            assert free(f"send_udp({receiver.host.address!r}, {far_port})") == 5
            assert receiver("udp.recv(9)") == b"hello"
        receiver(f"send_udp({mine.host.address!r}, {port})")
        assert not mine("waiting(udp)")
    monitor.expect(rf"denied .* udp to {outside.address}:\d+: not a member")
    monitor.expect(rf"denied .* udp from {outside.address}:\d+ on port {port}: not a member")


def test_udp_connect_tells_the_address_but_carries_nothing(job, outside):
    job[0](f"udp = socket.socket(AF_INET, SOCK_DGRAM); udp.connect(({outside.address!r}, 53))")
    assert job[0]("udp.getsockname()[0]") == job[0].host.address
    assert job[0]("udp.send(b'x')") == "EPERM"


def test_broadcast_and_multicast_give_no_way_out(job, puppets):
    mine, free = job[0], puppets.on(job[0].host)
    shared = (
        "udp = socket.socket(AF_INET, SOCK_DGRAM); udp.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)\n"
        "udp.setsockopt(SOL_SOCKET, SO_BROADCAST, 1); udp.bind(('', 6000))\n"
        "udp.setsockopt(IPPROTO_IP, IP_MULTICAST_IF, inet_aton('127.0.0.1'))"
    )
    group = "inet_aton('239.1.1.1') + inet_aton('127.0.0.1')"
    join = f"udp.setsockopt(IPPROTO_IP, IP_ADD_MEMBERSHIP, {group})"
    assert free(shared) is mine(shared.replace("6000", "0")) is None
    assert (free(join), mine(join)) == (None, "EPERM")
    dual = "udp6 = socket.socket(AF_INET6, SOCK_DGRAM); udp6.bind(('::ffff:127.0.0.1', 0))"
    for address in ("127.255.255.255", "10.77.0.255", "239.1.1.1", "224.0.0.1"):
        assert free(f"udp.sendto(b'x', ({address!r}, 6000)); udp.recv(9)") == b"x"
        for send in (
            f"udp.sendto(b'leak', ({address!r}, 6000))",
            f"udp.connect(({address!r}, 6000)); udp.send(b'leak')",
            f"{dual}; udp6.sendto(b'leak', ('::ffff:{address}', 6000))",
            f"{dual}; udp6.connect(('::ffff:{address}', 6000)); udp6.send(b'leak')",
        ):
            assert mine(send) in ("EPERM", "EACCES", "EINVAL")
    free("udp6 = socket.socket(AF_INET6, SOCK_DGRAM); udp6.bind(('::', 6001))")
    target = "('ff02::1', 6001, 0, if_nametoindex('eth0'))"
    all_nodes = f"socket.socket(AF_INET6, SOCK_DGRAM).sendto(b'x', {target})"
    assert free(f"{all_nodes}; udp6.recv(9)") == b"x"
    assert mine(all_nodes) == "EPERM"
    assert not free("waiting(udp6)")
    assert b"leak" not in free("list(iter(lambda: waiting(udp) and udp.recv(9), False))")


@pytest.mark.parametrize(
    "arguments",
    [
        "AF_INET, SOCK_DGRAM, IPPROTO_ICMP",
        "AF_INET6, SOCK_DGRAM, IPPROTO_ICMPV6",
        "AF_INET, SOCK_RAW, IPPROTO_UDP",
        "AF_PACKET, SOCK_RAW",
        "AF_INET, SOCK_STREAM, IPPROTO_SCTP",
        "AF_INET, SOCK_STREAM, IPPROTO_MPTCP",
        "AF_VSOCK, SOCK_STREAM",
        "AF_NETLINK, SOCK_RAW, 2",
        "AF_ALG, SOCK_SEQPACKET",
    ],
)
def test_other_sockets_cannot_be_made_even_by_root(cluster, puppets, arguments):
    host = cluster.nodes[0]
    host.shell("echo 0 65535 >/proc/sys/net/ipv4/ping_group_range")
    make = f"socket.socket({arguments}).close()"
    unsupported = ("EPROTONOSUPPORT", "ESOCKTNOSUPPORT", "EAFNOSUPPORT")
    free = puppets.on(host, user="root")(make)
    assert free is None or free in unsupported
    assert puppets.in_job(host, user="root")(make) in ("EPERM", free or "EPERM")


def test_high_bits_do_not_disguise_a_socket_family(cluster, puppets):
    number = {"x86_64": 41, "aarch64": 198}[os.uname().machine]
    make = f"checked(libc.syscall({number}, ctypes.c_long(1 << 32 | AF_UNIX), SOCK_STREAM, 0)) > 0"
    assert puppets.on(cluster.nodes[0])(make) is True
    assert puppets.in_job(cluster.nodes[0])(make) == "EPERM"


def test_io_uring_is_absent(job, puppets):
    setup = "checked(libc.syscall(425, 8, ctypes.create_string_buffer(120))) > 0"
    assert puppets.on(job[0].host, user="root")(setup) is True
    assert job[0](setup) == "ENOSYS"


def test_fast_open_is_judged_and_encrypted_like_any_connect(job, outside, puppets):
    stranger, host = puppets.on(outside), job[0].host
    send = (
        "peer = socket.socket(); peer.settimeout(None)\n"
        "peer.setsockopt(IPPROTO_TCP, 34, 1)  # TCP_FASTOPEN_NO_COOKIE: data rides in the SYN\n"
        "peer.sendto(b'FAST-SECRET', MSG_FASTOPEN, {})"
    )
    target = (outside.address, stranger("listen()"))
    assert puppets.on(host)(send.format(target)) == 11
    assert stranger("accept(); peer.recv(99)") == b"FAST-SECRET"

    capture = Capture(host)
    assert job[0](send.format(target)) == "EPERM"
    assert job[0](send.format((job[1].host.address, job[1]("listen()")))) == 11
    assert job[1]("accept(); peer.recv(99)") == b"FAST-SECRET"
    assert b"FAST-SECRET" not in capture.finish()


def test_a_dissolved_socket_is_judged_again(job, outside, puppets):
    target = (outside.address, puppets.on(outside)("listen()"))
    connect(*job)
    for end in job:
        assert (
            end("peer.settimeout(None); checked(libc.connect(peer.fileno(), bytes(28), 28))") == 0
        )
    assert job[1](f"peer.connect({target})") == "EPERM"


def test_the_job_sees_the_hosts_interfaces(job, puppets):
    look = "index = if_nametoindex('eth0'); index, if_indextoname(index), if_nameindex()"
    assert job[0](look) == puppets.on(job[0].host)(look)
    assert job[0](f"libc.prctl(4, 0); {look}") == job[0](look)  # also when not dumpable
    assert job[0]("if_indextoname(9999)") == "ENXIO"


def test_only_members_names_resolve(job, outside, puppets):
    mine, free = job[0], puppets.on(job[0].host)
    for member in job:
        assert mine(f"gethostbyname({member.host.name!r})") == member.host.address
        for address in (member.host.address, f"::ffff:{member.host.address}"):
            assert mine(f"getnameinfo(({address!r}, 0), NI_NAMEREQD)[0]") == member.host.name
    assert free("gethostbyname('outside')") == outside.address
    assert mine("gethostbyname('outside')") == "gaierror"


def test_no_look_up_reaches_a_name_server(job, puppets):
    """So none can stall, and none can carry data out."""
    server = puppets.on(job[0].host, user="root")
    server("udp = socket.socket(AF_INET, SOCK_DGRAM); udp.bind(('127.0.0.1', 53))")
    assert job[0]("gethostbyaddr('10.77.0.99')") in ("herror", "EPERM")
    assert job[0]("gethostbyname('secret.example')") == "gaierror"
    assert not server("waiting(udp)")
    puppets.on(job[0].host).begin("gethostbyaddr('10.77.0.99')")
    assert server("waiting(udp, 5)")


def test_monitor_shows_each_user_their_own_jobs(cluster, job, outside, puppets):
    host = cluster.nodes[0]
    other = puppets.in_job(host, user="bob")
    everything = host.start("bulkhead", "monitor", "--json", user="alice")
    refusals = host.start("bulkhead", "monitor", "--json", "--denied", "--job", job[0].job)
    for monitor in (everything, refusals):
        monitor.expect("watching")
    connect(*job)
    everything.expect("allowed")
    for puppet in (other, job[0]):
        assert puppet(f"dial({outside.address!r}, 9)") == "EPERM"

    def events(monitor):
        monitor.expect("denied.*\n")
        monitor.stop()
        return [json.loads(line) for line in monitor.stdout.splitlines()]

    allowed, denied = events(everything)
    assert events(refusals) == [denied]
    assert allowed["job"] == denied["job"] == job[0].job
    assert allowed["peer_id"] == job[1]("os.environ['BULKHEAD_SPIFFE_ID']")
    assert (denied["peer"], denied["reason"]) == (f"{outside.address}:9", "not a member of the job")


def test_a_flood_of_refusals_is_counted(job, outside, monitor):
    job[0](f"for _ in range(5000): socket.socket().connect_ex(({outside.address!r}, 9))")

    def accounted_for():
        counts = re.findall(r"(\d+) (?:more flows|events were dropped)", monitor.stdout)
        return monitor.stdout.count("denied") + sum(map(int, counts))

    wait_until(lambda: accounted_for() == 5000, "every refusal to be listed or counted")
    assert monitor.stdout.count("denied") < 2500
