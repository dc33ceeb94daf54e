#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: instance_group_export
short_description: Write a cluster's instance groups to manifest files
version_added: 0.2.0
author: The nodeops.aws maintainers (!UNKNOWN)
description:
  - This module writes a kops InstanceGroup manifest for each group, which M(nodeops.aws.instance_group) accepts as
    C(src). It changes nothing in the cluster, and deletes no file.
  - EKS managed node groups and Karpenter's groups are skipped.
extends_documentation_fragment:
  - nodeops.aws.connection
  - nodeops.aws.connection.aws
  - nodeops.aws.connection.kubernetes
  - nodeops.aws.connection.cluster
attributes:
  check_mode:
    description: The module reports the files that differ, and writes none.
    support: full
  diff_mode:
    description: The diff lists the files that are written. It omits their content, which may contain secrets.
    support: full
options:
  output_directory:
    description: The directory for the files, on the host that runs the module. It is created if it does not exist.
    type: path
    required: true
  names:
    description: The names of the groups to export. The default, V(*), selects all groups.
    type: list
    elements: str
  include_user_data:
    description: If true, the module also writes each group's decompressed user data, with mode 0600.
    type: bool
    default: false
  state_store:
    description: The URL of the kops state store, as C(s3://BUCKET/PREFIX). It defaults to E(KOPS_STATE_STORE), and then
      to the store named in the control plane's user data.
    type: str
seealso:
  - module: nodeops.aws.instance_group_info
"""

EXAMPLES = r"""
- name: Export all groups
  nodeops.aws.instance_group_export:
    cluster: prod.example.com
    output_directory: groups
"""

RETURN = r"""
files:
  description: One entry for each file, with the keys C(group), C(path) and C(changed).
  returned: success
  type: list
  elements: dict
blockers:
  description: An error message for each precondition that failed.
  returned: when a precondition fails
  type: list
  elements: str
"""

from typing import Any

from ..module_utils._ansible.arguments import CheckedModule, expand_wildcard
from ..module_utils._ansible.boundary import run_module
from ..module_utils._ansible.connection import CLUSTER_OPTIONS, STATE_STORE_OPTION, open_session
from ..module_utils._ansible.field_options import normalize_string_list
from ..module_utils._common.progress import Progress
from ..module_utils._instance_groups.commands.export import export_groups

OPTIONS = {
    "output_directory": {"type": "path", "required": True},
    "names": {"type": "list", "elements": "str"},
    "include_user_data": {"type": "bool", "default": False},
}


def main() -> None:
    module = CheckedModule({**CLUSTER_OPTIONS, **STATE_STORE_OPTION, **OPTIONS}, supports_check_mode=True)
    params = module.params

    def run_operation(progress: Progress) -> dict[str, Any]:
        return export_groups(
            open_session(params, progress),
            params["cluster"],
            expand_wildcard("names", normalize_string_list(params["names"])),
            params["state_store"],
            params["output_directory"],
            include_user_data=params["include_user_data"],
            preview=module.check_mode,
        )

    run_module(module, run_operation)


if __name__ == "__main__":
    main()
