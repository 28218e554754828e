//! `backup`, `restore`, `doctor` and `migrate`, on a data folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use crate::api::{Api, CONFIG_MAPS, SECRETS, WIDGETS, widget, widget_definition};
use crate::process::Home;

pub(crate) const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Whether a watch from `version` is told to list again.
pub(crate) async fn is_too_old(api: &Api, version: &serde_json::Value) -> bool {
    let path = format!("{CONFIG_MAPS}?watch=1&timeoutSeconds=1&resourceVersion={}", version.as_str().unwrap());
    api.get(&path).await["object"]["code"] == 410
}

#[tokio::test]
async fn a_backup_of_a_running_cluster_restores_its_objects_and_keys_and_outdates_old_clients() {
    let home = Home::new();
    let (mut process, api) = home.up("--service-cluster-ip-range=10.7.0.0/24").await;
    let secret = api.create(SECRETS, json!({"metadata": {"name": "key"}, "stringData": {"a": "sesame"}})).await;
    for _ in ["a new file", "over the first"] {
        home.run("backup saved --data-dir=data").await;
    }
    let later = api.create(CONFIG_MAPS, json!({"metadata": {"name": "later"}})).await;
    assert_eq!(fs::metadata(home.path("saved")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!String::from_utf8_lossy(&fs::read(home.path("saved")).unwrap()).contains("c2VzYW1l"));
    assert!(home.spawn("restore saved --data-dir=data --force").refusal().await.contains("in use"));
    let port = process.port().await;
    process.stop(Signal::KILL).await;

    assert!(home.spawn("restore saved --data-dir=data").refusal().await.contains("already holds a cluster"));
    let said = home.run("restore saved --data-dir=data --force").await;
    assert!(said.contains("--service-cluster-ip-range=10.7.0.0/24"), "{said}");
    let aside = said.split("held is in ").nth(1).unwrap().split(".\n").next().unwrap();
    assert!(home.path(aside).join("store.db").exists());
    let _process = home.up(&format!("--service-cluster-ip-range=10.7.0.0/24 --secure-port={port}")).await;
    // With the client of before.
    let restored = api.get(&format!("{SECRETS}/key")).await;
    assert_eq!([&restored["data"], &restored["metadata"]["uid"]], [&secret["data"], &secret["metadata"]["uid"]]);
    assert_eq!(api.status(&format!("{CONFIG_MAPS}/later")).await, Some(404));
    assert!(is_too_old(&api, &later["metadata"]["resourceVersion"]).await);
}

#[tokio::test]
async fn a_damaged_backup_is_refused_before_anything_is_touched_and_no_other_file_is_overwritten() {
    let home = Home::new();
    assert!(home.spawn("backup saved --data-dir=data").refusal().await.contains("there is no cluster"));
    home.up("").await.0.stop(Signal::TERM).await;
    home.write("thesis", "mine");
    assert!(home.spawn("backup thesis --data-dir=data").refusal().await.contains("is no backup"));
    home.run("backup saved --data-dir=data").await;
    let whole = fs::read(home.path("saved")).unwrap();
    let flipped = [&whole[..whole.len() - 99], &[!whole[whole.len() - 99]], &whole[whole.len() - 98..]].concat();
    for (content, why) in
        [(&flipped[..], "checksum"), (&whole[..whole.len() / 2], "cut short"), (b"mine", "not a backup")]
    {
        home.write("copy", content);
        assert!(home.spawn("restore copy --data-dir=new").refusal().await.contains(why), "{why}");
    }
    assert!(!home.path("new").exists() && fs::read(home.path("thesis")).unwrap() == b"mine");
}

#[tokio::test]
async fn the_doctor_passes_a_sound_cluster_and_a_start_agrees_with_it_on_a_database_that_is_damaged_or_gone() {
    let home = Home::new();
    assert!(home.spawn("doctor --data-dir=data").refusal().await.contains("there is no server or node"));
    let (mut process, _) = home.up("").await;
    let said = home.run("doctor --data-dir=data").await;
    assert!(["database is whole", "ca.crt is valid", "is ready"].iter().all(|line| said.contains(line)), "{said}");
    process.stop(Signal::TERM).await;

    let mut database = fs::read(home.path("data/store.db")).unwrap();
    database[4096..20_000].fill(0xa5);
    home.write("data/store.db", database);
    for why in ["is damaged", "store.db is missing"] {
        let mut doctor = home.spawn("doctor --data-dir=data");
        assert!(!doctor.exit().await.success());
        assert!([why, "cannot reach the server"].iter().all(|line| doctor.stdout().contains(line)), "{why}");
        assert!(home.spawn_up("").refusal().await.contains(why));
        let _ = fs::remove_file(home.path("data/store.db"));
    }
}

#[tokio::test]
async fn a_migration_finishes_a_change_of_version_and_one_of_key() {
    let (home, definition) = (Home::new(), format!("{DEFINITIONS}/widgets.example.com"));
    let (mut process, api) = home.up("").await;
    api.create(SECRETS, json!({"metadata": {"name": "key"}, "stringData": {"a": "b"}})).await;
    let first = api.create(DEFINITIONS, widget_definition()).await["spec"]["versions"][0].take();
    api.create(WIDGETS, widget(json!({"size": 1}))).await;
    let (mut old, mut new) = (first.clone(), first);
    (old["storage"], new["name"]) = (json!(false), json!("v2"));
    api.merge(&definition, json!({"spec": {"versions": [old, new]}})).await;
    assert_eq!(api.get(&definition).await["status"]["storedVersions"], json!(["v1", "v2"]));
    for count in ["1 of 1 object", "0 of 1 object"] {
        assert!(home.run("migrate Widget --data-dir=data").await.contains(count), "{count}");
    }
    api.merge(&definition, json!({"spec": {"versions": [new]}})).await;
    assert_eq!(api.get(&format!("{}/one", WIDGETS.replace("v1", "v2"))).await["spec"]["size"], 1);
    let definitions = format!("of {} objects", api.column(DEFINITIONS, "/metadata/name").await.len());
    assert!(home.run("migrate crd --data-dir=data").await.contains(&definitions), "a short name");
    assert!(home.spawn("migrate gadgets --data-dir=data").refusal().await.contains("no resource \"gadgets\""));
    process.stop(Signal::TERM).await;

    let own = fs::read_to_string(home.path("data/encryption.yaml")).unwrap();
    home.write("keys.yaml", own.replace("name: setpoint-", "name: mine-"));
    let (mut process, _) = home.up("--encryption-provider-config=keys.yaml").await;
    assert!(home.run("migrate secrets --data-dir=data").await.contains("1 of 1 object"));
    process.stop(Signal::TERM).await;
    fs::remove_file(home.path("data/encryption.yaml")).unwrap();
    // The backup has the file that the flag named, and needs no flag for it.
    home.run("backup saved --data-dir=data").await;
    home.run("restore saved --data-dir=copy").await;
    assert_eq!(home.up("--data-dir=copy").await.1.get(&format!("{SECRETS}/key")).await["data"]["a"], "Yg==");
}

#[tokio::test]
async fn a_migration_keeps_the_fields_that_only_the_storage_version_has() {
    let (home, mut definition) = (Home::new(), widget_definition());
    let (_process, api) = home.up("--runtime=none").await;
    let mut storage = definition["spec"]["versions"][0].clone();
    storage["name"] = json!("v2beta1");
    let bare =
        json!({"name": "v1", "served": true, "storage": false, "schema": {"openAPIV3Schema": {"type": "object"}}});
    definition["spec"]["versions"] = json!([bare, storage]);
    api.create(DEFINITIONS, definition).await;
    let (path, mut object) = (WIDGETS.replace("v1", "v2beta1"), widget(json!({"size": 1})));
    object["apiVersion"] = json!("example.com/v2beta1");
    let made = api.create(&path, object).await;
    home.run("migrate widgets --data-dir=data").await;
    assert_eq!(api.get(&format!("{path}/one")).await, made);
}

#[tokio::test]
async fn no_backup_lacks_the_key_of_its_secrets_even_after_a_start_that_forgot_the_flag() {
    let home = Home::new();
    home.write("keys.yaml", setpoint_apiserver::Encryption::new_own_file().unwrap());
    let (mut process, api) = home.up("--runtime=none --encryption-provider-config=keys.yaml").await;
    api.create(SECRETS, json!({"metadata": {"name": "key"}, "stringData": {"a": "b"}})).await;
    process.stop(Signal::TERM).await;
    assert!(home.spawn_up("--runtime=none").refusal().await.contains("is encrypted with"));
    assert!(home.run("backup saved --data-dir=data").await.contains("encryption-provider-config.yaml"));

    let good = fs::read(home.path("saved")).unwrap();
    home.write("keys.yaml", setpoint_apiserver::Encryption::new_own_file().unwrap());
    fs::remove_file(home.path("data/sa.key")).unwrap();
    assert!(home.spawn("backup saved --data-dir=data").refusal().await.contains("is encrypted with"));
    assert_eq!(fs::read(home.path("saved")).unwrap(), good);
    let mut doctor = home.spawn("doctor --data-dir=data");
    assert!(!doctor.exit().await.success());
    assert!(["is encrypted with", "sa.key is missing"].iter().all(|line| doctor.stdout().contains(line)));
}

#[tokio::test]
async fn the_doctor_leaves_the_log_of_an_emptied_database() {
    let home = Home::new();
    home.up("--runtime=none").await.0.stop(Signal::KILL).await;
    home.write("data/store.db", "");
    let log = fs::read(home.path("data/store.db-wal")).unwrap();
    assert!(!home.spawn("doctor --data-dir=data").exit().await.success());
    assert!(!log.is_empty() && fs::read(home.path("data/store.db-wal")).unwrap() == log);
}
