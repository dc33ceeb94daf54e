import shlex

import pytest
import yaml
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import PreconditionError
from ansible_collections.nodeops.aws.plugins.module_utils._host.etcd_facts import validate_etcd_manifest
from ansible_collections.nodeops.aws.plugins.module_utils._host.host import ControlPlaneHost
from ansible_collections.nodeops.aws.plugins.module_utils._host.static_pods import read_static_pods

SETTINGS = {
    "name": "b",
    "data-dir": "/var/etcd/data",
    "initial-advertise-peer-urls": "http://b:2380",
    "advertise-client-urls": "http://b:2379",
    "initial-cluster-token": "kept",
    "initial-cluster": "b=http://b:2380",
}
FLAGS = [f"--{name}={value}" for name, value in SETTINGS.items()]
ENV = [{"name": f"ETCD_{name.upper().replace('-', '_')}", "value": value} for name, value in SETTINGS.items()]
FORMS = {
    "command": {"command": ["etcd", *FLAGS]},
    "args": {"image": "registry.invalid/etcd:3.5.9", "args": FLAGS},
    "separate words": {"command": ["etcd"], "args": [w for n, v in SETTINGS.items() for w in (f"--{n}", v)]},
    "script": {"command": ["/bin/sh", "-c", f"exec /usr/local/bin/etcd {' '.join(FLAGS)} 2>&1 | tee /var/log/x"]},
    "quoted script": {"command": ["sh", "-c", "etcd \\\n" + " \\\n".join(f'--{n} "{v}"' for n, v in SETTINGS.items())]},
    "variables": {"command": ["/bin/sh", "-c", "mkfifo /tmp/p; exec /usr/local/bin/etcd > /tmp/p"], "env": ENV},
}


def write_manifest(directory, container, name="etcd", file=None, volume=None):
    directory.mkdir(exist_ok=True)
    container = {"volumeMounts": [{"name": "data", "mountPath": "/var/etcd"}], **container}
    volumes = [{"name": "data", **(volume or {"hostPath": {"path": "/mnt/disk"}})}]
    pod = {"metadata": {"name": name}, "spec": {"containers": [{"name": "sidecar"}, container], "volumes": volumes}}
    path = directory / (file or f"{name}.yaml")
    path.write_bytes(b"\xef\xbb\xbf# as saved on Windows\r\n" + yaml.safe_dump(pod).replace("\n", "\r\n").encode())
    return path


@pytest.mark.parametrize("form", FORMS)
def test_member_list_is_set_however_etcd_is_started(tmp_path, form):
    path = write_manifest(tmp_path, FORMS[form])
    [pod] = read_static_pods(tmp_path)
    assert validate_etcd_manifest(pod) == []
    assert pod.resolve_host_path(pod.get_flag("data-dir")) == "/mnt/disk/data"
    overrides = {"initial-cluster": "a=http://a:2380,b=http://b:2380", "initial-cluster-state": "existing"}
    pod.copy_with_overrides(overrides, {}).write_manifest(path)
    [pod] = read_static_pods(tmp_path)
    assert {name: pod.get_flag(name) for name in SETTINGS | overrides} == SETTINGS | overrides
    assert path.read_text().count("a=http://a:2380") == 1


def test_member_names_stay_text_in_a_script(tmp_path):
    write_manifest(tmp_path, FORMS["script"])
    members = "`id`;\\1=http://a:2380"
    script = read_static_pods(tmp_path)[0].copy_with_overrides({"initial-cluster": members}, {}).container["command"][2]
    assert f"--initial-cluster={shlex.quote(members)} " in script


@pytest.mark.parametrize(
    ("container", "volume", "reason"),
    [
        ({"command": ["etcd", *FLAGS, "--config-file=/etc/etcd.yml"]}, None, "uses --config-file"),
        ({"command": ["etcd", *FLAGS, "--name=$(POD_NAME)"]}, None, "--name no literal value"),
        ({"command": ["etcd", *FLAGS[1:]], "env": [{"name": "ETCD_NAME", "valueFrom": {}}]}, None, "no literal"),
        (FORMS["command"], {"emptyDir": {}}, "outside any hostPath"),
    ],
)
def test_manifests_that_cannot_be_changed_safely(tmp_path, container, volume, reason):
    write_manifest(tmp_path, container, volume=volume)
    [error] = validate_etcd_manifest(read_static_pods(tmp_path)[0])
    assert reason in error


def test_clusters_are_named_after_their_pods_and_other_files_are_ignored(tmp_path):
    host = ControlPlaneHost(tmp_path, "/manifests")
    write_manifest(host.active_manifest_directory, FORMS["variables"], "etcd-server-events")
    write_manifest(host.active_manifest_directory, FORMS["command"], "etcd-server")
    write_manifest(host.active_manifest_directory, FORMS["command"], file=".etcd.yaml.swp")
    write_manifest(host.active_manifest_directory, {"command": ["backup", "--from=/var/lib/etcd"]}, "backup")
    (host.active_manifest_directory / "README").write_text("not: [a pod")
    assert list(host.read_etcd_pods()) == ["main", "events"]
    with pytest.raises(PreconditionError, match="both etcd and kube-apiserver"):
        host.detect_provisioner()
    write_manifest(host.active_manifest_directory, FORMS["command"], "etcd-server", file="etcd.yaml.bak")
    with pytest.raises(PreconditionError, match="both define etcd main"):
        host.read_etcd_pods()


@pytest.mark.parametrize(
    "container",
    [
        {"command": ["etcd", "--force-new-cluster", *FLAGS]},
        {"command": ["etcd"], "args": [*FLAGS, "--force-new-cluster=true"]},
        {"command": ["sh", "-c", f"etcd {' '.join(FLAGS)} --force-new-cluster; true"]},
        {"command": ["etcd"], "env": [*ENV, {"name": "ETCD_FORCE_NEW_CLUSTER", "value": "true"}]},
    ],
)
def test_a_switch_is_removed_in_any_form(tmp_path, container):
    write_manifest(tmp_path, container)
    [pod] = read_static_pods(tmp_path)
    edited = pod.copy_without_flag("force-new-cluster")
    assert pod.is_flag_set("force-new-cluster") and not edited.is_flag_set("force-new-cluster")
    assert {name: edited.get_flag(name) for name in SETTINGS} == SETTINGS
