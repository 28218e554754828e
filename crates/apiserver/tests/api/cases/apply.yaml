# A step sends `body`, with the case's own NAME, and expects `code`, or else success. `has` gives values by JSON
# pointer, `owners` gives some managers' paths, and `unchanged` says that the object is as the last step left it.
parts:
- &map {apiVersion: v1, kind: ConfigMap}
- &deployment {apiVersion: apps/v1, kind: Deployment}
- &pods
  selector: {matchLabels: {app: a}}
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: a}]}}
- &target {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}

cases:
  an applier's fields come and go with it:
  - {do: "APPLY cm/NAME?fieldManager=one&dryRun=All", body: *map, code: 201}
  - {do: "APPLY cm/NAME?fieldManager=one", body: &both {<<: *map, data: {a: "1", b: "1"}}, code: 201}
  - {do: "APPLY cm/NAME?fieldManager=one", body: *both, unchanged: true, owners: {one Apply: [data.a, data.b]}}
  - {do: "APPLY cm/NAME?fieldManager=two", body: {<<: *map, data: {b: "1"}}}
  - {do: "APPLY cm/NAME?fieldManager=one", body: *map, has: {/data: {b: "1"}}, owners: {one Apply: null}}

  a conflict names each owner and field:
  - {do: "POST cm?fieldManager=editor", body: {data: {a: "1"}}}
  - do: APPLY cm/NAME?fieldManager=one
    body: &other {<<: *map, data: {a: "2", b: "2"}}
    code: 409
    has:
      /message: 'Apply failed with 1 conflict: conflict with "editor" using v1: .data.a'
      /details/causes: [{reason: FieldManagerConflict, message: conflict with "editor" using v1, field: .data.a}]
  - {do: "APPLY cm/NAME?fieldManager=two", body: {<<: *map, data: {b: "1"}}}
  - do: APPLY cm/NAME?fieldManager=one
    body: *other
    code: 409
    has:
      /message: "Apply failed with 2 conflicts: conflicts with \"editor\" using v1:\n- .data.a\nconflicts with \"two\":\n- .data.b"
  - {do: "APPLY cm/NAME?fieldManager=one&force=true", body: *other, owners: {editor Update: [data], two Apply: null}}
  - {do: "MERGE cm/NAME?fieldManager=editor", body: {data: {b: "3"}}, owners: {one Apply: [data.a]}}

  bad requests:
  - {do: APPLY cm/NAME, body: *map, code: 422}
  - {do: "APPLY cm/NAME?fieldManager=one", body: {<<: *map, colour: red}, code: 500}
  - {do: "APPLY cm/NAME?fieldManager=one", body: {<<: *map, data: {a: 1}}, code: 500}
  - {do: "APPLY cm/NAME?fieldManager=one", body: {<<: *map, metadata: {finalizers: [a/b, a/b]}}, code: 500}
  - {do: "APPLY cm/NAME?fieldManager=one", body: {<<: *map, metadata: {managedFields: []}}, code: 400}
  - {do: "APPLY cm/NAME?fieldManager=one", body: {<<: *map, metadata: {uid: a}}, code: 409}
  - {do: "APPLY deploy/NAME/status?fieldManager=one", body: *deployment, code: 404}
  - {do: "APPLY cm/NAME?fieldManager=one", body: *map, code: 201}
  - {do: "APPLY cm/NAME?fieldManager=one", body: {<<: *map, metadata: {resourceVersion: "1"}}, code: 409}

  a client may rewrite the entries, but not spoil them:
  - {do: "POST cm?fieldManager=old", body: {data: {a: "1"}}}
  - {do: PUT cm/NAME, body: {data: {a: "1"}}, unchanged: true}
  - {do: MERGE cm/NAME, body: {metadata: {managedFields: [{manager: x, operation: Other}]}}, unchanged: true}
  - do: JSONPATCH cm/NAME
    body: [{op: replace, path: /metadata/managedFields/0/time, value: "2001-01-01T00:00:00Z"}]
    unchanged: true
  - {do: JSONPATCH cm/NAME, body: [{op: replace, path: /metadata/managedFields/0/manager, value: "\n"}], code: 422}
  - do: JSONPATCH cm/NAME
    body: [{op: replace, path: /metadata/managedFields/0/manager, value: new}]
    owners: {new Update: [data, data.a], old Update: null}

  a reset lasts until the next apply:
  - {do: POST cm, body: {data: {a: "1"}}}
  - {do: MERGE cm/NAME, body: {metadata: {managedFields: [{}]}}, has: &unowned {/metadata/managedFields: null}}
  - {do: MERGE cm/NAME, body: {data: {a: "2"}}, has: *unowned}
  - {do: "APPLY cm/NAME?fieldManager=one", body: *map, owners: {before-first-apply Update: [data, data.a]}}
  - {do: PUT cm/NAME, body: {metadata: {managedFields: []}, data: {a: "3"}}, has: *unowned}

  status and spec are owned apart, and defaults not at all:
  - do: APPLY deploy/NAME?fieldManager=one
    body: {<<: *deployment, spec: *pods, status: {replicas: 7}}
    owners: &applied
      one Apply:
      - spec.selector
      - spec.template.metadata.labels.app
      - spec.template.spec.containers.{"name":"app"}
      - spec.template.spec.containers.{"name":"app"}.image
      - spec.template.spec.containers.{"name":"app"}.name
  - do: APPLY deploy/NAME/status?fieldManager=two
    body: {<<: *deployment, metadata: {labels: {a: b}}, spec: {replicas: 9}, status: {replicas: 1}}
    has: {/spec/replicas: 1}
    owners: {<<: *applied, two Apply status: [status.replicas]}

  scale shares the replicas:
  - {do: "APPLY deploy/NAME?fieldManager=one", body: &two {<<: *deployment, spec: {<<: *pods, replicas: 2}}}
  - do: APPLY deploy/NAME/scale?fieldManager=two
    body: {apiVersion: autoscaling/v1, kind: Scale, spec: {replicas: 4}}
    code: 409
  - {do: "MERGE deploy/NAME/scale?fieldManager=scaler", body: {spec: {replicas: 5}}, has: *unowned}
  - {do: "APPLY deploy/NAME?fieldManager=one", body: *two, code: 409}
  - do: APPLY deploy/NAME?fieldManager=one
    body: {<<: *deployment, spec: *pods}
    has: {/spec/replicas: 5}
    owners: {<<: *applied, scaler Update scale: [spec.replicas]}

  scaling to the same size changes nothing:
  - {do: POST deploy, body: {spec: *pods}}
  - {do: MERGE deploy/NAME/scale, body: {spec: {replicas: 1}}}
  - {do: GET deploy/NAME, has: {/metadata/managedFields/0/manager: unknown, /metadata/managedFields/1: null}}

  what a create may not set has no owner:
  - {do: POST cm, body: {metadata: {deletionTimestamp: "2020-01-01T00:00:00Z"}}, has: *unowned}

  a binding and a deletion have no owner:
  - {do: "POST po?fieldManager=one", body: {spec: {containers: [{name: app, image: a}]}}}
  - {do: "POST po/NAME/binding?fieldManager=two", body: {target: {name: node}}}
  - {do: DELETE po/NAME, has: {/spec/nodeName: node, /metadata/managedFields/0/manager: one, /metadata/managedFields/1: null}}

  kubectl may take what it last applied from its own side:
  - do: POST cm?fieldManager=kubectl-client-side-apply
    body:
      data: {a: "1", b: changed}
      metadata:
        annotations:
          kubectl.kubernetes.io/last-applied-configuration: '{"apiVersion":"v1","kind":"ConfigMap","data":{"a":"1","b":"1"}}'
  - {do: "APPLY cm/NAME?fieldManager=one", body: &first {<<: *map, data: {a: "2"}}, code: 409}
  - {do: "APPLY cm/NAME?fieldManager=kubectl", body: *other, code: 409, has: {/details/causes/0/field: .data.b}}
  - {do: "APPLY cm/NAME?fieldManager=kubectl", body: *first, owners: {kubectl Apply: [data.a]}}
  - {do: "APPLY cm/NAME?fieldManager=kubectl", body: *first, unchanged: true}

  an autoscaler's field has one owner under both its names:
  - do: APPLY /apis/autoscaling/v1/namespaces/default/horizontalpodautoscalers/NAME?fieldManager=one
    body: {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, spec: {<<: *target, targetCPUUtilizationPercentage: 5}}
  - do: APPLY /apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers/NAME?fieldManager=two
    body:
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      spec: {metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 9}}}]}
    code: 409
    has: {/details/causes/0/field: .spec.targetCPUUtilizationPercentage}
