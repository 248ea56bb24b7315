"""The ways from a client on one host to a server on another. All TLS is 1.3 with AES-256-GCM."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lab import Cluster, Host, Process, wait_until
from lab.hosts import BUILD, Word

SUITE = "TLS_AES_256_GCM_SHA384"
SERVICES = 2


@dataclass
class Way:
    server: Host
    client: Host
    address: str  # what the client dials
    first_port: int  # each way has SERVICES ports of its own
    prefix: Sequence[str] = field(default_factory=list)  # what puts a command on this way

    def serve(self, *command: Word) -> Process:
        return self.server.start(*self.prefix, *command, user="alice")

    def dial(self, *command: Word) -> str:
        return self.client.output(*self.prefix, *command, user="alice")


def show_unpacked_tools(host: Host) -> None:
    tools = host.share(BUILD / "unpacked")
    host.environment["PATH"] += f":{tools}/usr/bin:{tools}/usr/sbin"
    host.environment["LD_LIBRARY_PATH"] = ":".join(
        f"{tools}/{folder}"
        for folder in (
            "usr/lib",
            *(f"{lib}/{os.uname().machine}-linux-gnu" for lib in ("lib", "usr/lib")),
        )
    )


def make_certificates(host: Host) -> Path:
    """A root, and under it server.pem and client.pem, each with its key."""
    folder = host.lab.folder / "peers"
    folder.mkdir()
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    host.shell(
        f"{new} -subj /CN=root -keyout root.key -out root.pem; for side in server client; do "
        f"{new} -subj /CN=$side -CA root.pem -CAkey root.key -keyout $side.key -out $side.crt "
        "-addext basicConstraints=CA:FALSE; cat $side.crt $side.key >$side.pem; done",
        cwd=folder,
    )
    return folder


def bulkhead(cluster: Cluster, name: str, node_count: int, port: int) -> Way:
    """With one node, client and server are in the same cell."""
    for rank in cluster.start_job(*[["sh", "-c", "echo up; exec cat"]] * node_count, name=name):
        rank.expect("up")
    server, client = cluster.nodes[0], cluster.nodes[node_count - 1]
    return Way(server, client, server.address, port, ["bulkhead", "job", "exec", name, "--"])


def _proxy(server: Host, client: Host, port: int) -> tuple[Way, list[tuple[int, int]]]:
    """The way through a pair of proxies, and each service's port with its port on the wire."""
    ports = [(port + service, port + 50 + service) for service in range(SERVICES)]
    return Way(server, client, "127.0.0.1", port), ports


def haproxy(server: Host, client: Host, keys: Path, port: int) -> Way:
    way, ports = _proxy(server, client, port)
    # Large buffers, so that it too moves many records at a time.
    common = "global\n tune.bufsize 262144\n maxconn 256\ndefaults\n mode tcp\n"
    common += " timeout connect 5s\n timeout client 1h\n timeout server 1h\n"
    tls = f"ssl ca-file root.pem verify required ssl-min-ver TLSv1.3 ciphersuites {SUITE}"
    near = far = common
    for plain, wire in ports:
        near += f"listen s{plain}\n bind 127.0.0.1:{plain}\n"
        near += f" server far {server.address}:{wire} {tls} crt client.pem\n"
        far += (
            f"listen s{plain}\n bind :{wire} {tls} crt server.pem\n server job 127.0.0.1:{plain}\n"
        )
    for host, text, last in ((server, far, ports[-1][1]), (client, near, ports[-1][0])):
        (keys / f"haproxy-{host.name}").write_text(text)
        host.start("haproxy", "-db", "-f", f"haproxy-{host.name}", cwd=keys)
        host.wait_for_port(last)
    return way


def stunnel(server: Host, client: Host, keys: Path, port: int) -> Way:
    way, ports = _proxy(server, client, port)
    common = "foreground = quiet\nsyslog = no\npid =\nCAfile = root.pem\nverifyChain = yes\n"
    common += f"sslVersionMin = TLSv1.3\nciphersuites = {SUITE}\n"
    common += "socket = l:TCP_NODELAY=1\nsocket = r:TCP_NODELAY=1\n"
    near, far = f"{common}client = yes\ncert = client.pem\n", f"{common}cert = server.pem\n"
    for plain, wire in ports:
        near += f"[s{plain}]\naccept = 127.0.0.1:{plain}\nconnect = {server.address}:{wire}\n"
        far += f"[s{plain}]\naccept = {wire}\nconnect = 127.0.0.1:{plain}\n"
    for host, text, last in ((server, far, ports[-1][1]), (client, near, ports[-1][0])):
        (keys / f"stunnel-{host.name}").write_text(text)
        host.start("stunnel4", f"stunnel-{host.name}", cwd=keys)
        host.wait_for_port(last)
    return way


def wireguard_go(server: Host, client: Host, keys: Path, port: int) -> Way:
    for host in (server, client):
        host.shell(f"wg genkey | tee {host.name}.wg | wg pubkey >{host.name}.wgpub", cwd=keys)
    for number, (host, other) in enumerate(((server, client), (client, server)), start=1):
        host.start("wireguard-go", "--foreground", "wg0")
        wait_until(lambda here=host: here.run("wg", "show", "wg0").returncode == 0, "wireguard-go")  # type: ignore[misc]
        host.shell(
            f"wg set wg0 listen-port 51820 private-key {host.name}.wg "
            f"peer $(cat {other.name}.wgpub) "
            f"endpoint {other.address}:51820 allowed-ips 10.91.0.0/24; "
            f"ip address add 10.91.0.{number}/24 dev wg0; ip link set wg0 up",
            cwd=keys,
        )
    return Way(server, client, "10.91.0.1", port)


def openvpn(server: Host, client: Host, keys: Path, port: int) -> Way:
    common = "openvpn --dev tun --disable-dco --data-ciphers AES-256-GCM --fast-io --ca root.pem"
    sides = {
        server: "--tls-server --dh none --cert server.crt --key server.key "
        "--ifconfig 10.92.0.1 10.92.0.2",
        client: f"--tls-client --remote {server.address} --cert client.crt --key client.key "
        "--ifconfig 10.92.0.2 10.92.0.1",
    }
    for daemon in [host.start(*f"{common} {own}".split(), cwd=keys) for host, own in sides.items()]:
        daemon.expect("Initialization Sequence Completed")
    return Way(server, client, "10.92.0.1", port)
