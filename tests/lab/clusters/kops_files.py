"""The files and user data that kops renders for a cluster, reduced to the parts that tools read."""

import base64
import gzip

import yaml

from ..binaries import KUBERNETES_VERSION
from ..kube.bootstrap import compute_config_hash

VERSION = "1.34.1"
ETCD_CLUSTERS = ("main", "events")
_CREATION_TIMESTAMP = "2026-01-01T00:00:00Z"
_BOOTSTRAP_SCRIPT = """#!/bin/bash
set -o errexit
set -o nounset
set -o pipefail

mkdir -p /opt/kops/conf
cd /opt/kops

{write_environment}

/opt/kops/bin/nodeup --install-systemd-unit --conf=/opt/kops/conf/kube_env.yaml
"""


class _Dumper(yaml.SafeDumper):
    """Writes as Go's YAML library does: double quotes, and literal blocks for several lines."""

    def ignore_aliases(self, data):
        return True

    def choose_scalar_style(self):
        if "\n" in self.event.value:
            return "|"
        return '"' if not self.event.implicit[0] else super().choose_scalar_style()


def dump_yaml(document):
    return yaml.dump(document, Dumper=_Dumper, width=10**6)


def build_manifest(kind, name, spec, labels=None):
    metadata = {"creationTimestamp": _CREATION_TIMESTAMP, "name": name, **({"labels": labels} if labels else {})}
    return dump_yaml({"apiVersion": "kops.k8s.io/v1alpha2", "kind": kind, "metadata": metadata, "spec": spec})


def build_cluster_spec(cluster, subnets, control_planes):
    members = [{"encryptedVolume": True, "instanceGroup": g.name, "name": g.zones[0][-1]} for g in control_planes]
    return {
        "api": {"loadBalancer": {"class": "Network", "type": "Public"}},
        "authorization": {"rbac": {}},
        "cloudProvider": "aws",
        "configBase": cluster.config_base,
        "etcdClusters": [{"etcdMembers": members, "name": name} for name in ETCD_CLUSTERS],
        "kubernetesVersion": KUBERNETES_VERSION,
        "networkCIDR": subnets[0]["CidrBlock"].rsplit(".", 2)[0] + ".0.0/16",
        "networking": {"calico": {}},
        "subnets": [
            {"cidr": s["CidrBlock"], "name": s["AvailabilityZone"], "type": "Public", "zone": s["AvailabilityZone"]}
            for s in subnets
        ],
    }


def build_completed_spec(spec):
    handler = {"enabled": True, "enableSpotInterruptionDraining": True}
    handler["managedASGTag"] = "aws-node-termination-handler/managed"
    kubelet = {"cgroupDriver": "systemd", "cloudProvider": "external", "clusterDomain": "cluster.local"}
    return spec | {
        "keyStore": f"{spec['configBase']}/pki",
        "kubelet": kubelet | spec.get("kubelet", {}),
        "masterKubelet": kubelet | spec.get("masterKubelet", {}),
        "nodeTerminationHandler": handler | spec.get("nodeTerminationHandler", {}),
    }


def build_node_config(cluster, cluster_spec, group, spec, labels, taints, control_planes):
    kubelet = cluster_spec["kubelet"] | spec.get("kubelet", {}) | {"nodeLabels": labels}
    config = {
        "Assets": {name: [f"{'0' * 64}@https://assets.invalid/{name}/kubelet"] for name in ("amd64", "arm64")},
        "CAs": {},
        "ClusterName": cluster.name,
        "Hooks": [None, None],
        "KeypairIDs": {"kubernetes-ca": "1"},
        "KubeletConfig": kubelet | ({"taints": sorted(set(taints))} if taints else {}),
        "KubernetesVersion": KUBERNETES_VERSION,
        "Networking": cluster_spec["networking"],
        "UpdatePolicy": "automatic",
        "containerdConfig": {"logLevel": "info"},
    }
    if "amazonvpc" in cluster_spec["networking"]:
        config["DefaultMachineType"] = spec["machineType"]
    if group.role == "control-plane":
        config |= {
            "APIServerConfig": {"KubeAPIServer": {"apiServerCount": len(control_planes)}},
            "EtcdClusterNames": list(ETCD_CLUSTERS),
            "etcdManifests": [f"{cluster.config_base}/manifests/etcd/{n}-{group.name}.yaml" for n in ETCD_CLUSTERS],
        }
    return dump_yaml(config)


def build_etcd_manifest(cluster, name):
    command = (
        f"/etcd-manager --backup-store={cluster.config_base}/backups/etcd/{name} --volume-name-tag=k8s.io/etcd/{name}"
    )
    metadata = {
        "name": f"etcd-manager-{name}",
        "namespace": "kube-system",
        "labels": {"k8s-app": f"etcd-manager-{name}"},
    }
    container = {"name": "etcd-manager", "image": "etcd-manager", "command": ["/bin/sh", "-c", command]}
    return dump_yaml({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})


def build_user_data(cluster, group, spec, config):
    extra = [(part["name"], part["type"], part["content"]) for part in spec.get("additionalUserData", [])]
    if group.role == "bastion":
        return _build_multipart(extra) if extra else ""
    environment = {
        "CloudProvider": "aws",
        "ClusterName": cluster.name,
        "InstanceGroupName": group.name,
        "NodeupConfigHash": compute_config_hash(config.encode()),
    }
    if group.role == "node":
        server = {"servers": [f"https://kops-controller.internal.{cluster.name}:3988/"]}
        text = dump_yaml(environment | {"InstanceGroupRole": "Node", "ConfigServer": server})
    else:
        text = dump_yaml(environment | {"InstanceGroupRole": "ControlPlane", "ConfigBase": cluster.config_base})
    if spec.get("compressUserData"):
        compressed = base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()
        write = f'echo "{compressed}" | base64 -d | gzip -d > conf/kube_env.yaml'
    else:
        write = f"cat > conf/kube_env.yaml << '__EOF_KUBE_ENV'\n{text}\n__EOF_KUBE_ENV"
    script = _BOOTSTRAP_SCRIPT.format(write_environment=write)
    return _build_multipart([("nodeup.sh", "text/x-shellscript", script), *extra]) if extra else script


def _build_multipart(parts):
    lines = ['Content-Type: multipart/mixed; boundary="MIMEBOUNDARY"', "MIME-Version: 1.0", ""]
    for name, content_type, content in parts:
        lines += ["--MIMEBOUNDARY", f'Content-Disposition: attachment; filename="{name}"']
        lines += ["Content-Transfer-Encoding: 7bit", f"Content-Type: {content_type}", "Mime-Version: 1.0", "", content]
    return "\r\n".join([*lines, "--MIMEBOUNDARY--", ""])
