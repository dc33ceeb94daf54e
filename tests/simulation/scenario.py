"""The initial state of one simulated roll, and the failures that are injected into it."""

from dataclasses import dataclass

from hypothesis import strategies as st

from .stale_journals import INTERVENTIONS


@dataclass(frozen=True)
class Scenario:
    seed: int = 0
    sizes: tuple = (6,)  # one for each group
    zones: int = 3
    change: str = "image"  # or "one node", "replace all", "shrink", "image and shrink", "rezone", "abort"
    has_broken_image: bool = False  # instances of the new image never join
    surge: int | str = 1  # or "auto"
    concurrent_drains: int = 10
    quota: int | None = None  # how many instances AWS will run beyond the groups' own capacity
    unavailable: int = 0
    pods_per_node: int = 2
    replicas: int = 5  # of each Deployment, roughly
    budgets: tuple = ("maxUnavailable",)  # given to the Deployments in turn; see SimulatedDeployment
    deployment_changes: int = 0  # rollouts and changes of the replica count
    drain_ahead: bool = False
    boot_seconds: tuple = (3, 9)  # the bounds of a uniform distribution
    not_ready_seconds: float = 0  # from a new Node's registration until it is Ready
    pod_start_seconds: tuple = (0.5, 2)
    pod_stop_seconds: tuple = (0.5, 3)
    ready_timeout: int | None = None
    drain_timeout: int = 900
    crashes: int = 0
    lost_responses: float = 0
    stale_reads: float = 0
    throttling: float = 0
    reclaims: int = 0
    autoscaler_moves: int = 0
    deleted_nodes: float = 0  # the share of Nodes that are deleted at one moment, while their instances and pods run
    frozen_cache: str = ""  # "reported" after the watch's timeout, or "silent"
    intervention: str = ""  # what an operator does to a surged group after a crash: one of INTERVENTIONS
    has_commands: bool = False  # a gate and both hooks
    soak_time: int = 0
    window: float = 0  # the seconds until stop_at of a first run, after which a run without it finishes the change

    def get_surge_limit(self, node_count):
        """With auto: one for each node, and fewer than one for each zone of a group, which a change may add to."""
        return min(100, node_count + len(self.sizes) * self.zones) if self.surge == "auto" else self.surge


@st.composite
def generate_scenarios(draw, max_nodes):
    groups = draw(st.integers(1, 3))
    nodes = draw(st.integers(max(1, max_nodes // 4) if max_nodes > 20 else 1, max_nodes))
    surge = draw(st.integers(0 if nodes > 5 else 1, 4))  # A few nodes have no capacity for each other's pods.
    surge *= max(1, nodes // 40)
    shares = st.sampled_from([0, 0.1, 0.3])
    return Scenario(
        seed=draw(st.integers(0, 2**32)),
        sizes=tuple(size for index in range(groups) if (size := (nodes + index) // groups)),
        zones=draw(st.integers(1, 4)),
        change=draw(
            st.sampled_from(["image", "one node", "replace all", "shrink", "image and shrink", "rezone", "abort"])
        ),
        surge="auto" if surge and draw(st.booleans()) else surge,
        concurrent_drains=draw(st.sampled_from([10, 10, 1, 3])) * max(1, nodes // 100),
        unavailable=draw(st.integers(0 if surge else 1, 2 if nodes > 5 else 0)) * max(1, nodes // 40),
        pods_per_node=draw(st.integers(0, 3 if nodes < 100 else 1)),
        replicas=draw(st.sampled_from([5, 5, 2, 1])),
        budgets=draw(st.sampled_from([("maxUnavailable",), (None,), (None, "minAvailable", "maxUnavailable")])),
        deployment_changes=draw(st.sampled_from([0, 0, 1, 4])),
        drain_ahead=draw(st.booleans()),
        quota=draw(st.sampled_from([None, None, None, 2, 5])),
        crashes=draw(st.integers(0, 6)),
        lost_responses=draw(shares),
        stale_reads=draw(shares),
        throttling=draw(shares),
        reclaims=draw(st.integers(0, 3)),
        autoscaler_moves=draw(st.integers(0, 3)),
        deleted_nodes=draw(st.sampled_from([0, 0, 0, 0, 0.3, 1])),
        frozen_cache=draw(st.sampled_from(["", "", "", "", "reported", "silent"])),
        intervention=draw(st.sampled_from([""] * len(INTERVENTIONS) + [*INTERVENTIONS])),
        has_commands=draw(st.sampled_from([False, False, False, True])),
        soak_time=draw(st.sampled_from([0, 0, 0, 20])),
        window=draw(st.sampled_from([0, 0, 0, 0, 5, 15, 40])),
    )
