"""The node config hash in user data. An instance can join only while the stored node config has that hash."""

from collections.abc import Container, Mapping
from typing import Any

from ..._aws.model import Group
from ..._launch_templates.data import get_user_data
from ..._user_data.kops_script import CONFIG_HASH_SETTING, read_setting


def read_config_hash(template_data: Mapping[str, Any] | None) -> str | None:
    return read_setting(get_user_data(template_data), CONFIG_HASH_SETTING)


def find_stale_bootstrap_instances(
    group: Group, template_data: Mapping[str, Any], joined_instance_ids: Container[str]
) -> frozenset[str]:
    """Return the instances that have not joined and never will, as `template_data` has another hash than theirs."""
    if not (current_hash := read_config_hash(template_data)):
        return frozenset()
    return frozenset(
        instance.id
        for instance in group.current_instances
        if instance.id not in joined_instance_ids
        and read_config_hash(instance.launch_source.data) not in (current_hash, None, "")
    )


def format_hash_mismatch(group_name: str) -> str:
    """A run that is killed between the writes of the node config and the template leaves this state."""
    return (
        f"{group_name}: new instances cannot join, as the {CONFIG_HASH_SETTING} in its launch template does not match "
        "its node config. Run the resume playbook to finish the change, or the abort playbook."
    )
