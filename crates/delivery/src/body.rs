//! What is done to an object before it is applied.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::SHA256;
use serde_json::{Value, json};

/// What a server fills in, and an exported manifest brings along.
const SERVERS_OWN: [&str; 9] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "namespace",
    "resourceVersion",
    "selfLink",
    "uid",
];
/// The annotations that kubectl and controllers keep, and would write again.
const OTHERS_OWN: [&str; 3] = [
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "kubectl.kubernetes.io/last-applied-configuration",
];

/// Takes out what is not its author's to say, and spells the rest as the server stores it.
pub(crate) fn tidy(group: &str, kind: &str, body: &mut Value) {
    let Some(object) = body.as_object_mut() else { return };
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| !SERVERS_OWN.contains(&field.as_str()));
        if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
            annotations.retain(|name, _| !OTHERS_OWN.contains(&name.as_str()));
        }
    }
    if setpoint_api::table::resources().any(|it| it.group == group && it.kind == kind) {
        object.remove("status");
    }
    if (group, kind) == ("rbac.authorization.k8s.io", "ClusterRole")
        && object.get("aggregationRule").is_some_and(Value::is_object)
    {
        object.remove("rules");
    }
    // A server keeps no `stringData`, so a change to those keys would go unseen. Faulty ones are left for it to refuse.
    let plain = object.get("stringData").and_then(Value::as_object).filter(|_| (group, kind) == ("", "Secret"));
    let encode = |(key, text): (&String, &Value)| Some((key.clone(), BASE64_STANDARD.encode(text.as_str()?).into()));
    if let Some(encoded) = plain.and_then(|plain| plain.iter().map(encode).collect::<Option<Vec<(String, Value)>>>()) {
        let data = object.entry("data").or_insert(Value::Null);
        if data.is_null() {
            *data = json!({});
        }
        if let Some(data) = data.as_object_mut() {
            data.extend(encoded);
            object.remove("stringData");
        }
    }
}

/// The first `bytes` of the SHA-256 of `text`, in hexadecimal, which fits a label or a name.
pub(crate) fn digest(text: &str, bytes: usize) -> String {
    let sum = ring::digest::digest(&SHA256, text.as_bytes());
    sum.as_ref().iter().take(bytes).fold(String::new(), |digits, byte| format!("{digits}{byte:02x}"))
}
