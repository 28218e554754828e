apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: blueprints.setpoint.dev
spec:
  group: setpoint.dev
  scope: Cluster
  names: {kind: Blueprint, plural: blueprints, singular: blueprint, categories: [setpoint]}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Kind, type: string, jsonPath: .spec.schema.kind}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
    schema:
      openAPIV3Schema:
        description: A new kind, whose instances are made of other objects.
        type: object
        required: [spec]
        properties:
          spec:
            description: The same as the spec of a kro ResourceGraphDefinition.
            type: object
            required: [schema]
            properties:
              schema:
                description: The new kind.
                type: object
                required: [apiVersion, kind]
                properties:
                  group:
                    description: Its API group.
                    type: string
                    default: kro.run
                    maxLength: 253
                    x-kubernetes-validations: &immutable
                    - {rule: self == oldSelf, message: is immutable}
                  apiVersion:
                    description: Its version without the group, such as v1alpha1.
                    type: string
                    maxLength: 63
                    pattern: '^v[0-9]+((alpha|beta)[0-9]+)?$'
                    x-kubernetes-validations: *immutable
                  kind:
                    description: Its name, such as WebApp.
                    type: string
                    maxLength: 63
                    pattern: '^[A-Z][a-zA-Z0-9]*$'
                    x-kubernetes-validations: *immutable
                  scope:
                    description: Whether its instances live in namespaces.
                    type: string
                    default: Namespaced
                    enum: [Namespaced, Cluster]
                    x-kubernetes-validations: *immutable
                  spec: &free
                    description: The fields of an instance, each such as "integer | default=2".
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  types:
                    <<: *free
                    description: Named types that the fields can have.
                  status:
                    <<: *free
                    description: The status of an instance, as ${expressions} over the resources.
                  shortNames: &names
                    description: Abbreviations for kubectl.
                    type: array
                    maxItems: 32
                    x-kubernetes-list-type: set
                    items: {type: string, maxLength: 63}
                  categories:
                    <<: *names
                    description: Sets of kinds that it belongs to, such as all.
                  metadata:
                    description: Labels and annotations of its CustomResourceDefinition.
                    type: object
                    properties:
                      labels: &texts {type: object, additionalProperties: {type: string}}
                      annotations: *texts
                  additionalPrinterColumns:
                    description: What kubectl get shows, in place of State, Ready and Age.
                    type: array
                    items:
                      type: object
                      required: [name, type, jsonPath]
                      properties:
                        name: {type: string}
                        type: {type: string}
                        jsonPath: {type: string}
                        description: {type: string}
                        format: {type: string}
                        priority: {type: integer, format: int32}
              resources:
                description: What an instance is made of. Each is created after those that it refers to are ready.
                type: array
                maxItems: 500
                items:
                  type: object
                  required: [id]
                  x-kubernetes-validations:
                  - {rule: has(self.template) != has(self.externalRef), message: needs either template or externalRef}
                  properties:
                    id: {description: Its name in expressions., type: string}
                    template:
                      <<: *free
                      description: The object to apply, with ${expressions} in its values.
                    externalRef:
                      description: Objects that are only read.
                      type: object
                      required: [apiVersion, kind, metadata]
                      properties:
                        apiVersion: {type: string}
                        kind: {type: string}
                        metadata:
                          type: object
                          properties:
                            name: {description: Reads one object., type: string}
                            selector:
                              description: Reads a list. A label selector, or an expression that gives one.
                              x-kubernetes-preserve-unknown-fields: true
                            namespace:
                              description: The default is the instance's with a name, and every one with a selector.
                              type: string
                    forEach:
                      description: Iterators, each a name and a list. There is an object for every combination.
                      type: array
                      maxItems: 10
                      items: {type: object, minProperties: 1, maxProperties: 1, additionalProperties: {type: string}}
                    includeWhen:
                      description: Unless all of these hold, it is left out, with all that refers to it.
                      type: array
                      items: {type: string}
                    readyWhen:
                      description: It is ready when all of these hold. The default is when it exists.
                      type: array
                      items: {type: string}
          status:
            description: Whether the new kind is served.
            type: object
            default: {observedGeneration: 0}
            properties:
              observedGeneration: {description: The generation that this status is of., type: integer, format: int64}
              conditions:
                description: Ready is true while the spec has no mistakes and its kind is served.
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
              order:
                description: The ids of the resources, in the order of their creation.
                type: array
                items: {type: string}
