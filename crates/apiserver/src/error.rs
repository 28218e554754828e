//! Refusals, as the `Status` objects that clients understand.
//!
//! Clients match on the phrases `not found`, `already exists`, `is forbidden`, `is invalid` and `the object has been
//! modified`, so those keep Kubernetes' wording.

use std::fmt::{self, Display};

use http::StatusCode;
use setpoint_api::meta::v1::{Status, StatusCause, StatusDetails, TypeMeta};
use setpoint_kinds::{Findings, Problems, Refusal};
use setpoint_store::{Failure, Revision};

use crate::registry::{Names, Place};

const CLOSING: &str = "the server is shutting down";

/// Why a request was not carried out.
#[derive(Debug)]
pub(crate) struct ApiError(pub(crate) Box<Status>);

/// The object that a refusal is about.
#[derive(Clone, Copy)]
pub(crate) struct About<'a> {
    pub(crate) group: &'a str,
    /// A resource's plural, except where Kubernetes gives the kind.
    pub(crate) kind: &'a str,
    pub(crate) name: &'a str,
}

impl<'a> About<'a> {
    pub(crate) fn object(resource: &'a Names, name: &'a str) -> Self {
        Self { group: &resource.group, kind: &resource.plural, name }
    }

    pub(crate) fn kind(resource: &'a Names, name: &'a str) -> Self {
        Self { group: &resource.group, kind: &resource.kind, name }
    }

    pub(crate) fn details(self) -> Box<StatusDetails> {
        let Self { group, kind, name } = self;
        Box::new(StatusDetails { group: group.into(), kind: kind.into(), name: name.into(), ..Default::default() })
    }
}

/// Such as `deployments.apps "web"`.
impl Display for About<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.kind)?;
        if !self.group.is_empty() {
            write!(formatter, ".{}", self.group)?;
        }
        if self.name.is_empty() { Ok(()) } else { write!(formatter, " {:?}", self.name) }
    }
}

impl ApiError {
    pub(crate) fn new(code: StatusCode, reason: &str, message: impl Display) -> Self {
        Self(Box::new(Status {
            type_meta: TypeMeta::new("v1", "Status"),
            status: "Failure".into(),
            message: message.to_string(),
            reason: reason.into(),
            code: code.as_u16().into(),
            ..Status::default()
        }))
    }

    /// Whether the store has closed, so that it is no use to try again.
    pub(crate) fn is_closing(&self) -> bool {
        self.0.message == CLOSING
    }

    pub(crate) fn code(&self) -> StatusCode {
        let code = u16::try_from(self.0.code).ok().and_then(|code| StatusCode::from_u16(code).ok());
        code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// The seconds after which the same request may succeed.
    pub(crate) fn retry_after(&self) -> Option<i32> {
        Some(self.0.details.as_ref()?.retry_after_seconds).filter(|&seconds| seconds > 0)
    }

    /// Adds `details`, which Kubernetes sends even empty with some refusals.
    pub(crate) fn detailed(mut self, fill: impl FnOnce(&mut StatusDetails)) -> Self {
        fill(self.0.details.get_or_insert_default());
        self
    }

    pub(crate) fn because(self, reason: &str, field: &str, message: impl Display) -> Self {
        let cause = StatusCause { reason: reason.into(), field: field.into(), message: message.to_string() };
        self.detailed(|details| details.causes.push(cause))
    }

    pub(crate) fn retry_soon(self) -> Self {
        self.detailed(|details| details.retry_after_seconds = 1)
    }

    fn about(mut self, about: About) -> Self {
        self.0.details = Some(about.details());
        self
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub(crate) fn unauthorized(why: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "Unauthorized", format_args!("Unauthorized: {why}"))
    }

    pub(crate) fn forbidden(about: About, why: impl Display) -> Self {
        let message = match about.kind {
            "" => format!("forbidden: {why}"),
            _ => format!("{about} is forbidden: {why}"),
        };
        Self::new(StatusCode::FORBIDDEN, "Forbidden", message).about(about)
    }

    pub(crate) fn not_found(about: About) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", format_args!("{about} not found")).about(about)
    }

    /// For what a kind's rules or a plugin say to a write at `place`.
    pub(crate) fn refused(place: &Place, name: &str, refusal: Refusal) -> Self {
        let (kind, object) = (place.shown.kind.as_str(), About::object(&place.resource, name));
        let group = place.shown.api_version.split_once('/').map_or("", |(group, _)| group);
        match refusal {
            Refusal::Invalid(causes) => Self::invalid(About { group, kind, name }, causes),
            Refusal::BadRequest(why) => Self::bad_request(why),
            Refusal::Conflict(why) if kind == "Binding" => {
                Self::conflict(About { group, kind: "pods/binding", name }, why)
            }
            Refusal::Conflict(why) => Self::conflict(object, why),
            Refusal::Forbidden(why) => Self::forbidden(object, why),
            Refusal::Exhausted(why) => Self::internal(why),
            Refusal::Missing => Self::not_found(object),
        }
    }

    pub(crate) fn no_such_resource() -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", "the server could not find the requested resource")
            .detailed(|_| {})
    }

    pub(crate) fn method_not_allowed(method: &http::Method) -> Self {
        let message = format_args!("the method {method} is not allowed at this address");
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message).detailed(|_| {})
    }

    pub(crate) fn not_acceptable(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_ACCEPTABLE, "NotAcceptable", message)
    }

    pub(crate) fn already_exists(about: About) -> Self {
        Self::new(StatusCode::CONFLICT, "AlreadyExists", format_args!("{about} already exists")).about(about)
    }

    pub(crate) fn conflict(about: About, why: impl Display) -> Self {
        let message = format_args!("Operation cannot be fulfilled on {about}: {why}");
        Self::new(StatusCode::CONFLICT, "Conflict", message).about(about)
    }

    pub(crate) fn expired(message: impl Display) -> Self {
        Self::new(StatusCode::GONE, "Expired", message)
    }

    pub(crate) fn too_large(message: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", message)
    }

    pub(crate) fn unsupported_media_type(given: &str, accepted: &[&str]) -> Self {
        let message = format_args!("the media type {given:?} is not supported here; use {}", accepted.join(", "));
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message).detailed(|_| {})
    }

    pub(crate) fn invalid(about: About, causes: Vec<StatusCause>) -> Self {
        let all = Vec::from_iter(causes.iter().map(|cause| format!("{}: {}", cause.field, cause.message))).join(", ");
        let message = match causes.len() {
            1 => format!("{about} is invalid: {all}"),
            _ => format!("{about} is invalid: [{all}]"),
        };
        let error = Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message).about(about);
        error.detailed(|details| details.causes = causes)
    }

    /// Runs `check`, and refuses as invalid if it reports a problem.
    pub(crate) fn unless_valid(about: About, check: impl FnOnce(&Problems)) -> Result<(), Self> {
        let causes = Findings::collect(check).causes;
        if causes.is_empty() { Ok(()) } else { Err(Self::invalid(about, causes)) }
    }

    /// The same, for a request's options, whose `kind` is such as `ListOptions`.
    pub(crate) fn unless_valid_options(kind: &str, check: impl FnOnce(&Problems)) -> Result<(), Self> {
        Self::unless_valid(About { group: "meta.k8s.io", kind, name: "" }, check)
    }

    pub(crate) fn too_many_requests(message: impl Display) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message).retry_soon()
    }

    pub(crate) fn internal(cause: impl Display) -> Self {
        let message = format_args!("Internal error occurred: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", message).because("", "", cause)
    }

    pub(crate) fn timeout(message: impl Display) -> Self {
        Self::new(StatusCode::GATEWAY_TIMEOUT, "Timeout", format_args!("Timeout: {message}")).detailed(|_| {})
    }

    /// client-go lists afresh when it sees this cause.
    pub(crate) fn version_too_large(requested: Revision, current: Revision) -> Self {
        Self::timeout(format_args!("Too large resource version: {requested}, current: {current}"))
            .because("ResourceVersionTooLarge", "", "Too large resource version")
            .retry_soon()
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Closed => Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", CLOSING),
            Failure::Unreachable(_) | Failure::Replaced(_) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", failure).retry_soon()
            }
            Failure::TooLarge(_) | Failure::TooLargeForEtcd(_) => Self::too_large(failure),
            _ => Self::internal(failure),
        }
    }
}

impl Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

impl std::error::Error for ApiError {}
