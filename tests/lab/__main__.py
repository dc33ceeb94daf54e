"""Leaves a lab running, for trying playbooks by hand."""

import argparse
import contextlib
import math
import shlex
import signal
import sys
import time
from pathlib import Path

from . import Group, Lab, Timings
from .binaries import get_binary_path
from .control_plane_hosts import ControlPlaneHostsLab, etcd_manager
from .observer.cleanup import SETTINGS

_BACKUP_INTERVAL_SECONDS = 900  # as etcd-manager's


def parse_options(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description=__doc__)
    parser.add_argument("--boot", type=float, default=5, help="seconds from a launch to a Ready node (default 5)")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--plain", action="store_true", help="tagged Auto Scaling groups with no kops state store")
    kinds.add_argument(
        "--hosts",
        type=int,
        choices=(1, 3),
        help="control-plane hosts that run etcd as static pods, without kops",
    )
    return parser.parse_args(arguments)


def create_cluster(lab, options):
    if options.hosts:
        lab.create_control_plane_workload()
        return lab.cluster
    if options.plain:
        cluster = lab.create_plain_cluster(Group("nodes", 12), capacity={"cpu": "4"})
    else:
        cluster = lab.create_kops_cluster()
        etcd_manager.simulate_joins(lab, cluster)
    lab.workloads.create_baseline()
    return cluster


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("# Starting the lab...", flush=True)
    timings = Timings(boot=options.boot, pod_start=0.5, pod_stop=0.5)
    lab = ControlPlaneHostsLab("static-pods", host_count=options.hosts) if options.hosts else Lab()
    with contextlib.suppress(KeyboardInterrupt), lab:
        vars(lab.timings).update(vars(timings))
        cluster = create_cluster(lab, options)
        lab.observer.allow_changes(*SETTINGS)  # A playbook that is run by hand may be meant to change any of them.
        lab.observer.capacity.max_surge = math.inf
        print("# Paste this into another terminal:")
        print("unset AWS_PROFILE AWS_SESSION_TOKEN AWS_URL KOPS_STATE_STORE K8S_AUTH_CONTEXT K8S_AUTH_HOST")
        for name, value in lab.env.items():
            print(f"export {name}={shlex.quote(value)}")
        directories = f"{Path(sys.executable).parent}:{get_binary_path('kubectl').parent}"
        print(f'export PATH={shlex.quote(directories)}:"$PATH"')
        if options.hosts:
            print(f"export ANSIBLE_INVENTORY={lab.inventory}")
        print(f"ansible-playbook nodeops.aws.status -e cluster={cluster.name}")
        print("# Ctrl-C stops the lab and prints the observer's summary.", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(_BACKUP_INTERVAL_SECONDS)
                if cluster.state_store:
                    etcd_manager.write_backups(lab, cluster)
        print(f"\n{lab.observer.format_summary()}", *lab.errors, sep="\n")


if __name__ == "__main__":
    main()
