# Each document is a target and the cases that start from it. A case gives its `result`, or the start of its `error`.
type: core/v1.Container
target: {env: [{name: A, value: a}, {name: B}, {name: C}]}
cases:
  items merge by their key, in place:
    patch: {env: [{name: B, value: b}]}
    result: {env: [{name: A, value: a}, {name: B, value: b}, {name: C}]}
  null removes a field of an item:
    patch: {env: [{name: A, value: null}]}
    result: {env: [{name: A}, {name: B}, {name: C}]}
  a new item goes first:
    patch: {env: [{name: D}]}
    result: {env: [{name: D}, {name: A, value: a}, {name: B}, {name: C}]}
  named items take the order of the patch:
    patch: {env: [{name: C}, {name: D}, {name: A}]}
    result: {env: [{name: B}, {name: C}, {name: D}, {name: A, value: a}]}
  an empty list changes nothing:
    patch: {env: []}
    result: {env: [{name: A, value: a}, {name: B}, {name: C}]}
  null removes the list:
    patch: {env: null}
    result: {}
  $patch deletes an item, if it is there:
    patch: {env: [{name: A, $patch: delete}, {name: Z, $patch: delete}]}
    result: {env: [{name: B}, {name: C}]}
  an item that is deleted and given starts afresh:
    patch: {env: [{name: A}, {name: A, $patch: delete}]}
    result: {env: [{name: A}, {name: B}, {name: C}]}
  $patch replaces the list:
    patch: {env: [{name: D}, {$patch: replace}, {name: A}]}
    result: {env: [{name: D}, {name: A}]}
  $patch leaves no trace in a list that was absent:
    patch: {env: null, ports: [{containerPort: 1, $patch: delete}, {containerPort: 2, name: null}]}
    result: {ports: [{containerPort: 2}]}
  $setElementOrder alone reorders:
    patch: {$setElementOrder/env: [{name: C}, {name: B}, {name: A}]}
    result: {env: [{name: C}, {name: B}, {name: A, value: a}]}
  $setElementOrder places new items among those it does not name:
    patch: {$setElementOrder/env: [{name: C}, {name: D}, {name: A}], env: [{name: D}]}
    result: {env: [{name: B}, {name: C}, {name: D}, {name: A, value: a}]}
  $setElementOrder with an addition and a deletion, as kubectl apply sends it:
    patch: {$setElementOrder/env: [{name: A}, {name: D}], env: [{name: D}, {name: B, $patch: delete}]}
    result: {env: [{name: A, value: a}, {name: C}, {name: D}]}
  $setElementOrder of an absent list:
    patch: {env: null, $setElementOrder/ports: [{containerPort: 1}]}
    result: {}
  $setElementOrder must agree with the items:
    patch: {$setElementOrder/env: [{name: A}, {name: B}], env: [{name: B}, {name: A}]}
    error: '500 env: the item "A" is not where $setElementOrder puts it'
  $setElementOrder must be a list:
    patch: {$setElementOrder/env: A}
    error: '500 env: $setElementOrder needs a list'
  $setElementOrder must name a field:
    patch: {$setElementOrder: []}
    error: 400 "$setElementOrder" must have the form
  an item needs its key:
    patch: {env: [{value: x}]}
    error: '500 env: an item does not contain declared merge key: name'
  items are of one type:
    patch: {env: [A]}
    error: '500 env: the items of a merged list must all have one type'
  $patch has only two values:
    patch: {env: [{$patch: merge}]}
    error: '500 env: $patch must be "replace" or "delete"'
  a patch that is no object:
    patch: [1]
    error: 400 a strategic merge patch must be a JSON object
---
type: core/v1.Container
target: {args: [a], env: [{name: A, value: "1"}, {name: B}, {name: A, value: "2"}], ports: [{containerPort: 1}]}
cases:
  a list with no strategy is replaced, and a key may be a number:
    patch: {args: [b], env: null, ports: [{containerPort: 1, name: p}]}
    result: {args: [b], ports: [{containerPort: 1, name: p}]}
  the first item with a key takes the patch:
    patch: {args: null, env: [{name: A, value: "3"}], ports: null}
    result: {env: [{name: A, value: "3"}, {name: A, value: "2"}, {name: B}]}
  a deletion takes every item with the key:
    patch: {args: null, env: [{name: A, $patch: delete}], ports: null}
    result: {env: [{name: B}]}
---
type: meta/v1.ObjectMeta
target: {finalizers: [a, b, c]}
cases:
  strings merge as a set:
    patch: {finalizers: [d, b, d]}
    result: {finalizers: [d, a, b, c]}
  $deleteFromPrimitiveList:
    patch: {$deleteFromPrimitiveList/finalizers: [b, z]}
    result: {finalizers: [a, c]}
  all three at once, as kubectl apply sends them:
    patch: {$deleteFromPrimitiveList/finalizers: [a], $setElementOrder/finalizers: [c, b, d], finalizers: [d]}
    result: {finalizers: [c, b, d]}
  $deleteFromPrimitiveList takes values of the list's type:
    patch: {$deleteFromPrimitiveList/finalizers: [1]}
    error: '500 finalizers: the items of a merged list must all have one type'
---
type: apps/v1.DeploymentSpec
target: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}}
cases:
  objects merge:
    patch: {strategy: {type: Recreate}}
    result: {strategy: {type: Recreate, rollingUpdate: {maxSurge: 1}}}
  $patch replaces an object:
    patch: {strategy: {$patch: replace, type: Recreate}}
    result: {strategy: {type: Recreate}}
  $patch empties an object:
    patch: {strategy: {$patch: delete}}
    result: {strategy: {}}
  $retainKeys drops the other keys:
    patch: {strategy: {$retainKeys: [type], type: Recreate}}
    result: {strategy: {type: Recreate}}
  $retainKeys still merges the keys it keeps:
    patch: {strategy: {$retainKeys: [rollingUpdate], rollingUpdate: {maxUnavailable: 2}, type: null}}
    result: {strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 2}}}
  $retainKeys must list what the patch sets:
    patch: {strategy: {$retainKeys: [rollingUpdate], type: Recreate}}
    error: '400 strategy: the patch sets "type"'
  $retainKeys must be a list:
    patch: {strategy: {$retainKeys: type}}
    error: '400 strategy: $retainKeys must be a list'
  an unknown field is kept for field validation to report:
    patch: {strategy: null, typo: {a: 1}}
    result: {typo: {a: 1}}
---
type: core/v1.PodSpec
target: {containers: [{name: c, env: [{name: A}]}], volumes: [{name: v, emptyDir: {}}]}
cases:
  lists merge inside merged items, and $retainKeys works in one:
    patch: {containers: [{name: c, env: [{name: B}]}], volumes: [{name: v, $retainKeys: [name, nfs], nfs: {path: /}}]}
    result: {containers: [{name: c, env: [{name: B}, {name: A}]}], volumes: [{name: v, nfs: {path: /}}]}
---
type: core/v1.EphemeralContainer
target: {env: [{name: A}]}
cases:
  an inlined field keeps its strategy:
    patch: {env: [{name: B}]}
    result: {env: [{name: B}, {name: A}]}
---
type: policy/v1.PodDisruptionBudgetSpec
target: {selector: {matchLabels: {a: b}}}
cases:
  a field whose strategy is to replace:
    patch: {selector: {matchLabels: {c: d}}}
    result: {selector: {matchLabels: {c: d}}}
