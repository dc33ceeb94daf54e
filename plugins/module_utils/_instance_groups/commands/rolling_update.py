"""The asg_rolling_update module: selects groups, and rolls them to their current definitions."""

from collections.abc import Sequence

from ..._aws.model import Group, Role
from ..._common.errors import PreconditionError
from ..._common.json_types import Json
from ..._rollout.model.request import DefinitionHooks, GroupRequest, RolloutOptions
from ..._rollout.model.spec import Mode
from ..._rollout.planning.gate_checks import find_gate_errors
from ..._rollout.planning.plan import RolloutPlan, plan_rollout
from ..._rollout.runtime.run import run_rollout
from ..backends.selection import select_backend
from ..definition.backend import GroupBackend
from ..discovery.bootstrap import format_hash_mismatch
from ..discovery.cluster_groups import ClusterGroups
from .review import PlanReview, ReviewedPlan, ReviewOptions, record_precondition_error
lazy from ..planning.plan_digest import PlanDigest, digest_abort, digest_rolling_update
lazy from .config_repair import abort_with_repairs, format_repair, plan_repair
lazy from .verification import verify_approved_launches


def run_rolling_update(
    cluster: ClusterGroups,
    names: Sequence[str],
    roles: Sequence[str],
    options: RolloutOptions,
    review_options: ReviewOptions,
    *,
    abort: bool,
) -> Json:
    review = PlanReview(cluster.session, cluster.name, review_options, options)
    with record_precondition_error(cluster.session.progress, cluster.name, review_options):
        if errors := [*options.validate_values(), *cluster.validate_names(names)]:
            raise PreconditionError(*errors, *find_gate_errors(cluster.cache, options))
        backend = select_backend(cluster)
        requests = _build_group_requests(cluster, names, () if abort or options.instances else roles)
        requests = [select_backend(cluster, request.group).add_group_readers(request) for request in requests]
        requests = backend.load_rollout_limits(requests, is_named=bool(names or options.instances or abort))
        plan = plan_rollout(cluster.cache, requests, review.get_rollout_options(), Mode.ABORT if abort else Mode.UPDATE)
        mismatched_groups = _find_mismatched_groups(backend, plan) if isinstance(plan, RolloutPlan) else []
        hash_errors = [] if abort else [format_hash_mismatch(group.name) for group in mismatched_groups]
        if plan.blockers or hash_errors:
            raise PreconditionError(*plan.blockers, *hash_errors)
        repairs = [plan_repair(cluster, group) for group in mismatched_groups]
    changed = {"changed": plan.has_work or bool(repairs)}

    def compute_digest() -> PlanDigest:
        journals = plan.initial_state.stored_journals if isinstance(plan, RolloutPlan) else {}
        identity = cluster.session.aws.region, cluster.name
        if abort:
            return digest_abort(identity, requests, journals)
        return digest_rolling_update(identity, requests, journals, options)

    def verify_groups(groups: Sequence[Group] | None) -> None:
        if review_options.plan_id and groups:
            verify_approved_launches(cluster.session, requests, groups)

    def execute_plan() -> Json:
        if repairs and isinstance(plan, RolloutPlan):
            return changed | abort_with_repairs(cluster, plan, repairs).to_dict()
        return changed | run_rollout(cluster.cache, plan, DefinitionHooks(), verify_definitions=verify_groups).to_dict()

    preview = "".join(format_repair(cluster, repair) for repair in repairs) + plan.format_preview()
    result = changed | plan.build_result().to_dict()
    return review.run_plan(
        ReviewedPlan(cluster.cache, result, preview, compute_digest, execute_plan, not options.cloud_only)
    )


def _find_mismatched_groups(backend: GroupBackend, plan: RolloutPlan) -> list[Group]:
    """An abort repairs every group. An update is affected only where it launches instances."""
    groups = [request.group for request in plan.requests]
    if plan.initial_state.spec.mode is Mode.UPDATE:
        groups = [state.group for state in plan.initial_state.group_states if state.instances_to_remove]
    mismatches = backend.find_hash_mismatches(groups)
    return [group for group in groups if mismatches.get(group.name)]


def _build_group_requests(cluster: ClusterGroups, names: Sequence[str], roles: Sequence[str]) -> list[GroupRequest]:
    if names:
        return [GroupRequest(group) for group in cluster.load_groups(dict.fromkeys(map(cluster.get_short_name, names)))]
    # A control-plane group with no role tag is identified only by its Nodes' labels, which the engine reads.
    tag_roles = (*roles, Role.NODE) if Role.CONTROL_PLANE in roles else roles
    groups = cluster.load_groups(cluster.list_group_names(*tag_roles))
    for group in groups:
        if group.manager:
            cluster.session.progress.warn(f"Group {group.name} is managed by {group.manager}, and is skipped.")
    selected_roles = frozenset(map(Role, roles) if roles else Role)
    return [GroupRequest(group, roles=selected_roles) for group in groups if not group.manager]
