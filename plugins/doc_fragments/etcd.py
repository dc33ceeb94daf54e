# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  endpoints:
    description:
      - The client URLs of one etcd cluster. One voting member is enough, because the module contacts the others at
        their advertised client URLs.
      - The task fails if the endpoints belong to different clusters.
    type: list
    elements: str
    required: true
  ca_cert:
    description: The path of the CA certificate that signed etcd's server certificates. It defaults to the system's CAs.
    type: path
  client_cert:
    description:
      - The path of a client certificate.
      - If user authentication is enabled, etcd's gateway accepts only a certificate that has no common name.
    type: path
  client_key:
    description: The path of the private key of O(client_cert), unless that file contains it.
    type: path
  username:
    description: The name of an etcd user, if user authentication is enabled. Membership changes and snapshots require
      the C(root) role.
    type: str
  password:
    description: The password of O(username).
    type: str
  request_timeout:
    description: The number of seconds to wait for one response. A member that takes longer counts as unhealthy.
    type: int
    default: 5
requirements:
  - Python 3.9 or later
  - etcd 3.4 or later, with its JSON gateway enabled (the default)
notes:
  - Run this module on a control-plane host that can reach every member's client port. All paths refer to that host.
"""
