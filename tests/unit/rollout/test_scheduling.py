import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.model import (
    Node,
    Taint,
    parse_pod,
    parse_quantity,
    parse_volume,
)
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.scheduling import can_schedule, matches_selector

NODE = Node("one", "i-1", labels={"pool": "gpu", "cores": "8"}, taints=(Taint("gpu", "yes", "NoSchedule"),))
GPU_TOLERATION = {"tolerations": [{"key": "gpu", "value": "yes"}]}


def build_pod(**spec):
    return parse_pod(
        {"metadata": {"namespace": "default", "name": "p", "uid": "1"}, "spec": {"containers": [], **spec}}
    )


def build_affinity_spec(*terms):
    rules = [{"matchExpressions": [dict(zip(("key", "operator", "values"), term, strict=False))]} for term in terms]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": rules}}
    return GPU_TOLERATION | {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, False),
        (GPU_TOLERATION, True),
        ({"tolerations": [{"operator": "Exists"}]}, True),
        ({"tolerations": [{"key": "gpu", "value": "no"}]}, False),
        ({"tolerations": [{"key": "gpu", "operator": "Exists", "effect": "NoExecute"}]}, False),
        (GPU_TOLERATION | {"nodeSelector": {"pool": "web"}}, False),
        (build_affinity_spec(("pool", "In", ["web"]), ("cores", "Gt", ["4"])), True),
        (build_affinity_spec(("pool", "NotIn", ["gpu"])), False),
        (build_affinity_spec(("spot", "DoesNotExist")), True),
        (build_affinity_spec(("cores", "Lt", ["8"])), False),
    ],
)
def test_can_schedule_checks_selectors_affinity_and_taints(spec, expected):
    assert can_schedule(NODE, build_pod(**spec).constraints) == expected


def test_an_empty_selector_selects_all_pods_and_a_missing_one_none():
    assert matches_selector({}, {"app": "web"})
    assert not matches_selector(None, {"app": "web"})


@pytest.mark.parametrize(("text", "value"), [("250m", 0.25), ("2", 2), ("1Gi", 2**30), ("5k", 5000), ("1e3", 1000)])
def test_parse_quantity_applies_the_unit(text, value):
    assert parse_quantity(text) == value


def test_requests_count_sidecars_overhead_and_the_largest_init_build_container():
    def build_container(cpu, **fields):
        return {"resources": {"requests": {"cpu": cpu}}, **fields}

    sidecar = build_container("100m", restartPolicy="Always")
    assert (
        build_pod(containers=[build_container("200m")], initContainers=[sidecar], overhead={"cpu": "10m"}).requests[
            "cpu"
        ]
        == 310
    )
    assert (
        build_pod(containers=[build_container("200m")], initContainers=[build_container("1")]).requests["cpu"] == 1000
    )


def test_toleration_with_toleration_seconds_allows_scheduling():
    node = Node("one", "i-1", taints=(Taint("spot", "", "NoExecute"),))
    toleration = {"key": "spot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}
    assert can_schedule(node, build_pod(tolerations=[toleration]).constraints)


@pytest.mark.parametrize(
    ("source", "key", "expected"),
    [
        ({"csi": {"driver": "ebs.csi.aws.com"}}, "eks.amazonaws.com/nodegroup", False),
        ({"csi": {"driver": "ebs.csi.aws.com"}}, "kubernetes.io/hostname", False),
        ({"awsElasticBlockStore": {}}, "alpha.eksctl.io/nodegroup-name", False),
        ({"csi": {"driver": "rbd.csi.ceph.com"}}, "karpenter.sh/nodepool", False),
        ({"nfs": {}}, "node-role.kubernetes.io/node", False),
        ({"csi": {"driver": "topolvm.io"}}, "topology.topolvm.io/node", True),
        ({"csi": {"driver": "zfs.csi.openebs.io"}}, "openebs.io/nodeid", True),
        ({"csi": {"driver": "other"}}, "kubernetes.io/hostname", True),
        ({"local": {}}, "eks.amazonaws.com/nodegroup", True),
    ],
)
def test_volume_is_node_local_only_if_its_data_is_on_the_node(source, key, expected):
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": ["value"]}]}]
    spec = source | {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
    assert parse_volume({"metadata": {"name": "pv"}, "spec": spec}).node_local == expected
