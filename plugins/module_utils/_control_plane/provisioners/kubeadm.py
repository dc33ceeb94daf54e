"""Stacked etcd that kubeadm manages. The role runs kubeadm join on each new node."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from ..._aws.model import Group
from ..._common.errors import PreconditionError
from ..._common.json_types import Json
from ..._host.host import KUBEADM_PROVISIONER
from ..._instance_groups.commands.writer import write_change
from ..._instance_groups.planning.planner import plan_change
from ..._instance_groups.spec.edit import SpecEdit
from ..._kops import yaml_text
from ..._kubernetes.model import EXCLUDE_FROM_LOAD_BALANCERS, Node
from ..._launch_templates.data import get_user_data
from ..._user_data.errors import UnreadableError
from ..._user_data.parts import split_parts
from ..nodes import find_kubernetes_node
from ..reports import HostReport
from ..request import MigrationStep
from .base import Provisioner

_CONFIG_MAP = "kube-system/kubeadm-config"
_ROLE_KEY = "node-role.kubernetes.io/control-plane"
_COMMAND_PATTERN = re.compile(r"kubeadm\W+(init|join)\b")


class KubeadmProvisioner(Provisioner):
    name = KUBEADM_PROVISIONER.name
    description = "by kubeadm"
    boot_step_templates = ("wait for {name} to boot and install kubeadm",)
    join_step_templates = (
        "run kubeadm join --control-plane on {name}, with the first node's kubelet arguments and API server flags",
    )

    def validate_migration(self, reports: Sequence[HostReport]) -> Iterator[str]:
        yield from self._validate_endpoint()
        yield from super().validate_migration(reports)

    def plan_user_data_steps(self) -> Iterator[MigrationStep]:
        """A replacement instance that ran kubeadm init would bootstrap a second cluster."""
        state = self._state
        groups = [group for group in state.existing_groups if has_kubeadm_command(_get_group_user_data(group))]
        given = state.request.spec_overrides.get("userData")
        # A new group is cloned from the first, and an existing one may take the user data of a sibling.
        has_new_group = any(node.group is None for node in state.pending_nodes)
        siblings = [group for group in state.existing_groups if group not in groups]
        user_data = given or _get_group_user_data(state.first_group if has_new_group or not siblings else siblings[0])
        if (groups or has_new_group) and has_kubeadm_command(user_data):
            raise PreconditionError(
                "The user data of a new control-plane instance would run kubeadm init or kubeadm join, which "
                "bootstraps a second cluster or joins out of order. Run migrate_to_multi_master with user_data set to "
                "a script that only installs kubeadm."
            )
        for group in groups:
            change = plan_change(state.cluster, group.name, SpecEdit({"userData": user_data}))
            origin = "user_data" if given else f"that of {siblings[0].name}"
            yield MigrationStep(
                f"replace the user data of {group.name}, which runs kubeadm, with {origin}; this outdates its instance",
                partial(write_change, state.session, change),
            )

    def plan_steps_after_joins(self) -> Iterator[MigrationStep]:
        """kubeadm marks a Node last in a join, and a kubelet cannot register with that label.

        The source of a recovery lacks it if its join failed with the quorum, or if the backup predates its Node.
        """
        kube = self._state.session.kube
        for member in self._state.existing_nodes:
            node = find_kubernetes_node(kube, member.instance) if member.is_joined and member.instance else None
            if node and not node.is_control_plane:
                yield MigrationStep(
                    f"label and taint Node {node.name} of {member.label} as a control-plane node",
                    partial(kube.write, "PATCH", f"/api/v1/nodes/{node.name}", _build_role_patch(node)),
                )

    def _validate_endpoint(self) -> Iterator[str]:
        kube = self._state.session.kube
        config_map = kube.find("/api/v1/namespaces/kube-system/configmaps/kubeadm-config") or {}
        settings = yaml_text.load_document(config_map.get("data", {}).get("ClusterConfiguration", "{}"), _CONFIG_MAP)
        if not (endpoint := settings.get("controlPlaneEndpoint")):
            yield (
                f"ConfigMap {_CONFIG_MAP} has no controlPlaneEndpoint, which kubeadm join --control-plane requires. "
                "Create a load balancer for the API, add its name to the API server's certificate, and set "
                "controlPlaneEndpoint to it."
            )
        elif self._shared_address.is_first_node(endpoint):
            yield (
                f"controlPlaneEndpoint {endpoint} in ConfigMap {_CONFIG_MAP} is the first node's own address, so it "
                "would never reach the other nodes. Point it at a load balancer first."
            )


def has_kubeadm_command(user_data: bytes) -> bool:
    try:
        scripts = [part.code for part in split_parts(user_data)]
    except UnreadableError:
        scripts = [user_data.decode("latin-1")]
    return bool(_COMMAND_PATTERN.search("\n".join(scripts)))


def _build_role_patch(node: Node) -> Json:
    """As the phase mark-control-plane of kubeadm join."""
    taints = [taint for taint in node.raw_taints if taint["key"] != _ROLE_KEY]
    return {
        "metadata": {
            "resourceVersion": node.resource_version,
            "labels": {_ROLE_KEY: "", EXCLUDE_FROM_LOAD_BALANCERS: ""},
        },
        "spec": {"taints": [*taints, {"key": _ROLE_KEY, "effect": "NoSchedule"}]},
    }


def _get_group_user_data(group: Group) -> bytes:
    return get_user_data(group.launch.source.data)
