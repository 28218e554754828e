//! Retires the token Secrets that Kubernetes before 1.24 generated for each ServiceAccount, which lists them.
//!
//! One that has lain unused for a period is marked invalid, which its owner can undo. After another it is deleted. The
//! API server labels a Secret with the day of its last use, and says in a ConfigMap since when it has done so.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use setpoint_api::core::v1::{ConfigMap, Pod, Secret, ServiceAccount};
use setpoint_api::{Time, json};
use setpoint_reconcile::{Cache, Client, Decision, Error, Key, Patch, Resource, Turn, Write};

use crate::Context;
use crate::token_secrets::{ACCOUNT_NAME, TYPE, account_of, is_for};

const TRACKING: (&str, &str) = ("kube-system", "kube-apiserver-legacy-service-account-token-tracking");
const LAST_USED: &str = "kubernetes.io/legacy-token-last-used";
const INVALID_SINCE: &str = "kubernetes.io/legacy-token-invalid-since";
const DAY: i64 = 24 * 3600;
/// The pause while a token is kept by something that is not watched: a pod that names it, or a lack of tracking.
const RECHECK: Duration = Duration::from_hours(24);

struct Cleaner {
    context: Context,
    client: Client,
    accounts: Cache<ServiceAccount>,
    pods: Cache<Pod>,
}

pub(crate) async fn run(context: Context) {
    let (accounts, pods) = (context.caches.of::<ServiceAccount>(), context.caches.of::<Pod>());
    let driver = context.driver("legacy-service-account-token-cleaner");
    let queue = driver.queue().clone();
    accounts.on_change(move |_, after| {
        let Some(account) = after else { return };
        account.secrets.iter().for_each(|listed| queue.add(Key::new(&account.metadata.namespace, &listed.name)));
    });
    // Most clusters have no such token, so they are read one by one and not cached.
    let (queue, listers) = (driver.queue().clone(), accounts.clone());
    context.caches.metadata(&Resource::of::<Secret>()).on_change(move |_, after| {
        if let Some(secret) = after.map(|secret| secret.metadata())
            && let Some(account) = secret.annotations.get(ACCOUNT_NAME)
            && listers.get(&Key::new(&secret.namespace, account)).is_none_or(|account| lists(&account, &secret.name))
        {
            queue.add(Key::new(&secret.namespace, &secret.name));
        }
    });
    tokio::join!(accounts.synced(), pods.synced());
    let cleaner = Arc::new(Cleaner { context, client: driver.client().clone(), accounts, pods });
    driver.run_async(move |key, turn| Arc::clone(&cleaner).step(key, turn)).await;
}

impl Cleaner {
    async fn step(self: Arc<Self>, key: Key, turn: Turn) -> Result<Decision, Error> {
        let is_generated = |secret: &Secret| {
            let account = self.accounts.get(&account_of(secret));
            secret.type_ == TYPE && account.is_some_and(|it| is_for(secret, &it) && lists(&it, key.name()))
        };
        // An account can list any text.
        if setpoint_api::names::dns_subdomain(key.name()).is_err() {
            return Ok(Decision::default());
        }
        let Some(secret) = self.context.caches.client().get::<Secret>(&key).await?.filter(is_generated) else {
            return Ok(Decision::default());
        };
        let tracking = self.client.get::<ConfigMap>(&Key::new(TRACKING.0, TRACKING.1)).await?;
        let since = tracking.as_ref().and_then(|tracking| tracking.data.get("since"));
        let is_mounted = || self.pods.in_namespace(key.namespace()).iter().any(|pod| uses(pod, key.name()));
        let period = self.context.config.housekeeping.legacy_token_period;
        Ok(decide(&secret, since.map_or("", String::as_str), period, is_mounted, &turn))
    }
}

fn lists(account: &ServiceAccount, secret: &str) -> bool {
    account.secrets.iter().any(|listed| listed.name == secret)
}

fn decide(token: &Secret, since: &str, period: Duration, is_mounted: impl FnOnce() -> bool, turn: &Turn) -> Decision {
    let (labels, later) = (&token.metadata.labels, Decision::default().wake_after(RECHECK));
    // Without a readable day, nothing shows that it is unused.
    let (Some(tracked), Some(used)) = (end_of(since), end_of(labels.get(LAST_USED).map_or(since, String::as_str)))
    else {
        return later;
    };
    let marked = labels.get(INVALID_SINCE).and_then(|day| end_of(day));
    let quiet_since = token.metadata.creation_timestamp.max(tracked).max(used).max(marked.unwrap_or(used));
    let due = quiet_since.plus_seconds(period.as_secs().try_into().unwrap_or(i64::MAX));
    match turn.until(due) {
        Duration::ZERO if is_mounted() => later,
        Duration::ZERO if marked.is_none() => {
            let today: String = Time::from(turn.now).to_string().split('T').take(1).collect();
            let version = &token.metadata.resource_version;
            let patch = json!({"metadata": {"resourceVersion": version, "labels": {INVALID_SINCE: today}}});
            Decision::new([Write::patch(token, Patch::Merge(patch))])
        }
        _ => super::expire(token, Some(due), turn),
    }
}

/// The end of a day such as `2025-01-31`, in UTC.
fn end_of(day: &str) -> Option<Time> {
    format!("{day}T00:00:00Z").parse::<Time>().ok().map(|start| start.plus_seconds(DAY))
}

/// Each of the many fields by which a pod can refer to a Secret has the word in its name, and holds the Secret's name,
/// an object with that `name`, or a list of those.
fn uses(pod: &Pod, secret: &str) -> bool {
    fn refers(field: &str, value: &Value, secret: &str) -> bool {
        let is_reference = || field.contains("secret") || field.contains("Secret");
        match value {
            Value::Array(items) => items.iter().any(|item| refers(field, item, secret)),
            Value::Object(fields) => {
                (value["name"] == secret && is_reference()) || fields.iter().any(|it| refers(it.0, it.1, secret))
            }
            _ => value == secret && is_reference(),
        }
    }
    refers("spec", &json::to_value(&pod.spec), secret)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{bodies, object};

    #[test]
    fn an_unused_token_is_marked_after_one_period_and_deleted_after_two() {
        let turn = Turn::at("2030-01-20T00:00:00Z".parse::<Time>().unwrap());
        let (old, recent) = ("2030-01-09", "2030-01-12");
        for (created, since, labels, is_mounted, expected) in [
            (old, old, json!({}), false, "mark 2030-01-20"),
            (old, old, json!({LAST_USED: old, INVALID_SINCE: "never"}), false, "mark 2030-01-20"),
            (old, old, json!({INVALID_SINCE: old}), false, "delete"),
            (old, old, json!({INVALID_SINCE: old}), true, "wait 1"),
            (old, old, json!({INVALID_SINCE: recent}), false, "wait 3"),
            (old, old, json!({INVALID_SINCE: old, LAST_USED: recent}), false, "wait 3"),
            (old, old, json!({LAST_USED: "lately"}), false, "wait 1"),
            (old, recent, json!({LAST_USED: old}), false, "wait 3"),
            (old, "", json!({}), false, "wait 1"),
            (recent, old, json!({}), false, "wait 2"),
        ] {
            let metadata = json!({"creationTimestamp": format!("{created}T00:00:00Z"), "labels": labels});
            let token = object(json!({"metadata": metadata}));
            let decision = decide(&token, since, Duration::from_hours(240), || is_mounted, &turn);
            let outcome = match bodies(&decision).first().map(|body| body["metadata"]["labels"][INVALID_SINCE].as_str())
            {
                Some(Some(day)) => format!("mark {day}"),
                Some(None) => "delete".into(),
                None => format!("wait {}", decision.wake().unwrap().as_secs() / 86_400),
            };
            assert_eq!(outcome, expected, "created {created}, tracked since {since}, {labels}");
        }
    }

    #[test]
    fn every_way_to_name_a_secret_counts() {
        for (spec, counts) in [
            (json!({"imagePullSecrets": [{"name": "key"}]}), true),
            (json!({"volumes": [{"secret": {"secretName": "key"}}]}), true),
            (json!({"volumes": [{"projected": {"sources": [{"secret": {"name": "key"}}]}}]}), true),
            (json!({"volumes": [{"csi": {"nodePublishSecretRef": {"name": "key"}}}]}), true),
            (json!({"initContainers": [{"envFrom": [{"secretRef": {"name": "key"}}]}]}), true),
            (json!({"containers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "key"}}}]}]}), true),
            (json!({"volumes": [{"name": "key", "secret": {"secretName": "other"}}]}), false),
            (json!({"volumes": [{"configMap": {"name": "key"}}]}), false),
        ] {
            assert_eq!(uses(&object(json!({"spec": spec})), "key"), counts, "{spec}");
        }
    }
}
