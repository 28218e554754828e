//! Who is calling, and whether they may. The API server decides both, and its answers are kept for a moment.

use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use quick_cache::sync::Cache;
use ring::digest::{SHA256, digest};
use rustls::pki_types::CertificateDer;
use setpoint_api::authentication::v1::{TokenReview, UserInfo};
use setpoint_api::authorization::v1::{ExtraValue, ResourceAttributes, SubjectAccessReview};
use setpoint_api::reflect::Reflect;
use setpoint_api::{Kind, json};
use setpoint_reconcile::{Client, Write};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::reply::Refusal;
use super::tls::Trust;

/// How long a yes is believed, and a no.
const FRESH: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(1));
const KEPT_ANSWERS: usize = 256;
const MAX_TOKEN_BYTES: usize = 16 << 10;
/// How many reviews of each kind may be under way.
const MAX_REVIEWS: usize = 8;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Guard {
    node: String,
    trust: Arc<Trust>,
    /// Apart, so that strangers who guess at tokens hold up nobody who has a certificate.
    tokens: Reviews<UserInfo>,
    rights: Reviews<()>,
}

/// Answers by the hash of their question, so that no token is kept. `None` is a no.
struct Reviews<T> {
    client: Client,
    answers: Cache<Vec<u8>, (Instant, Option<T>)>,
    room: Semaphore,
}

impl Guard {
    pub(super) fn new(node: &str, client: &Client, trust: Arc<Trust>) -> Self {
        Self { node: node.into(), trust, tokens: Reviews::new(client), rights: Reviews::new(client) }
    }

    pub(super) async fn identify(
        &self,
        chain: &[CertificateDer<'_>],
        headers: &HeaderMap,
    ) -> Result<UserInfo, Refusal> {
        let unauthorized = |why: &str| Refusal(StatusCode::UNAUTHORIZED, format!("Unauthorized: {why}"));
        let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
        let token =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        match (chain.split_first().map(|(leaf, issuers)| self.trust.user(leaf, issuers)), token) {
            (Some(Ok(user)), _) => Ok(user),
            (_, Some(token)) if token.len() > MAX_TOKEN_BYTES => Err(unauthorized("the token is too long")),
            (_, Some(token)) => {
                let mut review = TokenReview::default();
                review.spec.token = token.into();
                let user = self.tokens.ask(review, |it| it.status.authenticated.then_some(it.status.user)).await?;
                user.ok_or_else(|| unauthorized("the API server does not accept this token"))
            }
            (Some(Err(why)), None) => Err(unauthorized(&format!("the client certificate is refused: {why}"))),
            (None, None) => Err(unauthorized("show a client certificate or a bearer token")),
        }
    }

    /// Passes if `user` may use `verb` on any of these subresources of the Node.
    pub(super) async fn require(&self, user: &UserInfo, verb: &str, subresources: &[&str]) -> Result<(), Refusal> {
        for subresource in subresources {
            let mut review = SubjectAccessReview::default();
            let spec = &mut review.spec;
            (spec.user, spec.uid, spec.groups) = (user.username.clone(), user.uid.clone(), user.groups.clone());
            spec.extra =
                user.extra.iter().map(|(key, it)| (key.clone(), ExtraValue { items: it.items.clone() })).collect();
            spec.resource_attributes = Some(Box::new(ResourceAttributes {
                verb: verb.into(),
                version: "v1".into(),
                resource: "nodes".into(),
                subresource: (*subresource).into(),
                name: self.node.clone(),
                ..ResourceAttributes::default()
            }));
            if self.rights.ask(review, |it| it.status.allowed.then_some(())).await?.is_some() {
                return Ok(());
            }
        }
        let (name, resources) = (&user.username, subresources.join(" or nodes/"));
        let why = format!("Forbidden: the user {name:?} may not {verb} nodes/{resources} of the node {}", self.node);
        Err(Refusal(StatusCode::FORBIDDEN, why))
    }
}

impl<T: Clone> Reviews<T> {
    fn new(client: &Client) -> Self {
        Self { client: client.clone(), answers: Cache::new(KEPT_ANSWERS), room: Semaphore::new(MAX_REVIEWS) }
    }

    async fn ask<K>(&self, review: K, read: impl FnOnce(K) -> Option<T>) -> Result<Option<T>, Refusal>
    where
        K: Kind + Reflect + Default,
    {
        let key = digest(&SHA256, &json::to_vec(&review)).as_ref().to_vec();
        let kept = || self.answers.get(&key).filter(|(until, _)| Instant::now() < *until).map(|(_, answer)| answer);
        if let Some(answer) = kept() {
            return Ok(answer);
        }
        let asking = async {
            let _place = self.room.acquire().await;
            if let Some(answer) = kept() {
                return Ok(answer);
            }
            let reply = self.client.write(&Write::create(review)).await.and_then(|reply| reply.decode());
            let answer = read(reply.map_err(|error| error.to_string())?);
            let until = Instant::now() + if answer.is_some() { FRESH.0 } else { FRESH.1 };
            self.answers.insert(key.clone(), (until, answer.clone()));
            Ok(answer)
        };
        let answer = tokio::time::timeout(REVIEW_TIMEOUT, asking).await.unwrap_or(Err("no answer came".to_owned()));
        answer.map_err(|why| Refusal::unavailable(format_args!("cannot ask the API server about the caller: {why}")))
    }
}
