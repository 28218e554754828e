//! What a Secret holds for a transport.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::Error;
use crate::url::Transport;

/// How a key in OpenSSH's format begins if its cipher is `none`.
const UNENCRYPTED_OPENSSH_KEY: &str = "b3BlbnNzaC1rZXktdjEAAAAABG5vbmU";

pub(crate) enum Credentials {
    None,
    Https { login: Option<Login>, authority: Option<String> },
    Ssh { identity: String, known_hosts: String },
}

pub(crate) struct Login {
    /// The value of the `Authorization` header.
    pub(crate) header: String,
    /// What must not be in a message, should a server repeat it.
    pub(crate) secrets: Vec<String>,
}

type Secret = BTreeMap<String, Vec<u8>>;

impl Credentials {
    pub(crate) fn from_secret(transport: Transport, secret: &Secret) -> Result<Self, Error> {
        match transport {
            Transport::Ssh => for_ssh(secret),
            _ if secret.is_empty() => Ok(Self::None),
            Transport::Https => for_https(secret),
            Transport::Http | Transport::Git => {
                Err(Error::Secret("cannot be used with http:// or git://, which are not encrypted"))
            }
        }
    }
}

fn for_https(secret: &Secret) -> Result<Credentials, Error> {
    let login = match (line(secret, "username")?, line(secret, "password")?, line(secret, "bearerToken")?) {
        (None, None, None) => None,
        (Some(user), Some(password), None) => {
            let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
            Some(Login { header: format!("Basic {encoded}"), secrets: vec![encoded, password.to_owned()] })
        }
        (_, None, Some(token)) => {
            let token = token.trim();
            Some(Login { header: format!("Bearer {token}"), secrets: vec![token.to_owned()] })
        }
        (_, Some(_), Some(_)) => return Err(Error::Secret("has both password and bearerToken; keep one")),
        _ => return Err(Error::Secret("needs both username and password")),
    };
    match (login, lines(secret, &["ca.crt", "caFile"])) {
        (None, None) => Err(Error::Secret("has no key for HTTPS: username and password, bearerToken, or ca.crt")),
        (_, Some(authority)) if !authority.contains("-----BEGIN ") => {
            Err(Error::Secret("has a ca.crt that is not PEM"))
        }
        (login, authority) => Ok(Credentials::Https { login, authority }),
    }
}

fn for_ssh(secret: &Secret) -> Result<Credentials, Error> {
    let identity = lines(secret, &["identity", "ssh-privatekey"]);
    let identity = identity.ok_or(Error::Secret("must have identity (or ssh-privatekey) and known_hosts for SSH"))?;
    let known_hosts = lines(secret, &["known_hosts"]);
    let known_hosts = known_hosts.ok_or(Error::Secret("has no known_hosts; ssh-keyscan prints a server's keys"))?;
    if !identity.contains("PRIVATE KEY-----") {
        return Err(Error::Secret("has an identity that is not a private key"));
    }
    let is_openssh = identity.contains("BEGIN OPENSSH");
    if identity.contains("ENCRYPTED") || (is_openssh && !identity.contains(UNENCRYPTED_OPENSSH_KEY)) {
        return Err(Error::Secret("has an identity with a passphrase; remove that with ssh-keygen -p"));
    }
    Ok(Credentials::Ssh { identity, known_hosts })
}

/// A value of one line, without the line's end that `echo` or an editor added.
fn line<'a>(secret: &'a Secret, key: &str) -> Result<Option<&'a str>, Error> {
    let Some(value) = secret.get(key) else { return Ok(None) };
    match str::from_utf8(value).map(|value| value.trim_end_matches(['\r', '\n'])) {
        Ok(value) if !value.contains(char::is_control) => Ok(Some(value).filter(|value| !value.trim().is_empty())),
        _ => Err(Error::Secret("has a username, password or bearerToken that is not one line of text")),
    }
}

/// The first of `keys` with a value. Each line gets the Unix end that ssh insists on, the last one too.
fn lines(secret: &Secret, keys: &[&str]) -> Option<String> {
    let value = keys.iter().filter_map(|key| secret.get(*key)).find(|value| !value.trim_ascii().is_empty())?;
    Some(String::from_utf8_lossy(value).trim().lines().flat_map(|line| [line.trim(), "\n"]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "-----BEGIN EC PRIVATE KEY-----";

    fn read(transport: Transport, data: &[(&str, &str)]) -> Result<Credentials, Error> {
        Credentials::from_secret(transport, &data.iter().map(|&(key, value)| (key.into(), value.into())).collect())
    }

    #[test]
    fn a_secret_that_cannot_work_says_what_it_lacks() {
        let locked = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAACmFlczI1Ni1jdHI";
        for (transport, data, reason) in [
            (Transport::Https, &[("token", "t")][..], "no key for HTTPS"),
            (Transport::Https, &[("identity", KEY), ("known_hosts", "h")], "no key for HTTPS"),
            (Transport::Https, &[("password", "p")], "both username and password"),
            (Transport::Https, &[("password", "p"), ("bearerToken", "t")], "keep one"),
            (Transport::Https, &[("bearerToken", "t\r\nHost: other")], "one line"),
            (Transport::Https, &[("ca.crt", "text")], "not PEM"),
            (Transport::Http, &[("username", "u"), ("password", "p")], "not encrypted"),
            (Transport::Git, &[("bearerToken", "t")], "not encrypted"),
            (Transport::Ssh, &[], "must have identity"),
            (Transport::Ssh, &[("identity", KEY)], "no known_hosts"),
            (Transport::Ssh, &[("identity", "ssh-ed25519 AAAA"), ("known_hosts", "h")], "not a private key"),
            (Transport::Ssh, &[("identity", locked), ("known_hosts", "h")], "passphrase"),
        ] {
            let error = read(transport, data).err().unwrap();
            assert!(error.to_string().contains(reason) && !error.is_lasting(), "{data:?}: {error}");
        }
    }
}
