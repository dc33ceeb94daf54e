import stat

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import PreconditionError
from ansible_collections.nodeops.aws.plugins.module_utils._instance_groups.commands.export import export_groups

from tests.integration.group_calls import assert_changed, assert_unchanged, create_cluster, read_user_data, use_session
from tests.lab import Group


def export_cluster(lab, cluster, directory, include_user_data=False, preview=False):
    with use_session(lab) as session, lab.observer.assert_no_writes():
        result = export_groups(
            session, cluster.name, (), None, str(directory), include_user_data=include_user_data, preview=preview
        )
    return result | {"warnings": session.progress.warnings}


def get_modes(directory):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()}


@pytest.mark.parametrize("kind", ["kops", "plain"])
def test_an_export_is_idempotent_and_has_no_drift(aws_lab, kind, tmp_path):
    groups = Group("nodes", 0, labels={"tier": "web"}, taints=("a=b:NoSchedule",)), Group("spot", 0)
    cluster, directory = create_cluster(aws_lab, kind, *groups), tmp_path / "new" / "groups"
    assert_changed(
        aws_lab, cluster, name="spot", use_spot=True, machine_types=["m5.large", "c5.large"], allow_undrained_spot=True
    )
    assert export_cluster(aws_lab, cluster, directory, preview=True)["changed"]
    assert not directory.exists()

    result = export_cluster(aws_lab, cluster, directory, include_user_data=True)

    assert get_modes(directory).items() >= {"nodes.yaml": 0o644, "nodes.user-data": 0o600}.items()
    user_data = (directory / "nodes.user-data").read_text()
    assert user_data == read_user_data(aws_lab, cluster.get_asg_name())
    assert "#!/" in user_data and "#!/" not in str(result)
    assert not export_cluster(aws_lab, cluster, directory, include_user_data=True)["changed"]
    assert_unchanged(aws_lab, cluster, src=str(directory), prune=True)

    (directory / "nodes.user-data").chmod(0o644)
    (directory / "removed.yaml").touch()
    result = export_cluster(aws_lab, cluster, directory, include_user_data=True)
    assert [row["path"] for row in result["files"] if row["changed"]] == [str(directory / "nodes.user-data")]
    assert get_modes(directory)["nodes.user-data"] == 0o600
    assert "removed.yaml match no group" in result["warnings"][-1]


def test_a_manifest_with_a_secret_field_is_private(aws_lab, tmp_path):
    cluster = aws_lab.create_kops_cluster(Group(size=0))
    parts = [{"name": "token.sh", "type": "text/x-shellscript", "content": "#!/bin/sh\necho secret\n"}]
    assert_changed(aws_lab, cluster, name="nodes", additional_user_data=parts)

    export_cluster(aws_lab, cluster, tmp_path)

    assert get_modes(tmp_path) == {"nodes.yaml": 0o600, "control-plane-us-east-1a.yaml": 0o644}
    assert_unchanged(aws_lab, cluster, src=str(tmp_path))


def test_a_file_that_is_not_the_groups_export_is_kept(aws_lab, tmp_path):
    cluster, path = aws_lab.create_plain_cluster(Group("nodes", 0), Group("other", 0)), tmp_path / "other.yaml"
    export_cluster(aws_lab, cluster, tmp_path)
    manifest = path.read_text()
    (tmp_path / "nodes.yaml").unlink()

    for content in (
        manifest.replace(cluster.name, "staging.example.com"),
        manifest.replace("name: other", "name: gpu"),
        f"{manifest}---\n{manifest.replace('name: other', 'name: gpu')}",
        "- hosts: all\n",
    ):
        path.write_text(content)
        with pytest.raises(PreconditionError, match=r"other\.yaml exists, and is not an export of group other"):
            export_cluster(aws_lab, cluster, tmp_path)
        assert (list(tmp_path.iterdir()), path.read_text()) == ([path], content)

    path.write_text(f"{manifest}  maxPrice: '1'\n")
    export_cluster(aws_lab, cluster, tmp_path)
    assert path.read_text() == manifest


def test_every_group_name_gets_its_own_file_inside_the_directory(aws_lab, tmp_path):
    names = ["../outside", "web/a", "web-a", ".hidden", "Nodes", "nodes"]
    cluster, directory = aws_lab.create_plain_cluster(*(Group(name, 0) for name in names)), tmp_path / "groups"

    export_cluster(aws_lab, cluster, directory)

    assert list(tmp_path.iterdir()) == [directory]
    assert len({name.casefold() for name in get_modes(directory)}) == len(names)
    result = assert_unchanged(aws_lab, cluster, src=str(directory))
    assert {group["name"] for group in result["instance_groups"]} == set(names)
