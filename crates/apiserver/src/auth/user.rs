//! An identity.

use std::sync::Arc;

use setpoint_api::authentication::v1::UserInfo;

const AUTHENTICATED: &str = "system:authenticated";
/// Its members may do anything, whatever the roles say, so that a cluster cannot be locked for good.
const MASTERS: &str = "system:masters";

/// Who a request is from. Cheap to clone.
#[derive(Clone, Debug)]
pub struct User(Arc<Identity>);

#[derive(Debug)]
struct Identity {
    name: String,
    groups: Vec<String>,
}

impl User {
    /// A user in `groups`, and in `system:authenticated`.
    pub fn new(name: impl Into<String>, groups: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut groups = Vec::from_iter(groups.into_iter().map(Into::into));
        if !groups.iter().any(|group| group == AUTHENTICATED) {
            groups.push(AUTHENTICATED.into());
        }
        Self(Arc::new(Identity { name: name.into(), groups }))
    }

    pub(crate) fn anonymous() -> Self {
        Self(Arc::new(Identity { name: "system:anonymous".into(), groups: vec!["system:unauthenticated".into()] }))
    }

    /// The server itself.
    pub(crate) fn server() -> Self {
        Self::new("system:apiserver", [MASTERS])
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn groups(&self) -> &[String] {
        &self.0.groups
    }

    /// The identity as the API shows it.
    pub(crate) fn info(&self) -> UserInfo {
        UserInfo { username: self.name().into(), groups: self.groups().into(), ..UserInfo::default() }
    }

    pub(crate) fn is_master(&self) -> bool {
        self.groups().iter().any(|group| group == MASTERS)
    }
}
