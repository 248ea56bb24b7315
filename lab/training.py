"""Running the examples across two hosts, with or without bulkhead."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lab.hosts import BUILD, ROOT, Host, Process, Word

TRAINING_PORT = 29500

# Debian 12's torchrun fails on Python 3.11 unless both are given, with or without bulkhead.
SHOW_OUTPUT = ("--redirects=1", "--tee=1")

# The ranks share this machine's cores, and their output is read as it comes.
RANK_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}


def torchrun(
    hosts: Sequence[Host], script: str, *arguments: Word, port: int = TRAINING_PORT
) -> list[list[Word]]:
    """The command for each host. `script` is a path in the repository."""
    return [
        [
            *("torchrun", f"--nnodes={len(hosts)}", f"--node_rank={rank}"),
            *(f"--master_addr={hosts[0].name}", f"--master_port={port}"),
            *SHOW_OUTPUT,
            host.share((ROOT / script).parent) / (ROOT / script).name,
            *arguments,
        ]
        for rank, host in enumerate(hosts)
    ]


def hugging_face_environment(hosts: Sequence[Host]) -> dict[str, str]:
    for host in hosts:
        packages, models = host.share(BUILD / "huggingface"), host.share(BUILD / "models")
    return {**RANK_ENVIRONMENT, "PYTHONPATH": str(packages), "HF_HUB_CACHE": f"{models}/hub"}


def weights_of(rank: Process) -> str:
    return rank.expect(r"rank \d weights (\w+)")[1]


def losses_of(rank: Process, pattern: str) -> list[float]:
    return [float(loss) for loss in re.findall(pattern, rank.stdout)]
