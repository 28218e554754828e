//! Which admission plugins run, and how they are set up.

use std::path::Path;

pub(crate) use setpoint_kinds::admission::Plugin;
use setpoint_kinds::admission::Standing;

use super::config::Sections;
use super::pod_security;
use super::quota::Limited;
use super::webhooks::Keyrings;
use crate::config_file::ConfigError;

const ENABLE: &str = "--enable-admission-plugins";
const DISABLE: &str = "--disable-admission-plugins";

/// The admission plugins that run, with their settings. By default: Kubernetes' default ones, and NodeRestriction.
#[derive(Clone, Debug)]
pub struct Admission {
    /// In order.
    pub(super) running: Vec<Plugin>,
    pub(super) keyrings: Keyrings,
    pub(super) pod_security: pod_security::Settings,
    pub(super) limited: Limited,
}

impl Default for Admission {
    fn default() -> Self {
        Self {
            running: running(&[], &[]),
            keyrings: Keyrings::default(),
            pod_security: pod_security::Settings::default(),
            limited: Limited::default(),
        }
    }
}

impl Admission {
    /// From the names of the plugins to turn on and off, and the path of an `AdmissionConfiguration`.
    pub fn new(enabled: &[String], disabled: &[String], config_file: Option<&Path>) -> Result<Self, ConfigError> {
        let on = read_names(ENABLE, enabled, Standing::Unbuilt, "is not built, so its rules would not be enforced")?;
        let off = read_names(DISABLE, disabled, Standing::Always, "cannot be turned off")?;
        if let Some(both) = on.iter().find(|plugin| off.contains(plugin)) {
            let why = format_args!("{} is both in it and in {DISABLE}; remove it from one of the two", both.name());
            return Err(ConfigError::of_flag(ENABLE, why));
        }
        let running = running(&on, &off);
        let mut sections = config_file.map(|path| Sections::read(path, &running)).transpose()?.unwrap_or_default();
        let admission = Self {
            keyrings: Keyrings::read(&mut sections)?,
            pod_security: pod_security::Settings::read(&mut sections)?,
            limited: Limited::read(&mut sections)?,
            running,
        };
        sections.finish().map(|()| admission)
    }

    pub(crate) fn runs(&self, plugin: Plugin) -> bool {
        self.running.contains(&plugin)
    }
}

fn running(on: &[Plugin], off: &[Plugin]) -> Vec<Plugin> {
    let runs = |plugin: &Plugin| match plugin.standing() {
        Standing::On => !off.contains(plugin),
        Standing::Off => on.contains(plugin),
        Standing::Always | Standing::Idle | Standing::Unbuilt => false,
    };
    Plugin::ALL.iter().copied().filter(runs).collect()
}

fn read_names(flag: &str, names: &[String], refused: Standing, why: &str) -> Result<Vec<Plugin>, ConfigError> {
    let read = |name: &str| match Plugin::named(name) {
        None => Err(ConfigError::of_flag(flag, format_args!("Kubernetes has no admission plugin {name:?}"))),
        Some(plugin) if plugin.standing() == refused => Err(ConfigError::of_flag(flag, format_args!("{name} {why}"))),
        Some(plugin) => Ok(plugin),
    };
    names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(enabled: &str, disabled: &str) -> Result<Admission, ConfigError> {
        let list = |names: &str| Vec::from_iter(names.split(',').map(String::from));
        Admission::new(&list(enabled), &list(disabled), None)
    }

    #[test]
    fn the_order_of_the_flags_does_not_matter() {
        let admission = with("ResourceQuota, NamespaceLifecycle,LimitRanger", "ServiceAccount,AlwaysDeny").unwrap();
        assert_eq!(admission.running[..2], [Plugin::LimitRanger, Plugin::NodeRestriction]);
        assert_eq!(admission.running.last(), Some(&Plugin::ResourceQuota));
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (enabled, disabled, expected) in [
            ("Priority,EventRateLimit", "", "--enable-admission-plugins: EventRateLimit is not built"),
            ("", "NamespaceLifecycle", "--disable-admission-plugins: NamespaceLifecycle cannot"),
            ("", "priority", r#"no admission plugin "priority""#),
            ("Priority", "Priority", "Priority is both"),
        ] {
            let message = with(enabled, disabled).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
