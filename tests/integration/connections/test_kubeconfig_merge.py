"""With several files in KUBECONFIG, a run reaches the cluster that kubectl would."""

import json

import pytest

from tests.integration.connections.helpers import NODES, StubCluster, build_kubeconfig, create_session

FIRST, SECOND = {"context": "a", "current": "a"}, {"context": "b", "current": "b"}


@pytest.mark.parametrize(
    ("first", "second", "context", "expected"),
    [
        pytest.param(FIRST, SECOND, None, "first", id="first current-context"),
        pytest.param(FIRST, SECOND | {"current": ""}, None, "first", id="later blank current-context"),
        pytest.param(FIRST | {"current": ""}, SECOND, None, "second", id="earlier blank current-context"),
        pytest.param(FIRST | {"current": "b"}, SECOND, None, "second", id="context defined in a later file"),
        pytest.param(FIRST, FIRST, None, "first", id="duplicate names"),
        pytest.param("empty", SECOND, None, "second", id="empty file"),
        pytest.param("missing", SECOND, None, "second", id="missing file"),
        pytest.param(FIRST, SECOND, "b", "second", id="context option"),
    ],
)
def test_the_first_file_that_sets_a_value_wins(api, tmp_path, monkeypatch, first, second, context, expected):
    clusters = {"first": StubCluster(), "second": StubCluster()}
    for name, file in (("first", first), ("second", second)):
        if file == "empty":
            (tmp_path / name).touch()
        elif file != "missing":
            contexts = {file["context"]: (api.start_server(clusters[name]).url, {"token": name})}
            (tmp_path / name).write_text(json.dumps(build_kubeconfig(file["current"], api.authority.cert, **contexts)))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path / 'first'}::{tmp_path / 'second'}")

    create_session(context=context).kube.get(NODES)

    assert clusters.pop(expected).requests[-1] == ("GET", NODES, expected)
    assert [cluster.requests for cluster in clusters.values()] == [[]]


def test_a_relative_path_is_resolved_against_the_file_that_has_it(api, tmp_path, monkeypatch):
    config = build_kubeconfig("main", api.authority.cert, main=(api.server.url, {"tokenFile": "token"}))
    (tmp_path / "users").mkdir()
    (tmp_path / "users" / "token").write_text("from-users")
    (tmp_path / "users" / "config").write_text(json.dumps({"users": config.pop("users")}))
    api.kubeconfig.write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", f"{api.kubeconfig}:{tmp_path / 'users' / 'config'}")

    create_session().kube.get(NODES)

    assert api.cluster.requests[-1] == ("GET", NODES, "from-users")
