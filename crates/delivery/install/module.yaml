apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: modules.setpoint.dev
spec:
  group: setpoint.dev
  scope: Namespaced
  names: {kind: Module, plural: modules, singular: module, categories: [setpoint]}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
    - {name: Revision, type: string, jsonPath: .status.appliedRevision}
    - {name: Plan, type: string, jsonPath: .status.plan.id}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
    schema:
      openAPIV3Schema:
        description: Keeps an OpenTofu module from Git applied.
        type: object
        required: [spec]
        properties:
          metadata:
            type: object
            properties:
              name: {type: string, maxLength: 58}
          spec:
            description: What to apply, and with whose rights.
            type: object
            required: [source, serviceAccountName, image]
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
                    description: The root module. The default is the top of the repository.
                    type: string
                    maxLength: 1024
                  secretRef: &secret
                    description: A Secret in this namespace with the credentials. The ServiceAccount reads it.
                    type: object
                    required: [name]
                    properties:
                      name: &name {description: Its name., type: string, minLength: 1, maxLength: 253}
              interval:
                description: How often Git and the Secrets are read and a plan is made, such as 30s or 1h.
                type: string
                default: 10m
                maxLength: 24
                x-kubernetes-validations:
                - rule: duration(self) >= duration('1s')
                  message: must be a duration of at least 1s, such as 30s or 1h
              serviceAccountName:
                <<: *name
                pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'
                description: The ServiceAccount in this namespace that reads the Secrets, keeps the state and runs tofu.
              image:
                description: An image with tofu, a shell and the usual tools.
                type: string
                maxLength: 1024
                pattern: '^[^ ]+$'
              resources:
                description: Those of tofu's container, as in a pod.
                type: object
                properties:
                  requests: &quantities
                    type: object
                    maxProperties: 8
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                      pattern: '^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]+)?$'
                  limits: *quantities
              variables:
                description: The module's variables, by name. Each may be any value.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              variablesFrom:
                description: Variables whose text is in a Secret. They are sensitive, and win over the others.
                type: array
                maxItems: 64
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                items:
                  type: object
                  required: [name, secretKeyRef]
                  properties:
                    name: {<<: *name, description: The variable., pattern: '^[A-Za-z_][A-Za-z0-9_-]*$'}
                    secretKeyRef:
                      description: A key of a Secret in this namespace.
                      type: object
                      required: [name, key]
                      properties:
                        name: *name
                        key: {<<: *name, description: The key.}
              envFrom:
                description: Secrets whose keys become tofu's environment, for providers. A later one wins.
                type: array
                maxItems: 16
                items:
                  type: object
                  required: [secretRef]
                  properties:
                    secretRef: *secret
              drift:
                description: What happens when a plan has changes though the commit and the variables have none.
                type: string
                default: Correct
                enum: [Correct, Report]
              requireApproval:
                description: Applies only the plan that approvedPlan names.
                type: boolean
              approvedPlan:
                description: The status.plan.id of a plan that may be applied.
                type: string
                pattern: '^([0-9a-f]{20})?$'
              destroyOnDeletion:
                description: Destroys the infrastructure when the Module is deleted.
                type: boolean
              suspend:
                description: Stops polling, and starts no Job.
                type: boolean
          status:
            description: What the controller has seen.
            type: object
            default: {observedGeneration: 0}
            properties:
              observedGeneration: {description: The generation that this status is of., type: integer, format: int64}
              conditions:
                description: Ready is true while the latest commit and variables are applied, and no drift is known.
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
              appliedRevision: {description: The last commit that was applied whole., type: string}
              plan:
                description: The changes that are not applied yet. The Job's log has them in full.
                type: object
                properties:
                  id: {description: What approvedPlan takes., type: string}
                  summary: {type: string}
                  changes: {description: The first 20., type: array, items: {type: string}}
              outputs:
                description: The outputs that are not sensitive, by name.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              outputsSecret: {description: The Secret with a key for each sensitive output., type: string}
              record:
                description: What the controller remembers over a restart. Its form is not part of the API.
                type: object
                x-kubernetes-preserve-unknown-fields: true
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: setpoint:module-controller
rules:
- {apiGroups: [setpoint.dev], resources: [modules], verbs: [get, patch]}
- {apiGroups: [setpoint.dev], resources: [modules/status], verbs: [patch]}
- {apiGroups: [batch], resources: [jobs], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [impersonate]}
- {apiGroups: [""], resources: [events], verbs: [create, patch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: setpoint:module-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "setpoint:module-controller"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: module-controller}
---
# What a Module's ServiceAccount needs in its own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: setpoint:module
rules:
- {apiGroups: [""], resources: [secrets], verbs: [create, delete, get, list, patch, update]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, delete, get, update]}
- {apiGroups: [batch], resources: [jobs], verbs: [create, delete]}
