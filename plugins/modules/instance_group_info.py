#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: instance_group_info
short_description: Describe a cluster's instance groups and their nodes
version_added: 0.1.0
author: The nodeops.aws maintainers (!UNKNOWN)
description:
  - This module returns the spec, instances, outdated nodes and unfinished change of each group.
  - If the Kubernetes API is unavailable, the module warns and returns only the data from AWS.
extends_documentation_fragment:
  - nodeops.aws.connection
  - nodeops.aws.connection.aws
  - nodeops.aws.connection.kubernetes
  - nodeops.aws.connection.cluster
attributes:
  check_mode:
    description: The module never writes, so it behaves the same in check mode.
    support: full
  diff_mode:
    description: The module changes nothing, so there is no diff.
    support: N/A
    details: This module only reads.
options:
  names:
    description: The names of the groups to describe. The default, V(*), selects all groups.
    type: list
    elements: str
  state_store:
    description: The URL of the kops state store, as C(s3://BUCKET/PREFIX). It defaults to E(KOPS_STATE_STORE), and then
      to the store named in the control plane's user data.
    type: str
  include_manifest:
    description: If true, the module also returns each group's complete InstanceGroup manifest, including any user data
      parts in it.
    type: bool
    default: false
  include_user_data:
    description: If true, the module also returns each group's user data. User data may contain secrets, so consider
      setting C(no_log) on the task.
    type: bool
    default: false
seealso:
  - module: nodeops.aws.instance_group
"""

EXAMPLES = r"""
- name: Describe all groups
  nodeops.aws.instance_group_info:
    cluster: prod.example.com
  register: group_info

- name: Print the table
  ansible.builtin.debug:
    msg: "{{ group_info.table.splitlines() }}"
"""

RETURN = r"""
table:
  description: A text table with a header and one row for each group, followed by each entry of RV(changes).
  returned: success
  type: str
image_table:
  description: A text table with the image of each group, followed by a line for each SSM parameter that has moved.
  returned: success
  type: str
  version_added: 0.2.0
node_table:
  description: A text table with one row for each instance, oldest first within its group.
  returned: success
  type: str
  version_added: 0.2.0
changes:
  description: One entry for each change that is running, unfinished or failed. The list is empty if Kubernetes does not
    respond.
  returned: success
  type: list
  elements: dict
  version_added: 0.2.0
  contains:
    groups:
      description: The names of the change's groups.
      type: list
      elements: str
    state:
      description: V(running), V(interrupted), V(cancelled), V(failed), or V(paused) if a run succeeded and left a
        journal for the remaining nodes.
      type: str
    started:
      description: The time at which the change began.
      type: str
    started_by:
      description: The C(user), C(host), C(awx_job) and C(awx_user) of its first run. It is null for a change that
        release 0.1.0 began.
      type: dict
    last_run_by:
      description: The same keys for its last run.
      type: dict
    lease_holder:
      description: The run that is renewing the Lease of one of its groups, or null.
      type: str
    options:
      description: The stored options that are not at their default.
      type: dict
    unstored_options:
      description: The names of the options that were set, and that a resumed run gets only if they are given again.
      type: list
      elements: str
    ended:
      description: The time at which the last run ended, or null if it is running or was killed.
      type: str
    cause:
      description: The last run's error, or why it left a journal.
      type: str
    next_playbook:
      description: V(resume), V(abort), V(rollback), or V(rolling_update) for a change that needs the control-plane
        hosts. It is null while the change is running.
      type: str
    next_command:
      description: The command line for that playbook. Its upper-case values are placeholders.
      type: str
state_store:
  description: The URL of the kops state store, or null on a cluster without kops.
  returned: success
  type: str
instance_groups:
  description: One entry for each group, sorted by name.
  returned: success
  type: list
  elements: dict
  contains:
    name:
      description: The name of the group.
      type: str
    auto_scaling_group:
      description: The name of the Auto Scaling group.
      type: str
    role:
      description: The role of the group, which is V(node), V(control-plane) or V(bastion).
      type: str
    managed_by:
      description: The tool that owns the group, such as V(kops), or null if none does.
      type: str
    spec:
      description: The group's fields, under the option names of M(nodeops.aws.instance_group). Fields that may contain
        secrets, such as user data, are omitted.
      type: dict
    min_size:
      description: The minimum size of the Auto Scaling group.
      type: int
    max_size:
      description: The maximum size of the Auto Scaling group.
      type: int
    desired_capacity:
      description: The desired capacity of the Auto Scaling group.
      type: int
    machine_types:
      description: The instance types that the group may launch.
      type: list
      elements: str
    image_id:
      description: The AMI that the group launches.
      type: str
    image:
      description: That AMI, with the keys C(id), C(name), C(created), C(age_days) and C(available). If it has been
        deregistered, C(available) is false, and the name and the dates are null.
      type: dict
      version_added: 0.2.0
    image_parameter:
      description: The SSM parameter that the image was read from, or null if there is none.
      type: str
      version_added: 0.2.0
    latest_image:
      description: The AMI that the parameter names, with the same keys as C(image). It is null if there is no
        parameter, or if the parameter cannot be read.
      type: dict
      version_added: 0.2.0
    image_parameter_moved:
      description: This is true if C(latest_image) is not the image in use, and null if C(latest_image) is null.
      type: bool
      version_added: 0.2.0
    launch_template:
      description: The C(id) and C(version) of the group's launch template, or null if the group uses a launch
        configuration.
      type: dict
    zones:
      description: The number of instances in each availability zone.
      type: dict
    spot_percent:
      description: The percentage of the group's instances that are Spot Instances.
      type: int
    nodes:
      description: One entry for each instance, with the keys C(node), C(instance), C(zone), C(machine_type), C(spot),
        C(state), C(ready), C(address), C(launched), C(age_days) and C(image).
      type: list
      elements: dict
    outdated:
      description: One entry for each outdated instance, with the keys C(group), C(node), C(instance), C(zone) and
        C(reason).
      type: list
      elements: dict
    unfinished_change:
      description: A summary of a change that is running or was interrupted, or null if there is none. Its keys are
        C(started), C(extra_instances), C(max_size), C(suspended_processes) and C(protected_instances).
      type: dict
    node_config_mismatch:
      description:
        - This is true if the kops node config hash in the launch template differs from the hash of the stored node
          config, in which case new instances cannot join. To repair it, run the C(resume) or the C(abort) playbook.
        - It is null for a group without a node config, and if the state store cannot be read.
      type: bool
    record_errors:
      description: An error message, which names the ConfigMap, for each invalid journal or rollback record of the
        group.
      type: list
      elements: str
    read_only:
      description: This is true for a group that the collection neither changes nor rolls, such as an EKS managed node
        group.
      type: bool
    unknown_fields:
      description: The reason for each of C(node_labels) and C(taints) that cannot be read from a plain group's user
        data. C(spec) takes such a field from the group's tags, and C(manifest) omits it.
      type: dict
    joining:
      description: This is true for a new or replaced control-plane node that C(migrate_to_multi_master) has not yet
        admitted to etcd.
      type: bool
    manifest:
      description: The InstanceGroup manifest, as YAML.
      returned: with O(include_manifest)
      type: str
    user_data:
      description: The decompressed user data.
      returned: with O(include_user_data)
      type: str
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
from ..module_utils._instance_groups.commands.info import describe_groups


def main() -> None:
    options = {
        "names": {"type": "list", "elements": "str"},
        "include_manifest": {"type": "bool", "default": False},
        "include_user_data": {"type": "bool", "default": False},
        **STATE_STORE_OPTION,
    }
    module = CheckedModule({**CLUSTER_OPTIONS, **options}, supports_check_mode=True)
    arguments = {name: module.params[name] for name in ("cluster", *options)}

    def run_operation(progress: Progress) -> dict[str, Any]:
        arguments["names"] = expand_wildcard("names", normalize_string_list(arguments["names"]))
        return describe_groups(open_session(module.params, progress), **arguments)

    run_module(module, run_operation)


if __name__ == "__main__":
    main()
