#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: show
short_description: Print text verbatim, with any callback plugin
description:
  - This action prints lines without the quoting of M(ansible.builtin.debug), so that the columns of a table stay
    aligned.
  - Control characters are escaped, so text from a cluster cannot send escape sequences to the terminal.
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
  text:
    description: The text to print.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Describe all groups
  nodeops.aws.instance_group_info:
    cluster: prod.example.com
  register: group_info

- name: Print the table
  nodeops.aws.show:
    text: "{{ group_info.table }}"
"""

RETURN = r"""
"""
