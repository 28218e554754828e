//! The kubeconfig files that say where a webhook is, and who calls it.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::Credentials;
use super::bundle::Bundle;
use super::client::{Client, Trusted};
use super::credentials::Source;
use crate::config_file::{ConfigError, ConfigFile};

/// To pass over one of these would call another party, or as another user, than the file says.
const UNSUPPORTED: [&str; 7] = ["exec", "auth-provider", "as", "as-uid", "as-groups", "as-user-extra", "proxy-url"];

/// The server of the current context, and a client with the context's user.
pub(super) fn read(file: &ConfigFile) -> Result<(String, Client), ConfigError> {
    let document = file.document()?;
    let top = Section { file, fields: &document };
    // Without contexts, the entries that have no name are meant.
    let current = top.text("current-context")?.unwrap_or_default();
    let context = match top.entry("context", current)? {
        None if !current.is_empty() => return Err(file.error(format_args!("it has no context {current:?}"))),
        found => found.unwrap_or(Section { file, fields: &Value::Null }),
    };
    let (cluster, user) = (context.text("cluster")?.unwrap_or_default(), context.text("user")?.unwrap_or_default());
    let cluster = top.entry("cluster", cluster)?.ok_or_else(|| match cluster {
        "" => file.error("its current-context names no cluster"),
        name => file.error(format_args!("it has no cluster {name:?}")),
    })?;
    let credentials = top.entry("user", user)?.map(Section::credentials).transpose()?.unwrap_or_default();
    let server = cluster.text("server")?.ok_or_else(|| file.error("its cluster has no server"))?;
    let server_name = cluster.text("tls-server-name")?.map(String::from);
    Ok((server.into(), Client::new(cluster.trusted()?, server_name, credentials)))
}

/// Credentials by whom they are for: a kubeconfig file whose users are named after hosts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Keyring(HashMap<String, Credentials>);

impl Keyring {
    pub(crate) fn from_kubeconfig(file: &ConfigFile) -> Result<Self, ConfigError> {
        let document = file.document()?;
        let top = Section { file, fields: &document };
        let mut users = HashMap::new();
        for (name, user) in top.entries("user")? {
            users.insert(name.into(), user.checked()?.credentials()?);
        }
        if let Some(context) = top.entry("context", top.text("current-context")?.unwrap_or_default())?
            && let Some(fallback) = users.get(context.text("user")?.unwrap_or_default()).cloned()
        {
            users.entry("*".into()).or_insert(fallback);
        }
        Ok(Self(users))
    }

    /// Tries `host:port`, then wildcards such as `*.svc:port`, then on port 443 the same without a port, then `*`.
    pub(super) fn find(&self, host: &str, port: u16) -> Option<&Credentials> {
        let closest = |target: &str| {
            let mut wildcards = target.match_indices('.').map(|(dot, _)| format!("*{}", &target[dot..]));
            self.0.get(target).or_else(|| wildcards.find_map(|name| self.0.get(&name)))
        };
        closest(&format!("{host}:{port}")).or_else(|| closest(host).filter(|_| port == 443)).or_else(|| self.0.get("*"))
    }
}

/// A mapping in the file. Its errors never repeat a value, which could be a secret.
#[derive(Clone, Copy)]
struct Section<'a> {
    file: &'a ConfigFile,
    fields: &'a Value,
}

impl<'a> Section<'a> {
    fn text(self, field: &str) -> Result<Option<&'a str>, ConfigError> {
        match &self.fields[field] {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
            _ => Err(self.file.error(format_args!("{field} must be a string"))),
        }
    }

    /// `kind` is `cluster`, `user` or `context`.
    fn entries(self, kind: &str) -> Result<Vec<(&'a str, Self)>, ConfigError> {
        let named = |entry| {
            let name = Self { fields: entry, ..self }.text("name")?.unwrap_or_default();
            Ok((name, Self { fields: &entry[kind], ..self }))
        };
        match &self.fields[format!("{kind}s")] {
            Value::Null => Ok(Vec::new()),
            Value::Array(entries) => entries.iter().map(named).collect(),
            _ => Err(self.file.error(format_args!("{kind}s must be a list"))),
        }
    }

    fn entry(self, kind: &str, name: &str) -> Result<Option<Self>, ConfigError> {
        self.entries(kind)?.into_iter().find(|entry| entry.0 == name).map(|entry| entry.1.checked()).transpose()
    }

    fn checked(self) -> Result<Self, ConfigError> {
        match UNSUPPORTED.iter().find(|field| !self.fields[**field].is_null()) {
            Some(field) => Err(self.file.error(format_args!("{field} is not supported"))),
            None => Ok(self),
        }
    }

    fn within(self, content: impl Into<Vec<u8>>) -> Source {
        Source::Within(self.file.clone(), content.into())
    }

    /// From `FIELD-data`, or from the file that `FIELD` names.
    fn pem(self, field: &str) -> Result<Option<Source>, ConfigError> {
        let Some(data) = self.text(&format!("{field}-data"))? else {
            return Ok(self.text(field)?.map(|path| Source::File(self.file.beside(path))));
        };
        let decoded = STANDARD.decode(String::from_iter(data.split_ascii_whitespace()));
        Ok(Some(self.within(decoded.map_err(|_| self.file.error(format_args!("{field}-data is not base64")))?)))
    }

    fn trusted(self) -> Result<Trusted, ConfigError> {
        match (self.pem("certificate-authority")?, self.fields["insecure-skip-tls-verify"] == true) {
            (None, false) => Ok(Trusted::System),
            (None, true) => Ok(Trusted::Anyone),
            (Some(_), true) => Err(self.file.error("insecure-skip-tls-verify rules out a certificate-authority")),
            (Some(source), false) => {
                let pem = source.read()?;
                Bundle::new(&pem).map_err(|_| source.error("the certificate-authority holds no PEM certificate"))?;
                Ok(Trusted::Bundle(pem))
            }
        }
    }

    fn credentials(self) -> Result<Credentials, ConfigError> {
        let credentials = match (self.pem("client-certificate")?, self.pem("client-key")?) {
            (Some(chain), Some(key)) => Credentials::default().with_certificate(chain, key)?,
            (None, None) => Credentials::default(),
            _ => return Err(self.file.error("client-certificate and client-key go together")),
        };
        let token_file = self.text("tokenFile")?.map(|path| Source::File(self.file.beside(path)));
        match (token_file.or(self.text("token")?.map(|token| self.within(token))), self.text("username")?) {
            (Some(_), Some(_)) => Err(self.file.error("a user has a token or a username, not both")),
            (Some(token), None) => credentials.with_token(token),
            (None, Some(name)) => {
                let password = self.text("password")?.unwrap_or_default();
                credentials.with_password(self.within(format!("{name}:{password}")))
            }
            (None, None) => Ok(credentials),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading<T>(text: &str, read: fn(&ConfigFile) -> Result<T, ConfigError>) -> Result<T, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read(&ConfigFile::new("--sample", file.path())).map_err(|error| error.to_string())
    }

    #[test]
    fn the_current_context_picks_the_server_and_the_user() {
        let text = "
            current-context: second
            contexts: [{name: first, context: {cluster: a, user: a}}, {name: second, context: {cluster: b, user: b}}]
            clusters: [{name: a, cluster: {server: 'https://a'}}, {name: b, cluster: {server: 'https://b/hook'}}]
            users: [{name: a, user: {exec: {}}}, {name: b, user: {username: me, password: pw}}]";
        let (server, client) = reading(text, read).unwrap();
        assert_eq!(server, "https://b/hook");
        assert_eq!(client.credentials.authorization().unwrap(), "Basic bWU6cHc=");
    }

    #[test]
    fn a_mistake_is_named_without_its_value() {
        let unnamed = |cluster: &str, user: &str| {
            format!("{{clusters: [{{cluster: {{server: s, {cluster}}}}}], users: [{{user: {{{user}}}}}]}}")
        };
        for (text, expected) in [
            ("[]".into(), "names no cluster"),
            ("current-context: x".into(), r#"no context "x""#),
            ("clusters: 1".into(), "clusters must be a list"),
            ("clusters: [{}]".into(), "has no server"),
            (unnamed("proxy-url: x", ""), "proxy-url is not supported"),
            (unnamed("certificate-authority-data: eA==", ""), "holds no PEM certificate"),
            (unnamed("certificate-authority-data: eA==, insecure-skip-tls-verify: true", ""), "rules out"),
            (unnamed("", "exec: {command: x}"), "exec is not supported"),
            (unnamed("", "client-key-data: hunter2!"), "client-key-data is not base64"),
            (unnamed("", "client-key: key.pem"), "go together"),
            (unnamed("", "token: [hunter2]"), "token must be a string"),
            (unnamed("", r#"token: "hunter2\nX: y""#), "control character"),
            (unnamed("", "tokenFile: missing-token"), "missing-token for --sample"),
        ] {
            let error = reading(&text, read).unwrap_err();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{text}: {error}");
        }
    }

    #[test]
    fn a_host_gets_the_credentials_of_its_closest_name() {
        let names = ["a.ns.svc:8443", "a.ns.svc", "*.ns.svc", "*.svc:8443", "*"];
        let users = names.map(|name| format!("{{name: '{name}', user: {{token: '{name}'}}}}")).join(", ");
        let keyring = reading(&format!("users: [{users}]"), Keyring::from_kubeconfig).unwrap();
        let hosts = [("a.ns.svc", 8443), ("a.ns.svc", 443), ("b.ns.svc", 443), ("b.ns.svc", 8443), ("a.ns.svc", 1)];
        for ((host, port), name) in hosts.into_iter().zip(names) {
            assert_eq!(keyring.find(host, port).unwrap().authorization().unwrap(), format!("Bearer {name}"));
        }
    }
}
