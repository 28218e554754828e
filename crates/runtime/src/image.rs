//! The images on a node.

use std::fmt;

use crate::{Error, async_trait};

/// Finds, pulls and removes images. A name is as a pod has it, such as `nginx` or `host:5000/app@sha256:…`.
#[async_trait]
pub trait Images: Send + Sync + 'static {
    /// The image of this name or ID, if it is here.
    async fn find(&self, name: &str) -> Result<Option<Image>, Error>;

    /// Asks the registry for `name`, and fetches what is missing. A name that is not valid is [`Error::Refused`].
    /// Dropping the future abandons the pull.
    async fn pull(&self, name: &str, credential: Option<&Credential>) -> Result<Image, Error>;

    /// Every image that is here.
    async fn list(&self) -> Result<Vec<Image>, Error>;

    /// Removes an image with all its names. Containers made from it go on working.
    async fn remove(&self, id: &str) -> Result<(), Error>;
}

/// An image that is ready to run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    /// The digest of its configuration.
    pub id: String,
    /// Its names with a tag.
    pub tags: Vec<String>,
    /// Its names with a digest.
    pub digests: Vec<String>,
    /// The room it takes.
    pub bytes: u64,
    /// Its default user, by name or number, without the group. Empty means root.
    pub user: String,
    /// Whether the runtime itself needs it.
    pub pinned: bool,
}

/// One entry of a pull secret.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credential {
    pub username: String,
    pub password: String,
    /// A refresh token for the registry's token service.
    pub identity_token: String,
    /// A bearer token for the registry itself.
    pub registry_token: String,
}

impl fmt::Debug for Credential {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Credential").field("username", &self.username).finish_non_exhaustive()
    }
}
