"""An authority and its nodes, started with the commands that an operator would use."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from typing import Any

from lab.hosts import Host, Lab, Process, Word

AUTHORITY_PORT = 7440
GATE_PORT = 7441

_job_numbers = itertools.count(1)


class Cluster:
    def __init__(self, lab: Lab, name: str = "control", options: Sequence[str] = ()) -> None:
        self.lab = lab
        self.control = lab.add_host(name)
        self.nodes: list[Host] = []
        self.agents: dict[Host, Process] = {}
        self._options = options
        self.start_authority()

    def start_authority(self) -> None:
        address = f"{self.control.address}:{AUTHORITY_PORT}"
        self.authority = self.control.start(
            "bulkhead", "authority", "--listen", address, *self._options
        )
        self.authority.expect("is ready")

    def invite(self, name: str, *options: str) -> str:
        return self.control.output("bulkhead", "node", "invite", name, *options).strip()

    def add_node(
        self, name: str, *options: str, namespaces: str = "default,research,finance"
    ) -> Host:
        node = self.lab.add_host(name)
        self.start_agent(node, "--join", self.invite(name, "--namespaces", namespaces), *options)
        self.nodes.append(node)
        return node

    def start_agent(self, node: Host, *options: str) -> None:
        self.agents[node] = node.start("bulkhead", "agent", *options)
        self.agents[node].expect("is ready")

    def start_job(
        self,
        *commands: Sequence[Word],
        name: str | None = None,
        options: Sequence[Word] = (),
        user: str = "alice",
        **placement: Any,
    ) -> list[Process]:
        """One job on as many nodes as there are commands."""
        nodes = self.nodes[: len(commands)]
        run: list[Word] = ["bulkhead", "run", "--job", name or f"job{next(_job_numbers)}"]
        run += ["--nodes", ",".join(node.name for node in nodes), *options, "--"]
        return [
            node.start(*run, *command, user=user, **placement)
            for node, command in zip(nodes, commands, strict=True)
        ]

    def show_job(self, job: str) -> Any:
        return json.loads(self.control.output("bulkhead", "job", "show", job, "--json"))
