"""A private network for hosts that need ordinary addresses and fixed ports, as kubeadm's do.

The lab and each host have a network namespace, joined by a bridge. None has a route to the initial network namespace.
"""

import contextlib
import functools
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

PREFIX = "198.18"  # reserved for tests by RFC 2544
GATEWAY = f"{PREFIX}.255.254"
_PROGRAM_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def _configure_links(*commands):
    command = [shutil.which("ip", path=_PROGRAM_PATH), "-batch", "-"]
    subprocess.run(command, input="\n".join(commands), check=True, capture_output=True, text=True)


def _call_in_new_thread(function, *arguments):
    """Namespaces belong to threads, so the caller stays in its own."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def _open_namespace(kind):
    return os.open(f"/proc/thread-self/ns/{kind}", os.O_RDONLY)


@contextlib.contextmanager
def enter_private_network():
    """Move this thread into a new network namespace. The threads and processes that it starts inherit it."""
    with open("/proc/thread-self/ns/net") as original:
        os.setns(original, os.CLONE_NEWNET)  # Fails before the thread has left a namespace that it cannot return to.
        os.unshare(os.CLONE_NEWNET)
        try:
            # Without an address of its own, a bridge changes it as ports are added.
            bridge = "link add name bridge0 address 02:00:00:00:00:01 up type bridge"
            _configure_links("link set lo up", bridge, f"address add {GATEWAY}/16 dev bridge0")
            yield
        finally:
            os.setns(original, os.CLONE_NEWNET)


@functools.cache
def find_private_network_error():
    """Return why this system allows no private network, or None."""
    if missing := [name for name in ("ip", "nsenter") if not shutil.which(name, path=_PROGRAM_PATH)]:
        return f"{' and '.join(missing)} cannot be found. Install iproute2 and util-linux."

    def create_host():
        with enter_private_network():
            HostNamespaces(f"{PREFIX}.0.4", "probe").close()

    try:
        return _call_in_new_thread(create_host)
    except OSError as error:
        return f"this user cannot create a network namespace ({error.strerror}). See docs/lab.md."
    except subprocess.CalledProcessError as error:
        return f"ip cannot create a bridge and a veth pair: {error.stderr.strip()}"


class HostNamespaces:
    """One host's network and host name. Create it inside `enter_private_network`."""

    def __init__(self, ip, hostname):
        def create_namespaces():
            os.unshare(os.CLONE_NEWNET | os.CLONE_NEWUTS)
            socket.sethostname(hostname)
            return {kind: _open_namespace(kind) for kind in ("net", "uts")}

        self._descriptors = _call_in_new_thread(create_namespaces)
        self.paths = {kind: f"/proc/{os.getpid()}/fd/{number}" for kind, number in self._descriptors.items()}
        self.command_prefix = ["nsenter", *(f"--{kind}={path}" for kind, path in self.paths.items())]
        _configure_links(f"link add name v{ip} master bridge0 up type veth peer name eth0 netns {self.paths['net']}")
        settings = ("link set eth0 up", f"address add {ip}/16 dev eth0", f"route add default via {GATEWAY}")
        self.call(_configure_links, "link set lo up", *settings)

    def call(self, function, *arguments):
        """Call `function` in the host's network namespace."""

        def enter_and_call():
            os.setns(self._descriptors["net"], os.CLONE_NEWNET)
            return function(*arguments)

        return _call_in_new_thread(enter_and_call)

    def close(self):
        for descriptor in self._descriptors.values():
            os.close(descriptor)
