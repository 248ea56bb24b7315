"""Taking samples in turn, and judging their medians against targets."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass
class Samples:
    values: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def noise(self) -> float:
        """Half the range, as a share of the median."""
        return (max(self.values) - min(self.values)) / 2 / self.median


def progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def show(title: str, unit: str, results: Mapping[str, Samples]) -> None:
    progress("")
    print(f"\n{title}, {unit}")
    for name, samples in results.items():
        print(f"  {name:<16}{samples.median:10.2f}  ±{samples.noise:.1%}", flush=True)


def alternate(
    title: str, unit: str, rounds: int, ways: Mapping[str, Callable[[], float]]
) -> dict[str, Samples]:
    """Measures each way once a round, reversing the order so that drift favours none."""
    results = {name: Samples() for name in ways}
    for number in range(rounds):
        for name in reversed(list(ways)) if number % 2 else ways:
            progress(f"{title}: round {number + 1} of {rounds}, {name}")
            results[name].values.append(ways[name]())
    show(title, unit, results)
    return results


class Verdicts:
    def __init__(self) -> None:
        self.missed: list[str] = []

    def judge(self, what: str, met: bool, figure: str, target: str) -> None:
        print(f"  {'met ' if met else 'MISS'}  {what}: {figure} (target {target})", flush=True)
        if not met:
            self.missed.append(what)

    def at_least(self, what: str, ratio: float, target: float) -> None:
        self.judge(what, ratio >= target, f"{ratio:.3f} x", f"at least {target} x")

    def at_most(self, what: str, ratio: float, target: float) -> None:
        self.judge(what, ratio <= target, f"{ratio:.3f} x", f"at most {target} x")

    def exit_status(self) -> int:
        print(f"\nMissed: {'; '.join(self.missed)}" if self.missed else "\nEvery target was met.")
        return 1 if self.missed else 0
