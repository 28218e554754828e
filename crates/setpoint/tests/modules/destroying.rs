//! A destroy that does not succeed at once.

use serde_json::json;
use testbed::eventually;

use crate::site::{Site, assert_has, change_spec, message, until_reason};

const GUARDED: &str = r#"
resource "terraform_data" "it" {
  provisioner "local-exec" {
    when    = destroy
    command = "test $TOKEN = valid-token || { touch /tmp/waiting; sleep 1d; }"
  }
}"#;
const MODULE: &str = "module/it";

#[test]
#[ignore = "needs root and tofu"]
fn an_interrupted_destroy_holds_the_module_and_takes_new_credentials_without_git() {
    let mut site = Site::new();
    let git_server = site.take_server();
    site.commit(&[("main.tf", GUARDED)]);
    let cluster = site.up();
    let limits = json!({"limits": [{"type": "Container", "max": {"memory": "512Mi"}}]});
    let range = json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "small"}, "spec": limits});
    cluster.apply(&range).unwrap();
    cluster.kubectl("create secret generic old --from-literal=TOKEN=expired-token").unwrap();
    cluster.kubectl("create secret generic new --from-literal=TOKEN=valid-token").unwrap();
    let from = |secret: &str| json!({"destroyOnDeletion": true, "envFrom": [{"secretRef": {"name": secret}}]});
    cluster.apply(&site.module("it", "", from("old"))).unwrap();
    until_reason(&cluster, MODULE, "Applied");

    drop(git_server);
    cluster.kubectl("delete module it --wait=false").unwrap();
    eventually("the destroy", || cluster.sh("job/it-tofu", "test -e /tmp/waiting")).unwrap();
    // The pod's first process passes this on, as it does a node's request to stop.
    let _ = cluster.sh("job/it-tofu", "kill -TERM 1");
    let failed = until_reason(&cluster, MODULE, "DestroyFailed");
    assert_has(message(&failed), "Error: execution halted");
    assert_has(message(&failed), "set spec.destroyOnDeletion to false");

    change_spec(&cluster, MODULE, from("new"));
    // If the next try has begun meanwhile, it hangs as the first did.
    eventually("the Module to go", || {
        let _ = cluster.sh("job/it-tofu", "test -e /tmp/waiting && kill -TERM 1");
        Ok(cluster.kubectl("get modules --output=name")?.is_empty().then_some(()).ok_or("it is there")?)
    })
    .unwrap();
    assert_eq!(cluster.kubectl("get secret tfstate-default-it-tofu --ignore-not-found").unwrap(), "");
}
