//! Blueprints, from their YAML to the objects of an instance.

mod compiling;
mod evaluating;
mod status;

use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::table;
use setpoint_blueprint::{Draft, Evaluation, Graph, Served, Want};

const DATABASE: &str = "
type: object
properties:
  metadata: {type: object}
  spec:
    type: object
    properties:
      size: {type: integer}
      2fa: {type: boolean}
      tuning: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {ratio: {type: number}}}
  status:
    type: object
    properties:
      hosts: {type: array, items: {type: string}}
      since: {type: string, format: date-time}
";

fn yaml(text: &str) -> Value {
    setpoint_schema::yaml::documents(text.as_bytes()).expect("the test's YAML is valid").remove(0)
}

fn served(api_version: &str, kind: &str) -> Option<Served> {
    let built_in = table::resources().find(|known| known.api_version == api_version && known.kind == kind);
    let schema = setpoint_api::json::from_value(yaml(DATABASE)).ok().map(Arc::new);
    match kind {
        "Database" => Some(Served { namespaced: true, schema }),
        "Aggregated" => Some(Served { namespaced: true, schema: None }),
        _ => built_in.map(|resource| Served { namespaced: resource.namespaced, schema: None }),
    }
}

/// The spec of a Blueprint for the kind App.
fn spec(schema: &str, resources: &str) -> Value {
    let mut spec = yaml(&format!("schema: {{{schema}}}\nresources:\n{resources}"));
    for (field, default) in [("apiVersion", "v1"), ("kind", "App")] {
        if spec["schema"][field].is_null() {
            spec["schema"][field] = default.into();
        }
    }
    spec
}

fn compile(spec: &Value) -> Result<Graph, Vec<String>> {
    let graph = Draft::parse(spec).and_then(|draft| draft.compile(&served));
    graph.map_err(|problems| problems.iter().map(ToString::to_string).collect())
}

fn graph(schema: &str, resources: &str) -> Graph {
    compile(&spec(schema, resources)).expect("the Blueprint compiles")
}

/// A resource that is a ConfigMap named as its id. `rest` are more fields of the resource.
fn config(id: &str, data: &str, rest: &str) -> String {
    let template = format!("apiVersion: v1, kind: ConfigMap, metadata: {{name: {id}}}, data: {{{data}}}");
    format!("- {{id: {id}, template: {{{template}}}, {rest}}}\n")
}

fn instance(spec: Value) -> Value {
    json!({"apiVersion": "kro.run/v1", "kind": "App", "metadata": {"name": "shop", "namespace": "team"}, "spec": spec})
}

fn objects(evaluation: &mut Evaluation<'_>, node: usize) -> Vec<Value> {
    let want = evaluation.want(node);
    assert!(matches!(want, Want::Objects(_)), "{want:?}");
    if let Want::Objects(objects) = want { objects } else { Vec::new() }
}
