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
