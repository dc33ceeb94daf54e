#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: etcd_info
short_description: Report the members, health and quorum of an etcd cluster
version_added: 0.1.0
author: The nodeops.aws maintainers (!UNKNOWN)
description:
  - Queries each member directly. A voter is healthy when it answers a linearizable read, which proves that it has
    caught up with a quorum. A learner is healthy when it is within 200 entries of the leader.
  - A cluster that has lost quorum is reported, with a negative RV(margin). The task fails only if no voter answers.
extends_documentation_fragment:
  - nodeops.aws.etcd
attributes:
  check_mode:
    description: Changes nothing in any mode.
    support: full
  diff_mode:
    description: There is no change to show.
    support: none
"""

EXAMPLES = r"""
- name: Fail unless etcd tolerates the loss of a voter
  nodeops.aws.etcd_info:
    endpoints: [https://127.0.0.1:2379]
    ca_cert: /etc/kubernetes/pki/etcd/ca.crt
    client_cert: /etc/kubernetes/pki/apiserver-etcd-client.crt
    client_key: /etc/kubernetes/pki/apiserver-etcd-client.key
  register: etcd
  failed_when: etcd is failed or etcd.margin < 1
"""

RETURN = r"""
cluster_id:
  description: The cluster's id, in hexadecimal.
  returned: success
  type: str
members:
  description: Voters and learners.
  returned: success
  type: list
  elements: dict
  contains:
    id: {description: The member's id in hexadecimal., type: str}
    name: {description: Empty until the member has run., type: str}
    peer_urls: {description: Where other members reach it., type: list, elements: str}
    client_urls: {description: Where clients reach it., type: list, elements: str}
    role: {description: V(voter) or V(learner)., type: str}
    leader: {description: Whether it is the leader., type: bool}
    started: {description: Whether it has ever run., type: bool}
    healthy: {description: Whether it answers and has caught up., type: bool}
    problem: {description: Why it is not healthy., type: str}
    version: {description: Its etcd version., type: str}
voters:
  description: The number of voters.
  returned: success
  type: int
healthy_voters:
  description: The number of voters that are healthy and caught up.
  returned: success
  type: int
quorum:
  description: The number of voters that a write needs.
  returned: success
  type: int
margin:
  description: How many more voters may fail.
  returned: success
  type: int
initial_cluster:
  description: The value for etcd's C(--initial-cluster).
  returned: success
  type: str
"""

from collections.abc import Mapping
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.boundary import run_module
from ..module_utils._etcd.connection import ETCD_CONNECTION_OPTIONS
from ..module_utils._etcd.observe import read_cluster


def describe_cluster(params: Mapping[str, Any]) -> dict[str, Any]:
    return {"changed": False, **read_cluster(params).describe()}


def main() -> None:
    module = AnsibleModule(ETCD_CONNECTION_OPTIONS, supports_check_mode=True)
    run_module(module, lambda _: describe_cluster(module.params))


if __name__ == "__main__":
    main()
