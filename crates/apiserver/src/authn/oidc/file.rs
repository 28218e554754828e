//! The fields of an AuthenticationConfiguration, which are the same in all its versions.

use http::Uri;
use serde::Deserialize;
use setpoint_kinds::Problems;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Configuration {
    pub(super) jwt: Vec<Entry>,
    pub(super) anonymous: Option<Anonymous>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Anonymous {
    pub(super) enabled: bool,
    pub(super) conditions: Vec<Condition>,
}

#[derive(PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Condition {
    pub(super) path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Entry {
    pub(super) issuer: Party,
    pub(super) claim_validation_rules: Vec<ClaimRule>,
    pub(super) claim_mappings: ClaimMappings,
    pub(super) user_validation_rules: Vec<UserRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Party {
    pub(super) url: String,
    #[serde(rename = "discoveryURL")]
    pub(super) discovery_url: String,
    pub(super) certificate_authority: String,
    pub(super) audiences: Vec<String>,
    pub(super) audience_match_policy: String,
    pub(super) egress_selector_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct ClaimRule {
    pub(super) claim: String,
    pub(super) required_value: String,
    pub(super) expression: String,
    pub(super) message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ClaimMappings {
    pub(super) username: ClaimOrExpression,
    pub(super) groups: ClaimOrExpression,
    pub(super) uid: ClaimOrExpression,
    pub(super) extra: Vec<Extra>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ClaimOrExpression {
    pub(super) claim: String,
    pub(super) prefix: Option<String>,
    pub(super) expression: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Extra {
    pub(super) key: String,
    pub(super) value_expression: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct UserRule {
    pub(super) expression: String,
    pub(super) message: String,
}

impl Configuration {
    /// Checks all but the rules and mappings. `own_issuers` are the names under which this server issues tokens.
    pub(super) fn check(&self, own_issuers: &[String], root: &Problems) {
        let list = root.at("jwt");
        for (entry, at) in list.each(&self.jwt) {
            entry.issuer.check(own_issuers, &at.at("issuer"));
        }
        distinct_if_set(self.jwt.iter().map(|entry| &entry.issuer.url), "issuer.url", &list);
        distinct_if_set(self.jwt.iter().map(|entry| &entry.issuer.discovery_url), "issuer.discoveryURL", &list);
        if self.anonymous.as_ref().is_some_and(|anonymous| !anonymous.enabled && !anonymous.conditions.is_empty()) {
            root.at("anonymous.conditions").forbidden("there can be conditions only if enabled is true");
        }
    }
}

impl Party {
    fn check(&self, own_issuers: &[String], at: &Problems) {
        if at.at("url").present(&self.url) {
            check_url(&self.url, &at.at("url"));
        }
        if own_issuers.contains(&self.url) {
            at.at("url").invalid(&self.url, "this server issues ServiceAccount tokens under that name");
        }
        if !self.discovery_url.is_empty() {
            check_url(&self.discovery_url, &at.at("discoveryURL"));
            if self.discovery_url.trim_end_matches('/') == self.url.trim_end_matches('/') {
                at.at("discoveryURL").invalid(&self.discovery_url, "must differ from url");
            }
        }
        let audiences = at.at("audiences");
        if self.audiences.is_empty() {
            audiences.required("a token must name one of these");
        }
        audiences.each(&self.audiences).for_each(|(audience, at)| _ = at.present(audience));
        audiences.distinct(&self.audiences, "");
        if self.audiences.len() > 1 || !self.audience_match_policy.is_empty() {
            at.at("audienceMatchPolicy").one_of(&self.audience_match_policy, &["MatchAny"]);
        }
        if !self.egress_selector_type.is_empty() {
            at.at("egressSelectorType").forbidden("there are no egress selectors, and issuers are called directly");
        }
    }
}

/// The address is not repeated, since it may hold a password.
fn check_url(url: &str, at: &Problems) {
    match url.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("https") && url.host() != Some("")) {
        None => at.forbidden("it must be a URL that starts with https://"),
        Some(parsed) if parsed.authority().is_some_and(|authority| authority.as_str().contains('@')) => {
            at.forbidden("it must not hold a user or a password");
        }
        Some(_) if url.contains(['?', '#']) => at.forbidden("it must not have a query or a fragment"),
        Some(_) => {}
    }
}

/// Checks that no two items of `list` have the same `field`, unless they leave it empty.
pub(super) fn distinct_if_set<'a>(values: impl Iterator<Item = &'a String>, field: &str, list: &Problems) {
    let mut seen = std::collections::BTreeSet::new();
    for (index, value) in values.enumerate().filter(|(_, value)| !value.is_empty()) {
        if !seen.insert(value) {
            list.index(index).at(field).duplicate(value);
        }
    }
}
