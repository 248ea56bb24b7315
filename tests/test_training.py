"""Real training, unmodified: the demo and the Hugging Face example."""

import signal
import subprocess
import sys
from pathlib import Path

from lab import ROOT
from lab.training import hugging_face_environment, losses_of, torchrun, weights_of


def traces_of_labs():
    return {
        *Path("/var/tmp").glob("bulkhead-lab-*"),
        *Path("/sys/fs/cgroup").glob("**/bulkhead-lab-*"),
    }


def start_demo():
    return subprocess.Popen(
        ["env", "--default-signal", sys.executable, "-m", "lab.demo"],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        text=True,
    )


def test_demo():
    before, demo = traces_of_labs(), start_demo()
    shown = demo.communicate(timeout=600)[0]
    assert demo.returncode == 0, shown
    for claim in ("the loss fell", "same weights", "not a member of the job", "is nowhere in"):
        assert claim in shown
    assert traces_of_labs() == before


def test_demo_cleans_up_on_ctrl_c():
    before, demo = traces_of_labs(), start_demo()
    assert any("it runs as alice" in line for line in demo.stdout)
    assert traces_of_labs() != before
    demo.send_signal(signal.SIGINT)
    assert demo.wait(60) == 130
    assert traces_of_labs() == before


def test_hugging_face_example(cluster, work):
    data = "--data=/usr/share/common-licenses/GPL-3"
    commands = torchrun(cluster.nodes, "examples/finetune_hf.py", data)
    ranks = cluster.start_job(*commands, env=hugging_face_environment(cluster.nodes))
    for rank in ranks:
        rank.result(timeout=600)
    losses = losses_of(ranks[0], r"'loss': ([\d.]+)")
    assert sum(losses[-2:]) < sum(losses[:2])
    assert weights_of(ranks[0]) == weights_of(ranks[1])
    assert (work / "results/adapter_model.safetensors").stat().st_size > 100_000
    assert "discarded" not in ranks[0].stderr
