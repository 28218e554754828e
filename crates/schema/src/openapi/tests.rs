use std::collections::HashSet;

use setpoint_api::table;

use super::*;

const SERVER: Server<'_> = Server { version: "1.34", patch_types: &["application/strategic-merge-patch+json"] };
const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/{namespace}/deployments/{name}";

fn everything() -> Vec<Served> {
    table::resources()
        .map(|resource| Served { resource, subresources: resource.subresources.iter().collect() })
        .collect()
}

fn document(api_version: &str, served: &[Served]) -> Value {
    let version = table::group_versions().iter().find(|version| version.api_version == api_version).unwrap();
    serde_json::from_slice(&v3_document(version, served, SERVER)).unwrap()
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
    let endpoints = [Discovery::Core, Discovery::Groups, Discovery::Group("apps"), Discovery::Version];
    let discovery = endpoints.map(|endpoint| serde_json::from_slice(&v3_discovery_document(endpoint, SERVER)).unwrap());
    let (served, mut seen) = (everything(), HashSet::new());
    let versions = table::group_versions().iter().map(|version| document(version.api_version, &served));
    for document in versions.chain(discovery) {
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
    assert!(patch["requestBody"]["content"].as_object().unwrap().keys().eq(SERVER.patch_types));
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
