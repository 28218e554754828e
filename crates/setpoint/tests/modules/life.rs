//! A Module from its creation to its destruction.

use serde_json::{Value, json};
use testbed::eventually;

use crate::site::{PROVIDERS, Site, allow_config_maps, change_spec, until_reason};

const ROOT: &str = r#"
variable "settings" { type = object({ note = string, ports = list(number) }) }
variable "password" { type = string }
module "map" {
  source = "../../modules/map"
  note   = var.settings.note
}
output "ports" { value = var.settings.ports }
output "login" {
  value     = "admin:${var.password}"
  sensitive = true
}"#;
const MAP: &str = r#"
variable "note" { type = string }
resource "kubernetes_config_map_v1" "it" {
  metadata { name = "made" }
  data = { note = var.note }
}"#;
const OWN_BACKEND: &str = "terraform {\n  backend \"local\" {}\n}";
const NOTE: &str = r#"${file("/inputs/hidden")} $(id) `id` %{ if true }"#;
const FOLDER: &str = "live/it's $HOME";

#[test]
#[ignore = "needs root and tofu"]
fn a_module_is_applied_restored_and_destroyed() {
    let mut site = Site::new();
    let git_server = site.take_server();
    let [main, backend] = ["main.tf", "zz_override.tf"].map(|name| format!("{FOLDER}/{name}"));
    let shared = [("modules/map/main.tf", MAP), ("modules/map/providers.tf", PROVIDERS)];
    let commit = site.commit(&[[(&*main, ROOT), (&*backend, OWN_BACKEND)], shared].concat());
    let cluster = site.up();
    allow_config_maps(&cluster);
    cluster.kubectl("label namespace default pod-security.kubernetes.io/enforce=restricted").unwrap();
    cluster.kubectl("create quota room --hard=requests.cpu=1,limits.memory=1Gi,count/jobs.batch=1").unwrap();
    cluster.kubectl("create secret generic login --from-literal=word=first-word").unwrap();
    let spec = json!({
        "interval": "2s",
        "destroyOnDeletion": true,
        "resources": {"requests": {"cpu": 1}, "limits": {"memory": "1Gi"}},
        "variables": {"settings": {"note": NOTE, "ports": [80, 443]}},
        "variablesFrom": [{"name": "password", "secretKeyRef": {"name": "login", "key": "word"}}],
    });
    cluster.apply(&site.module("db-1", FOLDER, spec)).unwrap();

    let applied = until_reason(&cluster, "module/db-1", "Applied");
    let status = &applied["status"];
    assert_eq!((&status["appliedRevision"], &status["outputs"]), (&json!(commit), &json!({"ports": [80, 443]})));
    assert_eq!(cluster.get("configmap/made").unwrap()["data"]["note"], NOTE);
    cluster.get("secret/tfstate-default-db-1-tofu").unwrap();
    let outputs = format!("secret/{}", status["outputsSecret"].as_str().unwrap());
    let login = || cluster.kubectl_with(&["get", &outputs, "--output=go-template={{.data.login | base64decode}}"]);
    assert_eq!(login().unwrap(), "admin:first-word");
    assert!(!cluster.kubectl("get modules,jobs,pods,events --output=json").unwrap().contains("first-word"));

    // By the time of a third Job, the second has planned and found nothing.
    let mut job = Value::Null;
    for _ in 0..3 {
        job = cluster.until("job/db-1-tofu", |it| it["metadata"]["uid"] != job["metadata"]["uid"]).unwrap();
    }
    assert_eq!(cluster.get("module/db-1").unwrap(), applied);

    cluster.kubectl(r#"patch configmap made --patch={"data":{"note":"meddled"}}"#).unwrap();
    cluster.until("configmap/made", |map| map["data"]["note"] == NOTE).unwrap();
    cluster.until("events --field-selector=reason=DriftCorrected", |it| it["items"][0].is_object()).unwrap();

    cluster.kubectl(r#"patch secret login --patch={"stringData":{"word":"second-word"}}"#).unwrap();
    eventually("the new output", || Ok(login()?.strip_suffix("second-word").map(drop).ok_or("the old one")?)).unwrap();
    change_spec(&cluster, "module/db-1", json!({"interval": "1h"}));
    until_reason(&cluster, "module/db-1", "Applied");

    drop(git_server);
    cluster.kubectl("delete secret login").unwrap();
    cluster.kubectl("delete module db-1 --cascade=foreground --wait=false").unwrap();
    cluster.until("modules", |all| all["items"] == json!([])).unwrap();
    assert_eq!(cluster.kubectl("get configmap made --ignore-not-found").unwrap(), "");
    cluster.until("secrets,leases,jobs,pods", |all| all["items"] == json!([])).unwrap();
}
