#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: instance_group
short_description: Create, change, roll back or delete groups of Kubernetes nodes on AWS
version_added: 0.1.0
author: The nodeops.aws maintainers (!UNKNOWN)
description:
  - This module manages the Auto Scaling groups and launch templates of a cluster's nodes. On a kops cluster it also
    writes the state store, so that C(kops update cluster) finds nothing to change.
  - The field options are kops's InstanceGroup fields in snake case. An omitted field keeps its value. A list replaces
    the current list. A map is merged into the current map, and a null value removes its key. O(unset) removes an entire
    field.
  - Without O(roll), running instances are kept, and RV(outdated) lists those that differ from the new definition.
    Shrinking and deleting a group always drain its nodes. Growing a group, creating one and changing its definition
    work even if the Kubernetes API is unavailable.
extends_documentation_fragment:
  - nodeops.aws.connection
  - nodeops.aws.connection.aws
  - nodeops.aws.connection.kubernetes
  - nodeops.aws.plan
  - nodeops.aws.connection.cluster
attributes:
  check_mode:
    description: The module returns the plan without writing anything, and fails if a precondition of the real run is
      not met.
    support: full
  diff_mode:
    description: The diff lists each changed field, and each node that is replaced or removed.
    support: full
options:
  name:
    description:
      - The kops name or Auto Scaling group name of one group. The group is created if it does not exist.
      - Give exactly one of O(name), O(names), O(node_roles), O(src) and O(definition). With O(state=rolled_back), all
        may be omitted.
    type: str
  names:
    description:
      - The names of existing groups, which all receive the same change and share the roll's C(max_surge) and
        C(max_unavailable) limits. This option never creates a group.
      - V(*) selects all groups of O(node_roles), which defaults to the node groups. It is not allowed with
        O(state=absent).
    type: list
    elements: str
  node_roles:
    description: The module changes all existing groups of these roles, as if O(names) listed them.
    type: list
    elements: str
    choices: [node, bastion, control-plane]
  src:
    description:
      - The path of a file of kops InstanceGroup manifests, or of a directory of C(.yaml), C(.yml) and C(.json) files.
      - On a kops cluster a manifest is the complete spec, as it is for C(kops replace). On a cluster without kops,
        omitted fields keep their values.
    type: path
  definition:
    description: Inline manifests, which are applied like those in O(src). Give one manifest, a list of manifests, or
      YAML text.
    type: raw
  prune:
    description: If true, the module drains and deletes the node groups that O(src) or O(definition) does not list.
      Groups that the same task creates do not count as capacity for the evicted pods.
    type: bool
    default: false
  state:
    description:
      - With V(present), the module creates or updates the groups. With V(absent), it drains and deletes them.
      - With V(rolled_back), it restores the launch definition from before the last change, but never the sizes.
        If no group is selected, it applies to the groups of the last change to a launch definition.
        Repeating a rollback changes nothing. Add O(roll) to replace the nodes that were launched from the reverted
        definition.
    type: str
    choices: [present, absent, rolled_back]
    default: present
  roll:
    description:
      - If this option is given, the module also replaces outdated nodes, in the same plan as the change. V({}) uses the
        default settings.
      - The keys are the options of M(nodeops.aws.asg_rolling_update) that control a roll, such as C(max_surge).
      - This option is required to change the zones or the on-demand share of a group that has instances.
    type: dict
  like:
    description: The group from which a new group inherits its bootstrap data, instance profile, security groups, image
      and instance type. It defaults to the most similar group of the same role.
    type: str
  state_store:
    description: The URL of the kops state store, as C(s3://BUCKET/PREFIX). It defaults to E(KOPS_STATE_STORE), and then
      to the store named in the control plane's user data.
    type: str
  managed_by:
    description: V(external) declares that another tool, such as Terraform, owns these groups. With V(auto), the module
      detects CloudFormation and kops's Terraform output by itself.
    type: str
    choices: [auto, external]
    default: auto
  allow_external_owner:
    description: If true, the module changes a group even though the tool that owns it may revert the change.
    type: bool
    default: false
  allow_undrained_spot:
    description: If true, O(use_spot) proceeds even though nothing in the cluster drains a node on a Spot interruption
      notice.
    type: bool
    default: false
  surge_pods:
    description: If true, shrinking or deleting a group starts a replacement pod before it evicts a pod that its
      Deployment cannot spare.
    type: bool
    default: true
    version_added: 0.2.0
  evict_do_not_disrupt_pods:
    description: If true, shrinking or deleting a group evicts pods that have a do-not-disrupt annotation and never
      finish, within their disruption budgets.
    type: bool
    default: false
    version_added: 0.2.0
  allow_unhealthy_cluster:
    description: If true, shrinking or deleting a group drains nodes even while a C(system-cluster-critical) workload
      has no Ready pod, and evicts pods that their controller cannot currently replace.
    type: bool
    default: false
    version_added: 0.2.0
  allow_unmanaged_pods:
    description: If true, shrinking or deleting a group evicts pods that no controller would recreate.
    type: bool
    default: false
  allow_local_volume_loss:
    description: If true, shrinking or deleting a group removes nodes that have node-local PersistentVolumes. The data
      on those volumes is lost.
    type: bool
    default: false
  allow_pending_pods:
    description: If true, shrinking or deleting a group evicts pods that cannot be scheduled on any remaining node.
    type: bool
    default: false
  allow_unregistered_instances:
    description: If true, shrinking or deleting a group terminates instances that have no Node, and therefore cannot be
      drained. See M(nodeops.aws.asg_rolling_update) for the cases that do not need this option.
    type: bool
    default: false
  allow_etcd_data_loss:
    description: If true, shrinking or deleting a group terminates instances even if etcd loses its quorum or the last
      copy of its data.
    type: bool
    default: false
  terminate_on_failed_drain:
    description: If true, shrinking or deleting a group terminates an instance whose drain has timed out.
    type: bool
    default: false
  drain_timeout:
    description: The number of seconds to wait for one drain. It defaults to 900, and C(drain_timeout) in O(roll)
      overrides it.
    type: int
  gate_command:
    description: A command that must exit with 0 before each drain starts.
      See M(nodeops.aws.asg_rolling_update). The same key in O(roll) overrides it.
    type: raw
    version_added: 0.2.0
  gate_alarms:
    description: The CloudWatch alarms that must be in the state C(OK) before each drain starts.
      See M(nodeops.aws.asg_rolling_update). The same key in O(roll) overrides it.
    type: list
    elements: str
    version_added: 0.2.0
  pre_drain_command:
    description: A command to run for each node before it is drained.
      See M(nodeops.aws.asg_rolling_update). The same key in O(roll) overrides it.
    type: raw
    version_added: 0.2.0
  post_drain_command:
    description: A command to run for each node after it is drained.
      See M(nodeops.aws.asg_rolling_update). The same key in O(roll) overrides it.
    type: raw
    version_added: 0.2.0
  command_timeout:
    description: The number of seconds after which one of these commands is killed. It defaults to 300.
      See M(nodeops.aws.asg_rolling_update). The same key in O(roll) overrides it.
    type: int
    version_added: 0.2.0
  unset:
    description: The option names of fields to remove, so that their defaults apply. Removing V(mixed_instances_policy)
      converts a mixed group to a single instance type.
    type: list
    elements: str
  role:
    description: The role of a new group. It defaults to V(node). The kops spellings C(Node), C(Bastion) and C(Master)
      are also accepted.
    type: str
  min_size:
    description: The minimum number of instances. For a new group it defaults to 2, or to O(max_size) if that is
      smaller.
    type: int
  max_size:
    description: The maximum number of instances. For a new group it defaults to 2, or to O(min_size) if that is larger.
    type: int
  desired_capacity:
    description: The desired number of instances. If it is omitted, the desired capacity changes only as far as
      O(min_size) and O(max_size) require.
    type: int
  machine_type:
    description: The EC2 instance type. For a group with a mixed instances policy, use O(machine_types).
    type: str
    aliases: [instance_type]
  machine_types:
    description: The instance types of the group's mixed instances policy. If you give several, a group without such a
      policy gets one.
    type: list
    elements: str
  image:
    description:
      - The AMI, as an image id, C(ssm:PARAMETER), C(OWNER/NAME), or the name of an image in your account. If several
        images match, the newest is used.
      - A name or an SSM parameter is resolved again only by a task that passes this option.
    type: str
  images:
    description: An O(image) for each architecture, under the keys C(x86_64) (or C(amd64)) and C(arm64). A group whose
      architecture is not listed keeps its image.
    type: dict
  subnets:
    description: The subnets in which instances launch, as subnet names, subnet ids or availability zones.
    type: list
    elements: str
    aliases: [zones]
  node_labels:
    description: The Kubernetes labels of the group's Nodes. Quote numbers and booleans. A change is also applied to
      running Nodes immediately.
    type: dict
  purge_node_labels:
    description: If true, the module removes the labels that O(node_labels) does not list, except those that kops sets.
    type: bool
    default: false
  taints:
    description: The taints of new Nodes, each as C(KEY=VALUE:EFFECT) or C(KEY:EFFECT).
    type: list
    elements: str
  cloud_labels:
    description: The AWS tags of the group and of the resources that it launches.
    type: dict
  purge_cloud_labels:
    description: If true, the module removes the tags that O(cloud_labels) does not list, except those that the cluster,
      its autoscaler and its termination handler use.
    type: bool
    default: false
  use_spot:
    description:
      - If true, the group runs Spot Instances. It gets a mixed instances policy, with the C(price-capacity-optimized)
        allocation strategy unless it already specifies one.
      - For a group that has no Spot share yet, O(on_demand_percent) defaults to 0.
      - The task fails if nothing in the cluster drains a node on a Spot interruption notice, unless
        O(allow_undrained_spot=true).
    type: bool
    default: false
  on_demand_base:
    description: The number of instances that are always On-Demand. This is shorthand for C(on_demand_base) in
      O(mixed_instances_policy).
    type: int
  on_demand_percent:
    description: The percentage of On-Demand Instances above the base. This is shorthand for C(on_demand_above_base) in
      O(mixed_instances_policy).
    type: int
  mixed_instances_policy:
    description:
      - The group's mixed instances policy. The keys are C(instances), C(instance_requirements), C(on_demand_base),
        C(on_demand_above_base), C(on_demand_allocation_strategy), C(spot_allocation_strategy) and
        C(spot_instance_pools).
      - A cluster without kops also accepts C(weights) and C(launch_templates), which map an instance type to its weight
        and to the name of its own launch template.
    type: dict
  purge_mixed_instances_policy:
    description: If true, the module removes the keys that O(mixed_instances_policy) does not list.
    type: bool
    default: false
  max_price:
    description: The maximum price of a Spot Instance, in US dollars per hour. On a group without a mixed instances
      policy, setting it requests Spot Instances.
    type: str
  capacity_rebalance:
    description: If true, AWS proactively replaces Spot Instances that are at elevated risk of interruption.
    type: bool
  spot_duration_in_minutes:
    description: The block duration of Spot Instances. It applies together with O(max_price).
    type: int
  instance_interruption_behavior:
    description: The action that AWS takes on an interrupted Spot Instance, which is V(terminate), V(stop) or
      V(hibernate). It applies together with O(max_price).
    type: str
  root_volume_size:
    description: The size of the root volume in GiB.
    type: int
  root_volume_type:
    description: The EBS type of the root volume, which is V(gp3), V(gp2), V(io1), V(io2) or V(standard).
    type: str
  root_volume_iops:
    description: The provisioned IOPS of the root volume.
    type: int
  root_volume_throughput:
    description: The throughput of a gp3 root volume in MiB/s.
    type: int
  root_volume_encryption:
    description: If true, the root volume is encrypted.
    type: bool
  root_volume_encryption_key:
    description: The KMS key that encrypts the root volume. It requires O(root_volume_encryption=true).
    type: str
  root_volume_optimization:
    description: If true, instances are EBS-optimized.
    type: bool
  volumes:
    description: Additional EBS volumes. Each requires C(device) and C(size), and accepts C(type), C(iops),
      C(throughput), C(encrypted), C(key) and C(delete_on_termination).
    type: list
    elements: dict
  associate_public_ip:
    description: If true, instances in a public subnet get a public IP address.
    type: bool
  security_group_override:
    description: The id of a security group that replaces the default security group of the role. On a kops cluster,
      another group of the role must use it, or it must already have the rules that connect it to the cluster.
    type: str
  additional_security_groups:
    description: The ids of additional security groups to attach to each instance.
    type: list
    elements: str
  iam:
    description: The IAM settings. The only key, C(profile), is the ARN of the instance profile.
    type: dict
  instance_metadata:
    description: The instance metadata service settings. The keys are C(http_tokens) and C(http_put_response_hop_limit).
    type: dict
  detailed_instance_monitoring:
    description: If true, instances send metrics to CloudWatch every minute.
    type: bool
  cpu_credits:
    description: The CPU credit option of burstable instance types, which is V(standard) or V(unlimited).
    type: str
  tenancy:
    description: The tenancy of the instances, which is V(default), V(dedicated) or V(host).
    type: str
  instance_protection:
    description: If true, new instances are protected from scale-in.
    type: bool
  suspend_processes:
    description: The Auto Scaling processes to keep suspended. The task fails if resuming a process would cause AWS to
      terminate an instance.
    type: list
    elements: str
  max_instance_lifetime:
    description: The maximum age of an instance, such as V(168h). V(0s) removes the limit. The task fails if an instance
      is already older than this.
    type: str
  external_load_balancers:
    description: The load balancers to attach to the group. Each item has either C(target_group_arn) or
      C(load_balancer_name).
    type: list
    elements: dict
  warm_pool:
    description: The warm pool settings. The keys are C(min_size), C(max_size), C(enable_lifecycle_hook) and
      C(lifecycle_hook_timeout). A C(max_size) of 0 disables the pool. On a kops cluster, a role's first lifecycle hook
      needs IAM permissions that kops grants.
    type: dict
  user_data:
    description: The complete user data of a group that kops does not manage. If the labels or taints cannot be read
      from the current user data, it is required to change them, and to copy the group.
    type: str
  additional_user_data:
    description: Additional cloud-init parts, each with C(name), C(type) and C(content). This option requires a kops
      cluster.
    type: list
    elements: dict
  compress_user_data:
    description: If true, the kops configuration in the user data is compressed. This option requires a kops cluster.
    type: bool
  kubelet:
    description: The kubelet settings, under kops's key names such as C(maxPods). This option requires a kops cluster.
    type: dict
  containerd:
    description: The containerd settings, under kops's key names such as C(registryMirrors). This option requires a kops
      cluster.
    type: dict
  sysctl_parameters:
    description: The kernel parameters to set, each as C(NAME=VALUE). This option requires a kops cluster.
    type: list
    elements: str
  packages:
    description: Additional operating system packages to install. This option requires a kops cluster.
    type: list
    elements: str
  volume_mounts:
    description: The devices to format and mount, each with C(device), C(filesystem) and C(path). This option requires a
      kops cluster.
    type: list
    elements: dict
  hooks:
    description: The kops hooks that run when an instance boots, under kops's key names. This option requires a kops
      cluster.
    type: list
    elements: dict
  file_assets:
    description: The files to write on each instance, under kops's key names. This option requires a kops cluster.
    type: list
    elements: dict
  update_policy:
    description: The policy for operating system updates, which is V(automatic) or V(external). This option requires a
      kops cluster.
    type: str
  autoscale:
    description: If true, kops's cluster-autoscaler add-on manages the group. This option requires a kops cluster.
    type: bool
  autoscale_priority:
    description: The group's priority in the cluster-autoscaler's priority expander. This option requires a kops
      cluster.
    type: int
  rolling_update:
    description: The keys C(max_surge) and C(max_unavailable) cap this group's share of a roll's limits. If
      C(drain_and_terminate) is false, only a call that names the group replaces its nodes. This option requires
      a kops cluster.
    type: dict
seealso:
  - module: nodeops.aws.instance_group_info
  - module: nodeops.aws.asg_rolling_update
"""

EXAMPLES = r"""
- name: Add a GPU group in one zone
  nodeops.aws.instance_group:
    cluster: prod.example.com
    name: gpu
    machine_type: g4dn.xlarge
    min_size: 2
    max_size: 4
    subnets: [us-east-1d]
    node_labels: {type: gpu}
    taints: ["dedicated=gpu:NoSchedule"]

- name: Change the type of two groups and replace their nodes
  nodeops.aws.instance_group:
    cluster: prod.example.com
    names: [web, batch]
    machine_type: m5.large
    roll: {max_surge: 3}

- name: Move a group to Spot, keeping two On-Demand Instances
  nodeops.aws.instance_group:
    cluster: prod.example.com
    names: [batch]
    use_spot: true
    machine_types: [m5.large, m5a.large, m6i.large]
    on_demand_base: 2
    roll: {}

- name: Apply a directory of manifests
  nodeops.aws.instance_group:
    cluster: prod.example.com
    src: clusters/prod/groups
    roll: {}

- name: Roll back the last change
  nodeops.aws.instance_group:
    cluster: prod.example.com
    name: web
    state: rolled_back
    roll: {}
"""

RETURN = r"""
instance_groups:
  description: One entry for each group that the task selected.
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
    action:
      description: The action taken on the group, which is V(create), V(update), V(delete) or V(none).
      type: str
    changes:
      description: One line for each changed field, as in the diff.
      type: list
      elements: str
      sample: ["machine_type: t3.medium -> m5.large"]
    needs_roll:
      description: This is true if the group still has outdated instances after the task.
      type: bool
unlisted:
  description: The node groups that O(src) or O(definition) does not list. With O(prune), they are deleted.
  returned: success
  type: list
  elements: str
replaced:
  description: The instances that were replaced, with the same keys as M(nodeops.aws.asg_rolling_update) returns.
  returned: success
  type: list
  elements: dict
removed:
  description: The instances that were drained and terminated because a group was shrunk or deleted. Each has the same
    keys as in RV(replaced).
  returned: success
  type: list
  elements: dict
at_risk:
  description: The up-to-date instances that a rebalance may remove, as M(nodeops.aws.asg_rolling_update) returns them.
  returned: success
  type: list
  elements: dict
  version_added: 0.2.0
unfinished:
  description: The instances whose drain had not finished, as M(nodeops.aws.asg_rolling_update) returns them.
  returned: when a drain or a roll fails or is cancelled
  type: list
  elements: dict
  version_added: 0.2.0
outdated:
  description: The instances that are still outdated. Each has the keys C(group), C(node), C(instance), C(zone) and
    C(reason).
  returned: success
  type: list
  elements: dict
estimate:
  description: The roll's limits, duration and extra instance time, as M(nodeops.aws.asg_rolling_update) returns them.
    It is null if no worker is launched.
  returned: success
  type: dict
impact:
  description: What the change does to workloads, as M(nodeops.aws.asg_rolling_update) returns it.
  returned: success
  type: dict
  version_added: 0.2.0
plan_id:
  description: The id of the plan, for O(plan_id). It is null if a real run without O(plan_id) has nothing to do.
  returned: success
  type: str
  sample: plan-4be1c07a55d9e310-9f2a6c81d04b7e35-c1d8
  version_added: 0.2.0
handover:
  description: The step on the control-plane hosts for which the roll has paused. The roles use it.
  returned: if the option C(handover) is given and a step is needed
  type: dict
blockers:
  description: An error message for each precondition that failed. The list is empty on success.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._ansible.arguments import CheckedModule
from ..module_utils._ansible.boundary import run_module
from ..module_utils._ansible.connection import open_session
from ..module_utils._ansible.group_options import GROUP_OPTIONS, parse_group_request
from ..module_utils._ansible.review_options import parse_review_options
from ..module_utils._ansible.timeline_file import add_timeline
from ..module_utils._common.progress import Progress
from ..module_utils._instance_groups.commands.group_change import run_group_change
from ..module_utils._instance_groups.commands.review import record_precondition_error
from ..module_utils._instance_groups.discovery.request import InstanceGroupRequest


def main() -> None:
    module = CheckedModule(GROUP_OPTIONS, supports_check_mode=True)

    def run_operation(progress: Progress) -> dict[str, object]:
        review = parse_review_options(module)
        with record_precondition_error(progress, module.params["cluster"], review):
            request = InstanceGroupRequest(**parse_group_request(module))
        return run_group_change(open_session(module.params, progress), request, review)

    run_module(module, add_timeline(module, run_operation))


if __name__ == "__main__":
    main()
