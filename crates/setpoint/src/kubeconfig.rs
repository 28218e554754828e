//! The administrator's kubeconfig in the data folder.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use setpoint_api::Time;
use setpoint_schema::yaml;

use crate::files::{self, Outlives};
use crate::pki::{Authority, PkiError, given};
use crate::{Error, flags, server};

pub(crate) const FILE: &str = "kubeconfig";
/// The name of its cluster, user and context.
const ENTRY: &str = "setpoint";

#[derive(Clone)]
pub(crate) struct Kubeconfig {
    pub(crate) path: PathBuf,
    pub(crate) authority: Arc<Authority>,
    server: SocketAddr,
    /// The name to ask for in place of the address.
    server_name: Option<&'static str>,
}

impl Kubeconfig {
    /// Takes over the kubeconfig in `folder`, whose lock the caller holds. One that leads elsewhere than to `server`
    /// is removed, so that a script can wait for the file.
    pub(crate) fn claim(
        folder: &Path,
        authority: Arc<Authority>,
        server: SocketAddr,
        server_name: Option<&'static str>,
    ) -> Self {
        let path = folder.join(FILE);
        if last_server(folder).is_some_and(|last| last != server) {
            // If this fails, so will the write, which reports it.
            let _ = std::fs::remove_file(&path);
        }
        Self { path, authority, server, server_name }
    }

    /// Writes it with a new certificate. What else kubectl has put in the file, such as a default namespace, stays.
    pub(crate) fn write(&self, now: Time) -> Result<(), PkiError> {
        let admin = self.authority.client("setpoint-admin", "system:masters", now)?;
        let mut cluster = json!({
            "server": format!("https://{}", self.server),
            "certificate-authority-data": BASE64_STANDARD.encode(&self.authority.pem),
        });
        if let Some(name) = self.server_name {
            cluster["tls-server-name"] = name.into();
        }
        let user = json!({
            "client-certificate-data": BASE64_STANDARD.encode(admin.certificate.pem()),
            "client-key-data": BASE64_STANDARD.encode(admin.key.serialize_pem()),
        });
        let mut file = read(&self.path).unwrap_or_default();
        let context = entry(&file, "context").cloned().unwrap_or_else(|| json!({"cluster": ENTRY, "user": ENTRY}));
        for (section, value) in [("cluster", cluster), ("user", user), ("context", context)] {
            let list = file.entry(format!("{section}s")).or_insert(Value::Null);
            let others = list.as_array().into_iter().flatten().filter(|other| other["name"] != ENTRY).cloned();
            *list = [json!({"name": ENTRY, section: value})].into_iter().chain(others).collect();
        }
        file.extend([("apiVersion".into(), "v1".into()), ("kind".into(), "Config".into())]);
        if file.get("current-context").and_then(Value::as_str).is_none_or(str::is_empty) {
            file.insert("current-context".into(), ENTRY.into());
        }
        // JSON is YAML too, only harder to read.
        let json = Value::from(file).to_string().into_bytes();
        Ok(files::replace(&self.path, &yaml::from_json(&json).unwrap_or(json), Outlives::Process)?)
    }
}

/// The kubeconfig that a command is to use.
pub(crate) fn named_by(flags: &flags::Reach) -> Result<PathBuf, Error> {
    if let Some(path) = &flags.kubeconfig {
        return Ok(path.clone());
    }
    let folder = server::folder_or_default(flags.data_dir.as_deref())?;
    Some(folder.join(FILE)).filter(|path| path.exists()).ok_or(Error::NoCluster(folder))
}

/// Where the kubeconfig in `folder`, and so every copy of it, expects the server.
pub(crate) fn last_server(folder: &Path) -> Option<SocketAddr> {
    entry(&read(&folder.join(FILE))?, "cluster")?["server"].as_str()?.strip_prefix("https://")?.parse().ok()
}

fn read(path: &Path) -> Option<Map<String, Value>> {
    serde_json::from_value(yaml::documents(&files::read(path).ok()?).ok()?.pop()?).ok()
}

fn entry<'a>(file: &'a Map<String, Value>, section: &str) -> Option<&'a Value> {
    file.get(&format!("{section}s"))?.as_array()?.iter().find(|entry| entry["name"] == ENTRY)?.get(section)
}

/// The PEM authorities that the current context of anyone's kubeconfig trusts.
pub(crate) fn trusted_in(path: &Path) -> Option<Vec<u8>> {
    let file = kube::config::Kubeconfig::read_from(path).ok()?;
    let context = file.contexts.into_iter().find(|named| Some(&named.name) == file.current_context.as_ref())?.context?;
    let cluster = file.clusters.into_iter().find(|named| named.name == context.cluster)?.cluster?;
    let pem = match cluster.certificate_authority_data {
        Some(encoded) => BASE64_STANDARD.decode(encoded.trim()).ok()?,
        None => files::read(cluster.certificate_authority?.as_ref()).ok()?,
    };
    Some(pem).filter(|pem| !given::holds_private_key(pem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewrite_keeps_the_users_settings_and_a_move_removes_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let now = Time::from_unix(1_800_000_000).unwrap();
        let authority = Arc::new(Authority::open(folder.path(), now).unwrap());
        let claim = |server: &str| Kubeconfig::claim(folder.path(), authority.clone(), server.parse().unwrap(), None);
        let kubeconfig = claim("[::1]:6443");
        kubeconfig.write(now).unwrap();
        let mut edited = Value::from(read(&kubeconfig.path).unwrap());
        edited["contexts"][0]["context"]["namespace"] = "shop".into();
        edited["users"].as_array_mut().unwrap().push(json!({"name": "ann", "user": {}}));
        std::fs::write(&kubeconfig.path, edited.to_string()).unwrap();

        claim("[::1]:6443").write(now).unwrap();
        let rewritten = read(&kubeconfig.path).unwrap();
        assert_eq!(rewritten["contexts"], edited["contexts"]);
        assert_eq!(rewritten["users"][1], edited["users"][1]);
        assert_ne!(rewritten["users"][0], edited["users"][0]);

        assert!(!claim("[::1]:7443").path.exists());
    }
}
