//! Tokens that expire, and that die with their account and with the pod, node or Secret that they are bound to.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use setpoint_api::Time;
use setpoint_api::core::v1::{Node, Pod, Secret, ServiceAccount};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_store::Collection;

use super::{Issuer, Verified};
use crate::authn::jwt::{one_or_many, whole_seconds};
use crate::notes::Notes;
use crate::registry::Registry;
use crate::user::CREDENTIAL_ID;
use crate::{BoxError, User};

/// The seconds by which the issuer's clock may be off, and for which an object counts after its deletion was due.
const LEEWAY: i64 = 60;

#[derive(Serialize, Deserialize)]
pub(super) struct Claims {
    #[serde(default, deserialize_with = "one_or_many")]
    aud: Vec<String>,
    #[serde(default, deserialize_with = "whole_seconds")]
    exp: Option<i64>,
    #[serde(default, deserialize_with = "whole_seconds")]
    iat: Option<i64>,
    iss: String,
    #[serde(default)]
    jti: String,
    #[serde(rename = "kubernetes.io")]
    subjects: Subjects,
    #[serde(default, deserialize_with = "whole_seconds")]
    nbf: Option<i64>,
    #[serde(default)]
    sub: String,
}

/// The objects that a token names.
#[derive(Serialize, Deserialize)]
pub(crate) struct Subjects {
    namespace: String,
    /// Beside a pod, it only tells where that pod runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) node: Option<Named>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pod: Option<Named>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) secret: Option<Named>,
    serviceaccount: Named,
    /// When a token whose life was extended would have expired.
    #[serde(default, deserialize_with = "whole_seconds", skip_serializing_if = "Option::is_none")]
    warnafter: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Named {
    name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    uid: String,
    /// The last version of the object that had this uid and was not being deleted. It need not be read again.
    #[serde(skip)]
    good_at: AtomicU64,
}

/// What a new token is to say.
pub(crate) struct Grant {
    pub(crate) subjects: Subjects,
    pub(crate) audiences: Vec<String>,
    pub(crate) seconds: i64,
    /// For how long it really works, if that is longer.
    pub(crate) extended_seconds: Option<i64>,
}

/// What must hold each time that a token is used.
pub(super) struct Terms {
    from: Option<i64>,
    until: Option<i64>,
    subjects: Subjects,
}

impl Subjects {
    pub(crate) fn of(account: &ObjectMeta) -> Self {
        let (namespace, serviceaccount) = (account.namespace.clone(), account.into());
        Self { namespace, serviceaccount, node: None, pod: None, secret: None, warnafter: None }
    }

    fn user(&self) -> User {
        User::service_account(&self.namespace, &self.serviceaccount.name).with_uid(&self.serviceaccount.uid)
    }
}

impl From<&ObjectMeta> for Named {
    fn from(object: &ObjectMeta) -> Self {
        Self { name: object.name.clone(), uid: object.uid.clone(), good_at: AtomicU64::default() }
    }
}

impl Issuer {
    /// A new token, whose id goes into the audit log.
    pub(crate) fn issue(&self, grant: Grant, notes: &Notes, now: Time) -> Result<String, BoxError> {
        let Grant { mut subjects, audiences, seconds, extended_seconds } = grant;
        let after = |seconds| Some(now.unix().saturating_add(seconds));
        subjects.warnafter = extended_seconds.and(after(seconds));
        let claims = Claims {
            aud: audiences,
            exp: after(extended_seconds.unwrap_or(seconds)),
            iat: after(0),
            iss: self.name.clone(),
            jti: uuid::Uuid::new_v4().to_string(),
            nbf: after(0),
            sub: subjects.user().name().into(),
            subjects,
        };
        let token = self.signer.sign(&claims)?;
        notes.annotate("authentication.kubernetes.io/issued-credential-id", format!("JTI={}", claims.jti));
        Ok(token)
    }
}

impl Claims {
    pub(super) fn verified(self) -> Verified {
        let mut user = self.subjects.user().authenticated();
        if !self.jti.is_empty() {
            user = user.with_extra(CREDENTIAL_ID, [format!("JTI={}", self.jti)]);
        }
        for (kind, named) in [("pod", &self.subjects.pod), ("node", &self.subjects.node)] {
            let facts = named.iter().flat_map(|named| [("name", &named.name), ("uid", &named.uid)]);
            for (fact, value) in facts.filter(|(_, value)| !value.is_empty()) {
                user = user.with_extra(format!("authentication.kubernetes.io/{kind}-{fact}"), [value.clone()]);
            }
        }
        let terms = Terms { from: self.nbf.max(self.iat), until: self.exp, subjects: self.subjects };
        Verified { user, audiences: self.aud, terms: super::Terms::Bound(terms) }
    }
}

impl Terms {
    pub(super) fn check(&self, registry: &Registry, user: &User, notes: &Notes, now: Time) -> Result<(), BoxError> {
        let (Subjects { namespace, node, pod, secret, serviceaccount, warnafter }, now) = (&self.subjects, now.unix());
        if self.until.is_some_and(|until| until < now - LEEWAY) {
            return Err("it has expired".into());
        }
        if self.from.is_some_and(|from| from > now + LEEWAY) {
            return Err("it is not valid yet".into());
        }
        let require = |exists: bool, kind| if exists { Ok(()) } else { Err(format!("its {kind} has been deleted")) };
        require(serviceaccount.exists(registry.of::<ServiceAccount>().collection(), namespace, now), "account")?;
        if let Some(secret) = secret {
            require(secret.exists(registry.of::<Secret>().collection(), namespace, now), "Secret")?;
        }
        match (pod, node) {
            (Some(pod), _) => require(pod.exists(registry.of::<Pod>().collection(), namespace, now), "pod")?,
            (None, Some(node)) => require(node.exists(registry.of::<Node>().collection(), "", now), "node")?,
            (None, None) => {}
        }
        if let Some(late) = warnafter.map(|due| now.saturating_sub(due)).filter(|&late| late > 0 && notes.is_audited())
        {
            let stale = format!("subject: {}, seconds after warning threshold: {late}", user.name());
            notes.annotate("authentication.k8s.io/stale-token", stale);
        }
        Ok(())
    }
}

impl Named {
    /// A finalizer can hold an object for ever, so one whose deletion is overdue counts as gone.
    fn exists(&self, collection: &Collection, namespace: &str, now: i64) -> bool {
        #[derive(Deserialize)]
        struct Stored {
            metadata: Standing,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Standing {
            uid: String,
            deletion_timestamp: Option<String>,
        }

        let Some(stored) = collection.get(namespace, &self.name) else { return false };
        if self.good_at.load(Ordering::Relaxed) == stored.revision().get() {
            return true;
        }
        let standing = serde_json::from_slice::<Stored>(stored.json()).ok().map(|stored| stored.metadata);
        match standing.filter(|standing| standing.uid == self.uid).map(|standing| standing.deletion_timestamp) {
            None => false,
            Some(Some(due)) => due.parse::<Time>().is_ok_and(|due| due.unix() >= now - LEEWAY),
            Some(None) => {
                self.good_at.store(stored.revision().get(), Ordering::Relaxed);
                true
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use setpoint_api::meta::v1::DeleteOptions;
    use setpoint_store::Store;

    use super::*;
    use crate::route::Verb;
    use crate::server::Call;
    use crate::write::{self, Write};
    use crate::{ApiServer, Config};

    #[tokio::test]
    async fn a_remembered_token_ends_a_minute_after_it_expires_or_its_account_was_due_to_go() {
        let server = ApiServer::start(Store::in_memory(), Config::default()).await.unwrap().0;
        let accounts = server.registry.of::<ServiceAccount>();
        let call = Call::internal(&server, accounts, "default", "bot");
        let metadata = ObjectMeta { finalizers: vec!["a.b/c".into()], ..ObjectMeta::named("default", "bot") };
        let account = ServiceAccount { metadata, ..ServiceAccount::default() };
        Write::internal(Verb::Create, &account).run(&call).await.unwrap();
        let stored = || accounts.collection().get("default", "bot").unwrap();
        let metadata = || accounts.decode(stored().json()).unwrap().metadata().clone();

        let (issued, notes) = (Time::now(), Notes::default());
        let (subjects, extended_seconds) = (Subjects::of(&metadata()), Some(90_000));
        let grant = Grant { subjects, audiences: Vec::new(), seconds: 600, extended_seconds };
        notes.start_audit(false);
        let token = server.issuer.issue(grant, &notes, issued).unwrap();
        let is_good = |since: Time, seconds| {
            let verified = server.issuer.verify(&token, std::slice::from_ref(&server.issuer.name)).unwrap().unwrap();
            let super::super::Terms::Bound(terms) = &verified.terms else { panic!("it is a legacy token") };
            terms.check(&server.registry, &verified.user, &notes, since.plus_seconds(seconds)).is_ok()
        };
        assert_eq!(
            [-61, -60, 605, 90_060, 90_061].map(|after| is_good(issued, after)),
            [false, true, true, true, false]
        );
        assert!(notes.for_audit().annotations["authentication.k8s.io/stale-token"].ends_with(": 5"));

        write::delete_all(call, &[stored()], DeleteOptions::default().into()).await.unwrap();
        assert_eq!([60, 61].map(|after| is_good(metadata().deletion_timestamp.unwrap(), after)), [true, false]);
    }
}
