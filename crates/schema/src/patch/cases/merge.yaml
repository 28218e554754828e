# Each document is a target and the cases that start from it. A case gives its `result`, or the start of its `error`.
target: {l: [1], o: {a: 1, b: null}}
cases:
  objects merge, and a null that was there stays:
    patch: {o: {c: 2}}
    result: {l: [1], o: {a: 1, b: null, c: 2}}
  null removes:
    patch: {l: null, o: {a: null, z: null}}
    result: {o: {b: null}}
  anything else replaces:
    patch: {l: [2, null], o: x}
    result: {l: [2, null], o: x}
  a new object loses its nulls:
    patch: {l: {a: {b: null}}, o: null}
    result: {l: {a: {}}}
  so do the objects in a list:
    patch: {l: [{a: null, b: [{c: null}]}], o: null, z: [{a: null}]}
    result: {l: [{b: [{}]}], z: [{}]}
  unless the list replaces an object:
    patch: {o: [{a: null}]}
    result: {l: [1], o: [{a: null}]}
  directives mean nothing:
    patch: {o: {$patch: delete}}
    result: {l: [1], o: {$patch: delete, a: 1, b: null}}
  integers keep every digit:
    patch: {l: [9223372036854775807], o: null}
    result: {l: [9223372036854775807]}
  a patch that is no object:
    patch: [1]
    error: 400 a merge patch must be a JSON object
