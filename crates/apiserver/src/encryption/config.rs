//! An EncryptionConfiguration: which resources are stored under which keys.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::Value;

use super::key::{Key, Provider};
use crate::config_file::{ConfigError, ConfigFile};

const KIND: &str = "EncryptionConfiguration";
const API_VERSION: &str = "apiserver.config.k8s.io/v1";

/// In the file's order.
#[derive(Default)]
pub(super) struct Rules(Vec<Rule>);

struct Rule {
    resources: Vec<Pattern>,
    /// `None` stands for the provider `identity`.
    keys: Vec<Option<Key>>,
}

/// Either part may be `*`.
#[derive(Clone, PartialEq)]
struct Pattern {
    resource: String,
    group: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    resources: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    resources: Vec<String>,
    providers: Vec<ProviderEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ProviderEntry {
    aesgcm: Option<Keys>,
    aescbc: Option<Keys>,
    secretbox: Option<Keys>,
    identity: Option<Identity>,
    kms: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Identity {}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Keys {
    /// Untyped, since a parser's error would quote the key.
    keys: Value,
}

impl Rules {
    pub(super) fn read(file: &ConfigFile) -> Result<Self, ConfigError> {
        Self::of(file.object(KIND, &[API_VERSION])?).map_err(|why| file.error(why))
    }

    /// Objects are served from memory, so nothing else would tell of a key that went too early until the next start.
    pub(super) fn reload(file: &ConfigFile, before: Option<&Self>) -> Result<Self, ConfigError> {
        let rules = Self::read(file)?;
        for name in before.iter().flat_map(|before| before.missing_from(&rules)) {
            tracing::warn!(
                "{name} is gone from {}. Keep a copy until the server has started without it.",
                file.path.display()
            );
        }
        Ok(rules)
    }

    /// The keys that `other` lacks, or has with another secret.
    fn missing_from(&self, other: &Self) -> BTreeSet<String> {
        let kept = BTreeSet::from_iter(other.keys().map(|key| key.stamp));
        self.keys().filter(|key| !kept.contains(&key.stamp)).map(Key::name).collect()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.0.iter().flat_map(|rule| &rule.keys).flatten()
    }

    fn of(document: Document) -> Result<Self, String> {
        let (mut rules, mut earlier) = (Vec::new(), Vec::<Pattern>::new());
        for (at, entry) in listed("resources", document.resources)? {
            let mut rule = Rule { resources: Vec::new(), keys: Vec::new() };
            for (at, text) in listed(&format!("{at}.resources"), entry.resources)? {
                let pattern = Pattern::parse(&text).map_err(|why| format!("{at}: {text:?} {why}"))?;
                let hides = |other: &Pattern| other.resource == "*" && other.covers(&pattern.group, &pattern.resource);
                if earlier.iter().any(hides) {
                    return Err(format!("{at}: {text:?} has no effect, since an earlier wildcard covers it"));
                }
                earlier.push(pattern.clone());
                rule.resources.push(pattern);
            }
            for (at, provider) in listed(&format!("{at}.providers"), entry.providers)? {
                rule.keys.extend(provider.keys(&at)?);
            }
            rules.push(rule);
        }
        Ok(Self(rules))
    }

    /// The keys that open a resource's values, the first of which seals them. `None` is no key at all.
    pub(super) fn keys_of(&self, group: &str, resource: &str) -> Vec<Option<&Key>> {
        let covering = || self.0.iter().flat_map(|rule| rule.resources.iter().map(move |pattern| (pattern, rule)));
        let Some((first, _)) = covering().find(|(pattern, _)| pattern.covers(group, resource)) else {
            return vec![None];
        };
        // A resource that is named twice has the keys of both entries.
        let rules = covering().filter(|(pattern, _)| *pattern == first);
        rules.flat_map(|(_, rule)| &rule.keys).map(Option::as_ref).collect()
    }
}

/// The items of a list that must have some, each with its path.
fn listed<T>(at: &str, items: Vec<T>) -> Result<Vec<(String, T)>, String> {
    if items.is_empty() {
        return Err(format!("{at}: at least one is needed"));
    }
    Ok(items.into_iter().enumerate().map(|(position, item)| (format!("{at}[{position}]"), item)).collect())
}

impl Pattern {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (resource, group) = text.split_once('.').unwrap_or((text, ""));
        match (resource, group) {
            _ if text.contains(char::is_uppercase) => Err("must be in lower case"),
            _ if text == "*" => Err("must be *. for the core group, or *.* for all groups"),
            ("", _) => Err("names no resource"),
            (_, "*") if resource != "*" => Err("must name its group"),
            (_, "events.k8s.io") => Err("is stored as the core group's events, so name those"),
            (_, "extensions") => Err("is in a group that no longer exists"),
            ("apiserveripinfo" | "serviceipallocations" | "servicenodeportallocations", "") => {
                Err("is not a resource of the API")
            }
            _ => Ok(Self { resource: resource.into(), group: group.into() }),
        }
    }

    fn covers(&self, group: &str, resource: &str) -> bool {
        ["*", group].contains(&&*self.group) && ["*", resource].contains(&&*self.resource)
    }
}

impl ProviderEntry {
    fn keys(self, at: &str) -> Result<Vec<Option<Key>>, String> {
        let (provider, keys) = match (self.aesgcm, self.aescbc, self.secretbox, self.identity, self.kms) {
            (None, None, None, Some(_), None) => return Ok(vec![None]),
            (Some(keys), None, None, None, None) => (Provider::AesGcm, keys),
            (None, Some(keys), None, None, None) => (Provider::AesCbc, keys),
            (None, None, Some(keys), None, None) => (Provider::Secretbox, keys),
            (.., Some(_)) => return Err(format!("{at}.kms: KMS plugins are not supported")),
            _ => return Err(format!("{at}: give exactly one of aesgcm, aescbc, secretbox and identity")),
        };
        let keys = keys.keys.as_array().cloned().unwrap_or_default();
        let keys = listed(&format!("{at}.{}.keys", provider.name()), keys)?.into_iter();
        keys.map(|(at, key)| read_key(provider, &key).map(Some).map_err(|why| format!("{at}{why}"))).collect()
    }
}

fn read_key(provider: Provider, key: &Value) -> Result<Key, String> {
    let text = |field| key[field].as_str().filter(|text: &&str| !text.is_empty());
    let (Some(name), Some(secret), Some(2)) = (text("name"), text("secret"), key.as_object().map(|it| it.len())) else {
        return Err(": give a name and a secret, as strings, and nothing else".into());
    };
    let secret = STANDARD.decode(secret.replace(['\r', '\n'], "")).or(Err(".secret: must be in base64"))?;
    Key::new(provider, name, secret).map_err(|why| format!(".secret: {why}"))
}

/// A file that encrypts Secrets under one key, and still reads those that were stored without.
pub(super) fn for_secrets(name: &str, secret: &[u8]) -> String {
    let secret = STANDARD.encode(secret);
    format!(
        "# The stored Secrets cannot be read without this file.
apiVersion: {API_VERSION}
kind: {KIND}
resources:
  - resources: [secrets]
    providers:
      - aesgcm:
          keys:
            - name: {name}
              secret: \"{secret}\"
      - identity: {{}}
"
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SECRET: &str = "a2tra2tra2tra2tra2traw==";

    fn rules(entries: Value) -> Result<Rules, String> {
        Rules::of(serde_json::from_value(json!({"resources": entries})).map_err(|error| error.to_string())?)
    }

    fn sealed() -> Value {
        json!({"aescbc": {"keys": [{"name": "one", "secret": SECRET}]}})
    }

    #[test]
    fn the_first_entry_that_covers_a_resource_counts() {
        let rules = rules(json!([
            {"resources": ["events", "*.batch"], "providers": [{"identity": {}}]},
            {"resources": ["secrets", "pizzas.example.com"], "providers": [sealed(), {"identity": {}}]},
            {"resources": ["secrets"], "providers": [sealed()]},
            {"resources": ["*."], "providers": [sealed()]},
        ]));
        let rules = rules.unwrap();
        for (group, resource, expected) in [
            ("", "events", &[false][..]),
            ("batch", "jobs", &[false]),
            ("", "secrets", &[true, false, true]),
            ("example.com", "pizzas", &[true, false]),
            ("", "pods", &[true]),
            ("apps", "deployments", &[false]),
        ] {
            assert_eq!(Vec::from_iter(rules.keys_of(group, resource).iter().map(Option::is_some)), expected);
        }
    }

    #[test]
    fn a_key_that_is_dropped_or_changed_is_named() {
        let with = |providers: Value| rules(json!([{"resources": ["secrets"], "providers": providers}])).unwrap();
        let changed = json!({"aescbc": {"keys": [{"name": "one", "secret": SECRET.replacen('a', "b", 1)}]}});
        let before = with(json!([sealed(), {"identity": {}}]));
        assert!(before.missing_from(&with(json!([changed, sealed()]))).is_empty());
        assert_eq!(Vec::from_iter(before.missing_from(&with(json!([changed])))), [r#"the aescbc key "one""#]);
    }

    #[test]
    fn a_mistake_is_named_and_no_key_is_quoted() {
        let secrets = |provider| json!([{"resources": ["secrets"], "providers": [provider]}]);
        let keyed = |provider: &str, keys| secrets(json!({provider: {"keys": keys}}));
        let named = |names| json!([{"resources": names, "providers": [sealed()]}]);
        for (entries, expected) in [
            (json!([]), "resources: at least one"),
            (named(json!(["Secrets"])), "resources[0].resources[0]: \"Secrets\" must be in lower case"),
            (named(json!(["*"])), "*.*"),
            (named(json!(["secrets.*"])), "must name its group"),
            (named(json!(["*.*", "secrets"])), "resources[1]: \"secrets\" has no effect"),
            (secrets(json!({})), "providers[0]: give exactly one"),
            (secrets(json!({"kms": {}})), "providers[0].kms"),
            (keyed("aesgcm", json!(SECRET)), "aesgcm.keys: at least one"),
            (keyed("aesgcm", json!([SECRET])), "keys[0]: give a name and a secret"),
            (keyed("aesgcm", json!([{"name": "a", "secret": "?"}])), "keys[0].secret: must be in base64"),
            (keyed("secretbox", json!([{"name": "a", "secret": SECRET}])), "must be 32 bytes long, and is 16"),
        ] {
            let error = rules(entries).err().unwrap();
            assert!(error.contains(expected) && !error.contains(SECRET), "{error}");
        }
    }
}
