#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: control_plane_host
short_description: Run one step of the control-plane migration on a control-plane host
version_added: 0.1.0
author: The nodeops.aws maintainers (!UNKNOWN)
description:
  - The part of the C(nodeops.aws.migrate_to_multi_master) role that runs on control-plane hosts. Use the role, which
    runs the steps in a safe order and holds the lock.
requirements:
  - Python 3.9 or later, with PyYAML (a dependency of cloud-init)
attributes:
  check_mode:
    description: Runs the read-only steps.
    details: V(inspect), V(inspect_data) and V(etcd_facts) run. M(nodeops.aws.control_plane) previews the others.
    support: partial
  diff_mode:
    description: M(nodeops.aws.control_plane) shows the whole migration.
    support: none
options:
  step:
    description: The step to run.
    type: str
    required: true
    choices:
      inspect: On any control-plane node, report the cluster identity of its data and the health of its own members.
      inspect_data: As V(inspect), and also read the data of the members that do not respond.
      recover: Run O(action).
      etcd_facts: On a joined node, report the provisioner, the members, and any error that prevents adding one.
      snapshot: On a joined node, save a verified snapshot of each etcd cluster, and fetch it to the controller.
      remove_orphaned_members: On a joined node, remove the members that O(etcd) lists as C(orphaned_members).
      confirm: On any node, wait until its own members are healthy in the clusters of O(etcd), among O(voters) voters.
      prepare: On a new node, wait for its manifests, stop its API server, and compare that with O(api_server).
      join_etcd: On a new node, archive each etcd's data, restart it as a learner, and promote it.
      prepare_kubeadm: On a new node, wait for kubeadm, and archive any cluster that its user data created.
      join_credentials: On a joined node, have kubeadm create credentials for one join.
      join: On a new node, run C(kubeadm join --control-plane).
      start_api_server: On a new node, confirm that each member is a healthy voter, then start and check the API server.
  etcd:
    description: The etcd clusters to act on, from the result of V(etcd_facts).
    type: list
    elements: dict
  joining:
    description: For V(etcd_facts), a node is joining, so wait until every voter has started.
    type: bool
    default: false
  addresses:
    description: >-
      For V(etcd_facts), the addresses of all control-plane instances. An unresponsive member at any other address is
      listed in C(orphaned_members).
    type: list
    elements: str
    default: []
  api_server:
    description: The settings that a new API server must have, from the result of V(etcd_facts).
    type: dict
  ignored_api_server_flags:
    description: The flags, with the files that they name, in which a new API server may differ from O(api_server).
    type: list
    elements: str
    default: []
  replacements:
    description: For a new node, its own value for each address, name, id and zone of the first node.
    type: dict
    default: {}
  tokens:
    description: For V(start_api_server), the tokens that the new API server must accept.
    type: dict
  voters:
    description: For V(confirm), the number to wait for.
    type: int
    default: 1
  etcd_options:
    description: Replaces the credentials that are otherwise taken from the API server's manifest.
    type: dict
    default: {}
    suboptions:
      ca_cert: {description: As for M(nodeops.aws.etcd_member)., type: path}
      client_cert: {description: As for M(nodeops.aws.etcd_member)., type: path}
      client_key: {description: As for M(nodeops.aws.etcd_member)., type: path}
      username: {description: As for M(nodeops.aws.etcd_member)., type: str}
      password: {description: As for M(nodeops.aws.etcd_member)., type: str}
      request_timeout: {description: As for M(nodeops.aws.etcd_member)., type: int, default: 5}
  root:
    description: Where the host's file system is mounted, if Ansible connects to a container on it.
    type: path
    default: /
  manifest_dir:
    description: The kubelet's static pod directory.
    type: str
    default: /etc/kubernetes/manifests
  snapshot_dir:
    description: Where V(snapshot) saves its files until they are fetched.
    type: str
    default: /var/lib/nodeops
  certificates:
    description: For V(snapshot), also archive the certificates and private keys.
    type: bool
    default: false
  keep_host_copy:
    description: For V(snapshot), leave the files in O(snapshot_dir) until the next snapshot.
    type: bool
    default: false
  reader_uid:
    description: Set by the action plugin to the user that fetches the files of V(snapshot).
    type: int
  restart_kubelet:
    description: The command that restarts the kubelet, as a list of arguments.
    type: list
    elements: str
    default: [systemctl, restart, kubelet]
  kubeadm:
    description: The kubeadm program.
    type: str
    default: kubeadm
  kubeadm_join_args:
    description: More arguments for C(kubeadm join).
    type: list
    elements: str
    default: []
  join_credentials:
    description: For V(join), the result of V(join_credentials).
    type: dict
  etcdutl:
    description: The program that restores a snapshot. The default is C(etcdutl) if it is installed, or else C(etcdctl).
    type: str
  action:
    description: For V(recover), one of the C(actions) that M(nodeops.aws.control_plane) returns.
    type: dict
  timeout:
    description: Seconds for each wait or command.
    type: int
    default: 900
"""

EXAMPLES = r"""
- name: Gather the etcd facts of this control-plane node
  nodeops.aws.control_plane_host:
    step: etcd_facts
  become: true
"""

RETURN = r"""
report:
  description: The C(provisioner), and this host's own member of each C(etcd) cluster, by the cluster's name.
  returned: for V(inspect) and V(inspect_data)
  type: dict
etcd_facts:
  description: The C(provisioner), each C(etcd) cluster with its members, and any C(errors).
  returned: for V(etcd_facts)
  type: dict
saved:
  description: The saved files with their checksums, the cluster's identity, and the C(local_directory) that has them.
  returned: for V(snapshot)
  type: dict
join_credentials:
  description: A bootstrap token, a certificate key, and the settings that a new node copies. Set C(no_log) on the task.
  returned: for V(join_credentials)
  type: dict
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.boundary import run_module
from ..module_utils._common.errors import NodeopsError
from ..module_utils._common.progress import Progress
from ..module_utils._common.waiting import lock_host, wait_until
from ..module_utils._etcd.connection import ETCD_CONNECTION_OPTIONS
from ..module_utils._host import kubeadm
from ..module_utils._host.data_inspection import HostTools, inspect_host_data
from ..module_utils._host.etcd_facts import (
    gather_etcd_facts,
    probe_local_members,
    probe_stable_etcd_facts,
)
from ..module_utils._host.host import ControlPlaneHost
from ..module_utils._host.inspection import inspect_host
from ..module_utils._host.joining import JoiningHost, SourceHost
from ..module_utils._host.member_recovery import RecoveringHost
from ..module_utils._host.orphaned_members import remove_orphaned_members
from ..module_utils._host.recovery_actions import run_action
from ..module_utils._host.snapshots import save_backup_files

REQUIRED_OPTIONS_BY_STEP = {
    "inspect": [],
    "inspect_data": [],
    "recover": ["action"],
    "etcd_facts": [],
    "snapshot": ["reader_uid"],
    "remove_orphaned_members": ["etcd"],
    "confirm": ["etcd"],
    "prepare": ["etcd"],
    "join_etcd": ["etcd"],
    "prepare_kubeadm": ["etcd"],
    "join_credentials": [],
    "join": ["join_credentials"],
    "start_api_server": ["etcd"],
}
CREDENTIAL_OPTIONS = {name: option for name, option in ETCD_CONNECTION_OPTIONS.items() if name != "endpoints"}
OPTIONS: dict[str, Any] = {
    "step": {"type": "str", "required": True, "choices": list(REQUIRED_OPTIONS_BY_STEP)},
    "etcd": {"type": "list", "elements": "dict"},
    "joining": {"type": "bool", "default": False},
    "addresses": {"type": "list", "elements": "str", "default": []},
    "api_server": {"type": "dict"},
    "ignored_api_server_flags": {"type": "list", "elements": "str", "default": []},
    "replacements": {"type": "dict", "default": {}},
    "tokens": {"type": "dict", "no_log": True},
    "voters": {"type": "int", "default": 1},
    "etcd_options": {"type": "dict", "default": {}, "options": CREDENTIAL_OPTIONS},
    "root": {"type": "path", "default": "/"},
    "manifest_dir": {"type": "str", "default": "/etc/kubernetes/manifests"},
    "snapshot_dir": {"type": "str", "default": "/var/lib/nodeops"},
    "certificates": {"type": "bool", "default": False},
    "keep_host_copy": {"type": "bool", "default": False},
    "reader_uid": {"type": "int"},
    "restart_kubelet": {"type": "list", "elements": "str", "default": ["systemctl", "restart", "kubelet"]},
    "kubeadm": {"type": "str", "default": "kubeadm"},
    "kubeadm_join_args": {"type": "list", "elements": "str", "default": []},
    "join_credentials": {"type": "dict", "no_log": True},
    "etcdutl": {"type": "str"},
    "action": {"type": "dict"},
    "timeout": {"type": "int", "default": 900},
}


def run_step(params: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
    step, clusters, timeout = params["step"], params["etcd"], params["timeout"]
    host = ControlPlaneHost(Path(params["root"]), params["manifest_dir"], params["etcd_options"])
    joining_host = JoiningHost(host, progress, timeout)
    if step == "inspect_data":
        return {"changed": False, "report": inspect_host_data(host, HostTools.from_options(host, params))}
    if step == "recover":
        with lock_host(host.root, progress, timeout):
            recovering_host = RecoveringHost(host, progress, timeout, HostTools.from_options(host, params))
            return run_action(recovering_host, params["action"])
    if step == "inspect":
        return {"changed": False, "report": inspect_host(host)}
    if step == "etcd_facts" and params["joining"]:
        facts = wait_until(lambda: probe_stable_etcd_facts(host, params["addresses"]), progress, timeout)
        return {"changed": False, "etcd_facts": facts}
    if step == "etcd_facts":
        return {"changed": False, "etcd_facts": gather_etcd_facts(host, params["addresses"])}
    if step == "remove_orphaned_members":
        return {"changed": remove_orphaned_members(host, clusters, progress, timeout)}
    if step == "snapshot":
        with lock_host(host.root, progress, timeout):
            saved = save_backup_files(
                host,
                params["snapshot_dir"],
                includes_certificates=params["certificates"],
                reader_uid=params["reader_uid"],
            )
        return {"changed": True, "saved": saved}
    if step == "confirm":
        wait_until(lambda: probe_local_members(host, clusters, params["voters"]), progress, timeout)
        return {"changed": False}
    source = SourceHost(
        params["api_server"], params["replacements"], params["ignored_api_server_flags"], params["tokens"]
    )
    if step == "prepare":
        return {"changed": joining_host.prepare_join(clusters, source)}
    if step == "join_etcd":
        return {"changed": joining_host.join_etcd(clusters)}
    if step == "prepare_kubeadm":
        wait_until(lambda: kubeadm.probe_bootstrap(host, params["kubeadm"]), progress, timeout)
        with lock_host(host.root, progress, timeout):
            return {"changed": kubeadm.archive_foreign_cluster(host, clusters[0], progress, timeout)}
    if step == "join_credentials":
        return {"changed": True, "join_credentials": kubeadm.create_join_credentials(host, params["kubeadm"], timeout)}
    restart_kubelet = partial(kubeadm.run_command, params["restart_kubelet"], timeout)
    if step == "join":
        program, credentials, arguments = params["kubeadm"], params["join_credentials"], params["kubeadm_join_args"]
        with lock_host(host.root, progress, timeout):
            return {
                "changed": kubeadm.join_control_plane(
                    host, program, credentials, source.replacements, arguments, restart_kubelet, timeout
                )
            }
    return {"changed": joining_host.start_api_server(clusters, source, restart_kubelet)}


def run_step_translating_os_errors(params: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
    try:
        return run_step(params, progress)
    except OSError as error:
        raise NodeopsError(f"Cannot access a file on this host: {error}. Correct it, then run again.") from error


def main() -> None:
    required_if = [("step", step, required_options) for step, required_options in REQUIRED_OPTIONS_BY_STEP.items()]
    module = AnsibleModule(OPTIONS, supports_check_mode=True, required_if=required_if)
    if module.check_mode and module.params["step"] not in ("inspect", "inspect_data", "etcd_facts"):
        module.exit_json(skipped=True, msg="Only the inspect, inspect_data and etcd_facts steps run in check mode.")
    run_module(module, lambda progress: run_step_translating_os_errors(module.params, progress))


if __name__ == "__main__":
    main()
