"""Every playbook and module once in check mode and once with changes. Instances boot in half a second."""

import json
from contextlib import closing
from functools import partial

from tests.lab import IMAGE, NEWER_IMAGE, ZONES, Group
from tests.lab.control_plane_hosts import etcd_manager
from tests.lab.etcd import EtcdCluster

from .large_cluster import populate_cluster
from .measure import measure_playbook, write_playbook
from .no_ops import build_manifest

GROUP = "web"  # Of three nodes, in both clusters, so that only the rest of the cluster differs.


def list_playbook_runs(lab):
    """In an order in which each has work to do, apart from abort."""
    source = lab.directory / "web.json"
    source.write_text(json.dumps(build_manifest(GROUP)))
    web, spot = {"group": GROUP}, {"machine_types": ["t3.medium", "t3a.medium"], "allow_undrained_spot": True}
    return [
        ("status", {}),
        ("scale", web | {"min_size": 4, "max_size": 4}),
        ("scale", web | {"min_size": 3, "max_size": 3}),
        ("change_instance_type", web | {"machine_type": "m5.large"}),
        ("rollback", web),
        ("change_image", web | {"image": NEWER_IMAGE}),
        ("apply", {"src": source}),
        ("rolling_update", web | {"replace_all": True}),
        ("abort", {}),
        ("pin_zones", web | {"zones": ZONES[:2]}),
        ("use_spot", web | spot),
        ("add_group", {"group": "extra", "min_size": 1, "max_size": 1}),
        ("remove_group", {"group": "extra"}),
        ("migrate_to_multi_master", {"zones": ZONES}),
    ]


def list_module_runs(cluster, etcd):
    new_member = {"name": "b", "peer_urls": [etcd.allocate_member("b").peer_url], "state": "learner"}
    return [
        ("instance_group_info", {"cluster": cluster.name}),
        ("instance_group", {"cluster": cluster.name, "node_roles": ["node"], "node_labels": {"team": "a"}}),
        ("asg_rolling_update", {"cluster": cluster.name, "max_nodes": 1, "replace_all": True}),
        ("launch_config", {"name": "spare", "image": IMAGE, "instance_type": "m5.large"}),
        ("etcd_info", etcd.build_options()),
        ("etcd_member", etcd.build_options() | new_member),
    ]


def benchmark_commands(sizes, pods, lab, options):
    cluster = populate_cluster(
        lab, [Group(GROUP, 3), *(Group(f"pool-{n}", size) for n, size in enumerate(sizes))], pods
    )
    with closing(EtcdCluster(lab.directory / f"etcd-{pods}", "a")) as etcd:
        runs = [(name, name, {"cluster": cluster.name, **variables}) for name, variables in list_playbook_runs(lab)]
        runs[-1:-1] = [
            (name, write_playbook(lab, (f"nodeops.aws.{name}", arguments)), {})
            for name, arguments in list_module_runs(cluster, etcd)
        ]
        for name, playbook, variables in runs:
            if name == "migrate_to_multi_master":
                etcd_manager.simulate_joins(lab, cluster)
            for check in (True, False):
                metrics = measure_playbook(lab, options, playbook, variables, check=check, diff=check)
                yield f"{name}{' --check' * check} {metrics}"
                lab.wait_until_idle(300)


BENCHMARKS = {
    "commands-small": partial(benchmark_commands, [9], 50),
    "commands-large": partial(benchmark_commands, [300, 120, 60, *[9] * 12, *[3] * 12, *[0] * 12], 6000),
}
