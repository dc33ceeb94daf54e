"""The steps between planning and the first write: identify the plan, show it, and refuse one that is not approved."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property

from ..._common.errors import NodeopsError, PreconditionError
from ..._common.json_types import Json
from ..._common.progress import Progress
from ..._rollout.model.handover import HandoverPause
from ..._rollout.model.request import RolloutOptions
from ..._rollout.planning.cluster_cache import ClusterCache
from ..._session import Session

# A real run with nothing to do imports none of these.
lazy from ..planning.approval import Approval
lazy from ..planning.plan_digest import PlanDigest
lazy from .image_legend import format_image_legend
lazy from .plan_file import render_plan, write_plan_file

type _DigestFactory = Callable[[], PlanDigest]
"""A dataclass evaluates its annotations, which without this alias would import the digests."""

_NO_CHANGE = "Nothing to change."
_REFUSED = "**Refused.** Nothing was changed."
_STOPPED_TARGET = "0" * 16


@dataclass(frozen=True)
class ReviewOptions:
    plan_id: str | None = None
    plan_file: str | None = None
    check_mode: bool = False
    diff_mode: bool = False


@dataclass(frozen=True)
class ReviewedPlan:
    cache: ClusterCache
    result: Json
    """The module's return values for check mode."""
    preview: str
    compute_digest: _DigestFactory
    execute: Callable[[], Json]
    has_kubernetes: bool
    new_group_images: Collection[str] = ()
    """Their ids, which the preview lacks if the spec has a name or a parameter."""


class PlanReview:
    def __init__(self, session: Session, cluster: str, review: ReviewOptions, options: RolloutOptions) -> None:
        self._session, self._cluster, self._review, self._options = session, cluster, review, options

    @cached_property
    def _approval(self) -> Approval:
        return Approval(self._session, self._review.plan_id, replace_all=self._options.replace_all)

    def get_rollout_options(self) -> RolloutOptions:
        """Return the options to plan with. Raises PreconditionError if plan_id is malformed."""
        if self._review.plan_id is None or self._options.validate_values():
            return self._options
        return self._approval.exclude_replacements(self._cluster, replace(self._options, is_approved=True))

    def run_plan(self, plan: ReviewedPlan) -> Json:
        """Return the module's result. Outside check mode, execute `plan`."""
        review, has_work = self._review, plan.result["changed"]
        if not (has_work or review.check_mode or review.plan_id or review.plan_file):
            return plan.execute() | {"plan_id": None, "diff": {"prepared": plan.preview}}
        digest, preview = plan.compute_digest(), plan.preview
        self._approval.has_kubernetes = plan.has_kubernetes
        plan_id = self._compute_plan_id(digest, has_work=has_work)
        is_refused = review.plan_id not in (None, plan_id)
        if preview and (review.diff_mode or review.plan_file or is_refused or not review.check_mode):
            preview += format_image_legend(plan.cache, preview, plan.new_group_images)
        if is_refused:
            self._refuse_plan(plan_id, preview)
        self._write_file(_summarize_plan(plan_id, plan.result), {"Changes": [preview]})
        identity: Json = {"plan_id": plan_id, "diff": {"prepared": preview and f"{preview}plan_id: {plan_id}\n"}}
        if handover := plan.result.get("handover"):
            identity["handover"] = handover | {"preview": review.check_mode}
        if review.check_mode:
            if not (preview and review.diff_mode):
                self._session.progress.report_event("preview", f"plan_id: {plan_id}", plan_id=plan_id)
            return plan.result | identity
        if not has_work:
            if review.plan_id:  # A run that was killed after its last change has left its record.
                self._approval.delete_records(digest, plan.cache, has_work=has_work)
            return plan.execute() | identity
        if identity.pop("handover", None) and not (self._options.handover and self._options.handover.is_started):
            return plan.result | {"changed": False, "replaced": [], "plan_id": plan_id, "diff": {"prepared": ""}}
        self._session.progress.report_plan(identity["diff"]["prepared"])
        self._approval.save_record(digest, _get_instance_ids(plan.result["replaced"]))
        try:
            result = plan.execute()
        except HandoverPause as pause:
            return plan.result | pause.result | identity
        # Otherwise a scale-in or a deletion is unfinished.
        if _get_instance_ids(result["removed"]) >= _get_instance_ids(plan.result["removed"]):
            self._approval.delete_records(digest, plan.cache, has_work=has_work)
        return result | identity

    def _compute_plan_id(self, digest: PlanDigest, *, has_work: bool) -> str:
        """After stop_at the plan is empty, which contradicts no approval. Its own id must approve nothing."""
        now = time.time()
        if not has_work and (stop_time := self._options.get_stop_time(now)) is not None and stop_time <= now:
            return self._review.plan_id or self._approval.compute_plan_id(replace(digest, target=_STOPPED_TARGET))
        return self._approval.compute_plan_id(digest)

    def _refuse_plan(self, plan_id: str, preview: str) -> None:
        advice = f"Review the current plan, and to apply it, run again with plan_id={plan_id}."
        if self._approval.is_continuing_replace_all:
            advice = "The plan below omits the nodes that this plan_id has replaced. Preview again without plan_id."
        error = PreconditionError(
            f"plan_id is {self._review.plan_id}, but the plan for cluster {self._cluster} is another one, so nothing "
            f"was changed. A definition, a size, an image or an option differs from the preview. {advice}"
        )
        current_plan = preview.rstrip() or _NO_CHANGE
        self._write_file(_REFUSED, {"Errors": [str(error)], "Current plan": [current_plan]})
        error.args = (f"{error}\n{current_plan}",)
        raise error

    def _write_file(self, summary: str, sections: dict[str, list[str]]) -> None:
        _write_review(self._session.progress, self._cluster, self._review, summary, sections)


@contextmanager
def record_precondition_error(progress: Progress, cluster: str, review: ReviewOptions) -> Iterator[None]:
    """Write an error in the request or in planning to plan_file, which would otherwise still show an earlier plan."""
    try:
        yield
    except NodeopsError as error:
        with suppress(PreconditionError):
            _write_review(progress, cluster, review, _REFUSED, {"Errors": [str(error)]})
        raise


def _write_review(
    progress: Progress, cluster: str, review: ReviewOptions, summary: str, sections: dict[str, list[str]]
) -> None:
    if review.plan_file:
        write_plan_file(review.plan_file, render_plan(cluster, summary, sections | {"Warnings": progress.warnings}))


def _get_instance_ids(rows: Iterable[Json]) -> set[str]:
    return {row["instance"] for row in rows}


def _summarize_plan(plan_id: str, result: Json) -> str:
    counts = (
        f"Nodes: {len(result['replaced'])} to replace, {len(result['removed'])} to remove, "
        f"{len(result['outdated'])} left outdated."
    )
    return f"{counts if result['changed'] else _NO_CHANGE} To run only this plan, give `plan_id={plan_id}`."
