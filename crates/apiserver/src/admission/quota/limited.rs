//! `limitedResources`: what may be used only in a namespace whose quotas cover it.

use http::StatusCode;
use serde::Deserialize;
use setpoint_api::Quantity;
use setpoint_api::core::v1::ScopedResourceSelectorRequirement as Scope;
use setpoint_quota::{Counted, scopes_of};

use super::{Demand, Quota, counted};
use crate::admission::Plugin;
use crate::admission::config::Sections;
use crate::config_file::ConfigError;
use crate::error::ApiError;

const OLDER_VERSIONS: &[&str] = &["resourcequota.admission.k8s.io/v1beta1", "resourcequota.admission.k8s.io/v1alpha1"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(in crate::admission) struct Limited {
    limited_resources: Vec<Rule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    api_group: String,
    resource: String,
    /// Parts of the names that need a quota.
    match_contains: Vec<String>,
    match_scopes: Vec<Expression>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Expression {
    scope_name: String,
    operator: String,
    #[serde(default)]
    values: Vec<String>,
}

impl Expression {
    fn scope(&self) -> Scope {
        let Self { scope_name, operator, values } = self.clone();
        Scope { scope_name, operator, values }
    }

    /// A misspelt one would match nothing, and so limit nothing.
    fn mistake(&self) -> Option<String> {
        let Self { scope_name, operator, values } = self;
        match (&**operator, values.is_empty()) {
            _ if !setpoint_quota::SCOPES.contains(&&**scope_name) => Some(format!("has no scope {scope_name:?}")),
            ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => None,
            _ => Some("takes In or NotIn with values, or Exists or DoesNotExist without".into()),
        }
    }
}

impl Limited {
    pub(in crate::admission) fn read(sections: &mut Sections) -> Result<Self, ConfigError> {
        let Some(section) = sections.take(Plugin::ResourceQuota) else { return Ok(Self::default()) };
        let limited: Self = match section.document.get("kind").and_then(|kind| kind.as_str()) {
            Some("Configuration") => section.object("Configuration", OLDER_VERSIONS)?,
            _ => section.object("ResourceQuotaConfiguration", &["apiserver.config.k8s.io/v1"])?,
        };
        for (index, rule) in limited.limited_resources.iter().enumerate() {
            let unnamed = rule.resource.is_empty().then(|| "resource is required".into());
            let of_scopes = || rule.match_scopes.iter().find_map(Expression::mistake);
            if let Some(why) = unnamed.or_else(|| of_scopes().map(|why| format!("matchScopes {why}"))) {
                return Err(section.file.error(format_args!("ResourceQuota's limitedResources[{index}].{why}")));
            }
        }
        Ok(limited)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.limited_resources.is_empty()
    }

    /// An update that takes nothing more passes, so that what is older than a rule can still be changed.
    pub(super) fn check(&self, demand: &Demand, quotas: &[Quota]) -> Result<(), ApiError> {
        let (new, zero) = (&demand.new, Quantity::default());
        if self.is_empty() || new.amounts.keys().all(|name| demand.growth(name, demand.old.as_ref()) <= zero) {
            return Ok(());
        }
        let is_its =
            |rule: &&Rule| counted(&demand.resource) == Counted { group: &rule.api_group, plural: &rule.resource };
        let parts = Vec::from_iter(self.limited_resources.iter().filter(is_its).flat_map(|rule| &rule.match_contains));
        let covered = Vec::from_iter(quotas.iter().flat_map(|quota| demand.limited_by(&quota.object)));
        let used = new.amounts.iter().filter(|(_, amount)| **amount > zero).map(|(name, _)| name.as_str());
        let uncovered = used.filter(|name| parts.iter().any(|part| name.contains(*part)) && !covered.contains(name));
        if let names @ [_, ..] = &Vec::from_iter(uncovered)[..] {
            return Err(demand.refuse(format_args!("insufficient quota to consume: {}", names.join(","))));
        }

        let is_covered = |scope: &Scope| {
            let mut offered = quotas.iter().flat_map(|quota| scopes_of(&quota.object.spec));
            offered.any(|offer| offer.scope_name == scope.scope_name && new.is_in(&offer))
        };
        let limited = self.limited_resources.iter().flat_map(|rule| &rule.match_scopes).map(Expression::scope);
        let uncovered = limited.filter(|scope| new.is_in(scope) && !is_covered(scope));
        let written = uncovered.map(|it| format!("{{{} {} [{}]}}", it.scope_name, it.operator, it.values.join(" ")));
        match &Vec::from_iter(written)[..] {
            [] => Ok(()),
            // The fault is the client's, but Kubernetes gives it this status.
            scopes => Err(ApiError::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "",
                format_args!("insufficient quota to match these scopes: [{}]", scopes.join(" ")),
            )),
        }
    }
}
