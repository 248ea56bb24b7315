"""Joining nodes, forming jobs, and keeping identities fresh."""

import contextlib
import itertools
import json
import sqlite3
import time

import pytest
from puppet import connect

from lab import Cluster, wait_until


@pytest.fixture
def newcomer(lab, unique):
    return lambda: lab.add_host(unique("new"))


def join_fails(host, token):
    done = host.run("bulkhead", "agent", "--join", token)
    assert done.returncode == 1
    return done.stderr


def connected(cluster):
    nodes = json.loads(cluster.control.output("bulkhead", "node", "list", "--json"))
    return {node["name"] for node in nodes if node["connected"]}


def test_a_token_works_once(cluster, newcomer):
    first, second = newcomer(), newcomer()
    printed = cluster.control.output("bulkhead", "node", "invite", first.name)
    (token,) = printed.split()
    cluster.start_agent(first, "--join", printed)
    assert first.name in connected(cluster)
    assert "has been used" in join_fails(second, token)
    assert list(second.cgroup.glob("*/")) == []

    for again in ([], ["--join", token]):
        cluster.agents[first].stop()
        cluster.start_agent(first, *again)
        assert first.output("bulkhead", "run", "printenv", "BULKHEAD_NODE") == f"{first.name}\n"


def test_a_token_expires(cluster, newcomer):
    prompt, late = newcomer(), newcomer()
    cluster.start_agent(prompt, "--join", cluster.invite(prompt.name, "--expires", "1m"))
    token = cluster.invite(late.name, "--expires", "1s")
    time.sleep(1.1)
    assert "token expired" in join_fails(late, token)


def test_a_token_pins_the_authority(lab, cluster, newcomer):
    host, impostor = newcomer(), Cluster(lab, "impostor")
    token = cluster.invite(host.name)
    version, _, pin, secret = token.split(".")
    misdirected = ".".join([version, impostor.invite("any").split(".")[1], pin, secret])
    assert "certificate not trusted" in join_fails(host, misdirected)
    cluster.start_agent(host, "--join", token)


def test_a_busy_gate_port_does_not_cost_the_token(cluster, newcomer, puppets):
    host = newcomer()
    token = cluster.invite(host.name)
    puppets.on(host)("listen(port=7441)")
    assert "--gate-port" in join_fails(host, token)
    cluster.start_agent(host, "--join", token, "--gate-port", "7500")
    nodes = f"node-a,{host.name}"
    command = ["python3", "-c", "import socket; socket.create_server(('', 5000)).accept()"]
    server = host.start("bulkhead", "run", "--job", "port", "--nodes", nodes, *command)
    client = puppets.in_job(cluster.nodes[0], "--job", "port", "--nodes", nodes, user="root")
    host.wait_for_port(5000)
    assert client(f"dial({host.address!r}, 5000)") == "connected"
    assert server.wait() == 0


def test_only_the_operator_invites(cluster):
    assert cluster.invite("someone")
    refused = cluster.control.run("bulkhead", "node", "invite", "someone", user="alice")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "Permission denied" in refused.stderr


def test_a_node_runs_only_its_namespaces(cluster, newcomer):
    host = newcomer()
    cluster.start_agent(host, "--join", cluster.invite(host.name))
    assert host.output("bulkhead", "run", "echo", "ran", user="alice") == "ran\n"
    research = ["bulkhead", "run", "--namespace", "research"]
    alone = host.run(*research, "echo", "ran", user="alice")
    together = cluster.nodes[0].run(
        *research, "--job=j", f"--nodes=node-a,{host.name}", "echo", "ran", user="alice"
    )
    for refused in (alone, together):
        assert (refused.returncode, refused.stdout) == (125, "")
        assert f"node {host.name} may not run the namespace research" in refused.stderr


@pytest.mark.parametrize("fate", ["removed", "replaced"])
def test_a_former_node_gets_no_identity(cluster, newcomer, fate):
    host = newcomer()
    cluster.start_agent(host, "--join", cluster.invite(host.name))
    assert host.run("bulkhead", "run", "true").returncode == 0
    if fate == "removed":
        cluster.control.output("bulkhead", "node", "remove", host.name)
    else:
        cluster.start_agent(newcomer(), "--join", cluster.invite(host.name))
    reason = "not in the cluster" if fate == "removed" else "another machine has since joined"
    cluster.agents[host].expect(reason)
    refused = host.run("bulkhead", "run", "echo", "ran")
    assert (refused.returncode, refused.stdout) == (125, "")
    assert reason in refused.stderr
    cluster.agents[host].stop()


def test_a_node_of_a_cluster_does_not_embed_its_own_authority(cluster, newcomer):
    host = newcomer()
    assert host.run("bulkhead", "run", "true").returncode == 0
    cluster.start_agent(host, "--join", cluster.invite(host.name))
    cluster.agents[host].stop()
    refused = host.run("bulkhead", "run", "true")
    assert refused.returncode == 125
    assert "its agent is not running" in refused.stderr


def test_an_agent_beside_the_authority_needs_no_token(lab):
    cluster = Cluster(lab, "both")
    cluster.start_agent(cluster.control)
    assert connected(cluster) == {"both"}
    assert cluster.control.output("bulkhead", "run", "echo", "ran", user="alice") == "ran\n"
    for daemon in (["agent"], ["authority", "--listen", "127.0.0.1:1"]):
        second = cluster.control.run("bulkhead", *daemon)
        assert (second.returncode, "already running" in second.stderr) == (1, True)
    assert cluster.control.run("bulkhead", "run", "true").returncode == 0
    assert cluster.invite("still-answers")


def rank(node, name, *options, user="alice", nodes="node-a,node-b"):
    return node.start(
        "bulkhead", "run", "--job", name, "--nodes", nodes, *options, "echo", "ran", user=user
    )


def test_no_rank_starts_until_all_have_come(cluster, unique):
    name = unique("gang")
    early = rank(cluster.nodes[0], name)
    time.sleep(0.5)
    assert (early.running, early.stdout) == (True, "")
    late = rank(cluster.nodes[1], name, nodes="node-b, node-a")
    assert early.result() == late.result() == "ran\n"


def test_a_node_that_cannot_build_its_cell_starts_nobody(cluster, unique):
    name = unique("broken")
    ranks = [
        rank(cluster.nodes[0], name, "--wait=1s"),
        rank(cluster.nodes[1], name, "--writable=/nowhere"),
    ]
    assert [(each.wait(), each.stdout) for each in ranks] == [(125, "")] * 2
    assert "Missing: node-b." in ranks[0].stderr


@pytest.mark.parametrize(
    ("difference", "reason"),
    [({"user": "bob"}, "belongs to alice"), ({"options": ["--label=a=b"]}, "other labels")],
)
def test_a_job_forms_only_from_matching_requests(cluster, unique, difference, reason):
    name = unique("mine")
    early = rank(cluster.nodes[0], name)
    time.sleep(0.5)
    other = rank(
        cluster.nodes[1], name, *difference.get("options", []), user=difference.get("user", "alice")
    )
    assert (other.wait(), other.stdout, early.stdout) == (125, "", "")
    assert reason in other.stderr
    assert rank(cluster.nodes[1], name).result() == early.result() == "ran\n"


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [("node-a,ghost", "ghost is not in the cluster"), ("node-b", "must include this node")],
)
def test_impossible_node_lists_fail_at_once(cluster, nodes, reason):
    refused = rank(cluster.nodes[0], "impossible", nodes=nodes)
    assert refused.wait(10) == 125
    assert reason in refused.stderr


def test_a_name_is_free_again_once_its_job_has_ended(cluster, puppets):
    running = puppets.in_job(cluster.nodes[0], "--job", "again")
    refused = rank(cluster.nodes[0], "again", nodes="node-a")
    assert refused.wait() == 125
    assert "already running" in refused.stderr
    running.process.stop()
    for _ in range(3):
        assert [each.result() for each in [rank(node, "again") for node in cluster.nodes]] == [
            "ran\n"
        ] * 2


def test_three_nodes_all_reach_each_other(lab, puppets):
    cluster = Cluster(lab, "three")
    for name in "xyz":
        cluster.add_node(name)
    ranks = puppets.across(cluster)
    for server, client in itertools.permutations(ranks, 2):
        assert connect(server, client, server.host.name)[0].endswith(client.host.address)


def test_identities_renew_and_streams_outlast_them(lab, puppets):
    cluster = Cluster(lab, "brief", ["--svid-lifetime", "4s", "--trust-domain", "clinic.example"])
    for name in ("brief-a", "brief-b"):
        cluster.add_node(name)
    server, client = puppets.across(cluster)
    assert server("os.environ['BULKHEAD_SPIFFE_ID']").startswith("spiffe://clinic.example/ns/")
    connect(server, client)
    client("first = peer")
    redial = f"dial({server.host.address!r}, {server('server.getsockname()[1]')})"
    for _ in range(20):
        time.sleep(0.3)
        assert client(redial) == "connected"

    cluster.authority.stop()
    wait_until(lambda: time.sleep(0.3) or client(redial) == "ECONNREFUSED", "the SVIDs to expire")
    cluster.agents[client.host].expect("certificate.* expired")
    client("first.send(b'alive')")
    assert server("peer.recv(9)") == b"alive"
    cluster.start_authority()
    wait_until(lambda: time.sleep(0.3) or client(redial) == "connected", "renewal")


def test_a_database_from_a_later_release_is_left_alone(lab):
    cluster = Cluster(lab, "later")
    cluster.authority.stop()
    path = cluster.control.state / "authority/state.db"
    with contextlib.closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        database.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    refused = cluster.control.run("bulkhead", "authority", "--listen", "127.0.0.1:7440")
    assert (refused.returncode, path.read_bytes()) == (1, before)
    assert "schema version 99" in refused.stderr


def test_keys_are_private_and_secrets_are_not_stored(cluster):
    secret = cluster.invite("pending").rpartition(".")[2]
    for host in (cluster.control, cluster.nodes[0]):
        stored = [path for path in host.state.rglob("*") if path.is_file()]
        assert stored
        for path in stored:
            assert secret.encode() not in path.read_bytes()
            assert host.run("cat", path, user="alice").returncode != 0


def test_strangers_at_the_authority_get_nothing(cluster, outside, puppets):
    stranger = puppets.on(outside)
    stranger(
        "import json, ssl\n"
        "def ask(body, size=None):\n"
        "    context = ssl._create_unverified_context()\n"
        "    context.set_alpn_protocols(['bulkhead-authority/1'])\n"
        f"    tls = context.wrap_socket(create_connection(({cluster.control.address!r}, 7440)))\n"
        "    text = json.dumps({'version': 1, **body}).encode()\n"
        "    tls.sendall(struct.pack('>I', size or len(text)) + text)\n"
        "    return tls.makefile('rb').read()[4:]"
    )
    assert b"no certificate was presented" in stranger("ask({'op': 'job-list', 'root': True})")
    assert b"has been used" in stranger("ask({'op': 'enrol', 'secret': 'guess'})")
    assert stranger("ask({}, size=1 << 30)") == b""
    cluster.authority.expect("passes the limit")
    assert cluster.nodes[0].run("bulkhead", "job", "list").returncode == 0
