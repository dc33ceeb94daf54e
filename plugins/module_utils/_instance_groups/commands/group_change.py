"""The instance_group module: plans a call, and previews or applies it."""

from dataclasses import replace

from ..._common.json_types import Json
from ..._session import Session
from ..discovery.request import InstanceGroupRequest
from ..planning.plan import plan_groups
from . import report
from .apply import apply_plan
from .review import PlanReview, ReviewedPlan, ReviewOptions, record_precondition_error
lazy from ..planning.plan_digest import digest_group_plan


def run_group_change(session: Session, request: InstanceGroupRequest, review_options: ReviewOptions) -> Json:
    review = PlanReview(session, request.cluster, review_options, request.options)
    with record_precondition_error(session.progress, request.cluster, review_options):
        options, is_approved = review.get_rollout_options(), review_options.plan_id is not None
        plan = plan_groups(session, replace(request, options=options, is_approved=is_approved))
    result = review.run_plan(
        ReviewedPlan(
            plan.cluster.cache,
            report.build_result(plan),
            report.format_preview(plan),
            lambda: digest_group_plan(plan, request.options),
            lambda: report.build_result(plan, apply_plan(plan)),
            plan.kubernetes.client is not None,
            [image for change in plan.changes if not change.observed_group and (image := change.launch.source.image)],
        )
    )
    if not (review_options.diff_mode and result["diff"]["prepared"]):
        del result["diff"]
    return result
