"""etcd as static pods that no tool manages. The role adds each member and rewrites its manifest."""

from ..._host.host import STATIC_PODS_PROVISIONER
from .base import Provisioner


class StaticPodsProvisioner(Provisioner):
    name = STATIC_PODS_PROVISIONER.name
    description = "as static pods that nothing manages"
    boot_step_templates = ("wait for {name} to boot, stop its API server, and compare its flags and keys",)
    join_step_templates = (
        "add {name} to etcd {etcd} as a learner",
        "archive the data that {name} bootstrapped, and set the member list and state existing in its manifests",
        "promote {name} in etcd {etcd} once it has caught up",
    )
