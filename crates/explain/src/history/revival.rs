//! What must be taken from a deleted object before it can be created again.

use serde_json::Value;

/// The rest belongs to one life of the object, or to controllers.
const LASTING_METADATA: [&str; 4] = ["name", "namespace", "labels", "annotations"];

/// The error says why it would not be the same.
pub(super) fn prepare(object: &mut Value) -> Result<(), &'static str> {
    let is = |api_version: &str, kind: &str| object["apiVersion"] == api_version && object["kind"] == kind;
    if is("v1", "PersistentVolumeClaim") && object["spec"]["volumeName"].is_string() {
        return Err("a new claim would not get its volume back; free that first, and then create the claim");
    }
    if is("batch/v1", "Job") && object["spec"]["manualSelector"] != true {
        keep(object, "/spec", |name| name != "selector");
        for labels in ["/metadata/labels", "/spec/template/metadata/labels"] {
            keep(object, labels, |name| !name.ends_with("controller-uid"));
        }
    }
    keep(object, "", |name| name != "status");
    keep(object, "/metadata", |name| LASTING_METADATA.contains(&name));
    Ok(())
}

fn keep(object: &mut Value, pointer: &str, wanted: impl Fn(&str) -> bool) {
    object
        .pointer_mut(pointer)
        .and_then(Value::as_object_mut)
        .into_iter()
        .for_each(|it| it.retain(|name, _| wanted(name)));
}
