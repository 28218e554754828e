//! What the port answers with.

use std::fmt::Display;
use std::io;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

/// The media type of plain text.
pub const TEXT: &str = "text/plain; charset=utf-8";

/// An answer.
pub type Response = http::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// It is sent as plain text, which the API server passes on to users.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    /// 400.
    pub fn bad(why: impl Display) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }

    /// 404.
    pub fn missing(why: impl Display) -> Self {
        Self(StatusCode::NOT_FOUND, why.to_string())
    }

    /// 405.
    pub fn wrong_method(method: &Method) -> Self {
        Self(StatusCode::METHOD_NOT_ALLOWED, format!("{method} is not allowed here"))
    }

    /// 500.
    pub fn failed(why: impl Display) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, why.to_string())
    }

    /// 503.
    pub fn unavailable(why: impl Display) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
    }

    pub(crate) fn into_response(self) -> Response {
        let mut response = whole(TEXT, self.1);
        *response.status_mut() = self.0;
        response
    }
}

/// A 200 whose body is at hand.
pub fn whole(media_type: &'static str, bytes: impl Into<Bytes>) -> Response {
    with_body(media_type, Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync())
}

/// A 200 whose body is sent as it comes.
pub fn with_body(media_type: &'static str, body: UnsyncBoxBody<Bytes, io::Error>) -> Response {
    let mut response = Response::new(body);
    let headers = [(CONTENT_TYPE, media_type), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
