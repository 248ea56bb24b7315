"""What a job can see and change on its node. Each refusal is first shown to work outside."""

import os
from pathlib import Path

import pytest

from lab import wait_until


def run(node, script, *options, user="alice", **placement):
    return node.run("bulkhead", "run", *options, "--", "sh", "-c", script, user=user, **placement)


@pytest.fixture
def free(node, puppets):
    return puppets.on(node)


@pytest.fixture
def job(node, puppets):
    return puppets.in_job(node)


@pytest.fixture
def elsewhere(lab, unique):
    """A folder of Alice's that is neither her home nor her working folder."""
    folder = lab.folder / unique("elsewhere")
    folder.mkdir()
    os.chown(folder, 4001, 4001)
    return folder


@pytest.mark.parametrize("user", ["alice", "root"])
def test_no_privilege(node, user):
    status = dict(
        line.split(":\t")
        for line in run(node, "cat /proc/self/status", user=user).stdout.splitlines()
    )
    assert {int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


def test_a_setuid_program_gains_nothing(node, work):
    node.shell(f"cp /usr/bin/id {work}; chmod 4755 {work}/id")
    assert node.output("./id", "-u", user="alice") == "0\n"
    assert run(node, "./id -u").stdout == "4001\n"


@pytest.mark.parametrize("kind", ["user", "pid", "ipc", "mnt"])
def test_private_namespaces(free, job, kind):
    assert job(f"os.readlink('/proc/self/ns/{kind}')") != free(
        f"os.readlink('/proc/self/ns/{kind}')"
    )


@pytest.mark.parametrize(
    "attempt",
    [
        "unshare --user true",
        "unshare --mount mount -t tmpfs none /mnt",
        "chroot / true",
        "mknod device c 1 3 && rm device",
        "test -w /proc/sys/net/ipv4/ip_forward",
        "test -w /proc/sysrq-trigger || test -w /proc/irq/default_smp_affinity",
        "test -w /sys/class/net/lo/mtu",
        "test -w /etc/passwd",
    ],
)
def test_root_inside_is_not_root(node, attempt):
    assert node.run("sh", "-c", attempt).returncode == 0
    assert run(node, "echo ran; " + attempt, user="root").stdout == "ran\n"
    assert run(node, attempt, user="root").returncode != 0


def test_no_core_dump(node, work):
    crash = "ulimit -c unlimited; exec python3 -c 'import os; os.abort()'"
    wait = "import os, sys; print(os.WCOREDUMP(os.system(sys.argv[1])))"
    assert run(node, "cat /proc/self/limits | grep core").stdout.split()[4:6] == ["1", "1"]
    assert node.output("bulkhead", "run", "python3", "-c", wait, crash, user="alice") == "False\n"
    assert not list(work.iterdir())
    # Anywhere else, the dump would land outside the lab.
    if Path("/proc/sys/kernel/core_pattern").read_text() == "core\n":
        assert node.output("python3", "-c", wait, crash, user="alice") == "True\n"


def test_other_processes_are_out_of_reach_both_ways(node, free, job):
    assert free(f"os.kill({free.process.pid}, 0)") is None
    assert job(f"os.kill({free.process.pid}, 0)") == "ESRCH"
    (inside,) = (pid for pid, name in node.bulkhead_processes().items() if name == "python3")
    for path in ("root/etc/passwd", "mem", "environ"):
        assert free(f"open('/proc/{free.process.pid}/{path}').close()") is None
        assert free(f"open('/proc/{inside}/{path}').close()") == "EACCES"
        assert job(f"open('/proc/1/{path}').close()") == "EACCES"


def test_system_v_memory_is_private(node, puppets):
    first, second = puppets.in_job(node), puppets.in_job(node)
    assert first("checked(libc.shmget(77, 4096, 0o1666)) >= 0") is True
    assert first("checked(libc.shmget(77, 0, 0)) >= 0") is True
    assert second("checked(libc.shmget(77, 0, 0))") == "ENOENT"


@pytest.mark.parametrize("folder", ["/tmp", "/run", "/dev/shm"])
def test_private_scratch(node, job, folder):
    assert job(f"open('{folder}/bulkhead-private', 'w').write('x')") == 1
    assert run(node, f"ls -A {folder}").stdout == ""
    assert node.run("test", "-e", f"{folder}/bulkhead-private").returncode == 1


def test_only_basic_devices(node):
    listed = run(node, "ls /dev; head -c 1 /dev/urandom /dev/zero >/dev/null")
    basic = "fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero"
    assert (listed.returncode, listed.stdout.split()) == (0, basic.split())


def test_the_device_filter_holds_without_the_view(node, puppets):
    """A root process put in the job's cgroup, with the host's mounts and every capability."""
    puppets.in_job(node)
    intruder, fuse = puppets.on(node, user="root"), "open('/dev/fuse').close()"
    assert intruder(fuse) is None
    wait_until(lambda: len(list(node.cgroup.glob("*/cell-*"))) == 1, "earlier cells to go")
    (next(node.cgroup.glob("*/cell-*/job")) / "cgroup.procs").write_text(str(intruder.process.pid))
    assert intruder("open('/dev/null').close()") is None
    assert intruder(fuse) == "EPERM"


def test_the_working_folder_and_writable_paths_are_the_real_ones(node, work, elsewhere):
    write = f"echo a >result && echo b >{elsewhere}/result"
    refused = run(node, write)
    assert "Read-only file system" in refused.stderr
    assert not (elsewhere / "result").exists()
    assert run(node, write, "--writable", os.path.relpath(elsewhere, work)).returncode == 0
    assert [(folder / "result").read_text() for folder in (work, elsewhere)] == ["a\n", "b\n"]
    assert (
        run(node, f"echo c >{elsewhere}/result", "--writable", elsewhere / "result").returncode == 0
    )
    assert (elsewhere / "result").read_text() == "c\n"


def test_any_folder_name_works(node, work):
    folder = work / os.fsdecode(b"a b,c:d\\e%41\n\xff")
    folder.mkdir()
    os.chown(folder, 4001, 4001)
    assert run(node, "echo x >result", cwd=folder).returncode == 0
    assert (folder / "result").exists()


def test_the_root_folder_is_never_writable(node):
    assert run(node, "pwd; test -w /", user="root", cwd="/").stdout == "/\n"
    assert run(node, "test -w / || test -w /usr", user="root", cwd="/").returncode == 1


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("/", "cannot be made writable"),
        ("/run", "cannot be made writable"),
        ("/proc/sys", "belongs to the kernel"),
        ("/dev", "belongs to the kernel"),
        ("{state}/agent", "bulkhead's own state"),
        ("/no/such/folder", "No such file or directory"),
    ],
)
def test_paths_that_cannot_be_writable(node, elsewhere, path, reason):
    assert run(node, "true", "--writable", elsewhere, user="root").returncode == 0
    refused = run(node, "echo ran", "--writable", path.format(state=node.state), user="root")
    assert (refused.returncode, refused.stdout) == (125, "")
    assert reason in refused.stderr


def test_paths_are_opened_with_the_users_rights(node, elsewhere):
    (elsewhere / "open").mkdir(mode=0o777)
    (elsewhere / "open/secret").write_text("secret")
    elsewhere.chmod(0o700)
    assert run(node, "true", "--writable", elsewhere / "open").returncode == 0
    refused = run(node, "true", "--writable", elsewhere / "open", user="bob")
    assert refused.returncode == 125
    assert "Permission denied" in refused.stderr
    as_home = node.run(
        "env", f"HOME={elsewhere}", "bulkhead", "run", "cat", elsewhere / "open/secret", user="bob"
    )
    assert "Permission denied" in as_home.stderr


def test_a_file_system_that_refuses_root_works(node, elsewhere):
    """FUSE without allow_other turns root away, as a root-squashed NFS server does."""
    place = elsewhere / "mounted"
    node.shell(f"cd {elsewhere}; mkdir -p mounted real/work; echo data >real/input", user="alice")
    as_alice = "setpriv --reuid=alice --regid=alice --clear-groups"
    may_mount = "--inh-caps=+sys_admin,+dac_override --ambient-caps=+sys_admin,+dac_override"
    node.shell(f"{as_alice} {may_mount} bindfs --no-allow-other {elsewhere}/real {place}")
    assert node.run("cat", place / "input").returncode != 0

    assert run(node, f"cat {place}/input").stdout == "data\n"
    command = ["env", f"HOME={place}", "bulkhead", "run", "sh", "-c"]
    node.output(*command, "mkdir ~/.cache; cp ~/input result", user="alice", cwd=place / "work")
    assert (elsewhere / "real/work/result").read_text() == "data\n"
    node.output("umount", "--no-canonicalize", place)


AUTOMOUNT = """
options = b"fd=%d,pgrp=%d,minproto=5,maxproto=5,indirect" % (os.pipe()[1], os.getpid())
if libc.mount(b"automount", b"{0}", b"autofs", 0, options) < 0:
    checked(libc.mount(b"none", b"{0}", b"bpf", 0, b"mode=755"))  # bulkhead treats it alike
for name in ("home", "software"):
    os.mkdir(f"{0}/{{name}}")
    checked(libc.mount(b"tmpfs", f"{0}/{{name}}".encode(), b"tmpfs", 0, b"uid=4001"))
    open(f"{0}/{{name}}/file", "w").write(name)
"""


def test_automounted_folders_show(node, puppets, elsewhere):
    automounter = puppets.on(node, user="root")
    assert automounter(AUTOMOUNT.format(elsewhere)) is None
    done = run(node, "cat ../software/file >result; mkdir ../more", cwd=elsewhere / "home")
    assert "Read-only file system" in done.stderr
    assert node.output("cat", elsewhere / "home/result") == "software"
    node.output("umount", "--lazy", elsewhere)


def test_home_is_a_throwaway_layer(node, lab):
    home = lab.home("alice")
    node.shell("echo kept >~/notes; echo kept >~/old", user="alice")
    quiet = run(
        node, "mkdir -p ~/.cache/torch ~/.triton && echo x >~/.cache/torch/lock && cat ~/notes"
    )
    assert (quiet.returncode, quiet.stdout, quiet.stderr) == (0, "kept\n", "")

    noisy = run(node, "echo new >>~/notes; rm ~/old; mkdir ~/out; touch ~/out/$(printf 'a\\033b')")
    assert noisy.returncode == 0
    for name in ("notes", "old", "out/a\\x1bb"):
        assert f"discarded the change to {home}/{name}" in noisy.stderr
    assert "--writable" in noisy.stderr
    assert sorted(path.name for path in home.iterdir()) == ["notes", "old", "work"]
    assert (home / "notes").read_text() == "kept\n"


def test_a_job_run_from_home_keeps_its_results(node, lab):
    home = lab.home("bob")
    assert run(node, "echo x >result", user="bob", cwd=home).stderr == ""
    assert (home / "result").exists()


def test_bulkheads_state_is_hidden_even_under_a_writable_folder(node):
    assert "agent.sock" in node.output("ls", node.state)
    hidden = run(node, f"ls -A {node.state}", "--writable", node.state.parent, user="root")
    assert (hidden.returncode, hidden.stdout) == (0, "")


UNIX_SERVER = "server = socket.socket(AF_UNIX, {1}); server.bind({0!r})"
UNIX_DIAL = "socket.socket(AF_UNIX).connect({!r})"


@pytest.mark.parametrize("place", ["elsewhere", "home", "working folder", "abstract"])
def test_host_daemons_sockets_are_out_of_reach(node, puppets, free, elsewhere, work, place):
    folders = {"elsewhere": elsewhere, "home": work.parent, "working folder": work}
    path = f"{folders[place]}/daemon.sock" if place in folders else "\0daemon"
    free(UNIX_SERVER.format(path, "SOCK_STREAM") + "; server.listen()")
    assert free(UNIX_DIAL.format(path) + "; accept()") is not None
    assert puppets.in_job(node)(UNIX_DIAL.format(path)) in ("ECONNREFUSED", "EACCES")
    assert not free("waiting(server)")
    if place in folders:
        os.unlink(path)


def test_a_socket_bound_through_a_link_is_covered_too(node, puppets, free, elsewhere, work):
    (elsewhere / "link").symlink_to(work)
    (work / "inner").symlink_to(elsewhere)
    free(UNIX_SERVER.format(f"{work}/inner/other.sock", "SOCK_STREAM") + "; other = server")
    free(UNIX_SERVER.format(f"{elsewhere}/link/daemon.sock", "SOCK_STREAM") + "; server.listen()")
    assert free(UNIX_DIAL.format("daemon.sock")) is None
    assert puppets.in_job(node)(UNIX_DIAL.format("daemon.sock")) == "EACCES"


def test_what_the_host_has_masked_stays_masked(node, elsewhere):
    masked = elsewhere / "masked"
    masked.write_text("beneath")
    assert run(node, f"cat {masked}").stdout == "beneath"
    node.output("mount", "--bind", "/dev/null", masked)
    assert run(node, f"cat {masked}; echo ran").stdout == "ran\n"
    node.output("umount", masked)


@pytest.mark.parametrize("kind", ["SOCK_DGRAM", "SOCK_RAW"])
def test_a_datagram_pair_is_no_way_to_the_host(free, job, kind):
    free(UNIX_SERVER.format("\0datagrams", "SOCK_DGRAM"))
    send = f"a, b = socketpair(AF_UNIX, {kind}); a.sendto(b'x', '\\0datagrams')"
    assert free(send + "; server.recv(9)") == b"x"
    assert job(send) == "ECONNREFUSED"
    assert job("a.send(b'pair'); b.recv(9), a.get_inheritable()") == (b"pair", False)


def test_a_jobs_own_sockets_work_and_are_its_own(node, puppets, free, job):
    for path in ("\0mine", "/tmp/mine"):
        job(UNIX_SERVER.format(path, "SOCK_STREAM") + "; server.listen()")
        assert job(UNIX_DIAL.format(path)) is None
    job(UNIX_SERVER.format("\0mine", "SOCK_STREAM") + "; server.listen()")
    for other in (free, puppets.in_job(node)):
        assert other(UNIX_DIAL.format("\0mine")) == "ECONNREFUSED"


def test_a_fifo_on_the_host_is_out_of_reach(free, job, elsewhere):
    free(f"os.mkfifo('{elsewhere}/fifo'); reader = os.open('{elsewhere}/fifo', os.O_NONBLOCK)")
    write = f"os.write(os.open('{elsewhere}/fifo', os.O_WRONLY | os.O_NONBLOCK), b'x')"
    assert free(write) == 1
    assert job(write) == "ENXIO"


def test_users_from_a_directory_service_are_known(lab):
    host = lab.add_host("directory")
    host.shell(
        "mount -t tmpfs -o mode=755 none /var/lib/extrausers; cd /var/lib/extrausers\n"
        f"echo carol:x:5001:5001::{lab.home('bob')}:/bin/sh >passwd\n"
        "printf 'carol:x:5001:\\nclinic:x:5002:carol\\n' >group\n"
        "printf 'passwd: files extrausers\\ngroup: files extrausers\\n' >nsswitch.conf\n"
        "mount --bind nsswitch.conf /etc/nsswitch.conf"
    )
    inside = host.output("bulkhead", "run", "--user", "carol", "--", "sh", "-c", "id; id -un alice")
    assert inside == "uid=5001(carol) gid=5001(carol) groups=5001(carol),5002(clinic)\nalice\n"


def test_hugging_face_is_offline_unless_told(node):
    assert run(node, "echo $HF_HUB_OFFLINE").stdout == "1\n"
    assert run(node, "echo $HF_HUB_OFFLINE", env={"HF_HUB_OFFLINE": "0"}).stdout == "0\n"
