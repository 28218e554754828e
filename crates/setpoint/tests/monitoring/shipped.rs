//! Reads the files in `deploy/monitoring`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::api::Api;
use crate::caller;

pub(crate) fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/monitoring").join(name)
}

pub(crate) fn files_in(folder: &str) -> Vec<PathBuf> {
    let files = Vec::from_iter(fs::read_dir(path(folder)).unwrap().map(|entry| entry.unwrap().path()));
    assert!(!files.is_empty(), "{folder}");
    files
}

pub(crate) fn yaml(file: &Path) -> Vec<Value> {
    setpoint_schema::yaml::documents(&fs::read(file).unwrap()).unwrap()
}

/// A list's items; none if it is absent.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn rules(file: &str) -> Vec<Value> {
    items(&yaml(&path(file))[0]["groups"]).iter().flat_map(|group| items(&group["rules"])).cloned().collect()
}

pub(crate) fn dashboards() -> Vec<Value> {
    files_in("dashboards").iter().map(|file| serde_json::from_slice(&fs::read(file).unwrap()).unwrap()).collect()
}

/// Applies `rbac.yaml`, and gives a token of its account.
pub(crate) async fn monitors_token(admin: &Api) -> String {
    let [account, binding] = yaml(&path("rbac.yaml")).try_into().unwrap();
    let account = admin.create("/api/v1/namespaces/kube-system/serviceaccounts", account).await;
    admin.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await;
    caller::token(admin, account["metadata"]["name"].as_str().unwrap()).await
}
