"""Whatever is killed, jobs stay confined, streams stay whole, and nothing is left behind."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest
from puppet import connect

from lab import Cluster, wait_until


def everything_on(host):
    """The names of all processes in the host's network namespace, by id."""
    found, network = {}, os.readlink(f"/proc/{host.pid}/ns/net")
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(process / "ns/net") == network and process.name != str(host.pid):
                found[int(process.name)] = (process / "comm").read_text().strip()
        except OSError:
            continue
    return found


def kill(host, *names):
    victims = [pid for pid, name in everything_on(host).items() if name in names]
    assert victims
    for how in (signal.SIGSTOP, signal.SIGKILL):  # so that none gets to react to another's end
        for pid in victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, how)


def leftovers(host):
    sockets = [path for path in host.state.rglob("*") if path.is_socket()]
    return [*everything_on(host).values(), *host.cgroup.glob("*/"), *sockets]


@pytest.fixture
def machine(lab, unique):
    """With no agent. Its mounts must end as they began."""
    host = lab.add_host(unique("machine"))
    host.share(Path(__file__).parent)
    mounts = host.output("cat", "/proc/self/mountinfo")
    yield host
    assert host.output("cat", "/proc/self/mountinfo") == mounts


@pytest.fixture
def cluster(lab, unique):
    made = Cluster(lab, unique("control"))
    for _ in range(2):
        made.add_node(unique("node"))
    return made


def test_root_needs_no_set_up_and_leaves_nothing(machine):
    for script, status in (("exit 3", 3), ("kill $$", -15)):
        assert machine.run("bulkhead", "run", "--", "sh", "-c", script).returncode == status
        assert leftovers(machine) == []
    ended = json.loads(machine.output("bulkhead", "job", "list", "--all", "--json"))
    assert [job["state"] for job in ended] == ["failed", "failed"]
    assert leftovers(machine) == []


def test_a_user_with_no_agent_is_told_what_to_do(machine):
    refused = machine.run("bulkhead", "run", "true", user="alice")
    assert refused.returncode == 125
    assert "Use sudo" in refused.stderr


def test_embedded_runs_share_the_machine(machine, puppets):
    runs = [machine.start("bulkhead", "run", "echo", number) for number in range(12)]
    assert [run.result() for run in runs] == [f"{number}\n" for number in range(12)]
    first, second = (puppets.in_job(machine, user="root") for _ in range(2))
    first.process.stop()
    assert machine.output("bulkhead", "job", "exec", second.job, "echo", "in") == "in\n"
    second.process.stop()
    wait_until(lambda: leftovers(machine) == [], "the embedded agent to leave")


@pytest.mark.parametrize(
    ("parts", "status"),
    [
        ("bulkhead", -9),
        ("python3", -9),
        ("bulkhead-init", 137),
        ("bulkhead-link", 125),
        ("bulkhead-keeper", 125),
        ("bulkhead-embedd", None),
        ("bulkhead-warden", None),
        ("bulkhead bulkhead-embedd", -9),
        ("bulkhead bulkhead-embedd bulkhead-keeper", -9),
    ],
)
def test_kill_9_of_any_part(machine, outside, puppets, parts, status):
    job = puppets.in_job(machine, user="root")
    job("subprocess.Popen(['setsid', 'sleep', '600']).pid")
    kill(machine, *parts.split())
    if status is None:
        assert job(f"dial({outside.address!r}, 9)") == "EPERM"
        job.begin("os._exit(0)")
    assert job.process.wait() == (status or 0)
    wait_until(lambda: not everything_on(machine), "every process to go")
    assert list(machine.cgroup.glob("*/")) == []
    assert machine.run("bulkhead", "run", "true").returncode == 0
    assert leftovers(machine) == []


def test_the_next_run_clears_up_after_everything_was_killed(machine, puppets):
    puppets.in_job(machine, user="root")
    kill(machine, *everything_on(machine).values())
    wait_until(lambda: not everything_on(machine), "every process to go")
    assert machine.run("bulkhead", "run", "true").returncode == 0
    assert leftovers(machine) == []
    states = [
        job["state"]
        for job in json.loads(machine.output("bulkhead", "job", "list", "--all", "--json"))
    ]
    assert states == ["succeeded", "lost"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_an_agent_that_ends_while_idle_leaves_nothing_running(cluster, how):
    node = cluster.nodes[0]
    assert "bulkhead-gate" in everything_on(node).values()
    cluster.agents[node].stop(how)
    wait_until(lambda: not everything_on(node) and not list(node.cgroup.glob("*/")), "clean-up")


def test_restarting_agents_and_authority_loses_no_byte(cluster, outside, puppets):
    server, client = puppets.across(cluster)
    job = server.job
    connect(server, client)
    server.begin("receive()")
    client(
        "digest, count, going = hashlib.sha256(), 0, True\n"
        "def pour():\n"
        "    global count\n"
        "    while going:\n"
        "        chunk = os.urandom(1 << 16); digest.update(chunk)\n"
        "        peer.sendall(chunk); count += len(chunk)\n"
        "thread = threading.Thread(target=pour); thread.start()"
    )

    def keeps_flowing():
        mark = client("count") + 50_000_000
        wait_until(lambda: client("count") > mark, "the transfer to go on")

    for daemon in (*cluster.agents.values(), cluster.authority):
        daemon.stop(signal.SIGKILL)
    keeps_flowing()
    assert client(f"create_connection(({outside.address!r}, 9))") == "EPERM"
    cluster.start_authority()
    for node in cluster.nodes:
        cluster.start_agent(node)
        cluster.agents[node].expect(f"adopted job {job}")
    keeps_flowing()
    sent = client("going = False; thread.join(); peer.close(); count, digest.hexdigest()")
    assert server.finish() == sent

    connect(server, client)
    assert server.host.output("bulkhead", "job", "exec", job, "echo", "in", user="alice") == "in\n"
    server.host.output("bulkhead", "job", "stop", job, user="alice")
    assert server.process.wait() == client.process.wait() == -15


def test_with_no_agent_a_job_connects_ends_and_is_cleared_away(cluster, puppets):
    server, client = puppets.across(cluster)
    job = server.job
    for agent in cluster.agents.values():
        agent.stop(signal.SIGKILL)
    connect(server, client)
    for code, rank in enumerate((server, client)):
        rank.begin(f"os._exit({code})")
        assert rank.process.wait() == code
    for node in cluster.nodes:
        wait_until(
            lambda node=node: not everything_on(node) and not list(node.cgroup.glob("*/")),
            "clean-up",
        )
        cluster.start_agent(node)
    wait_until(
        lambda: [m["exit_code"] for m in cluster.show_job(job)["members"]] == [0, 1], "the report"
    )


def test_a_stop_waits_for_a_node_that_is_away(cluster, puppets):
    first, second = puppets.across(cluster)
    cluster.agents[second.host].stop()
    stopping = cluster.control.start("bulkhead", "job", "stop", first.job)
    assert (first.process.wait(), second("'running'")) == (-15, "running")
    cluster.start_agent(second.host)
    assert (second.process.wait(), stopping.wait()) == (-15, 0)


def test_a_waiting_job_outlasts_the_authoritys_restart(cluster):
    run = [
        "bulkhead",
        "run",
        "--job=j",
        f"--nodes={','.join(n.name for n in cluster.nodes)}",
        "echo",
        "ran",
    ]
    early = cluster.nodes[0].start(*run)
    wait_until(lambda: "bulkhead-link" in everything_on(cluster.nodes[0]).values(), "the cell")
    cluster.authority.stop(signal.SIGKILL)
    cluster.start_authority()
    assert cluster.nodes[1].output(*run) == early.result() == "ran\n"


@pytest.mark.parametrize("part", ["bulkhead-gate", "bulkhead-warden"])
def test_the_gate_comes_back_and_streams_never_notice(cluster, puppets, part):
    server, client = puppets.across(cluster)
    connect(server, client)
    kill(server.host, part)
    client("first = peer; first.send(b'alive')")
    assert server("peer.recv(9)") == b"alive"
    redial = f"time.sleep(0.1); dial({server.host.address!r}, {server('listen()')})"
    wait_until(lambda: client(redial) == "connected", "the gate to return")


def test_the_gate_comes_back_once_its_port_is_free_again(cluster, puppets):
    server, client = puppets.across(cluster)
    squatter, agent = puppets.on(server.host), cluster.agents[server.host]
    agent.popen.send_signal(signal.SIGSTOP)
    kill(server.host, "bulkhead-warden")
    wait_until(lambda: squatter("listen(port=7441)") == 7441, "the gate to go")
    agent.popen.send_signal(signal.SIGCONT)
    agent.expect("Address already in use")
    squatter("server.close()")
    redial = f"time.sleep(0.1); dial({server.host.address!r}, {server('listen()')})"
    wait_until(lambda: client(redial) == "connected", "the gate to return")


def test_a_keeper_that_is_slow_to_answer_is_not_given_up(cluster, puppets):
    job = puppets.in_job(cluster.nodes[0])
    (keeper,) = (pid for pid, name in everything_on(job.host).items() if name == "bulkhead-keeper")
    os.kill(keeper, signal.SIGSTOP)
    cluster.agents[job.host].stop()
    cluster.start_agent(job.host)
    assert cluster.show_job(job.job)["state"] == "running"
    os.kill(keeper, signal.SIGCONT)
    job.host.output("bulkhead", "job", "stop", job.job)
    assert job.process.wait() == -15


def test_a_killed_link_is_a_reset_and_never_a_clean_end(cluster, puppets):
    server, client = puppets.across(cluster)
    connect(server, client)
    kill(client.host, "bulkhead-link")
    assert server("peer.recv(9)") == "ECONNRESET"
    assert client.process.wait() == 125
    assert "link ended" in client.process.stderr


def test_many_jobs_leave_the_agent_as_it_was(cluster):
    node = cluster.nodes[0]
    files = Path(f"/proc/{cluster.agents[node].pid}/fd")
    before = (everything_on(node), len(list(files.iterdir())), sorted(node.state.rglob("*")))
    node.shell("seq 60 | xargs -P 6 -n 1 bulkhead run true", user="alice")
    wait_until(
        lambda: (everything_on(node), len(list(files.iterdir())), sorted(node.state.rglob("*")))
        == before,
        "the node to settle",
    )
    assert list(node.cgroup.glob("*/cell-*")) == []
