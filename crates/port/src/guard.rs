//! Who is calling, and whether they may. The API server decides both, and its answers are kept for a moment.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use quick_cache::sync::Cache;
use ring::digest::{SHA256, digest};
use rustls::pki_types::CertificateDer;
use setpoint_api::authentication::v1::{TokenReview, UserInfo};
use setpoint_api::authorization::v1::{
    ExtraValue, NonResourceAttributes, ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use setpoint_api::reflect::Reflect;
use setpoint_api::{Kind, json};
use setpoint_reconcile::{Client, Write};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::reply::Refusal;
use crate::tls::Trust;

/// How long a yes is believed, and a no.
const FRESH: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(1));
const KEPT_ANSWERS: usize = 256;
const MAX_TOKEN_BYTES: usize = 16 << 10;
/// How many reviews of each kind may be under way.
const MAX_REVIEWS: usize = 8;
/// How many requests may wait for their tokens' review. Each holds its headers, and anybody can send one.
const MAX_UNCHECKED: usize = 256;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

/// What a request takes.
#[derive(Clone, Copy, Debug)]
pub enum Right<'a> {
    /// A verb on a Node.
    Node {
        /// The Node's name.
        name: &'a str,
        /// As in a role's rule.
        verb: &'a str,
        /// Any one of these will do.
        subresources: &'a [&'a str],
    },
    /// `get` on a path that is no resource.
    Get(&'a str),
}

impl Right<'_> {
    /// The questions of which one must get a yes. They name nobody yet.
    fn questions(self) -> Vec<SubjectAccessReviewSpec> {
        match self {
            Self::Node { name, verb, subresources } => Vec::from_iter(subresources.iter().map(|subresource| {
                let attributes = ResourceAttributes {
                    verb: verb.into(),
                    version: "v1".into(),
                    resource: "nodes".into(),
                    subresource: (*subresource).into(),
                    name: name.into(),
                    ..ResourceAttributes::default()
                };
                SubjectAccessReviewSpec { resource_attributes: Some(attributes.into()), ..Default::default() }
            })),
            Self::Get(path) => {
                let attributes = NonResourceAttributes { verb: "get".into(), path: path.into() };
                vec![SubjectAccessReviewSpec { non_resource_attributes: Some(attributes.into()), ..Default::default() }]
            }
        }
    }
}

impl fmt::Display for Right<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node { name, verb, subresources } => {
                write!(formatter, "{verb} nodes/{} of the node {name}", subresources.join(" or nodes/"))
            }
            Self::Get(path) => write!(formatter, "get the path {path}"),
        }
    }
}

pub(crate) struct Guard {
    trust: Arc<Trust>,
    /// Apart, so that strangers who guess at tokens hold up nobody who has a certificate.
    tokens: Reviews<UserInfo>,
    rights: Reviews<()>,
    unchecked: Semaphore,
}

/// Answers by the hash of their question, so that no token is kept. `None` is a no.
struct Reviews<T> {
    client: Client,
    answers: Cache<Vec<u8>, (Instant, Option<T>)>,
    room: Semaphore,
}

impl Guard {
    pub(crate) fn new(client: &Client, trust: Arc<Trust>) -> Self {
        let (tokens, rights) = (Reviews::new(client), Reviews::new(client));
        Self { trust, tokens, rights, unchecked: Semaphore::new(MAX_UNCHECKED) }
    }

    pub(crate) async fn identify(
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
                let busy = |_| Refusal(StatusCode::TOO_MANY_REQUESTS, "too many tokens wait to be checked".into());
                let _place = self.unchecked.try_acquire().map_err(busy)?;
                let mut review = TokenReview::default();
                review.spec.token = token.into();
                let user = self.tokens.ask(review, |it| it.status.authenticated.then_some(it.status.user)).await?;
                user.ok_or_else(|| unauthorized("the API server does not accept this token"))
            }
            (Some(Err(why)), None) => Err(unauthorized(&format!("the client certificate is refused: {why}"))),
            (None, None) => Err(unauthorized("show a client certificate or a bearer token")),
        }
    }

    pub(crate) async fn require(&self, user: &UserInfo, right: Right<'_>) -> Result<(), Refusal> {
        for mut spec in right.questions() {
            (spec.user, spec.uid, spec.groups) = (user.username.clone(), user.uid.clone(), user.groups.clone());
            spec.extra =
                user.extra.iter().map(|(key, it)| (key.clone(), ExtraValue { items: it.items.clone() })).collect();
            let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
            if self.rights.ask(review, |it| it.status.allowed.then_some(())).await?.is_some() {
                return Ok(());
            }
        }
        Err(Refusal(StatusCode::FORBIDDEN, format!("Forbidden: the user {:?} may not {right}", user.username)))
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use bytes::Bytes;
    use http_body_util::{BodyExt, Full};
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};
    use serde_json::{Value, json};
    use setpoint_reconcile::RequestBody;

    use super::*;
    use crate::tls::Tls;
    use crate::{SelfSigned, Settings};

    type Authority = CertifiedIssuer<'static, KeyPair>;

    fn authority() -> Authority {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Authority::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    fn issue(authority: &Authority, adjust: fn(&mut CertificateParams)) -> Vec<CertificateDer<'static>> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "ann");
        params.distinguished_name.push(DnType::OrganizationName, "dev");
        adjust(&mut params);
        vec![params.signed_by(&KeyPair::generate().unwrap(), authority).unwrap().into()]
    }

    /// Its API server knows the token `good`, and lets `bob` get this node's `proxy`. It is down while the flag is set.
    fn guard(authority: &Authority) -> (Guard, Arc<AtomicBool>) {
        let is_down = Arc::<AtomicBool>::default();
        let flag = is_down.clone();
        let service = tower::service_fn(move |request: http::Request<RequestBody>| {
            let is_down = flag.load(Ordering::Relaxed);
            async move {
                tokio::task::yield_now().await;
                let mut review: Value = serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap();
                let right =
                    json!({"verb": "get", "version": "v1", "resource": "nodes", "subresource": "proxy", "name": "one"});
                let allowed = review["spec"]["user"] == "bob" && review["spec"]["resourceAttributes"] == right;
                let authenticated = review["spec"]["token"] == "good";
                review["status"] =
                    json!({"allowed": allowed, "authenticated": authenticated, "user": {"username": "bob"}});
                let reply = http::Response::new(Full::new(Bytes::from(review.to_string())));
                if is_down { Err(std::io::Error::other("down")) } else { Ok(reply) }
            }
        });
        let settings = Settings { client_authorities: authority.pem().into(), certificate: None };
        let tls = Tls::new(&settings, SelfSigned::default()).unwrap();
        (Guard::new(&Client::in_process(service, "test"), tls.trust), is_down)
    }

    #[tokio::test]
    async fn only_a_sound_certificate_names_a_user_and_that_is_not_enough() {
        let (authority, stranger, none) = (authority(), authority(), HeaderMap::new());
        let (guard, _) = guard(&authority);
        let ann = guard.identify(&issue(&authority, |_| {}), &none).await.unwrap();
        assert_eq!((&*ann.username, ann.groups.join(" ").as_str()), ("ann", "dev system:authenticated"));
        assert_eq!(guard.require(&ann, Right::Get("/metrics")).await.unwrap_err().0, 403);
        for chain in [
            Vec::new(),
            issue(&stranger, |_| {}),
            issue(&authority, |it| it.not_after = rcgen::date_time_ymd(2001, 1, 1)),
            issue(&authority, |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]),
            issue(&authority, |it| _ = it.distinguished_name.remove(DnType::CommonName)),
        ] {
            assert_eq!(guard.identify(&chain, &none).await.unwrap_err().0, 401);
        }
    }

    #[tokio::test]
    async fn only_so_many_tokens_wait_for_their_review() {
        let (guard, _) = guard(&authority());
        let headers = HeaderMap::from_iter([(AUTHORIZATION, "Bearer bad".parse().unwrap())]);
        let asking = (0..=MAX_UNCHECKED).map(|_| tokio::task::unconstrained(guard.identify(&[], &headers)));
        let mut asking = Vec::from_iter(asking.map(Box::pin));
        let at_once = asking.iter_mut().filter_map(futures_util::FutureExt::now_or_never);
        assert_eq!(Vec::from_iter(at_once.map(|answer| answer.unwrap_err().0)), [429]);
    }

    #[tokio::test(start_paused = true)]
    async fn answers_are_kept_briefly_and_silence_is_no_yes() {
        let (guard, is_down) = guard(&authority());
        let code = async |token: &str, verb| {
            let headers = HeaderMap::from_iter([(AUTHORIZATION, format!("Bearer {token}").parse().unwrap())]);
            let right = Right::Node { name: "one", verb, subresources: &["pods", "proxy"] };
            let passing = async { guard.require(&guard.identify(&[], &headers).await?, right).await };
            passing.await.map_or_else(|refusal| refusal.0.as_u16(), |()| 200)
        };
        assert_eq!(
            [code("good", "get").await, code("good", "create").await, code("bad", "get").await],
            [200, 403, 401]
        );
        is_down.store(true, Ordering::Relaxed);
        assert_eq!(code("good", "get").await, 200);
        tokio::time::advance(FRESH.0).await;
        assert_eq!(code("good", "get").await, 503);
    }
}
