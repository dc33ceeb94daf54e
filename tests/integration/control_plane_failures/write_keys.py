"""Gives a write a key that is the same in every run, so that a sweep can tell which writes are new."""

import re
import string

from tests.lab import ZONES
from tests.lab.control_plane_hosts.manifests import CLIENT_PORTS

_GENERATED_TOKEN = re.compile(r"\w*\d\w*")  # ids, hashes, counters and the parts of a timestamp
_JSON_TAG_VALUE = re.compile(r"'\{.*?\}'")  # such as a lock's holder


class WriteKeys:
    """For the writes of one run, in their order."""

    def __init__(self, lab):
        self._lab, self._previous_key, self._record_count = lab, "the start", 0

    def compute_key(self, call):
        """Return None for a Lease's renewal, which a timer causes and which changes nothing."""
        if call.action == "patch leases":
            return None
        key = f"{call.service} {call.action} {self._normalize(self._describe_target(call))}"
        if call.action.endswith(" configmaps"):  # A record's content differs from run to run, but not its position.
            self._record_count += 1
            return f"{key}, number {self._record_count} after {self._previous_key}"
        if call.service == "host":
            # The same code may write the same file twice in a run, for two joins.
            zones = sorted(host.instance.zone for host in self._lab.control_plane_hosts.list_target_hosts())
            key += f" in {' < '.join(call.params['call_sites'])}, with targets in {' '.join(zones)}"
        self._previous_key, self._record_count = key, 0
        return key

    def _describe_target(self, call):
        if call.service in ("host", "s3"):
            return call.target
        if call.service != "kubernetes":
            return _JSON_TAG_VALUE.sub("#", f"{call.target} {call.params}")
        if call.action.endswith(" nodes"):
            return f"{call.target} {call.params['body']}"
        pod = self._lab.kubelets.pods.objects.get(call.target) if " pods" in call.action else None
        return f"on {pod['spec'].get('nodeName')}" if pod else call.target

    def _normalize(self, text):
        """An instance is named after its zone, which its replacement shares."""
        aliases = {zone: f"zone-{letter}" for zone, letter in zip(ZONES, string.ascii_lowercase, strict=False)}
        for instance in list(self._lab.cloud.instances.values()):
            alias = f"{instance.role}-in-{aliases[instance.zone]}"
            aliases |= dict.fromkeys((instance.id, instance.ip, instance.node_name), alias)
        aliases |= {f":{port}": f":etcd-{name}" for name, port in CLIENT_PORTS.items()}
        pattern = "|".join(map(re.escape, aliases))
        return _GENERATED_TOKEN.sub("#", re.sub(rf"({pattern})(?!\d)", lambda match: aliases[match[0]], text))
