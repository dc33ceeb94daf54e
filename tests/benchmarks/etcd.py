"""Growing etcd from one member to three on running hosts, compared with the minimum time that etcd allows."""

import statistics
import threading
import time
from contextlib import closing, suppress

from tests.lab.addresses import allocate_port
from tests.lab.etcd import CONNECTION_ERRORS, BackgroundWriter, EtcdCluster
from tests.lab.processes import wait_until

from .measure import measure_playbook, write_playbook


def start_member_when_added(first_member, member):
    """What a service manager would do on the new host, at no cost."""
    wait_until(
        lambda: any(member.peer_url in peer["peerURLs"] for peer in first_member.client.list_members()), interval=0.02
    )
    peers = (f"{peer.get('name', member.name)}={peer['peerURLs'][0]}" for peer in first_member.client.list_members())
    member.start(",".join(peers), "existing")


def retry_request(member, path, **body):
    def send_request():
        with suppress(*CONNECTION_ERRORS):
            return member.client.call(path, **body)

    return wait_until(send_request, path, interval=0.02)


def grow_with_raw_requests(cluster, new_members):
    """Each request is sent again every 20 ms until etcd accepts it, with no check of any kind."""
    first = cluster.initial_members[0]
    for member in new_members:
        added = retry_request(first, "cluster/member/add", peerURLs=[member.peer_url], isLearner=True)
        retry_request(first, "cluster/member/promote", ID=added["member"]["ID"])


def measure_growth(lab, grow_cluster):
    with closing(EtcdCluster(lab.directory / f"etcd-{allocate_port()}", "a", tls=True)) as cluster:
        first, new_members = cluster.initial_members[0], [cluster.allocate_member(name) for name in "bc"]
        for member in new_members:
            threading.Thread(target=start_member_when_added, args=(first, member), daemon=True).start()
        with BackgroundWriter(first.client) as writer:
            started_at = time.monotonic()
            grow_cluster(cluster, new_members)
            seconds = time.monotonic() - started_at
        if ["isLearner" in entry for entry in first.client.list_members()] != [False] * 3:
            raise SystemExit("etcd did not end with three voters.")
        return seconds, writer.longest_stall, len(writer.find_lost_keys(new_members[-1].wait_until_ready().client))


def benchmark_growth(lab, options):
    def grow_with_playbook(cluster, new_members):
        members = [
            {"name": member.name, "peer_urls": [member.peer_url], **cluster.build_options()} for member in new_members
        ]
        states = [member | {"state": state} for member in members for state in ("learner", "voter")]
        measure_playbook(lab, options, write_playbook(lab, *(("nodeops.aws.etcd_member", member) for member in states)))

    for label, grow_cluster in (
        ("etcd's own waits", grow_with_raw_requests),
        ("four etcd_member tasks", grow_with_playbook),
    ):
        seconds, stalls, lost = zip(*(measure_growth(lab, grow_cluster) for _ in range(options.runs)), strict=True)
        yield f"{label} {statistics.median(seconds):.1f} s, longest write stall {max(stalls):.2f} s, lost {sum(lost)}"


BENCHMARKS = {"etcd": benchmark_growth}
