//! An identity.

use std::collections::BTreeMap;
use std::sync::Arc;

use setpoint_api::authentication::v1::{ExtraValue, UserInfo};

/// The extra value that tells one of a user's certificates or tokens from another.
pub(crate) const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";
pub(crate) const ANONYMOUS: &str = "system:anonymous";
pub(crate) const AUTHENTICATED: &str = "system:authenticated";
pub(crate) const UNAUTHENTICATED: &str = "system:unauthenticated";
const ACCOUNT_PREFIX: &str = "system:serviceaccount:";
/// Its members may do anything, whatever the roles say, so that a cluster cannot be locked for good.
pub(crate) const MASTERS: &str = "system:masters";
/// The user in the certificate that a server issues itself for calling nodes. It may use their ports, and no more.
pub const NODE_CALLER: &str = "system:setpoint:node-caller";

/// Who a request is from. Cheap to clone.
#[derive(Clone, Debug)]
pub struct User(Arc<Identity>);

#[derive(Clone, Debug, Default)]
struct Identity {
    name: String,
    uid: String,
    groups: Vec<String>,
    extra: BTreeMap<String, Vec<String>>,
    /// No credential can set this.
    is_server: bool,
}

/// The user name of a ServiceAccount.
pub(crate) fn account_name(namespace: &str, name: &str) -> String {
    format!("{ACCOUNT_PREFIX}{namespace}:{name}")
}

/// The reverse of [`account_name`]. Neither part is checked.
pub(crate) fn split_account(user_name: &str) -> Option<(&str, &str)> {
    user_name.strip_prefix(ACCOUNT_PREFIX)?.split_once(':')
}

impl User {
    /// A user in `groups`, and in `system:authenticated`.
    pub fn new(name: impl Into<String>, groups: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::exactly(name.into(), groups.into_iter().map(Into::into).collect()).authenticated()
    }

    /// A user in `groups` and no others.
    pub(crate) fn exactly(name: String, groups: Vec<String>) -> Self {
        Self(Arc::new(Identity { name, groups, ..Identity::default() }))
    }

    /// A ServiceAccount, in the groups that follow from its name.
    pub(crate) fn service_account(namespace: &str, name: &str) -> Self {
        let groups = vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")];
        Self::exactly(account_name(namespace, name), groups)
    }

    pub(crate) fn anonymous() -> Self {
        Self::exactly(ANONYMOUS.into(), vec![UNAUTHENTICATED.into()])
    }

    /// The server itself.
    pub(crate) fn server() -> Self {
        Self::new("system:apiserver", [MASTERS]).edited(|identity| identity.is_server = true)
    }

    /// The same user, in `system:authenticated` unless it is marked as a stranger.
    pub(crate) fn authenticated(self) -> Self {
        if self.name() == ANONYMOUS || self.is_in(AUTHENTICATED) || self.is_in(UNAUTHENTICATED) {
            return self;
        }
        self.edited(|identity| identity.groups.push(AUTHENTICATED.into()))
    }

    pub(crate) fn with_uid(self, uid: impl Into<String>) -> Self {
        self.edited(|identity| identity.uid = uid.into())
    }

    /// The same user, with `values` added to those of the extra `key`.
    pub(crate) fn with_extra(self, key: impl Into<String>, values: impl IntoIterator<Item = String>) -> Self {
        self.edited(|identity| identity.extra.entry(key.into()).or_default().extend(values))
    }

    fn edited(mut self, edit: impl FnOnce(&mut Identity)) -> Self {
        edit(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn uid(&self) -> &str {
        &self.0.uid
    }

    pub(crate) fn groups(&self) -> &[String] {
        &self.0.groups
    }

    pub(crate) fn extra(&self) -> &BTreeMap<String, Vec<String>> {
        &self.0.extra
    }

    /// The identity as the API shows it.
    pub(crate) fn info(&self) -> UserInfo {
        let extra = self.extra().iter().map(|(key, items)| (key.clone(), ExtraValue { items: items.clone() }));
        UserInfo {
            username: self.name().into(),
            uid: self.uid().into(),
            groups: self.groups().into(),
            extra: extra.collect(),
        }
    }

    pub(crate) fn is_in(&self, group: &str) -> bool {
        self.groups().iter().any(|held| held == group)
    }

    pub(crate) fn is_master(&self) -> bool {
        self.is_in(MASTERS)
    }

    /// Whether this is the server's own housekeeping, and not a request.
    pub(crate) fn is_server(&self) -> bool {
        self.0.is_server
    }
}
