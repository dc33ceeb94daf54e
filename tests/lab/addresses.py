"""Loopback networks and ports that no other lab on this host uses."""

import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_NETWORKS = range(100, 250)
# Below the ephemeral range, where an outgoing connection could take a port before its server has started.
_PORT_BLOCKS = range(12000, 30000, 100)


@contextmanager
def _reserve_index(kind: str, choices: range) -> Iterator[int]:
    """The reservation is an abstract socket, so Linux releases it when the process exits."""
    with socket.socket(socket.AF_UNIX) as reservation:
        for choice in choices:
            try:
                reservation.bind(f"\0nodeops-lab-{kind}-{choice}")
            except OSError:
                continue
            yield choice
            return
    raise RuntimeError(f"Other labs have reserved every {kind}. Stop some of them.")


@contextmanager
def reserve_network() -> Iterator[str]:
    """Yield the first two octets of a /16. Control-plane hosts use fixed ports, so each lab needs its own."""
    with _reserve_index("network", _NETWORKS) as number:
        yield f"127.{number}"


def _generate_reserved_ports() -> Iterator[int]:
    with ExitStack() as reservations:
        while True:
            first = reservations.enter_context(_reserve_index("port block", _PORT_BLOCKS))
            yield from range(first, first + _PORT_BLOCKS.step)


_ports, _ports_lock = _generate_reserved_ports(), threading.Lock()


def allocate_port() -> int:
    """A port that is free now, and that no running lab has allocated before."""
    with _ports_lock:
        return next(filter(_is_port_free, _ports))


def _is_port_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
