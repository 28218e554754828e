//! All that git and ssh are told. Credentials are in files of the jail, never in an argument or a variable.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::credentials::Credentials;
use crate::jail::{Folder, Program};
use crate::url::Transport;
use crate::{Error, Job};

/// `unpackLimit` keeps what is fetched in one file, which the limit on a file's size then bounds. The limit on speed
/// ends a helper that has outlived this process.
const GIT_CONFIG: &str = "\
[core]
hooksPath = /dev/null
bigFileThreshold = 16m
fsync = none
[fetch]
unpackLimit = 1
recurseSubmodules = no
[pack]
threads = 1
writeReverseIndex = false
[gc]
auto = 0
[maintenance]
auto = false
[protocol]
version = 2
[http]
lowSpeedLimit = 1
lowSpeedTime = 120
";

const SSH_CONFIG: &str = "\
BatchMode yes
IdentityFile identity
IdentitiesOnly yes
IdentityAgent none
PreferredAuthentications publickey
StrictHostKeyChecking yes
UserKnownHostsFile known_hosts
GlobalKnownHostsFile /dev/null
UpdateHostKeys no
CheckHostIP no
ConnectTimeout 120
ServerAliveInterval 40
LogLevel ERROR
";

const PROXY_VARIABLES: [&str; 7] =
    ["https_proxy", "HTTPS_PROXY", "http_proxy", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"];

#[derive(Default)]
pub(super) struct Settings {
    pub(super) environment: Vec<(&'static str, OsString)>,
    /// What git may read and run, besides the system's and its own.
    pub(super) readable: Vec<PathBuf>,
    /// What no message may hold.
    pub(super) secrets: Vec<String>,
}

impl Settings {
    pub(super) fn write(
        job: &Job,
        folder: &Folder,
        git: &Program,
        transport: Transport,
        credentials: &Credentials,
    ) -> Result<Self, Error> {
        let mut settings = Self::default();
        settings.set("PATH", git.path.parent().unwrap_or(&git.path));
        settings.set("GIT_CONFIG_NOSYSTEM", "1");
        settings.set("GIT_TERMINAL_PROMPT", "0");
        settings.set("GIT_CEILING_DIRECTORIES", folder.path().parent().unwrap_or(folder.path()));
        // This also holds for where a redirect leads.
        let allowed = match transport {
            Transport::Https => "https",
            Transport::Http => "http:https",
            Transport::Ssh => "ssh",
            Transport::Git => "git",
        };
        settings.set("GIT_ALLOW_PROTOCOL", allowed);
        if matches!(transport, Transport::Https | Transport::Http) {
            settings.inherit_proxy_and_authorities();
        }

        let mut config = GIT_CONFIG.to_owned();
        match credentials {
            Credentials::None => {}
            Credentials::Https { login, authority } => {
                if let Some(login) = login {
                    // After a redirect, git would send the header to the new host.
                    let header = login.header.replace('\\', "\\\\").replace('"', "\\\"");
                    config += &format!("followRedirects = false\nextraHeader = \"Authorization: {header}\"\n");
                    settings.secrets.extend_from_slice(&login.secrets);
                }
                if let Some(authority) = authority {
                    folder.write("ca.crt", authority.as_bytes())?;
                    settings.set("GIT_SSL_CAINFO", folder.path().join("ca.crt"));
                }
            }
            Credentials::Ssh { identity, known_hosts } => {
                folder.write("identity", identity.as_bytes())?;
                folder.write("known_hosts", known_hosts.as_bytes())?;
                folder.write("ssh_config", SSH_CONFIG.as_bytes())?;
                settings.use_ssh(&job.host.find_installed("ssh")?);
            }
        }
        folder.write(".gitconfig", config.as_bytes())?;
        Ok(settings)
    }

    /// A later value wins.
    fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.environment.push((name, value.into()));
    }

    fn use_ssh(&mut self, ssh: &Program) {
        self.set("SSH_PROGRAM", &ssh.path);
        self.set("GIT_SSH_COMMAND", "exec \"$SSH_PROGRAM\" -F ssh_config");
        self.set("GIT_SSH_VARIANT", "ssh");
        self.readable.push(ssh.path.clone());
        self.readable.extend(ssh.libraries());
    }

    fn inherit_proxy_and_authorities(&mut self) {
        for name in PROXY_VARIABLES {
            let Ok(value) = env::var(name) else { continue };
            let login = value.rsplit_once('@').map(|(login, _)| login);
            self.secrets.extend(login.and_then(|login| login.rsplit(':').next()).map(str::to_owned));
            self.set(name, value);
        }
        // Not every build of curl reads these itself.
        for (name, git_name) in [("SSL_CERT_FILE", "GIT_SSL_CAINFO"), ("SSL_CERT_DIR", "GIT_SSL_CAPATH")] {
            let paths = env::var_os(name).unwrap_or_default();
            if let Some(path) = env::split_paths(&paths).find_map(|path| Path::canonicalize(&path).ok()) {
                self.set(git_name, &path);
                self.readable.push(path);
            }
        }
    }
}
