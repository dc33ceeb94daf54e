"""Runs examples/monthly-patch. Its two clusters share the lab's API server, through one kubeconfig context each."""

import json
import re
import runpy
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from tests.lab import IMAGE, IMAGE_NAME, NEWER_IMAGE, PARAMETER, Group
from tests.lab.binaries import CHECKOUT
from tests.lab.http_server import Server

EXAMPLE = CHECKOUT / "examples" / "monthly-patch"
INVENTORY = yaml.safe_load((EXAMPLE / "inventory.yml").read_text())["clusters"]


def build_vector(*values):
    samples = [{"metric": {}, "value": [1.0, value]} for value in values]
    return {"status": "success", "data": {"resultType": "vector", "result": samples}}


@pytest.fixture
def monitoring():
    """Prometheus and Alertmanager for any cluster, under /HOST. Queries get `responses` in turn, and then a 1."""
    state, errors = SimpleNamespace(responses=[], queries=[], silences=[], hold_until=0), []

    def handle_request(request):
        url = urlsplit(request.path)
        _, host, path = url.path.split("/", 2)
        if path == "api/v1/query":
            state.queries.append((host, *parse_qs(url.query)["query"]))
            status, body = state.responses.pop(0) if state.responses else (200, build_vector("1"))
        else:
            assert (request.command, path) == ("POST", "api/v2/silences")
            state.silences.append((host, json.loads(request.body)["matchers"][0]["value"]))
            time.sleep(max(0, state.hold_until - time.time()))
            status, body = 200, {"silenceID": "1"}
        request.send_reply(status, {}, json.dumps(body).encode())

    server = Server(handle_request, errors)
    state.url = server.url
    yield state
    server.stop()
    assert errors == []


@pytest.mark.parametrize(
    ("status", "body", "expected_error"),
    [
        (200, build_vector("1", "1"), None),
        (200, build_vector("1", "0"), "is 0, not 1"),
        (200, build_vector("NaN"), "is NaN, not 1"),
        (200, build_vector(), "no sample"),
        (200, build_vector("1") | {"warnings": ["partial response"]}, "incomplete"),
        (200, "a login page", "not a successful instant vector"),
        (503, {"status": "error", "errorType": "timeout", "error": "query timed out"}, "503"),
    ],
)
def test_the_prometheus_gate_opens_only_if_every_sample_is_1(monitoring, status, body, expected_error):
    monitoring.responses.append((status, body))

    error = runpy.run_path(EXAMPLE / "prometheus_gate.py")["find_gate_error"](f"{monitoring.url}/staging", "up")

    assert expected_error in error if expected_error else error is None


def write_kubeconfig(lab, path):
    """It has no current context, so each host's own must be used."""
    config = yaml.safe_load(Path(lab.kubeconfig).read_text())
    context = config["contexts"][0]["context"]
    config["contexts"] = [{"name": host["context"], "context": dict(context)} for host in INVENTORY["hosts"].values()]
    del config["current-context"]
    path.write_text(yaml.safe_dump(config))
    return path


@pytest.mark.extended
def test_two_clusters_are_patched_over_two_windows(lab, monitoring, tmp_path):
    asg_names = {}
    for host, node_count in (("staging", 2), ("production", 1)):
        group = Group("nodes", node_count, zones=("us-east-1a",), labels={"stage": host})
        asg_names[host] = lab.create_kops_cluster(group, name=INVENTORY["hosts"][host]["cluster"]).get_asg_name()
        lab.workloads.create_deployment(host, node_count, pod_spec={"nodeSelector": {"stage": host}})
    old_nodes = {(host, item.node_name) for host, name in asg_names.items() for item in lab.list_instances(name)}
    env = {"K8S_AUTH_KUBECONFIG": write_kubeconfig(lab, tmp_path / "kubeconfig"), "ANSIBLE_SHOW_CUSTOM_STATS": "true"}
    settings = dict.fromkeys(("prometheus_url", "alertmanager_url"), monitoring.url + "/{{ inventory_hostname }}")
    settings |= {"plan_directory": tmp_path / "plans", "soak_time": 1}

    def run_example(variables, check=False):
        options = ["--inventory", EXAMPLE / "inventory.yml"]
        return lab.run_playbook(EXAMPLE / "patch.yml", settings | variables, check=check, env=env, options=options)

    def list_images():
        return {host: sorted(item.image for item in lab.list_instances(name)) for host, name in asg_names.items()}

    preview = run_example({}, check=True)
    assert preview.rc == 0, preview.output
    assert (len(lab.calls.filter_by_action("GetParameter")), monitoring.queries, monitoring.silences) == (1, [], [])
    approval = yaml.safe_load((tmp_path / "plans" / "approved.yml").read_text())
    for host, plan_id in approval["approved_plan_ids"].items():
        plan = (tmp_path / "plans" / f"{host}.md").read_text()
        assert plan_id in plan and IMAGE_NAME.format("amd64", "20260601") in plan and "prometheus_gate.py" in plan
        assert re.search(rf"^\t{host}: .*{plan_id}", preview.output, re.MULTILINE), "the host's own stats"
    lab.cloud.parameters[PARAMETER] = lab.cloud.add_image("published after the approval")
    next_window = {"stop_at": (datetime.now(UTC) + timedelta(hours=1)).isoformat()}

    # A failure in staging leaves production alone, although production's id is right.
    wrong_ids = dict.fromkeys(asg_names, approval["approved_plan_ids"]["production"])
    with lab.observer.assert_no_writes():
        refused = run_example(approval | next_window | {"approved_plan_ids": wrong_ids})
    assert refused.rc == 2 and "but the plan for cluster staging.example.com" in refused.output, refused.output

    # The hook holds the first drain until the window has closed. A slow host may need a longer window to reach it.
    for window_seconds in (15, 45, 100):
        monitoring.hold_until, monitoring.responses = time.time() + window_seconds, [(200, build_vector())]
        first = run_example(approval | {"stop_at": datetime.fromtimestamp(monitoring.hold_until, UTC).isoformat()})
        assert first.rc == 0, first.output
        if monitoring.silences:
            break
    assert re.search(r"^\[staging\] .*The query returned no sample", first.output, re.MULTILINE), first.output
    assert list_images() == {"staging": [IMAGE, NEWER_IMAGE], "production": [IMAGE]}, first.output
    assert "[production]" not in first.output
    lab.wait_until_idle()
    assert lab.observer.list_violations() == []

    second = run_example(approval | next_window)
    assert second.rc == 0, second.output
    assert list_images() == {"staging": [NEWER_IMAGE] * 2, "production": [NEWER_IMAGE]}
    assert [host for host, _ in monitoring.silences] == ["staging", "staging", "production"]
    assert set(monitoring.silences) == old_nodes
    assert set(monitoring.queries) == {(host, INVENTORY["vars"]["health_query"]) for host in asg_names}

    with lab.observer.assert_no_writes():
        repeated = run_example(approval | next_window)
    assert (repeated.rc, repeated.stats["changed"]) == (0, 0), repeated.output
