//! Fills each Secret of the type `kubernetes.io/service-account-token`, and deletes it when its account is gone.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::ByteString;
use setpoint_api::core::v1::{Secret, ServiceAccount};
use setpoint_reconcile::{Cache, CancellationToken, Decision, Driver, Key, Query, Write};

use crate::Context;

pub(crate) const TYPE: &str = "kubernetes.io/service-account-token";
pub(crate) const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
/// The pause before a look that no change would prompt.
const RETRY: Duration = Duration::from_secs(5);

type Signed = Result<String, Box<dyn std::error::Error + Send + Sync>>;
type Sign = dyn Fn(&ServiceAccount, &str) -> Signed + Send + Sync;

/// Makes the token that a Secret holds. Cheap to clone.
#[derive(Clone)]
pub struct SecretSigner(Arc<Sign>);

impl SecretSigner {
    /// `sign` gets the account, and the name of the Secret.
    pub fn new(sign: impl Fn(&ServiceAccount, &str) -> Signed + Send + Sync + 'static) -> Self {
        Self(Arc::new(sign))
    }
}

impl fmt::Debug for SecretSigner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("SecretSigner")
    }
}

struct Controller {
    context: Context,
    signer: SecretSigner,
    secrets: Cache<Secret>,
    accounts: Cache<ServiceAccount>,
    /// Deleted Secrets that their account may still list.
    deleted: Mutex<HashMap<Key, Arc<Secret>>>,
}

pub(crate) async fn run(context: Context) {
    let Some(signer) = context.config.secret_signer.clone() else {
        return tracing::info!("token Secrets are left alone, since there is no --service-account-private-key-file");
    };
    // It acts as the controller manager, since it has no role of its own in Kubernetes.
    let (client, stop) = (context.caches.client().clone(), CancellationToken::new());
    // A cache of its own, so that no other Secret's value is held here.
    let secrets = Cache::<Secret>::start(client.clone(), Query::field("type", TYPE), stop.clone());
    let _stop = stop.drop_guard();
    let (accounts, driver) = (context.caches.of(), Driver::new("token-controller", client, &context.caches));
    let controller = Arc::new(Controller { context, signer, secrets, accounts, deleted: Mutex::default() });

    let (queue, shared) = (driver.queue().clone(), Arc::downgrade(&controller));
    controller.secrets.on_change(move |before, after| {
        if let (Some(gone), None, Some(controller)) = (before, after, shared.upgrade()) {
            controller.deleted.lock().insert(Key::of(&**gone), gone.clone());
        }
        after.or(before).into_iter().for_each(|secret| queue.add(Key::of(&**secret)));
    });
    let (queue, secrets) = (driver.queue().clone(), controller.secrets.clone());
    controller.accounts.on_change(move |before, after| {
        if let (Some(gone), None) = (before, after) {
            let nearby = secrets.in_namespace(&gone.metadata.namespace);
            nearby.iter().filter(|secret| is_for(secret, gone)).for_each(|secret| queue.add(Key::of(&**secret)));
        }
    });
    tokio::join!(controller.secrets.synced(), controller.accounts.synced());
    driver.run_async(move |key, _| controller.clone().step(key)).await;
}

impl Controller {
    async fn step(self: Arc<Self>, key: Key) -> Result<Decision, setpoint_reconcile::Error> {
        let Some(secret) = self.secrets.get(&key) else { return Ok(self.forget(&key)) };
        self.deleted.lock().remove(&key);
        let account = match self.accounts.get(&account_of(&secret)).filter(|account| is_for(&secret, account)) {
            Some(cached) => Some(cached),
            // An account is often created just before its Secret, so only the server can say that there is none.
            None => self.context.caches.client().get(&account_of(&secret)).await?.map(Arc::new),
        };
        Ok(decide(&secret, account.as_deref(), &self.signer, &self.context.config.root_ca))
    }

    /// The entry stays until its account no longer lists the Secret, so that a failed write is tried again.
    fn forget(&self, key: &Key) -> Decision {
        let mut deleted = self.deleted.lock();
        let write = deleted.get(key).and_then(|gone| unlist(gone, &*self.accounts.get(&account_of(gone))?));
        if write.is_none() {
            deleted.remove(key);
            return Decision::default();
        }
        Decision::new(write).wake_after(RETRY)
    }
}

pub(crate) fn account_of(secret: &Secret) -> Key {
    Key::new(&secret.metadata.namespace, secret.metadata.annotations.get(ACCOUNT_NAME).map_or("", String::as_str))
}

/// A Secret that names a uid is not for a later account of the same name.
pub(crate) fn is_for(secret: &Secret, account: &ServiceAccount) -> bool {
    let annotations = &secret.metadata.annotations;
    annotations.get(ACCOUNT_NAME) == Some(&account.metadata.name)
        && annotations.get(ACCOUNT_UID).is_none_or(|uid| uid.is_empty() || *uid == account.metadata.uid)
}

fn decide(secret: &Secret, account: Option<&ServiceAccount>, signer: &SecretSigner, root_ca: &[u8]) -> Decision {
    if secret.metadata.is_deleting() {
        return Decision::default();
    }
    let Some(account) = account.filter(|account| is_for(secret, account)) else {
        return Decision::new([Write::delete(secret)]);
    };
    let (mut filled, lacks) = (secret.clone(), |key| secret.data.get(key).is_none_or(|value| value.0.is_empty()));
    let mut set = |key: &str, value: &[u8]| filled.data.insert(key.into(), ByteString(value.into()));
    if !root_ca.is_empty() {
        set("ca.crt", root_ca);
    }
    if lacks("namespace") {
        set("namespace", secret.metadata.namespace.as_bytes());
    }
    if lacks("token") {
        match (signer.0)(account, &secret.metadata.name) {
            Ok(token) => drop(set("token", token.as_bytes())),
            Err(cause) => {
                tracing::warn!("cannot sign a token for the Secret {}: {cause}", Key::of(secret));
                return Decision::default().wake_after(RETRY);
            }
        }
    }
    if filled == *secret {
        return Decision::default();
    }
    filled.metadata.annotations.insert(ACCOUNT_UID.into(), account.metadata.uid.clone());
    Decision::new([Write::update(filled)])
}

/// Takes a deleted Secret off its account's list.
fn unlist(gone: &Secret, account: &ServiceAccount) -> Option<Write> {
    let mut changed = account.clone();
    changed.secrets.retain(|listed| listed.name != gone.metadata.name);
    (is_for(gone, account) && changed != *account).then(|| Write::update(changed))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{bodies, object};

    fn secret(uid: &str, data: Value) -> Secret {
        let annotations = json!({ACCOUNT_NAME: "bot", ACCOUNT_UID: uid});
        object(json!({"metadata": {"namespace": "shop", "name": "key", "annotations": annotations}, "data": data}))
    }

    fn account() -> ServiceAccount {
        let metadata = json!({"namespace": "shop", "name": "bot", "uid": "1"});
        object(json!({"metadata": metadata, "secrets": [{"name": "key"}, {"name": "other"}]}))
    }

    fn decided(secret: &Secret, account: Option<&ServiceAccount>, root_ca: &str) -> Decision {
        let signer = SecretSigner::new(|account, secret| Ok(format!("{}/{secret}", account.metadata.name)));
        decide(secret, account, &signer, root_ca.as_bytes())
    }

    #[test]
    fn an_empty_secret_is_filled_once() {
        let decision = decided(&secret("", json!({})), Some(&account()), "ca");
        let filled = decision.writes().next().unwrap().object::<Secret>().unwrap();
        let data = Vec::from_iter(filled.data.iter().map(|(key, value)| (&**key, str::from_utf8(&value.0).unwrap())));
        assert_eq!(data, [("ca.crt", "ca"), ("namespace", "shop"), ("token", "bot/key")]);
        assert_eq!(filled.metadata.annotations[ACCOUNT_UID], "1");
        assert!(decided(filled, Some(&account()), "ca").summary().is_empty());
    }

    #[test]
    fn a_new_authority_replaces_the_old_and_the_token_stays() {
        let held = secret("1", json!({"ca.crt": "b2xk", "namespace": "eA==", "token": "eA=="}));
        let expected = json!({"ca.crt": "bmV3", "namespace": "eA==", "token": "eA=="});
        assert_eq!(bodies(&decided(&held, Some(&account()), "new"))[0]["data"], expected);
        assert!(decided(&held, Some(&account()), "").summary().is_empty());
    }

    #[test]
    fn a_secret_goes_with_its_account_even_if_the_name_is_taken_again() {
        assert_eq!(decided(&secret("", json!({})), None, "").summary(), ["delete secrets shop/key"]);
        assert_eq!(decided(&secret("0", json!({})), Some(&account()), "").summary(), ["delete secrets shop/key"]);
    }

    #[test]
    fn a_failure_to_sign_writes_nothing_and_is_tried_again() {
        let broken = SecretSigner::new(|_, _| Err("no random numbers".into()));
        let decision = decide(&secret("", json!({})), Some(&account()), &broken, b"ca");
        assert_eq!((decision.summary().len(), decision.wake()), (0, Some(RETRY)));
    }

    #[test]
    fn a_deleted_secret_leaves_only_its_own_accounts_list() {
        let write = unlist(&secret("1", json!({})), &account());
        assert_eq!(bodies(&Decision::new(write))[0]["secrets"], json!([{"name": "other"}]));
        assert!(unlist(&secret("0", json!({})), &account()).is_none());
    }
}
