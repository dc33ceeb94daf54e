#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: etcd_member
short_description: Add, promote, repair or remove an etcd member without losing quorum
version_added: 0.1.0
author: The nodeops.aws maintainers (!UNKNOWN)
description:
  - A new member is always a learner first, so one that never starts does not affect quorum.
  - A change that would lose quorum is rejected. Only voters that are healthy and caught up count.
  - A leader transfers leadership before it is removed.
  - The module changes the member list. It does not start or stop etcd.
  - Do not add members to a cluster that etcd-manager (kops) or C(kubeadm join) manages. Those add their own.
extends_documentation_fragment:
  - nodeops.aws.etcd
attributes:
  check_mode:
    description: Plans and validates as a real run would, and saves no snapshot.
    support: full
  diff_mode:
    description: Shows membership and quorum before and after.
    support: full
options:
  name:
    description: The member's name, as in etcd's C(--name).
    type: str
  peer_urls:
    description:
      - The member's peer URLs. Needed to add a member, and to find one that has never started.
      - If the voter called O(name) has other peer URLs, they are updated.
    type: list
    elements: str
  state:
    description:
      - V(learner) adds a learner and returns at once. A member that already votes stays a voter.
      - V(voter) adds a learner if needed, waits for it to catch up, promotes it and confirms that it is healthy.
        V(present) means the same.
      - V(absent) removes the member.
    type: str
    choices: [learner, voter, present, absent]
    default: voter
  replace:
    description:
      - If the member does not answer, remove it and add a learner to replace it. Its old data is then unusable.
      - A member that answers is never replaced.
    type: bool
    default: false
  wait_timeout:
    description: Seconds to wait for the whole change.
    type: int
    default: 300
  snapshot:
    description:
      - A file to save a snapshot to before a change, with mode 0600. It is checked against its digest, and replaces
        an older file only then.
      - A run that changes nothing saves none.
    type: path
"""

EXAMPLES = r"""
- name: Add the new member as a learner
  nodeops.aws.etcd_member:
    endpoints: [http://10.0.1.5:2379]
    name: b
    peer_urls: [http://10.0.2.5:2380]
    state: learner
    snapshot: /var/backups/etcd-before-b.db
  register: joining

# Start etcd on b with --initial-cluster={{ joining.initial_cluster }} --initial-cluster-state=existing

- name: Promote it once it has caught up
  nodeops.aws.etcd_member:
    endpoints: [http://10.0.1.5:2379]
    name: b
    peer_urls: [http://10.0.2.5:2380]
    state: voter

- name: Remove a member, even the leader
  nodeops.aws.etcd_member:
    endpoints: [http://10.0.1.5:2379, http://10.0.2.5:2379]
    name: a
    state: absent
"""

RETURN = r"""
steps:
  description: What was done, or in check mode what would be.
  returned: success
  type: list
  elements: str
members:
  description: The members afterwards, as M(nodeops.aws.etcd_info) returns them. Its other values are returned too.
  returned: success
  type: list
  elements: dict
initial_cluster:
  description: The value for the member's C(--initial-cluster).
  returned: success
  type: str
  sample: a=http://10.0.1.5:2380,b=http://10.0.2.5:2380
initial_cluster_state:
  description: The value for its C(--initial-cluster-state), which is always V(existing).
  returned: success
  type: str
snapshot:
  description: The C(path), C(size) and C(sha256) of the saved file.
  returned: when a snapshot was saved
  type: dict
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.boundary import run_module
from ..module_utils._common.errors import PreconditionError
from ..module_utils._common.progress import Progress
from ..module_utils._etcd.connection import ETCD_CONNECTION_OPTIONS, EtcdConnection
from ..module_utils._etcd.gateway import EtcdGateway
from ..module_utils._etcd.membership import MembershipReconciler, probe_and_plan_membership
from ..module_utils._etcd.observe import observe_cluster
from ..module_utils._etcd.plan import DesiredMember
from ..module_utils._etcd.snapshot import save_snapshot, validate_snapshot_path

OPTIONS: dict[str, Any] = {
    **ETCD_CONNECTION_OPTIONS,
    "name": {"type": "str"},
    "peer_urls": {"type": "list", "elements": "str"},
    "state": {"type": "str", "choices": ["learner", "voter", "present", "absent"], "default": "voter"},
    "replace": {"type": "bool", "default": False},
    "wait_timeout": {"type": "int", "default": 300},
    "snapshot": {"type": "path"},
}


def change_member(module: AnsibleModule, progress: Progress) -> dict[str, Any]:
    desired, snapshot = DesiredMember.from_options(module.params), module.params["snapshot"]
    gateway = EtcdGateway(EtcdConnection.from_options(module.params))
    before = observe_cluster(gateway)
    path_errors = validate_snapshot_path(snapshot) if snapshot else []
    try:
        plan = probe_and_plan_membership(gateway, before, desired)
    except PreconditionError as error:
        raise PreconditionError(*error.errors, *path_errors, **before.describe()) from None
    if path_errors:
        raise PreconditionError(*path_errors)
    result: dict[str, Any] = {"changed": bool(plan.steps), "steps": [str(step) for step in plan.steps]}
    after = plan.resulting_cluster
    if not module.check_mode:
        if plan.steps and snapshot:
            result["snapshot"] = save_snapshot(gateway, before, snapshot)
        after = MembershipReconciler(gateway, plan.desired, before, progress).reconcile_member(
            module.params["wait_timeout"]
        )
    return {
        **result,
        **after.describe(),
        "initial_cluster": after.format_initial_cluster(desired.name, plan.desired.peer_urls),
        "initial_cluster_state": "existing",
        "diff": {"before": before.format_summary(), "after": (after if plan.steps else before).format_summary()},
    }


def main() -> None:
    module = AnsibleModule(OPTIONS, supports_check_mode=True)
    run_module(module, lambda progress: change_member(module, progress))


if __name__ == "__main__":
    main()
