"""Formats the command line of one of the collection's playbooks, for an operator to copy."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence

_PLAIN_VALUE = re.compile(r"[\w./:@+%-]+", re.ASCII)


def format_playbook_command(playbook: str, variables: Mapping[str, str | Sequence[str]]) -> str:
    arguments = (f"-e {_format_variable(name, value)}" for name, value in variables.items() if value)
    return " ".join([f"ansible-playbook nodeops.aws.{playbook}", *arguments])


def _format_variable(name: str, value: str | Sequence[str]) -> str:
    items = [value] if isinstance(value, str) else value
    if all(map(_PLAIN_VALUE.fullmatch, items)):
        return f"{name}={','.join(items)}"
    # Ansible splits NAME=VALUE at spaces, and renders templates in any value that is not marked unsafe.
    literals = [{"__ansible_unsafe": item} if "{" in item else item for item in items]
    return shlex.quote(json.dumps({name: literals[0] if isinstance(value, str) else literals}))
