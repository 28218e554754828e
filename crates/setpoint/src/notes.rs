//! What a data folder remembers of how its server was started, for the next start and for the other commands.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::{self, Outlives, WriteError};

pub(crate) const FILE: &str = "cluster.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Notes {
    /// `None` before the first start.
    pub(crate) store: Option<Whereabouts>,
    /// The file of `--encryption-provider-config`.
    pub(crate) keys: Option<PathBuf>,
    /// Those that every server of the cluster must have, each as `--name=value`.
    pub(crate) flags: Vec<String>,
    /// The flags that named files which neither a backup nor a new server gets.
    pub(crate) files: Vec<String>,
    /// Addresses that the server has advertised and that were the machine's own, newest first.
    pub(crate) addresses: Vec<IpAddr>,
    /// Where the newest of those was.
    pub(crate) link: Option<Link>,
}

/// A network interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Link {
    pub(crate) name: String,
    pub(crate) has_default_route: bool,
}

/// Where the objects are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Whereabouts {
    Folder,
    Etcd(Etcd),
    /// A restore has begun, and not finished.
    Restoring,
}

/// With absolute paths.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Etcd {
    pub(crate) servers: Vec<String>,
    pub(crate) cafile: Option<PathBuf>,
    pub(crate) certfile: Option<PathBuf>,
    pub(crate) keyfile: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read {0}: {1}\n  Mend it, or remove it and give --etcd-servers again if the objects are in etcd.")]
pub(crate) struct NotesError(PathBuf, String);

impl Notes {
    pub(crate) fn read(folder: &Path) -> Result<Self, NotesError> {
        let path = folder.join(FILE);
        match files::read(&path) {
            // What keeps a folder from being used at all is for the store to report.
            Err(cause) if cause.kind() == ErrorKind::NotFound || !path.exists() => Ok(Self::default()),
            Err(cause) => Err(NotesError(path, cause.to_string())),
            Ok(text) => Self::parse(&text).map_err(|cause| NotesError(path, cause.to_string())),
        }
    }

    /// A power cut can leave the file empty.
    fn parse(text: &[u8]) -> serde_json::Result<Self> {
        match text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii() {
            [] | [0, ..] => Ok(Self::default()),
            json => serde_json::from_slice(json),
        }
    }

    /// The caller holds the folder's lock. Only what a start could not work out again is worth a sync.
    pub(crate) fn write(&self, folder: &Path) -> Result<(), WriteError> {
        let outlives = if self.store == Some(Whereabouts::Folder) { Outlives::Process } else { Outlives::PowerCut };
        self.write_to_outlive(folder, outlives)
    }

    pub(crate) fn write_to_outlive(&self, folder: &Path, outlives: Outlives) -> Result<(), WriteError> {
        let path = folder.join(FILE);
        let text = serde_json::to_string_pretty(self).map_err(|cause| WriteError::new(&path, cause.into()))?;
        files::replace(&path, (text + "\n").as_bytes(), outlives)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_read_the_same_after_an_editor_and_as_none_after_a_power_cut() {
        let etcd = Etcd { servers: vec!["http://127.0.0.1:2379".into()], ..Etcd::default() };
        let notes = Notes { store: Some(Whereabouts::Etcd(etcd)), flags: vec!["--a=b".into()], ..Notes::default() };
        let edited = format!("\u{feff}{}\r\n", serde_json::to_string_pretty(&notes).unwrap().replace('\n', "\r\n"));
        assert_eq!(Notes::parse(edited.as_bytes()).unwrap(), notes);
        assert_eq!([&b""[..], &[0; 40]].map(|text| Notes::parse(text).unwrap()), [Notes::default(), Notes::default()]);
        assert!(Notes::parse(br#"{"store": "cloud"}"#).is_err());
    }
}
