//! The way from kubectl's client-side apply to its server-side one, and back.

use serde_json::Value;
use setpoint_api::json;
use setpoint_api::reflect::View;

use super::changes::Changes;
use super::config::{check, named_fields};
use super::guide::Guide;
use super::set::FieldSet;

/// The only manager for which the annotation counts.
pub(super) const KUBECTL: &str = "kubectl";
const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// What validation allows for all of an object's annotations.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

fn annotation(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][ANNOTATION].as_str().filter(|text| !text.is_empty())
}

/// What kubectl last applied from its own side, as far as nobody has changed it since. It may take that without force.
pub(super) fn fields(live: &Value, api_version: &str, guide: Guide) -> Option<FieldSet<'static>> {
    let last: Value = serde_json::from_str(annotation(live)?).ok()?;
    if last["apiVersion"] != api_version || check(&last, guide).is_err() {
        return None;
    }
    let mut fields = named_fields(&last, guide).ok()?;
    let changes = Changes::between(View::Any(&last), View::Any(live), guide).ok()?;
    fields.subtract(&changes.written);
    fields.subtract(&changes.removed);
    Some(fields.into_owned())
}

/// Keeps the annotation up to date where there is one, so that client-side apply still works. It goes if it does not fit.
pub(super) fn refresh(object: &mut Value, config: &Value) {
    if annotation(object).is_none() {
        return;
    }
    let mut config = config.clone();
    annotations(&mut config).map(|all| all.remove(ANNOTATION));
    let Some(all) = annotations(object) else { return };
    all.insert(ANNOTATION.into(), format!("{}\n", String::from_utf8_lossy(&json::to_vec(&config))).into());
    if all.iter().map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum::<usize>()
        > MAX_ANNOTATION_BYTES
    {
        all.remove(ANNOTATION);
    }
}

fn annotations(object: &mut Value) -> Option<&mut serde_json::Map<String, Value>> {
    object.pointer_mut("/metadata/annotations")?.as_object_mut()
}
