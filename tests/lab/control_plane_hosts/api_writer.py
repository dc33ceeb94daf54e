"""A client that writes through the load balancer while hosts are replaced, lose quorum or are restored."""

import itertools
import math
import secrets
import sys
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from ..processes import ChildProcess, wait_until


class Write(NamedTuple):
    name: str
    time: float  # of the acknowledgement, by time.monotonic()
    revision: int


class ApiWriter:
    """A context manager. Its methods work both while it writes and afterwards. Times are by `time.monotonic()`.

    `resource` is configmaps, or events for the etcd cluster of that name.
    """

    def __init__(self, lab, resource="configmaps", interval=0.2):
        self._lab, self._resource, self._prefix = lab, resource, f"written-{secrets.token_hex(4)}-"
        self._interval, self._stop_time = interval, math.inf

    def __enter__(self):
        api = self._lab.control_plane
        arguments = [urlsplit(api.url).netloc, api.certificate, api.token, self._resource, self._prefix, self._interval]
        command = [sys.executable, "-I", Path(__file__).with_name("api_writes.py"), *arguments]
        self._process = ChildProcess(command, self._lab.directory / f"{self._prefix}log")
        self.wait_for_write()
        return self

    def __exit__(self, *_):
        self._stop_time, has_crashed = time.monotonic(), not self._process.running
        self._process.kill()
        assert not has_crashed, self._process.output

    def list_writes(self, since=0, until=math.inf):
        """The acknowledged writes."""
        rows = map(str.split, self._process.output.splitlines())
        writes = (Write(name, float(timestamp), int(revision)) for name, timestamp, revision in rows)
        return [write for write in writes if since <= write.time <= until]

    def wait_for_write(self, timeout=60):
        """Return the next acknowledged write."""
        start = time.monotonic()
        return wait_until(lambda: self.list_writes(start), "an acknowledged write", timeout, interval=0.2)[0]

    def get_longest_stall(self, since=None, until=math.inf):
        """The longest time without an acknowledgement, from `since` or else from the first write."""
        until = min(until, self._stop_time, time.monotonic())
        times = [*([since] if since else []), *(write.time for write in self.list_writes(since or 0, until)), until]
        return max(later - earlier for earlier, later in itertools.pairwise(times))

    def find_lost_writes(self, since=0, until=math.inf):
        """The acknowledged writes that the API behind the load balancer lacks."""
        writes = self.list_writes(since, until)
        assert writes, f"No write was acknowledged between since={since} and until={until}."
        names = {item["metadata"]["name"] for item in self._lab.kube.list(f"namespaces/default/{self._resource}")}
        return [write for write in writes if write.name not in names]

    def find_revision_decreases(self):
        """The pairs of consecutive writes whose revision did not increase."""
        return [pair for pair in itertools.pairwise(self.list_writes()) if pair[1].revision <= pair[0].revision]
