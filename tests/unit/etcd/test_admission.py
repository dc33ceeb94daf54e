"""Which instance of a new control-plane group may be registered with the API's load balancer."""

from types import SimpleNamespace

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._aws.model import Role
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import PreconditionError
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.member_placement import MemberPlacement
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.nodes import ControlPlaneNode
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.phases import run_admit_phase

from tests.unit.rollout.builders import build_group, build_instance


@pytest.mark.parametrize("ids", [("i-joined", "i-other"), ("i-other", "i-joined")])
def test_group_with_a_second_instance_is_not_admitted(ids):
    node = ControlPlaneNode(
        MemberPlacement("control-plane-b", "a"), build_group(*map(build_instance, ids), role=Role.CONTROL_PLANE)
    )
    migration = SimpleNamespace(state=SimpleNamespace(pending_nodes=[node]))
    with pytest.raises(PreconditionError, match="control-plane-b has i-other in addition to i-joined"):
        run_admit_phase(migration, "control-plane-b", "i-joined")
