"""Renders a RecoveryPlan as the lines of its preview, and as the actions of the role's host tasks."""

from collections.abc import Iterable, Iterator

from ..._common.json_types import Json
from ..._kubernetes import lease
from ..._kubernetes.records import NAMESPACE
from ..reports import UID_KEY
from .model import MAIN_CLUSTER, RecoveryHost, RecoveryPlan, RestoreTarget


def describe_steps(plan: RecoveryPlan) -> Iterator[str]:
    source, rebuilt_names = plan.source, " and ".join(plan.rebuilt_clusters)
    if backup := plan.restore and plan.restore.certificate_backup:
        yield f"on {source.label}, run the local phases of kubeadm init with the certificates of backup {backup.name}"
    if plan.restore and plan.restore.replaces_running_data:
        yield "back up the current data"
    if plan.revoked:
        yield f"remove {_join_labels(plan.revoked)} from the load balancers, and mark each as not joined"
    if plan.stopped:
        yield f"stop the API server and etcd {rebuilt_names} on {_join_labels(plan.stopped)}"
    if plan.restore:
        yield f"on {source.label}, set the data aside and restore backup {plan.restore.backup.name}"
        yield f"raise the revision to {plan.restore.revision} or above, and mark it as compacted"
        yield "clear the locks in the restored data, and record the new identity"
    else:
        for name in plan.rebuilt_clusters:
            index = source.etcd[name].applied_index
            yield f"on {source.label}, copy the data of etcd {name} aside and force a cluster of one from index {index}"
    if plan.activated:
        yield f"restart the controllers, the kubelet and the API server on {_join_labels(plan.activated)}"
        yield f"route API traffic to {_join_labels(plan.activated)}"
    if plan.marks_node:
        yield f"label and taint the Node of {source.label}"
    if needs_backup(plan):
        yield "back up etcd"
    for name, members in plan.removals.items():
        yield from (f"remove the {member.role} {member.label} from etcd {name}" for member in members)
    for host, names in plan.resets:
        removal = "" if set(names) <= set(plan.rebuilt_clusters) else "remove its members, "
        yield f"on {host.label}, {removal}set the data of etcd {' and '.join(names)} aside, and restart the controllers"


def needs_backup(plan: RecoveryPlan) -> bool:
    """Whether the plan changes members or sets data aside once the source serves."""
    return bool(plan.removals or plan.resets) and not plan.restore


def build_host_actions(plan: RecoveryPlan) -> dict[str, list[Json]]:
    """By stage: the `instance`, and the `action` for the recover step of control_plane_host."""
    source = plan.source
    endpoints = {name: member.endpoints for name, member in source.etcd.items() if not plan.restore}
    force_actions = [
        _build_action(
            source,
            "force_new_cluster",
            name=name,
            cluster_id=plan.identity[name],
            kube_system_uid=plan.identity.get(UID_KEY) if name == MAIN_CLUSTER else None,
        )
        for name in (() if plan.restore else plan.rebuilt_clusters)
    ]
    removal_actions = [
        _build_action(
            source,
            "remove_members",
            name=name,
            endpoints=endpoints[name],
            peer_urls=[member.peer_urls for member in members],
        )
        for name, members in plan.removals.items()
    ]
    stop_actions = [_build_action(host, "stop_pods", etcd_names=plan.rebuilt_clusters) for host in plan.stopped]
    prepare_actions, install_actions = _build_restore_actions(source, plan.restore) if plan.restore else ([], [])
    return {
        "prepare": prepare_actions,
        "rebuild": stop_actions + force_actions + install_actions,
        "start": [_build_action(host, "start_kubernetes") for host in plan.activated],
        "reset": [_build_action(source, "finish_initialization")] * plan.marks_node
        + removal_actions
        + [
            _build_action(host, "reset_members", source_endpoints={name: endpoints.get(name, []) for name in names})
            for host, names in plan.resets
        ],
    }


def _build_restore_actions(source: RecoveryHost, target: RestoreTarget) -> tuple[list[Json], list[Json]]:
    snapshots = {
        name: {"file": snapshot.file.name, "revision": snapshot.revision, "target_revision": target.revision}
        for name, snapshot in target.backup.etcd.items()
    }
    revisions = dict.fromkeys(snapshots, target.revision)
    lock_prefix = f"leases/{NAMESPACE}/{lease.NAME_PREFIX}"
    actions = [_build_action(source, "prepare_restore", snapshots=snapshots)]
    if archive := target.certificate_backup and target.certificate_backup.certificates:
        arguments = {"archive": archive.name, "address": source.addresses[0], "replacements": target.replacements}
        actions.insert(0, _build_action(source, "initialize_host", **arguments))
    return (
        actions,
        [_build_action(source, "install_restore", revisions=revisions, lock_prefix=lock_prefix)],
    )


def _build_action(host: RecoveryHost, operation: str, /, **arguments: object) -> Json:
    return {"instance": host.instance_id, "action": {"operation": operation, "arguments": arguments}}


def _join_labels(hosts: Iterable[RecoveryHost]) -> str:
    return ", ".join(host.label for host in hosts)
