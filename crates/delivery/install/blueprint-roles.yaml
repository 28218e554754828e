apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: setpoint:blueprint-controller
rules:
- {apiGroups: [setpoint.dev], resources: [blueprints, blueprints/status], verbs: [get, patch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create, delete, get, list, patch]}
# For the role that covers each new kind.
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [create, delete, escalate, get, patch]}
- {apiGroups: [""], resources: [serviceaccounts], resourceNames: [blueprint-instances], verbs: [impersonate]}
# To find why a part is not ready.
- {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [get, list]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list]}
- {apiGroups: [networking.k8s.io], resources: [ingressclasses], verbs: [get, list]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list]}
- {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get, list]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: setpoint:blueprint-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "setpoint:blueprint-controller"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: blueprint-controller}
---
# All that is done for an instance is done with these rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: setpoint:blueprint-instances
aggregationRule:
  clusterRoleSelectors:
  - matchLabels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
  - matchLabels: {setpoint.dev/aggregate-to-blueprints: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: setpoint:blueprint-instances
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "setpoint:blueprint-instances"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: blueprint-instances}
# It reads with these rights to find causes. It could use them anyway, by impersonation.
- {kind: ServiceAccount, namespace: kube-system, name: blueprint-controller}
