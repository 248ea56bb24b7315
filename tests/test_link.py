"""The link and the gate against stock OpenSSL, impostors, and someone on the wire."""

import contextlib
import datetime
import ipaddress
import re
import sqlite3
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from puppet import connect
from test_unit import ENGINES

from lab import Capture, Cluster, wait_until
from lab.cluster import GATE_PORT

PEM = serialization.Encoding.PEM

STOCK_TLS = """
import ssl
def context(side, credentials, protocol="bulkhead/1"):
    made = ssl.SSLContext(side)
    made.check_hostname = False
    made.verify_mode = ssl.CERT_REQUIRED
    made.load_verify_locations(root)
    if protocol:
        made.set_alpn_protocols([protocol])
    if credentials:
        made.load_cert_chain(credentials)
    return made

def knock(address, name, credentials, **options):
    global peer
    dial(address, 7441)
    try:
        peer = context(ssl.PROTOCOL_TLS_CLIENT, credentials, **options).wrap_socket(
            peer, server_hostname=name, suppress_ragged_eofs=False)
        return peer.recv(1)
    except ssl.SSLError as error:
        return error.reason

def stand_in_for_gate(credentials):
    global peer
    accept()
    made = context(ssl.PROTOCOL_TLS_SERVER, credentials)
    made.num_tickets = 0
    with contextlib.suppress(OSError):
        peer = made.wrap_socket(peer, server_side=True)
        peer.send(b"A")
"""

# Relays one connection to the true gate. Once `meddle` is set, it decides what goes on.
MEDDLER = """
meddle = None
def relay(target):
    near, far = server.accept()[0], create_connection(target)
    with near, far, contextlib.suppress(OSError):
        while True:
            source = select.select([near, far], [], [])[0][0]
            data = source.recv(65536)
            if meddle and source is near:
                data = meddle(data)
            if not data:
                return
            (far if source is near else near).sendall(data)
"""


class Mint:
    """Makes certificates with the cluster's own key, as only a test can."""

    def __init__(self, cluster):
        self.folder = cluster.lab.home("root")
        path = cluster.control.state / "authority/state.db"
        with contextlib.closing(sqlite3.connect(path)) as database:
            key, root = database.execute("SELECT key, certificate FROM cluster").fetchone()
        self.key = serialization.load_pem_private_key(key.encode(), None)
        self.issuer = x509.load_pem_x509_certificate(root.encode()).subject
        self.root = self.folder / f"{cluster.control.name}-root.pem"
        self.root.write_text(root)

    def credentials(self, puppet, node=None, identity=None, hours=1, signer=None):
        """By default, what that puppet's own link holds."""
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.utcnow()
        uri = x509.UniformResourceIdentifier(identity or puppet("os.environ['BULKHEAD_SPIFFE_ID']"))
        unit = x509.NameAttribute(x509.NameOID.ORGANIZATIONAL_UNIT_NAME, node or puppet.host.name)
        certificate = x509.CertificateBuilder(
            self.issuer,
            x509.Name([unit]),
            key.public_key(),
            x509.random_serial_number(),
            now - datetime.timedelta(hours=2),
            now + datetime.timedelta(hours=hours),
        ).add_extension(x509.SubjectAlternativeName([uri]), critical=False)
        signed = certificate.sign(signer or self.key, hashes.SHA256())
        private = key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        path = self.folder / f"{signed.serial_number}.pem"
        path.write_bytes(signed.public_bytes(PEM) + private)
        return str(path)


@pytest.fixture(scope="module", params=ENGINES)
def cluster(request, lab):
    """Keys are retired every few records, so every test here crosses many KeyUpdates."""
    made = Cluster(lab, f"control-{request.param}")
    for name in "ab":
        made.add_node(f"{request.param}-{name}", "--engine", request.param, "--key-records", "8")
    made.engine = request.param
    return made


@pytest.fixture
def mint(cluster):
    return Mint(cluster)


@pytest.fixture
def job(cluster, puppets):
    return puppets.across(cluster)


@pytest.fixture
def stock(outside, puppets, mint):
    puppet = puppets.on(outside, user="root")
    puppet(f"root = {str(mint.root)!r}\n{STOCK_TLS}\n{MEDDLER}")
    return puppet


@pytest.fixture
def diverted(job, stock, outside):
    """What the second node sends to the first's second address goes to `stock` instead."""
    address = job[0].host.second_address
    outside.shell(
        f"echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore; ip address add {address} dev lo"
    )
    job[1].host.shell(f"ip route add {address} via {outside.address}")
    stock(f"listen({address!r}, {GATE_PORT})")
    yield address
    job[1].host.shell(f"ip route delete {address}")
    outside.shell(f"ip address delete {address}/32 dev lo")


def server_name(address, port):
    return f"{port}-{ipaddress.ip_address(address).packed.hex()}.bulkhead"


def knock(stock, server, credentials, options=""):
    name = server_name(server.host.address, server("listen()"))
    return stock(f"knock({server.host.address!r}, {name!r}, {credentials!r}, {options})")


def logged(cluster, puppet, pattern):
    return cluster.agents[puppet.host].expect(rf"denied  default/job\d+ .*{pattern}")


def exchange(first, second):
    for sender, receiver in ((first, second), (second, first)):
        sender.begin("send_random(3_000_000)")
        assert receiver("receive(3_000_000)") == sender.finish()


def test_stock_openssl_as_client(cluster, job, stock, mint):
    assert knock(stock, job[0], mint.credentials(job[1])) == b"A"
    job[0]("accept()")
    assert stock("peer.version(), peer.cipher()[0]") == ("TLSv1.3", "TLS_AES_256_GCM_SHA384")
    exchange(stock, job[0])
    job[0]("peer.close()")
    assert stock("peer.recv(1)") == b""
    assert {member["engine"] for member in cluster.show_job(job[0].job)["members"]} == {
        cluster.engine
    }


def test_stock_openssl_as_server(job, stock, mint, diverted):
    stock.begin(f"stand_in_for_gate({mint.credentials(job[0])!r})")
    assert job[1](f"dial({diverted!r}, 80)") == "connected"
    stock.finish()
    exchange(stock, job[1])


def test_s_client_sees_the_svid_and_the_key_updates(job, outside, mint):
    server, credentials = job[0], mint.credentials(job[1])
    client = outside.start(
        *("stdbuf", "-oL", "openssl", "s_client", "-connect", f"{server.host.address}:{GATE_PORT}"),
        *(
            "-servername",
            server_name(server.host.address, server("listen()")),
            "-alpn",
            "bulkhead/1",
        ),
        *("-cert", credentials, "-CAfile", mint.root, "-verify_return_error", "-msg"),
    )
    server("accept()")
    client.tell("K")
    client.expect("KEYUPDATE")
    client.tell("after the update")
    assert server("peer.recv(99)") == b"after the update\n"
    server("peer.send(b'heard\\n')")
    client.expect(r"<<< .*KeyUpdate(.|\n)*heard")

    pem = client.expect(r"-----BEGIN CERT(.|\n)*END CERTIFICATE-----")[0]
    svid = x509.load_pem_x509_certificate(pem.encode())
    extension = svid.extensions.get_extension_for_class
    names = [name.value for name in extension(x509.SubjectAlternativeName).value]
    assert names == [f"spiffe://bulkhead.internal/ns/default/job/{server.job}"]
    assert not extension(x509.BasicConstraints).value.ca
    usage = extension(x509.KeyUsage)
    assert usage.critical and usage.value.digital_signature and not usage.value.key_cert_sign
    assert 3500 < (svid.not_valid_after - datetime.datetime.utcnow()).total_seconds() <= 3600
    client.stop()


IMPOSTORS = {
    "expired": ({"hours": -1}, "certificate has expired"),
    "foreign": (
        {"signer": ec.generate_private_key(ec.SECP256R1())},
        "certificate signature failure",
    ),
    "another job": ({"identity": "spiffe://bulkhead.internal/ns/default/job/0"}, "not a member"),
    "a node": ({"identity": "spiffe://bulkhead.internal/node/b"}, "not a member"),
    "another node": ({"node": "elsewhere"}, "not another node of the job"),
}


@pytest.mark.parametrize("impostor", IMPOSTORS)
def test_a_wrong_client_is_refused_and_hurts_nobody(cluster, job, stock, mint, impostor):
    flaw, reason = IMPOSTORS[impostor]
    assert knock(stock, job[0], mint.credentials(job[1])) == b"A"
    connect(*job)
    assert knock(stock, job[0], mint.credentials(job[1], **flaw)) != b"A"
    logged(cluster, job[0], rf"from {stock.host.address}.*{reason}")
    assert not job[0]("waiting(server)")
    exchange(*job)


@pytest.mark.parametrize("impostor", IMPOSTORS)
def test_a_wrong_server_gets_no_connection(cluster, job, stock, mint, diverted, impostor):
    flaw, reason = IMPOSTORS[impostor]
    for flaws, outcome in (({}, "connected"), (flaw, "ECONNREFUSED")):
        stock.begin(f"stand_in_for_gate({mint.credentials(job[0], **flaws)!r})")
        assert job[1](f"dial({diverted!r}, 80)") == outcome
        stock.finish()
    logged(cluster, job[1], rf"to {diverted}:80.*{reason}")


def test_a_client_needs_a_certificate_and_the_protocol(cluster, job, stock, mint):
    credentials = mint.credentials(job[1])
    assert knock(stock, job[0], credentials) == b"A"
    assert knock(stock, job[0], None) != b"A"
    logged(cluster, job[0], "did not return a certificate")
    assert knock(stock, job[0], credentials, "protocol='bulkhead/2'") != b"A"
    logged(cluster, job[0], "no application protocol")
    assert knock(stock, job[0], credentials, "protocol=None") != b"A"
    logged(cluster, job[0], "does not speak bulkhead/1")


def test_a_member_cannot_name_the_far_loopback(cluster, job, stock, mint):
    credentials = mint.credentials(job[1])
    assert knock(stock, job[0], credentials) == b"A"
    name = server_name("127.0.0.1", job[0]("listen('127.0.0.1')"))
    assert stock(f"knock({job[0].host.address!r}, {name!r}, {credentials!r})") == b"D"
    logged(cluster, job[0], "not an address of this node")


@pytest.mark.parametrize(
    ("meddle", "reason"),
    [
        ("lambda data: data[:-1] + bytes([data[-1] ^ 1])", "failed authentication"),
        ("lambda data: b''", "cut short"),
    ],
    ids=["changed", "truncated"],
)
def test_meddling_reaches_the_job_as_a_reset(cluster, job, stock, diverted, meddle, reason):
    server, client = job
    connect(server, client)
    for end in job:
        end("bystander = peer")
    stock(f"threading.Thread(target=relay, args=[{(server.host.address, GATE_PORT)}]).start()")
    connect(server, client, diverted)
    client("peer.send(b'intact')")
    assert server("peer.recv(99)") == b"intact"

    stock(f"meddle = {meddle}")
    client("peer.send(b'meddled with')")
    assert server("peer.recv(99)") == "ECONNRESET"
    logged(cluster, server, reason)
    for end in job:
        end("peer = bystander")
    exchange(*job)


def test_clients_that_stall_or_babble_do_not_hold_up_the_gate(cluster, job, stock):
    gate, agent = (job[0].host.address, GATE_PORT), cluster.agents[job[0].host]
    stock("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))")
    stock(f"dial(*{gate}); peer.send(b'GET / HTTP/1.0')")
    agent.expect("denied  gate .*does not speak TLS")
    stock(
        f"stalled = [create_connection({gate}) for _ in range(1100)]\n"
        "stalled[-1].send(b'\\x16\\x03')"
    )
    connect(*job)
    exchange(*job)
    agent.expect("denied  gate .*stalled while more than 1024")
    agent.expect("denied  gate .*stalled: no ClientHello within 5 s")
    assert stock("stalled[-1].recv(1)") in (b"", "ECONNRESET")


def test_a_client_that_stalls_the_handshake_is_dropped(cluster, job, stock):
    name = server_name(job[0].host.address, job[0]("listen()"))
    stock(
        "hello = ssl.MemoryBIO()\n"
        "tls = context(ssl.PROTOCOL_TLS_CLIENT, None)\n"
        f"tls = tls.wrap_bio(ssl.MemoryBIO(), hello, server_hostname={name!r})\n"
        "with contextlib.suppress(ssl.SSLWantReadError): tls.do_handshake()\n"
        f"dial({job[0].host.address!r}, {GATE_PORT}); peer.send(hello.read())"
    )
    assert stock("waiting(peer, 5)")
    connect(*job)
    exchange(*job)
    logged(cluster, job[0], rf"from {stock.host.address}.*not set up in time")


def test_the_wire_shows_nothing_of_the_data(cluster, job, puppets):
    for ends, visible in (([puppets.on(node) for node in cluster.nodes], True), (job, False)):
        capture = Capture(cluster.nodes[0])
        connect(*ends)
        for sender, receiver in (ends, ends[::-1]):
            sender("peer.sendall(b'MARKER' * 1000)")
            assert receiver("receive(6000)")[0] == 6000
        wire = capture.finish()
        assert len(wire) > 12000
        assert (b"MARKER" in wire) is visible


def processes(host, name):
    return [
        Path(f"/proc/{pid}") for pid, found in host.bulkhead_processes().items() if found == name
    ]


@pytest.mark.parametrize("name", ["bulkhead-link", "bulkhead-gate"])
def test_network_parsers_have_no_privilege(job, name):
    threads = [task for process in processes(job[0].host, name) for task in process.glob("task/*")]
    assert threads
    for thread in threads:
        status = dict(line.split(":\t") for line in (thread / "status").read_text().splitlines())
        assert "0" not in status["Uid"].split()
        assert {int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {
            0
        }
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


@pytest.mark.parametrize("cgroup", ["cell-*/link", "gate"])
def test_their_cgroups_dial_nothing_else(job, outside, puppets, cgroup):
    host = job[0].host
    target = (outside.address, puppets.on(outside)("listen()"))
    subverted = puppets.on(host, user="root")
    assert subverted(f"dial(*{target})") == "connected"
    wait_until(lambda: len(list(host.cgroup.glob(f"*/{cgroup}"))) == 1, "earlier cells to go")
    (next(host.cgroup.glob(f"*/{cgroup}")) / "cgroup.procs").write_text(str(subverted.process.pid))
    assert subverted(f"dial(*{target})") == "EPERM"


def test_streams_spread_over_threads(job):
    wait_until(lambda: len(processes(job[0].host, "bulkhead-link")) == 1, "earlier links to go")
    (link,) = processes(job[0].host, "bulkhead-link")
    workers = sorted(link.glob("task/*"), key=lambda task: int(task.name))[1:]

    def wake_ups():
        return [
            int(re.search(r"\nvoluntary\S+\s+(\d+)", (w / "status").read_text())[1])
            for w in workers
        ]

    before = wake_ups()
    for end in job:
        end("kept = []")
    for _ in workers:
        connect(*job)
        for end in job:
            end("kept.append(peer)")
    job[0].begin("for peer in kept * 100: peer.send(peer.recv(1))")
    job[1]("for peer in kept * 100: peer.send(b'x'); peer.recv(1); time.sleep(0.001)")
    assert len(workers) == min(16, job[0]("len(os.sched_getaffinity(0))"))
    assert all(after - earlier >= 50 for earlier, after in zip(before, wake_ups(), strict=True))
