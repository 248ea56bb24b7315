"""Everything that crosses a host's wire."""

from __future__ import annotations

import re
import signal
import tempfile
from pathlib import Path

from lab.hosts import Host, wait_until


class Capture:
    def __init__(self, host: Host) -> None:
        self._path = Path(tempfile.mkdtemp(dir=host.lab.folder / "logs")) / "wire.pcap"
        self._tcpdump = host.start(
            *"tcpdump -i eth0 -n -Z root -B 262144 -U -w".split(), self._path
        )
        self._tcpdump.expect("listening on")

    def _has_caught_up(self) -> bool:
        before = len(self._tcpdump.stderr)
        self._tcpdump.popen.send_signal(signal.SIGUSR1)
        counts = wait_until(
            lambda: re.search(r"(\d+) packets? captured, (\d+) ", self._tcpdump.stderr[before:]),
            "tcpdump's counts",
        )
        return counts[1] == counts[2]

    def finish(self) -> bytes:
        """The capture. One with gaps would prove no absence, so it is an error."""
        wait_until(self._has_caught_up, "tcpdump to write what the kernel counted")
        self._tcpdump.stop(signal.SIGINT)
        self._tcpdump.expect(r"^0 packets dropped by kernel")
        return self._path.read_bytes()
