//! Where each part of a real node keeps its files, and the record of how the node was started.

use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::NodeError;
use super::host::{self, RUN_FOLDER};
use crate::files::{self, Outlives};

/// The version of all that is in a node's folder.
const FORMAT: u64 = 1;

pub(super) struct Layout(PathBuf);

/// What `reset` must know to find a node's containers and logs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    /// The CRI runtime's, or `None` for the embedded one.
    pub(super) endpoint: Option<String>,
    pub(super) logs: PathBuf,
}

impl Layout {
    pub(super) fn new(folder: &Path) -> Self {
        Self(folder.into())
    }

    /// Holds a copy of the record until the next reboot, for when the node's folder is deleted under its containers.
    pub(super) fn spare() -> Self {
        Self(RUN_FOLDER.into())
    }

    /// The agent keeps its own folders here.
    pub(super) fn root(&self) -> &Path {
        &self.0
    }

    pub(super) fn has_pods(&self) -> bool {
        self.0.join("pods").read_dir().is_ok_and(|mut pods| pods.next().is_some())
    }

    pub(super) fn network(&self) -> PathBuf {
        self.0.join("network")
    }

    pub(super) fn images(&self) -> PathBuf {
        self.0.join("images")
    }

    pub(super) fn embedded(&self) -> setpoint_embedded::Config {
        setpoint_embedded::Config { folder: self.0.join("containers"), run_folder: Path::new(RUN_FOLDER).join("pods") }
    }

    pub(super) fn record_file(&self) -> PathBuf {
        self.0.join("node.json")
    }

    pub(super) fn make(&self) -> Result<(), NodeError> {
        host::make_folder(&self.network())
    }

    /// `None` if no real node has started here. The caller has checked that the machine's node is this folder's.
    pub(super) fn record_or_spare(&self) -> Result<Option<Record>, NodeError> {
        self.record()?.map_or_else(|| Self::spare().record(), |record| Ok(Some(record)))
    }

    fn record(&self) -> Result<Option<Record>, NodeError> {
        let read = || {
            let value: Value = serde_json::from_slice(&files::read(&self.record_file())?)?;
            if value["format"] != FORMAT {
                let format = &value["format"];
                return Err(io::Error::other(format!("its format is {format}, and this Setpoint reads {FORMAT}")));
            }
            let logs = value["logs"].as_str().ok_or(io::Error::other("it names no folder of logs"))?;
            Ok(Record { endpoint: value["endpoint"].as_str().map(String::from), logs: logs.into() })
        };
        match read() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            record => record.map(Some).map_err(|cause| NodeError::Folder(self.record_file(), cause)),
        }
    }

    pub(super) fn write_record(&self, record: &Record) -> Result<(), NodeError> {
        if self.record()?.as_ref() == Some(record) {
            return Ok(());
        }
        let value = json!({"format": FORMAT, "endpoint": record.endpoint, "logs": record.logs.to_string_lossy()});
        Ok(files::replace(&self.record_file(), format!("{value}\n").as_bytes(), Outlives::PowerCut)?)
    }
}

impl fmt::Display for Record {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.endpoint {
            Some(endpoint) => write!(formatter, "the CRI runtime at {endpoint}"),
            None => formatter.write_str("the embedded runtime"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_reads_back_and_a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let layout = Layout::new(folder.path());
        assert_eq!(layout.record().unwrap(), None);
        let record = Record { endpoint: Some("unix:///run/crio.sock".into()), logs: "/var/log/pods".into() };
        layout.write_record(&record).unwrap();
        assert_eq!(layout.record().unwrap(), Some(record.clone()));

        std::fs::write(layout.record_file(), r#"{"format": 2}"#).unwrap();
        assert!(layout.write_record(&record).unwrap_err().to_string().contains("its format is 2"));
    }
}
