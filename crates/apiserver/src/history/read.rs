//! The reply to a get that asks for an object's history. So whoever may get the object may read that.

use http::header::ACCEPT;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use setpoint_kinds::rbac::Access;

use super::note::mark;
use super::{difference, is_secret, namespace_mark};
use crate::authz::Question;
use crate::error::{About, ApiError};
use crate::media::JSON;
use crate::registry::Names;
use crate::server::Call;
use crate::{Body, Response};

const MEDIA_TYPE: &str = "application/json;as=History;g=setpoint.dev;v=v1";

/// If not, that media type is refused as any other server would.
pub(crate) fn is_asked_for(call: &Call, headers: &HeaderMap) -> bool {
    headers.get(ACCEPT).is_some_and(|accepted| accepted == MEDIA_TYPE)
        && call.served.place.subresource.is_empty()
        && call.server.store.keeps_journal()
}

pub(crate) async fn answer(call: &Call) -> Result<Response, ApiError> {
    let (collection, namespace) = (call.served.collection(), namespace_mark(call));
    let Names { group, plural, .. } = call.served.resource();
    let access = Access::Resource { verb: "get", group, resource: plural, subresource: "", name: &call.name };
    let sees_all = Question::new(&call.user, "", access).is_allowed(&call.server).await;
    let snapshot = collection.snapshot();
    let (mut entries, mut last_mark) = (Vec::new(), Value::from(""));
    for entry in call.server.store.journal(collection, &call.namespace, &call.name).await?.iter().rev() {
        let Ok(Value::Object(mut note)) = serde_json::from_slice(&entry.note) else { continue };
        let (its_namespace, marks) = (note.remove("namespace"), note.remove("marks").unwrap_or_default());
        let is_of_this_namespace = its_namespace.as_ref().and_then(Value::as_str) == namespace.as_deref();
        if entry.revision > snapshot.revision() || !(is_of_this_namespace || sees_all) {
            continue;
        }
        // Its resource may have been put under encryption since.
        if is_secret(call) && note.get("action").is_some_and(|action| action != "created") {
            note.remove("object");
            note.insert("withheld".into(), "secret".into());
            let changes = note.get_mut("changes").and_then(Value::as_array_mut).into_iter().flatten();
            changes.for_each(|change| *change = json!({"path": change["path"]}));
        }
        note.insert("revision".into(), entry.revision.to_string().into());
        note.insert("followsGap".into(), (marks[0] != last_mark).into());
        last_mark = marks[1].clone();
        entries.push(note);
    }
    let object = snapshot.get(&call.namespace, &call.name);
    if object.is_none() && entries.is_empty() {
        return Err(ApiError::not_found(About::object(call.served.resource(), &call.name)));
    }
    let history = json!({
        "apiVersion": "setpoint.dev/v1",
        "kind": "History",
        "metadata": {"namespace": call.namespace, "name": call.name},
        "entries": entries,
        "endsWithGap": last_mark != mark(call, object.and_then(|it| difference::members(it.json())).as_ref()),
    });
    Ok(Body::whole(history.to_string()).reply(StatusCode::OK, JSON))
}
