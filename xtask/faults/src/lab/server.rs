//! `setpoint apiserver`, with credentials for it.

use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::process::Process;
use crate::load::Endpoint;
use crate::{Result, eventually};

const PORT: u16 = 6443;

/// `command` runs the program, on a host that has `address`.
pub(crate) fn start(
    mut command: Command,
    flags: &[String],
    address: Ipv4Addr,
    data: &Path,
    log: PathBuf,
) -> Result<(Process, Endpoint)> {
    command.args(["apiserver", "--v=2", &format!("--secure-port={PORT}"), "--data-dir"]).arg(data).args(flags);
    let mut process = Process::spawn(command, log)?;
    let endpoint = eventually("the server to start", || {
        process.check()?;
        let found = || -> Result<_> {
            TcpStream::connect((address, PORT))?;
            Endpoint::new((address, PORT).into(), &data.join("kubeconfig"))
        };
        Ok(found().map_err(|cause| cause.to_string()))
    })?;
    Ok((process, endpoint))
}
