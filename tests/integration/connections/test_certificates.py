"""A CA without a key identifier is accepted, and the chain and the host name are still verified."""

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import UnavailableError
from ansible_collections.nodeops.aws.plugins.module_utils._etcd.connection import EtcdConnection
from ansible_collections.nodeops.aws.plugins.module_utils._etcd.gateway import EtcdGateway

from tests.integration.connections.helpers import NODES, create_session
from tests.lab.etcd_pki import CertificateAuthority


@pytest.fixture(params=["kubeconfig", "environment", "etcd"])
def send_request(request, api, monkeypatch):
    def send(url, ca_path, client_certificate, client_key):
        match request.param:
            case "kubeconfig":
                user = {"client-certificate": client_certificate.name, "client-key": client_key.name}
                api.write_kubeconfig(ca_path=ca_path, main=(url, user))
                create_session(kubeconfig=str(api.kubeconfig)).kube.get(NODES)
            case "environment":
                values = {"HOST": url, "SSL_CA_CERT": ca_path, "CERT_FILE": client_certificate, "KEY_FILE": client_key}
                for name, value in values.items():
                    monkeypatch.setenv(f"K8S_AUTH_{name}", str(value))
                create_session().kube.get(NODES)
            case "etcd":
                connection = EtcdConnection((url,), str(ca_path), str(client_certificate), str(client_key))
                EtcdGateway(connection).call(url, "maintenance/status")

    return send


def test_a_ca_without_a_key_identifier(api, send_request, tmp_path):
    authority = CertificateAuthority(tmp_path / "old-ca", key_identifiers=False)
    key_pair = authority.issue_certificate(tmp_path / "old-server", "server")
    url = api.start_server(api.cluster, key_pair, client_ca=authority.cert).url

    send_request(url, authority.cert, *key_pair)

    assert api.cluster.requests
    api.cluster.requests.clear()
    with pytest.raises(UnavailableError, match="self-signed certificate in certificate chain"):
        send_request(url, api.authority.cert, *key_pair)
    with pytest.raises(UnavailableError, match="Hostname mismatch"):
        send_request(url.replace("127.0.0.1", "localhost"), authority.cert, *key_pair)
    assert api.cluster.requests == []


def test_verification_can_be_disabled(api, monkeypatch):
    monkeypatch.setenv("K8S_AUTH_HOST", api.server.url)
    with pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        create_session().kube.get(NODES)
    monkeypatch.setenv("K8S_AUTH_VERIFY_SSL", "false")
    with pytest.warns(match="Unverified HTTPS request"):
        assert create_session().kube.get(NODES)["items"] == []
