//! Who is calling.

mod certificate;
mod front_proxy;
mod headers;
pub(crate) mod impersonation;
mod trust;

pub(crate) use certificate::Credentials;
pub use front_proxy::FrontProxy;
pub(crate) use front_proxy::Proxy;
use setpoint_api::Time;
pub(crate) use trust::Trust;

use crate::User;
use crate::dispatch::{Inquiry, Origin};
use crate::error::ApiError;
use crate::server::Shared;

/// The user whose credentials a request carries.
pub(crate) async fn identify(server: &Shared, inquiry: &Inquiry<'_>) -> Result<User, ApiError> {
    if let Origin::Network { proxy: Some(proxy), .. } = inquiry.origin
        && let Some(user) = proxy.user(&server.config.front_proxy, &inquiry.head.headers, Time::now())?
    {
        return Ok(user);
    }
    match inquiry.origin {
        Origin::Inside(user) => Ok(user.clone()),
        Origin::Network { credentials, .. } => {
            credentials.user(&inquiry.head.headers, server.config.anonymous_auth, Time::now())
        }
    }
}
