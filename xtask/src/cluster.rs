//! A real `setpoint up`, built and started for a chore.

use std::env;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::{Result, in_workspace, output};

pub(crate) fn build(flags: &[&str]) -> Result<PathBuf> {
    build_program(&[&["--package=setpoint"], flags].concat())
}

/// Builds the one program that `flags` select.
pub(crate) fn build_program(flags: &[&str]) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // `cargo run` sets these for xtask. ring's build script watches them, so it and all above it would be built again.
    let is_own = |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.starts_with(prefix));
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_own)) {
        cargo.env_remove(name);
    }
    cargo.args(["build", "--message-format=json-render-diagnostics"]);
    let messages = output(cargo.args(flags))?;
    let executable = |line| Some(serde_json::from_str::<Value>(line).ok()?["executable"].as_str()?.into());
    Ok(messages.lines().find_map(executable).ok_or("cargo built no program")?)
}

/// Is killed, with no warning, when it is dropped.
pub(crate) struct Cluster {
    child: Child,
    pub(crate) port: u16,
}

impl Cluster {
    /// Returns when the cluster is ready and, if its flags apply something, has converged.
    pub(crate) fn start(binary: &Path, folder: &Path, flags: &[String]) -> Result<Self> {
        println!("$ setpoint up {}", flags.join(" "));
        let mut command = Command::new(std::path::absolute(binary)?);
        command
            .args(["up", "--runtime=simulated", "--nodes=3", "--secure-port=0", "--data-dir"])
            .arg(folder.join("data"));
        command.args(flags).current_dir(in_workspace("examples/shop")).stdout(Stdio::piped());
        let child = command.spawn().map_err(|cause| format!("cannot run {}: {cause}", binary.display()))?;
        let mut cluster = Self { child, port: 0 };
        let lines = BufReader::new(cluster.child.stdout.take().ok_or("setpoint has no output")?).lines();
        let applies = flags.iter().any(|flag| flag.starts_with("--apply"));
        let awaited = if applies { " converged in " } else { "export KUBECONFIG=" };
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            let mut port = None;
            for line in lines.map_while(std::io::Result::ok) {
                println!("{line}");
                port = port.or_else(|| line.split_once("https://127.0.0.1:")?.1.split(',').next()?.parse().ok());
                if line.contains(awaited) {
                    let _ = sender.send(port);
                }
            }
        });
        let said = receiver.recv_timeout(Duration::from_secs(60));
        cluster.port = said.map_err(|_| format!("setpoint never said {awaited:?}"))?.ok_or("setpoint named no port")?;
        Ok(cluster)
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
