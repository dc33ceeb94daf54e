#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: playbook_variables
short_description: Read the variables of one of this collection's playbooks
description:
  - This action is the first task of each playbook. It validates the playbook's variables against the role's argument
    spec, and returns each variable that has a value under its own name.
  - A blank value is an error for a variable that restricts a run, such as C(group), and otherwise counts as omitted. A
    string is converted to the number, boolean, list or map that the variable takes. Relative paths are resolved against
    the directory in which C(ansible-playbook) was run.
  - An inventory variable that may be defined for other plays, such as C(packages), is ignored with a warning.
  - An extra variable that the playbook does not accept is an error, unless the variable C(ignore_variables) lists it. A
    setting that other playbooks share, such as C(max_surge), only causes a warning.
version_added: 0.1.0
author: The nodeops.aws maintainers (!UNKNOWN)
attributes:
  check_mode:
    description: The action changes nothing, so it behaves the same in check mode.
    support: full
  diff_mode:
    description: The action changes nothing, so there is no diff.
    support: N/A
    details: This action runs on the controller, and only reads.
options:
  role:
    description: The name of the playbook, which is also the name of its role.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Read the variables
  nodeops.aws.playbook_variables:
    role: status
  vars:
    cluster: prod.example.com
  register: given
"""

RETURN = r"""
options:
  description: The module options that were given as variables, such as C(region).
  returned: success
  type: dict
roll_options:
  description: The roll options that were given as variables, such as C(max_surge).
  returned: success
  type: dict
environment:
  description: The environment variables that name credential files, with their paths made absolute.
  returned: success
  type: dict
blockers:
  description: An error message for each invalid variable.
  returned: failure
  type: list
  elements: str
"""
