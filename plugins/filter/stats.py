# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from collections.abc import Callable, Mapping
from typing import Any

from ..plugin_utils._failures import expand_failure

DOCUMENTATION = r"""
name: stats
short_description: Reduce a task result to the keys that are safe to publish
version_added: 0.1.0
author: The nodeops.aws maintainers (!UNKNOWN)
description:
  - This filter removes the keys that Ansible adds to a result, in particular the module's arguments, because AWX stores
    published stats and passes them to later jobs.
options:
  _input:
    description: The registered result of a task.
    type: dict
    required: true
"""

EXAMPLES = r"""
- name: Publish the result
  ansible.builtin.set_stats:
    data:
      nodeops: "{{ result | nodeops.aws.stats }}"
"""

RETURN = r"""
_value:
  description: The module's own return values, with C(changed), C(failed) and C(msg).
  type: dict
"""

_ANSIBLE_INTERNAL_KEYS = {
    "invocation",
    "diff",
    "exception",
    "deprecations",
    "ansible_facts",
    "module_stdout",
    "module_stderr",
}


def extract_stats(result: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in expand_failure(result).items() if key not in _ANSIBLE_INTERNAL_KEYS}


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"stats": extract_stats}
