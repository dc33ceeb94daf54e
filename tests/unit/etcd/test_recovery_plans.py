"""What a repair and a restore do in each state that a failure, or an interrupted run, can leave."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._aws import control_plane_tags
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import PreconditionError
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.backups import metadata
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.recovery import steps
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.recovery.model import (
    ListedMember,
    LocalMember,
    RecoveryHost,
)
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.recovery.repair_plan import plan_repair
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.recovery.restore_plan import (
    RestoreRecord,
    RestoreRequest,
    plan_restore,
)

IDENTITY = {"main": "c1", "kube-system": "real"}
NOW = datetime(2027, 1, 7, tzinfo=UTC)
BILLION = 10**9


def format_peer_urls(name):
    return [f"https://{name}:2380"]


def build_running(name, voters="abc", learners="", **overrides):
    """The member id and the address of host `name` are that letter."""
    members = [ListedMember(key, key, format_peer_urls(key)) for key in voters]
    members += [ListedMember(key, key, format_peer_urls(key), "learner") for key in learners]
    values = {"cluster_id": "c1", "member_id": name, "kube_system_uid": "real", "replicated": len(members) > 1}
    values |= {"is_responding": True, "applied_index": 10, "members": members, "data_directory": "/data"}
    return LocalMember(format_peer_urls(name), **values | overrides)


def build_stopped(name, index=10, cluster_id="c1"):
    values = {"cluster_id": cluster_id, "member_id": name, "applied_index": index, "replicated": True}
    return LocalMember(format_peer_urls(name), problem="does not answer", **values)


def build_corrupt(name):
    return replace(build_stopped(name), cluster_id=None, member_id=None)


def build_isolated(name, **overrides):
    return build_running(name, problem="is partitioned", **overrides)


def build_empty(name, cluster_id="other"):
    return build_running(name, name, cluster_id=cluster_id, kube_system_uid="empty")


def build_host(name, main=None, events=None, *, is_joined=True, **overrides):
    etcd = {key: member for key, member in {"main": main, "events": events}.items() if member}
    values = {"is_joined": is_joined, "is_registered": is_joined, "runs_api_server": bool(etcd), "can_restore": True}
    return RecoveryHost(name, name, [name], etcd=etcd, **values | overrides)


def build_unjoined(name, main=None, **overrides):
    return build_host(name, main, is_joined=False, **overrides)


def build_healthy(*names, **overrides):
    return [build_host(name, build_running(name, **overrides)) for name in names]


def summarize_plan(plan):
    """Each host operation in order, such as `force_new_cluster:a`."""
    actions = [action for stage in steps.build_host_actions(plan).values() for action in stage]
    assert bool(list(steps.describe_steps(plan))) == plan.has_steps
    return " ".join(f"{action['action']['operation'].partition('_')[0]}:{action['instance']}" for action in actions)


REPAIRS = {
    "healthy": (build_healthy(*"abc"), ""),
    "replaced instance, left to the joins": ([*build_healthy(*"ab"), build_unjoined("d", build_empty("d"))], ""),
    "booting replacement": ([*build_healthy(*"ab"), build_unjoined("d", error="timeout")], ""),
    "no replacement yet": (build_healthy(*"ab"), "remove:a"),
    "stopped member": ([*build_healthy(*"ab"), build_host("c", build_stopped("c"))], "reset:c"),
    "corrupt first member": ([build_host("a", build_corrupt("a")), *build_healthy(*"bc")], "reset:a"),
    "empty cluster with the same ids": ([build_host("a", build_empty("a", "c1")), *build_healthy(*"bc")], "reset:a"),
    "killed after the revocation": ([*build_healthy(*"ab"), build_unjoined("c", build_stopped("c"))], "reset:c"),
    "killed after the removal": (
        [*build_healthy(*"ab", voters="ab"), build_unjoined("c", build_stopped("c"))],
        "reset:c",
    ),
    "killed after the removal of a corrupt first member": (
        [
            build_unjoined("a", replace(build_corrupt("a"), replicated=False), is_revoked=True),
            *build_healthy(*"bc", voters="bc"),
        ],
        "reset:a",
    ),
    "joining learner": (
        [
            *build_healthy(*"ab", voters="ab", learners="c"),
            build_unjoined("c", build_running("c", "", is_learner=True)),
        ],
        "",
    ),
    "dead learner": (
        [*build_healthy(*"ab", voters="ab", learners="c"), build_unjoined("c", build_stopped("c"))],
        "reset:c",
    ),
    "promoted, not admitted": ([*build_healthy(*"ab"), build_unjoined("c", build_running("c"))], ""),
    "only unadmitted voters": (
        [build_unjoined("b", build_running("b")), build_unjoined("c", build_running("c"))],
        "start:b remove:b",
    ),
    "one survivor": ([build_host("b", build_isolated("b")), build_unjoined("d")], "stop:b force:b start:b"),
    "stopped survivor with a higher index": (
        [build_host("a", build_isolated("a")), build_host("b", build_stopped("b", 11))],
        "stop:a stop:b force:b start:b reset:a",
    ),
    "stopped learner with a higher index": (
        [build_host("a", build_isolated("a", voters="ab", learners="c")), build_unjoined("c", build_stopped("c", 11))],
        "stop:a stop:c force:a start:a reset:c",
    ),
    "stopped learner that no running member lists": (
        [
            build_host("a", build_stopped("a")),
            build_unjoined("c", replace(build_stopped("c", 11), lacks_promotion=True)),
        ],
        "stop:a stop:c force:a start:a reset:c",
    ),
    "stopped learner that had been a voter before its reset": (
        [
            build_host("a", build_stopped("a")),
            build_unjoined("c", replace(build_stopped("c", 11), lacks_promotion=True), is_revoked=True),
        ],
        "stop:a stop:c force:a start:a reset:c",
    ),
    "revoked last voter whose log starts after its promotion": (
        [build_unjoined("c", replace(build_stopped("c"), lacks_promotion=True), is_revoked=True)],
        "stop:c force:c start:c",
    ),
    "stopped member that was added as a voter": (
        [build_host("a", build_stopped("a")), build_host("c", replace(build_stopped("c", 11), lacks_promotion=True))],
        "stop:a stop:c force:c start:c reset:a",
    ),
    "stopped voter whose promotion the other survivor missed": (
        [build_host("a", build_isolated("a", voters="ab", learners="c")), build_host("c", build_stopped("c", 11))],
        "stop:a stop:c force:c start:c reset:a",
    ),
    "killed after stopping": (
        [build_unjoined("a", build_stopped("a")), build_host("b", build_stopped("b"))],
        "stop:a stop:b force:b start:b reset:a",
    ),
    "killed with the flag, before etcd answered": (
        [
            build_unjoined("a", build_stopped("a", 12)),
            build_host("b", replace(build_stopped("b"), has_force_flag=True)),
        ],
        "stop:a stop:b force:b start:b reset:a",
    ),
    "killed with the flag": ([build_host("b", build_running("b", "b", has_force_flag=True))], "stop:b force:b start:b"),
    "killed before the API server": ([build_host("b", build_running("b", "b"), runs_api_server=False)], "start:b"),
    "killed before marking the Node": ([build_host("b", build_running("b", "b"), is_initializing=True)], "finish:b"),
    "killed before the registration": ([build_host("b", build_running("b", "b"), is_registered=False)], "start:b"),
    "killed before the reset": (
        [build_unjoined("a", build_stopped("a", 99)), build_host("b", build_running("b", "b"))],
        "reset:a",
    ),
    "dropped members with a quorum of their own": (
        [
            build_unjoined("a", build_running("a")),
            *build_healthy("b", voters="b"),
            build_unjoined("c", build_running("c")),
        ],
        "reset:a reset:c",
    ),
    "flag in a healthy cluster": (build_healthy(*"abc", has_force_flag=True), ""),
}


@pytest.mark.parametrize(("hosts", "expected"), REPAIRS.values(), ids=REPAIRS)
def test_repair_steps(hosts, expected):
    plan = plan_repair(hosts, IDENTITY, allow_data_loss=True)
    assert summarize_plan(plan) == expected
    assert plan.source not in plan.revoked and all(host in plan.revoked for host, _ in plan.resets)
    if plan.source.etcd["main"].is_healthy:
        assert plan_repair(hosts, IDENTITY, allow_data_loss=False) == plan
    else:
        with pytest.raises(PreconditionError, match=f"is {plan.source.group} .*allow_etcd_data_loss=true"):
            plan_repair(hosts, IDENTITY, allow_data_loss=False)


def test_each_etcd_cluster_is_repaired_separately():
    hosts = [
        build_host("a", build_corrupt("a"), build_running("a")),
        build_host("b", build_running("b"), build_running("b", "b")),
        build_host("c", build_running("c"), build_running("c")),
    ]
    plan = plan_repair(hosts, IDENTITY | {"events": "c1"}, allow_data_loss=False)
    assert [(host.group, names) for host, names in plan.resets] == [("a", ["main"]), ("b", ["events"])]


def test_only_the_cluster_without_quorum_is_forced():
    events = {"a": build_corrupt("a"), "b": build_isolated("b"), "c": build_corrupt("c")}
    hosts = [build_host(name, build_running(name), member) for name, member in events.items()]
    plan = plan_repair(hosts, IDENTITY | {"events": "c1"}, allow_data_loss=True)
    assert (plan.source.group, plan.rebuilt_clusters) == ("b", ["events"])
    assert [names for _, names in plan.resets] == [["events"], ["events"]]


def test_without_an_identity_tag_replicated_data_is_the_clusters():
    hosts = [build_host("a", build_empty("a")), build_host("b", build_isolated("b"))]
    plan = plan_repair(hosts, {}, allow_data_loss=True)
    assert (plan.source.group, plan.identity) == ("b", IDENTITY)


def test_dropped_members_replace_the_stopped_survivor_only_with_consent():
    hosts = [build_unjoined(name, build_running(name), is_revoked=True) for name in "ac"]
    hosts.append(build_host("b", build_stopped("b", 999)))
    with pytest.raises(PreconditionError, match="newer writes may be on b"):
        plan_repair(hosts, IDENTITY, allow_data_loss=False)
    assert summarize_plan(plan_repair(hosts, IDENTITY, allow_data_loss=True)) == "start:a reset:b"


@pytest.mark.parametrize(
    ("member_tag", "expected"), [("i-1", True), ("revoked/i-1", True), ("i-0", False), ("revoked/i-0", False)]
)
def test_revocation_records_only_an_instance_that_had_joined(monkeypatch, member_tag, expected):
    tags = {control_plane_tags.MEMBER_TAG: member_tag}
    group = Mock(tags=tags, suspended_processes={"AddToLoadBalancer"}, current_instances=[Mock(id="i-1")])
    auto_scaling = Mock(put_tag=lambda _, key, value: tags.update({key: value}))
    monkeypatch.setattr(control_plane_tags, "AutoScaling", lambda _: auto_scaling)
    control_plane_tags.revoke_membership(None, group)
    assert (control_plane_tags.is_revoked(group), control_plane_tags.has_joined(group)) == (expected, False)


UNREACHABLE_REVOKED_HOSTS = [build_unjoined(name, error="timeout", is_revoked=True) for name in "bc"]
REFUSED_REPAIRS = {
    "unreachable majority after an interrupted recovery": (
        [build_unjoined("a", build_stopped("a"), is_revoked=True), *UNREACHABLE_REVOKED_HOSTS],
        "--instance-id b ",
    ),
    "unreachable member": (
        [*build_healthy(*"ab"), build_host("c", error="timeout")],
        "could not be inspected: timeout",
    ),
    "unreachable unadmitted voter": (
        [build_host("a", build_isolated("a")), build_unjoined("c", error="timeout")],
        "--instance-id c ",
    ),
    "alarm": (build_healthy(*"abc", problem="reports alarm:NOSPACE"), "Most voters .* are running.*NOSPACE"),
    "partitioned member": ([*build_healthy(*"ab"), build_host("c", build_isolated("c"))], "is running, but"),
    "two quorums": ([*build_healthy("a", voters="a"), *build_healthy(*"bc")], "separate quorum"),
    "restored by other means": (build_healthy("a", voters="a", cluster_id="c2"), "set the tag nodeops.aws/identity"),
    "only a learner": ([build_unjoined("c", build_isolated("c", voters="", is_learner=True))], "Part of the data"),
    "only empty clusters": ([build_unjoined("a", build_empty("a", "c1"))], "Run restore_etcd"),
    "no instance": ([], "Run restore_etcd"),
}


@pytest.mark.parametrize(("hosts", "expected"), REFUSED_REPAIRS.values(), ids=REFUSED_REPAIRS)
def test_consent_does_not_permit_these_repairs(hosts, expected):
    with pytest.raises(PreconditionError, match=expected):
        plan_repair(hosts, IDENTITY, allow_data_loss=True)


def build_backup(age=60, uid="real"):
    etcd = {"main": metadata.EtcdSnapshot(metadata.BackupFile("etcd-main.db", 1, "0"), "c0", 100, "3.5.0")}
    name = metadata.format_backup_name(NOW - timedelta(seconds=age))
    return metadata.Backup(name, "prod", metadata.Trigger.MANUAL, "i-a", "static-pods", uid, etcd, None)


BACKUP = build_backup()
EMPTY_HOSTS = [build_unjoined(name, build_empty(name)) for name in "de"]
RESTORED = RestoreRecord(BACKUP.name, 5 * BILLION)
LEARNER = build_isolated("b", voters="", is_learner=True, replicated=True)
FULL_RESTORE = "prepare:a stop:a stop:b install:a start:a reset:b"


def plan_restore_of(hosts, last_restore=None, *, is_named=False, allow_data_loss=False, backup=BACKUP, others=()):
    store = SimpleNamespace(select_backup=lambda _: backup, list_backups=lambda: [*others, backup])
    request = RestoreRequest(backup.name if is_named else None, allow_data_loss, NOW)
    return plan_restore(hosts, IDENTITY, last_restore, request, store)


CONSENT = {"is_named": True, "allow_data_loss": True}
RESTORES = {
    "all hosts lost": (EMPTY_HOSTS, None, {}, "prepare:d stop:d stop:e install:d start:d reset:e"),
    "all hosts lost again": (EMPTY_HOSTS[:1], RESTORED, {}, "prepare:d stop:d install:d start:d"),
    "one host booted": (
        [build_unjoined("f", error="timeout"), EMPTY_HOSTS[0]],
        None,
        {},
        "prepare:d stop:d install:d start:d",
    ),
    "over live data": (build_healthy(*"ab"), None, CONSENT, FULL_RESTORE),
    "another backup after a restore": (build_healthy(*"ab"), RestoreRecord("earlier", 1), CONSENT, FULL_RESTORE),
    "killed after stopping": (
        [build_unjoined(name, build_stopped(name)) for name in "ab"],
        None,
        CONSENT,
        FULL_RESTORE,
    ),
    "killed before the tags": (
        [build_unjoined("a", build_running("a", "a", cluster_id="c2"))],
        None,
        {},
        "prepare:a stop:a install:a start:a",
    ),
    "killed after the tags": (
        [build_unjoined("a", build_running("a", "a")), build_unjoined("b", build_stopped("b", cluster_id="c0"))],
        RESTORED,
        CONSENT,
        "start:a reset:b",
    ),
    "only voter lost while a learner joined": (
        [EMPTY_HOSTS[0], build_unjoined("b", LEARNER)],
        None,
        {"allow_data_loss": True},
        "prepare:b stop:d stop:b install:b start:b reset:d",
    ),
    "restored host lost while a learner joined": (
        [build_unjoined("b", LEARNER)],
        RESTORED,
        {"allow_data_loss": True},
        "prepare:b stop:b install:b start:b",
    ),
    "restored host lost between the promotions of main and events": (
        [build_unjoined("b", build_isolated("b", voters="ab"), events=LEARNER)],
        RESTORED,
        {"allow_data_loss": True, "backup": replace(BACKUP, etcd={**BACKUP.etcd, "events": BACKUP.etcd["main"]})},
        "prepare:b stop:b install:b start:b",
    ),
    "second run": (build_healthy(*"abc"), RESTORED, {}, ""),
    "second run with consent": (build_healthy(*"abc"), RESTORED, CONSENT, ""),
    "second run after a newer backup": (
        build_healthy(*"abc"),
        RESTORED,
        {"allow_data_loss": True, "backup": build_backup(1)},
        "",
    ),
}


@pytest.mark.parametrize(("hosts", "last_restore", "options", "expected"), RESTORES.values(), ids=RESTORES)
def test_restore_steps(hosts, last_restore, options, expected):
    assert summarize_plan(plan_restore_of(hosts, last_restore, **options)) == expected


KUBEADM_BACKUP = replace(BACKUP, provisioner="kubeadm")
CERTIFICATES = metadata.BackupFile("certificates.tar.gz", 1, "0")


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        ([build_unjoined("d"), build_unjoined("e")], "initialize:d prepare:d stop:d install:d start:d finish:d"),
        (EMPTY_HOSTS, "initialize:d prepare:d stop:d install:d start:d finish:d"),
        ([EMPTY_HOSTS[0], *build_healthy("a")], "prepare:a stop:a install:a start:a"),
    ],
)
def test_kubeadm_host_gets_certificates_from_the_newest_backup_of_its_cluster_that_has_them(hosts, expected):
    others = [
        replace(build_backup(age, uid), certificates=CERTIFICATES)
        for age, uid in ((90, "real"), (80, "real"), (70, "other"))
    ]
    plan = plan_restore_of(hosts, backup=KUBEADM_BACKUP, others=others, **CONSENT)
    assert summarize_plan(plan) == expected
    assert plan.restore.certificate_backup == (others[1] if "initialize" in expected else None)


REFUSED_RESTORES = {
    "no certificates": ([build_unjoined("d")], None, {"backup": KUBEADM_BACKUP}, "lacks the cluster's certificates"),
    "live data": (build_healthy(*"abc"), None, {"is_named": True}, "allow_etcd_data_loss=true"),
    "live data, newest backup": (build_healthy(*"abc"), None, {"allow_data_loss": True}, f"backup={BACKUP.name}"),
    "stopped data": ([build_host("a", build_stopped("a")), *EMPTY_HOSTS], None, {}, "data is still on a"),
    "data on a learner": ([build_unjoined("b", LEARNER)], RESTORED, {}, "from a learner.*allow_etcd_data_loss=true"),
    "restored data without quorum": ([build_host("a", build_isolated("a"))], RESTORED, CONSENT, "already restored"),
    "unreachable member": ([build_host("a", error="timeout"), *EMPTY_HOSTS], None, CONSENT, "could not be inspected"),
    "another cluster": (EMPTY_HOSTS, None, {"backup": build_backup(uid="other")}, "is of another cluster"),
    "empty etcd": (EMPTY_HOSTS, None, {"backup": build_backup(uid=None)}, "UID is missing"),
    "unreachable majority after an interrupted restore": (
        [*EMPTY_HOSTS[:1], *UNREACHABLE_REVOKED_HOSTS],
        None,
        CONSENT,
        "--instance-id b ",
    ),
    "live cluster with another identity": (
        build_healthy(*"abc", cluster_id="c2", kube_system_uid="other"),
        None,
        {},
        "several voters .*allow_etcd_data_loss=true",
    ),
    "no program": ([replace(EMPTY_HOSTS[0], can_restore=False)], None, {}, "neither etcdutl nor etcdctl"),
    "other etcd clusters": ([build_host("d", build_empty("d"), build_empty("d"))], None, {}, "main and events"),
    "no instance": ([], None, {}, "No control-plane group has an instance"),
}


@pytest.mark.parametrize(
    ("hosts", "last_restore", "options", "expected"), REFUSED_RESTORES.values(), ids=REFUSED_RESTORES
)
def test_refused_restores(hosts, last_restore, options, expected):
    with pytest.raises(PreconditionError, match=expected):
        plan_restore_of(hosts, last_restore, **options)


def test_error_on_untagged_empty_host_names_the_identity_tag_value():
    hosts, request = [build_host("d", build_empty("d"))], RestoreRequest(None, False, NOW)
    store = SimpleNamespace(select_backup=lambda _: BACKUP, list_backups=lambda: [BACKUP])
    with pytest.raises(PreconditionError, match="group to kube-system:real/main:c0, and run again"):
        plan_restore(hosts, {}, None, request, store)
    assert plan_restore(hosts, BACKUP.identity, None, request, store).restore.backup == BACKUP


@pytest.mark.parametrize(
    ("hosts", "last_restore", "age", "expected"),
    [
        (EMPTY_HOSTS, None, 60, 100 + BILLION),
        (EMPTY_HOSTS, None, 10**6, 100 + 10 * BILLION),
        (EMPTY_HOSTS, RESTORED, 60, 6 * BILLION),
        (build_healthy("a", revision=7 * BILLION), None, 60, 8 * BILLION),
    ],
)
def test_restored_revision_exceeds_every_known_one(hosts, last_restore, age, expected):
    assert plan_restore_of(hosts, last_restore, backup=build_backup(age), **CONSENT).restore.revision == expected


@pytest.mark.parametrize(("uid", "expected"), [("real", 4 * BILLION), ("other", 100 + BILLION)])
def test_restored_revision_exceeds_that_of_later_backups_of_the_cluster(uid, expected):
    later = replace(build_backup(1, uid), etcd={"main": replace(BACKUP.etcd["main"], revision=3 * BILLION)})
    assert plan_restore_of(EMPTY_HOSTS, others=[later], **CONSENT).restore.revision == expected
