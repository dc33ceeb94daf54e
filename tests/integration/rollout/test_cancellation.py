"""What a cancelled run releases, and what it keeps."""

import signal

import pytest

from tests.integration.rollout.helpers import (
    EVICT,
    are_all_instances_updated,
    assert_rollout_succeeds,
    count_healthy_targets,
    create_outdated_cluster,
    create_service_load_balancer,
    get_suspended_processes,
    hook_nth_call,
    list_cordoned_nodes,
    list_leases,
    patch_lease,
    start_rollout,
)
from tests.lab import ApiError

ALL_PROCESSES = {"AZRebalance", "AlarmNotification", "ScheduledActions"}


def reject_requests(lab, action, error):
    @lab.calls.add_before_hook
    def reject_request(call):
        if call.action == action:
            raise error

    return reject_request


def block_drains(lab):
    return reject_requests(lab, EVICT, ApiError("TooManyRequests", "it would violate the disruption budget", 429))


def wait_for_drain(lab):
    lab.wait_until(lambda: lab.calls.filter_by_action(EVICT), "the first eviction")
    assert list_cordoned_nodes(lab) and get_suspended_processes(lab) == ALL_PROCESSES


@pytest.mark.extended_variants
@pytest.mark.parametrize(
    ("signal_number", "next_state"),
    [(signal.SIGINT, "aborted"), (signal.SIGTERM, "updated"), (signal.SIGKILL, "updated")],
    ids=["ctrl-c", "sigterm", "awx"],  # ansible-runner sends SIGKILL to the playbook's process group.
)
def test_cancelled_playbook_uncordons_and_resumes_scaling(lab, signal_number, next_state):
    cluster = create_outdated_cluster(lab, 1, replicas=1)
    lab.observer.expect_limits(max_surge=1)
    drain_hook = block_drains(lab)
    run = lab.start_playbook("rolling_update", {"cluster": cluster.name, "max_surge": 1})
    wait_for_drain(lab)

    run.signal(signal_number)
    lab.wait_until(lambda: not list_leases(lab), "the release of the Lease")

    assert (list_cordoned_nodes(lab), get_suspended_processes(lab)) == ([], {"AZRebalance"})
    assert [instance["ProtectedFromScaleIn"] for instance in lab.describe_group("nodes")["Instances"]] == [True, True]
    [group] = lab.run_module("instance_group_info", {"cluster": cluster.name})["instance_groups"]
    assert group["unfinished_change"]["suspended_processes"] == ["AZRebalance"]
    lab.calls.remove(drain_hook)
    assert_rollout_succeeds(lab, cluster, state=next_state)
    assert lab.get_sizes("nodes") == (1, 1, 1)
    assert next_state == "aborted" or are_all_instances_updated(lab)


def test_cancelled_run_reregisters_its_target_and_keeps_external_suspensions(lab):
    lab.timings.deregistration = 30
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    lab.get_client("autoscaling").suspend_processes(AutoScalingGroupName="nodes", ScalingProcesses=["ScheduledActions"])
    create_service_load_balancer(lab)
    lab.wait_until(lambda: count_healthy_targets(lab) == 1)
    lab.observer.allow_violations("leftovers")
    run = start_rollout(lab, cluster)
    hook_nth_call(lab, "DeregisterInstancesFromLoadBalancer", lambda _: run.signal(signal.SIGTERM))

    assert run.wait().result["failed"]

    assert (list_cordoned_nodes(lab), get_suspended_processes(lab)) == ([], {"AZRebalance", "ScheduledActions"})
    assert not any("exclude-from" in label for node in lab.list_nodes() for label in node["metadata"]["labels"])
    lab.wait_until(lambda: count_healthy_targets(lab) == 2, "both targets to be healthy", timeout=10)


def test_cancelled_run_uncordons_while_aws_is_unavailable(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=1)
    hooks = [block_drains(lab), reject_requests(lab, "ResumeProcesses", ApiError("ServiceUnavailable", status=503))]
    run = start_rollout(lab, cluster)
    wait_for_drain(lab)

    run.signal(signal.SIGTERM)
    message = run.wait().result["msg"]

    assert (list_cordoned_nodes(lab), get_suspended_processes(lab)) == ([], ALL_PROCESSES)
    assert "may still be cordoned, and scaling policies suspended" in message
    for hook in hooks:
        lab.calls.remove(hook)
    assert_rollout_succeeds(lab, cluster)


def test_cancelled_run_releases_nothing_under_the_lease_of_another_run(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=1)
    lab.observer.allow_violations("leftovers")
    block_drains(lab)
    run = start_rollout(lab, cluster)
    wait_for_drain(lab)

    def take_over_and_cancel(_):
        patch_lease(lab, {"spec": {"holderIdentity": "another run"}})
        run.signal(signal.SIGTERM)

    hook_nth_call(lab, "patch leases", take_over_and_cancel)  # Just after a renewal, which the write guard trusts.

    assert "is held by another run" in run.wait().result["msg"]
    assert list_cordoned_nodes(lab) and get_suspended_processes(lab) == ALL_PROCESSES
