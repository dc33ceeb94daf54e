"""New API servers are compared with the first, on hosts with real etcd, API servers and kubeadm."""

import base64
import json

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.integration.control_plane_helpers import (
    assert_migrated,
    assert_voters,
    get_group_user_data,
    list_running_hosts,
    list_target_ids,
    replace_host,
    run_migration,
    start_hosts_lab,
    start_migration,
)
from tests.lab import wait_until
from tests.lab.control_plane_hosts import INSTALL_ONLY_USER_DATA, manifests

pytestmark = pytest.mark.exhaustive

KEY_FLAGS = ("service-account-key-file", "service-account-signing-key-file")


def test_api_server_with_another_service_account_key_gets_no_vote_and_no_traffic(monkeypatch):
    with start_hosts_lab("static-pods") as lab:
        first, key_path = lab.control_plane_hosts.first_host, lab.directory / "other.key"
        key_format = serialization.PrivateFormat.TraditionalOpenSSL
        key = ec.generate_private_key(ec.SECP256R1())
        key_path.write_bytes(key.private_bytes(serialization.Encoding.PEM, key_format, serialization.NoEncryption()))
        build_pod = manifests.build_api_server_pod

        def build_pod_with_other_key(*arguments):
            pod = build_pod(*arguments)
            flags = pod["spec"]["containers"][0]["args"]
            flags[:] = [flag for flag in flags if flag.lstrip("-").partition("=")[0] not in KEY_FLAGS]
            flags += [f"--{flag}={key_path}" for flag in KEY_FLAGS]
            return pod

        monkeypatch.setattr(manifests, "build_api_server_pod", build_pod_with_other_key)
        run = start_migration(lab).wait(300)
        assert run.rc != 0 and f"--service-account-key-file is {key_path}" in run.output, run.output
        assert len(first.etcd["main"].list_members()) == 1

        inventory = json.loads(lab.inventory.read_text())
        inventory["control_plane"]["vars"]["nodeops_host_options"]["ignored_api_server_flags"] = KEY_FLAGS
        lab.inventory.write_text(json.dumps(inventory))
        run = start_migration(lab).wait(300)
        assert run.rc != 0 and "rejects a service account token" in run.output, run.output
        assert "etcd main has 3 of 3 members healthy" in run.output and "eyJhbGci" not in run.output
        assert list_target_ids(lab) == {first.instance.id}
        assert [host for host in list_running_hosts(lab) if host.request_api("/readyz")] == [first]
        assert not lab.kube.list("namespaces/kube-public/secrets")


def enable_encryption_manually(host):
    provider = {"aescbc": {"keys": [{"name": "key", "secret": base64.b64encode(b"k" * 32).decode()}]}}
    configuration = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration"}
    configuration["resources"] = [{"resources": ["secrets"], "providers": [provider, {"identity": {}}]}]
    host.resolve_path("/etc/encryption").mkdir()
    host.resolve_path("/etc/encryption/config.yaml").write_text(yaml.safe_dump(configuration))
    pod = yaml.safe_load((host.manifests / "kube-apiserver.yaml").read_text())
    pod["spec"]["containers"][0]["command"].append("--encryption-provider-config=/encryption/config.yaml")
    pod["spec"]["containers"][0]["volumeMounts"].append({"name": "encryption", "mountPath": "/encryption"})
    pod["spec"]["volumes"].append({"name": "encryption", "hostPath": {"path": "/etc/encryption", "type": "Directory"}})
    process_ids = host.pods.list_process_ids("kube-apiserver")
    host.install(pod)
    wait_until(lambda: host.pods.list_process_ids("kube-apiserver") != process_ids and host.is_healthy, timeout=120)
    return provider["aescbc"]["keys"][0]["secret"]


def test_kubeadm_join_keeps_a_manually_added_encryption_configuration():
    with start_hosts_lab("kubeadm") as lab:
        key = enable_encryption_manually(lab.control_plane_hosts.first_host)
        lab.control_plane.wait_for_api()
        lab.kube.create("namespaces/default/secrets", {"metadata": {"name": "before"}, "stringData": {"a": "b"}})
        assert key not in run_migration(lab, user_data=INSTALL_ONLY_USER_DATA).output
        assert_migrated(lab)
        for host in list_running_hosts(lab):
            assert json.loads(host.request_api("/api/v1/namespaces/default/secrets/before"))["data"] == {"a": "Yg=="}
        assert not lab.kube.list("namespaces/kube-public/secrets")


def test_replacement_that_ran_kubeadm_init_joins_a_cluster_that_0_1_0_migrated():
    with start_hosts_lab("kubeadm", host_count=3, migrated_by="0.1.0") as lab:
        replacement = replace_host(lab, lab.control_plane_hosts.first_host)
        wait_until(lambda: replacement.etcd["main"].get_status(), timeout=120)
        run_migration(lab)
        assert_voters(lab, 3)
        assert list_target_ids(lab) == {host.instance.id for host in list_running_hosts(lab)}
        assert get_group_user_data(lab, "master-us-east-1a") == INSTALL_ONLY_USER_DATA
        assert list(replacement.root.glob("mnt/*/data/member.before-join-1/wal"))
