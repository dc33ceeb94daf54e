"""Scales a group up. This must work in an emergency, so it needs neither the Lease nor Kubernetes."""

from contextlib import suppress
from dataclasses import replace

from ..._aws.auto_scaling import AutoScaling
from ..._aws.model import Group, Sizes
from ..._common.errors import UnavailableError
from ..._kubernetes.client import KubernetesError, ignore_statuses
from ..._session import Session
from ..model.journal import REBALANCING, Journal, open_journal_store, parse_journal
from ..model.size_request import SizeRequest


def scale_up_group(
    session: Session,
    group: Group,
    minimum: int | None = None,
    maximum: int | None = None,
    desired: int | None = None,
    *,
    request: SizeRequest | None = None,
) -> None:
    """Write sizes that remove no instance. None keeps a size. An unfinished change keeps its surge on top of them.

    `request` is journaled as applied, so that a later run does not repeat it after another writer has scaled in.
    """
    journal = _find_journal(session, group)
    baseline = journal.get_baseline_group(group).sizes if journal else group.sizes
    minimum = baseline.minimum if minimum is None else minimum
    maximum = baseline.maximum if maximum is None else maximum
    desired = max(minimum, baseline.desired if desired is None else desired)
    surge = group.sizes.desired - baseline.desired
    sizes = Sizes(minimum, maximum + surge, desired + surge)
    if sizes != group.sizes:
        AutoScaling(session.aws).resize_group(group.asg_name, group.sizes, sizes, once=False)
    if journal:
        # If this fails, the run that holds the Lease adopts the sizes when it reads them.
        with suppress(UnavailableError, KubernetesError):
            _record_resize(session, group, sizes, Sizes(minimum, maximum, desired), request)


def _find_journal(session: Session, group: Group) -> Journal | None:
    if not group.suspended_processes & REBALANCING:
        return None
    with suppress(UnavailableError, KubernetesError):
        record = open_journal_store(session.kube).read().get(group.asg_name)
        # With the wrong kubeconfig, the record may belong to a group of the same name in another account or region.
        if record and (journal := parse_journal(record)).is_for_group(group):
            return journal
    return None


def _record_resize(
    session: Session, group: Group, written_sizes: Sizes, baseline: Sizes, request: SizeRequest | None
) -> None:
    store = open_journal_store(session.kube)
    while record := store.read().get(group.asg_name):
        journal = parse_journal(record).rebase_on_group(group).resolve_write(group)
        journal = replace(
            journal,
            final_minimum=baseline.minimum,
            final_maximum=baseline.maximum,
            observed_sizes=written_sizes,
            surge=written_sizes.desired - baseline.desired,
            external_resize_count=journal.external_resize_count + 1,
            applied_request=request.format_tag_value() if request else journal.applied_request,
        )
        with ignore_statuses(409):
            store.save(group.asg_name, journal.to_record(), record.resource_version)
            return
