//! The file behind `--authorization-config`.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use jiff::fmt::friendly::SpanParser;
use serde::Deserialize;
use setpoint_api::names;

use super::{Chain, built_in, has};
use crate::authz::Verdict;
use crate::authz::chain::Authorizer;
use crate::authz::webhook::{Conditions, LONGEST_TIMEOUT, Settings, Ttls, Version, Webhook};
use crate::config_file::{ConfigError, ConfigFile};
use crate::outbound::Remote;

const API_VERSIONS: [&str; 3] =
    ["apiserver.config.k8s.io/v1", "apiserver.config.k8s.io/v1beta1", "apiserver.config.k8s.io/v1alpha1"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Configuration {
    authorizers: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    name: String,
    webhook: Option<WebhookEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WebhookEntry {
    timeout: String,
    #[serde(rename = "authorizedTTL")]
    authorized_ttl: Option<String>,
    #[serde(rename = "unauthorizedTTL")]
    unauthorized_ttl: Option<String>,
    cache_authorized_requests: Option<bool>,
    cache_unauthorized_requests: Option<bool>,
    subject_access_review_version: String,
    #[serde(default)]
    match_condition_subject_access_review_version: String,
    failure_policy: FailurePolicy,
    connection_info: Connection,
    #[serde(default)]
    match_conditions: Vec<Condition>,
}

#[derive(Deserialize)]
enum FailurePolicy {
    NoOpinion,
    Deny,
}

/// The other type, `InClusterConfig`, is for servers that run in a pod and ask the API server.
#[derive(Deserialize)]
#[serde(tag = "type", deny_unknown_fields, rename_all_fields = "camelCase")]
enum Connection {
    KubeConfigFile { kube_config_file: PathBuf },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Condition {
    expression: String,
}

/// `before` is the chain that it replaces, in a running server.
pub(super) fn load(file: &ConfigFile, before: Option<&Chain>) -> Result<Chain, ConfigError> {
    let Configuration { authorizers } = file.object("AuthorizationConfiguration", &API_VERSIONS)?;
    if authorizers.is_empty() {
        return Err(file.error("authorizers: give at least one"));
    }
    let (mut chain, mut taken) = (Chain::new(), HashSet::new());
    for (position, entry) in authorizers.into_iter().enumerate() {
        let refuse = |why| file.error(format_args!("authorizers[{position}].{why}"));
        if !taken.insert(entry.name.clone()) {
            return Err(refuse(format!("name: {:?} is used twice", entry.name)));
        }
        chain.push(entry.build(file, &chain).map_err(refuse)?);
    }
    // So that a file that is half written cannot take RBAC away.
    if before.is_some_and(|before| built_in_kinds(before) != built_in_kinds(&chain)) {
        return Err(file.error("only webhooks can be added or removed without a restart"));
    }
    Ok(chain)
}

fn built_in_kinds(chain: &Chain) -> BTreeSet<&str> {
    chain.iter().filter(|authorizer| !matches!(authorizer, Authorizer::Webhook(_))).map(Authorizer::kind).collect()
}

impl Entry {
    /// An error starts with the path of its field.
    fn build(self, file: &ConfigFile, earlier: &Chain) -> Result<Authorizer, String> {
        names::dns_subdomain(&self.name).map_err(|why| format!("name: {why}"))?;
        match (self.kind.as_str(), self.webhook) {
            ("Webhook", Some(webhook)) => {
                let settings = webhook.settings(self.name, file).map_err(|why| format!("webhook.{why}"))?;
                Ok(Authorizer::Webhook(Webhook::new(settings).into()))
            }
            ("Webhook", None) => Err("webhook: the type Webhook needs it".into()),
            (_, Some(_)) => Err("webhook: only the type Webhook takes it".into()),
            (kind, None) if has(earlier, kind) => Err(format!("type: {kind} is used twice")),
            (kind, None) => built_in(kind).map_err(|why| format!("type: {why}")),
        }
    }
}

impl WebhookEntry {
    fn settings(self, name: String, file: &ConfigFile) -> Result<Settings, String> {
        let timeout = duration("timeout", &self.timeout)?;
        if timeout.is_zero() || timeout > LONGEST_TIMEOUT {
            return Err(format!("timeout: must be above 0s, and at most {LONGEST_TIMEOUT:?}"));
        }
        let version = Version::named(&self.subject_access_review_version);
        let condition_version = &self.match_condition_subject_access_review_version;
        if condition_version != "v1" && !(condition_version.is_empty() && self.match_conditions.is_empty()) {
            return Err("matchConditionSubjectAccessReviewVersion: must be v1".into());
        }
        let expressions = Vec::from_iter(self.match_conditions.into_iter().map(|condition| condition.expression));
        let Connection::KubeConfigFile { kube_config_file } = self.connection_info;
        let Ttls { authorized, unauthorized } = Ttls::default();
        Ok(Settings {
            name,
            timeout,
            version: version.map_err(|why| format!("subjectAccessReviewVersion: {why}"))?,
            ttls: Ttls {
                authorized: ttl("authorizedTTL", self.authorized_ttl, self.cache_authorized_requests, authorized)?,
                unauthorized: ttl(
                    "unauthorizedTTL",
                    self.unauthorized_ttl,
                    self.cache_unauthorized_requests,
                    unauthorized,
                )?,
            },
            on_failure: match self.failure_policy {
                FailurePolicy::NoOpinion => Verdict::NoOpinion,
                FailurePolicy::Deny => Verdict::Deny,
            },
            conditions: Conditions::compile(&expressions)?,
            remote: Remote::from_kubeconfig(&file.beside(kube_config_file))
                .map_err(|cause| format!("connectionInfo.kubeConfigFile: {cause}"))?,
        })
    }
}

/// In this file zero stands for the usual time, and a field of its own turns the cache off.
fn ttl(field: &str, given: Option<String>, is_cached: Option<bool>, usual: Duration) -> Result<Duration, String> {
    let given = given.map(|text| duration(field, &text)).transpose()?.filter(|ttl| !ttl.is_zero());
    Ok(if is_cached == Some(false) { Duration::ZERO } else { given.unwrap_or(usual) })
}

fn duration(field: &str, text: &str) -> Result<Duration, String> {
    let parsed = if text == "0" { Ok(Duration::ZERO) } else { SpanParser::new().parse_unsigned_duration(text) };
    parsed.map_err(|_| format!("{field}: must be a duration such as 3s or 5m, not {text:?}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const KUBECONFIG: &str = "{apiVersion: v1, kind: Config, current-context: c, \
        clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}], contexts: [{name: c, context: {cluster: c}}]}";

    fn read(authorizers: Value, before: Option<&Chain>) -> Result<Chain, String> {
        let folder = tempfile::tempdir().unwrap();
        let file = ConfigFile::new("--authorization-config", folder.path().join("chain"));
        let text =
            json!({"apiVersion": API_VERSIONS[0], "kind": "AuthorizationConfiguration", "authorizers": authorizers});
        std::fs::write(&file.path, text.to_string()).unwrap();
        std::fs::write(folder.path().join("kubeconfig"), KUBECONFIG).unwrap();
        load(&file, before).map_err(|error| error.to_string())
    }

    fn webhook(changes: Value) -> Value {
        let mut settings = json!({
            "timeout": "3s",
            "subjectAccessReviewVersion": "v1",
            "matchConditionSubjectAccessReviewVersion": "v1",
            "failurePolicy": "Deny",
            "connectionInfo": {"type": "KubeConfigFile", "kubeConfigFile": "kubeconfig"},
        });
        setpoint_schema::patch::merge(&mut settings, changes.to_string().as_bytes()).unwrap();
        json!({"type": "Webhook", "name": "guard", "webhook": settings})
    }

    #[test]
    fn a_mistake_is_named_by_its_field() {
        let entry = |kind: &str, name: &str| json!({"type": kind, "name": name});
        let condition = |text: &str| json!({"expression": text});
        let chains = [
            (json!([]), "at least one"),
            (json!([entry("RBAC", "Not A Name")]), "authorizers[0].name"),
            (json!([entry("RBAC", "a"), entry("Node", "a")]), "authorizers[1].name"),
            (json!([entry("RBAC", "a"), entry("RBAC", "b")]), "authorizers[1].type"),
            (json!([entry("ABAC", "a")]), "ABAC is not built"),
            (json!([entry("Webhook", "a")]), "authorizers[0].webhook"),
        ];
        let webhooks = [
            (json!({"timeout": null}), "missing field `timeout`"),
            (json!({"timeout": "31s"}), "webhook.timeout"),
            (json!({"authorizedTTL": "-1s"}), "webhook.authorizedTTL"),
            (json!({"authorizedTtl": "1s"}), "unknown field `authorizedTtl`"),
            (json!({"subjectAccessReviewVersion": "v2"}), "webhook.subjectAccessReviewVersion"),
            (json!({"failurePolicy": "Allow"}), "failurePolicy"),
            (json!({"connectionInfo": {"type": "InClusterConfig"}}), "InClusterConfig"),
            (json!({"connectionInfo": {"kubeConfigFile": "absent"}}), "connectionInfo.kubeConfigFile"),
            (json!({"matchConditions": [condition("request.user")]}), "matchConditions[0].expression"),
            (json!({"matchConditions": [condition("request.name == ''")]}), "matchConditions[0].expression"),
            (json!({"matchConditions": [condition("true"), condition("true")]}), "matchConditions[1].expression"),
            (
                json!({"matchConditions": [condition("true")], "matchConditionSubjectAccessReviewVersion": null}),
                "must be v1",
            ),
        ];
        let webhooks = webhooks.map(|(changes, expected)| (json!([webhook(changes)]), expected));
        for (authorizers, expected) in chains.into_iter().chain(webhooks) {
            let message = read(authorizers, None).err().unwrap_or_default();
            assert!(message.contains(expected), "{expected}: {message}");
        }
    }

    #[test]
    fn only_webhooks_come_and_go_while_the_server_runs() {
        let (rbac, guard) = (json!({"type": "RBAC", "name": "rbac"}), webhook(json!({})));
        let before = read(json!([rbac]), None).unwrap();
        assert_eq!(read(json!([guard, rbac]), Some(&before)).map(|chain| chain.len()), Ok(2));
        assert!(read(json!([guard]), Some(&before)).err().unwrap().contains("restart"));
    }

    #[test]
    fn zero_is_the_usual_time_and_false_is_none() {
        let usual = Duration::from_secs(30);
        for (given, is_cached, seconds) in [("0s", None, 30), ("1m30s", Some(true), 90), ("5s", Some(false), 0)] {
            assert_eq!(ttl("ttl", Some(given.into()), is_cached, usual), Ok(Duration::from_secs(seconds)));
        }
    }
}
