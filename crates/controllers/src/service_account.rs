//! Keeps the ServiceAccount `default` in every namespace.

use setpoint_api::core::v1::{Namespace, ServiceAccount};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_reconcile::{Decision, Key, Write};

use crate::Context;

const DEFAULT: &str = "default";

pub(crate) async fn run(context: Context) {
    let (namespaces, accounts) = (context.caches.of::<Namespace>(), context.caches.of::<ServiceAccount>());
    let driver = context.driver("service-account-controller");
    namespaces.wake(driver.queue());
    let queue = driver.queue().clone();
    accounts.on_change(move |before, after| {
        if let (Some(gone), None) = (before, after)
            && gone.metadata.name == DEFAULT
        {
            queue.add(Key::cluster(&gone.metadata.namespace));
        }
    });
    accounts.synced().await;
    driver
        .run(move |key, _| {
            let account = accounts.get(&Key::new(key.name(), DEFAULT));
            namespaces.get(key).map(|namespace| decide(&namespace, account.as_deref())).unwrap_or_default()
        })
        .await;
}

fn decide(namespace: &Namespace, account: Option<&ServiceAccount>) -> Decision {
    if account.is_some() || namespace.metadata.is_deleting() {
        return Decision::default();
    }
    let metadata = ObjectMeta::named(&namespace.metadata.name, DEFAULT);
    Decision::new([Write::create(ServiceAccount { metadata, ..ServiceAccount::default() })])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, bodies, object};

    #[test]
    fn the_account_is_created_where_it_is_missing() {
        let namespace = object(json!({"metadata": {"name": "shop"}}));
        let decision = decide(&namespace, None);
        assert_eq!(decision.summary(), ["create serviceaccounts shop/default"]);
        assert_eq!(bodies(&decision)[0]["kind"], "ServiceAccount");
        assert!(decide(&namespace, Some(&ServiceAccount::default())).summary().is_empty());
    }

    #[test]
    fn a_namespace_on_its_way_out_gets_none() {
        let namespace = object(json!({"metadata": {"name": "shop", "deletionTimestamp": at(0).to_string()}}));
        assert!(decide(&namespace, None).summary().is_empty());
    }
}
