"""Plan ids, and whether the current plan is the approved one or what a run of it has left to do."""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from ..._aws.inventory import Inventory
from ..._common.errors import PreconditionError, UnavailableError
from ..._kubernetes.client import KubernetesError
from ..._kubernetes.decoding import decode_dataclass
from ..._kubernetes.records import Record, RecordStore
from ..._rollout.model.request import RolloutOptions
from ..._rollout.planning.cluster_cache import ClusterCache
from ..._session import Session
from ..discovery.kubernetes_view import warn_on_kubernetes_error
from .plan_digest import PlanDigest, compute_json_digest

FORMAT_VERSION = 1
_REPLACE_ALL_PREFIX = "replace_all "
_PLAN_ID_PATTERN = re.compile(r"plan-(?P<target>[0-9a-f]{16})-(?P<origin>[0-9a-f]{16})-[0-9a-f]{4}")


@dataclass(frozen=True)
class PlanRecord:
    """Stored before the first write of an approved plan, whose state before the change a rerun can no longer read."""

    plan_id: str
    changed_names: list[str]
    pending_changes: list[str]
    sizes_to_lower: dict[str, int]
    instance_ids: list[str]
    """With replace_all: the instances to replace, so that a rerun does not replace their replacements."""

    def covers_changes(self, digest: PlanDigest) -> bool:
        return digest.pending_changes <= set(self.pending_changes) and all(
            size <= self.sizes_to_lower.get(key, 0) for key, size in digest.sizes_to_lower.items()
        )


def format_plan_id(target: str, origin: str) -> str:
    """The last part is a checksum, because a finished plan is recognized by `target` alone."""
    return f"plan-{target}-{origin}-{compute_json_digest([target, origin])[:4]}"


def parse_plan_target(plan_id: str) -> str:
    match = _PLAN_ID_PATTERN.fullmatch(plan_id)
    if not match or format_plan_id(match["target"], match["origin"]) != plan_id:
        raise PreconditionError(
            f"plan_id is {plan_id[:80]!r}, which is not a plan id. Run the command with --check and without plan_id, "
            "and give the id that it prints."
        )
    return match["target"]


class Approval:
    """Reads the stored records only for replace_all, and for a plan whose definitions are partly written."""

    def __init__(self, session: Session, plan_id: str | None, *, replace_all: bool) -> None:
        self._session, self._plan_id, self._replace_all = session, plan_id, replace_all
        self._approved_target = parse_plan_target(plan_id) if plan_id is not None else None
        self._saved_subjects = set[str]()
        self.has_kubernetes = True
        """If not, no record is read or written, and a partly written plan counts as another plan."""

    @property
    def is_continuing_replace_all(self) -> bool:
        return bool(self._plan_id and self._replace_all and self._own_record)

    def exclude_replacements(self, cluster: str, options: RolloutOptions) -> RolloutOptions:
        """Limit an approved replace_all that has already begun to those of its instances that remain."""
        if not (self.is_continuing_replace_all and self._own_record):
            return options
        running_ids = {
            instance["InstanceId"]
            for raw in Inventory(self._session.aws).describe_cluster(cluster)
            for instance in raw["Instances"]
            if not instance["LifecycleState"].startswith(("Terminat", "Detach"))
        }
        return replace(
            options, replace_all=False, instances=tuple(sorted(running_ids.intersection(self._own_record.instance_ids)))
        )

    def compute_plan_id(self, digest: PlanDigest) -> str:
        """Return the approved id if `digest` is that plan, or the rest of it."""
        if self._plan_id and digest.target == self._approved_target and self._is_rest_of_approved_plan(digest):
            return self._plan_id
        return self._compute_new_id(digest)

    def save_record(self, digest: PlanDigest, instance_ids: Collection[str]) -> None:
        if not self._plan_id or not (digest.has_changes or self._replace_all) or self._own_record:
            return
        subject = self._get_subject(digest)
        record = PlanRecord(
            self._plan_id,
            sorted(digest.changed_names),
            sorted(digest.pending_changes),
            dict(digest.sizes_to_lower),
            sorted(instance_ids) * self._replace_all,
        )
        warning = "If this run is interrupted, its rerun may need a new plan_id"
        if not self.has_kubernetes:
            self._session.progress.warn(f"{warning}, as the plan is not recorded without Kubernetes.")
            return
        try:
            stored = self._records.get(subject)
            self._open_store().save(subject, asdict(record), stored.resource_version if stored else None)
            self._saved_subjects.add(subject)
        except (UnavailableError, KubernetesError) as error:
            if self._replace_all:
                raise
            self._session.progress.warn(f"{warning}. {error}")

    def delete_records(self, digest: PlanDigest, cache: ClusterCache, *, has_work: bool) -> None:
        """Call this once every change is written. A run with work also deletes the records of the plans it settles.

        The record of a replace_all stays, to show that it has been run.
        """
        if not (self.has_kubernetes and digest.settled_names):
            return
        with warn_on_kubernetes_error(self._session, "The plan record is not deleted"):
            store = self._open_store()
            subjects = self._saved_subjects | {
                subject
                for subject, record in store.parse_listing(cache.record_objects).records.items()
                if record.content["plan_id"] == self._plan_id
                or (has_work and digest.settled_names.issuperset(record.content["changed_names"]))
            }
            for subject in sorted(subjects):
                if not subject.startswith(_REPLACE_ALL_PREFIX):
                    store.delete(subject)

    def _is_rest_of_approved_plan(self, digest: PlanDigest) -> bool:
        if not self._replace_all and (not digest.has_changes or self._compute_new_id(digest) == self._plan_id):
            return True
        return self._own_record is not None and self._own_record.covers_changes(digest)

    def _compute_new_id(self, digest: PlanDigest) -> str:
        """A replace_all changes no definition, so the id of the previous one distinguishes it from that."""
        previous = self._records.get(self._get_subject(digest)) if self._replace_all else None
        previous_id = previous and previous.content["plan_id"]
        origin = compute_json_digest([sorted(digest.pending_changes), digest.sizes_to_lower, previous_id])
        return format_plan_id(digest.target, origin)

    def _get_subject(self, digest: PlanDigest) -> str:
        return _REPLACE_ALL_PREFIX * self._replace_all + ",".join(digest.group_names)

    def _open_store(self) -> RecordStore:
        advice = "After deleting it, preview the change again to get a new plan_id."
        return RecordStore(self._session.kube, "plan", FORMAT_VERSION, PlanRecord, advice, {})

    @cached_property
    def _records(self) -> dict[str, Record]:
        return self._open_store().read() if self.has_kubernetes else {}

    @cached_property
    def _own_record(self) -> PlanRecord | None:
        contents = (record.content for record in self._records.values() if record.content["plan_id"] == self._plan_id)
        return next((decode_dataclass(PlanRecord, content) for content in contents), None)
