"""Prints untrusted text, with control characters escaped."""

from collections.abc import Mapping
from typing import Any

from ansible.utils.display import Display

from ..module_utils._common.text import escape_control_characters


def display_lines(*lines: str, prefix: str = "") -> None:
    Display().display("\n".join(escape_control_characters(prefix + line) for line in lines))


def format_host_prefix(task_vars: Mapping[str, Any]) -> str:
    """Return the prefix that tells the lines of one inventory host from another's, if the play has several."""
    return f"[{task_vars['inventory_hostname']}] " if len(task_vars.get("ansible_play_hosts_all", ())) > 1 else ""
