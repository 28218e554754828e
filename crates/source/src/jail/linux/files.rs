//! The files that a program can reach, as a Landlock ruleset.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{self, Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    Scope, make_bitflags,
};

use crate::Error;
use crate::jail::{Call, Rights};

/// What older kernels lack of it, the seccomp filter mostly makes up for.
const NEWEST: ABI = ABI::V6;

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});
const RUN: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir | Execute});
const WRITE: BitFlags<AccessFs> =
    make_bitflags!(AccessFs::{ReadFile | ReadDir | WriteFile | Truncate | MakeReg | MakeDir | RemoveFile | RemoveDir});

const LIBRARIES: &str = "/lib /lib64 /usr/lib /usr/lib64 /usr/local/lib /usr/local/lib64 /nix/store";
const COMMON: &str = "/etc/ld.so.cache /dev/urandom /usr/share/zoneinfo";
const PROGRAMS: &str = "/bin /usr/bin /usr/libexec";
const NAMES: &str = "/etc/resolv.conf /etc/hosts /etc/host.conf /etc/nsswitch.conf /etc/gai.conf /etc/services \
    /etc/passwd";
const CERTIFICATES: &str = "/etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/ca-bundle.pem /etc/ssl/openssl.cnf \
    /etc/pki/tls/certs /etc/pki/tls/openssl.cnf /etc/pki/ca-trust /etc/ca-certificates \
    /etc/gnutls /etc/crypto-policies \
    /usr/share/ca-certificates /usr/local/share/ca-certificates /usr/share/crypto-policies /var/lib/ca-certificates";
const IN_PREFIX: [&str; 5] = ["bin", "libexec", "ssl/cacert.pem", "ssl/certs", "ssl/openssl.cnf"];

type Grant = (PathBuf, BitFlags<AccessFs>);

pub(super) fn ruleset(folder: &Path, call: &Call, hidden: &[PathBuf]) -> Result<OwnedFd, Error> {
    let hidden: Vec<_> = hidden.iter().map(|path| real_path(path)).collect();
    let mut grants = vec![
        (folder.to_owned(), if call.rights == Rights::Fetch { WRITE } else { READ }),
        (call.program.path.clone(), RUN),
        ("/dev/null".into(), WRITE),
    ];
    for (path, access) in on_host(call) {
        if let Ok(path) = path.canonicalize() {
            grant_around(path, access, &hidden, &mut grants);
        }
    }
    let ruleset = create(grants).ok().flatten();
    ruleset
        .ok_or(Error::Unconfined("that needs Linux 5.13 or later, with Landlock enabled and not forbidden by seccomp"))
}

fn on_host(call: &Call) -> Vec<Grant> {
    let listed = |paths: &'static str, access| paths.split_whitespace().map(move |path| (path.into(), access));
    let mut grants: Vec<Grant> = listed(LIBRARIES, RUN).chain(listed(COMMON, READ)).collect();
    grants.extend(call.program.libraries().map(|path| (path, RUN)));
    if call.rights != Rights::Read {
        grants.extend(listed(PROGRAMS, RUN).chain(listed(NAMES, READ)).chain(listed(CERTIFICATES, READ)));
        grants.extend(call.program.prefix().iter().flat_map(|prefix| IN_PREFIX.map(|name| (prefix.join(name), RUN))));
        grants.extend(call.readable.iter().map(|path| (path.clone(), RUN)));
    }
    grants
}

/// Landlock cannot make an exception, so a folder with something hidden in it is granted entry by entry.
fn grant_around(path: PathBuf, access: BitFlags<AccessFs>, hidden: &[PathBuf], grants: &mut Vec<Grant>) {
    if hidden.iter().any(|hidden| path.starts_with(hidden)) {
        return;
    }
    if !hidden.iter().any(|hidden| hidden.starts_with(&path)) {
        return grants.push((path, access));
    }
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        // A rule for a link would be one for its target.
        if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
            grant_around(entry.path(), access, hidden, grants);
        }
    }
}

/// The path without links, even if its end does not exist yet.
fn real_path(path: &Path) -> PathBuf {
    let path = path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolved = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(resolved).unwrap_or_else(|| path.clone())
}

/// Gives no descriptor if the kernel has no Landlock.
fn create(grants: Vec<Grant>) -> Result<Option<OwnedFd>, RulesetError> {
    let ruleset = Ruleset::default().handle_access(AccessFs::from_all(NEWEST))?.scope(Scope::from_all(NEWEST))?;
    let mut ruleset = ruleset.create()?;
    for (path, access) in grants {
        let access = if path.is_dir() { access } else { access & AccessFs::from_file(NEWEST) };
        if let Ok(file) = PathFd::new(path) {
            ruleset = ruleset.add_rule(PathBeneath::new(file, access))?;
        }
    }
    Ok(ruleset.into())
}
