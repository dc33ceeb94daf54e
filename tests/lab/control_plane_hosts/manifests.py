"""Static pod manifests, in the forms in which real control-plane hosts have them."""

from ..binaries import get_etcd_version

PKI = "/etc/kubernetes/pki/etcd"
CLIENT_PORTS = {"main": 4001, "events": 4002}
PEER_PORTS = {"main": 2380, "events": 2381}
ETCD_MANIFESTS = {"main": "etcd.yaml", "events": "etcd-server-events.yaml"}
API_PORT = 6443


def format_client_url(ip, etcd):
    return f"https://{ip}:{CLIENT_PORTS[etcd]}"


def format_peer_url(ip, etcd):
    return f"https://{ip}:{PEER_PORTS[etcd]}"


def _build_pod(name, container, mounts):
    """`mounts` maps paths in the container to paths on the host."""
    container |= {"name": name, "volumeMounts": [{"name": f"v{i}", "mountPath": p} for i, p in enumerate(mounts)]}
    volumes = [{"name": f"v{i}", "hostPath": {"path": path}} for i, path in enumerate(mounts.values())]
    metadata = {"name": name, "namespace": "kube-system"}
    spec = {"hostNetwork": True, "containers": [container], "volumes": volumes}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def build_etcd_pod(name, member, ip, initial_cluster=None, overrides=None):
    """It bootstraps a new cluster unless `initial_cluster` is given.

    main has flags and events has environment variables, as old versions of kops wrote them.
    """
    settings = {
        "name": member,
        "data-dir": "/var/etcd/data",
        "listen-client-urls": format_client_url(ip, name),
        "advertise-client-urls": format_client_url(ip, name),
        "listen-peer-urls": format_peer_url(ip, name),
        "initial-advertise-peer-urls": format_peer_url(ip, name),
        "initial-cluster": initial_cluster or f"{member}={format_peer_url(ip, name)}",
        **({"initial-cluster-state": "existing"} if initial_cluster else {}),
    }
    for prefix in ("", "peer-"):
        settings |= {f"{prefix}cert-file": "/pki/member.crt", f"{prefix}key-file": "/pki/member.key"}
        settings |= {f"{prefix}trusted-ca-file": "/pki/ca.crt", f"{prefix}client-cert-auth": "true"}
    settings |= overrides or {}
    mounts = {"/var/etcd": f"/mnt/etcd-{name}", "/pki": PKI}
    image = f"registry.invalid/etcd:{get_etcd_version()}"
    if name == "main":
        command = ["etcd", *(f"--{flag}={value}" for flag, value in settings.items())]
        return _build_pod("etcd", {"image": image, "command": command}, mounts)
    env = [{"name": f"ETCD_{flag.upper().replace('-', '_')}", "value": value} for flag, value in settings.items()]
    container = {"image": image, "command": ["/usr/local/bin/etcd"], "env": env}
    return _build_pod(f"etcd-server-{name}", container, mounts)


def build_managed_etcd_pod(name, member, ip, peer_address, initial_cluster=None):
    """etcd-manager advertises names that only its own pods resolve. A closed port stands for those."""
    peer_url = format_peer_url(peer_address, name)
    overrides = {
        "advertise-client-urls": format_client_url(peer_address, name),
        "listen-peer-urls": peer_url,
        "initial-advertise-peer-urls": peer_url,
        "initial-cluster": initial_cluster or f"{member}={peer_url}",
        "peer-cert-file": f"/pki/{name}.crt",
        "peer-key-file": f"/pki/{name}.key",
    }
    return build_etcd_pod(name, member, ip, initial_cluster, overrides)


def build_controller_pods():
    """No process runs for these, because the lab has one scheduler and one controller manager."""
    names = ("kube-controller-manager", "kube-scheduler")
    return [_build_pod(name, {"image": f"registry.invalid/{name}", "command": [name]}, {}) for name in names]


def build_api_server_pod(control_plane, ip, clusters):
    _, *flags = control_plane.build_apiserver_command(format_client_url(ip, "main"), ip, API_PORT)
    flags += ["--etcd-cafile=/pki/ca.crt", "--etcd-certfile=/pki/client.crt", "--etcd-keyfile=/pki/client.key"]
    if "events" in clusters:
        flags.append(f"--etcd-servers-overrides=/events#{format_client_url(ip, 'events')}")
    container = {"image": "registry.invalid/kube-apiserver", "command": ["kube-apiserver"], "args": flags}
    return _build_pod("kube-apiserver", container, {"/pki": PKI})
