//! The file that `--admission-control-config-file` names, which has a section for each plugin that takes settings.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Plugin;
use crate::config_file::{ConfigError, ConfigFile};

const VERSIONS: &[&str] = &["apiserver.config.k8s.io/v1", "apiserver.k8s.io/v1alpha1"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AdmissionConfiguration {
    #[serde(default)]
    plugins: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    #[serde(default)]
    path: String,
    configuration: Option<Value>,
}

/// The sections of the plugins that run, until each plugin has taken its own.
#[derive(Default)]
pub(super) struct Sections(Vec<(Plugin, Section)>);

/// One plugin's settings.
pub(super) struct Section {
    /// The file that they are written in.
    pub(super) file: ConfigFile,
    pub(super) document: Value,
}

impl Sections {
    /// One file may serve several set-ups, so it may have sections for plugins that are not `running`.
    pub(super) fn read(path: &Path, running: &[Plugin]) -> Result<Self, ConfigError> {
        let file = ConfigFile::new("--admission-control-config-file", path);
        let AdmissionConfiguration { plugins } = file.object("AdmissionConfiguration", VERSIONS)?;
        let (mut sections, mut seen) = (Vec::new(), Vec::new());
        for Entry { name, path, configuration } in plugins {
            let unknown = || file.error(format_args!("Kubernetes has no admission plugin {name:?}"));
            let plugin = Plugin::named(&name).ok_or_else(unknown)?;
            if seen.contains(&plugin) {
                return Err(file.error(format_args!("it has two sections for {name}")));
            }
            seen.push(plugin);
            let section = match configuration {
                _ if !running.contains(&plugin) => continue,
                Some(document) => Section { file: file.clone(), document },
                None if path.is_empty() => continue,
                None => Section { document: file.beside(&path).document()?, file: file.beside(&path) },
            };
            sections.push((plugin, section));
        }
        Ok(Self(sections))
    }

    /// `None` if the plugin has no section, or does not run.
    pub(super) fn take(&mut self, plugin: Plugin) -> Option<Section> {
        self.0.extract_if(.., |(owner, _)| *owner == plugin).next().map(|(_, section)| section)
    }

    /// Refuses a section that no plugin has taken.
    pub(super) fn finish(self) -> Result<(), ConfigError> {
        match self.0.first() {
            Some((plugin, section)) => Err(section.file.error(format_args!("{} takes no settings", plugin.name()))),
            None => Ok(()),
        }
    }
}

impl Section {
    /// It must be a `kind` of one of `api_versions`. `T` gets the other fields, and should deny unknown ones.
    pub(super) fn object<T: DeserializeOwned>(&self, kind: &str, api_versions: &[&str]) -> Result<T, ConfigError> {
        self.file.embedded(self.document.clone(), kind, api_versions)
    }
}

#[cfg(test)]
mod tests {
    use crate::Admission;

    const WEBHOOKS: &str = "apiVersion: apiserver.config.k8s.io/v1, kind: WebhookAdmissionConfiguration";

    fn read(plugins: &str) -> Result<(), String> {
        let folder = tempfile::tempdir().unwrap();
        let header = "apiVersion: apiserver.config.k8s.io/v1, kind: AdmissionConfiguration";
        std::fs::create_dir(folder.path().join("more")).unwrap();
        for (name, text) in [
            ("all.yaml", format!("{{{header}, plugins: [{plugins}]}}")),
            ("more/webhooks.yaml", format!("{{{WEBHOOKS}, kubeConfigFile: users.yaml}}")),
            ("more/users.yaml", "users: []".into()),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        Admission::new(&[], &[], Some(&folder.path().join("all.yaml"))).map(drop).map_err(|error| error.to_string())
    }

    #[test]
    fn a_path_starts_from_the_file_that_names_it() {
        assert_eq!(read("{name: MutatingAdmissionWebhook, path: more/webhooks.yaml}"), Ok(()));
        let inline = format!("{{name: MutatingAdmissionWebhook, configuration: {{{WEBHOOKS}, kubeConfigFile: FILE}}}}");
        assert_eq!(read(&inline.replace("FILE", "more/users.yaml")), Ok(()));
        assert!(read(&inline.replace("FILE", "users.yaml")).unwrap_err().contains("users.yaml"));
    }

    #[test]
    fn a_plugin_that_does_not_run_may_have_any_section() {
        assert_eq!(read("{name: EventRateLimit, path: missing.yaml}, {name: Priority}"), Ok(()));
    }

    #[test]
    fn a_mistake_is_named() {
        for (plugins, expected) in [
            ("{name: PodSecurty}", r#"no admission plugin "PodSecurty""#),
            ("{name: Priority}, {name: Priority}", "two sections for Priority"),
            ("{name: Priority, configuration: {a: 1}}", "Priority takes no settings"),
            ("{name: Priority, config: {}}", "unknown field `config`"),
            ("{name: ValidatingAdmissionWebhook, configuration: {}}", "must be WebhookAdmissionConfiguration"),
        ] {
            assert!(read(plugins).unwrap_err().contains(expected), "{plugins}: {:?}", read(plugins));
        }
    }
}
