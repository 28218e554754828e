//! The objects of requests and replies, as an event holds them: JSON on one line, whatever they travelled as.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use setpoint_api::meta::v1::TypeMeta;
use setpoint_api::reflect::Slot;
use setpoint_api::{json, table};
use setpoint_schema::protobuf::{self, Envelope};
use setpoint_schema::yaml;

use crate::media::Encoding;
use crate::{Body, Response};

/// A larger reply is recorded without its object.
const MAX_REPLY_BYTES: usize = 16 << 20;

pub(super) struct TooLarge;

/// Reads the body of `response`, and leaves it there for the client. `None` if it is no object.
pub(super) async fn of_reply(response: &mut Response) -> Result<Option<Bytes>, TooLarge> {
    let is_typed = response.headers().contains_key(CONTENT_TYPE);
    let Some(encoding) = Encoding::of_request(response.headers()).ok().filter(|_| is_typed) else { return Ok(None) };
    let mut rest = std::mem::replace(response.body_mut(), Body::whole("")).into_chunks();
    let (mut whole, mut failure) = (Vec::new(), None);
    while whole.len() <= MAX_REPLY_BYTES && failure.is_none() {
        match rest.next().await {
            Some(Ok(chunk)) => whole.extend_from_slice(&chunk),
            Some(error) => failure = Some(error),
            None => {
                let whole = Bytes::from(whole);
                *response.body_mut() = Body::whole(whole.clone());
                return Ok(match encoding {
                    Encoding::Json => Some(whole),
                    Encoding::Yaml => yaml::to_json(&whole).ok().map(Into::into),
                    Encoding::Protobuf => from_protobuf(&whole).map(Into::into),
                });
            }
        }
    }
    let outcome = if failure.is_some() { Ok(None) } else { Err(TooLarge) };
    *response.body_mut() = Body::chunks(stream::iter([Ok(whole.into())].into_iter().chain(failure)).chain(rest));
    outcome
}

fn from_protobuf(bytes: &[u8]) -> Option<Vec<u8>> {
    let Envelope { api_version, kind, message, .. } = Envelope::parse(bytes).ok()?;
    let (group, version) = api_version.split_once('/').unwrap_or(("core", api_version));
    let package = group.split('.').next()?;
    let named = |package| table::type_named(&format!("{package}/{version}.{kind}"));
    let mut object = named(package).or_else(|| named("meta"))?.blank();
    let Slot::Struct(fields) = object.slot() else { return None };
    protobuf::decode(message, fields).ok()?;
    // The envelope has the kind, and the message has not.
    json::decode(&json::to_vec(&TypeMeta::new(api_version, kind)), &mut *object).ok()?;
    Some(json::to_vec(&*object))
}

/// `None` unless it is JSON.
pub(super) fn one_line(json: &[u8], omits_managed_fields: bool) -> Option<Box<RawValue>> {
    if !omits_managed_fields && memchr::memchr2(b'\n', b'\r', json).is_none() {
        return serde_json::from_slice(json).ok();
    }
    let mut tree: Value = serde_json::from_slice(json).ok()?;
    if omits_managed_fields {
        let omit = |object: &mut Value| {
            object.get_mut("metadata").and_then(Value::as_object_mut).map(|it| it.remove("managedFields"));
        };
        omit(&mut tree);
        tree.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten().for_each(omit);
    }
    to_raw_value(&tree).ok()
}
