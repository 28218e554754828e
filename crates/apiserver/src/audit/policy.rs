//! An audit Policy: how much is recorded of which requests.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use setpoint_api::names;
use setpoint_kinds::rbac::Access;

use super::API_VERSION;
use crate::User;
use crate::config_file::{ConfigError, ConfigFile};

/// Each has all that the one before has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(super) enum Level {
    None,
    Metadata,
    Request,
    RequestResponse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(super) enum Stage {
    RequestReceived,
    /// Only for what runs long, such as a watch, and for a caller who is not recognized.
    ResponseStarted,
    ResponseComplete,
    Panic,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Policy {
    #[serde(rename = "metadata")]
    _metadata: Value,
    rules: Vec<Rule>,
    omit_stages: Vec<Stage>,
    omit_managed_fields: bool,
}

/// A list that is empty allows anything.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    level: Option<Level>,
    users: Vec<String>,
    user_groups: Vec<String>,
    verbs: Vec<String>,
    resources: Vec<Resources>,
    namespaces: Vec<String>,
    #[serde(rename = "nonResourceURLs")]
    paths: Vec<String>,
    omit_stages: Vec<Stage>,
    omit_managed_fields: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Resources {
    group: String,
    resources: Vec<String>,
    resource_names: Vec<String>,
}

/// What is recorded of one request.
pub(super) struct Detail {
    pub(super) level: Level,
    pub(super) omitted: Vec<Stage>,
    pub(super) omits_managed_fields: bool,
}

impl Policy {
    pub(super) fn read(file: &ConfigFile) -> Result<Self, ConfigError> {
        let policy: Self = file.object("Policy", &[API_VERSION])?;
        policy.check().map(|()| policy).map_err(|why| file.error(why))
    }

    fn check(&self) -> Result<(), String> {
        if self.rules.is_empty() {
            return Err("rules: at least one is needed".into());
        }
        let mut rules = self.rules.iter().enumerate();
        rules.try_for_each(|(position, rule)| rule.check().map_err(|why| format!("rules[{position}].{why}")))
    }

    /// The first rule that matches counts. `None` if nothing is to be recorded.
    pub(super) fn detail(&self, user: &User, namespace: &str, access: &Access) -> Option<Detail> {
        let rule = self.rules.iter().find(|rule| rule.matches(user, namespace, access))?;
        Some(Detail {
            level: rule.level.filter(|level| *level > Level::None)?,
            omitted: [&*self.omit_stages, &rule.omit_stages].concat(),
            omits_managed_fields: rule.omit_managed_fields.unwrap_or(self.omit_managed_fields),
        })
    }
}

impl Rule {
    fn check(&self) -> Result<(), String> {
        self.level.ok_or("level: give None, Metadata, Request or RequestResponse")?;
        if !self.paths.is_empty() && self.names_resources() {
            return Err("nonResourceURLs: cannot go with resources or namespaces".into());
        }
        let is_sound = |path: &str| path.starts_with('/') && !path.strip_suffix('*').unwrap_or(path).contains('*');
        if let Some(odd) = self.paths.iter().find(|path| *path != "*" && !is_sound(path)) {
            return Err(format!("nonResourceURLs: {odd:?} must start with a slash, and have a * only at its end"));
        }
        for (position, entry) in self.resources.iter().enumerate() {
            if let (false, Err(why)) = (["", "*"].contains(&&*entry.group), names::dns_subdomain(&entry.group)) {
                return Err(format!("resources[{position}].group: {:?} {why}", entry.group));
            }
            if entry.resources.is_empty() && !entry.resource_names.is_empty() {
                return Err(format!("resources[{position}].resourceNames: needs resources too"));
            }
        }
        Ok(())
    }

    fn names_resources(&self) -> bool {
        !self.resources.is_empty() || !self.namespaces.is_empty()
    }

    fn matches(&self, user: &User, namespace: &str, access: &Access) -> bool {
        let (Access::Resource { verb, .. } | Access::Path { verb, .. }) = *access;
        let is_about = match *access {
            Access::Resource { .. } => {
                self.paths.is_empty()
                    && allows(&self.namespaces, |listed| listed == namespace)
                    && (self.resources.is_empty() || self.resources.iter().any(|entry| entry.matches(access)))
            }
            Access::Path { path, .. } => {
                let covers = |listed: &str| listed.strip_suffix('*').map_or(listed == path, |it| path.starts_with(it));
                !self.names_resources() && allows(&self.paths, covers)
            }
        };
        is_about
            && allows(&self.verbs, |listed| listed == verb)
            && allows(&self.users, |listed| listed == user.name())
            && allows(&self.user_groups, |listed| user.is_in(listed))
    }
}

impl Resources {
    fn matches(&self, access: &Access) -> bool {
        let Access::Resource { group, resource, subresource, name, .. } = *access else { return false };
        let covers = |listed: &str| match listed.split_once('/') {
            None => listed == "*" || (listed == resource && subresource.is_empty()),
            Some(("*", part)) => !subresource.is_empty() && part == subresource,
            Some((whole, part)) => whole == resource && (part == "*" || part == subresource),
        };
        ["*", group].contains(&&*self.group)
            && allows(&self.resources, covers)
            && allows(&self.resource_names, |listed| listed == name)
    }
}

fn allows(list: &[String], fits: impl Fn(&str) -> bool) -> bool {
    list.is_empty() || list.iter().any(|listed| fits(listed))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn policy(mut rule: Value) -> Policy {
        rule["level"] = "Metadata".into();
        serde_json::from_value(json!({"rules": [rule]})).unwrap()
    }

    #[test]
    fn a_rule_matches_what_it_names() {
        let pod = |subresource| Access::Resource { verb: "get", group: "", resource: "pods", subresource, name: "a" };
        let asked = [("shop", pod("")), ("shop", pod("log")), ("", Access::Path { verb: "get", path: "/livez/ping" })];
        let named = |resource| json!({"resources": [{"resources": [resource]}]});
        for (rule, expected) in [
            (json!({}), [true, true, true]),
            (json!({"users": ["ann"], "userGroups": ["ops", "dev"], "verbs": ["get"]}), [true, true, true]),
            (json!({"users": ["bob"]}), [false, false, false]),
            (json!({"userGroups": ["ops"]}), [false, false, false]),
            (json!({"verbs": ["list"]}), [false, false, false]),
            (json!({"namespaces": ["shop"]}), [true, true, false]),
            (json!({"namespaces": [""]}), [false, false, false]),
            (json!({"resources": [{"group": ""}]}), [true, true, false]),
            (json!({"resources": [{"group": "apps"}]}), [false, false, false]),
            (json!({"resources": [{"resources": ["*"], "resourceNames": ["b"]}]}), [false, false, false]),
            (named("pods"), [true, false, false]),
            (named("pods/log"), [false, true, false]),
            (named("*/log"), [false, true, false]),
            (named("pods/*"), [true, true, false]),
            (json!({"nonResourceURLs": ["/livez*"]}), [false, false, true]),
            (json!({"nonResourceURLs": ["/livez"]}), [false, false, false]),
        ] {
            let (policy, user) = (policy(rule.clone()), User::new("ann", ["dev"]));
            assert_eq!(asked.map(|(space, access)| policy.detail(&user, space, &access).is_some()), expected, "{rule}");
        }
    }

    #[test]
    fn a_rule_that_could_never_match_is_refused() {
        for (rule, expected) in [
            (json!({"nonResourceURLs": ["/a"], "namespaces": ["a"]}), "rules[0].nonResourceURLs: cannot go"),
            (json!({"nonResourceURLs": ["/*/a"]}), "only at its end"),
            (json!({"resources": [{"group": "apps/v1"}]}), "rules[0].resources[0].group"),
            (json!({"resources": [{"resourceNames": ["a"]}]}), "needs resources"),
        ] {
            assert!(policy(rule).check().unwrap_err().contains(expected), "{expected}");
        }
    }
}
