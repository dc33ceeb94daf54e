#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: control_plane
short_description: Plan the control-plane migration, or run one of its steps in AWS
version_added: 0.1.0
author: The nodeops.aws maintainers (!UNKNOWN)
description:
  - The part of the C(nodeops.aws.migrate_to_multi_master) role that runs on the controller. Use the role, which runs
    the steps in a safe order.
  - The first step that writes acquires the control plane's lock. A background process renews it until V(finish),
    V(stop) or the end of the playbook.
extends_documentation_fragment:
  - nodeops.aws.connection
  - nodeops.aws.connection.aws
  - nodeops.aws.connection.kubernetes
  - nodeops.aws.connection.cluster
attributes:
  check_mode:
    description: The steps that only read or plan run, and V(delete_nodes) and V(prepare_replacement) preview.
    support: full
  diff_mode:
    description: V(plan) shows every step that is left.
    support: full
options:
  step:
    description: The step to run.
    type: str
    default: plan
    choices:
      locate: Find the host of each control-plane instance.
      verify: >-
        Fail unless O(reports) show that the first control-plane node has the cluster's data. A node that serves
        another cluster, while another host has the data, is first removed from the load balancers.
      health: Report the quorum of each etcd cluster, and each unhealthy member, from O(reports).
      plan: List the steps that are left, or all precondition errors.
      prepare: Record the cluster's identity, create the new groups at size 0, and write the state store.
      launch: Scale O(group), or else every pending group, to 1, and wait for the instances.
      admit: Wait for the node of O(group) to join, then attach it to the load balancers.
      finish: Write the existing nodes' files, and release the lock.
      plan_backup: Select the host to back up, unless a stored backup is current. Verify etcd-manager's backups.
      store_backup: Store the snapshots that O(saved) lists, and delete the backups beyond O(backup_keep).
      plan_recovery: List what a repair or a restore does before it joins nodes, or all precondition errors.
      isolate: Acquire the recovery's lock, and remove the hosts that lose their data from the load balancers.
      download_backup: Acquire the recovery's lock, and download the backup to restore into RV(directory).
      record_restore: Tag the groups with the new identity, and with the name of the restored backup.
      activate: Route API traffic to the host whose data the cluster continues with.
      release: Wait for the API, and release the recovery's lock.
      prepare_replacement: Before a rolling update, require healthy members, and tag the groups with the identity.
      check_replacement: Before an interrupted rolling update resumes, check O(backup_destination) and the permissions.
      delete_nodes: Delete the Nodes of terminated control-plane instances.
      fail: As V(stop), and also report how many etcd members O(reports) show as healthy.
      stop: Release the lock, and fail with O(cause) and the state of each node.
  zones:
    description: >-
      Three or five zones, one for each control-plane node, including the existing nodes. If it is omitted, no group is
      added.
    type: list
    elements: str
  group:
    description: For V(launch) and V(admit), the first of RV(pending).
    type: str
  instance:
    description: For V(admit), RV(instance). An instance that has replaced it since is not admitted.
    type: str
  state_store:
    description: As for M(nodeops.aws.instance_group).
    type: str
  subnets:
    description: Subnet names or ids for the new nodes, for zones with several eligible subnets.
    type: list
    elements: str
  node_labels:
    description: Labels that the new nodes get in addition to the first node's.
    type: dict
  user_data:
    description: User data for the new nodes of a cluster that kops does not manage.
    type: str
  allow_shared_zone:
    description: Allow control-plane nodes to share a zone.
    type: bool
    default: false
  allow_external_owner:
    description: Accept that Terraform manages this kops cluster's resources, and will not track the new ones.
    type: bool
    default: false
  api_is_routed:
    description: The control plane has no load balancer, and you route the API's address to new nodes yourself.
    type: bool
    default: false
  max_backup_age:
    description: The age in seconds above which etcd-manager's latest backup, or an automatic backup, is too old.
    type: int
    default: 3600
  backup_destination:
    description: >-
      C(s3://BUCKET/PREFIX), or the absolute path of a directory on the controller. The default is
      C(~/.local/state/nodeops/etcd-backups).
    type: str
  backup_keep:
    description: The number of backups to keep for each O(trigger).
    type: int
    default: 7
  backup_certificates:
    description: Include the cluster's certificates and private keys in a backup.
    type: bool
    default: false
  trigger:
    description: For the backup steps, whether a change of membership or the operator requested the backup.
    type: str
    choices: [automatic, manual]
    default: automatic
  saved:
    description: For V(store_backup), the result of the C(snapshot) step of M(nodeops.aws.control_plane_host).
    type: dict
  recovery:
    description: The settings of a repair or a restore, and after V(plan_recovery) its RV(plan).
    type: dict
  ready_timeout:
    description: Seconds for each wait.
    type: int
    default: 900
  etcd_facts:
    description: >-
      The result of the C(etcd_facts) step of M(nodeops.aws.control_plane_host) on the first node. Optional with
      etcd-manager.
    type: dict
  reports:
    description: By instance id, the result of the C(inspect) step of M(nodeops.aws.control_plane_host) on each host.
    type: dict
  inventory_group:
    description: The name of the inventory group of the control-plane hosts.
    type: str
  inventory:
    description: That group's hosts, each with its C(ansible_host).
    type: dict
  host_address:
    description: The address to return for an instance that O(inventory) does not list.
    type: str
    choices: [private_ip, public_ip, instance_id]
    default: private_ip
  cause:
    description: For V(stop), the error message.
    type: str
    default: The migration was stopped.
  log_file:
    description: A file to append events to, as JSON lines.
    type: path
  playbook:
    description: Set by the action plugin, so that the lock lasts as long as the playbook.
    type: dict
"""

EXAMPLES = r"""
- name: List the steps to three control-plane nodes on a kops cluster
  nodeops.aws.control_plane:
    cluster: prod.example.com
    zones: [us-east-1a, us-east-1b, us-east-1c]
"""

RETURN = r"""
provisioner:
  description: How etcd is run. One of V(etcd-manager), V(kubeadm) and V(static-pods).
  returned: for V(plan)
  type: str
steps:
  description: The steps that are left, in order.
  returned: for V(plan)
  type: list
  elements: str
summary:
  description: The provisioner and the steps, as text.
  returned: for V(plan)
  type: str
control_plane_nodes:
  description: The C(group) and C(zone) of each control-plane node after the migration.
  returned: for V(plan)
  type: list
  elements: dict
etcd:
  description: The C(name), C(voters), C(healthy_voters) and C(margin) of each etcd cluster.
  returned: for V(health)
  type: list
  elements: dict
pending:
  description: The groups whose nodes have yet to join.
  returned: for V(plan) and V(finish)
  type: list
  elements: str
snapshot:
  description: Whether the plan includes a snapshot.
  returned: for V(plan)
  type: bool
backup:
  description: The content of the backup's metadata file, and its C(url).
  returned: for V(store_backup), and for V(plan_backup) if a stored backup is current
  type: dict
needs_snapshot:
  description: Whether the host of RV(instance) must save snapshots for V(store_backup).
  returned: for the backup steps
  type: bool
keeps_host_copy:
  description: Whether that host keeps its copy, because the default directory may not outlive the run.
  returned: for V(plan_backup), if a backup is needed
  type: bool
plan:
  description: The instances and the identity that the later steps of a recovery act on.
  returned: for V(plan_recovery)
  type: dict
directory:
  description: The temporary directory that contains the backup's files.
  returned: for V(download_backup)
  type: str
actions:
  description: By stage, each C(instance) with its C(action) for M(nodeops.aws.control_plane_host).
  returned: for V(plan_recovery)
  type: dict
preview:
  description: Whether this is check mode.
  returned: for V(plan)
  type: bool
outdated:
  description: The C(group), C(instance) and C(reasons) of each node that needs replacing afterwards.
  returned: for V(plan) and V(finish)
  type: list
  elements: dict
host:
  description: The instance's inventory C(name), whether it is C(listed), and otherwise its C(address).
  returned: for V(locate) and V(launch)
  type: dict
instance:
  description: The id of the group's instance.
  returned: for V(launch)
  type: str
nodes:
  description: The C(group), C(instance), C(host) and C(replacements) of each pending node.
  returned: for V(launch) without O(group)
  type: list
  elements: dict
tokens:
  description: Tokens without permissions, which each new API server must accept. They are masked in the output.
  returned: for V(launch) without O(group)
  type: dict
joining:
  description: Whether a new node has launched and is not admitted yet.
  returned: for V(locate)
  type: bool
addresses:
  description: The addresses of all control-plane instances, if a launched node has not joined.
  returned: for V(locate)
  type: list
  elements: str
hosts:
  description: RV(host), and the same for each joined node. For V(locate), every host, with its C(instance).
  returned: for V(locate) and V(launch)
  type: list
  elements: dict
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.secrets import register_secrets

from ..module_utils._ansible.boundary import run_module
from ..module_utils._ansible.connection import ConnectionModule, open_session
from ..module_utils._ansible.migration_options import MIGRATION_OPTIONS, RECOVERY_STEPS, parse_migration_request
from ..module_utils._common.progress import Progress
from ..module_utils._control_plane import phases
from ..module_utils._control_plane.api_outage import retry_during_join_outage
from ..module_utils._control_plane.backups.metadata import Trigger
from ..module_utils._control_plane.backups.phases import run_plan_backup_phase, run_store_backup_phase
from ..module_utils._control_plane.lease_renewer import LeaseRenewer
from ..module_utils._control_plane.migration import Migration
from ..module_utils._control_plane.recovery.phases import Recovery, run_recovery_step
from ..module_utils._control_plane.verification import require_identity


def run_step(module: AnsibleModule, progress: Progress) -> dict[str, Any]:
    params, step = module.params, module.params["step"]
    request, session = parse_migration_request(params), open_session(params, progress)
    if step in RECOVERY_STEPS:
        recovery = Recovery(
            Migration(session, request),
            params["recovery"] or {},
            params["playbook"] or {},
            lambda: open_session(params, Progress()),
        )
        return run_recovery_step(recovery, step, params["cause"], is_preview=module.check_mode)
    if step == "locate":
        return phases.run_locate_phase(Migration(session, request))
    if step == "health":
        return phases.run_health_phase(Migration(session, request))
    if step == "verify":
        require_identity(Migration(session, request), isolate=not module.check_mode)
        return {"changed": False}
    if step == "plan":
        plan = retry_during_join_outage(session, request, lambda: phases.run_plan_phase(Migration(session, request)))
        diff = {"diff": {"prepared": plan["summary"]}} if plan["changed"] else {}
        return plan | diff | {"preview": module.check_mode}
    if step == "plan_backup":
        plan = run_plan_backup_phase(
            Migration(session, request), Trigger(params["trigger"]), is_preview=module.check_mode
        )
        return plan | ({"diff": {"prepared": plan["summary"]}} if plan["changed"] else {})
    if module.check_mode:
        return {"skipped": True, "msg": "Only locate, verify, plan and plan_backup run in check mode."}
    if step == "store_backup":
        trigger = Trigger(params["trigger"])
        return run_store_backup_phase(Migration(session, request), trigger, params["instance"], params["saved"])
    renewer = LeaseRenewer(session, **params["playbook"] or {})
    if step == "stop":
        reverted = phases.clean_up_and_release(Migration(session, request), renewer)
        raise phases.build_migration_error(
            Migration(session, request), params["cause"], reports_health=request.reports is not None, reverted=reverted
        )
    retry_during_join_outage(session, request, lambda: renewer.acquire_lease(lambda: open_session(params, Progress())))
    migration = Migration(session, request)
    if step == "finish":
        result = phases.run_finish_phase(migration)
        renewer.release_lease()
        return result
    if step == "prepare":
        return phases.run_prepare_phase(migration)
    if step == "launch" and not params["group"]:
        result = phases.run_launch_all_phase(migration)
        register_secrets(result["tokens"].values())
        return result
    if step == "launch":
        return phases.run_launch_phase(migration, params["group"])
    return phases.run_admit_phase(migration, params["group"], params["instance"])


def main() -> None:
    required_if = [
        ("step", "verify", ["reports"]),
        ("step", "health", ["reports"]),
        ("step", "store_backup", ["instance", "saved"]),
        *(
            ("step", step, ["recovery"])
            for step in ("plan_recovery", "download_backup", "isolate", "record_restore", "activate")
        ),
        ("step", "admit", ["group", "instance"]),
    ]
    module = ConnectionModule(MIGRATION_OPTIONS, supports_check_mode=True, required_if=required_if)
    run_module(module, lambda progress: run_step(module, progress))


if __name__ == "__main__":
    main()
