//! Data that a release has stored opens whole in every later one. The files in `fixtures` are never changed.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::api::{CONFIG_MAPS, SECRETS, WIDGETS};
use crate::process::Home;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

async fn assert_whole(home: &Home) {
    let (_process, api) = home.up("--runtime=none").await;
    assert_eq!(api.get(&format!("{CONFIG_MAPS}/note")).await["data"], json!({"text": "Grüße <&>"}));
    assert_eq!(api.get(&format!("{SECRETS}/key")).await["data"], json!({"word": "c2VzYW1l"}));
    assert_eq!(api.get(&format!("{WIDGETS}/one")).await["spec"], json!({"size": 9_007_199_254_740_993_u64}));
    let service = |name: &str| {
        let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]});
        json!({"metadata": {"name": name}, "spec": spec})
    };
    let services = "/api/v1/namespaces/default/services";
    assert_eq!(api.get(&format!("{services}/web")).await["spec"]["clusterIP"], "10.96.0.80");
    let clash = api.send(setpoint_reconcile::Method::POST, services, Some(&service("other"))).await;
    assert_eq!(clash.unwrap_err().code(), Some(422));
    assert_eq!(fs::read(home.path("data/ca.key")).unwrap(), fs::read(Path::new(FIXTURE).join("data/ca.key")).unwrap());
}

#[tokio::test]
async fn a_data_folder_of_the_first_format_opens() {
    let home = Home::new();
    for file in fs::read_dir(Path::new(FIXTURE).join("data")).unwrap().map(Result::unwrap) {
        home.write(&format!("data/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    assert_whole(&home).await;
}

#[tokio::test]
async fn a_backup_of_the_first_format_restores() {
    let home = Home::new();
    home.write("saved", fs::read(Path::new(FIXTURE).join("backup")).unwrap());
    home.run("restore saved --data-dir=data").await;
    assert_whole(&home).await;
}
