//! The three words of the command that joins a machine.

use std::fmt;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::str::FromStr;

use ring::rand::{SecureRandom, SystemRandom};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use setpoint_tls::Pin;

/// Where an API server is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ServerUrl {
    /// Without brackets.
    pub(super) host: String,
    pub(super) port: u16,
}

impl ServerUrl {
    /// This machine's address on the route to the server. Nothing is sent, but a name is looked up, which blocks.
    pub(crate) fn local_address(&self) -> Option<IpAddr> {
        let server = (self.host.as_str(), self.port).to_socket_addrs().ok()?.next()?;
        let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
        socket.connect(server).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
    }
}

impl From<SocketAddr> for ServerUrl {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl FromStr for ServerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let rest = text.trim().strip_prefix("https://")?;
            let rest = rest.strip_suffix('/').unwrap_or(rest);
            let (host, port) = match rest.strip_prefix('[') {
                Some(rest) => rest.split_once(']').filter(|(host, _)| host.contains(':'))?,
                None => rest.split_at(rest.find(':').unwrap_or(rest.len())),
            };
            let port = if port.is_empty() { 443 } else { port.strip_prefix(':')?.parse().ok()? };
            (port > 0 && ServerName::try_from(host).is_ok()).then(|| Self { host: host.into(), port })
        };
        parse().ok_or("expected an address such as https://192.0.2.10:6443")
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(formatter, "https://[{host}]:{port}")
        } else {
            write!(formatter, "https://{host}:{port}")
        }
    }
}

pub(super) fn pin_of(certificate: &CertificateDer<'_>) -> Option<Pin> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(Pin::of_key(parsed.public_key().raw))
}

pub(crate) fn pin_of_pem(pem: &[u8]) -> Option<Pin> {
    pin_of(&CertificateDer::from_pem_slice(pem).ok()?)
}

/// Kubernetes' bootstrap token: a public ID, a dot and a secret.
#[derive(Clone)]
pub(crate) struct BootstrapToken {
    id: String,
    secret: String,
}

const ALPHABET: &[u8; 36] = b"abcdefghijklmnopqrstuvwxyz0123456789";
const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;

impl BootstrapToken {
    pub(crate) fn random() -> io::Result<Self> {
        let word = |length| {
            let mut word = String::new();
            while word.len() < length {
                let mut byte = [0];
                SystemRandom::new()
                    .fill(&mut byte)
                    .map_err(|_| io::Error::other("there is no source of randomness"))?;
                // Dropping what is past the alphabet keeps all letters equally likely.
                word.extend(ALPHABET.get(usize::from(byte[0] % 64)).copied().map(char::from));
            }
            io::Result::Ok(word)
        };
        Ok(Self { id: word(ID_LENGTH)?, secret: word(SECRET_LENGTH)? })
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn secret(&self) -> &str {
        &self.secret
    }

    /// Of its Secret in `kube-system`.
    pub(crate) fn secret_name(&self) -> String {
        format!("bootstrap-token-{}", self.id)
    }

    pub(crate) fn reveal(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }
}

impl FromStr for BootstrapToken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_word = |word: &str, length| word.len() == length && word.bytes().all(|byte| ALPHABET.contains(&byte));
        match text.trim().split_once('.') {
            Some((id, secret)) if is_word(id, ID_LENGTH) && is_word(secret, SECRET_LENGTH) => {
                Ok(Self { id: id.into(), secret: secret.into() })
            }
            _ => Err("expected 6 small letters or digits, a dot, and 16 more"),
        }
    }
}

impl fmt::Debug for BootstrapToken {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("BootstrapToken").field("id", &self.id).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_a_host_and_a_port_and_nothing_else() {
        for (text, read) in [
            ("https://192.0.2.10:6443/", Some("https://192.0.2.10:6443")),
            ("https://[2001:db8::1]:6443", Some("https://[2001:db8::1]:6443")),
            ("https://edge.example\r", Some("https://edge.example:443")),
            ("http://192.0.2.10:6443", None),
            ("https://2001:db8::1", None),
            ("https://user@host:1", None),
            ("https://host:1/path", None),
            ("https://host;reboot", None),
            ("https://host:0", None),
        ] {
            assert_eq!(text.parse::<ServerUrl>().ok().map(|url| url.to_string()).as_deref(), read, "{text}");
        }
    }

    #[test]
    fn what_is_printed_reads_back_and_damage_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (pin, token) = (Pin::of_key(&random.u64(..).to_be_bytes()), BootstrapToken::random().unwrap());
            assert_eq!(pin.to_string().parse(), Ok(pin));
            assert_eq!(token.reveal().parse::<BootstrapToken>().unwrap().reveal(), token.reveal());
            assert!(!format!("{token:?}").contains(token.secret()));

            let mut damage = |mut text: String| {
                text.insert(random.usize(1..text.len()), *random.choice(&['é', '[', ']', '/', '@', '+']).unwrap());
                text
            };
            assert!(damage(pin.to_string()).parse::<Pin>().is_err());
            assert!(damage(token.reveal()).parse::<BootstrapToken>().is_err());
            if let Ok(url) = damage("https://[2001:db8::1]:6443".into()).parse::<ServerUrl>() {
                assert_eq!(url.to_string(), "https://[2001:db8::1]:6443");
            }
        }
    }
}
