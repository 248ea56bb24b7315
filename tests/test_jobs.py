"""`bulkhead job`: seeing, entering and stopping jobs, for their owner alone."""

import json

import pytest

from lab import wait_until


def jobs(host, *options, user="root"):
    return json.loads(host.output("bulkhead", "job", "list", "--json", *options, user=user))


def test_list_and_show(cluster, puppets, unique):
    name, (first, second) = unique("listed"), cluster.nodes
    job = puppets.across(
        cluster, name=name, options=["--namespace", "research", "--label", "team=nlp"]
    )
    (listed,) = (found for found in jobs(second, user="alice") if found["name"] == name)
    assert listed in jobs(cluster.control)
    assert (listed["id"], listed["owner"], listed["state"]) == (job[0].job, "alice", "running")
    assert (listed["labels"], sorted(listed["nodes"])) == ({"team": "nlp"}, ["node-a", "node-b"])
    assert name in first.output("bulkhead", "job", "list", user="alice")
    for reference in (name, f"research/{name}", listed["id"]):
        shown = first.output("bulkhead", "job", "show", reference, user="alice")
        assert f"spiffe://bulkhead.internal/ns/research/job/{listed['id']}" in shown

    assert jobs(first, "--all", user="bob") == []
    hidden = first.run("bulkhead", "job", "show", name, user="bob")
    assert (hidden.returncode, hidden.stdout) == (1, "")
    assert "you have no job" in hidden.stderr


def test_ended_jobs_keep_their_status(cluster, unique):
    name = unique("ended")
    ranks = cluster.start_job(["true"], ["sh", "-c", "exit 3", "\x1b]0;title\x07"], name=name)
    assert [rank.wait() for rank in ranks] == [0, 3]
    wait_until(lambda: cluster.show_job(name)["state"] == "failed", "the end to be recorded")
    assert [member["exit_code"] for member in cluster.show_job(name)["members"]] == [0, 3]
    assert name not in [job["name"] for job in jobs(cluster.control)]
    assert name in [job["name"] for job in jobs(cluster.control, "--all")]
    assert "\\x1b]0;title\\x07" in cluster.control.output("bulkhead", "job", "show", name)


def test_stop_reaches_every_node(cluster, unique):
    name = unique("stopped")
    polite = ["sh", "-c", "trap 'echo saving; exit 0' TERM; echo up; sleep 60 & wait"]
    stubborn = ["sh", "-c", "trap '' TERM; echo up; sleep 60"]
    ranks = cluster.start_job(polite, stubborn, name=name)
    for rank in ranks:
        rank.expect("up")
    refused = cluster.nodes[0].run("bulkhead", "job", "stop", name, user="bob")
    assert (refused.returncode, ranks[0].running) == (1, True)
    assert "you have no job" in refused.stderr

    cluster.nodes[0].output("bulkhead", "job", "stop", name, "--grace", "1s", user="alice")
    assert cluster.show_job(name)["state"] == "stopped"
    assert (ranks[0].result(), ranks[1].wait() in (-9, 137)) == ("up\nsaving\n", True)
    assert "stopped by alice" in ranks[1].stderr


def test_exec_lands_in_the_cell_and_is_logged(cluster, outside, puppets):
    job, _ = puppets.across(cluster)
    job("open('/tmp/note', 'w').write('inside')")
    guest = puppets.on(job.host, "bulkhead", "job", "exec", job.job, "--")
    assert guest("open('/tmp/note').read()") == "inside"
    assert guest(f"dial('127.0.0.1', {job('listen()')})") == "connected"
    assert guest(f"dial({outside.address!r}, 9)") == "EPERM"
    privileges = "[l for l in open('/proc/self/status') if l.startswith(('Cap', 'Seccomp', 'Uid'))]"
    assert guest(privileges) == job(privileges)

    assert (
        job.host.run(
            "bulkhead", "job", "exec", job.job, "--", "sh", "-c", "exit 9", user="alice"
        ).returncode
        == 9
    )
    assert job("'still here'") == "still here"
    cluster.agents[job.host].expect("entered .* by alice: exec sh -c 'exit 9'")
    access = cluster.show_job(job.job)["accesses"][0]
    assert (access["user"], access["purpose"]) == ("alice", "exec sh -c 'exit 9'")


@pytest.mark.parametrize("words", [("exec", "--", "true"), ("forward", "80")])
def test_only_the_owner_and_root_get_in(cluster, puppets, words):
    job = puppets.in_job(cluster.nodes[0])
    for user in ("alice", "root"):
        assert (
            job.host.output("bulkhead", "job", "exec", job.job, "--", "id", "-un", user=user)
            == "alice\n"
        )
    refused = job.host.run("bulkhead", "job", words[0], job.job, *words[1:], user="bob")
    assert refused.returncode != 0
    assert "belongs to another user" in refused.stderr
    cluster.agents[job.host].expect(f"refused bob entry .*{job.job}")


def test_gdb_attaches_with_ptrace(cluster, puppets):
    job = puppets.in_job(cluster.nodes[0])
    job("libc.prctl(4, 0)")  # undumpable, which refuses a debugger as Yama does
    gdb = ["--", "gdb", "--batch", "--nx", "-ex", "backtrace", "--pid", job("os.getpid()")]
    allowed = job.host.run("bulkhead", "job", "exec", "--ptrace", job.job, *gdb, user="alice")
    assert "#0 " in allowed.stdout
    refused = job.host.run("bulkhead", "job", "exec", job.job, *gdb, user="alice")
    assert "Operation not permitted" in refused.stderr
    init = job.host.run(
        "bulkhead", "job", "exec", "--ptrace", job.job, "--", "cat", "/proc/1/environ", user="alice"
    )
    assert "Permission denied" in init.stderr


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "node"])
def test_forward_serves_the_owner_alone(cluster, puppets, address):
    host = cluster.nodes[0]
    job, owner, stranger = puppets.in_job(host), puppets.on(host), puppets.on(host, user="bob")
    port = job(f"listen({host.address if address == 'node' else address!r})")
    forward = host.start("bulkhead", "job", "forward", job.job, port, user="alice")
    local = forward.expect(r"^127.0.0.1:(\d+)$")[1]

    owner(f"dial('127.0.0.1', {local})")
    job("accept()")
    owner.begin("sent = send_random(5_000_000); peer.shutdown(SHUT_WR); sent")
    assert job("receive()") == owner.finish()
    job("peer.send(b'reply'); peer.close()")
    assert owner("peer.recv(9), peer.recv(9)") == (b"reply", b"")

    assert stranger(f"dial('127.0.0.1', {local}); peer.recv(9)") == b""
    forward.expect("refused a connection from user 4002")
    assert not job("waiting(server)")
    assert cluster.show_job(job.job)["accesses"][0]["purpose"] == f"forward {port}"
    job.process.stop()
    assert forward.wait() == 0
