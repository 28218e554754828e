use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use setpoint_apiserver::{ApiServer, Config, Encryption};
use setpoint_store::Store;
use tempfile::TempDir;

use crate::custom::{DEFINITIONS, definition, version_of, widget, widgets};
use crate::harness::*;

struct Folder(TempDir);

/// `word` is `identity`, or such as `aesgcm:old`. The key's name is its secret, too.
fn provider(word: &str) -> Value {
    let Some((provider, name)) = word.split_once(':') else { return json!({word: {}}) };
    json!({provider: {"keys": [{"name": name.trim_end_matches('!'), "secret": STANDARD.encode(format!("{name:32}"))}]}})
}

impl Folder {
    fn configure(&self, resource: &str, providers: &[&str]) -> PathBuf {
        let entry =
            json!({"resources": [resource], "providers": Vec::from_iter(providers.iter().copied().map(provider))});
        let file = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [entry]});
        let path = self.0.path().join("keys.yaml");
        std::fs::write(&path, file.to_string()).map(|()| path).unwrap()
    }

    /// Starts a server for `work`, or tells why it does not start.
    async fn run(&self, resource: &str, providers: &[&str], work: impl AsyncFnOnce(&Api)) -> Result<(), String> {
        let encryption = Encryption::from_file(&self.configure(resource, providers), true).unwrap();
        let store = Store::open(self.0.path().join("data")).unwrap();
        let started = ApiServer::start(store.clone(), Config { encryption, ..config() }).await;
        if let Ok(server) = &started {
            work(&Api::of(server.clone())).await;
        }
        store.close().await;
        started.map(drop).map_err(|error| error.to_string())
    }

    fn holds(&self, text: &str) -> bool {
        let files = std::fs::read_dir(self.0.path().join("data")).unwrap().map(|entry| entry.unwrap().path());
        files.into_iter().any(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(text))
    }
}

async fn create(api: &Api) {
    api.create("cm", with(named("a"), json!({"data": {"k": "sesame"}}))).await;
}

/// Tells whether a write that changes nothing was stored.
async fn rewrite(api: &Api) -> bool {
    let before = api.get("cm/a").await;
    assert_eq!(before["data"]["k"], "sesame");
    version(&api.expect(200, "PUT cm/a", before.clone()).await) > version(&before)
}

#[tokio::test]
async fn a_rewrite_moves_an_object_to_the_first_key_and_a_missing_key_is_named() {
    let (folder, maps) = (Folder(TempDir::new().unwrap()), "configmaps");
    folder.run(maps, &["aescbc:a"], create).await.unwrap();
    let mut old = "aescbc:a";
    for new in ["aesgcm:b", "secretbox:c", "aescbc:d"] {
        let error = folder.run(maps, &[new, "identity"], async |_| {}).await.unwrap_err();
        let (provider, name) = old.split_once(':').unwrap();
        assert!(
            error.contains("/registry/configmaps/") && error.contains(&format!("{provider} key {name:?}")),
            "{error}"
        );
        folder.run(maps, &[new, old], async |api| assert!(rewrite(api).await && !rewrite(api).await)).await.unwrap();
        assert!(folder.holds(&format!("k8s:enc:{}:", new.replace(':', ":v1:"))) && !folder.holds("sesame"));
        folder.run(maps, &[old, new], async |api| drop(api.get("cm/a").await)).await.unwrap();
        old = new;
        // The server's own ConfigMaps move too.
        folder.run(maps, &[new, "aescbc:a", "aesgcm:b", "secretbox:c"], rewrite_all).await.unwrap();
    }
    let error = folder.run(maps, &["aescbc:d!"], async |_| {}).await.unwrap_err();
    assert!(error.contains(r#"the aescbc key "d" does not open it"#), "{error}");

    folder.run(maps, &["identity", old], rewrite_all).await.unwrap();
    assert!(folder.holds("sesame"));
    assert!(folder.run(maps, &[old], async |_| {}).await.unwrap_err().contains("no identity provider"));
}

async fn rewrite_all(api: &Api) {
    for map in api.get("/api/v1/configmaps").await["items"].as_array().unwrap() {
        let path = format!("MERGE ns/{}/configmaps/{}", map["metadata"]["namespace"].as_str().unwrap(), name(map));
        api.expect(200, &path, json!({})).await;
    }
}

#[tokio::test]
async fn custom_objects_are_encrypted_and_their_missing_key_stops_the_start() {
    let (folder, all) = (Folder(TempDir::new().unwrap()), "*.example.com");
    let define = async |api: &Api| {
        let versions = json!([version_of("v1", true, json!({"word": {"type": "string"}}))]);
        api.create(DEFINITIONS, definition("widgets", "Widget", versions)).await;
        api.create(&widgets("v1", ""), widget("v1", "a", json!({"word": "sesame"}))).await;
    };
    folder.run(all, &["aesgcm:a"], define).await.unwrap();
    assert!(!folder.holds("sesame"));
    assert!(folder.run(all, &["aesgcm:b"], async |_| {}).await.unwrap_err().contains(r#"aesgcm key "a""#));
    let read = async |api: &Api| assert_eq!(api.get(&widgets("v1", "/a")).await["spec"]["word"], "sesame");
    folder.run(all, &["aesgcm:a"], read).await.unwrap();
}

#[tokio::test]
async fn a_key_is_rotated_without_a_restart() {
    let (folder, maps) = (Folder(TempDir::new().unwrap()), "configmaps");
    let rotate = async |api: &Api| {
        create(api).await;
        folder.configure(maps, &["aesgcm:b", "aesgcm:a"]);
        while !rewrite(api).await {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        rewrite_all(api).await;
    };
    folder.run(maps, &["aesgcm:a"], rotate).await.unwrap();
    folder.run(maps, &["aesgcm:b"], async |api| assert!(!rewrite(api).await)).await.unwrap();
}
