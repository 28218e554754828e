apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: syncs.setpoint.dev
spec:
  group: setpoint.dev
  scope: Namespaced
  names: {kind: Sync, plural: syncs, singular: sync, categories: [setpoint]}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
    - {name: Revision, type: string, jsonPath: .status.appliedRevision}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
    schema:
      openAPIV3Schema:
        description: Keeps one cluster, or several in waves, equal to a folder in Git.
        type: object
        required: [spec]
        properties:
          spec:
            description: What to apply, where, and with whose rights.
            type: object
            required: [source, serviceAccountName]
            properties:
              source:
                description: The folder in Git.
                type: object
                required: [url]
                properties:
                  url:
                    description: The repository, over https, http, ssh or git.
                    type: string
                    maxLength: 2048
                    pattern: '^((https?|ssh|git)://|[A-Za-z0-9_][A-Za-z0-9_.-]*@[^/: ]+:)[^ ]+$'
                  ref:
                    description: A branch, a tag or a whole commit id. The default is the repository's default branch.
                    type: string
                    maxLength: 255
                  path:
                    description: Manifests, a kustomization or a chart. The default is the top of the repository.
                    type: string
                    maxLength: 1024
                  secretRef: &secret
                    description: A Secret in this namespace with the credentials. The ServiceAccount reads it.
                    type: object
                    required: [name]
                    properties:
                      name: &name
                        description: Its name.
                        type: string
                        minLength: 1
                        maxLength: 253
                  helm:
                    description: The values of a chart.
                    type: object
                    properties:
                      valuesFiles:
                        description: Files in the repository, relative to the path. A later one wins.
                        type: array
                        maxItems: 16
                        items: {type: string, minLength: 1, maxLength: 1024}
                      values:
                        description: Values that win over the files.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
              interval:
                description: How often Git is asked for a new commit, such as 30s or 1h.
                type: string
                default: 1m
                maxLength: 24
                x-kubernetes-validations: &duration
                - rule: duration(self) >= duration('100ms')
                  message: must be a duration of at least 100ms, such as 30s or 1h
              serviceAccountName:
                <<: *name
                pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'
                description: The ServiceAccount in this namespace that reads the Secrets and, in this cluster, applies.
              targetNamespace:
                description: Where objects go that name no namespace. The default is the Sync's own.
                type: string
                maxLength: 63
                pattern: &label '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'
              prune:
                description: Deletes the objects that this Sync created, once they have left Git.
                type: boolean
              allowEmpty:
                description: Accepts a commit that has no objects.
                type: boolean
              drift:
                description: What happens when someone changes a field that Git sets.
                type: string
                default: Correct
                enum: [Correct, Report]
              rollbackAfter:
                description: How long a commit has to become healthy. The default is for ever, and 10m with waves.
                type: string
                maxLength: 24
                x-kubernetes-validations: *duration
              suspend:
                description: Stops polling, applying and watching.
                type: boolean
              dependsOn:
                description: Syncs in this namespace that must be ready before a commit is applied.
                type: array
                maxItems: 32
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                items:
                  type: object
                  required: [name]
                  properties: {name: *name}
              waves:
                description: Groups of Clusters that get each commit in turn, in place of this cluster.
                type: array
                minItems: 1
                maxItems: 16
                x-kubernetes-validations:
                - rule: self.all(wave, self.exists_one(other, other.name == wave.name))
                  message: must not repeat a name
                items:
                  type: object
                  required: [name, selector]
                  properties:
                    name: {description: Its name in the status., type: string, maxLength: 63, pattern: *label}
                    selector:
                      description: Clusters in this namespace, by label. Each belongs to the first wave that selects it.
                      type: object
                      x-kubernetes-map-type: atomic
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties: {type: string}
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required: [key, operator]
                            properties:
                              key: {type: string}
                              operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                              values: {type: array, items: {type: string}}
                    check:
                      description: A Prometheus query that must hold once the wave is healthy.
                      type: object
                      required: [url, query]
                      x-kubernetes-validations:
                      - rule: has(self.min) || has(self.max)
                        message: needs min or max
                      - rule: '!has(self.min) || !has(self.max) || self.min <= self.max'
                        message: min must not be above max
                      properties:
                        url:
                          description: Where Prometheus is, without /api/v1.
                          type: string
                          maxLength: 2048
                          pattern: '^https?://[^/?#@ ]+(/[^?# ]*)?$'
                        query: {description: It must give at least one value., type: string, minLength: 1, maxLength: 8192}
                        min: {description: No value may be less., type: number}
                        max: {description: No value may be more., type: number}
                        for:
                          description: How long it must hold without a break. The default is one answer.
                          type: string
                          maxLength: 24
                          x-kubernetes-validations: *duration
                        secretRef: *secret
          status:
            description: How far the clusters are from Git.
            type: object
            default: {observedGeneration: 0}
            properties:
              observedGeneration: {description: The generation that this status is of., type: integer, format: int64}
              conditions:
                description: Ready is true while every cluster has the latest commit, and is healthy and without drift.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string}
                    status: {type: string}
                    reason: {type: string}
                    message: {type: string}
                    lastTransitionTime: {type: string, format: date-time}
                    observedGeneration: {type: integer, format: int64}
              sourceRevision: {description: The commit that the ref names., type: string}
              appliedRevision: {description: The last commit that every cluster had at once., type: string}
              failedRevision: {description: 'The commit that was rolled back, until a later one is good.', type: string}
              clusters:
                description: Each Cluster that a wave selects.
                type: array
                items:
                  type: object
                  properties:
                    name: {type: string}
                    wave: {type: string}
                    revision: {description: The commit that it has., type: string}
                    ready: {description: 'True, False, or Unknown while it cannot be reached.', type: string}
                    message: {type: string}
              drift:
                description: The first 20 fields that differ from Git.
                type: array
                items:
                  type: object
                  properties:
                    cluster: {type: string}
                    kind: {type: string}
                    namespace: {type: string}
                    name: {type: string}
                    field: {description: Absent if the whole object is gone., type: string}
                    writer: {description: Absent if the cluster does not tell., type: string}
              waitingFor:
                description: The first 20 objects in this cluster that hold the Sync back.
                type: array
                items:
                  type: object
                  properties:
                    apiVersion: {type: string}
                    kind: {type: string}
                    namespace: {type: string}
                    name: {type: string}
              record:
                description: What the controller remembers over a restart. Its form is not part of the API.
                type: object
                x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.setpoint.dev
spec:
  group: setpoint.dev
  scope: Namespaced
  names: {kind: Cluster, plural: clusters, singular: cluster, categories: [setpoint]}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Another cluster, which the waves of Syncs in this namespace select by its labels.
        type: object
        required: [spec]
        properties:
          spec:
            description: The way to it.
            type: object
            required: [secretRef]
            properties:
              secretRef:
                description: A Secret in this namespace, with a kubeconfig under the key kubeconfig.
                type: object
                required: [name]
                properties:
                  name: {description: Its name., type: string, minLength: 1, maxLength: 253}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: setpoint:sync-controller
rules:
- {apiGroups: [setpoint.dev], resources: [syncs/status], verbs: [patch]}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [impersonate]}
- {apiGroups: [""], resources: [events], verbs: [create, patch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: setpoint:sync-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "setpoint:sync-controller"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: sync-controller}
