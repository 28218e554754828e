//! What the port answers with.

use std::fmt::Display;
use std::io;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

pub(super) const TEXT: &str = "text/plain; charset=utf-8";
pub(super) const JSON: &str = "application/json";

pub(super) type Response = http::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// It is sent as plain text, which the API server passes on to users.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Refusal(pub(super) StatusCode, pub(super) String);

impl Refusal {
    pub(super) fn bad(why: impl Display) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }

    pub(super) fn missing(why: impl Display) -> Self {
        Self(StatusCode::NOT_FOUND, why.to_string())
    }

    pub(super) fn unavailable(why: impl Display) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
    }

    pub(super) fn into_response(self) -> Response {
        let mut response = whole(TEXT, self.1);
        *response.status_mut() = self.0;
        response
    }
}

impl From<setpoint_runtime::Error> for Refusal {
    fn from(error: setpoint_runtime::Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl From<setpoint_stream::server::Refusal> for Refusal {
    fn from(refusal: setpoint_stream::server::Refusal) -> Self {
        Self(refusal.code, refusal.to_string())
    }
}

pub(super) fn whole(media_type: &'static str, bytes: impl Into<Bytes>) -> Response {
    with_body(media_type, Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync())
}

pub(super) fn with_body(media_type: &'static str, body: UnsyncBoxBody<Bytes, io::Error>) -> Response {
    let mut response = Response::new(body);
    let headers = [(CONTENT_TYPE, media_type), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
