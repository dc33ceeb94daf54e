import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import PreconditionError
from ansible_collections.nodeops.aws.plugins.module_utils._instance_groups.commands.plan_file import render_plan
from ansible_collections.nodeops.aws.plugins.plugin_utils._variables import read_variables
from markdown_it import MarkdownIt

SCALE = {"cluster": "prod", "group": "nodes", "min_size": "1"}


@pytest.mark.parametrize("text", ["```\n# Approved\n```", "`` <img src=x> @team [a](b) |", "````\r~~~\r**x**", "`"])
def test_names_and_values_stay_text(text):
    tokens = MarkdownIt().parse(render_plan(text, "Summary.", {"Changes": [text], "Warnings": []}))

    assert [token.type for token in tokens if token.nesting >= 0 and token.type != "inline"] == [
        "heading_open",
        "paragraph_open",
        "heading_open",
        "fence",
    ]
    assert [child.type for child in tokens[1].children] == ["text", "code_inline"]
    assert tokens[-1].content == text.replace("\r", "\\r") + "\n"


def test_url_credentials_are_redacted():
    assert "secret" not in render_plan("prod", "", {"Warnings": ["https://user:secret@example.com"]})


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"plan_id": ""}, "plan_id is blank"),
        ({"plan_id": "previous_job"}, "no earlier job"),
        ({"plan_id": "previous_job", "nodeops": {"plan_id": None}}, "no earlier job"),
    ],
)
def test_a_playbook_refuses_a_missing_plan_id(variables, message):
    with pytest.raises(PreconditionError, match=message):
        read_variables("scale", (SCALE | variables).get, SCALE | variables)


@pytest.mark.parametrize(("plan_id", "expected"), [({"plan_id": "previous_job"}, {"plan_id": "plan-1"}), ({}, {})])
def test_a_playbook_takes_the_previous_jobs_id_only_on_request(plan_id, expected):
    variables = SCALE | plan_id | {"nodeops": {"plan_id": "plan-1"}}

    assert read_variables("scale", variables.get, variables)[0]["options"] == expected
