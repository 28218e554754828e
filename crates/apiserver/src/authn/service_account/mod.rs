//! The tokens of ServiceAccounts: the bound ones that a TokenRequest gives, and the legacy ones that Secrets hold.
//!
//! A token's signature is verified once. What can change, which is the time and the objects that the token names, is
//! checked on every request. So a token is dead from the moment that its account's deletion is acknowledged.

mod bound;
pub(crate) mod discovery;
pub(crate) mod legacy;
mod settings;

use std::sync::{Arc, LazyLock};

pub(crate) use bound::{Grant, Subjects};
use quick_cache::sync::Cache;
use setpoint_api::Time;
pub use settings::{ServiceAccountTokens, TokenKeys, TokenSigner};

use super::jwt::{Jwt, JwtError, PublicKey, SigningKey};
use super::{Bearer, Fingerprint, Shown, Verdict};
use crate::server::Shared;
use crate::{ApiServer, BoxError, User};

/// How many verified tokens are remembered, and the length of the longest.
const REMEMBERED: (usize, usize) = (8192, 4096);

/// The keys that sign and verify tokens, and what they have verified.
pub(crate) struct Issuer {
    name: String,
    signer: SigningKey,
    /// The signer's is among them.
    keys: Vec<PublicKey>,
    verified: LazyLock<Cache<Fingerprint, Arc<Verified>>>,
}

/// A token that one of the keys has signed.
struct Verified {
    user: User,
    /// Empty if the token names none.
    audiences: Vec<String>,
    terms: Terms,
}

enum Terms {
    Bound(bound::Terms),
    Legacy(legacy::Claims),
}

impl Issuer {
    pub(crate) fn new(settings: &ServiceAccountTokens) -> Result<Self, BoxError> {
        let name = settings.issuers.first().ok_or("it has no name")?.clone();
        let signer = settings.signer.clone().map_or_else(SigningKey::generate, |given| Ok(given.0))?;
        let mut keys = Vec::new();
        for key in settings.keys.0.iter().chain([signer.public()]) {
            if !keys.contains(key) {
                keys.push(key.clone());
            }
        }
        Ok(Self { name, signer, keys, verified: LazyLock::new(|| Cache::new(REMEMBERED.0)) })
    }

    /// `None` if the token is another issuer's.
    fn verify(&self, token: &str, issuers: &[String]) -> Result<Option<Arc<Verified>>, JwtError> {
        let fingerprint = Fingerprint::of(token);
        if let Some(known) = self.verified.get(&fingerprint) {
            return Ok(Some(known));
        }
        let Ok(jwt) = Jwt::parse(token) else { return Ok(None) };
        let verified = Arc::new(match jwt.issuer() {
            Some(issuer) if issuer == legacy::ISSUER => jwt.verify::<legacy::Claims>(&self.keys)?.verified()?,
            Some(issuer) if issuers.contains(&issuer) => jwt.verify::<bound::Claims>(&self.keys)?.verified(),
            _ => return Ok(None),
        });
        if token.len() <= REMEMBERED.1 {
            self.verified.insert(fingerprint, verified.clone());
        }
        Ok(Some(verified))
    }
}

pub(super) async fn judge(server: &Arc<Shared>, shown: Shown<'_>) -> Verdict {
    accept(server, shown).await.map_err(|why| format!("the ServiceAccount token is refused: {why}"))
}

async fn accept(server: &Arc<Shared>, shown: Shown<'_>) -> Result<Option<Bearer>, BoxError> {
    let settings = &server.config.authentication;
    let Some(token) = server.issuer.verify(shown.token, &settings.service_accounts.issuers)? else { return Ok(None) };
    let mut audiences = &token.audiences[..];
    if audiences.is_empty() {
        shown.notes.annotate("authentication.k8s.io/legacy-token", token.user.name());
        audiences = settings.audiences();
    }
    let bearer = shown.held_by(token.user.clone(), audiences).ok_or("it is meant for another audience")?;
    match &token.terms {
        Terms::Bound(terms) => terms.check(&server.registry, &token.user, shown.notes, Time::now())?,
        Terms::Legacy(_) if !settings.service_accounts.lookup => {}
        Terms::Legacy(claims) => Box::pin(claims.check(server, shown, Time::now())).await?,
    }
    Ok(Some(bearer))
}

impl ApiServer {
    /// The key that this server signs tokens with, for a token controller in the same process.
    pub fn token_signer(&self) -> TokenSigner {
        TokenSigner(self.0.issuer.signer.clone())
    }
}
