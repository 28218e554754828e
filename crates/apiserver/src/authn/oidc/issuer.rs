//! From one issuer's token to a user.

use std::sync::Arc;

use serde_json::Value;
use setpoint_api::Time;
use setpoint_kinds::Problems;

use super::file::Entry;
use super::keys::{Keys, Place, Unavailable};
use super::mapping::{Mapping, Unmapped};
use super::standard_claims::{self, Unfit};
use crate::User;
use crate::authn::jwt::{Algorithm, Jwt, JwtError};

/// Google leaves the scheme out of some tokens.
const GOOGLE: (&str, &str) = ("https://accounts.google.com", "accounts.google.com");

pub(super) struct Issuer {
    keys: Arc<Keys>,
    algorithms: Vec<Algorithm>,
    audiences: Vec<String>,
    mapping: Mapping,
}

/// The caller is told this. Only one whose token the issuer has signed learns anything of the configuration.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error(transparent)]
    Token(#[from] JwtError),
    #[error("its signature algorithm is not among --oidc-signing-algs")]
    Algorithm,
    #[error(transparent)]
    Keys(#[from] Unavailable),
    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error(transparent)]
    Unmapped(#[from] Unmapped),
}

impl Issuer {
    /// `None` only after reporting a problem. It shares the keys of one of the `known` issuers, if they are the same.
    pub(super) fn compile(entry: &Entry, algorithms: &[Algorithm], known: &[Self], at: &Problems) -> Option<Self> {
        let (mapping, place) = (Mapping::compile(entry, at), Place::of(&entry.issuer));
        let keys = match known.iter().find(|known| known.keys.place == place) {
            Some(known) => known.keys.clone(),
            None => Keys::at(place, &at.at("issuer"))?,
        };
        Some(Self { keys, algorithms: algorithms.into(), audiences: entry.issuer.audiences.clone(), mapping: mapping? })
    }

    pub(super) fn is_called(&self, name: &str) -> bool {
        name == self.keys.place.issuer || (self.keys.place.issuer.as_str(), name) == GOOGLE
    }

    pub(super) async fn user(&self, jwt: &Jwt<'_>) -> Result<User, Refusal> {
        if !self.algorithms.contains(&jwt.algorithm()?) {
            return Err(Refusal::Algorithm);
        }
        let claims: Value = match jwt.verify(&self.keys.held()) {
            // An issuer may also replace a key and keep its id, or use no ids.
            Err(JwtError::UnknownKey | JwtError::Signature) => jwt.verify(&self.keys.fresh().await?)?,
            outcome => outcome?,
        };
        standard_claims::check(&claims, &self.audiences, Time::now())?;
        Ok(self.mapping.user(claims)?)
    }
}
