apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: setpoint:aggregate-to-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
- {apiGroups: [setpoint.dev], resources: [clusters, modules, syncs], verbs: [get, list, watch]}
---
# Whoever has `edit` may already act as any ServiceAccount of the namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: setpoint:aggregate-to-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
- {apiGroups: [setpoint.dev], resources: [clusters, modules, syncs], verbs: [create, delete, deletecollection, patch, update]}
