"""The one place that selects a provisioner."""

from ..._common.errors import PreconditionError
from ..reports import EtcdTraits
from ..state import ControlPlaneState
from .base import Provisioner
from .kops import EtcdManagerProvisioner, KopsKubeadmProvisioner, KopsStaticPodsProvisioner
from .kubeadm import KubeadmProvisioner
from .static_pods import StaticPodsProvisioner

_PLAIN_PROVISIONERS: dict[str, type[Provisioner]] = {
    provisioner.name: provisioner for provisioner in (KubeadmProvisioner, StaticPodsProvisioner)
}
_KOPS_PROVISIONERS: dict[str, type[Provisioner]] = {
    provisioner.name: provisioner
    for provisioner in (EtcdManagerProvisioner, KopsKubeadmProvisioner, KopsStaticPodsProvisioner)
}


def select_provisioner(state: ControlPlaneState) -> Provisioner:
    """Use what the hosts report, or else the kops state store."""
    request, kops_state = state.request, state.cluster.cache.kops_state
    sources = (request.etcd_facts, *(result.get("report") for result in (request.reports or {}).values()))
    name = next((source["provisioner"] for source in sources if source), None)
    if name is None:
        if kops_state and kops_state.store.list_keys("manifests/etcd/"):
            return EtcdManagerProvisioner(state)
        raise PreconditionError(
            f"etcd-manager does not run the etcd of {request.cluster}, so this run must connect to its hosts. "
            "Set control_plane_hosts to an inventory group that has their connection variables."
        )
    if not kops_state and name not in _PLAIN_PROVISIONERS:
        raise PreconditionError(
            f"{name} runs the etcd of {request.cluster}, but no kops state store was found. Set state_store."
        )
    return (_KOPS_PROVISIONERS if kops_state else _PLAIN_PROVISIONERS)[name](state)


def get_etcd_traits(provisioner_name: str | None) -> EtcdTraits:
    """`provisioner_name` is None for a host that could not be inspected."""
    return _KOPS_PROVISIONERS.get(provisioner_name or "", Provisioner).etcd_traits
