//! The history's requests and answers in terms of the API. Each key is a ConfigMap.

use http::Method;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::https::Reply;
use crate::Result;
use crate::history::{Answer, Change, Event, Key, Listing, Request, Revision, Stamp, Step, Version};

pub(super) const NAMESPACE: &str = "faults";
const OBJECTS: &str = "/api/v1/namespaces/faults/configmaps";
/// Each is a part of a page, or spans several, so that a write can be torn.
const PADDINGS: [usize; 8] = [0, 0, 0, 0, 0, 100, 1000, 9000];

pub(super) fn encode(request: Request) -> (Method, String, String) {
    let path = request.key().map_or(OBJECTS.into(), |key| format!("{OBJECTS}/key-{key}"));
    let object = |key: Key, base: String, stamp: Stamp| {
        // Not through `json!`, which would be slow with the padding in a debug build.
        let padding = padding(stamp);
        format!(
            r#"{{"metadata":{{"name":"key-{key}","resourceVersion":"{base}"}},"data":{{"stamp":"{stamp}","padding":"{padding}"}}}}"#
        )
    };
    match request {
        Request::Create { key, stamp } => (Method::POST, OBJECTS.into(), object(key, String::new(), stamp)),
        Request::Update { key, base, stamp } => (Method::PUT, path, object(key, base.revision.to_string(), stamp)),
        Request::Delete { base, .. } => {
            (Method::DELETE, path, json!({"preconditions": {"resourceVersion": base.revision.to_string()}}).to_string())
        }
        Request::Get { .. } | Request::List => (Method::GET, path, String::new()),
    }
}

fn padding(stamp: Stamp) -> String {
    char::from(b'a' + (stamp % 26) as u8).to_string().repeat(PADDINGS[stamp as usize % PADDINGS.len()])
}

/// Fails on a reply that no fault excuses.
pub(super) fn decode(request: Request, reply: Reply) -> Result<Answer> {
    let (code, body) = match reply {
        Reply::Status(code, body) => (code, body),
        Reply::Unsent(cause) => return Ok(Answer::Refused(cause)),
        Reply::Broken(cause) => return Ok(Answer::Unknown(cause)),
    };
    let said = || format!("{code} {}", message(&body));
    Ok(match (code, request) {
        (200, Request::Delete { .. }) => Answer::Deleted,
        (200, Request::List) => {
            let list: List = serde_json::from_slice(&body)?;
            let items = list.items.iter().map(Object::read).collect::<Result<_>>()?;
            Answer::Listed(Listing { revision: list.metadata.resource_version.parse()?, items })
        }
        (200 | 201, _) => {
            let (key, version) = serde_json::from_slice::<Object>(&body)?.read()?;
            if Some(key) != request.key() || request.stamp().is_some_and(|stamp| stamp != version.stamp) {
                return Err(format!("the answer is another object: key {key}, {version:?}").into());
            }
            Answer::Object(version)
        }
        (404, Request::Get { .. } | Request::Update { .. } | Request::Delete { .. }) => Answer::Missing,
        (409, _) if request.is_write() => Answer::Conflict,
        (429 | 503, _) => Answer::Refused(said()),
        (500.., _) => Answer::Unknown(said()),
        _ => return Err(said().into()),
    })
}

/// A Status's message, or else the whole body.
pub(crate) fn message(body: &[u8]) -> String {
    serde_json::from_slice::<Status>(body).map_or_else(|_| String::from_utf8_lossy(body).into(), |it| it.message)
}

pub(super) fn watch_path(from: Revision, only: Option<Key>, seconds: u64) -> String {
    let selector = only.map(|key| format!("&fieldSelector=metadata.name%3Dkey-{key}")).unwrap_or_default();
    format!("{OBJECTS}?watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={from}{selector}")
}

/// One line of a watch. There is no step for an error after which the watcher just tries again.
pub(super) fn decode_step(line: &[u8]) -> Result<Option<Step>> {
    let Line { r#type, object } = serde_json::from_slice(line)?;
    let change = match r#type {
        "ADDED" => Change::Added,
        "MODIFIED" => Change::Modified,
        "DELETED" => Change::Deleted,
        "BOOKMARK" => {
            let Bookmark { metadata } = serde_json::from_str(object.get())?;
            return Ok(Some(Step::Bookmark(metadata.resource_version.parse()?)));
        }
        _ => return watch_error(serde_json::from_str::<Status>(object.get())?.code),
    };
    let (key, version) = serde_json::from_str::<Object>(object.get())?.read()?;
    Ok(Some(Step::Event(Event { change, key, version })))
}

pub(super) fn watch_error(code: u16) -> Result<Option<Step>> {
    match code {
        410 => Ok(Some(Step::Expired)),
        429 | 500.. => Ok(None),
        _ => Err(format!("a watch ended with {code}").into()),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    #[serde(default)]
    name: &'a str,
    resource_version: &'a str,
}

#[derive(Deserialize)]
struct Data<'a> {
    stamp: &'a str,
    padding: &'a str,
}

#[derive(Deserialize)]
struct Object<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    data: Data<'a>,
}

impl Object<'_> {
    fn read(&self) -> Result<(Key, Version)> {
        let version = Version { revision: self.metadata.resource_version.parse()?, stamp: self.data.stamp.parse()? };
        if self.data.padding != padding(version.stamp) {
            return Err(format!("{version:?} does not hold what was written").into());
        }
        Ok((self.metadata.name.trim_start_matches("key-").parse()?, version))
    }
}

#[derive(Deserialize)]
struct List<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    items: Vec<Object<'a>>,
}

#[derive(Deserialize)]
struct Bookmark<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Status {
    code: u16,
    message: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    const CREATE: Request = Request::Create { key: 2, stamp: 5 };

    fn answer(code: u16, body: &str) -> Result<Answer> {
        decode(CREATE, Reply::Status(code, body.to_owned().into()))
    }

    #[test]
    fn only_a_write_that_cannot_have_happened_is_refused() {
        let status = r#"{"code": 0, "message": "no"}"#;
        assert_eq!(answer(503, status).unwrap(), Answer::Refused("503 no".into()));
        assert_eq!(answer(504, status).unwrap(), Answer::Unknown("504 no".into()));
        assert_eq!(answer(500, "text").unwrap(), Answer::Unknown("500 text".into()));
        assert_eq!(decode(CREATE, Reply::Unsent("x".into())).unwrap(), Answer::Refused("x".into()));
        assert_eq!(decode(CREATE, Reply::Broken("x".into())).unwrap(), Answer::Unknown("x".into()));
        assert_eq!(answer(403, status).unwrap_err().to_string(), "403 no");
    }

    #[test]
    fn an_object_must_come_back_as_it_was_written() {
        let stored = encode(CREATE).2.replace(r#""resourceVersion":"""#, r#""resourceVersion":"9""#);
        assert_eq!(answer(201, &stored).unwrap(), Answer::Object(Version { revision: 9, stamp: 5 }));
        assert!(answer(201, &stored.replacen("fff", "f0f", 1)).unwrap_err().to_string().contains("does not hold"));
        assert!(answer(201, &stored.replace("key-2", "key-3")).unwrap_err().to_string().contains("another object"));
    }
}
