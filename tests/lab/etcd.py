"""Real etcd members on loopback, a client that shares no code with the collection, and a background writer."""

import base64
import itertools
import json
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

from .addresses import allocate_port
from .binaries import get_binary_path, get_restore_program
from .etcd_pki import CertificateAuthority
from .processes import ChildProcess, wait_until

CONNECTION_ERRORS = (OSError, HTTPException)


def _encode_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


class EtcdClient:
    def __init__(self, url: str, ca: Path | None = None, pair: tuple[Path, Path] | None = None) -> None:
        self.url, self.tls_files = url, (ca, *pair) if ca and pair else ()
        context = ssl.create_default_context(cafile=ca) if ca else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if pair:
            context.load_cert_chain(*pair)
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        self._opener = urllib.request.build_opener(*handlers)

    def call(self, path: str, timeout: float = 5, **body):
        with self._opener.open(f"{self.url}/v3/{path}", json.dumps(body).encode(), timeout) as response:
            return json.load(response)

    def put(self, key: str) -> None:
        self.call("kv/put", key=_encode_base64(key), value=_encode_base64(key))

    def list_keys(self, prefix: str) -> set[str]:
        reply = self.call(
            "kv/range", key=_encode_base64(prefix), range_end=_encode_base64(prefix + "~"), keys_only=True
        )
        return {base64.b64decode(entry["key"]).decode() for entry in reply.get("kvs", ())}

    def list_members(self) -> list[dict]:
        return self.call("cluster/member/list")["members"]

    def get_status(self) -> dict | None:
        with suppress(*CONNECTION_ERRORS):
            return self.call("maintenance/status", 1)

    def is_leader(self) -> bool:
        status = self.get_status()
        return bool(status) and status.get("leader") == status["header"]["member_id"]

    def is_serving(self) -> bool:
        with suppress(*CONNECTION_ERRORS):
            return bool(self.call("kv/range", 1, key=_encode_base64("any")))
        return False


class BackgroundWriter:
    """Writes a new key every `interval` seconds. Afterwards it has the acknowledged ones, and the longest gap.

    It is a process of its own, as a thread would time the test's busy interpreter and not etcd.
    """

    def __init__(self, client: EtcdClient, interval: float = 0.05) -> None:
        self.acknowledged: set[str] = set()
        self.longest_stall = 0.0
        self._client, self._interval = client, interval
        self._prefix = f"/written/{uuid.uuid4()}/"

    def __enter__(self):
        self._directory = tempfile.TemporaryDirectory(prefix="nodeops-writer-")
        script, client = Path(__file__).with_name("etcd_writes.py"), self._client
        command = [sys.executable, "-I", script, self._prefix, str(self._interval), client.url, *client.tls_files]
        self._process = ChildProcess(command, Path(self._directory.name, "acknowledged"))
        wait_until(lambda: self._process.output, "a first write")
        return self

    def __exit__(self, *_) -> None:
        ended_at, crashed = time.monotonic(), not self._process.running
        self._process.kill()
        output = self._process.output
        self._directory.cleanup()
        assert not crashed, output
        times = {key: float(timestamp) for key, timestamp in map(str.split, output.splitlines())}
        self.acknowledged = set(times)
        self.longest_stall = max(later - earlier for earlier, later in itertools.pairwise([*times.values(), ended_at]))

    def find_lost_keys(self, client: EtcdClient) -> set[str]:
        assert self.acknowledged, "The writer has not ended."
        return self.acknowledged - client.list_keys(self._prefix)


class EtcdMember:
    def __init__(self, cluster: EtcdCluster, name: str) -> None:
        self.name = name
        self.data = cluster.directory / f"{name}-{allocate_port()}"
        scheme = "https" if cluster.authority else "http"
        self.client_url, self.peer_url = (
            f"{scheme}://127.0.0.1:{allocate_port()}",
            f"http://127.0.0.1:{allocate_port()}",
        )
        self.client = EtcdClient(self.client_url, cluster.authority and cluster.authority.cert, cluster.client_key_pair)
        self.flags: dict[str, str] = {}  # override the default flags
        self.process: ChildProcess | None = None
        self._tls_flags = cluster.tls_flags

    def start(self, initial_cluster: str | None = None, state: str = "new") -> EtcdMember:
        flags = {
            "name": self.name,
            "data-dir": self.data,
            "listen-client-urls": self.client_url,
            "advertise-client-urls": self.client_url,
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": initial_cluster or f"{self.name}={self.peer_url}",
            "initial-cluster-state": state,
            **self._tls_flags,
            **self.flags,
        }
        argv = [get_binary_path("etcd"), *(f"--{flag}={value}" for flag, value in flags.items())]
        self.process = ChildProcess(argv, Path(f"{self.data}.log"))
        return self

    def wait_until_ready(self) -> EtcdMember:
        wait_until(self.client.is_serving, f"etcd member {self.name}")
        return self

    def kill(self) -> None:
        if self.process:
            self.process.kill()


class EtcdCluster:
    """Members that a test starts, stops and reconfigures itself."""

    def __init__(self, directory: Path, names: Sequence[str], tls: bool = False) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.authority = CertificateAuthority(directory / "ca") if tls else None
        self.client_key_pair, self.tls_flags = None, {}
        if self.authority:
            self.client_key_pair = self.authority.issue_certificate(directory / "client", "client")
            cert, key = self.authority.issue_certificate(directory / "server", "server")
            trust = {"trusted-ca-file": self.authority.cert, "client-cert-auth": "true"}
            self.tls_flags = {"cert-file": cert, "key-file": key, **trust}
        self._all_members: list[EtcdMember] = []
        self.initial_members = [self.allocate_member(name) for name in names]
        for member in self.initial_members:
            member.start(",".join(f"{peer.name}={peer.peer_url}" for peer in self.initial_members))
        for member in self.initial_members:
            member.wait_until_ready()

    def allocate_member(self, name: str) -> EtcdMember:
        """Addresses and an empty data directory for a member that is neither registered nor running."""
        self._all_members.append(EtcdMember(self, name))
        return self._all_members[-1]

    def wait_for_leader(self) -> EtcdMember:
        return self._wait_for_member(lambda member: member.client.is_leader(), "a leader")

    def build_options(self, *members: EtcdMember) -> dict:
        """Connection options for the collection's modules."""
        options = {"endpoints": [member.client_url for member in members or self.initial_members], "request_timeout": 1}
        if self.authority:
            cert, key = map(str, self.client_key_pair)
            options |= {"ca_cert": str(self.authority.cert), "client_cert": cert, "client_key": key}
        return options

    def restore(self, snapshot: Path, edit_data: Callable[[Path], None] = lambda _: None) -> EtcdMember:
        """A new one-member cluster from a snapshot, whose digest etcd's own program checks."""
        member = self.allocate_member("restored")
        flags = [f"--name={member.name}", f"--initial-cluster={member.name}={member.peer_url}"]
        flags += [f"--initial-advertise-peer-urls={member.peer_url}", f"--data-dir={member.data}"]
        subprocess.run(
            [get_restore_program(), "snapshot", "restore", snapshot, *flags], check=True, capture_output=True
        )
        edit_data(member.data)
        return member.start().wait_until_ready()

    def close(self) -> None:
        for member in self._all_members:
            member.kill()

    def _wait_for_member(self, condition: Callable[[EtcdMember], bool], description: str) -> EtcdMember:
        return wait_until(lambda: next(filter(condition, self._all_members), None), description)
