//! Who a caller is, and the requests that concern tokens.

use setpoint_api::authentication::v1::{
    BoundObjectReference, SelfSubjectReview, SelfSubjectReviewStatus, TokenRequest, TokenReview, TokenReviewStatus,
};
use setpoint_api::core::v1::{Node, Pod, Secret, ServiceAccount};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Kind, Time};

use super::Ask;
use crate::Response;
use crate::dispatch::Exchange;
use crate::error::{About, ApiError};

/// From ten minutes to about 136 years.
const TOKEN_SECONDS: std::ops::RangeInclusive<i64> = 600..=1 << 32;

pub(super) async fn of_caller(ask: &Ask, _: SelfSubjectReview) -> Result<SelfSubjectReview, ApiError> {
    let metadata = ObjectMeta { creation_timestamp: Time::now(), ..ObjectMeta::default() };
    let status = SelfSubjectReviewStatus { user_info: ask.user.info() };
    Ok(SelfSubjectReview { metadata, status, ..SelfSubjectReview::default() })
}

pub(super) async fn of_token(_: &Ask, review: TokenReview) -> Result<TokenReview, ApiError> {
    if review.spec.token.is_empty() {
        return Err(ApiError::bad_request("spec.token is required"));
    }
    let error = "invalid bearer token: this server takes client certificates, and no tokens".into();
    Ok(TokenReview { status: TokenReviewStatus { error, ..TokenReviewStatus::default() }, ..review })
}

pub(super) async fn request_token(ask: Ask, mut exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let (TokenRequest { metadata, spec, .. }, _) = ask.read(&mut exchange, &[]).await?;
    let about = |name| About { group: SelfSubjectReview::RESOURCE.group, kind: "TokenRequest", name };
    ApiError::unless_valid(about(&ask.name), |problems| {
        if !metadata.name.is_empty() && metadata.name != ask.name {
            problems.at("metadata.name").invalid(&metadata.name, "must be the ServiceAccount's, or empty");
        }
    })?;
    ask.find::<ServiceAccount>(&ask.name)?;
    ApiError::unless_valid(about(""), |problems| {
        spec.expiration_seconds
            .inspect(|&seconds| problems.at("spec.expirationSeconds").within(seconds, TOKEN_SECONDS));
    })?;
    if let Some(BoundObjectReference { api_version, kind, name, .. }) = spec.bound_object_ref.as_deref() {
        match (api_version.contains('/'), kind.as_str()) {
            (false, "Pod") => drop(ask.find::<Pod>(name)?),
            (false, "Secret") => drop(ask.find::<Secret>(name)?),
            (false, "Node") => drop(ask.find::<Node>(name)?),
            _ => return Err(ApiError::bad_request("a token can be bound only to a Pod, a Secret or a Node")),
        }
    }
    Err(ask.not_built("issue tokens"))
}
