"""The surge allowance in cluster-autoscaler's flags, against other writers of those flags."""

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._kops import autoscaler
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.autoscaler import set_surge_allowances


class FakeKubernetes:
    def __init__(self, *flags):
        self.deployment = {"metadata": {"resourceVersion": "1"}}
        self.set_flags(*flags)

    def set_flags(self, *flags):
        containers = [{"name": "cluster-autoscaler", "args": list(flags)}]
        self.deployment["spec"] = {"template": {"spec": {"containers": containers}}}

    def get_flags(self):
        return self.deployment["spec"]["template"]["spec"]["containers"][0]["args"]

    def find(self, path):
        return self.deployment

    def write(self, method, path, body):
        annotations = {key: value for key, value in body["metadata"]["annotations"].items() if value}
        self.deployment = body | {"metadata": body["metadata"] | {"annotations": annotations}}


def test_allowance_is_idempotent_and_restores_the_flags_as_they_were():
    flags = ["--v=4", "--nodes=1:5:web", "--nodes=0:2:batch", "--expander=random"]
    kube = FakeKubernetes(*flags)
    for _ in range(2):
        set_surge_allowances(kube, {"web": 3, "unlisted": 1})
        assert kube.get_flags() == ["--v=4", "--nodes=1:8:web", "--nodes=0:2:batch", "--expander=random"]
    set_surge_allowances(kube, {"web": 0})
    assert (kube.get_flags(), kube.deployment["metadata"]["annotations"]) == (flags, {})


@pytest.mark.parametrize("maximum", [5, 20])
def test_maximum_that_another_writer_sets_is_kept(maximum):
    kube = FakeKubernetes("--nodes=1:5:web")
    set_surge_allowances(kube, {"web": 3})
    kube.set_flags(f"--nodes=1:{maximum}:web")
    set_surge_allowances(kube, {"web": 0})
    assert (kube.get_flags(), kube.deployment["metadata"]["annotations"]) == ([f"--nodes=1:{maximum}:web"], {})


def test_resize_during_a_roll_keeps_the_allowance():
    kube = FakeKubernetes("--nodes=1:5:web")
    set_surge_allowances(kube, {"web": 3})
    assert not autoscaler.plan_patches(kube, {}, {"web": {"role": "Node", "minSize": 1, "maxSize": 5}})
    autoscaler.update_addon(kube, {}, {"web": {"role": "Node", "minSize": 1, "maxSize": 8}})
    assert kube.get_flags() == ["--nodes=1:11:web"]
    set_surge_allowances(kube, {"web": 0})
    assert kube.get_flags() == ["--nodes=1:8:web"]
