---
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeops-preview, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeops-preview}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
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
metadata: {name: nodeops-preview}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeops-preview}
subjects:
  - {kind: ServiceAccount, name: nodeops-preview, namespace: kube-system}
  - {kind: Group, name: nodeops-preview, apiGroup: rbac.authorization.k8s.io}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeops-preview, namespace: kube-system}
rules:
  # The journal, the rollback records and the autoscaler's priorities.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list]
  # The Leases that serialize runs.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list]
  # kops's cluster-autoscaler add-on lists the groups and their bounds in its arguments.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [cluster-autoscaler]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeops-preview, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeops-preview}
subjects:
  - {kind: ServiceAccount, name: nodeops-preview, namespace: kube-system}
  - {kind: Group, name: nodeops-preview, apiGroup: rbac.authorization.k8s.io}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeops-preview, namespace: kube-public}
rules:
  # The API's address for joining nodes.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeops-preview, namespace: kube-public}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeops-preview}
subjects:
  - {kind: ServiceAccount, name: nodeops-preview, namespace: kube-system}
  - {kind: Group, name: nodeops-preview, apiGroup: rbac.authorization.k8s.io}
