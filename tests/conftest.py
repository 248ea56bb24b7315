import itertools
import shutil

import pytest
from puppet import Puppets

from lab import Cluster, Lab

_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def lab():
    with Lab() as made:
        yield made


@pytest.fixture(scope="module")
def cluster(lab):
    made = Cluster(lab)
    made.add_node("node-a")
    made.add_node("node-b")
    return made


@pytest.fixture(scope="module")
def outside(lab):
    """A host on the same wire that is no node."""
    return lab.add_host("outside")


@pytest.fixture(scope="module")
def node(lab):
    """One machine with an agent, in no cluster."""
    host = lab.add_host("solo")
    host.agent = host.start("bulkhead", "agent")
    host.agent.expect("is ready")
    return host


@pytest.fixture
def unique():
    return lambda prefix: f"{prefix}{next(_numbers)}"


@pytest.fixture
def puppets():
    made = Puppets()
    yield made
    made.stop()


@pytest.fixture
def work(lab):
    """Alice's working folder, empty."""
    folder = lab.home("alice") / "work"
    for entry in folder.iterdir():
        shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
    return folder


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors, skipped = (
        len(stats.get(outcome, [])) for outcome in ("passed", "failed", "error", "skipped")
    )
    print(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
