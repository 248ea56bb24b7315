"""The demo. Each claim is printed only after it has been seen to hold."""

from __future__ import annotations

import secrets
import shutil
import signal
import sys
import time
from pathlib import Path

from lab import Capture, Cluster, Host, Lab, Process
from lab.training import RANK_ENVIRONMENT, TRAINING_PORT, losses_of, torchrun, weights_of

SCRIPT = "examples/finetune_tiny.py"
TEXT = Path("/usr/share/common-licenses/Apache-2.0")
OUTSIDE_PORT = 8080

DIAL = """
import socket, sys
try:
    socket.create_connection((sys.argv[1], int(sys.argv[2])), 10).close()
    print("connected")
except OSError as error:
    print(error.strerror or error)
"""


class Contradicted(Exception):
    pass


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def show(text: str) -> None:
    print(f"  {text}", flush=True)


def observe(holds: bool, text: str) -> None:
    if not holds:
        raise Contradicted(text)
    show(text)


def dial(host: Host, port: int) -> list[str]:
    return ["python3", "-c", DIAL, host.address, str(port)]


def write_data(lab: Lab, marker: str) -> None:
    data = lab.home("alice") / "work/data.txt"
    data.write_text(f"{marker}\n{TEXT.read_text()}")


def show_clear_run(nodes: list[Host], marker: str) -> None:
    heading("Without bulkhead")
    capture = Capture(nodes[1])
    commands = torchrun(nodes, SCRIPT, "--data=data.txt", "--steps=1")
    ranks = [
        n.start(*c, user="alice", env=RANK_ENVIRONMENT)
        for n, c in zip(nodes, commands, strict=True)
    ]
    for rank in ranks:
        rank.result()
    wire = capture.finish()
    observe(marker.encode() in wire, f"{marker}, from the data, is in {len(wire):,} captured bytes")
    shutil.rmtree(nodes[0].lab.home("alice") / "work/results")


def show_refusals(cluster: Cluster, outside: Host, monitor: Process) -> None:
    first, second = cluster.nodes
    inside = ["bulkhead", "job", "exec", "finetune", "--"]
    first.wait_for_port(TRAINING_PORT)

    heading("While it trains")
    answer = second.output(*inside, *dial(first, TRAINING_PORT), user="alice").strip()
    observe(answer == "connected", f"alice's job dials its training port: {answer}")

    intruder = cluster.start_job(
        ["true"],
        dial(first, TRAINING_PORT),
        name="snoop",
        user="bob",
        options=["--namespace=finance"],
    )
    answer = intruder[1].result().strip()
    observe(answer == "Connection refused", f"bob's job, on the same nodes, dials it: {answer}")
    show("  " + monitor.expect(r"denied .*research/finetune.*finance.*")[0])

    answer = first.output(*dial(outside, OUTSIDE_PORT), user="alice").strip()
    observe(answer == "connected", f"alice dials an outside host from her shell: {answer}")
    answer = first.output(*inside, *dial(outside, OUTSIDE_PORT), user="alice").strip()
    observe(answer == "Operation not permitted", f"alice's job dials the same host: {answer}")
    show("  " + monitor.expect(rf"denied .*{outside.address}:{OUTSIDE_PORT}.*")[0])


def show_training(ranks: list[Process]) -> None:
    heading("The result")
    for step in (1, 20, 40, 60, 80, 100):
        show(ranks[0].expect(rf"fine-tune step {step} loss \S+", timeout=90)[0])
    for rank in ranks:
        rank.result()
    losses = losses_of(ranks[0], r"fine-tune step \d+ loss (\S+)")
    observe(losses[-1] < losses[0], f"the loss fell from {losses[0]} to {losses[-1]}")
    weights = [weights_of(rank) for rank in ranks]
    observe(
        weights[0] == weights[1], f"both ranks hold the same weights, SHA-256 {weights[0][:16]}"
    )


def run(lab: Lab) -> None:
    heading("A cluster in network namespaces")
    cluster = Cluster(lab)
    for name in ("node-a", "node-b"):
        node = cluster.add_node(name)
        show(f"{name} ({node.address}) joined with a one-use token")
    outside = lab.add_host("outside")
    outside.start("python3", "-m", "http.server", "--bind", outside.address, OUTSIDE_PORT)
    outside.wait_for_port(OUTSIDE_PORT)
    marker = f"PATIENT-{secrets.token_hex(4).upper()}"
    write_data(lab, marker)

    show_clear_run(cluster.nodes, marker)

    heading("The same torchrun command, with `bulkhead run` in front")
    monitor = cluster.nodes[0].start("bulkhead", "monitor", "--denied")
    monitor.expect("watching")
    capture = Capture(cluster.nodes[1])
    commands = torchrun(cluster.nodes, SCRIPT, "--data=data.txt")
    ranks = cluster.start_job(
        *commands, name="finetune", options=["--namespace=research"], env=RANK_ENVIRONMENT
    )
    ranks[0].expect("pre-train step 1 ")
    job = cluster.show_job("finetune")
    observe(job["state"] == "running", f"it runs as {job['owner']}, as {job['spiffe_id']}")

    show_refusals(cluster, outside, monitor)
    show_training(ranks)
    wire = capture.finish()
    observe(marker.encode() not in wire, f"{marker} is nowhere in {len(wire):,} captured bytes")
    adapters = lab.home("alice") / "work/results/adapters.pt"
    observe(adapters.exists(), "the adapters are in ./results, as usual")


def main() -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    began = time.monotonic()
    try:
        with Lab() as lab:
            run(lab)
    except KeyboardInterrupt:
        print("\nInterrupted, and cleaned up.", file=sys.stderr)
        return 130
    except Contradicted as claim:
        print(f"\nThe demo expected to see this, and did not: {claim}", file=sys.stderr)
        return 1
    print(f"\nDone and cleaned up in {time.monotonic() - began:.0f} s.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
