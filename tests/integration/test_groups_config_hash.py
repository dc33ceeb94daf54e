"""A kops group's node config and the hash in its launch template, when a run stops between the two writes."""

import signal

import pytest

from tests.integration.group_calls import NO_KUBERNETES, read_node_config, read_stored_group, read_user_data
from tests.integration.rollout.helpers import assert_rollout_rejected, assert_rollout_succeeds, hook_nth_call
from tests.lab import Disconnect, Group
from tests.lab.kube.bootstrap import compute_config_hash

TAINTS = ["tier=batch:PreferNoSchedule"]


def has_matching_hash(lab, cluster):
    return compute_config_hash(read_node_config(lab, cluster, "nodes")) in read_user_data(lab, cluster.get_asg_name())


def read_status(lab, cluster):
    return lab.run_module("instance_group_info", {"cluster": cluster.name, "names": ["nodes"]})


def kill_before_template(lab, cluster, **options):
    arguments = {"cluster": cluster.name, "name": "nodes", "taints": TAINTS, **options}
    run = lab.start_module("instance_group", arguments)

    def kill_run(_):
        run.kill()
        raise Disconnect

    hook_nth_call(lab, "CreateLaunchTemplateVersion", kill_run, after=False)
    assert run.wait().killed and not has_matching_hash(lab, cluster)
    return arguments


def test_cancellation_keeps_the_node_config_and_its_hash_consistent(lab):
    cluster = lab.create_kops_cluster(Group(size=0))
    run = lab.start_module("instance_group", {"cluster": cluster.name, "name": "nodes", "taints": TAINTS})

    @lab.calls.add_after_hook
    def cancel_run(call):
        if call.action == "PutObject" and call.target.endswith("nodeupconfig.yaml"):
            run.signal(signal.SIGTERM)

    run.wait()
    assert read_node_config(lab, cluster, "nodes").count(b"tier=batch") >= 1
    assert has_matching_hash(lab, cluster)


@pytest.mark.extended_variants
@pytest.mark.parametrize("options", [{}, {"roll": {}}], ids=["without roll", "with roll"])
@pytest.mark.parametrize("repair", ["abort", "rerun"])
def test_mismatch_after_a_kill_is_reported_and_repaired(lab, repair, options):
    cluster = lab.create_kops_cluster(Group(size=1, max_size=2, zones=("us-east-1a",)))
    original_spec = read_stored_group(lab, cluster, "nodes")["spec"]
    arguments = kill_before_template(lab, cluster, **options)
    status = read_status(lab, cluster)

    if repair == "abort":
        with lab.observer.assert_no_writes():
            preview = assert_rollout_succeeds(lab, cluster, state="aborted", check=True)
        result = assert_rollout_succeeds(lab, cluster, state="aborted")
        assert has_matching_hash(lab, cluster)
        assert preview["changed"] and preview["diff"] == result["diff"]
        assert read_stored_group(lab, cluster, "nodes")["spec"] == original_spec
    else:
        result = lab.run_module("instance_group", arguments)
        assert read_stored_group(lab, cluster, "nodes")["spec"]["taints"] == TAINTS

    assert result["changed"] and not result["failed"] and has_matching_hash(lab, cluster)
    assert "nodes: new instances cannot join" in status["table"]
    assert status["instance_groups"][0]["node_config_mismatch"] is True
    assert read_status(lab, cluster)["instance_groups"][0]["node_config_mismatch"] is False


def test_abort_without_a_record_repairs_the_hash_and_replaces_unjoined_instances(lab):
    cluster = lab.create_kops_cluster(Group(size=1, max_size=2, zones=("us-east-1a",)))
    kill_before_template(lab, cluster, kubeconfig=NO_KUBERNETES["KUBECONFIG"])
    lab.autoscaler.scale_up(cluster.get_asg_name())
    lab.wait_until(lambda: lab.kubelets.join_errors, "an instance that cannot join")

    result = assert_rollout_succeeds(lab, cluster, state="aborted")

    assert has_matching_hash(lab, cluster)
    assert len(result["replaced"]) == 1 and len(lab.list_nodes()) == 2


def test_roll_of_a_group_with_a_mismatch_is_rejected(lab):
    cluster = lab.create_kops_cluster(Group(size=1))
    kill_before_template(lab, cluster)
    assert "new instances cannot join" in assert_rollout_rejected(lab, cluster, replace_all=True, ready_timeout=2)
