"""Between nodes, a job's TCP behaves as TCP does. Most tests run without bulkhead too."""

from pathlib import Path

import pytest
from puppet import connect

from lab import wait_until


@pytest.fixture(params=["plain", "bulkhead"])
def ends(request, cluster, puppets):
    if request.param == "plain":
        return [puppets.on(node) for node in cluster.nodes]
    return puppets.across(cluster)


@pytest.mark.parametrize("address", ["address", "second_address", "address6", "mapped", "name"])
def test_both_ends_see_the_true_addresses(ends, address):
    server, client = ends
    host = server.host
    dialled = f"::ffff:{host.address}" if address == "mapped" else getattr(host, address)
    accepted_from = connect(server, client, dialled)

    def plain(puppet, call):
        found, port = puppet(f"peer.{call}()[:2]")
        return found.removeprefix("::ffff:"), port

    assert accepted_from == server("peer.getpeername()[:2]")
    assert plain(server, "getpeername") == plain(client, "getsockname")
    assert plain(client, "getpeername") == plain(server, "getsockname")
    own = address if address in ("second_address", "address6") else "address"
    assert plain(client, "getsockname")[0] == getattr(client.host, own)
    assert client("peer.send(b'hello')") == 5
    assert server("peer.recv(9)") == b"hello"


def test_bound_ipv4_sockets_keep_their_addresses(ends):
    server, client = ends
    port = server(f"listen({server.host.address!r})")
    source = (client.host.second_address, 0)
    client(f"peer = create_connection({(server.host.address, port)}, source_address={source})")
    assert server("accept()") == client("peer.getsockname()")
    assert client("peer.getsockname()[0]") == source[0]
    assert client(f"dial({server.host.second_address!r}, {port})") == "ECONNREFUSED"


def test_a_loopback_listener_is_not_reached_from_another_node(ends):
    server, client = ends
    port = server("listen('127.0.0.1')")
    assert server(f"dial('127.0.0.1', {port})") == "connected"
    assert client(f"dial({server.host.address!r}, {port})") == "ECONNREFUSED"


def test_connect_is_refused_until_the_far_rank_listens(ends):
    server, client = ends
    port = server("listen()")
    server("server.close()")
    for address in (server.host.address, server.host.address6):
        assert client(f"dial({address!r}, {port})") == "ECONNREFUSED"
    server(f"listen(port={port})")
    assert client(f"dial({server.host.address!r}, {port})") == "connected"


@pytest.mark.parametrize(("listening", "outcome"), [(True, 0), (False, 111)])
def test_non_blocking_connect(ends, listening, outcome):
    server, client = ends
    port = server("listen()")
    if not listening:
        server("server.close()")
    client("peer = socket.socket(); peer.setblocking(False)")
    assert client(f"peer.connect({(server.host.address, port)})") == "EINPROGRESS"
    assert client("len(select.select([], [peer], [], 15)[1])") == 1
    assert client("peer.getsockopt(SOL_SOCKET, SO_ERROR)") == outcome


def test_a_refused_socket_can_dial_again(ends):
    server, client = ends
    port = server("listen()")
    client("peer = socket.socket(); peer.settimeout(None)")
    assert client(f"peer.connect({(server.host.address, 1)})") == "ECONNREFUSED"
    assert client(f"peer.connect({(server.host.address, port)})") is None
    assert client("peer.getpeername()") == (server.host.address, port)


def test_half_close_leaves_the_other_direction_open(ends):
    server, client = ends
    connect(server, client)
    sent = client("sent = send_random(1000); peer.shutdown(SHUT_WR); sent")
    assert server("receive()") == sent
    server.begin("sent = send_random(30_000_000); peer.close(); sent")
    assert client("receive()") == server.finish()


@pytest.mark.parametrize("resetter", [0, 1])
def test_a_reset_arrives_as_one_after_the_data(ends, resetter):
    connect(*ends)
    ends[resetter]("peer.send(b'last words'); time.sleep(0.05); reset()")
    assert ends[1 - resetter]("peer.recv(99)") == b"last words"
    assert ends[1 - resetter]("peer.recv(99)") == "ECONNRESET"


def test_a_reset_after_a_half_close_is_passed_on(ends):
    server, client = ends
    connect(server, client)
    server("peer.shutdown(SHUT_WR)")
    assert client("peer.recv(1)") == b""
    server("reset()")
    assert client("watch = select.poll(); watch.register(peer, 0); len(watch.poll(15000))") == 1
    assert client("peer.send(b'x')") == "EPIPE"


def test_no_socket_is_orphaned_while_a_slow_reader_is_owed_bytes(ends):
    """The kernel would reset such a socket after some minutes."""
    server, client = ends
    connect(server, client)
    client("peer.shutdown(SHUT_WR)")
    sent = server("sent = send_random(1_000_000); peer.shutdown(SHUT_WR); time.sleep(0.5); sent")
    for end in ends:
        sockets = [line.split() for line in end.host.output("ss", "-Htnp").splitlines()]
        assert all(columns[2] in ("0", "1") or "users" in columns[-1] for columns in sockets)
    assert client("receive()") == sent


def test_writing_to_a_closed_peer_fails(ends):
    server, client = ends
    connect(server, client)
    server("peer.close()")
    assert client("peer.recv(1)") == b""
    assert client("for _ in range(1000): peer.send(b'x'); time.sleep(0.01)") == "EPIPE"


FILL = """
peer.setblocking(False)
sent = 0
while sent < 500_000_000 and select.select([], [peer], [], 1)[1]:
    sent += peer.send(bytes(65536))
peer.settimeout(15)
sent
"""


def test_a_reader_that_stops_stops_the_writer(ends):
    server, client = ends
    connect(server, client)
    sent = client(FILL)
    assert sent < 64_000_000
    client("peer.close()")
    assert server("receive()")[0] == sent


def test_a_blocked_writer_hears_of_a_reset(ends):
    server, client = ends
    connect(server, client)
    client(FILL)
    server("reset()")
    assert client("peer.sendall(bytes(100_000_000))") in ("ECONNRESET", "EPIPE")


def test_both_directions_at_once(ends):
    connect(*ends)
    for seed, end in enumerate(ends):
        end.begin(
            "sent = []\n"
            f"send = lambda: sent.append(send_random(50_000_000, {seed}))\n"
            "thread = threading.Thread(target=send)\n"
            "thread.start(); received = receive(50_000_000); thread.join(); sent[0], received"
        )
    first, second = (end.finish() for end in ends)
    assert first == second[::-1]


def test_what_a_job_wrote_just_before_it_ended_still_arrives(ends):
    server, client = ends
    connect(server, client)
    sent = client(FILL)
    client.begin("os._exit(0)")
    assert client.process.wait() == 0
    server("peer.shutdown(SHUT_WR); time.sleep(0.5)")
    assert server("receive()")[0] == sent


def test_many_connections_at_once_are_not_mixed_up(ends):
    server, client = ends
    port = server("listen()")
    client(
        "peers = [socket.socket() for _ in range(300)]\n"
        "for peer in peers:\n"
        f"    peer.setblocking(False); peer.connect_ex({(server.host.address, port)})\n"
        "for peer in peers:\n"
        "    peer.settimeout(15); peer.sendall(b'%d' % peer.getsockname()[1])"
    )
    seen = server("[(accept()[1], int(peer.recv(9))) for _ in range(300)]")
    assert len({port for port, _ in seen}) == 300
    assert all(port == claimed for port, claimed in seen)


def test_closed_connections_leave_nothing_in_the_link(cluster, puppets):
    server, client = puppets.across(cluster)
    links = [
        pid
        for node in cluster.nodes
        for pid, name in node.bulkhead_processes().items()
        if name == "bulkhead-link"
    ]

    def open_files():
        return sum(len(list(Path(f"/proc/{pid}/fd").glob("*"))) for pid in links)

    before = open_files()
    port = server("listen()")
    server.begin("for n in range(200): accept(); reset() if n % 2 else peer.close()")
    failure = client(
        "for n in range(200):\n"
        "    with contextlib.suppress(ConnectionResetError):\n"
        f"        dial({server.host.address!r}, {port}); peer.recv(n % 3)\n"
        "peer.close()"
    )
    assert (failure, server.finish()) == (None, None)
    wait_until(lambda: open_files() <= before, "the links to close their sockets")
