"""The cmocka programs of tests/unit."""

import platform
import subprocess

import pytest

from lab import ROOT

ENGINES = ["evp", "ipsec-mb"] if platform.machine() == "x86_64" else ["evp"]


@pytest.mark.parametrize("command", ["parsing", *(f"record {engine}" for engine in ENGINES)])
def test_program(command):
    name, *arguments = command.split()
    done = subprocess.run(
        [ROOT / "build/tests/unit" / name, *arguments], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "[  PASSED  ]" in done.stderr
