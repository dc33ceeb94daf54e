"""Runs of the playbooks that patch, repair, back up and restore a ControlPlaneHostsLab."""

from tests.integration.control_plane_helpers import (
    MARKER_COUNT,
    assert_voters,
    format_host_state,
    get_own_tags,
    list_running_hosts,
    list_target_ids,
    start_with_hosts,
)


def start_operation(lab, playbook, **variables):
    """Each run has a HOME of its own, so the backups need a destination."""
    defaults = {"backup_destination": str(lab.directory / "backups")}
    return start_with_hosts(lab, playbook, **defaults | variables).wait(900)


def run_operation(lab, playbook, **variables):
    run = start_operation(lab, playbook, **variables)
    assert run.rc == 0, run.output
    return run


def run_without_changes(lab, playbook, **variables):
    """Run a preview, or a playbook that must have nothing to do or be refused."""
    state = format_host_state(lab)
    with lab.observer.assert_no_writes():
        run = start_operation(lab, playbook, **variables)
    assert format_host_state(lab) == state
    return run


def assert_nothing_to_do(lab, playbook, **variables):
    run = run_without_changes(lab, playbook, **variables)
    assert (run.rc, run.stats["changed"]) == (0, 0), run.output


def assert_healthy(lab):
    """Three voters serve the marker objects, and only their instances are targets and control-plane Nodes."""
    assert_voters(lab, 3)
    hosts = list_running_hosts(lab)
    assert list_target_ids(lab) == {host.instance.id for host in hosts}
    for host in hosts:
        tags = {tag["Key"]: tag["Value"] for tag in get_own_tags(lab, host.instance.group.name)}
        assert tags.keys() <= {f"nodeops.aws/{key}" for key in ("member", "identity", "restored")}
        assert tags.items() >= lab.build_migrated_tags(host).items()
    nodes = lab.kube.list("nodes", labelSelector="node-role.kubernetes.io/control-plane")
    assert {node["metadata"]["name"] for node in nodes} == {host.instance.node_name for host in hosts}
    assert set(list_config_map_names(lab)) >= {f"before-{number}" for number in range(MARKER_COUNT)}


def list_config_map_names(lab):
    return [item["metadata"]["name"] for item in lab.kube.list("namespaces/default/configmaps")]


def destroy_hosts(lab, hosts):
    """Terminate all of `hosts` at once, and wait until their replacements have booted."""
    for host in hosts:
        lab.failures.reclaim_instance(host.instance)
    lab.wait_until(lambda: not any(host.instance.group for host in hosts), "the terminations")
    lab.wait_until(
        lambda: [host.instance.lifecycle for host in list_running_hosts(lab)] == ["InService"] * 3, "the replacements"
    )
