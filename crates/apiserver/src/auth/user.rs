//! An identity.

use std::sync::Arc;

use ring::digest::{SHA256, digest};
use setpoint_api::authentication::v1::{ExtraValue, UserInfo};

const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";
const AUTHENTICATED: &str = "system:authenticated";
/// Its members may do anything, whatever the roles say, so that a cluster cannot be locked for good.
const MASTERS: &str = "system:masters";

/// Who a request is from. Cheap to clone.
#[derive(Clone, Debug)]
pub struct User(Arc<Identity>);

#[derive(Clone, Debug)]
struct Identity {
    name: String,
    groups: Vec<String>,
    /// Tells one of a user's certificates from another.
    credential: Option<String>,
}

impl User {
    /// A user in `groups`, and in `system:authenticated`.
    pub fn new(name: impl Into<String>, groups: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut groups = Vec::from_iter(groups.into_iter().map(Into::into));
        if !groups.iter().any(|group| group == AUTHENTICATED) {
            groups.push(AUTHENTICATED.into());
        }
        Self::exactly(name.into(), groups)
    }

    /// A user in `groups` and no others.
    pub(crate) fn exactly(name: String, groups: Vec<String>) -> Self {
        Self(Arc::new(Identity { name, groups, credential: None }))
    }

    /// The same user, known by the certificate `der`.
    pub(super) fn holding(self, der: &[u8]) -> Self {
        let hex = String::from_iter(digest(&SHA256, der).as_ref().iter().map(|byte| format!("{byte:02x}")));
        Self(Arc::new(Identity { credential: Some(format!("X509SHA256={hex}")), ..Arc::unwrap_or_clone(self.0) }))
    }

    pub(crate) fn anonymous() -> Self {
        Self::exactly("system:anonymous".into(), vec!["system:unauthenticated".into()])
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
        let entry = |id: &String| (CREDENTIAL_ID.into(), ExtraValue { items: vec![id.clone()] });
        let extra = self.0.credential.iter().map(entry).collect();
        UserInfo { username: self.name().into(), groups: self.groups().into(), extra, ..UserInfo::default() }
    }

    pub(crate) fn is_master(&self) -> bool {
        self.groups().iter().any(|group| group == MASTERS)
    }
}
