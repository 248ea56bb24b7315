"""A Python interpreter, in a job or beside one, that a test drives a statement at a time.

Run as a program it is the puppet. Imported, it is the strings.
"""

import ast
import errno
import json
import sys
from pathlib import Path

PRELUDE = """
import contextlib, ctypes, fcntl, hashlib, os, random, select, struct
import subprocess, threading, time
from socket import *
import socket
libc = ctypes.CDLL(None, use_errno=True)
socket.setdefaulttimeout(15)

def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result

def family(address):
    return AF_INET6 if ":" in address else AF_INET

def listen(address="::", port=0):
    global server
    kind = {"family": family(address), "dualstack_ipv6": address == "::"}
    server = create_server((address, port), backlog=4096, **kind)
    return server.getsockname()[1]

def dial(address, port, timeout=15):
    global peer
    peer = create_connection((address, port), timeout)
    return "connected"

def accept():
    global peer
    peer, address = server.accept()
    return address[:2]

def bind_udp(address="::"):
    global udp
    udp = socket.socket(family(address), SOCK_DGRAM)
    udp.bind((address, 0))
    return udp.getsockname()[1]

def send_udp(address, port, data=b"hello"):
    return socket.socket(family(address), SOCK_DGRAM).sendto(data, (address, port))

def waiting(source, seconds=0.3):
    return bool(select.select([source], [], [], seconds)[0])

def send_random(size, seed=0):
    digest, source = hashlib.sha256(), random.Random(seed)
    for done in range(0, size, 1 << 20):
        chunk = source.randbytes(min(1 << 20, size - done))
        digest.update(chunk)
        peer.sendall(chunk)
    return size, digest.hexdigest()

def receive(size=None):
    digest, count = hashlib.sha256(), 0
    while count != size and (chunk := peer.recv(min(1 << 20, size - count) if size else 1 << 20)):
        digest.update(chunk)
        count += len(chunk)
    return count, digest.hexdigest()

def reset():
    peer.setsockopt(SOL_SOCKET, SO_LINGER, struct.pack("ii", 1, 0))
    peer.close()
"""


def serve():
    scope = {}
    exec(PRELUDE, scope)
    for number, line in enumerate(sys.stdin, start=1):
        try:
            statements = ast.parse(json.loads(line)).body
            last = statements.pop().value if isinstance(statements[-1], ast.Expr) else None
            exec(compile(ast.Module(statements, []), "puppet", "exec"), scope)
            value = eval(compile(ast.Expression(last), "puppet", "eval"), scope) if last else None
        except OSError as error:
            value = errno.errorcode.get(error.errno, type(error).__name__)
        print(f"{number}: {value!r}", flush=True)


class Puppet:
    """Calling it gives the value of the code's last expression, or an error's name: "EPERM"."""

    def __init__(self, process, host):
        self.process, self.host = process, host
        self._sent = 0

    def begin(self, code):
        self._sent += 1
        self.process.tell(json.dumps(code))

    def finish(self):
        return ast.literal_eval(self.process.expect(rf"^{self._sent}: (.*)\n", timeout=60)[1])

    def __call__(self, code):
        self.begin(code)
        return self.finish()

    @property
    def job(self):
        return self("os.environ['BULKHEAD_JOB_ID']")


class Puppets:
    def __init__(self):
        self._processes = []

    @staticmethod
    def _command(host):
        return ["python3", host.share(Path(__file__).parent) / "puppet.py"]

    def _awake(self, processes, hosts):
        self._processes += processes
        made = [Puppet(process, host) for process, host in zip(processes, hosts, strict=False)]
        assert [puppet("1") for puppet in made] == [1] * len(made)
        return made

    def on(self, host, *prefix, user="alice", **placement):
        """With no prefix, outside any job."""
        process = host.start(*prefix, *self._command(host), user=user, **placement)
        return self._awake([process], [host])[0]

    def in_job(self, host, *options, **placement):
        return self.on(host, "bulkhead", "run", *options, "--", **placement)

    def across(self, cluster, **options):
        commands = [self._command(node) for node in cluster.nodes]
        return self._awake(cluster.start_job(*commands, **options), cluster.nodes)

    def stop(self):
        for process in self._processes:
            process.stop()


def connect(server, client, address=None):
    """Leaves the connection in each puppet's `peer`."""
    port = server("listen()")
    assert client(f"dial({address or server.host.address!r}, {port})") == "connected"
    return server("accept()")


if __name__ == "__main__":
    serve()
