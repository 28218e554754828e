# What a Tenant is made of, beyond the rights of `edit`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: platform-tenants
  labels:
    setpoint.dev/aggregate-to-blueprints: "true"
rules:
- apiGroups: [""]
  resources: [namespaces, resourcequotas]
  verbs: [create, delete, get, patch]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings]
  verbs: [create, delete, get, patch]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: ["setpoint:module"]
  verbs: [bind]
