#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: asg_rolling_update
short_description: Replace the outdated nodes of a Kubernetes cluster on AWS
version_added: 0.1.0
author: The nodeops.aws maintainers (!UNKNOWN)
description:
  - This module replaces each instance that differs from what its Auto Scaling group would launch. By default it
    launches a replacement first, drains the old Node through the Eviction API, and only then terminates the old
    instance.
  - The module keeps a journal and a Lease in the cluster, so you can resume an interrupted run from any host by running
    the same task again.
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
    description: The diff lists each node that is replaced, with the reason.
    support: full
options:
  instance_groups:
    description: The groups to roll, by kops name or Auto Scaling group name. The default, V(*), selects all groups of
      O(node_roles).
    type: list
    elements: str
  node_roles:
    description:
      - The roles whose groups are rolled. Bastions are replaced first and control-plane nodes next, one instance at a
        time and without surge.
      - This option is ignored when O(instance_groups) or O(instances) is given, and unless O(state=updated).
    type: list
    elements: str
    choices: [node, bastion, control-plane]
    default: [node]
  state:
    description:
      - With V(updated), the module replaces outdated instances.
      - With V(resumed), it finishes the unfinished changes that include one of O(instance_groups), with the options
        that they began with. An option that the task gives overrides the stored one. Commands, O(etcd) and the options
        that accept a loss of data are not stored, and apply only if the task gives them.
      - With V(aborted), it cleans up an unfinished change. It drains and terminates the surge instances, and leaves the
        launch definitions unchanged.
    type: str
    choices: [updated, resumed, aborted]
    default: updated
  state_store:
    description: The URL of the kops state store, from which the module reads each group's C(rollingUpdate) settings. It
      defaults to E(KOPS_STATE_STORE), and then to the store named in the control plane's user data.
    type: str
  max_surge:
    description:
      - The maximum number of extra instances at any time, as a number, a percentage or V(auto), which is the default.
        All groups of the run share this limit.
      - V(auto) launches as many replacements at once as the drains can use, within half of the free vCPU quota, half of
        the subnets' free addresses, and 100. If the quota cannot be read, it is 25% of the nodes, up to 10.
      - A group's C(rollingUpdate.maxSurge) in kops caps that group's share.
    type: raw
  max_concurrent_drains:
    description: The maximum number of nodes that are drained at once, however many replacements are Ready. A node that
      only waits for a load balancer to drain its connections does not count.
    type: int
    default: 10
  max_unavailable:
    description:
      - The maximum number of Ready, schedulable nodes that may be missing, as a number or a percentage. It defaults to
        V(0).
      - All groups of the run share this limit, which is counted from the nodes that were available when the run began.
      - Without surge, the module replaces a single node before it replaces several in parallel.
    type: raw
  instances:
    description: The instance ids or Node names to replace, whether or not they are outdated. No other instance is
      replaced. An empty list is an error.
    type: list
    elements: str
  replace_all:
    description: If true, the module replaces every instance, whether or not it is outdated.
    type: bool
    default: false
  max_nodes:
    description: The module cleans up and stops after it has replaced this many nodes, oldest first. Use it to roll in
      stages.
    type: int
  ready_timeout:
    description: The number of seconds to wait for one replacement Node, or one rescheduled pod, to become Ready.
    type: int
    default: 900
  drain_timeout:
    description: The number of seconds to wait for one drain, including load balancer connection draining and volume
      detachment.
    type: int
    default: 900
  gate_command:
    description:
      - A command that must exit with 0 before each drain starts. It is repeated until it does, and the run fails if it
        has not after O(ready_timeout). The progress shows its output.
      - Each command is a list of arguments, or a string that is split as a shell would split it. It runs without a
        shell on the host that runs the module, with E(NODEOPS_CLUSTER) set. Check mode runs no command.
    type: raw
    version_added: 0.2.0
  gate_alarms:
    description: The names of CloudWatch metric or composite alarms that must be in the state C(OK) before each drain
      starts. The run fails if one is in another state, or is unreadable, for O(ready_timeout).
    type: list
    elements: str
    version_added: 0.2.0
  pre_drain_command:
    description:
      - A command to run for each node after it is cordoned and before its first pod is evicted. If it fails, the node
        is uncordoned and the run fails. It may run again for the same node after an interruption.
      - Its environment has E(NODEOPS_NODE), E(NODEOPS_INSTANCE_ID), E(NODEOPS_GROUP), E(NODEOPS_ZONE) and
        E(NODEOPS_CLUSTER).
    type: raw
    version_added: 0.2.0
  post_drain_command:
    description: Like O(pre_drain_command), but it runs after the node is drained and before its instance is terminated.
    type: raw
    version_added: 0.2.0
  command_timeout:
    description: The number of seconds after which a gate or hook command is killed with its process group, and counts
      as failed. It defaults to 300.
    type: int
    version_added: 0.2.0
  soak_time:
    description: The number of seconds for which the first node's moved pods must stay Ready, and the gates open, before
      any other drain starts.
    type: int
    default: 0
    version_added: 0.2.0
  stop_at:
    description:
      - The time after which no drain starts. Drains in progress finish, the surge is removed, and the run succeeds with
        the remaining nodes in RV(outdated). If the time has already passed, the module starts no change.
      - It is a timestamp such as V(2027-03-06T04:00:00Z), or a time of day such as V(04:00+01:00), and needs a UTC
        offset. A time of day means its nearest occurrence, up to 12 hours before or after the start of the run.
        One that passed more than 6 hours ago is refused as ambiguous.
    type: raw
    version_added: 0.2.0
  max_node_age:
    description: A duration such as V(30d) or V(1d12h). An instance that is older at the start of the run counts as
      outdated. The units are C(w), C(d), C(h), C(m) and C(s).
    type: raw
    version_added: 0.2.0
  drain_ahead:
    description: If true, the module evicts pods from the next outdated node while its replacement boots, provided that
      they fit on up-to-date nodes. This is faster under a small O(max_surge), but leaves the last new nodes empty.
    type: bool
    default: false
  surge_pods:
    description:
      - If true, the module starts a replacement pod before it evicts a pod that its Deployment cannot spare. This needs
        permission to patch pods, and does not edit the Deployment.
      - If false, a Deployment with one replica is down until its pod has restarted.
    type: bool
    default: true
    version_added: 0.2.0
  evict_do_not_disrupt_pods:
    description: If true, the module evicts pods that have a do-not-disrupt annotation and never finish, within their
      disruption budgets. Annotated pods that run to completion are still left to finish.
    type: bool
    default: false
    version_added: 0.2.0
  allow_unhealthy_cluster:
    description: If true, the module drains nodes even while a C(system-cluster-critical) workload has no Ready pod, and
      evicts pods that their controller cannot currently replace. Use it for a rolling update that is the repair.
    type: bool
    default: false
    version_added: 0.2.0
  allow_unmanaged_pods:
    description: If true, the module evicts pods that no controller would recreate.
    type: bool
    default: false
  allow_local_volume_loss:
    description: If true, the module removes nodes that have node-local PersistentVolumes. The data on those volumes is
      lost.
    type: bool
    default: false
  allow_pending_pods:
    description: If true, the module evicts pods that cannot be scheduled on any remaining node.
    type: bool
    default: false
  allow_api_downtime:
    description: If true, the module replaces a control-plane instance even if the Kubernetes API will be unavailable
      until the replacement is running.
    type: bool
    default: false
  allow_etcd_data_loss:
    description:
      - If true, the module terminates control-plane instances even if etcd loses its quorum or the last copy of its
        data.
      - You do not need this option where the data is known to outlive the instance, as it does on kops's etcd volumes.
    type: bool
    default: false
  allow_unregistered_instances:
    description:
      - If true, the module terminates instances that have no Node, and therefore cannot be drained, one at a time in
        each group.
      - You do not need this option for an instance that this change launched, or for one that never joined while other
        instances of its group have Nodes.
    type: bool
    default: false
  terminate_on_failed_drain:
    description: If true, the module terminates an instance that still runs pods after O(drain_timeout), regardless of
      their PodDisruptionBudgets.
    type: bool
    default: false
  cloud_only:
    description: If true, the module terminates O(instances) one at a time without contacting Kubernetes, so it neither
      drains nor takes the Lease. Use it only when the cluster is down.
    type: bool
    default: false
  etcd:
    description:
      - The etcd clusters whose health the module checks before it terminates each control-plane instance. They must be
        reachable from the host that runs the module.
      - Without this option, the module infers etcd's health from the readiness of the API server and etcd pods.
    type: list
    elements: dict
    suboptions:
      endpoints:
        description: The client URLs of one etcd cluster.
        type: list
        elements: str
        required: true
      ca_cert:
        description: The path of the CA certificate that signed etcd's server certificates. It defaults to the system's
          CAs.
        type: path
      client_cert:
        description: The path of a client certificate. See M(nodeops.aws.etcd_info) for its requirements.
        type: path
      client_key:
        description: The path of the client certificate's private key, unless the certificate file contains it.
        type: path
      username:
        description: The name of an etcd user, if user authentication is enabled.
        type: str
      password:
        description: The password of that user.
        type: str
      request_timeout:
        description: The number of seconds to wait for one response. A member that takes longer counts as unhealthy.
        type: int
        default: 5
  handover:
    description: The roles set this option when they have C(control_plane_hosts). The module then pauses for each step
      that changes etcd's membership. Do not set it yourself.
    type: dict
  timeline_file:
    description: The path of a file to which the module writes the run's timeline as a single HTML page.
    type: path
"""

EXAMPLES = r"""
- name: Replace every outdated worker
  nodeops.aws.asg_rolling_update:
    cluster: prod.example.com

- name: Replace only two nodes of one group, as a canary
  nodeops.aws.asg_rolling_update:
    cluster: prod.example.com
    instance_groups: [nodes]
    max_nodes: 2

- name: Finish an interrupted change with its original options
  nodeops.aws.asg_rolling_update:
    cluster: prod.example.com
    state: resumed

- name: Abort an interrupted roll
  nodeops.aws.asg_rolling_update:
    cluster: prod.example.com
    state: aborted
"""

RETURN = r"""
replaced:
  description: The instances that were replaced or, in check mode, would be replaced.
  returned: unless a precondition fails
  type: list
  elements: dict
  contains:
    group:
      description: The name of the instance's group.
      type: str
    node:
      description: The name of the instance's Node, or null if it never joined the cluster.
      type: str
    instance:
      description: The EC2 instance id.
      type: str
    zone:
      description: The instance's availability zone.
      type: str
    reason:
      description: The reason for the replacement.
      type: str
    timings:
      description: The start and end of the C(boot), C(drain) and C(terminate) phases, in seconds since the run began.
      returned: in a real run
      type: dict
    blocked:
      description: The periods in which the replacement was blocked. Each has the cause in C(what), and C(start) and
        C(end) in seconds since the run began.
      returned: in a real run
      type: list
      elements: dict
removed:
  description: The instances that were terminated without a replacement, for example to rebalance zones. Each has the
    same keys as in RV(replaced).
  returned: unless a precondition fails
  type: list
  elements: dict
at_risk:
  description: The up-to-date instances of which the plan may also remove some, to balance zones or purchase options.
    Each has the keys C(group), C(node), C(instance), C(zone) and C(reason).
  returned: unless a precondition fails
  type: list
  elements: dict
  version_added: 0.2.0
unfinished:
  description: The instances whose drain had started or was blocked when the run stopped. Each has the same keys as in
    RV(replaced), and C(terminated), which is false.
  returned: when a run fails or is cancelled
  type: list
  elements: dict
  version_added: 0.2.0
outdated:
  description: The instances that are still outdated after the run. Each has the keys C(group), C(node), C(instance),
    C(zone) and C(reason).
  returned: unless a precondition fails
  type: list
  elements: dict
estimate:
  description: The limits that the run was planned with, and what it is expected to take. It is null if no worker is
    launched.
  returned: unless a precondition fails
  type: dict
  contains:
    max_surge:
      description: The maximum number of extra instances.
      type: int
    surge_limited_by:
      description: What set that number. It is V(max_surge) for an explicit value, and otherwise V(nodes),
        V(rolling_update), V(drain_rate), V(ceiling), V(vcpu_quota), V(unknown_quota) or V(subnet_addresses).
      type: str
    max_unavailable:
      description: The maximum number of missing nodes.
      type: int
    max_concurrent_drains:
      description: The maximum number of nodes that are drained at once.
      type: int
    duration_seconds:
      description: The duration of the run, if a node boots in 130 s and a pod starts in 10 s and stops in 20 s.
      type: int
    extra_instance_seconds:
      description: The total running time of the extra instances, under the same assumptions.
      type: int
impact:
  description: What the change does to workloads, as assessed before the first write. Each list has items with the keys
    C(name), such as V(Deployment default/web), and C(reason).
  returned: unless a precondition fails
  type: dict
  version_added: 0.2.0
  contains:
    surged:
      description: The workloads that get an extra pod before one is evicted.
      type: list
      elements: dict
    interrupted:
      description: The workloads that go down until their pod has restarted.
      type: list
      elements: dict
    awaited:
      description: The pods that are left to finish, such as those of Jobs that would not retry.
      type: list
      elements: dict
    data_loss:
      description: The pods that lose the data in C(emptyDir) or writable C(hostPath) volumes.
      type: list
      elements: dict
    unhealthy:
      description: The nodes and pods that are already unhealthy, and do not block the change.
      type: list
      elements: dict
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

from typing import Any

from ..module_utils._ansible.arguments import CheckedModule, expand_wildcard
from ..module_utils._ansible.boundary import run_module
from ..module_utils._ansible.connection import CLUSTER_OPTIONS, STATE_STORE_OPTION, open_session
from ..module_utils._ansible.field_options import normalize_string_list
from ..module_utils._ansible.review_options import parse_review_options
from ..module_utils._ansible.rollout_options import HANDOVER_OPTION, ROLLOUT_OPTIONS, parse_rollout_options
from ..module_utils._ansible.timeline_file import add_timeline
from ..module_utils._common.progress import Progress
from ..module_utils._instance_groups.commands.rolling_update import run_rolling_update
from ..module_utils._instance_groups.discovery.cluster_groups import ClusterGroups
lazy from ..module_utils._instance_groups.commands.resume import run_abort, run_resume

OPTIONS = {
    "instance_groups": {"type": "list", "elements": "str"},
    "node_roles": {
        "type": "list",
        "elements": "str",
        "choices": ["node", "bastion", "control-plane"],
        "default": ["node"],
    },
    "state": {"type": "str", "choices": ["updated", "resumed", "aborted"], "default": "updated"},
}


def main() -> None:
    module = CheckedModule(
        {**CLUSTER_OPTIONS, **STATE_STORE_OPTION, **ROLLOUT_OPTIONS, **HANDOVER_OPTION, **OPTIONS},
        supports_check_mode=True,
    )
    params = module.params

    def run_operation(progress: Progress) -> dict[str, Any]:
        names = expand_wildcard("instance_groups", normalize_string_list(params["instance_groups"]))
        cluster = ClusterGroups(open_session(params, progress), params["cluster"], params["state_store"])
        options, review = parse_rollout_options(params), parse_review_options(module)
        if params["state"] == "resumed":
            overrides = {name: value for name, value in vars(options).items() if name in module.provided_names}
            return run_resume(cluster, names, overrides, review)
        if params["state"] == "aborted":
            return run_abort(cluster, names, options, review)
        return run_rolling_update(cluster, names, params["node_roles"], options, review, abort=False)

    run_module(module, add_timeline(module, run_operation))


if __name__ == "__main__":
    main()
