//! Opens the link in a browser. Any local user can read a process's arguments, so the browser is given the path of a
//! private file that leads on to the link.

use std::io::{self, Write};
use std::process::Stdio;

use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::Error;

/// A browser on its way. Dropping it removes the file.
pub struct Launch {
    _file: NamedTempFile,
}

impl Launch {
    /// `None` if there is no desktop.
    pub fn on_desktop(link: &str) -> Result<Option<Self>, Error> {
        opener().map(|program| Self::with(program, link)).transpose().map_err(Error::Launch)
    }

    fn with(program: &str, link: &str) -> io::Result<Self> {
        // Only its owner may read such a file.
        let mut file = tempfile::Builder::new().prefix("setpoint-console-").suffix(".html").tempfile()?;
        write!(file, r#"<!doctype html><meta http-equiv="refresh" content="0;url={link}"><title>Setpoint</title>"#)?;
        let mut command = Command::new(program);
        command.arg(file.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // Or Ctrl-C would end a browser that this has started.
        command.process_group(0);
        command.spawn().map_err(|cause| io::Error::new(cause.kind(), format!("{program}: {cause}")))?;
        Ok(Self { _file: file })
    }
}

fn opener() -> Option<&'static str> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if cfg!(target_os = "macos") {
        (!is_set("SSH_CONNECTION")).then_some("open")
    } else {
        (is_set("DISPLAY") || is_set("WAYLAND_DISPLAY")).then_some("xdg-open")
    }
}
