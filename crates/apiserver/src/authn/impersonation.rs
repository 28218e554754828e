//! Acting as someone else, as `kubectl --as` does. Each part of the borrowed identity is authorized by itself.

use http::HeaderMap;
use setpoint_api::names;
use setpoint_kinds::rbac::Access;

use super::headers::{self, NotText};
use crate::User;
use crate::authz::Question;
use crate::error::ApiError;
use crate::server::Shared;
use crate::user::{ANONYMOUS, UNAUTHENTICATED, split_account};

const HEADER_PREFIX: &str = "impersonate-";
/// The group and version of the resources `uids` and `userextras`. Users and groups are in the core group.
const AUTHENTICATION: (&str, &str) = ("authentication.k8s.io", "v1");

/// The identity that a request's headers ask for.
struct Wish<'a> {
    name: &'a str,
    uid: &'a str,
    groups: Vec<&'a str>,
    extra: Vec<(String, &'a str)>,
}

/// The user that `caller` has asked to be and may be, or `None` if it has not asked.
pub(crate) async fn impersonate(server: &Shared, caller: &User, headers: &HeaderMap) -> Result<Option<User>, ApiError> {
    if !headers.keys().any(|name| name.as_str().starts_with(HEADER_PREFIX)) {
        return Ok(None);
    }
    let wish = Wish::read(headers).map_err(ApiError::bad_request)?;
    if !wish.name.is_empty() {
        return Box::pin(wish.grant(server, caller)).await.map(Some);
    }
    if wish.uid.is_empty() && wish.groups.is_empty() && wish.extra.is_empty() {
        return Ok(None);
    }
    // Kubernetes answers this mistake with 500.
    Err(ApiError::internal("groups, a uid or extra values were requested without impersonating a user"))
}

impl<'a> Wish<'a> {
    fn read(all: &'a HeaderMap) -> Result<Self, NotText> {
        Ok(Self {
            name: headers::first(all, "impersonate-user")?,
            uid: headers::first(all, "impersonate-uid")?,
            groups: headers::every(all, "impersonate-group")?,
            extra: headers::extra(all, "impersonate-extra-")?,
        })
    }

    async fn grant(self, server: &Shared, caller: &User) -> Result<User, ApiError> {
        let ask = |(group, version), resource, subresource, namespace, name| {
            let access = Access::Resource { verb: "impersonate", group, resource, subresource, name };
            Question { version, ..Question::new(caller, namespace, access) }
        };
        let mut questions = vec![match service_account(self.name) {
            Some((namespace, name)) => ask(("", ""), "serviceaccounts", "", namespace, name),
            None => ask(("", ""), "users", "", "", self.name),
        }];
        questions.extend(self.groups.iter().map(|group| ask(("", ""), "groups", "", "", group)));
        questions.extend(self.extra.iter().map(|(key, value)| ask(AUTHENTICATION, "userextras", key, "", value)));
        questions.extend((!self.uid.is_empty()).then(|| ask(AUTHENTICATION, "uids", "", "", self.uid)));
        for question in questions {
            question.require(server).await?;
        }
        Ok(self.into_user())
    }

    fn into_user(self) -> User {
        let mut groups = match service_account(self.name) {
            Some((namespace, name)) if self.groups.is_empty() => User::service_account(namespace, name).groups().into(),
            _ => Vec::from_iter(self.groups.iter().map(|&group| group.to_owned())),
        };
        if self.name == ANONYMOUS && !self.groups.contains(&UNAUTHENTICATED) {
            groups.push(UNAUTHENTICATED.into());
        }
        let user = User::exactly(self.name.into(), groups).authenticated().with_uid(self.uid);
        self.extra.into_iter().fold(user, |user, (key, value)| user.with_extra(key, [value.into()]))
    }
}

/// The namespace and name, if this is a ServiceAccount's user name.
fn service_account(user: &str) -> Option<(&str, &str)> {
    let (namespace, name) = split_account(user)?;
    (names::dns_label(namespace).is_ok() && names::dns_subdomain(name).is_ok()).then_some((namespace, name))
}
