#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: launcher
short_description: Run one of the collection's modules from the installed collection (internal)
description:
  - The collection's action plugins send this module in place of one that runs on the controller. Ansible then need not
    pack the collection for each run, and Python can cache its bytecode.
  - Do not call it from a playbook.
version_added: 0.2.0
author: The nodeops.aws maintainers (!UNKNOWN)
attributes:
  check_mode:
    description: The module that it runs handles check mode.
    support: full
  diff_mode:
    description: The module that it runs handles diff mode.
    support: full
options: {}
"""

EXAMPLES = r"""
- name: A task with a local connection uses the launcher by itself
  nodeops.aws.instance_group_info:
    cluster: prod.example.com
"""

RETURN = r"""
"""

import os
import runpy
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ansible.module_utils.basic import AnsibleModule

if TYPE_CHECKING:
    # Ansible packs what a module imports, and the payload hides the installed ansible package.
    from ansible.module_utils import secrets, urls  # noqa: F401
    from ansible.module_utils.common import arg_spec, parameters, validation  # noqa: F401

MODULE_PATH_VARIABLE = "NODEOPS_MODULE_PATH"
_PLUGINS_PACKAGE = "ansible_collections.nodeops.aws.plugins"


def use_installed_collection() -> str:
    """Import the collection's packages from their directory instead of the payload. Return the module's name."""
    path = Path(os.environ[MODULE_PATH_VARIABLE])
    sys.modules[_PLUGINS_PACKAGE].__path__ = [str(path.parents[1])]
    sys.modules[f"{_PLUGINS_PACKAGE}.modules"].__path__ = [str(path.parent)]
    return f"{_PLUGINS_PACKAGE}.modules.{path.stem}"


def main() -> None:
    if MODULE_PATH_VARIABLE not in os.environ:
        module = AnsibleModule(argument_spec={}, supports_check_mode=True)
        module.fail_json(msg="nodeops.aws.launcher is internal. Call another of the collection's modules.")
    runpy.run_module(use_installed_collection(), run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
