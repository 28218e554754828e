//! Answers a registry's `WWW-Authenticate` challenge.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, HeaderValue};
use serde::Deserialize;
use setpoint_runtime::Credential;

use crate::error::Failure;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Challenge {
    Basic,
    /// A token is to be had from the service at `realm`.
    Bearer {
        realm: String,
        service: Option<String>,
        scope: Option<String>,
    },
}

/// The next step towards being let in.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Answer {
    /// Send this to the registry.
    Header(HeaderValue),
    /// Get a token from this URL.
    Ask { url: String, authorization: Option<HeaderValue> },
    /// Post this form to the URL for a token.
    Refresh { url: String, form: String },
}

impl Challenge {
    /// The challenge among `headers` that is best to answer.
    pub(super) fn find(headers: &HeaderMap) -> Option<Self> {
        let lines = headers.get_all(WWW_AUTHENTICATE).iter().flat_map(HeaderValue::to_str);
        let known = lines.flat_map(schemes).filter_map(|(scheme, mut values)| match scheme.as_str() {
            "basic" => Some(Self::Basic),
            "bearer" => {
                let (service, scope) = (values.remove("service"), values.remove("scope"));
                Some(Self::Bearer { realm: values.remove("realm")?, service, scope })
            }
            _ => None,
        });
        known.min_by_key(|challenge| *challenge == Self::Basic)
    }

    /// `None` means that `credential` has nothing to offer.
    pub(super) fn answer(&self, repository: &str, credential: &Credential) -> Option<Answer> {
        let Credential { username, password, identity_token, .. } = credential;
        let login = basic(username, password).filter(|_| !username.is_empty() || !password.is_empty());
        let Self::Bearer { realm, service, scope } = self else { return login.map(Answer::Header) };
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(service.iter().map(|service| ("service", service)));
        let scope = scope.clone().unwrap_or_else(|| format!("repository:{repository}:pull"));
        if !identity_token.is_empty() {
            form.extend_pairs([("scope", &scope), ("refresh_token", identity_token)]);
            form.extend_pairs([("grant_type", "refresh_token"), ("client_id", "setpoint")]);
            return Some(Answer::Refresh { url: realm.clone(), form: form.finish() });
        }
        form.extend_pairs(scope.split(' ').map(|scope| ("scope", scope)));
        let joint = if realm.contains('?') { '&' } else { '?' };
        Some(Answer::Ask { url: format!("{realm}{joint}{}", form.finish()), authorization: login })
    }
}

/// The schemes in one header, each with its parameters. Their names are in lower case.
fn schemes(line: &str) -> Vec<(String, BTreeMap<String, String>)> {
    let mut schemes: Vec<(String, BTreeMap<_, _>)> = Vec::new();
    for item in items(line) {
        let (words, value) = item.split_once('=').map_or((item.as_str(), None), |(words, value)| (words, Some(value)));
        let mut words = words.split_whitespace().map(str::to_ascii_lowercase);
        let parameter = value.and_then(|value| Some((words.next_back()?, value.trim().to_owned())));
        schemes.extend(words.next().map(|scheme| (scheme, BTreeMap::new())));
        if let Some((_, parameters)) = schemes.last_mut() {
            parameters.extend(parameter);
        }
    }
    schemes
}

/// Splits at the commas outside quotes, and takes the quoting off.
fn items(line: &str) -> Vec<String> {
    let (mut items, mut item, mut quoted) = (Vec::new(), String::new(), false);
    let mut letters = line.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '"' => quoted = !quoted,
            '\\' if quoted => item.extend(letters.next()),
            ',' if !quoted => items.push(std::mem::take(&mut item)),
            _ => item.push(letter),
        }
    }
    items.push(item);
    items
}

/// The header for the token in a token service's reply.
pub(super) fn granted(reply: &[u8]) -> Result<HeaderValue, Failure> {
    #[derive(Deserialize)]
    struct Reply {
        token: Option<String>,
        access_token: Option<String>,
    }

    let tokens = serde_json::from_slice(reply).into_iter().flat_map(|reply: Reply| [reply.token, reply.access_token]);
    let header = tokens.flatten().find_map(|token| bearer(&token));
    header.ok_or_else(|| Failure::Lasting("the registry's token service sent no token".into()))
}

pub(super) fn bearer(token: &str) -> Option<HeaderValue> {
    secret(format!("Bearer {}", token.trim())).filter(|_| !token.is_empty())
}

pub(super) fn basic(user: &str, password: &str) -> Option<HeaderValue> {
    secret(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

fn secret(text: String) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(text).ok()?;
    header.set_sensitive(true);
    Some(header)
}
