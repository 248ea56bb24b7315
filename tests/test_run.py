"""`bulkhead run` stands in for its command: streams, signals, terminal and status."""

import json
import signal
import socket

import pexpect
import pytest

TOO_MANY_LABELS = " ".join(f"--label key{number}={'v' * 250}" for number in range(17))
RUN = ("bulkhead", "run", "--")


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("exit 0", 0),
        ("exit 42", 42),
        ("kill -TERM $$", -15),
        ("kill -KILL $$", -9),
        ("kill -SEGV $$", -11),
    ],
)
def test_exit_status(node, script, status):
    done = node.run(*RUN, "sh", "-c", script, user="alice")
    assert (done.returncode, done.stdout, done.stderr) == (status, "", "")


@pytest.mark.parametrize(("command", "status"), [("no-such-program", 127), ("/etc/passwd", 126)])
def test_a_command_that_cannot_run(node, command, status):
    done = node.run(*RUN, command, user="alice")
    assert (done.returncode, done.stdout) == (status, "")
    assert f"bulkhead: running {command}" in done.stderr


def test_the_job_inherits_what_a_child_would(node):
    report = (
        'id; pwd; umask; nice; ulimit -Sn; ulimit -Hn; printf \'%s|\' "$@" "$ODD" | cksum; '
        "grep -E 'SigIgn|SigBlk|Cpus_allowed_list' /proc/self/status; ls /proc/self/fd"
    )
    before = (
        "umask 027; ulimit -Sn 100; ulimit -Hn 900; trap '' HUP; exec nice -n 3 taskset 1 \"$@\""
    )
    command = ["sh", "-c", report, "sh", "", "two words", "\udcff\n", "x" * 100_000]

    def output(*prefix):
        return node.output(
            "sh", "-c", before, "sh", *prefix, *command, user="alice", env={"ODD": "\udcfe=%41"}
        )

    assert output(*RUN) == output()


def test_streams_stay_apart_and_files_stay_files(node, work):
    done = node.run(*RUN, "sh", "-c", "cat; echo err >&2", user="alice", input="in" * 100_000)
    assert (done.stdout, done.stderr) == ("in" * 100_000, "err\n")
    script = (
        "printf 'one\\ntwo\\n' >in\n"
        "{ bulkhead run sh -c 'read x; echo $x'; cat; } <in >out; cat out\n"
        "bulkhead run cat <(echo substituted)\n"
        "bulkhead run sh -c 'test -e /proc/self/fd/0 || echo closed' <&-\n"
        "bulkhead run yes | head -1; echo ${PIPESTATUS[0]}"
    )
    lines = node.output("bash", "-c", script, user="alice").split()
    assert lines == ["one", "two", "substituted", "closed", "y", "141"]


def test_no_socket_is_inherited(node):
    ours, theirs = socket.socketpair()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "pass_fds": [theirs.fileno()]}
    script = f"cat; cd /proc/$$/fd; stat -L -c %F 0 1 2; test ! -e {theirs.fileno()}"
    ours.sendall(b"carried\n")
    ours.shutdown(socket.SHUT_WR)
    assert node.run(*RUN, "sh", "-c", script, user="alice", **streams).returncode == 0
    theirs.close()
    assert ours.makefile().read().split() == ["carried", "fifo", "fifo", "fifo"]


@pytest.mark.parametrize(
    "number",
    [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGXCPU, signal.SIGRTMIN],
)
def test_signals_reach_the_command(node, number):
    script = f"trap 'echo caught; exit 7' {int(number)}; echo ready; sleep 60 & wait"
    job = node.start("env", "--default-signal", *RUN, "sh", "-c", script, user="alice")
    job.expect("ready")
    job.popen.send_signal(number)
    assert (job.wait(), job.stdout) == (7, "ready\ncaught\n")


def test_the_job_ends_with_its_command(node):
    assert node.output(*RUN, "sh", "-c", "setsid sleep 600 & echo done", user="alice") == "done\n"
    assert "sleep" not in node.bulkhead_processes().values()


class Shell:
    """An interactive bash on a terminal."""

    def __init__(self, node):
        program, *words = node.words(
            "env", "--default-signal", "bash", "--norc", "--noediting", user="alice"
        )
        environment = {**node.environment, "PS1": "prompt> ", "TERM": "dumb"}
        self.terminal = pexpect.spawn(
            program, words, env=environment, encoding="utf-8", timeout=15, dimensions=(30, 100)
        )
        self.terminal.expect_exact("prompt> ")

    def type(self, text, until="prompt> "):
        self.terminal.send(text)
        self.terminal.expect(until)
        return self.terminal.before


@pytest.fixture
def shell(node):
    made = Shell(node)
    settings = made.type("stty -g\n")
    yield made
    assert made.type("stty -g\n") == settings
    made.terminal.close(force=True)


def test_the_job_has_a_terminal_of_the_right_size(shell):
    script = "tty; stty size; echo own >/dev/tty; read x; echo got-$x; stty size"
    shown = shell.type(f"bulkhead run sh -c '{script}'\n", until="own\r\n")
    assert "/dev/pts/0\r\n30 100\r\n" in shown
    shell.terminal.setwinsize(40, 120)
    assert "got-line\r\n40 120\r\n" in shell.type("line\n")


def test_ctrl_c_ends_the_job_and_the_script_around_it(shell):
    script = 'bulkhead run sh -c "echo begun; sleep 60"; echo went-on'
    shell.type(f"bash -c '{script}'\n", until="begun\r\n")
    assert "went-on" not in shell.type("\x03")
    assert "130" in shell.type("echo $?\n")


def test_ctrl_z_and_fg(shell):
    shell.type("bulkhead run sh -c 'echo begun; read x; echo got-$x'\n", until="begun\r\n")
    assert "Stopped" in shell.type("\x1a")
    shell.type("fg\n", until=r"got-\$x'\r\n")
    assert "got-more" in shell.type("more\n")


def test_in_a_pipeline_the_terminal_is_shared(shell):
    shell.type("bulkhead run sh -c 'echo begun >&2; cat' | tr a-z A-Z\n", until="begun\r\n")
    assert shell.type("typed\n\x04") == "typed\r\nTYPED\r\n"
    shell.type("bulkhead run sh -c 'echo begun; sleep 60' | cat\n", until="begun\r\n")
    shell.type("\x03")


def test_a_background_job_reads_no_keystrokes(shell, work):
    shell.type("bulkhead run sh -c 'echo begun; cat >stolen' &\n", until="begun\r+\n")
    assert "password\r\n" in shell.type("echo password\n")
    shell.type("kill %1; wait; jobs\n")
    assert (work / "stolen").read_text() == ""


def test_the_job_runs_as_the_caller(node):
    assert node.output(*RUN, "id", user="bob") == node.output("id", user="bob")
    assert node.output("bulkhead", "run", "--user", "bob", "id") == node.output("id", user="bob")
    refused = node.run("bulkhead", "run", "--user", "bob", "id", user="alice")
    assert (refused.returncode, refused.stdout) == (125, "")
    assert "only root may run a job as another user" in refused.stderr


def test_under_sudo_the_job_is_the_sudoers(node, lab):
    sudo = {"env": {"SUDO_UID": "4001"}, "cwd": lab.home("alice") / "work"}
    assert (
        node.output(*RUN, "sh", "-c", "id -un; echo $HOME", **sudo)
        == f"alice\n{lab.home('alice')}\n"
    )
    assert node.output("bulkhead", "run", "--user", "root", "id", "-un", **sudo) == "root\n"
    assert node.output(*RUN, "id", "-un", user="bob", env={"SUDO_UID": "4001"}) == "bob\n"


@pytest.mark.parametrize(
    ("namespace", "reason"), [("finance", "you are not in it"), ("nothing", "no such group")]
)
def test_a_namespace_is_open_only_to_its_group(node, namespace, reason):
    show = ["printenv", "BULKHEAD_SPIFFE_ID"]
    allowed = node.output("bulkhead", "run", "--namespace", "research", *show, user="alice")
    assert allowed.startswith("spiffe://bulkhead.internal/ns/research/job/")
    refused = node.run("bulkhead", "run", "--namespace", namespace, *show, user="alice")
    assert (refused.returncode, refused.stdout) == (125, "")
    assert reason in refused.stderr


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("frobnicate", "not a command"),
        ("job", "job list"),
        ("run", "needs -- COMMAND"),
        ("run --gpus 1 true", "--gpus is not an option"),
        ("run --job", "needs a value"),
        ("run --job a/../b true", "not a job name"),
        ("run --job \x1b[2J true", '"\\x1b[2J" is not a job name'),
        ("run --job a --job b true", "given twice"),
        ("run --label plain true", "not KEY=VALUE"),
        ("run --label a=1 --label a=2 true", "given twice"),
        pytest.param(f"run {TOO_MANY_LABELS} true", "4096 bytes", id="labels"),
        ("run --nodes a,b true", "Add --job"),
        ("run --job j --nodes a,a true", "names a twice"),
        ("run --wait soon true", "not a duration"),
        ("job forward j 70000", "not a number from 1 to 65535"),
        ("job show a b", "one word too many"),
        ("authority", "--listen ADDRESS:PORT is required"),
        ("authority --listen nowhere", "not ADDRESS:PORT"),
        ("agent --join bh1.00", "not a whole token"),
        ("agent --engine rot13", "not available"),
    ],
)
def test_bad_usage(node, words, reason):
    done = node.run("bulkhead", *words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert reason in done.stderr


def test_every_command_has_help(node):
    listing = node.output("bulkhead", "--help")
    names = [line[:16].strip() for line in listing.splitlines() if line.startswith("  ")]
    assert "job exec" in names
    for name in names:
        assert node.output("bulkhead", *name.split(), "--help").startswith(
            f"Usage: bulkhead {name}"
        )


@pytest.mark.parametrize(
    "request_",
    [
        "b'not json'",
        "b'[' * 20000",
        "b'x' * 100000",
        """b'{"version":1,"op":"run"}'""",
        """b'{"version":1,"op":"node-invite"}'""",
    ],
    ids=["text", "deep", "long", "incomplete", "unknown"],
)
def test_the_agent_survives_bad_requests(node, puppets, request_):
    path = str(node.state / "agent.sock")
    reply = puppets.on(node)(
        f"s = socket.socket(AF_UNIX, SOCK_SEQPACKET); s.connect({path!r})\n"
        f"s.send({request_}); s.recv(9999)"
    )
    assert json.loads(reply)["op"] == "error"
    assert node.output(*RUN, "echo", "fine", user="alice") == "fine\n"
