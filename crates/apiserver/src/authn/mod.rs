//! Who is calling.

mod certificate;
mod trust;

pub(crate) use certificate::Credentials;
use setpoint_api::Time;
pub(crate) use trust::Trust;

use crate::User;
use crate::dispatch::{Inquiry, Origin};
use crate::error::ApiError;
use crate::server::Shared;

/// The user whose credentials a request carries.
pub(crate) async fn identify(server: &Shared, inquiry: &Inquiry<'_>) -> Result<User, ApiError> {
    match inquiry.origin {
        Origin::Inside(user) => Ok(user.clone()),
        Origin::Network { credentials, .. } => {
            credentials.user(&inquiry.head.headers, server.config.anonymous_auth, Time::now())
        }
    }
}
