"""Runs several trainings side by side, one thawed at a time, and times each while it is thawed.

A shared machine's speed drifts by far more than the difference being measured. Slices shorter than
the drift give every training the same machine.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lab import Process

SLICE_SECONDS = 0.4
POLL_SECONDS = 0.02


@dataclass
class Training:
    ranks: Sequence[Process]
    cgroups: Sequence[Path]
    seconds: float = 0  # thawed, between its first report of the loss and its last

    def freeze(self, frozen: bool) -> None:
        for cgroup in self.cgroups:
            (cgroup / "cgroup.freeze").write_text(str(int(frozen)))

    def reports(self) -> int:
        if not self.ranks[0].running:
            raise RuntimeError(f"ended early: {self.ranks[0]!r}")
        return self.ranks[0].stdout.count("'loss':")

    def run_slice(self, last_report: int) -> None:
        self.freeze(False)
        began = time.monotonic()
        while time.monotonic() < began + SLICE_SECONDS and self.reports() < last_report:
            time.sleep(POLL_SECONDS)
        self.freeze(True)
        self.seconds += time.monotonic() - began


def time_in_slices(trainings: Sequence[Training], last_report: int) -> None:
    warming = list(trainings)
    while warming:
        for training in [each for each in warming if each.reports()]:
            training.freeze(True)
            warming.remove(training)
        time.sleep(POLL_SECONDS)
    for training in itertools.cycle(trainings):
        if all(each.reports() >= last_report for each in trainings):
            break
        if training.reports() < last_report:
            training.run_slice(last_report)
    for training in trainings:
        training.freeze(False)
