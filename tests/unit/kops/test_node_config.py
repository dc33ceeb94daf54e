import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._kops.node_config import (
    NODE_CONFIG_FIELDS,
    update_node_config,
)
from ansible_collections.nodeops.aws.plugins.module_utils._kops.rules import KopsRules
from ansible_collections.nodeops.aws.plugins.module_utils._manifests.edit_scope import EditScope

KUBELET = {"anonymousAuth": False, "maxPods": 110, "kubeReserved": {"cpu": "1"}}
RULES = KopsRules("prod", {"kubelet": KUBELET, "packages": ["jq"], "containerd": {"logLevel": "info"}})
ROLE_LABEL = {"node-role.kubernetes.io/node": ""}
CONFIG = {
    "KubeletConfig": KUBELET | {"nodeLabels": ROLE_LABEL},
    "Hooks": [None, [{"name": "of-the-cluster"}]],
    "FileAssets": [{"path": "/made/by/kops"}],
    "UpdatePolicy": "automatic",
    "containerdConfig": {"logLevel": "info"},
    "packages": ["jq"],
    "FromALaterKops": 1,
}
ASSET = {"name": "motd", "content": "hi"}


def apply_spec_change(config, previous_spec, spec, gpu=False):
    completed = (RULES.apply_defaults(previous_spec, gpu=False), RULES.apply_defaults(spec, gpu=gpu))
    return update_node_config(config, RULES, *completed, EditScope().include_fields(*NODE_CONFIG_FIELDS))


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"packages": ["nfs"]}, {"packages": ["jq", "nfs"]}),
        ({"updatePolicy": "external"}, {"UpdatePolicy": "external"}),
        ({"containerd": {"root": "/mnt"}}, {"containerdConfig": {"logLevel": "info", "root": "/mnt"}}),
        (
            {"sysctlParameters": ["a=1"]},
            {"SysctlParameters": ["# Custom sysctl parameters from instance group spec", "", "a=1"]},
        ),
        (
            {"hooks": [{"name": "a", "roles": ["Node"]}, {"name": "b", "roles": ["Master"]}]},
            {"Hooks": [[{"name": "a"}], CONFIG["Hooks"][1]]},
        ),
        ({"fileAssets": [ASSET]}, {"FileAssets": [ASSET, *CONFIG["FileAssets"]]}),
        (
            {"kubelet": {"maxPods": 50, "kubeReserved": {"memory": "1Gi"}, "clientCaFile": "/ca"}},
            {
                "KubeletConfig": CONFIG["KubeletConfig"]
                | {"maxPods": 50, "kubeReserved": {"cpu": "1", "memory": "1Gi"}, "clientCAFile": "/ca"}
            },
        ),
    ],
)
def test_a_field_merges_with_cluster_settings_and_its_removal_reverts_it(spec, expected):
    config = apply_spec_change(CONFIG, {}, spec)

    assert config == CONFIG | expected
    assert apply_spec_change(config, spec, {}) == CONFIG


def test_a_gpu_gets_kops_label_and_taint_in_sorted_order():
    kubelet = apply_spec_change(CONFIG, {}, {"taints": ["z=1:NoSchedule", "a=1:NoSchedule"]}, gpu=True)["KubeletConfig"]

    assert kubelet["nodeLabels"] == ROLE_LABEL | {"kops.k8s.io/gpu": "1"}
    assert kubelet["taints"] == ["a=1:NoSchedule", "nvidia.com/gpu:NoSchedule", "z=1:NoSchedule"]
