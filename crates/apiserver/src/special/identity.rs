//! Who a caller is, and whom a token stands for.

use setpoint_api::Time;
use setpoint_api::authentication::v1::{SelfSubjectReview, SelfSubjectReviewStatus, TokenReview, TokenReviewStatus};
use setpoint_api::meta::v1::ObjectMeta;

use super::Ask;
use crate::authn::{self, Bearer, Shown};
use crate::error::ApiError;
use crate::notes::Notes;

pub(super) async fn of_caller(ask: &Ask, _: SelfSubjectReview) -> Result<SelfSubjectReview, ApiError> {
    let metadata = ObjectMeta { creation_timestamp: Time::now(), ..ObjectMeta::default() };
    let status = SelfSubjectReviewStatus { user_info: ask.user.info() };
    Ok(SelfSubjectReview { metadata, status, ..SelfSubjectReview::default() })
}

pub(super) async fn of_token(ask: &Ask, review: TokenReview) -> Result<TokenReview, ApiError> {
    if review.spec.token.is_empty() {
        return Err(ApiError::bad_request("spec.token is required"));
    }
    let audiences = match &review.spec.audiences[..] {
        [] => ask.server.config.authentication.audiences(),
        asked => asked,
    };
    // Warnings about a token are for its holder, and not for whoever checks it.
    let shown = Shown { token: review.spec.token.trim_ascii_end(), audiences, notes: &Notes::default() };
    let status = match authn::bearer_of(&ask.server, shown).await {
        Ok(Bearer { user, audiences }) => {
            TokenReviewStatus { authenticated: true, user: user.info(), audiences, ..TokenReviewStatus::default() }
        }
        Err(error) => TokenReviewStatus { error, ..TokenReviewStatus::default() },
    };
    Ok(TokenReview { status, ..review })
}
