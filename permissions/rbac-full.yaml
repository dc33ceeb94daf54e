---
# Apply admission-policy.yaml too. Without it, these rules can write any ConfigMap in kube-system, and any pod.
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeops-full, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeops-full}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  # Keeps pods that tolerate a cordon from being rescheduled on the node that is being drained.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods, persistentvolumes]
    verbs: [list, watch]
  # Pod surge releases a pod from its ReplicaSet.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create]
  # Node ports, and the UID of default/kubernetes, which identifies the cluster.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [authorization.k8s.io]
    resources: [selfsubjectaccessreviews]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeops-full}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeops-full}
subjects:
  - {kind: ServiceAccount, name: nodeops-full, namespace: kube-system}
  - {kind: Group, name: nodeops-full, apiGroup: rbac.authorization.k8s.io}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeops-full, namespace: kube-system}
rules:
  # The journal, the rollback records and the autoscaler's priorities.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update, patch, delete]
  # The Leases that serialize runs.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, patch, delete]
  # kops's cluster-autoscaler add-on lists the groups and their bounds in its arguments.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [cluster-autoscaler]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeops-full, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeops-full}
subjects:
  - {kind: ServiceAccount, name: nodeops-full, namespace: kube-system}
  - {kind: Group, name: nodeops-full, apiGroup: rbac.authorization.k8s.io}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeops-full, namespace: kube-public}
rules:
  # The API's address for joining nodes.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [get]
  # A ServiceAccount without permissions and a Secret, with which a new API server is checked.
  - apiGroups: [""]
    resources: [serviceaccounts, secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [serviceaccounts, secrets]
    resourceNames: [nodeops-admission-probe]
    verbs: [delete]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [nodeops-admission-probe]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeops-full, namespace: kube-public}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeops-full}
subjects:
  - {kind: ServiceAccount, name: nodeops-full, namespace: kube-system}
  - {kind: Group, name: nodeops-full, apiGroup: rbac.authorization.k8s.io}
