//! OpenSSH's server, started for each connection, with keys made for it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Listener, Served, hand_over};

/// As root, sshd wants an account and a folder that only its installer makes. It gets them in mounts of its own.
const AS_ROOT: &str = "mount --bind passwd /etc/passwd; mount -t tmpfs none /run; mkdir /run/sshd; exec \"$0\" \"$@\"";
const ACCOUNTS: &str = "git:*:0:0::/:/bin/sh\nsshd:*:65534:65534::/run/sshd:/bin/false\n";

/// What a client needs, as a Secret holds it.
pub struct Keys {
    pub identity: String,
    pub known_hosts: String,
}

pub(crate) fn serve(repository: &Path) -> (Served, Keys) {
    let folder = TempDir::new().expect("a temporary folder");
    let (_, host_key) = generate(&folder.path().join("host"));
    let (identity, _) = generate(&folder.path().join("client"));
    let config = folder.path().join("config");
    fs::write(&config, settings(folder.path(), repository)).expect("sshd's settings are written");
    let is_root = folder.path().metadata().expect("the folder's owner").uid() == 0;
    let user = if is_root { "git".to_owned() } else { own_name() };
    fs::write(folder.path().join("passwd"), ACCOUNTS).expect("the accounts are written");
    let sshd = find("sshd");
    let listener = Listener::start(move |connection| {
        let mut command = Command::new(if is_root { Path::new("unshare") } else { &sshd });
        if is_root {
            command.args(["--mount", "sh", "-ec", AS_ROOT]).arg(&sshd);
        }
        hand_over(connection, command.current_dir(&folder).args(["-i", "-e", "-f"]).arg(&config));
    });
    let address = listener.address;
    let url = format!("ssh://{user}@{address}{}", repository.display());
    let known_hosts = format!("[{}]:{} {host_key}", address.ip(), address.port());
    (Served { url, ca_pem: String::new(), _listener: listener }, Keys { identity, known_hosts })
}

/// The one key opens nothing but this repository.
fn settings(folder: &Path, repository: &Path) -> String {
    let (folder, repository, git) = (folder.display(), repository.display(), find("git"));
    format!(
        "HostKey {folder}/host\nAuthorizedKeysFile {folder}/client.pub\nAuthenticationMethods publickey\n\
         StrictModes no\nDisableForwarding yes\nAcceptEnv GIT_PROTOCOL\nForceCommand {} upload-pack {repository}\n",
        git.display()
    )
}

/// Makes a key pair, and returns its private and its public half.
fn generate(path: &Path) -> (String, String) {
    let made = Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(path).status();
    assert!(made.expect("ssh-keygen is on PATH").success());
    let read = |path: &Path| fs::read_to_string(path).expect("a key");
    (read(path), read(&path.with_extension("pub")))
}

fn own_name() -> String {
    String::from_utf8_lossy(&Command::new("id").arg("-un").output().expect("id runs").stdout).trim().to_owned()
}

fn find(program: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{program} is not on PATH"))
}
