"""Secret options stay out of module results and the host's log."""

from unittest import mock

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.testing import patch_module_args
from ansible_collections.nodeops.aws.plugins.module_utils._ansible.arguments import CheckedModule
from ansible_collections.nodeops.aws.plugins.module_utils._ansible.group_options import GROUP_OPTIONS

from tests.integration.group_calls import (
    assert_rejected,
    assert_unchanged,
    format_visible_result,
    read_user_data,
)
from tests.lab import Group


def test_labels_require_user_data_of_unknown_format_which_stays_secret(aws_lab):
    cluster = aws_lab.create_plain_cluster(Group(size=0, user_data="#!/bin/sh\n/opt/join\n"))
    options = {"name": "nodes", "node_labels": {"tier": "batch"}}

    assert "pass user_data" in assert_rejected(aws_lab, cluster, **options)
    script = {"user_data": "#!/bin/sh\nTOKEN=hunter22 /opt/join batch\n"}
    arguments = {"cluster": cluster.name, "name": "nodes", "node_labels": options["node_labels"], **script}
    result = aws_lab.run_module("instance_group", arguments, diff=True)
    assert_unchanged(aws_lab, cluster, **script, **options)

    assert "hunter22" in read_user_data(aws_lab, "nodes")
    assert "hunter22" not in format_visible_result(result)


def test_secret_options_are_absent_from_the_result_and_the_host_log(aws_lab):
    cluster = aws_lab.create_kops_cluster(Group(size=0))
    secrets = {
        "additional_user_data": [{"name": "join.sh", "type": "text/x-shellscript", "content": "a\nTOKEN=hunter22"}],
        "containerd": {"configOverride": "auth = 'hunter22'"},
        "hooks": [{"execContainer": {"image": "join", "environment": {"TOKEN": "hunter22"}}}],
    }
    arguments = {"cluster": cluster.name, "name": "nodes", **secrets}

    with patch_module_args(arguments), mock.patch.object(AnsibleModule, "log") as log:
        CheckedModule(GROUP_OPTIONS)
    result = aws_lab.run_module("instance_group", arguments, diff=True)

    assert result["changed"]
    assert "hunter22" not in str([result, log.mock_calls])
