#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: image_info
short_description: Resolve an image name or an SSM parameter to one image
version_added: 0.2.0
author: The nodeops.aws maintainers (!UNKNOWN)
description:
  - This module resolves an image as M(nodeops.aws.instance_group) does. Use it to give several clusters the same image,
    even if a newer one is published between their runs.
extends_documentation_fragment:
  - nodeops.aws.connection
  - nodeops.aws.connection.aws
attributes:
  check_mode:
    description: The module never writes, so it behaves the same in check mode.
    support: full
  diff_mode:
    description: The module changes nothing, so there is no diff.
    support: N/A
    details: This module only reads.
options:
  image:
    description: An image id, C(ssm:PARAMETER), C(OWNER/NAME), or the name of an image in your account. A name may
      contain wildcards, and selects the newest match.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Find the current Ubuntu image
  nodeops.aws.image_info:
    image: ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
  register: ubuntu
"""

RETURN = r"""
image_id:
  description: The id of the image, which is valid only in this region.
  returned: success
  type: str
reference:
  description: The image as C(OWNER/NAME), which also selects the owner's image of that name in any other region.
  returned: success
  type: str
name:
  description: The name of the image.
  returned: success
  type: str
architecture:
  description: The architecture of the image, such as V(x86_64) or V(arm64).
  returned: success
  type: str
created:
  description: The time at which the image was created, in ISO 8601 format.
  returned: success
  type: str
"""

from typing import Any

from ..module_utils._ansible.arguments import CheckedModule
from ..module_utils._ansible.boundary import run_module
from ..module_utils._ansible.connection import AWS_OPTIONS, open_session
from ..module_utils._aws.catalog import Catalog
from ..module_utils._common.progress import Progress


def main() -> None:
    module = CheckedModule({**AWS_OPTIONS, "image": {"type": "str", "required": True}}, supports_check_mode=True)

    def run_operation(progress: Progress) -> dict[str, Any]:
        image = Catalog(open_session(module.params, progress).aws).get_image(module.params["image"].strip())
        return {
            "changed": False,
            "image_id": image.id,
            "reference": f"{image.owner_id}/{image.name}",
            "name": image.name,
            "architecture": image.architecture,
            "created": image.created_at and image.created_at.isoformat(timespec="seconds"),
        }

    run_module(module, run_operation)


if __name__ == "__main__":
    main()
