"""Child processes that cannot outlive their parent, and polling."""

import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .process_tree import kill_tree

# Asks Linux for SIGKILL when the parent exits, then executes the program. A preexec_fn is unsafe among threads.
_PARENT_DEATH_WRAPPER = """
import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(1, signal.SIGKILL)
if os.getppid() == int(sys.argv[1]):
    for number in (signal.SIGPIPE, signal.SIGINT):  # Python ignores one, and a shell's background job the other.
        signal.signal(number, signal.SIG_DFL)
    os.execvp(sys.argv[2], sys.argv[2:])
"""


@functools.cache
def _get_spawner(network_namespace: str) -> ThreadPoolExecutor:
    """Linux sends that signal when the forking thread exits, so one long-lived thread starts a namespace's children."""
    return ThreadPoolExecutor(1, f"spawner {network_namespace}")


class ChildProcess:
    """A process in its own session, with its output appended to `log`. It is killed when this process exits."""

    def __init__(
        self,
        argv: Sequence[str | Path],
        log: Path,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.log = log
        command = [sys.executable, "-I", "-S", "-c", _PARENT_DEATH_WRAPPER, str(os.getpid()), *map(str, argv)]
        spawner = _get_spawner(os.readlink("/proc/thread-self/ns/net"))
        with open(log, "ab") as output:
            self.process = spawner.submit(
                subprocess.Popen,
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                cwd=cwd,
                env=env,
                start_new_session=True,
            ).result()
        self.pid = self.process.pid

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def signal(self, number: int) -> None:
        """Signal the process group, as a terminal does on Ctrl-C."""
        if self.running:
            os.killpg(self.pid, number)

    def kill(self) -> None:
        """SIGKILL the process and all its descendants, those in other sessions too."""
        if self.running:
            kill_tree(self.pid)
        self.process.wait()


def wait_until(
    condition: Callable[[], object], description: str = "a condition", timeout: float = 60, interval: float = 0.05
):
    """Poll until `condition` returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Timed out (timeout={timeout:g}) waiting for {description}.")
        time.sleep(interval)
    return value
