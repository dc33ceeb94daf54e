import json
import os
import threading

import pytest

from tests.integration.connections.helpers import StubCluster, build_kubeconfig, create_session, start_server
from tests.lab.etcd_pki import CertificateAuthority


class StubApi:
    def __init__(self, directory):
        self.authority = CertificateAuthority(directory / "ca")
        self.key_pair = self.authority.issue_certificate(directory / "server", "server")
        self.kubeconfig = directory / "kubeconfig"
        self.servers = []
        self.cluster = StubCluster()
        self.server = self.start_server(self.cluster)

    def start_server(self, cluster, key_pair=None, client_ca=None):
        self.servers.append(start_server(cluster, *key_pair or self.key_pair, client_ca))
        return self.servers[-1]

    def write_kubeconfig(self, current_context="main", ca_path=None, **contexts):
        content = build_kubeconfig(current_context, ca_path or self.authority.cert, **contexts)
        self.kubeconfig.write_text(json.dumps(content))

    def stop_watch_threads(self, threads):
        """They end only on a change of cluster, and would otherwise reconnect to a port that another server reuses."""
        self.server.request_callback = StubCluster().handle_request
        self.server.drop_connections()
        for thread in threads:
            if thread.name.endswith("(_watch_forever)"):
                thread.join(5)

    def create_session(self, user=None, progress=None):
        self.write_kubeconfig(main=(self.server.url, user or {"token": "first"}))
        return create_session(progress, kubeconfig=str(self.kubeconfig))


@pytest.fixture
def api(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "K8S_", "KUBE")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    stub = StubApi(tmp_path)
    earlier_threads = set(threading.enumerate())
    yield stub
    stub.stop_watch_threads(set(threading.enumerate()) - earlier_threads)
    for server in stub.servers:
        server.stop()
