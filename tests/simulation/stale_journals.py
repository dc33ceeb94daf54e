"""After a crash, an operator recreates a group or removes its surge by hand, so that its journal is stale."""

from dataclasses import replace
from datetime import UTC, datetime

from .cluster import InvariantViolation

INTERVENTIONS = ("lower desired", "terminate old", "terminate new", "recreate", "recreate with surged sizes")


def apply_intervention(rollout):
    """Apply `scenario.intervention` to every group that has a surge."""
    cluster, intervention = rollout.cluster, rollout.scenario.intervention
    if not intervention or "shrink" in rollout.scenario.change or rollout.scenario.has_broken_image:
        return
    for asg in cluster.groups.values():
        if asg.sizes.desired <= asg.desired_capacity or asg.name in rollout.intervened_groups:
            continue
        rollout.intervened_groups.add(asg.name)
        # A later scale-out could restore the journal's sizes exactly, which the engine cannot detect.
        rollout.failures_disabled = True
        if intervention.startswith("recreate"):
            _recreate_group(rollout, asg, keep_sizes=intervention != "recreate")
        else:
            _remove_surge(rollout, asg, intervention)
        cluster.schedule_reconcile(asg)
    cluster.advance(cluster.random.choice([5, 30]))


def check_capacity(rollout):
    for name in rollout.intervened_groups:
        asg = rollout.cluster.groups[name]
        if min(asg.sizes.desired, len(asg.active_instances)) < asg.desired_capacity:
            raise InvariantViolation(
                f"stale journal: {name} has {asg.sizes} and {len(asg.active_instances)} running, "
                f"expected {asg.desired_capacity}"
            )


def _remove_surge(rollout, asg, intervention):
    cluster = rollout.cluster
    surge = asg.sizes.desired - asg.desired_capacity
    removed_count = cluster.random.randint(1, surge)
    desired = asg.sizes.desired - removed_count
    original_maximum = rollout.bounds[asg.name].maximum
    restores_maximum = cluster.random.random() < 0.5 and desired <= original_maximum
    asg.sizes = replace(asg.sizes, desired=desired, maximum=original_maximum if restores_maximum else asg.sizes.maximum)
    if restores_maximum:
        # A changed maximum suggests that the operator chose the size, so the engine may keep what is left of the surge.
        rollout.unobservable_capacity += desired - asg.desired_capacity
    # A removal cancels a scale-out that the engine has not read yet: together they leave the sizes unchanged.
    masked_count = min(removed_count, rollout.scale_out_counts[asg.name])
    asg.desired_capacity -= masked_count
    rollout.min_available_count -= masked_count
    rollout.unobservable_capacity += masked_count
    if intervention == "lower desired":
        candidates = [instance for instance in asg.active_instances if not instance.protected]
    else:
        candidates = sorted(
            asg.active_instances,
            key=lambda instance: (instance.id in rollout.old_ids) != (intervention == "terminate old"),
        )
    for instance in candidates[: max(0, len(asg.active_instances) - desired)]:
        # The engine may keep one instance too many if it had announced this same termination.
        rollout.unobservable_capacity += instance.id in rollout.cluster_client.get_pending_instance_ids()
        rollout.min_available_count -= instance.id in cluster.nodes
        cluster.terminate(instance.id, "an operator terminated it", is_external=True)


def _recreate_group(rollout, asg, *, keep_sizes):
    cluster = rollout.cluster
    for instance in asg.active_instances:
        cluster.terminate(instance.id, "an operator deleted the group", is_external=True)
    if keep_sizes:
        asg.desired_capacity, rollout.bounds[asg.name] = asg.sizes.desired, asg.sizes
    sizes = replace(rollout.bounds[asg.name], desired=asg.desired_capacity)
    asg.sizes, asg.suspended = replace(sizes, desired=0), frozenset()
    cluster.advance(15)
    asg.sizes, asg.raw = sizes, {"CreatedTime": datetime.fromtimestamp(cluster.now, UTC)}
    cluster.schedule_reconcile(asg)
    cluster.advance(15)
