//! A Cluster's kubeconfig. It is a tenant's text, so it may name no program and no file.

use kube::config::Kubeconfig;
use serde_json::{Map, Value, json};

use crate::secret::Data;

/// The second is Cluster API's.
const KEYS: [&str; 2] = ["kubeconfig", "value"];
const OF_CLUSTER: [&str; 5] =
    ["server", "certificate-authority-data", "insecure-skip-tls-verify", "tls-server-name", "disable-compression"];
const OF_USER: [&str; 7] =
    ["client-certificate-data", "client-key-data", "token", "username", "password", "as", "as-groups"];

/// None repeats a value, since more people may read a status than a Secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Unusable {
    #[error("it has no key kubeconfig")]
    NoKey,
    #[error("it is no kubeconfig in YAML or JSON")]
    Malformed,
    #[error("its current-context leads to no {0}")]
    Lacks(&'static str),
    #[error("it has the field {0:?}, and only inline credentials are accepted")]
    Refused(String),
    #[error("its server must be an https:// address")]
    NotHttps,
}

/// Gives the current context alone, and its server.
pub(super) fn read(secret: &Data) -> Result<(Kubeconfig, String), Unusable> {
    let text = KEYS.iter().find_map(|key| secret.get(*key)).ok_or(Unusable::NoKey)?;
    let documents = setpoint_schema::yaml::documents(text).map_err(|_| Unusable::Malformed)?;
    let [file] = &documents[..] else { return Err(Unusable::Malformed) };
    let context = entry(file, "context", &file["current-context"])?;
    let part = |name, allowed| only(entry(file, name, context.get(name).unwrap_or(&Value::Null))?, allowed);
    let (cluster, user) = (part("cluster", &OF_CLUSTER[..])?, part("user", &OF_USER[..])?);
    let server = cluster.get("server").and_then(Value::as_str).filter(|it| it.starts_with("https://"));
    let server = server.filter(|it| !it.contains(['?', '#', '@'])).ok_or(Unusable::NotHttps)?.to_owned();
    let clean = json!({
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    });
    Ok((serde_json::from_value(clean).map_err(|_| Unusable::Malformed)?, server))
}

fn entry<'a>(file: &'a Value, part: &'static str, name: &Value) -> Result<&'a Map<String, Value>, Unusable> {
    let mut entries = file[format!("{part}s")].as_array().into_iter().flatten();
    entries
        .find(|it| name.is_string() && it["name"] == *name)
        .and_then(|it| it[part].as_object())
        .ok_or(Unusable::Lacks(part))
}

fn only(fields: &Map<String, Value>, allowed: &[&str]) -> Result<Map<String, Value>, Unusable> {
    let given = fields.iter().filter(|(name, value)| *name != "extensions" && !value.is_null() && **value != "");
    let checked = given.map(|(name, value)| match allowed.contains(&name.as_str()) {
        true => Ok((name.clone(), value.clone())),
        false => Err(Unusable::Refused(crate::condition::brief(name, 40))),
    });
    checked.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "\u{feff}current-context: b\r\n\
        contexts: [{name: a, context: {cluster: a, user: a}}, {name: b, context: {cluster: b, user: b}}]\r\n\
        clusters: [{name: b, cluster: {server: 'https://b.example', extensions: []}}]\r\n\
        users: [{name: a, user: {exec: {command: a}}}, {name: b, user: {token: hush}}]\r\n";

    fn server(text: &str) -> Result<String, Unusable> {
        read(&[("kubeconfig".into(), text.into())].into()).map(|(_, server)| server)
    }

    #[test]
    fn whatever_names_a_program_or_a_file_is_refused() {
        assert_eq!(server(GOOD).unwrap(), "https://b.example");
        for field in ["exec", "auth-provider", "tokenFile", "client-key", "client-certificate"] {
            assert_eq!(server(&GOOD.replace("token:", &format!("{field}:"))), Err(Unusable::Refused(field.into())));
        }
        for field in ["certificate-authority", "proxy-url"] {
            let text = GOOD.replace("extensions: []", &format!("{field}: a"));
            assert_eq!(server(&text), Err(Unusable::Refused(field.into())));
        }
        assert_eq!(server(&GOOD.replace("https", "http")), Err(Unusable::NotHttps));
        assert_eq!(server(&GOOD.replace("context: b", "context: a")), Err(Unusable::Lacks("cluster")));
        assert_eq!(read(&Data::new()).unwrap_err(), Unusable::NoKey);
    }

    #[test]
    fn no_damage_lets_a_plugin_through() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let mut text = GOOD.as_bytes().to_vec();
            for _ in 0..random.usize(1..4) {
                let place = random.usize(..text.len());
                text[place] = *random.choice(b"ab{}[],: \n").unwrap();
            }
            if let Ok((file, _)) = read(&[("value".into(), text)].into()) {
                assert!(file.auth_infos.iter().flat_map(|it| &it.auth_info).all(|user| user.exec.is_none()));
            }
        }
    }
}
