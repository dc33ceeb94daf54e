"""Clusters that kops manages: the members in the cluster spec, the etcd volumes, and etcd-manager's files."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial

from ..._aws import etcd_volumes
from ..._aws.auto_scaling import AutoScaling
from ..._aws.model import Sizes
from ..._common.errors import PreconditionError
from ..._common.json_types import Json
from ..._common.waiting import Pending, wait_until
from ..._host.host import KOPS_PROVISIONER
from ..._instance_groups.backends.selection import find_external_owner
from ..._instance_groups.definition.change import GroupChange
from ..._kops import yaml_text
from ..._kops.state import COMPLETED_SPEC_KEY, KopsState
from ..._kubernetes.model import Node, Pod, parse_pod
from ..backups.etcd_manager import verify_latest_backup
from ..backups.storage import S3Storage
from ..definitions import plan_node_config_change
from ..health import find_member_errors
from ..nodes import ControlPlaneNode, find_kubernetes_node
from ..reports import EtcdTraits, HostReport
from ..request import MigrationStep
from . import kops_files
from .base import Provisioner
from .kubeadm import KubeadmProvisioner
from .static_pods import StaticPodsProvisioner

_REPAIR_ADVICE = "Read the log of its etcd-manager pod, correct the cause, and run again."


class KopsProvisioner(Provisioner):
    """Writes what kops update cluster would. A subclass defines how members join."""

    # kops would resume AddToLoadBalancer and delete the tag. A replacement instance attaches the existing volumes.
    pins_instances = False
    keeps_identity_tag = False

    @property
    def publishes_api_dns(self) -> bool:
        kops_state = self._kops_state
        is_gossip = kops_state.cluster_name.endswith(".k8s.local")
        return "dns" in kops_state.rules.cluster_spec.get("api", {}) and not is_gossip

    def validate_migration(self, reports: Sequence[HostReport]) -> Iterator[str]:
        state = self._state
        if (owner := find_external_owner(state.first_group)) and not state.request.allow_external_owner:
            yield f"{state.first_node.name} is managed by {owner}. Add the nodes there, or set allow_external_owner."
        yield from super().validate_migration(reports)
        for etcd_name, members in self._member_names.items():
            for group_name in sorted(members.keys() - {node.name for node in state.desired_nodes}):
                yield (
                    f"The cluster spec has a member of etcd {etcd_name} on {group_name}, which is not a control-plane "
                    "group. Remove it with kops edit cluster."
                )
            for node in state.desired_nodes:
                if node.is_joined and not self._find_volume(etcd_name, node):
                    yield f"{node.name} has no volume tagged for etcd {etcd_name}. Run kops update cluster."

    def find_subnet_zone(self, name: str) -> str | None:
        subnets = self._kops_state.rules.subnets
        return str(subnets[name]["zone"]) if name in subnets else super().find_subnet_zone(name)

    def update_node_config(self, document: Json) -> Json:
        count = kops_files.get_api_server_count(self._desired_config, len(self._state.desired_nodes))
        return kops_files.set_api_server_count(document, count)

    def plan_steps_before_groups(self) -> Iterator[MigrationStep]:
        """Copy the etcd manifests. Older kops has one manifest for all nodes, so there is nothing to copy."""
        kops_state = self._kops_state
        for node in self._state.pending_nodes:
            for etcd_name in self._member_names:
                source = kops_state.read_file(kops_files.get_manifest_key(etcd_name, self._state.first_node.name))
                target = kops_state.read_file(kops_files.get_manifest_key(etcd_name, node.name))
                if source.content and not target.content:
                    yield MigrationStep(f"write {target.key}", partial(kops_state.store.write, target, source.content))

    def plan_steps_after_groups(self) -> Iterator[MigrationStep]:
        """List the members in the cluster spec and in the tags of the existing volumes."""
        kops_state, nodes = self._kops_state, self._state.desired_nodes
        config, completed_spec = kops_state.read_file("config"), kops_state.read_file(COMPLETED_SPEC_KEY)
        desired_completed_spec = kops_files.add_members_to_completed_spec(
            completed_spec.document, self._desired_config, [node.placement for node in nodes]
        )
        summary = "; ".join(f"{name}: {', '.join(members.values())}" for name, members in self._member_names.items())
        for file, document in ((config, self._desired_config), (completed_spec, desired_completed_spec)):
            if document != file.document:
                write = partial(kops_state.store.write, file, yaml_text.dump_document(document))
                yield MigrationStep(f"list the etcd members in {file.key} ({summary})", write)
        for etcd_name, members in self._member_names.items():
            names = sorted(members.values())
            for volume in filter(None, (self._find_volume(etcd_name, node) for node in nodes)):
                if list(volume.members) != names:
                    yield MigrationStep(
                        f"tag {volume.id} (etcd {etcd_name}, member {volume.member}) with members {','.join(names)}",
                        partial(etcd_volumes.update_membership_tag, self._state.session.aws, volume, names),
                    )

    def plan_steps_before_launch(self, node: ControlPlaneNode) -> Iterator[MigrationStep]:
        """Create the volumes only now, because an instance attaches any available volume in its zone."""
        aws, zone = self._state.session.aws, node.placement.zone
        request_id = str(node.group.raw["CreatedTime"]) if node.group else ""
        for etcd_name, members in self._member_names.items():
            source, volume = self._find_volume(etcd_name, self._state.first_node), self._find_volume(etcd_name, node)
            member, all_members = members[node.name], list(members.values())
            if volume and (volume.zone != zone or node.group is None):
                raise PreconditionError(
                    f"The volume {volume.id} in {volume.zone} is left from an earlier member {member} of etcd "
                    f"{etcd_name}, and a new node would start from its data. Delete it, or remove its k8s.io/etcd tag."
                )
            if source and not volume:
                name = f"{member}.etcd-{etcd_name}.{self._kops_state.cluster_name}"
                yield MigrationStep(
                    f"create the volume {name} in {zone}",
                    partial(etcd_volumes.create_volume_like, aws, source, name, member, all_members, zone, request_id),
                )

    def plan_final_changes(self) -> list[GroupChange]:
        return [
            plan_node_config_change(self._state.cluster, node, self.update_node_config)
            for node in self._state.desired_nodes
            if node.is_joined
        ]

    @property
    def _kops_state(self) -> KopsState:
        assert self._state.cluster.cache.kops_state
        return self._state.cluster.cache.kops_state

    @cached_property
    def _desired_config(self) -> Json:
        placements = [node.placement for node in self._state.desired_nodes]
        return kops_files.add_etcd_members(self._kops_state.read_file("config").document, placements)

    @cached_property
    def _member_names(self) -> dict[str, dict[str, str]]:
        """By etcd cluster and group name."""
        clusters = kops_files.get_etcd_clusters(self._desired_config)
        return {name: kops_files.get_member_names(cluster) for name, cluster in clusters.items()}

    @cached_property
    def _volumes(self) -> dict[tuple[str, str], etcd_volumes.EtcdVolume]:
        return {(volume.etcd_cluster, volume.member): volume for volume in self._read_volumes()}

    def _read_volumes(self) -> list[etcd_volumes.EtcdVolume]:
        return etcd_volumes.read_volumes(self._state.session.aws, self._kops_state.cluster_name)

    def _find_volume(self, etcd_name: str, node: ControlPlaneNode) -> etcd_volumes.EtcdVolume | None:
        return self._volumes.get((etcd_name, self._member_names[etcd_name][node.name]))


class KopsStaticPodsProvisioner(KopsProvisioner, StaticPodsProvisioner):
    """A kops cluster that runs etcd without etcd-manager."""


class KopsKubeadmProvisioner(KopsProvisioner, KubeadmProvisioner):
    """A kops cluster whose etcd manifests kubeadm wrote."""


class EtcdManagerProvisioner(KopsProvisioner):
    """etcd-manager adds the members itself, from the volumes' tags and the member count."""

    name = KOPS_PROVISIONER.name
    description = "by etcd-manager (kops)"
    join_step_templates = ("wait for etcd-manager to add {name} to each etcd cluster",)
    etcd_traits = EtcdTraits(
        has_durable_data=True, repair_advice=_REPAIR_ADVICE, missing_member_advice="Start it, and run again."
    )
    needs_snapshot = False
    boots_together = False
    rollback_warning = "Do not lower the member count or delete a launched node, because it may already be a voter."

    def validate_migration(self, reports: Sequence[HostReport]) -> Iterator[str]:
        state = self._state
        # The etcd facts of an etcd-manager host cover only its own members.
        if state.request.reports and 1 < state.joined_count == state.launched_count:
            yield from find_member_errors(reports)
        if state.launched_count < len(state.zones):
            for etcd_name in kops_files.get_etcd_clusters(self._kops_state.read_file("config").document):
                yield from kops_files.validate_backups(
                    self._kops_state, etcd_name, datetime.now(UTC), state.request.backup.max_age
                )
        yield from super().validate_migration(reports)

    def verify_own_backups(self) -> list[str]:
        state, lines, errors = self._state, [], list[str]()
        for etcd_name in kops_files.get_etcd_clusters(self._kops_state.read_file("config").document):
            storage = S3Storage(state.session.aws, kops_files.get_backup_url(self._kops_state, etcd_name))
            try:
                lines.append(verify_latest_backup(storage, datetime.now(UTC), state.request.backup.max_age))
            except PreconditionError as error:
                errors += error.errors
        if errors:
            raise PreconditionError(*errors)
        return lines

    def find_health_errors(self) -> Iterator[str]:
        kube = self._state.session.kube
        for node in self._state.existing_nodes:
            assert node.instance
            kubernetes_node, pods = find_kubernetes_node(kube, node.instance), []
            if kubernetes_node:
                selector = f"spec.nodeName={kubernetes_node.name}"
                raw_pods = kube.list_items("/api/v1/namespaces/kube-system/pods", fieldSelector=selector)
                pods = [parse_pod(raw) for raw in raw_pods]
            unattached_names = self._list_etcd_clusters_without_volume(node.instance.id)
            yield from find_node_errors(node.label, kubernetes_node, pods, self._member_names, unattached_names)

    def plan_steps_after_groups(self) -> Iterator[MigrationStep]:
        """etcd-manager reads the member count when a new peer appears, so it is written before any launch."""
        yield from super().plan_steps_after_groups()
        yield from self._plan_member_count_steps(self._kops_state, len(self._state.desired_nodes))

    def revert_unstarted_growth(self) -> str | None:
        """A restore needs a majority of the member count, so one member with a count of three could not be restored.

        etcd-manager becomes a peer only once it has attached a volume. A new instance is terminated too, because the
        leader reads the member count only when a peer appears.
        """
        state = self._state
        if state.joined_count != 1 or self._has_attached_new_volume():
            return None
        if not (steps := list(self._plan_member_count_steps(self._kops_state, 1))):
            return None
        _run_steps(steps)
        if self._has_attached_new_volume():  # The leader may have read the higher count.
            current_state = KopsState(self._kops_state.cluster_name, self._kops_state.store)
            _run_steps(self._plan_member_count_steps(current_state, len(state.desired_nodes)))
            return None
        groups = [node.group for node in state.pending_nodes if node.group and node.is_launched]
        for group in groups:
            AutoScaling(state.session.aws).resize_group(group.asg_name, group.sizes, Sizes(0, 0, 0), once=False)
        resized = "".join(f", and the size of {group.name} to 0" for group in groups)
        return f"No member has joined, so etcd-manager's member count was set back to 1{resized}."

    def _has_attached_new_volume(self) -> bool:
        first_id = self._state.first_instance.id
        return any(set(volume.attached_instance_ids) - {first_id} for volume in self._read_volumes())

    def _plan_member_count_steps(self, kops_state: KopsState, count: int) -> Iterator[MigrationStep]:
        for etcd_name in self._member_names:
            file = kops_files.read_etcd_cluster_spec(kops_state, etcd_name)
            if (content := kops_files.set_member_count(file, count)) != file.content:
                yield MigrationStep(
                    f"set etcd-manager's member count for {etcd_name} to {count}",
                    partial(kops_state.store.write, file, content),
                )

    def wait_until_joined(self, node: ControlPlaneNode) -> None:
        state = self._state
        wait_until(lambda: self._probe_membership(node), state.session.progress, state.request.ready_timeout)

    def _probe_membership(self, node: ControlPlaneNode) -> Pending | None:
        assert node.instance
        if unattached_names := self._list_etcd_clusters_without_volume(node.instance.id):
            return Pending(f"{node.label} to attach a volume of etcd {' and '.join(unattached_names)}")
        if (pending := self._probe_readiness(node)) or self._state.request.etcd_facts:
            return pending
        # The kubelet uses its local API server, which uses its local members. So reading its Node and one of its
        # Events through any API server shows that both members belong to the cluster.
        kube = self._state.session.kube
        if kubernetes_node := find_kubernetes_node(kube, node.instance):
            selector = f"source=kubelet,involvedObject.name={kubernetes_node.name}"
            if any(kube.list_items("/api/v1/events", fieldSelector=selector)):
                return None
        return Pending(
            f"an Event written through {node.label} (Events expire in an hour; after that, set control_plane_hosts)"
        )

    def _list_etcd_clusters_without_volume(self, instance_id: str) -> list[str]:
        attached = {
            volume.etcd_cluster for volume in self._read_volumes() if instance_id in volume.attached_instance_ids
        }
        return sorted(self._member_names.keys() - attached)


def _run_steps(steps: Iterable[MigrationStep]) -> None:
    for step in steps:
        assert step.run
        step.run()


def find_node_errors(
    label: str, node: Node | None, pods: Sequence[Pod], etcd_names: Collection[str], unattached_names: Collection[str]
) -> Iterator[str]:
    """Check an etcd-manager node. `unattached_names` has the etcd clusters of which it has no volume attached."""
    for name in unattached_names:
        yield f"etcd {name}: the member on {label} has no volume attached. {_REPAIR_ADVICE}"
    if not (node and node.ready):
        yield (
            f"{label} is not a Ready Node, so its etcd members may be down. Run again with control_plane_hosts to "
            "inspect them."
        )
        return
    ready_apps = {pod.labels.get("k8s-app") for pod in pods if pod.is_static and pod.ready}
    for app in sorted({"kube-apiserver", *(f"etcd-manager-{name}" for name in etcd_names)} - ready_apps):
        yield (
            f"Node {node.name} of {label} has no Ready {app} pod. Read that pod's log, correct the cause, and run "
            "again."
        )
