//! What the steps of one request note down: warnings for the caller, and facts for the audit log.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use http::header::WARNING;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use setpoint_api::meta::v1::{ObjectMeta, TypeMeta};
use setpoint_api::{Object, json};

use crate::flow::Place;

/// Clients and proxies limit the size of a reply's headers, so warnings are cut to these: each, and together.
const MAX_WARNING_BYTES: (usize, usize) = (1024, 8192);

/// Clones share it. A step that runs twice notes nothing twice.
#[derive(Clone, Default)]
pub(crate) struct Notes(Arc<Mutex<Noted>>);

#[derive(Default)]
struct Noted {
    warnings: Vec<String>,
    warning_bytes: usize,
    /// `None` unless the request is audited.
    audit: Option<ForAudit>,
    place: Weak<Place>,
    author: Option<Arc<str>>,
}

#[derive(Clone, Default)]
pub(crate) struct ForAudit {
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) sent: Option<Sent>,
    keeps_object: bool,
}

#[derive(Clone)]
pub(crate) struct Sent {
    /// Empty unless it was to be kept.
    pub(crate) json: Bytes,
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
}

impl Notes {
    /// For a write of the server's own, which history would otherwise leave out.
    pub(crate) fn credit_to(&self, user: &str) {
        self.0.lock().author = Some(user.into());
    }

    pub(crate) fn author(&self) -> Option<Arc<str>> {
        self.0.lock().author.clone()
    }

    /// It is sent with the reply, whether that is a refusal or not.
    pub(crate) fn warn(&self, warning: impl Into<String>) {
        let ((each, together), mut text) = (MAX_WARNING_BYTES, warning.into());
        text.truncate(text.floor_char_boundary(each));
        let mut noted = self.0.lock();
        if !text.is_empty() && noted.warning_bytes + text.len() <= together && !noted.warnings.contains(&text) {
            noted.warning_bytes += text.len();
            noted.warnings.push(text);
        }
    }

    pub(crate) fn warn_all(&self, warnings: impl IntoIterator<Item = String>) {
        warnings.into_iter().for_each(|warning| self.warn(warning));
    }

    pub(crate) fn send_warnings(&self, headers: &mut HeaderMap) {
        for text in &self.0.lock().warnings {
            let quoted = text.replace('\\', r"\\").replace('"', r#"\""#).replace(char::is_control, " ");
            let value = HeaderValue::from_bytes(format!("299 - \"{quoted}\"").as_bytes());
            headers.extend(value.map(|value| (WARNING, value)));
        }
    }

    /// The room that the request has in its user's budget.
    pub(crate) fn takes(&self, place: &Arc<Place>) {
        self.0.lock().place = Arc::downgrade(place);
    }

    /// The request is about to wait on a webhook, which may itself need that room.
    pub(crate) fn calls_out(&self) {
        self.0.lock().place.upgrade().inspect(|place| place.make_way());
    }

    /// From now on annotations are kept, and with `keeps_object`, what is sent too.
    pub(crate) fn start_audit(&self, keeps_object: bool) {
        self.0.lock().audit.get_or_insert_default().keeps_object = keeps_object;
    }

    pub(crate) fn end_audit(&self) {
        self.0.lock().audit = None;
    }

    /// Whether an annotation is worth working out.
    pub(crate) fn is_audited(&self) -> bool {
        self.0.lock().audit.is_some()
    }

    /// Whether an annotation may show what the request holds.
    pub(crate) fn audits_bodies(&self) -> bool {
        self.0.lock().audit.as_ref().is_some_and(|audit| audit.keeps_object)
    }

    /// The first value for a key stands.
    pub(crate) fn annotate(&self, key: &str, value: impl Into<String>) {
        if let Some(audit) = &mut self.0.lock().audit {
            audit.annotations.entry(key.into()).or_insert_with(|| value.into());
        }
    }

    /// The object that the client has sent, before admission.
    pub(crate) fn sent_object(&self, object: &dyn Object, kind: &TypeMeta) {
        self.sent(object.metadata(), || {
            let mut named = object.clone_object();
            named.type_meta_mut().clone_from(kind);
            json::to_vec(&*named)
        });
    }

    /// The same for a patch, or a deletion's options.
    pub(crate) fn sent_json(&self, json: impl FnOnce() -> Vec<u8>) {
        self.sent(&ObjectMeta::default(), json);
    }

    fn sent(&self, metadata: &ObjectMeta, json: impl FnOnce() -> Vec<u8>) {
        if let Some(ForAudit { sent: sent @ None, keeps_object, .. }) = &mut self.0.lock().audit {
            *sent = Some(Sent {
                json: if *keeps_object { json().into() } else { Bytes::new() },
                name: metadata.name.clone(),
                uid: metadata.uid.clone(),
                resource_version: metadata.resource_version.clone(),
            });
        }
    }

    pub(crate) fn for_audit(&self) -> ForAudit {
        self.0.lock().audit.clone().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(warnings: impl IntoIterator<Item = String>) -> HeaderMap {
        let (notes, mut headers) = (Notes::default(), HeaderMap::new());
        notes.warn_all(warnings);
        notes.send_warnings(&mut headers);
        headers
    }

    #[test]
    fn warnings_stay_text_and_within_their_limit() {
        let odd = String::from("a \"b\\\r\nSet-Cookie: c");
        let headers = sent([odd.clone(), odd]);
        assert_eq!(Vec::from_iter(headers.get_all(WARNING)), [r#"299 - "a \"b\\  Set-Cookie: c""#]);
        assert_eq!(sent((0..100).map(|number| format!("{number}{}", "é".repeat(9000)))).len(), 8);
    }
}
