//! The plugin's section of the admission configuration.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use setpoint_api::core::v1::PodSpec;
use setpoint_api::names;
use setpoint_kinds::admission::pod_security::Policy;

use crate::admission::config::Sections;
use crate::admission::{Plugin, Request};
use crate::config_file::ConfigError;

const VERSIONS: &[&str] = &[
    "pod-security.admission.config.k8s.io/v1",
    "pod-security.admission.config.k8s.io/v1beta1",
    "pod-security.admission.config.k8s.io/v1alpha1",
];

#[derive(Clone, Debug, Default)]
pub(in crate::admission) struct Settings {
    /// For each mode that a namespace has no label for.
    pub(super) defaults: Policy,
    exemptions: Exemptions,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Configuration {
    defaults: BTreeMap<String, String>,
    exemptions: Exemptions,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Exemptions {
    usernames: BTreeSet<String>,
    namespaces: BTreeSet<String>,
    runtime_classes: BTreeSet<String>,
}

impl Settings {
    pub(in crate::admission) fn read(sections: &mut Sections) -> Result<Self, ConfigError> {
        let Some(section) = sections.take(Plugin::PodSecurity) else { return Ok(Self::default()) };
        let Configuration { defaults, exemptions } = section.object("PodSecurityConfiguration", VERSIONS)?;
        let refuse = |field: &str, why: String| Err(section.file.error(format_args!("PodSecurity's {field} {why}")));
        let given = defaults.iter().map(|(key, value)| (&**key, &**value)).filter(|(_, value)| !value.is_empty());
        for (setting, value) in given.clone() {
            if !["enforce", "audit", "warn"].contains(&setting.strip_suffix("-version").unwrap_or(setting)) {
                return refuse("defaults", format!("has the unknown field {setting:?}"));
            }
            if let Some(why) = Policy::mistake(setting, value) {
                return refuse(&format!("defaults.{setting}"), format!("{why}, and is {value:?}"));
            }
        }
        let Exemptions { usernames, namespaces, runtime_classes } = &exemptions;
        for (field, wrong) in [
            ("exemptions.usernames", usernames.get("")),
            ("exemptions.namespaces", namespaces.iter().find(|name| names::dns_label(name).is_err())),
            ("exemptions.runtimeClasses", runtime_classes.iter().find(|name| names::dns_subdomain(name).is_err())),
        ] {
            if let Some(name) = wrong {
                return refuse(field, format!("has {name:?}, which is not a valid name"));
            }
        }
        Ok(Self { defaults: Policy::default().with(given), exemptions })
    }

    /// What makes the request exempt, if anything does.
    pub(super) fn exempts_request(&self, request: &Request) -> Option<&'static str> {
        let by_user = || self.exemptions.usernames.contains(request.user.name()).then_some("user");
        self.exempts_namespace(request.namespace).then_some("namespace").or_else(by_user)
    }

    pub(super) fn exempts_namespace(&self, name: &str) -> bool {
        self.exemptions.namespaces.contains(name)
    }

    pub(super) fn exempts_pod(&self, spec: &PodSpec) -> bool {
        spec.runtime_class_name.as_ref().is_some_and(|class| self.exemptions.runtime_classes.contains(class))
    }
}
