"""Builders of what control-plane hosts report."""

from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.provisioners.selection import get_etcd_traits
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.reports import HostReport


def build_member(name, peers="", *, cluster_id="c1", uid="real", **overrides):
    """`peers` has one letter for each other member. With any, the data is replicated."""
    members = [{"id": letter, "label": letter, "role": "voter", "started": True} for letter in name + peers]
    return {
        "name": name,
        "cluster_id": cluster_id,
        "member_id": name,
        "kube_system_uid": uid,
        "members": members,
        "problem": None,
        "replicated": bool(peers),
        "data_directory": "/var/lib/etcd",
        **overrides,
    }


def build_dead_member(name, *, replicated=True):
    overrides = {"member_id": None, "members": [], "problem": "does not answer", "replicated": replicated}
    return build_member(name, cluster_id=None, uid=None, **overrides)


def build_host(name, main=None, *, is_joined=True, provisioner="static-pods", **other_members):
    """Without members, the host is unreachable."""
    etcd = ({"main": main} if main else {}) | other_members
    return HostReport(
        f"group-{name}",
        f"i-{name}",
        is_joined,
        etcd,
        get_etcd_traits(provisioner if etcd else None),
        None if etcd else "timeout",
    )
