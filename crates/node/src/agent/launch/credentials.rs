//! Pull secrets, and which of their entries fit an image.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::Deserialize;
use setpoint_api::core::v1::Secret;
use setpoint_runtime::Credential;

const HUB: &str = "docker.io";

/// The entries of some pull secrets.
#[derive(Default)]
pub(super) struct Keyring(Vec<(Place, Credential)>);

/// A registry, or a part of one. In an entry, the host's labels may have `*`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    host: String,
    port: String,
    path: String,
}

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    auths: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(alias = "Username")]
    username: Option<String>,
    #[serde(alias = "Password")]
    password: Option<String>,
    auth: Option<String>,
    identitytoken: Option<String>,
    registrytoken: Option<String>,
}

impl Keyring {
    /// An error says what is wrong with the Secret, and quotes nothing of its data but a registry's name.
    pub(super) fn add(&mut self, secret: &Secret) -> Result<(), String> {
        let entries = match secret.type_.as_str() {
            "kubernetes.io/dockerconfigjson" => read::<Config>(secret, ".dockerconfigjson")?.auths,
            "kubernetes.io/dockercfg" => read(secret, ".dockercfg")?,
            other => return Err(format!("has the type {other}, and not kubernetes.io/dockerconfigjson")),
        };
        let mut outcome = Ok(());
        for (registry, entry) in entries {
            match entry.credential() {
                Some(credential) if credential == Credential::default() => {}
                Some(credential) => self.0.push((Place::of_entry(&registry), credential)),
                None => outcome = Err(format!("has an auth for {registry:?} that is not user:password in base64")),
            }
        }
        outcome
    }

    /// The most specific first. Equals keep the order of their Secrets.
    pub(super) fn fitting(mut self, image: &str) -> Vec<Credential> {
        let image = Place::of_image(image);
        self.0.retain(|(place, _)| place.covers(&image));
        self.0.sort_by(|(one, _), (other, _)| other.cmp(one));
        self.0.into_iter().map(|(_, credential)| credential).collect()
    }
}

fn read<T: for<'a> Deserialize<'a>>(secret: &Secret, key: &str) -> Result<T, String> {
    let json = &secret.data.get(key).ok_or_else(|| format!("has no key {key}"))?.0;
    serde_json::from_slice(json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(json))
        .map_err(|error| format!("has a {key} that is not valid at line {}, column {}", error.line(), error.column()))
}

impl Entry {
    fn credential(self) -> Option<Credential> {
        let (mut username, mut password) = (self.username.unwrap_or_default(), self.password.unwrap_or_default());
        if let Some(mut auth) = self.auth.filter(|auth| !auth.is_empty()) {
            auth.retain(|sign| sign != '=' && !sign.is_ascii_whitespace());
            let pair = String::from_utf8(STANDARD_NO_PAD.decode(auth).ok()?).ok()?;
            (username, password) = pair.split_once(':').map(|(user, word)| (user.into(), word.into()))?;
        }
        let (identity_token, registry_token) =
            (self.identitytoken.unwrap_or_default(), self.registrytoken.unwrap_or_default());
        Some(Credential { username, password, identity_token, registry_token })
    }
}

impl Place {
    fn new(authority: &str, path: &str) -> Self {
        let (host, port) =
            authority.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((authority, ""));
        let host = host.to_ascii_lowercase();
        let host = if matches!(host.as_str(), "index.docker.io" | "registry-1.docker.io") { HUB.into() } else { host };
        Self { host, port: port.into(), path: path.into() }
    }

    /// An entry may be a URL, and may have the version of the registry's API in its path.
    fn of_entry(text: &str) -> Self {
        let text = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://")).unwrap_or(text);
        let (authority, path) = text.split_once('/').unwrap_or((text, ""));
        Self::new(authority, path.strip_prefix("v1/").or_else(|| path.strip_prefix("v2/")).unwrap_or(path))
    }

    fn of_image(image: &str) -> Self {
        let name = image.split('@').next().unwrap_or(image);
        let name = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name);
        let is_host =
            |first: &str| first.contains(['.', ':']) || first == "localhost" || first.contains(char::is_uppercase);
        let (authority, path) = name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((HUB, name));
        let mut place = Self::new(authority, path);
        if place.host == HUB && !path.contains('/') {
            place.path.insert_str(0, "library/");
        }
        place
    }

    fn covers(&self, image: &Self) -> bool {
        let (patterns, labels) = (self.host.split('.'), image.host.split('.'));
        self.port == image.port
            && image.path.starts_with(&self.path)
            && patterns.clone().count() == labels.clone().count()
            && patterns.zip(labels).all(|(pattern, label)| fits(pattern, label))
    }
}

/// Whether `label` is `pattern` with any text for each `*`.
fn fits(pattern: &str, label: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == label };
    let (middle, end) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let inner = label.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}
