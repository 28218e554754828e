# Each document is a target and the cases that start from it. A case gives its `result`, or the start of its `error`.
target: {a: 1, o: {k: v}}
cases:
  add sets a key, new or not:
    patch: [{op: add, path: /a, value: 2}, {op: add, path: /o/z, value: null}]
    result: {a: 2, o: {k: v, z: null}}
  remove:
    patch: [{op: remove, path: /o/k}]
    result: {a: 1, o: {}}
  move and copy:
    patch: [{op: copy, from: /o, path: /c}, {op: move, from: /o/k, path: /a}]
    result: {a: v, c: {k: v}, o: {}}
  test passes on an equal value, and takes a missing key for null:
    patch: [{op: test, path: /o, value: {k: v}}, {op: test, path: /z, value: null}]
    result: {a: 1, o: {k: v}}
  replace adds a missing key:
    patch: [{op: replace, path: /z, value: 2}]
    result: {a: 1, o: {k: v}, z: 2}
  replace the whole:
    patch: [{op: replace, path: "", value: {b: 1}}]
    result: {b: 1}
  escaped and empty keys:
    patch: [{op: add, path: /a~1b~01, value: 2}, {op: add, path: /, value: 3}, {op: remove, path: /o}]
    result: {a: 1, a/b~1: 2, "": 3}
  a failed test names its operation:
    patch: [{op: remove, path: /o}, {op: test, path: /a, value: "1"}]
    error: '422 operation 1: test "/a": the value is not the expected one'
  remove a missing key:
    patch: [{op: remove, path: /z}]
    error: '422 operation 0: remove "/z"'
  add below a missing key:
    patch: [{op: add, path: /z/k, value: 1}]
    error: '422 operation 0: add "/z/k": there is no object or list at "/z"'
  move into itself:
    patch: [{op: move, from: /o, path: /o/k}]
    error: '422 operation 0: move "/o/k": there is no object or list at "/o"'
  move with no source:
    patch: [{op: move, path: /z}]
    error: '422 operation 0: move "/z": `from` is missing'
  a path without its slash:
    patch: [{op: remove, path: a}]
    error: '422 operation 0: remove "a": a path must start with `/`'
  no path:
    patch: [{op: remove}]
    error: '422 operation 0: `path` is missing'
  an unknown operation:
    patch: [{op: append, path: /a}]
    error: '422 operation 0: append "/a": `op` must be'
  an operation that is no object:
    patch: [1]
    error: '400 operation 0: it must be an object'
  a patch that is no list:
    patch: {op: remove, path: /a}
    error: 400 a JSON patch must be a list
---
target: {l: [a, b, c]}
cases:
  add inserts, and a dash appends:
    patch: [{op: add, path: /l/1, value: m}, {op: add, path: /l/-, value: x}, {op: add, path: /l/5, value: z}]
    result: {l: [a, m, b, c, x, z]}
  a negative index counts from the end:
    patch: [{op: remove, path: /l/-1}, {op: replace, path: /l/-2, value: x}, {op: add, path: /l/-1, value: z}]
    result: {l: [x, b, z]}
  move counts its destination after the source has gone:
    patch: [{op: move, from: /l/0, path: /l/2}]
    result: {l: [b, c, a]}
  add past the end:
    patch: [{op: add, path: /l/4, value: x}]
    error: '422 operation 0: add "/l/4": a list of 3 has no position "4"'
  remove before the start:
    patch: [{op: remove, path: /l/-4}]
    error: '422 operation 0: remove "/l/-4": a list of 3 has no position'
  replace at the dash:
    patch: [{op: replace, path: /l/-, value: x}]
    error: '422 operation 0: replace "/l/-": a list of 3 has no position'
