apiVersion: v1
kind: Namespace
metadata:
  name: platform
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: platform
data:
  repository: REPOSITORY
  tofuImage: TOFU_IMAGE
  appImage: APP_IMAGE
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: platform
  namespace: platform
---
# Only an administrator may write a Blueprint, so whoever can push to the repository is one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: platform
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
- {kind: ServiceAccount, namespace: platform, name: platform}
---
apiVersion: setpoint.dev/v1alpha1
kind: Sync
metadata:
  name: platform
  namespace: platform
spec:
  source:
    url: REPOSITORY
    path: cluster
  interval: 10s
  serviceAccountName: platform
  prune: true
