//! The URLs that git is given: only those that git, curl and ssh cannot read in another way than this module does.

use std::net::Ipv6Addr;

use crate::{Error, Text};

const LONGEST: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Https,
    Http,
    Ssh,
    Git,
}

#[derive(Debug)]
pub(crate) struct Url {
    pub(crate) text: String,
    pub(crate) transport: Transport,
    /// The host and the port, in lower case.
    pub(crate) server: String,
}

impl Url {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        refuse_if(text.is_empty(), "it is empty")?;
        refuse_if(text.len() > LONGEST, "it is longer than 2048 bytes")?;
        refuse_if(text.starts_with('-'), "it looks like an option")?;
        refuse_if(text.starts_with(['/', '.', '~']), "it is a local path")?;
        let (transport, authority, path) = split(text)?;
        refuse_if(text.contains(char::is_control), "it has a control character")?;
        refuse_if(!text.bytes().all(|byte| byte.is_ascii_graphic()), "it has a space, or is not ASCII")?;

        let (user, server) = authority.rsplit_once('@').map_or((None, authority), |(user, rest)| (Some(user), rest));
        if let Some(user) = user {
            refuse_if(user.contains(':'), "it has a password, which belongs in the Secret")?;
            refuse_if(transport != Transport::Ssh, "it has a user or a token, which belongs in the Secret")?;
            refuse_if(!is_name(user, "@+"), "its user is not valid")?;
        }
        refuse_if(!is_server(server), "its host or port is not valid")?;
        check_path(transport, path)?;
        Ok(Self { text: text.to_owned(), transport, server: server.to_ascii_lowercase() })
    }
}

fn refuse_if(wrong: bool, reason: &'static str) -> Result<(), Error> {
    if wrong { Err(Error::Url(reason)) } else { Ok(()) }
}

/// The transport, the authority, and the path without the character that begins it.
fn split(text: &str) -> Result<(Transport, &str, &str), Error> {
    let (first, rest) = text.split_once(':').ok_or(Error::Url("it is a local path, or lacks https://"))?;
    if let Some(rest) = rest.strip_prefix("//") {
        let transport = match first {
            "https" => Transport::Https,
            "http" => Transport::Http,
            "ssh" => Transport::Ssh,
            "git" => Transport::Git,
            _ => return Err(unsupported(first, "://")),
        };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        return Ok((transport, authority, path));
    }
    if rest.starts_with(':') {
        return Err(unsupported(first, "::"));
    }
    refuse_if(first.contains('/'), "it is a local path, or lacks https://")?;
    refuse_if(first.contains('['), "an IPv6 address needs ssh://")?;
    refuse_if(["https", "http", "ssh", "file"].contains(&first), "its scheme is not followed by //")?;
    refuse_if(rest.contains('@') && rest.contains(':'), "it has a password, which belongs in the Secret")?;
    Ok((Transport::Ssh, first, rest))
}

fn unsupported(scheme: &str, separator: &str) -> Error {
    if is_name(scheme, "+") {
        Error::Transport(Text::name(format!("{scheme}{separator}")))
    } else {
        Error::Url("its scheme is not valid")
    }
}

fn is_name(name: &str, also: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c) || also.contains(c))
}

fn is_server(server: &str) -> bool {
    let is_port = |port: &str| port.bytes().all(|byte| byte.is_ascii_digit()) && port.parse::<u16>().is_ok();
    let host = server.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(server, |(host, _)| host);
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => is_name(host, ""),
    }
}

fn check_path(transport: Transport, path: &str) -> Result<(), Error> {
    let is_web = matches!(transport, Transport::Https | Transport::Http);
    refuse_if(path.is_empty() && !is_web, "it names no repository")?;
    refuse_if(path.starts_with('-'), "its path looks like an option")?;
    refuse_if(path.contains(['?', '#']), "it has a query or a fragment")?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-~+@=,:%".contains(c);
    refuse_if(!path.chars().all(is_plain), "its path has a character other than letters, digits and /._-~+@=,:%")?;
    for escape in path.split('%').skip(1) {
        let byte = escape.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        let byte = byte.ok_or(Error::Url("it has a % without two hexadecimal digits"))?;
        refuse_if(byte.is_ascii_control(), "it has a control character")?;
        // Git decodes the whole URL before it looks for the host, where an escaped `@[` would begin another.
        refuse_if(byte.is_ascii_graphic() && !is_web, "it escapes a character that is not a space")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_usual_forms_are_accepted() {
        for (text, transport, server) in [
            ("https://Example.com/team/app.git", Transport::Https, "example.com"),
            ("https://example.com/My%20Project/_git/app", Transport::Https, "example.com"),
            ("http://[::1]:3000/app", Transport::Http, "[::1]:3000"),
            ("ssh://git@example.com:2222/~me/app.git", Transport::Ssh, "example.com:2222"),
            ("ssh://me@example.org@example.com/app", Transport::Ssh, "example.com"),
            ("git@example.com:team/app.git", Transport::Ssh, "example.com"),
            ("example.com:/srv/app", Transport::Ssh, "example.com"),
            ("git://127.0.0.1:9418/app", Transport::Git, "127.0.0.1:9418"),
        ] {
            let url = Url::parse(text).unwrap();
            assert_eq!((url.transport, url.server.as_str()), (transport, server), "{text}");
        }
    }

    #[test]
    fn everything_else_is_refused_by_name() {
        for (text, reason) in [
            ("", "empty"),
            ("file:///srv/app", "file:// is not supported"),
            ("file:/srv/app", "not followed by //"),
            ("ftp://example.com/app", "ftp:// is not supported"),
            ("ext::true x", "ext:: is not supported"),
            ("/srv/app", "local path"),
            ("../app", "local path"),
            ("srv/app:1", "local path"),
            ("example.com/app", "lacks https://"),
            ("--upload-pack=true", "option"),
            ("example.com:-app", "option"),
            ("ssh://-oOption/app", "host"),
            ("ssh://-o@example.com/app", "user"),
            ("ssh://%2doOption/app", "host"),
            ("ssh://example.com/%40%5bother%5d/app", "escapes"),
            ("https://me:hunter2@example.com/app", "password"),
            ("me:hunter2@example.com:app", "password"),
            ("https://hunter2@example.com/app", "token"),
            ("https://example.com/app?token=hunter2", "query"),
            ("https://example.com:99999/app", "port"),
            ("https://example.com/app\n", "control"),
            ("git://example.com/app%0a", "control"),
            ("git@example.com:app';true'", "character"),
            ("git://example.com", "no repository"),
        ] {
            let error = Url::parse(text).unwrap_err().to_string();
            assert!(error.contains(reason) && !error.contains("hunter2"), "{text}: {error}");
        }
    }

    fn nearly_a_url() -> impl Strategy<Value = String> {
        let starts = &["https://", "ssh://", "git://", "git@", "file://", "ext::", ""][..];
        let pieces = &["a", "a", "a/", "a:a", "22", "/", ":", "@", "-", "[", "::1", "]", "%", "0a", " ", "\n", "é"][..];
        (prop::sample::select(starts), prop::collection::vec(prop::sample::select(pieces), 0..7))
            .prop_map(|(start, pieces)| start.to_owned() + &pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(8192)
        })]

        #[test]
        fn what_is_accepted_is_remote_and_plain(text in prop_oneof![9 => nearly_a_url(), 1 => ".*"]) {
            if let Ok(url) = Url::parse(&text) {
                prop_assert!(!text.starts_with('-') && !url.server.starts_with('-') && !url.server.is_empty());
                prop_assert!(!text.starts_with("file:") && !text.starts_with("ext::"));
                prop_assert!(text.find(':') < text.find('/').or(Some(usize::MAX)));
                prop_assert!(text.chars().all(|c| c.is_ascii_graphic() && !"'\"`$;&|<>\\".contains(c)));
            }
        }
    }
}
