//! ServiceAccount tokens that are bound to one pod.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use setpoint_api::Time;
use setpoint_api::authentication::v1::{BoundObjectReference, TokenRequest, TokenRequestSpec};
use setpoint_api::core::v1::{Pod, ServiceAccount, ServiceAccountTokenProjection};
use setpoint_reconcile::{Action, Client, Key, Resource, Write};

use super::{Error, PATIENCE};

const DAY: i64 = 24 * 60 * 60;
/// No token is renewed sooner, whatever the server's clock says.
const SHORTEST_USE: i64 = 10;

/// What a volume asks for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wanted {
    audience: String,
    seconds: i64,
}

impl Wanted {
    pub(super) fn by(projection: &ServiceAccountTokenProjection) -> Self {
        Self { audience: projection.audience.clone(), seconds: projection.expiration_seconds.unwrap_or(3600) }
    }
}

#[derive(Default)]
pub(super) struct Tokens {
    held: BTreeMap<Wanted, Token>,
    /// Why the last request for each failed.
    failures: BTreeMap<Wanted, String>,
}

struct Token {
    text: String,
    renew_at: Time,
}

impl Tokens {
    /// Asks for those that are missing or due. One that cannot be renewed stays in use.
    pub(super) async fn renew(&mut self, client: &Client, pod: &Pod, mut wanted: BTreeSet<Wanted>, now: Time) {
        wanted.retain(|wanted| self.held.get(wanted).is_none_or(|token| token.renew_at <= now));
        let answers = join_all(wanted.iter().map(|wanted| request(client, pod, wanted))).await;
        self.failures.clear();
        for (wanted, answer) in wanted.into_iter().zip(answers) {
            match answer {
                Ok(answer) => self.keep(wanted, answer, now),
                Err(error) => drop(self.failures.insert(wanted, error.to_string())),
            }
        }
    }

    pub(super) fn keep(&mut self, wanted: Wanted, answer: TokenRequest, now: Time) {
        // The server may grant less than was asked for.
        let life = wanted.seconds.min(answer.status.expiration_timestamp.unix().saturating_sub(now.unix()));
        let renew_at = now.plus_seconds((life / 5 * 4).clamp(SHORTEST_USE, DAY));
        self.held.insert(wanted, Token { text: answer.status.token, renew_at });
    }

    pub(super) fn get(&self, wanted: &Wanted) -> Result<&str, Error> {
        let failure =
            || self.failures.get(wanted).cloned().map_or_else(|| Error::Late("a token".into()), Error::Invalid);
        self.held.get(wanted).map(|token| token.text.as_str()).ok_or_else(failure)
    }

    /// Why a token that is in use could not be renewed.
    pub(super) fn trouble(&self) -> Option<&str> {
        self.failures.iter().find(|(wanted, _)| self.held.contains_key(wanted)).map(|(_, why)| why.as_str())
    }

    pub(super) fn next_renewal(&self) -> Option<Time> {
        self.held.values().map(|token| token.renew_at).min()
    }
}

async fn request(client: &Client, pod: &Pod, wanted: &Wanted) -> Result<TokenRequest, Error> {
    let (name, uid, account) = (pod.metadata.name.clone(), pod.metadata.uid.clone(), &pod.spec.service_account_name);
    let spec = TokenRequestSpec {
        audiences: (!wanted.audience.is_empty()).then(|| vec![wanted.audience.clone()]),
        expiration_seconds: Some(wanted.seconds),
        bound_object_ref: Some(Box::new(BoundObjectReference {
            api_version: "v1".into(),
            kind: "Pod".into(),
            name,
            uid,
        })),
    };
    let create = Action::Create(Arc::new(TokenRequest { spec, ..TokenRequest::default() }));
    let key = Key::new(&pod.metadata.namespace, account);
    let write = Write::new(Resource::of::<ServiceAccount>(), key, create).subresource("token");
    let what = || format!("a token for ServiceAccount {account:?}");
    let reply = tokio::time::timeout(PATIENCE, client.write(&write)).await.map_err(|_| Error::Late(what()))?;
    reply.and_then(|reply| reply.decode()).map_err(|source| Error::Api { what: what(), source })
}
