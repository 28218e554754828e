use std::collections::HashSet;

use setpoint_api::table;

use super::*;

const PATCH_TYPES: [&str; 2] = ["application/merge-patch+json", "application/strategic-merge-patch+json"];
const V2: Format = Format { dialect: Dialect::V2, protobuf: false };
const V3: Format = Format { dialect: Dialect::V3, protobuf: false };
const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/{namespace}/deployments/{name}";

fn everything() -> Vec<Served> {
    table::resources()
        .map(|resource| Served { resource, subresources: resource.subresources.iter().collect() })
        .collect()
}

fn assemble(format: Format, built_in: &BuiltIn, definitions: &[Value]) -> Vec<u8> {
    let descriptions =
        &HashMap::from([("io.k8s.api.core.v1.Pod", "A pod."), ("io.k8s.api.core.v1.Pod/spec", "Its wishes.")]);
    let (style, frame) = (Style { format, patch_types: &PATCH_TYPES, descriptions }, Frame::new(format, "1.34"));
    let mut parts = vec![built_in.describe(style)];
    parts.extend(definitions.iter().map(|it| custom(it.to_string().as_bytes(), None, style).unwrap()));
    let section = |index: usize| {
        let entries = Vec::from_iter(parts.iter().map(|part| &part[index][..]).filter(|entries| !entries.is_empty()));
        [&frame.openings[index][..], &entries.join(frame.separator)].concat()
    };
    [section(0), section(1), frame.end.into()].concat()
}

fn parse(format: Format, built_in: &BuiltIn, definitions: &[Value]) -> Value {
    serde_json::from_slice(&assemble(format, built_in, definitions)).unwrap()
}

fn document(api_version: &str, served: &[Served]) -> Value {
    let resources = served.iter().filter(|served| served.resource.api_version == api_version).cloned().collect();
    parse(V3, &BuiltIn { resources, ..BuiltIn::default() }, &[])
}

fn for_custom() -> BuiltIn {
    BuiltIn { for_custom_kinds: true, for_custom_scale: true, ..BuiltIn::default() }
}

fn definition(group: &str, kind: &str, schema: Value) -> Value {
    let parts = json!({"status": {}, "scale": {}});
    let served = json!({"name": "v1", "served": true, "schema": {"openAPIV3Schema": schema}, "subresources": parts});
    json!({
        "spec": {"group": group, "scope": "Namespaced", "versions": [served, {"name": "v2", "served": false}]},
        "status": {"acceptedNames": {"plural": "pies", "kind": kind, "listKind": format!("{kind}List")}},
    })
}

fn pie(spec: Value) -> [Value; 1] {
    [definition("my-co.example.com", "Pie", json!({"type": "object", "properties": {"spec": spec}}))]
}

/// Each string under `key`, at any depth.
fn collect<'a>(value: &'a Value, key: &str, found: &mut Vec<&'a str>) {
    found.extend(value.get(key).and_then(Value::as_str));
    match value {
        Value::Object(entries) => entries.values().for_each(|value| collect(value, key, found)),
        Value::Array(items) => items.iter().for_each(|item| collect(item, key, found)),
        _ => {}
    }
}

#[test]
fn every_reference_resolves_and_every_operation_has_its_own_id() {
    let endpoints = vec![Discovery::Core, Discovery::Groups, Discovery::Group("apps"), Discovery::Version];
    let (whole, pie) = (BuiltIn { endpoints, resources: everything(), ..for_custom() }, pie(json!({})));
    let versions = table::group_versions().iter().map(|version| document(version.api_version, &whole.resources));
    for document in versions.chain([parse(V2, &whole, &pie), parse(V3, &whole, &pie), parse(V3, &for_custom(), &pie)]) {
        let mut seen = HashSet::new();
        let (mut references, mut ids) = (Vec::new(), Vec::new());
        collect(&document, "$ref", &mut references);
        collect(&document, "operationId", &mut ids);
        assert!(!references.is_empty() && !ids.is_empty());
        references.iter().for_each(|target| assert!(document.pointer(&target[1..]).is_some(), "{target}"));
        ids.iter().for_each(|id| assert!(seen.insert(id.to_string()), "{id}"));
    }
}

/// Without these, kubectl validates on the client and builds patches from the types compiled into it.
#[test]
fn kubectl_finds_field_validation_and_strategic_merge_under_patch() {
    let patch = &document("apps/v1", &everything())["paths"][DEPLOYMENT]["patch"];
    assert_eq!(
        patch["x-kubernetes-group-version-kind"],
        json!({"group": "apps", "version": "v1", "kind": "Deployment"})
    );
    let mut parameters = patch["parameters"].as_array().unwrap().iter();
    assert!(parameters.any(|parameter| parameter["name"] == "fieldValidation" && parameter["in"] == "query"));
    assert!(patch["requestBody"]["content"].as_object().unwrap().keys().eq(PATCH_TYPES));
}

#[test]
fn schemas_carry_what_explain_and_apply_read() {
    let document = document("apps/v1", &everything());
    let reference = |name| json!({"$ref": format!("#/components/schemas/io.k8s.api.{name}")});
    for (place, expected) in [
        ("api.apps.v1.Deployment/x-kubernetes-group-version-kind/0/kind", json!("Deployment")),
        ("api.apps.v1.Deployment/properties/apiVersion", json!({"type": "string"})),
        ("api.apps.v1.DeploymentSpec/properties/strategy/x-kubernetes-patch-strategy", json!("retainKeys")),
        ("api.apps.v1.DeploymentStrategy/properties/type/enum", json!(["Recreate", "RollingUpdate"])),
        ("api.core.v1.Container/required", json!(["name"])),
        ("api.core.v1.ContainerPort/properties/protocol/default", json!("TCP")),
        ("api.core.v1.PodSpec/properties/affinity", reference("core.v1.Affinity")),
        ("api.core.v1.PodSpec/properties/nodeSelector/additionalProperties", json!({"type": "string", "default": ""})),
        (
            "api.core.v1.PodSpec/properties/volumes",
            json!({
                "type": "array",
                "items": {"allOf": [reference("core.v1.Volume")], "default": {}},
                "x-kubernetes-list-type": "map",
                "x-kubernetes-list-map-keys": ["name"],
                "x-kubernetes-patch-strategy": "merge,retainKeys",
                "x-kubernetes-patch-merge-key": "name",
            }),
        ),
        (
            "apimachinery.pkg.util.intstr.IntOrString",
            json!({"format": "int-or-string", "oneOf": [{"type": "integer"}, {"type": "string"}]}),
        ),
    ] {
        assert_eq!(document.pointer(&format!("/components/schemas/io.k8s.{place}")), Some(&expected), "{place}");
    }
}

#[test]
fn only_what_is_served_is_described() {
    let mut served = everything();
    served.retain(|served| ["deployments", "pods"].contains(&served.resource.plural));
    served.iter_mut().for_each(|served| served.subresources.retain(|subresource| subresource.name == "scale"));
    let document = document("apps/v1", &served);
    let paths: Vec<_> =
        document["paths"].as_object().unwrap().keys().filter(|path| !path.contains("/watch/")).collect();
    let (collection, scale) = (DEPLOYMENT.trim_end_matches("/{name}"), format!("{DEPLOYMENT}/scale"));
    assert_eq!(paths, ["/apis/apps/v1/", "/apis/apps/v1/deployments", collection, DEPLOYMENT, &scale]);
    assert_eq!(document["paths"][&scale]["put"]["x-kubernetes-group-version-kind"]["group"], "autoscaling");
    assert_eq!(document["components"]["schemas"].get("io.k8s.api.apps.v1.DaemonSet"), None);
}

#[test]
fn v2_says_the_same_in_its_own_way() {
    let built_in = BuiltIn { resources: everything(), ..BuiltIn::default() };
    let [v2, v3] = [V2, V3].map(|format| parse(format, &built_in, &[]));
    let pod = &v2["definitions"]["io.k8s.api.core.v1.Pod"];
    assert_eq!(pod["description"], "A pod.");
    let spec = json!({"$ref": "#/definitions/io.k8s.api.core.v1.PodSpec", "description": "Its wishes."});
    assert_eq!(pod["properties"]["spec"], spec);
    assert_eq!(
        v3["components"]["schemas"]["io.k8s.api.core.v1.Pod"]["properties"]["spec"]["description"],
        "Its wishes."
    );
    assert_eq!(v2["definitions"]["io.k8s.apimachinery.pkg.api.resource.Quantity"], json!({"type": "string"}));
    let patch = &v2["paths"][DEPLOYMENT]["patch"];
    assert_eq!(patch["consumes"], json!(PATCH_TYPES));
    assert_eq!(patch["parameters"][0]["in"], "body");
    assert_eq!(patch["parameters"][1], json!({"name": "dryRun", "in": "query", "type": "string", "uniqueItems": true}));
    assert_eq!(patch["responses"]["200"]["schema"]["$ref"], "#/definitions/io.k8s.api.apps.v1.Deployment");
}

#[test]
fn v3_publishes_a_custom_schema_as_given_and_v2_loosens_it() {
    let (text, either) = (json!({"type": "string"}), json!([{"type": "integer"}, {"type": "string"}]));
    let (open, int_or_string) = ("x-kubernetes-preserve-unknown-fields", "x-kubernetes-int-or-string");
    let nullable = json!({"type": "array", "nullable": true, "items": text});
    for (given, in_v3, in_v2) in [
        (json!({"type": "string", "default": "a", "not": {"enum": ["b"]}}), None, text.clone()),
        (json!({"type": "string", "example": "a"}), Some(text.clone()), text.clone()),
        (json!({"type": "object", open: true, "properties": {"a": text}}), None, json!({open: true})),
        (
            json!({"type": "object", "required": ["a", "default"], "properties": {"a": nullable, "default": text}}),
            None,
            json!({"type": "object", "required": ["default"], "properties": {"a": {}, "default": text}}),
        ),
        (json!({"required": ["a"], "additionalProperties": nullable}), None, json!({"additionalProperties": {}})),
        (
            json!({int_or_string: true}),
            Some(json!({int_or_string: true, "anyOf": either})),
            json!({int_or_string: true}),
        ),
        (
            json!({int_or_string: true, "anyOf": [{"minimum": 1}]}),
            Some(json!({int_or_string: true, "anyOf": [{"minimum": 1}], "allOf": [{"anyOf": either}]})),
            json!({int_or_string: true}),
        ),
    ] {
        let [v2, v3] = [V2, V3].map(|format| parse(format, &for_custom(), &pie(given.clone())));
        let spec = |schemas: &Value| schemas["com.example.my-co.v1.Pie"]["properties"]["spec"].clone();
        assert_eq!(spec(&v2["definitions"]), in_v2, "{given}");
        assert_eq!(spec(&v3["components"]["schemas"]), in_v3.unwrap_or(given));
    }
}

#[test]
fn a_custom_kind_has_the_standard_fields_and_no_strategic_merge() {
    let document = parse(V3, &for_custom(), &pie(json!({"type": "object", "x-kubernetes-embedded-resource": true})));
    let fields = &document["components"]["schemas"]["com.example.my-co.v1.Pie"]["properties"];
    assert!(fields.as_object().unwrap().keys().eq(["apiVersion", "kind", "metadata", "spec"]));
    assert_eq!(fields["spec"]["required"], json!(["kind", "apiVersion"]));
    assert_eq!(fields["spec"]["properties"]["metadata"], fields["metadata"]);
    assert_eq!(document["paths"].as_object().unwrap().len(), 5);
    let patch = &document["paths"]["/apis/my-co.example.com/v1/namespaces/{namespace}/pies/{name}"]["patch"];
    assert_eq!(patch["operationId"], "patchMyCoExampleComV1NamespacedPie");
    assert!(patch["requestBody"]["content"].as_object().unwrap().keys().eq(&PATCH_TYPES[..1]));
}

#[test]
fn a_custom_kind_cannot_replace_a_built_in_type() {
    let impostor = definition("meta.apis.pkg.apimachinery.k8s.io", "Status", json!({"type": "object"}));
    let name = "io.k8s.apimachinery.pkg.apis.meta.v1.Status";
    assert_eq!(
        parse(V2, &for_custom(), &[impostor])["definitions"][name],
        parse(V2, &for_custom(), &[])["definitions"][name]
    );
}

/// The values at the end of `route`, a series of field numbers.
fn follow<'a>(message: &'a [u8], route: &[u32]) -> Vec<&'a [u8]> {
    let [first, rest @ ..] = route else { return vec![message] };
    let (mut reader, mut found) = (crate::protobuf::wire::Reader(message), Vec::new());
    while let Some((number, payload)) = reader.field().unwrap() {
        if number == *first {
            found.extend(follow(payload.bytes().unwrap(), rest));
        }
    }
    found
}

#[test]
fn protobuf_has_each_value_under_its_number() {
    let pie = pie(json!({"type": "string", "description": "Filling.", "enum": ["fig"]}));
    let (name, path) = ("com.example.my-co.v1.Pie", "/apis/my-co.example.com/v1/pies");
    for (dialect, route, expected) in [
        (Dialect::V2, &[1][..], "2.0"),
        (Dialect::V2, &[8, 2, 1], path),
        (Dialect::V2, &[8, 2, 2, 8, 8, 1, 2, 3, 4], "fieldValidation"),
        (Dialect::V2, &[9, 1, 1], name),
        (Dialect::V2, &[9, 1, 2, 25, 1, 2, 4], "Filling."),
        (Dialect::V2, &[9, 1, 2, 25, 1, 2, 20, 2], "\"fig\""),
        (Dialect::V2, &[9, 1, 2, 31, 1], "x-kubernetes-group-version-kind"),
        (Dialect::V3, &[4, 1, 1], path),
        (Dialect::V3, &[5, 1, 1, 1], name),
        (Dialect::V3, &[5, 1, 1, 2, 1, 31, 1, 2, 1, 34], "Filling."),
    ] {
        let document = assemble(Format { dialect, protobuf: true }, &for_custom(), &pie);
        assert!(follow(&document, route).contains(&expected.as_bytes()), "{dialect:?} {route:?}");
    }
}
