"""Throwaway hosts and clusters on one machine, for the demo, the tests and the benchmarks."""

from lab.capture import Capture
from lab.cluster import Cluster
from lab.hosts import ROOT, Host, Lab, Process, wait_until

__all__ = ["ROOT", "Capture", "Cluster", "Host", "Lab", "Process", "wait_until"]
