//! From stored JSON to what a client asked for: JSON, YAML or protobuf; whole, as metadata or as a table.

mod cache;
mod indent;
mod list;
mod object;
mod present;
mod table;

use bytes::Bytes;
pub(crate) use cache::RenderCache;
use http::StatusCode;
pub(crate) use object::{Item, Renderer, Reply};
pub(crate) use present::present;
use setpoint_api::json;
use setpoint_api::meta::v1::{Status, StatusDetails, TypeMeta};
use setpoint_api::reflect::Struct;
use setpoint_schema::protobuf::{self, Envelope};
use setpoint_schema::yaml;

use crate::error::ApiError;
use crate::media::{Encoding, Form, JSON};
use crate::{Body, Response};

/// A reply that is not a stored object, such as a discovery document. `type_meta` names it in protobuf.
pub(crate) fn value(value: &dyn Struct, type_meta: &TypeMeta, form: Form) -> Result<Bytes, ApiError> {
    if form.encoding != Encoding::Protobuf {
        return text(json::to_vec(value).into(), form);
    }
    Ok(enveloped((&type_meta.api_version, &type_meta.kind), &message(value)))
}

pub(crate) fn status(status: &Status, code: StatusCode, form: Form) -> Response {
    let mut response = match value(status, &status.type_meta, form) {
        Ok(bytes) => Body::whole(bytes).reply(code, form.encoding.media_type()),
        Err(_) => Body::whole(json::to_vec(status)).reply(code, JSON),
    };
    // For the audit log.
    response.extensions_mut().insert(status.clone());
    response
}

/// What a request that has no object to show answers with.
pub(crate) fn success(details: Option<Box<StatusDetails>>) -> Status {
    Status { type_meta: TypeMeta::new("v1", "Status"), status: "Success".into(), details, ..Status::default() }
}

/// `json` in a form that is not protobuf.
pub(crate) fn text(json: Bytes, form: Form) -> Result<Bytes, ApiError> {
    match form.encoding {
        Encoding::Yaml => yaml::from_json(&json).map(Into::into).map_err(ApiError::internal),
        _ if form.pretty => Ok(indent::Indenter::default().feed(&json).into()),
        _ => Ok(json),
    }
}

fn message(value: &dyn Struct) -> Bytes {
    let mut out = Vec::new();
    protobuf::encode(value, &mut out);
    out.into()
}

fn enveloped((api_version, kind): (&str, &str), message: &[u8]) -> Bytes {
    let mut out = Vec::new();
    Envelope { api_version, kind, message }.write(&mut out);
    out.into()
}

/// Opens an object, up to the value of its `metadata`. The names come from tables, and need no escaping.
fn open_object((api_version, kind): (&str, &str), out: &mut Vec<u8>) {
    for piece in [r#"{"kind":""#, kind, r#"","apiVersion":""#, api_version, r#"","metadata":"#] {
        out.extend_from_slice(piece.as_bytes());
    }
}
