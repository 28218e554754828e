//! From a bearer token to a user: each source is asked in turn, and the first that accepts the token decides.

use std::collections::BTreeSet;
use std::sync::Arc;

use ring::digest::{SHA256, digest};

use super::{bootstrap, service_account};
use crate::User;
use crate::notes::Notes;
use crate::server::Shared;

/// A token, as a request or a TokenReview shows it.
#[derive(Clone, Copy)]
pub(crate) struct Shown<'a> {
    pub(crate) token: &'a str,
    /// The token must be meant for one of these. There is at least one.
    pub(crate) audiences: &'a [String],
    pub(crate) notes: &'a Notes,
}

/// Whom a token stands for.
#[derive(Clone)]
pub(crate) struct Bearer {
    pub(crate) user: User,
    /// Those of [`Shown::audiences`] that the token is meant for.
    pub(crate) audiences: Vec<String>,
}

/// What a source says: `None` if the token is none of its own, or why it refuses it. The caller is told the reason.
pub(crate) type Verdict = Result<Option<Bearer>, String>;

/// What tables and caches know a token or a review by. It reveals nothing, so neither does the time that a look-up takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub(crate) fn of(token: impl AsRef<[u8]>) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, token.as_ref()).as_ref());
        Self(hash)
    }
}

impl Shown<'_> {
    /// `user`, if their token, which is meant for `audiences`, is good here.
    pub(crate) fn held_by(&self, user: User, audiences: &[String]) -> Option<Bearer> {
        // A caller can make both lists long.
        let wanted = BTreeSet::from_iter(self.audiences);
        let audiences = Vec::from_iter(audiences.iter().filter(|it| wanted.contains(it)).cloned());
        (!audiences.is_empty()).then_some(Bearer { user, audiences })
    }
}

#[derive(Clone, Copy)]
enum Source {
    TokenFile,
    ServiceAccount,
    Bootstrap,
    Oidc,
    Webhook,
}

/// In Kubernetes' order.
const CHAIN: &[Source] = &[Source::TokenFile, Source::ServiceAccount, Source::Bootstrap, Source::Oidc, Source::Webhook];

impl Source {
    async fn judge(self, server: &Arc<Shared>, shown: Shown<'_>) -> Verdict {
        let settings = &server.config.authentication;
        // A token that names no audience is meant for this server.
        let for_this_server = |user: Option<User>| shown.held_by(user?, settings.audiences());
        match self {
            Self::TokenFile => Ok(for_this_server(settings.token_file.user(shown.token))),
            Self::ServiceAccount => service_account::judge(server, shown).await,
            Self::Bootstrap if settings.bootstrap_tokens => Ok(for_this_server(bootstrap::user(server, shown.token))),
            Self::Bootstrap => Ok(None),
            Self::Oidc => settings.oidc.user(shown.token).await.map(for_this_server),
            Self::Webhook => settings.webhook.judge(shown, settings.audiences()).await,
        }
    }
}

/// One source's refusal does not keep the next from accepting the token.
pub(crate) async fn bearer_of(server: &Arc<Shared>, shown: Shown<'_>) -> Result<Bearer, String> {
    let mut refusal = String::from("invalid bearer token");
    for source in CHAIN {
        match source.judge(server, shown).await {
            Ok(Some(Bearer { user, audiences })) => return Ok(Bearer { user: user.authenticated(), audiences }),
            Ok(None) => {}
            Err(why) => refusal = format!("{refusal}: {why}"),
        }
    }
    Err(refusal)
}
