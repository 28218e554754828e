//! What the steps of one request note down: warnings for the caller, and annotations for the audit log.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::header::WARNING;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;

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
    annotations: Option<BTreeMap<String, String>>,
}

impl Notes {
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

    /// From now on annotations are kept.
    pub(crate) fn start_audit(&self) {
        self.0.lock().annotations.get_or_insert_default();
    }

    /// Whether an annotation is worth working out.
    pub(crate) fn is_audited(&self) -> bool {
        self.0.lock().annotations.is_some()
    }

    /// The first value for a key stands.
    pub(crate) fn annotate(&self, key: &str, value: impl Into<String>) {
        if let Some(annotations) = &mut self.0.lock().annotations {
            annotations.entry(key.into()).or_insert_with(|| value.into());
        }
    }

    pub(crate) fn annotations(&self) -> BTreeMap<String, String> {
        self.0.lock().annotations.clone().unwrap_or_default()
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
