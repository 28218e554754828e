//! Plans that wait for a person.

use serde_json::{Value, json};

use crate::site::{PROVIDERS, Site, allow_config_maps, assert_has, change_spec, message, until_reason, why};

const COPY: &str = r#"
data "kubernetes_config_map_v1" "original" {
  metadata { name = "original" }
}
resource "kubernetes_config_map_v1" "copy" {
  metadata { name = "copy" }
  data = data.kubernetes_config_map_v1.original.data
}"#;
const MODULE: &str = "module/copy";

#[test]
#[ignore = "needs root and tofu"]
fn only_the_approved_plan_is_applied_and_a_deletion_leaves_it() {
    let site = Site::new();
    site.commit(&[("main.tf", COPY), ("providers.tf", PROVIDERS)]);
    let cluster = site.up();
    allow_config_maps(&cluster);
    cluster.kubectl("create configmap original --from-literal=size=small").unwrap();
    cluster.apply(&site.module("copy", "", json!({"requireApproval": true, "drift": "Report"}))).unwrap();
    let approve = |it: &Value| change_spec(&cluster, MODULE, json!({"approvedPlan": it["status"]["plan"]["id"]}));

    let first = until_reason(&cluster, MODULE, "WaitingForApproval");
    let plan = &first["status"]["plan"];
    assert_eq!(plan["summary"], "1 to add, 0 to change, 0 to destroy");
    assert_eq!(plan["changes"], json!(["kubernetes_config_map_v1.copy will be created"]));
    assert_has(&cluster.kubectl("logs job/copy-tofu").unwrap(), r#""size" = "small""#);
    assert_has(&why(&cluster, MODULE), plan["id"].as_str().unwrap());

    // The commit and the variables are the same, and the changes are not.
    cluster.kubectl(r#"patch configmap original --patch={"data":{"size":"large"}}"#).unwrap();
    approve(&first);
    let second = cluster.until(MODULE, |it| it["status"]["plan"]["id"] != plan["id"]).unwrap();
    assert_has(message(&second), "set spec.approvedPlan");
    assert_eq!(cluster.kubectl("get configmap copy --ignore-not-found").unwrap(), "");
    approve(&second);
    until_reason(&cluster, MODULE, "Applied");
    assert_eq!(cluster.get("configmap/copy").unwrap()["data"]["size"], "large");

    cluster.kubectl(r#"patch configmap copy --patch={"data":{"size":"meddled"}}"#).unwrap();
    cluster.kubectl("delete job copy-tofu").unwrap();
    assert_has(message(&until_reason(&cluster, MODULE, "Drifted")), "copy will be updated in-place");

    assert_eq!(cluster.get(MODULE).unwrap()["metadata"]["finalizers"], Value::Null);
    cluster.kubectl("delete module copy").unwrap();
    cluster.until("jobs,pods", |all| all["items"] == json!([])).unwrap();
    cluster.until("secrets", |all| all["items"].as_array().unwrap().len() == 1).unwrap();
    cluster.get("secret/tfstate-default-copy-tofu").unwrap();
    assert_eq!(cluster.get("configmap/copy").unwrap()["data"]["size"], "meddled");
}
