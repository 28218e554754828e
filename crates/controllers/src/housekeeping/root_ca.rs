//! Keeps the ConfigMap `kube-root-ca.crt`, by which pods know the API server, in every namespace.

use setpoint_api::Map;
use setpoint_api::core::v1::{ConfigMap, Namespace};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_reconcile::{Cache, CancellationToken, Decision, Key, Query, Write};

use crate::Context;

const NAME: &str = "kube-root-ca.crt";
const DESCRIPTION: &str = "kubernetes.io/description";
const PURPOSE: &str = "The authorities that vouch for the API server at its addresses inside the cluster, such as \
                       kubernetes.default.svc. They may vouch for nothing else.";

pub(crate) async fn run(context: Context) {
    let (namespaces, stop) = (context.caches.of::<Namespace>(), CancellationToken::new());
    let named = Query::field("metadata.name", NAME);
    let maps = Cache::<ConfigMap>::start(context.caches.client().clone(), named, stop.clone());
    let _stop = stop.drop_guard();
    let driver = context.driver("root-ca-cert-publisher");
    namespaces.wake(driver.queue());
    let queue = driver.queue().clone();
    maps.on_change(move |before, after| {
        after.or(before).into_iter().for_each(|map| queue.add(Key::cluster(&map.metadata.namespace)));
    });
    maps.synced().await;
    let authorities = String::from_utf8_lossy(&context.config.root_ca).into_owned();
    driver
        .run(move |key, _| {
            let held = maps.get(&Key::new(key.name(), NAME));
            namespaces.get(key).map(|namespace| decide(&namespace, held.as_deref(), &authorities)).unwrap_or_default()
        })
        .await;
}

/// Without `authorities` the map is still made, since no pod starts without it, but one that exists is left alone.
fn decide(namespace: &Namespace, held: Option<&ConfigMap>, authorities: &str) -> Decision {
    if namespace.metadata.is_deleting()
        || held.is_some_and(|held| held.metadata.is_deleting() || authorities.is_empty())
    {
        return Decision::default();
    }
    let blank = || ConfigMap { metadata: ObjectMeta::named(&namespace.metadata.name, NAME), ..ConfigMap::default() };
    let mut wanted = held.cloned().unwrap_or_else(blank);
    wanted.data = Map::from([("ca.crt".into(), authorities.into())]);
    // No key may be in both.
    wanted.binary_data.remove("ca.crt");
    if wanted.metadata.annotations.get(DESCRIPTION).is_none_or(String::is_empty) {
        wanted.metadata.annotations.insert(DESCRIPTION.into(), PURPOSE.into());
    }
    match held {
        None => Decision::new([Write::create(wanted)]),
        Some(held) => Decision::new((*held != wanted).then(|| Write::update(wanted))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, bodies, object};

    #[test]
    fn the_map_is_made_and_repaired_and_otherwise_left_alone() {
        let shop = object(json!({"metadata": {"name": "shop"}}));
        assert_eq!(decide(&shop, None, "").summary(), ["create configmaps shop/kube-root-ca.crt"]);
        let good = json!({"ca.crt": "pem"});
        for (data, description, authorities, is_repaired) in [
            (good.clone(), "in other words", "pem", false),
            (good.clone(), "", "pem", true),
            (good.clone(), "any", "", false),
            (json!({"ca.crt": "damaged"}), "any", "pem", true),
            (json!({"ca.crt": "pem", "more": "x"}), "any", "pem", true),
        ] {
            let held = object(json!({"metadata": {"annotations": {DESCRIPTION: description}}, "data": data}));
            let written = bodies(&decide(&shop, Some(&held), authorities));
            assert_eq!(written.first().map(|map| &map["data"]), is_repaired.then_some(&good), "{data} {description}");
        }
    }

    #[test]
    fn a_namespace_on_its_way_out_gets_none() {
        let leaving = object(json!({"metadata": {"name": "shop", "deletionTimestamp": at(0).to_string()}}));
        assert!(decide(&leaving, None, "pem").summary().is_empty());
    }
}
