"""The remaining steps of each migration phase, computed from the cluster's current state."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from .._aws import control_plane_tags
from .._aws.auto_scaling import AutoScaling
from .._aws.client import AwsClient
from .._aws.control_plane_tags import ADD_TO_LOAD_BALANCER, IDENTITY_TAG
from .._aws.instance_addresses import read_instance_addresses
from .._aws.inventory import Inventory
from .._aws.load_balancers import list_attached_load_balancers
from .._aws.model import Group
from .._common.waiting import Pending, wait_until
from .._instance_groups.commands.writer import write_change
from .._instance_groups.definition.change import GroupChange
from .._rollout.runtime.scale_up import scale_up_group
from .._session import Session
from . import api_endpoint, definitions
from .identity import format_identity
from .nodes import ControlPlaneNode
from .provisioners.base import Provisioner
from .provisioners.selection import get_etcd_traits, select_provisioner
from .reports import HostReport
from .request import MigrationRequest, MigrationStep
from .state import ControlPlaneState

_API_SERVER_STEP_TEMPLATE = (
    "confirm one cluster id, start the API server on {name}, and check that it has the first one's flags, accepts the "
    "cluster's tokens and reads its Secrets"
)


class Migration:
    def __init__(self, session: Session, request: MigrationRequest) -> None:
        self.session, self.request = session, request
        self.state = ControlPlaneState(session, request)

    @cached_property
    def provisioner(self) -> Provisioner:
        return select_provisioner(self.state)

    @cached_property
    def host_reports(self) -> list[HostReport]:
        """One for each instance, in the order of `existing_nodes`."""
        reports, results = [], self.request.reports or {}
        for node in self.state.existing_nodes:
            if node.instance:
                result = results.get(node.instance.id, {"msg": "it was launched during this run"})
                report = result.get("report", {})
                etcd, traits = report.get("etcd", {}), get_etcd_traits(report.get("provisioner"))
                reports.append(HostReport(node.name, node.instance.id, node.is_joined, etcd, traits, result.get("msg")))
        return reports

    @cached_property
    def identity(self) -> str | None:
        """The value of the identity tag. None if no group has the tag and no host was inspected."""
        inspected_identity = format_identity(self.host_reports[0].get_identity())
        return next(iter(self.state.identity_tags.values()), inspected_identity or None)

    @property
    def needs_snapshot(self) -> bool:
        return bool(self.state.pending_nodes) and self.provisioner.needs_snapshot

    @cached_property
    def final_changes(self) -> list[GroupChange]:
        return [change for change in self.provisioner.plan_final_changes() if change.diff_lines]

    def plan_prepare_steps(self) -> Iterator[MigrationStep]:
        """Each file is written before anything that refers to it."""
        state = self.state
        if state.pending_nodes:
            yield from self._plan_source_protection()
        yield from self.provisioner.plan_user_data_steps()
        if not state.pending_nodes:
            return
        yield from self.provisioner.plan_steps_before_groups()
        for node in state.pending_nodes:
            if not definitions.is_group_created(node):
                change = definitions.plan_empty_group(
                    state, node, self.provisioner.update_node_config, self.provisioner.find_subnet_zone, self.identity
                )
                yield MigrationStep(
                    f"create group {node.name} in {node.placement.zone}, like {state.first_node.name}, at size 0",
                    partial(write_change, self.session, change),
                )
        yield from self.provisioner.plan_steps_after_groups()

    def _plan_source_protection(self) -> Iterator[MigrationStep]:
        """These precede all other writes, so that no later run uses a replacement instance as the source."""
        aws, groups = self.session.aws, self.state.existing_groups
        for group in groups:
            if self.identity and group.name not in self.state.identity_tags:
                yield MigrationStep(
                    f"record the cluster's identity on {group.name}: {IDENTITY_TAG}={self.identity}",
                    partial(control_plane_tags.record_identity, aws, group, self.identity),
                )
        for group in groups if self.provisioner.pins_instances else ():
            if control_plane_tags.has_joined(group) and not control_plane_tags.is_pinned_to_instance(group):
                pin = partial(control_plane_tags.pin_to_instance, aws, group)
                yield MigrationStep(_describe_suspension(group.name), pin)

    def plan_member_removal_steps(self) -> Iterator[MigrationStep]:
        for etcd in self.state.etcd_clusters:
            for member in etcd["orphaned_members"]:
                urls = ",".join(member["peer_urls"])
                yield MigrationStep(
                    f"remove the {member['role']} at {urls} from etcd {etcd['name']}, as its instance is terminated"
                )

    def plan_launch_steps(self, node: ControlPlaneNode) -> Iterator[MigrationStep]:
        yield from self.provisioner.plan_steps_before_launch(node)
        if not node.is_launched:
            launch = partial(scale_up_group, self.session, node.group, 1, 1, 1) if node.group else None
            yield MigrationStep(f"launch {node.name}: set its size to 1", launch)

    def plan_node_steps(self) -> Iterator[MigrationStep]:
        """Either each stage covers all pending nodes, or each node passes through all stages."""
        provisioner, nodes = self.provisioner, self.state.pending_nodes
        stages: list[Callable[[ControlPlaneNode], Iterator[MigrationStep]]] = [
            self.plan_launch_steps,
            partial(self._describe_host_steps, provisioner.boot_step_templates),
            partial(self._describe_host_steps, provisioner.join_step_templates),
            partial(self._describe_host_steps, [_API_SERVER_STEP_TEMPLATE] * provisioner.boots_together),
            self.plan_admit_steps,
        ]
        for batch in [nodes] if provisioner.boots_together else [[node] for node in nodes]:
            for plan_stage, node in itertools.product(stages, batch):
                yield from plan_stage(node)

    def _describe_host_steps(self, templates: Sequence[str], node: ControlPlaneNode) -> Iterator[MigrationStep]:
        etcd_names = " and ".join(etcd["name"] for etcd in self.state.etcd_clusters)
        for template in templates:
            yield MigrationStep(template.format(name=node.name, etcd=etcd_names))

    def plan_admit_steps(self, node: ControlPlaneNode) -> Iterator[MigrationStep]:
        def build_step(description: str, write: Callable[[AwsClient, Group], None]) -> MigrationStep:
            return MigrationStep(description, partial(write, self.session.aws, node.group) if node.group else None)

        is_pinned, source = self.provisioner.pins_instances, self.state.first_group
        wait = partial(self.provisioner.wait_until_joined, node)
        yield MigrationStep(f"wait for {node.name} to be a Ready Node", wait)
        if is_pinned and not (node.group and ADD_TO_LOAD_BALANCER in node.group.suspended_processes):
            yield build_step(_describe_suspension(node.name), control_plane_tags.suspend_registration)
        if list_attached_load_balancers(source):
            attach = partial(api_endpoint.copy_load_balancer_attachments, source=source, register_instance=is_pinned)
            yield build_step(f"attach {node.name} to the load balancers of {source.name}", attach)
        yield build_step(f"mark {node.name} as joined", partial(control_plane_tags.mark_joined, pinned=is_pinned))

    def plan_finish_steps(self) -> Iterator[MigrationStep]:
        state = self.state
        yield from self.provisioner.plan_steps_after_joins()
        for change in self.final_changes:
            yield MigrationStep(
                f"write the node config and launch template of {change.name}, which outdates its instance",
                partial(write_change, self.session, change),
            )
        if not self.provisioner.keeps_identity_tag and (state.identity_tags or (state.pending_nodes and self.identity)):
            tagged_groups = [group for group in state.existing_groups if group.name in state.identity_tags]
            yield MigrationStep(
                f"delete the tag {IDENTITY_TAG} from the control-plane groups, as the provisioner would",
                partial(control_plane_tags.delete_identity, self.session.aws, tagged_groups),
            )

    def wait_for_instance(self, node: ControlPlaneNode) -> dict[str, str]:
        """Return the addresses of the node's instance, once it is in service."""
        assert node.group
        aws, asg_name = self.session.aws, node.group.asg_name

        def probe_instance() -> dict[str, str] | Pending:
            [group] = Inventory(aws).read_groups([asg_name])
            in_service = [instance for instance in group.current_instances if instance.state == "InService"]
            if in_service and "private_ip" in (addresses := read_instance_addresses(aws, in_service[0].id)):
                return addresses
            failure = AutoScaling(aws).find_launch_failure(asg_name, 0)
            return Pending(f"{node.name} to launch an instance" + (f" (AWS reports: {failure})" if failure else ""))

        return wait_until(probe_instance, self.session.progress, self.request.ready_timeout)


def _describe_suspension(group_name: str) -> str:
    return f"suspend {ADD_TO_LOAD_BALANCER} on {group_name}, so that a replacement gets no traffic before it joins etcd"
