"""Hosts are network, mount and UTS namespaces on a bridge that has no way out.

Nothing is made in the machine's own namespaces but one folder and one cgroup. Everything a lab
starts is in that cgroup, so killing it clears the rest away.
"""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"

USERS = {"alice": 4001, "bob": 4002}
GROUPS = {"research": (4101, "alice"), "finance": (4102, "bob")}

T = TypeVar("T")
Word = str | int | Path


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = 20) -> T:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.01)
    return result


def _cgroup_tree() -> Path:
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, path, kind, *_ = line.split()
        if kind == "cgroup2":
            return Path(path)
    raise RuntimeError("cgroup v2 is not mounted")


def _remove_cgroup(cgroup: Path) -> bool:
    try:
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)
    except OSError:
        return False
    return True


class Process:
    """A command in the background. Its output goes to files, so it never blocks on a pipe."""

    def __init__(self, words: list[str], environment: Mapping[str, str], logs: Path) -> None:
        folder = Path(tempfile.mkdtemp(dir=logs))
        self.words = words
        self._out, self._err = folder / "out", folder / "err"
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.popen = subprocess.Popen(
                words,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    @property
    def stdout(self) -> str:
        return self._out.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._err.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    def __repr__(self) -> str:
        output = f"{self.stdout[-3000:]}\n{self.stderr[-3000:]}"
        return f"{self.words[-6:]} -> {self.popen.poll()}\n{output}"

    def expect(self, pattern: str, timeout: float = 20) -> re.Match[str]:
        """Waits for either output to match."""
        deadline = time.monotonic() + timeout
        while True:
            over = not self.running or time.monotonic() > deadline
            if match := re.search(pattern, f"{self.stdout}\n{self.stderr}", re.MULTILINE):
                return match
            if over:
                raise TimeoutError(f"no {pattern!r} from {self!r}")
            time.sleep(0.005)

    def tell(self, line: str = "") -> None:
        assert self.popen.stdin
        self.popen.stdin.write(f"{line}\n".encode())
        self.popen.stdin.flush()

    def wait(self, timeout: float = 60) -> int:
        try:
            return self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"still running: {self!r}") from None

    def result(self, timeout: float = 60) -> str:
        """Standard output, once the command has succeeded."""
        if self.wait(timeout) != 0:
            raise RuntimeError(f"failed: {self!r}")
        return self.stdout

    def stop(self, how: int = signal.SIGTERM) -> None:
        if self.running:
            self.popen.send_signal(how)
        try:
            self.popen.wait(15)
        except subprocess.TimeoutExpired:
            self.popen.kill()
            self.popen.wait()
        if self.popen.stdin:
            self.popen.stdin.close()


class Host:
    def __init__(self, lab: Lab, name: str, number: int) -> None:
        self.lab = lab
        self.name = name
        self.address = f"10.77.0.{number}"
        self.second_address = f"10.78.0.{number}"
        self.address6 = f"fd77::{number}"
        self.state = lab.folder / "state" / name
        self.cgroup = lab.cgroup / name
        self.cgroup.mkdir()
        self.environment = {
            "PATH": f"{lab.folder}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "LANG": "C.UTF-8",
            "BULKHEAD_DIR": str(self.state),
            "BULKHEAD_CGROUP": str(self.cgroup),
        }
        holder = lab.spawn(
            ["unshare", "--net", "--mount", "--uts", "sh", "-c", "echo made; exec cat"],
            self.environment,
        )
        holder.expect("made")
        self.pid = holder.pid
        self.shell(
            f"hostname {name}; ip link set lo up; "
            "for f in passwd group hosts resolv.conf; do "
            f"mount --bind {lab.folder}/etc/$f /etc/$f; done; "
            "mount -t tmpfs -o mode=755 tmpfs /run"
        )

    def words(self, *command: Word, user: str = "root", cwd: Path | None = None) -> list[str]:
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        home = self.lab.home(user)
        place = ["env", f"--chdir={cwd or home / 'work'}", f"HOME={home}", f"USER={user}"]
        return [*enter, *(become if user != "root" else []), *place, *map(str, command)]

    def start(
        self,
        *command: Word,
        user: str = "root",
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Process:
        return self.lab.spawn(
            self.words(*command, user=user, cwd=cwd), {**self.environment, **(env or {})}
        )

    def run(
        self,
        *command: Word,
        user: str = "root",
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> subprocess.CompletedProcess[str]:
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 60}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        return subprocess.run(
            self.words(*command, user=user, cwd=cwd),
            env={**self.environment, **(env or {})},
            text=True,
            errors="replace",
            check=False,
            **{**defaults, **options},
        )

    def output(self, *command: Word, **options: Any) -> str:
        done = self.run(*command, **options)
        if done.returncode != 0:
            raise RuntimeError(f"{command} exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def shell(self, script: str, **options: Any) -> str:
        return self.output("sh", "-ec", script, **options)

    def wait_for_port(self, port: int) -> None:
        wait_until(lambda: self.output("ss", "-Hltn", f"sport = {port}"), f"{self.name}:{port}")

    def share(self, folder: Path) -> Path:
        """Shows a folder at a path that ordinary users can reach, wherever the checkout is."""
        place = self.lab.folder / "shared" / folder.name
        place.mkdir(parents=True, exist_ok=True)
        if self.run("mountpoint", "-q", place).returncode != 0:
            self.output("mount", "--bind", "-o", "ro", folder, place)
        return place

    def bulkhead_processes(self) -> dict[int, str]:
        """Each process in a cgroup that bulkhead made here, with its name."""
        found = {}
        for listing in self.cgroup.glob("**/cgroup.procs"):
            try:
                for pid in listing.read_text().split():
                    found[int(pid)] = Path(f"/proc/{pid}/comm").read_text().strip()
            except OSError:
                continue  # it went while we looked
        return found


class Lab:
    def __init__(self) -> None:
        if os.geteuid() != 0:
            raise PermissionError("making network namespaces needs root; use sudo")
        tree = _cgroup_tree()
        own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
        self._home_cgroup = tree / own
        self.folder = Path(tempfile.mkdtemp(prefix="bulkhead-lab-", dir="/var/tmp"))
        self.cgroup = tree / self.folder.name
        self.processes: list[Process] = []
        self._host_count = 0

    def __enter__(self) -> Lab:
        try:
            self._set_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _set_up(self) -> None:
        os.umask(0o022)
        (self.cgroup / "lab").mkdir(parents=True)
        (self.cgroup / "lab/cgroup.procs").write_text("0")
        self.folder.chmod(0o755)
        for name in ("bin", "etc", "logs", "state"):
            (self.folder / name).mkdir()
        shutil.copy(BUILD / "bulkhead", self.folder / "bin")
        (self.folder / "bin/bulkhead").chmod(0o755)
        self._make_accounts()
        (self.folder / "etc/hosts").write_text("127.0.0.1 localhost\n::1 localhost\n")
        (self.folder / "etc/resolv.conf").write_text("nameserver 127.0.0.1\n")
        self.switch = Host(self, "switch", 0)
        self.switch.shell("ip link add wire type bridge; ip link set wire up")

    def _make_accounts(self) -> None:
        passwd, group = Path("/etc/passwd").read_text(), Path("/etc/group").read_text()
        for user, uid in {"root": 0, **USERS}.items():
            for folder in (self.home(user), self.home(user) / "work"):
                folder.mkdir(parents=True)
                os.chown(folder, uid, uid)
        # Ours come first, so that they win over accounts of the same names on this machine.
        for user, uid in USERS.items():
            passwd = f"{user}:x:{uid}:{uid}::{self.home(user)}:/bin/sh\n{passwd}"
            group = f"{user}:x:{uid}:\n{group}"
        for name, (gid, member) in GROUPS.items():
            group = f"{name}:x:{gid}:{member}\n{group}"
        (self.folder / "etc/passwd").write_text(passwd)
        (self.folder / "etc/group").write_text(group)

    def __exit__(self, *exception: object) -> None:
        held = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        if self.cgroup.exists():
            (self._home_cgroup / "cgroup.procs").write_text("0")
            (self.cgroup / "cgroup.kill").write_text("1")
            for process in self.processes:
                process.stop(signal.SIGKILL)
            wait_until(lambda: _remove_cgroup(self.cgroup), "the lab's cgroup to empty")
        shutil.rmtree(self.folder)
        signal.pthread_sigmask(signal.SIG_SETMASK, held)

    def home(self, user: str) -> Path:
        return self.folder / "home" / user

    def spawn(self, words: list[str], environment: Mapping[str, str]) -> Process:
        self.processes.append(Process(words, environment, self.folder / "logs"))
        return self.processes[-1]

    def add_host(self, name: str) -> Host:
        self._host_count += 1
        host = Host(self, name, self._host_count)
        port = f"port{self._host_count}"
        self.switch.shell(
            f"ip link add {port} type veth peer name eth0 netns {host.pid}; "
            f"ip link set {port} master wire up"
        )
        host.shell(
            f"ip address add {host.address}/24 dev eth0; "
            f"ip address add {host.second_address}/24 dev eth0; "
            f"ip address add {host.address6}/64 dev eth0 nodad; ip link set eth0 up"
        )
        with (self.folder / "etc/hosts").open("a") as hosts:
            hosts.write(f"{host.address} {name}\n")
        return host
