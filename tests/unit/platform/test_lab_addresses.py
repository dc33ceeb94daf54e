"""Concurrent labs get disjoint networks and ports."""

import subprocess
import sys

from tests.lab.addresses import allocate_port, reserve_network
from tests.lab.binaries import CHECKOUT

ANOTHER_LAB = """
from tests.lab.addresses import allocate_port, reserve_network
with reserve_network() as network:
    print(network, *(allocate_port() for _ in range(150)))
"""


def test_another_process_gets_a_different_network_and_different_ports():
    ports = {allocate_port() for _ in range(150)}
    with reserve_network() as network:
        other = subprocess.run([sys.executable, "-c", ANOTHER_LAB], cwd=CHECKOUT, capture_output=True, check=True)
    other_network, *other_ports = other.stdout.decode().split()
    assert other_network != network
    assert len(ports | set(map(int, other_ports))) == 300
