"""What a new host takes from the first, and the checks that it must pass before it gets traffic."""

import contextlib
import io
import json
from types import SimpleNamespace
from urllib.error import HTTPError

import pytest
import yaml
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import PreconditionError
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane import shared_address
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.provisioners.kubeadm import has_kubeadm_command
from ansible_collections.nodeops.aws.plugins.module_utils._host import api_server, api_server_settings, kubeadm_config
from ansible_collections.nodeops.aws.plugins.module_utils._host.host import ControlPlaneHost

REPLACEMENTS = {"10.0.0.4": "10.0.1.5", "10-0-0-4": "10-0-1-5", "i-a": "i-b", "us-east-1a": "us-east-1b"}
TOKENS = {"service_account": "unbound", "secret": "bound"}
CREDENTIALS = {"endpoint": "api:6443", "token": "token", "ca_hash": "hash", "certificate_key": "key"}


def create_host(root, *arguments, files=None):
    container = {"command": ["kube-apiserver", "--etcd-servers=https://127.0.0.1:2379", *arguments]}
    container["volumeMounts"] = [{"name": "etc", "mountPath": "/etc"}]
    spec = {"containers": [container], "volumes": [{"name": "etc", "hostPath": {"path": "/etc"}}]}
    manifest = yaml.safe_dump({"metadata": {"name": "kube-apiserver"}, "spec": spec})
    for name, content in ({"/etc/kubernetes/manifests/kube-apiserver.yaml": manifest} | (files or {})).items():
        (path := root / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    return ControlPlaneHost(root, "/etc/kubernetes/manifests")


@pytest.mark.parametrize(
    ("source_arguments", "own_arguments", "expected"),
    [
        (["--advertise-address=10.0.0.4"], ["--advertise-address=10.0.9.9"], None),
        (["--external-hostname=ip-10-0-0-4.internal"], ["--external-hostname=ip-10-0-1-5.internal"], None),
        (["--service-account-issuer=https://10.0.0.4"], ["--service-account-issuer=https://10.0.0.4"], None),
        (["--oidc-issuer-url=https://10.0.0.41"], ["--oidc-issuer-url=https://10.0.1.51"], "--oidc-issuer-url is"),
        (["--etcd-servers-overrides=/events#https://a"], ["--etcd-servers-overrides=/events#https://b"], None),
        (["--etcd-servers-overrides=/events#https://a"], [], "is not set on this host's API server, and /events"),
        (["--profiling", "--v", "2"], ["exec server --v='2' \\\n --profiling 2>&1 | tee /log"], None),
        (["--service-account-key-file=/etc/same"], ["--service-account-key-file=/etc/same"], None),
        (["--service-account-key-file=/etc/other"], ["--service-account-key-file=/etc/other"], "/etc/other (--service"),
        (["--encryption-provider-config=/etc/same"], [], "--encryption-provider-config is not set"),
        ([], ["--anonymous-auth=false"], "is false on this host's API server, and not set"),
        (["--ignored=1"], ["--ignored=2"], None),
    ],
)
def test_api_servers_may_differ_only_in_what_identifies_their_hosts(
    tmp_path, source_arguments, own_arguments, expected
):
    source = create_host(tmp_path / "a", *source_arguments, files={"/etc/same": "key", "/etc/other": "first"})
    own = create_host(tmp_path / "b", *own_arguments, files={"/etc/same": "key\n", "/etc/other": "second"})
    settings = map(api_server_settings.read_api_server_settings, (source, own))
    errors = api_server_settings.find_setting_errors(*settings, REPLACEMENTS, ["--ignored"])
    assert [expected in error for error in errors] == ([True] if expected else [])


@pytest.mark.parametrize(("server", "error_count"), [("10.0.0.4:6443", 1), ("10.0.0.41", 0), ("api.example.com", 0)])
def test_new_kubelet_must_not_name_the_first_node(tmp_path, server, error_count):
    host = create_host(tmp_path, files={"/var/lib/kubelet/kubeconfig": f"    server: https://{server}\n"})
    assert len(api_server_settings.find_kubelet_errors(host, REPLACEMENTS)) == error_count


def respond_with(monkeypatch, statuses):
    """`statuses` has the status for anonymous requests, for the client certificate and for each token."""

    def open_url(url, headers=None, client_cert=None, **_):
        status = statuses[headers["Authorization"].split()[1] if headers else "certificate" if client_cert else None]
        if status != 200:
            raise HTTPError(url, status, "", {}, io.BytesIO(b"[-]informer-sync failed" * (status == 500)))
        return contextlib.nullcontext(SimpleNamespace(status=status))

    monkeypatch.setattr(api_server, "open_url", open_url)


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ({None: 200}, None),
        ({None: 401, "certificate": 200}, None),
        ({None: 403, "certificate": 403}, "HTTP 403"),
        ({None: 401, "certificate": 401}, "HTTP 401"),
        ({None: 500}, "HTTP 500, informer-sync"),
    ],
)
def test_only_status_200_is_ready(tmp_path, monkeypatch, statuses, expected):
    respond_with(monkeypatch, statuses)
    host = create_host(tmp_path, "--kubelet-client-certificate=/etc/client.crt", "--kubelet-client-key=/etc/client.key")
    pending = api_server.probe_api_server(host, *host.list_static_pods("kube-apiserver"))
    assert expected in pending.condition if expected else pending is None


@pytest.mark.parametrize(
    ("anonymous", "unbound", "bound", "expected"),
    [
        (401, 200, 200, [None, None]),
        (403, 403, 403, ["HTTP 403", "HTTP 403"]),
        (200, 401, 401, ["rejects a service account token"] * 2),
        (200, 200, 401, ["cannot read a Secret"] * 2),
        (401, 401, 401, ["HTTP 401", "rejects a service account token"]),
    ],
)
def test_both_tokens_must_be_accepted(tmp_path, monkeypatch, anonymous, unbound, bound, expected):
    respond_with(monkeypatch, {None: anonymous, "unbound": unbound, "bound": bound})
    probe = api_server.TokenProbe(*create_host(tmp_path).list_static_pods("kube-apiserver"), TOKENS)
    for now, text in zip((100, 200), expected, strict=True):
        monkeypatch.setattr(api_server, "time", SimpleNamespace(monotonic=lambda now=now: now))
        try:
            outcome = probe.probe_readiness()
        except PreconditionError as error:
            outcome = error
        assert text in str(outcome) if text else outcome is None


def write_join_files(tmp_path, version, *arguments):
    kubelet_flags = (
        "--cloud-provider=external --container-runtime-endpoint=unix:///cri.sock --node-ip=10.0.0.4 --address=10.9.9.9 "
        "--hostname-override=ip-10-0-0-4.ec2.internal --provider-id=aws:///us-east-1a/i-a --pod-infra-container-image=x"
    )
    files = {
        "/var/lib/kubelet/kubeadm-flags.env": f'KUBELET_KUBEADM_ARGS="{kubelet_flags}"\n',
        "/etc/admission.yaml": "path: /etc/plugin.yaml",
        **dict.fromkeys(("/etc/plugin.yaml", "/etc/audit.log", "/etc/unused", "/etc/kubernetes/pki/apiserver.key"), ""),
    }
    flags = ["--advertise-address=10.0.0.4", "--service-account-issuer=https://10.0.0.4", "--secure-port=443"]
    flags += ["--admission-control-config-file=/etc/admission.yaml", "--audit-log-path=/etc/audit.log"]
    source = create_host(
        tmp_path / "a", *flags, "--tls-private-key-file=/etc/kubernetes/pki/apiserver.key", files=files
    )
    credentials = CREDENTIALS | {
        "version": version,
        "settings": json.dumps(kubeadm_config.read_source_settings(source)),
    }
    host = ControlPlaneHost(tmp_path / "b", "/etc/kubernetes/manifests")
    result = kubeadm_config.write_join_files(host, credentials, REPLACEMENTS, arguments)
    directory = host.resolve_path(kubeadm_config.JOIN_DIRECTORY)
    [patch] = (json.loads(path.read_text()) for path in directory.glob("patches/*"))
    return result, json.loads((directory / "config.json").read_text()), patch["spec"]["containers"][0]["command"]


def test_join_has_the_first_hosts_settings_with_its_own_identifiers(tmp_path):
    _, configuration, command = write_join_files(tmp_path, "v1.34.3")
    assert configuration["nodeRegistration"] == {
        "name": "ip-10-0-1-5.ec2.internal",
        "criSocket": "unix:///cri.sock",
        "kubeletExtraArgs": [
            {"name": "cloud-provider", "value": "external"},
            {"name": "node-ip", "value": "10.0.1.5"},
            {"name": "provider-id", "value": "aws:///us-east-1b/i-b"},
        ],
    }
    assert configuration["controlPlane"]["localAPIEndpoint"] == {"advertiseAddress": "10.0.1.5", "bindPort": 443}
    assert {"--advertise-address=10.0.1.5", "--service-account-issuer=https://10.0.0.4"} <= set(command)
    assert sorted(path.name for path in (tmp_path / "b/etc").rglob("*.*") if "nodeops" not in str(path.parent)) == [
        "admission.yaml",
        "plugin.yaml",
    ]


def test_join_arguments_that_conflict_with_a_configuration_move_into_it(tmp_path):
    arguments = ["--apiserver-advertise-address", "10.7.7.7", "--v=5", "--apiserver-bind-port=8443", "--node-name=b"]
    result, configuration, command = write_join_files(tmp_path, "v1.30.2", *arguments)
    assert result == ["--config=/etc/kubernetes/nodeops-join/config.json", "--v=5"]
    assert configuration["apiVersion"] == "kubeadm.k8s.io/v1beta3"
    assert configuration["nodeRegistration"]["kubeletExtraArgs"]["cloud-provider"] == "external"
    assert configuration["nodeRegistration"]["name"] == "b"
    assert {"--advertise-address=10.7.7.7", "--secure-port=8443"} <= set(command)


@pytest.mark.parametrize(
    ("user_data", "expected"),
    [
        ("#!/bin/sh\nkubeadm init --config /etc/kubeadm.yaml", True),
        ("#cloud-config\nruncmd:\n- [kubeadm, join, api]", True),
        ("#!/bin/sh\n# Do not run kubeadm init here.\napt-get install kubeadm", False),
    ],
)
def test_user_data_that_runs_kubeadm_is_detected(user_data, expected):
    assert has_kubeadm_command(user_data.encode()) is expected


@pytest.mark.parametrize(("endpoint", "error_count"), [("10.0.0.4:6443", 1), ("10.0.0.41:6443", 0)])
def test_oldest_kubelet_of_a_group_is_asked_for_its_api_server(monkeypatch, endpoint, error_count):
    def build_node(name, year):
        metadata = {"name": name, "resourceVersion": "1", "creationTimestamp": f"{year}-01-01T00:00:00Z"}
        status = {"conditions": [{"type": "Ready", "status": "True"}]}
        return {"metadata": metadata, "spec": {"providerID": f"aws:///zone/{name}"}, "status": status}

    metrics = {"/api/v1/nodes/i-0a/proxy/metrics": f'rest_client_requests_total{{code="200",host="{endpoint}"}} 9\n'}
    kube = SimpleNamespace(
        find=lambda path: None,
        write=lambda *_, **__: {"status": {"allowed": True}},
        list_items=lambda path: [build_node("i-0b", 2027), build_node("i-0a", 2026)],
        get_text=metrics.__getitem__,
    )
    instances = [SimpleNamespace(id=name, address=None) for name in ("i-0b", "i-0a")]
    launch = SimpleNamespace(source=SimpleNamespace(data={}))
    groups = [SimpleNamespace(name="nodes", current_instances=instances, launch=launch)]
    state = SimpleNamespace(
        session=SimpleNamespace(kube=kube, aws=None),
        cluster=SimpleNamespace(list_group_names=lambda role: [], load_groups=lambda names: groups),
        first_node=SimpleNamespace(label="master"),
        first_instance=SimpleNamespace(id="i-first"),
    )
    monkeypatch.setattr(shared_address, "read_instance_addresses", lambda *_: {"private_ip": "10.0.0.4"})
    errors = list(shared_address.SharedAddressCheck(state, resolves_names=False).find_errors())
    assert ["The kubelet of Node i-0a in nodes" in error for error in errors] == [True] * error_count
