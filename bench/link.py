"""scripts/bench link: what bulkhead costs, beside plain TCP and other encrypted paths."""

from __future__ import annotations

import argparse
import json
import operator
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

from bench import paths
from bench.paths import Way
from bench.report import Samples, Verdicts, alternate, progress, show
from bench.time_slices import Training, time_in_slices
from lab import Cluster, Lab, Process, wait_until
from lab.hosts import Word
from lab.training import RANK_ENVIRONMENT, hugging_face_environment, torchrun

PLAIN, OURS = "plain TCP", "bulkhead"
TLS_PEERS = ("HAProxy", "stunnel")
ENCRYPTED_PEERS = (*TLS_PEERS, "wireguard-go", "OpenVPN")
SECONDS = 2
STEPS, STEPS_A_REPORT, TOKENS_A_STEP = 25, 5, 2 * 2 * 64
ALL_REDUCE_SIZES = [4096 << shift for shift in range(0, 15, 2)]


def start_servers(way: Way) -> Way:
    way.serve("iperf3", "--server", "--port", way.first_port)
    way.serve("sockperf", "server", "--tcp", "--port", way.first_port + 1)
    for service in range(paths.SERVICES):
        way.server.wait_for_port(way.first_port + service)
    return way


def gigabits(way: Way, streams: int, seconds: int = SECONDS, extra: Sequence[str] = ()) -> float:
    way.server.wait_for_port(way.first_port)  # iperf3 listens anew for each test
    options: list[Word] = [
        "--json",
        "--time",
        seconds,
        "--parallel",
        streams,
        "--length=1M",
        *extra,
    ]
    report = json.loads(
        way.dial("iperf3", "--client", way.address, "--port", way.first_port, *options)
    )
    return float(report["end"]["sum_received"]["bits_per_second"]) / 1e9


def round_trip(way: Way) -> float:
    target: list[Word] = ["--tcp", "--ip", way.address, "--port", way.first_port + 1]
    report = way.dial("sockperf", "ping-pong", *target, "--time", 1, "--msg-size", 64, "--full-rtt")
    return float(re.findall(r"percentile 50.000 =\s*(\S+)", report)[0])


def megabytes(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


class Bench:
    def __init__(self, lab: Lab, rounds: int, agent_options: Sequence[str]) -> None:
        self.rounds = rounds
        self.verdicts = Verdicts()
        self.cluster = Cluster(lab)
        self.nodes = [self.cluster.add_node(name, *agent_options) for name in ("node-a", "node-b")]
        for node in self.nodes:
            paths.show_unpacked_tools(node)

    @cached_property
    def ways(self) -> dict[str, Way]:
        server, client = self.nodes
        keys = paths.make_certificates(server)
        ways = {
            PLAIN: Way(server, client, server.address, 5000),
            OURS: paths.bulkhead(self.cluster, "across", 2, 5100),
            "HAProxy": paths.haproxy(server, client, keys, 5200),
            "stunnel": paths.stunnel(server, client, keys, 5300),
            "wireguard-go": paths.wireguard_go(server, client, keys, 5400),
            "OpenVPN": paths.openvpn(server, client, keys, 5500),
        }
        return {name: start_servers(way) for name, way in ways.items()}

    def compare(
        self,
        title: str,
        unit: str,
        measure: Callable[[Way], float],
        ways: Mapping[str, Way],
        rounds: int,
    ) -> dict[str, float]:
        results = alternate(
            title, unit, rounds, {name: partial(measure, way) for name, way in ways.items()}
        )
        return {name: samples.median for name, samples in results.items()}

    def throughput(self) -> None:
        for streams, title in ((1, "Throughput, 1 stream"), (8, "Throughput, 8 streams")):
            speed = self.compare(
                title, "Gbit/s", partial(gigabits, streams=streams), self.ways, self.rounds
            )
            best = max(ENCRYPTED_PEERS, key=speed.__getitem__)
            self.verdicts.at_least(f"{title}, to {best}", speed[OURS] / speed[best], 1.3)
            if streams == 1:
                self.verdicts.at_least(f"{title}, to {PLAIN}", speed[OURS] / speed[PLAIN], 0.5)

    def latency(self) -> None:
        delay = self.compare("Round trip of 64 bytes", "µs", round_trip, self.ways, self.rounds)
        best = min(TLS_PEERS, key=delay.__getitem__)
        self.verdicts.at_most(f"Round trip, to {best}", delay[OURS] / delay[best], 1.0)

    def same_node(self) -> None:
        node = self.nodes[0]
        ways = {
            PLAIN: start_servers(Way(node, node, node.address, 5600)),
            OURS: start_servers(paths.bulkhead(self.cluster, "within", 1, 5700)),
        }
        # A difference of 3% needs more care than the rest: fixed cores, and many close pairs.
        pinned = partial(gigabits, streams=1, seconds=1, extra=["--affinity=0,1"])
        measures = {name: partial(pinned, way) for name, way in ways.items()}
        speed = alternate("Same node, 1 stream", "Gbit/s", 8 * self.rounds, measures)
        ratios = map(operator.truediv, speed[OURS].values, speed[PLAIN].values)
        self.verdicts.at_least("Same node, to no bulkhead", statistics.median(ratios), 0.97)

    def launch(
        self, way: str, commands: list[list[Word]], environment: Mapping[str, str]
    ) -> list[Process]:
        if way == OURS:
            return self.cluster.start_job(*commands, env=environment)
        return [
            node.start(*command, user="alice", env=environment)
            for node, command in zip(self.nodes, commands, strict=True)
        ]

    def start_training(self, way: str) -> Training:
        environment = {**hugging_face_environment(self.nodes), "HF_HUB_OFFLINE": "1"}
        options = [
            "--data=/usr/share/common-licenses/GPL-3",
            f"--steps={STEPS}",
            "--batch=2",
            "--context=64",
        ]
        commands = torchrun(
            self.nodes, "examples/finetune_hf.py", *options, port=29600 + (way == OURS)
        )
        cgroups = self.cluster.lab.cgroup
        earlier = set(cgroups.glob("*/*/cell-*"))
        ranks = self.launch(way, commands, environment)
        if way == OURS:
            wait_until(
                lambda: len(set(cgroups.glob("*/*/cell-*")) - earlier) == len(ranks), "cells"
            )
            return Training(ranks, list(set(cgroups.glob("*/*/cell-*")) - earlier))
        (cgroups / "plain").mkdir(exist_ok=True)
        for rank in ranks:
            (cgroups / "plain/cgroup.procs").write_text(str(rank.pid))
        return Training(ranks, [cgroups / "plain"])

    def training(self) -> None:
        speeds, ratios = {PLAIN: Samples(), OURS: Samples()}, Samples()
        for number in range(self.rounds):
            progress(f"Fine-tune: round {number + 1} of {self.rounds}")
            trainings = {way: self.start_training(way) for way in speeds}
            time_in_slices(list(trainings.values()), STEPS // STEPS_A_REPORT)
            for way, training in trainings.items():
                speeds[way].values.append(
                    (STEPS - STEPS_A_REPORT) * TOKENS_A_STEP / training.seconds
                )
                for rank in training.ranks:
                    rank.result()
            ratios.values.append(speeds[OURS].values[-1] / speeds[PLAIN].values[-1])
        show("LoRA fine-tune of distilgpt2", "tokens/s", speeds)
        what = f"Fine-tune, to no bulkhead (±{ratios.noise:.1%} between rounds)"
        self.verdicts.at_least(what, ratios.median, 0.986)

    def all_reduce(self) -> None:
        commands = torchrun(self.nodes, "bench/all_reduce.py", *ALL_REDUCE_SIZES)
        times = {way: {size: Samples() for size in ALL_REDUCE_SIZES} for way in (PLAIN, OURS)}
        for number in range(self.rounds):
            for way, by_size in times.items():
                progress(f"Gloo all-reduce: round {number + 1} of {self.rounds}, {way}")
                output, _ = (
                    rank.result(600) for rank in self.launch(way, commands, RANK_ENVIRONMENT)
                )
                for size, seconds in re.findall(r"size (\d+) seconds (\S+)", output):
                    by_size[int(size)].values.append(float(seconds) * 1000)
        progress("")
        print(f"\nGloo all-reduce, ms\n  {'KiB':>8}{PLAIN:>12}{OURS:>12}   ratio")
        for size in ALL_REDUCE_SIZES:
            plain, ours = times[PLAIN][size].median, times[OURS][size].median
            print(f"  {size >> 10:8}{plain:12.2f}{ours:12.2f}{ours / plain:8.2f}")

    def start_up(self) -> None:
        def milliseconds(command: str, user: str) -> float:
            options = "--shell=none --warmup=2 --runs=20 --style=none --export-json=times.json"
            self.nodes[0].output("hyperfine", *options.split(), command, user=user)
            report = json.loads((self.cluster.lab.home(user) / "work/times.json").read_text())
            return statistics.median(map(float, report["results"][0]["times"])) * 1000

        ways = {
            "unshare": partial(milliseconds, "unshare -fmpi true", "root"),
            OURS: partial(milliseconds, "bulkhead run -- true", "alice"),
        }
        taken = alternate("Running `true`", "ms", self.rounds, ways)
        ours, limit = taken[OURS].median, max(50, 5 * taken["unshare"].median)
        self.verdicts.judge("run -- true", ours < limit, f"{ours:.1f} ms", f"under {limit:.0f} ms")

    def memory(self) -> None:
        """Idle after work: the link has shaken hands, carried data and had time to notice."""
        gigabits(self.ways[OURS], streams=8)
        time.sleep(3)
        node = self.nodes[0]
        processes = {**node.bulkhead_processes(), self.cluster.agents[node].pid: "bulkhead-agent"}
        largest = {
            name.removeprefix("bulkhead-"): pid
            for pid, name in sorted(processes.items(), key=lambda item: megabytes(item[0], "VmHWM"))
            if name.startswith("bulkhead-")
        }
        print(f"\nResident memory, MB\n  {'':<16}{'idle':>10}{'private':>10}{'peak':>10}")
        for name, pid in sorted(largest.items()):
            sizes = (megabytes(pid, field) for field in ("VmRSS", "RssAnon", "VmHWM"))
            print(f"  {name:<16}" + "".join(f"{size:10.1f}" for size in sizes))
        for name, limit in (("agent", 20), ("link", 8)):
            size = megabytes(largest[name], "VmRSS")
            self.verdicts.judge(f"Idle {name}", size < limit, f"{size:.1f} MB", f"under {limit} MB")


def main() -> int:
    parts = ["throughput", "latency", "memory", "same_node", "start_up", "all_reduce", "training"]
    parser = argparse.ArgumentParser(prog="scripts/bench link", description=__doc__)
    parser.add_argument("--only", action="append", choices=parts, help="may be repeated")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--engine", default="auto", help="as for `bulkhead agent`")
    arguments = parser.parse_args()
    with Lab() as lab:
        bench = Bench(lab, arguments.rounds, ["--engine", arguments.engine])
        for part in arguments.only or parts:
            getattr(bench, part)()
    return bench.verdicts.exit_status()


if __name__ == "__main__":
    sys.exit(main())
