//! Missing rights, failures, and processes that are killed.

use serde_json::{Value, json};
use testbed::{Cluster, eventually};

use crate::site::{SETPOINT, Site, assert_has, change_spec, message, until_reason, why};

/// Its apply goes on until the test lets it end.
const GATED: &str = r#"
variable "round" { type = number }
resource "terraform_data" "gate" {
  triggers_replace = var.round
  provisioner "local-exec" {
    command = "touch /tmp/waiting; until [ -e /tmp/go ]; do sleep 0.1; done"
  }
}
output "round" { value = var.round }"#;
const FAILING: &str = r#"
resource "terraform_data" "login" {
  provisioner "local-exec" { command = "echo the token $TOKEN has expired; false" }
}"#;
const MODULE: &str = "module/it";

/// Waits until an apply is at the gate, and returns its pod.
fn at_the_gate(cluster: &Cluster) -> String {
    let pod = eventually("an apply", || {
        let pod = cluster.kubectl("get pods --field-selector=status.phase=Running --output=name")?;
        cluster.sh(&pod, "test -e /tmp/waiting && test ! -e /tmp/go").map(|_| pod)
    });
    pod.unwrap()
}

fn open_the_gate(cluster: &Cluster, pod: &str) {
    // The container may end before the command's exit code is sent.
    let _ = cluster.sh(pod, "touch /tmp/go");
}

fn lock_holder(cluster: &Cluster) -> Value {
    cluster.get("lease/lock-tfstate-default-it-tofu").unwrap()["spec"]["holderIdentity"].take()
}

#[test]
#[ignore = "needs root and tofu"]
fn an_apply_outlasts_the_controller_and_a_killed_one_is_taken_up_again() {
    let site = Site::new();
    site.commit(&[("main.tf", GATED)]);
    let mut cluster = site.up();
    cluster.apply(&site.module("it", "", json!({"variables": {"round": 1}}))).unwrap();
    let first = at_the_gate(&cluster);
    change_spec(&cluster, MODULE, json!({"variables": {"round": 2}}));
    cluster.up.stop("KILL").unwrap();
    drop(cluster);
    let cluster = site.up_again();
    cluster.until(MODULE, |it| it["status"]["observedGeneration"] == 2).unwrap();
    assert_eq!(at_the_gate(&cluster), first);
    open_the_gate(&cluster, &first);
    cluster.until(MODULE, |it| it["status"]["outputs"]["round"] == 1).unwrap();

    let second = at_the_gate(&cluster);
    let _ = cluster.sh(&second, "kill -KILL $(pidof tofu)");
    assert_has(message(&until_reason(&cluster, MODULE, "ApplyFailed")), "137");

    // A deletion waits for the apply, which has got past the lock that the killed one left.
    let third = at_the_gate(&cluster);
    cluster.kubectl("delete module it --wait=false").unwrap();
    cluster.until(MODULE, |it| message(it).contains("once tofu has ended")).unwrap();
    assert!(lock_holder(&cluster).is_string());
    open_the_gate(&cluster, &third);
    cluster.until("modules,jobs,pods", |all| all["items"] == json!([])).unwrap();
    assert_eq!(lock_holder(&cluster), Value::Null);
}

#[test]
#[ignore = "needs root and tofu"]
fn a_standby_sees_the_leaders_apply_through_and_starts_the_next() {
    let site = Site::new();
    site.commit(&[("main.tf", GATED)]);
    let cluster = site.up_with(&["--controllers=*,-module-controller"]);
    let candidate = |role, words| {
        let command = [SETPOINT, "controllers", "--kubeconfig", Cluster::KUBECONFIG, "--controllers=module-controller"];
        // The Lease is too long to run out during the test.
        let flags = ["--use-service-account-credentials=true", "--leader-elect-lease-duration=1h"];
        let mut daemon = site.host.spawn(role, command.into_iter().chain(flags)).unwrap();
        daemon.says(words).unwrap();
        daemon
    };
    let mut leader = candidate("leader", "controllers are running");
    let mut standby = candidate("standby", "kube-system/kube-controller-manager, as ");
    cluster.apply(&site.module("it", "", json!({"variables": {"round": 1}}))).unwrap();
    let first = at_the_gate(&cluster);

    assert!(leader.stop("TERM").unwrap());
    standby.says("controllers are running").unwrap();
    change_spec(&cluster, MODULE, json!({"variables": {"round": 2}}));
    cluster.until(MODULE, |it| it["status"]["observedGeneration"] == 2).unwrap();
    assert_eq!(at_the_gate(&cluster), first);
    assert_has(&why(&cluster, MODULE), "its controller is still at work");
    open_the_gate(&cluster, &first);
    cluster.until(MODULE, |it| it["status"]["outputs"]["round"] == 1).unwrap();
    open_the_gate(&cluster, &at_the_gate(&cluster));
    assert_eq!(until_reason(&cluster, MODULE, "Applied")["status"]["outputs"]["round"], 2);
    assert_eq!(lock_holder(&cluster), Value::Null);
}

#[test]
#[ignore = "needs root and tofu"]
fn each_fault_is_named_without_a_secret() {
    let site = Site::new();
    site.commit(&[("main.tf", FAILING), ("docs/README", "")]);
    let cluster = site.up();
    let expect =
        |reason, words| assert_has(message(&until_reason(&cluster, "module/it --namespace=shop", reason)), words);
    let in_shop = |line: &str| cluster.kubectl(&format!("--namespace=shop {line}")).unwrap();
    let change = |spec: Value| in_shop(&format!("patch module it --type=merge --patch={}", json!({"spec": spec})));
    cluster.kubectl("create namespace shop").unwrap();
    let spec = json!({"envFrom": [{"secretRef": {"name": "cloud"}}], "destroyOnDeletion": true, "interval": "1s"});
    let mut module = site.module("it", "docs", spec);
    module["metadata"]["namespace"] = "shop".into();
    cluster.apply(&module).unwrap();
    expect("ServiceAccountMissing", "shop/tofu");

    in_shop("create secret generic cloud --from-literal=TOKEN=t0ps3cret");
    in_shop("create serviceaccount tofu");
    expect("InvalidInputs", r#"User "system:serviceaccount:shop:tofu" cannot get resource "secrets""#);
    in_shop("create role reader --resource=secrets --verb=get");
    in_shop("create rolebinding reader --role=reader --serviceaccount=shop:tofu");
    expect("SourceFailed", "is not a folder with a .tf");
    change(json!({"source": {"path": ""}, "image": "127.0.0.1:5000/missing:1"}));
    expect("JobRefused", r#"cannot create resource "secrets""#);
    in_shop("create rolebinding tofu --clusterrole=setpoint:module --serviceaccount=shop:tofu");
    eventually("the image in why", || {
        let answer = why(&cluster, "--namespace=shop module/it");
        if answer.contains("missing:1") { Ok(()) } else { Err(answer.into()) }
    })
    .unwrap();

    change(json!({"image": site.image}));
    expect("ApplyFailed", "the token *** has expired");
    let answer = why(&cluster, "--namespace=shop module/it");
    assert_has(&answer, "the token *** has expired");
    let all = answer + &in_shop("get modules,jobs,pods,events --output=json") + &in_shop("logs job/it-tofu");
    assert!(!all.contains("t0ps3cret"), "{all}");

    cluster.kubectl("delete namespace shop --wait=false").unwrap();
    expect("NamespaceDeleted", "set spec.destroyOnDeletion to false");
    change(json!({"destroyOnDeletion": false}));
    cluster.until("namespaces --field-selector=metadata.name=shop", |all| all["items"] == json!([])).unwrap();
}

#[test]
#[ignore = "needs root and tofu"]
fn neither_a_file_that_is_left_out_nor_a_lost_state_passes_for_an_empty_one() {
    let site = Site::new();
    let users = "locals { users = join(\"/\", [\".${\".\"}\", \"users\"]) }\n";
    let listing = format!("{users}output \"users\" {{ value = fileset(local.users, \"*\") }}");
    site.commit(&[("live/main.tf", &listing), ("users/ann", "admin")]);
    let cluster = site.up();
    cluster.apply(&site.module("it", "live", json!({}))).unwrap();
    assert_eq!(until_reason(&cluster, MODULE, "Applied")["status"]["outputs"]["users"], json!(["ann"]));
    site.commit(&[("live/read.tf", "output \"role\" { value = file(\"${local.users}/ann\") }")]);
    change_spec(&cluster, MODULE, json!({"interval": "1h"}));
    assert_has(message(&until_reason(&cluster, MODULE, "PlanFailed")), "permission denied");

    cluster.kubectl("delete secret tfstate-default-it-tofu").unwrap();
    change_spec(&cluster, MODULE, json!({"interval": "2h"}));
    assert_has(message(&until_reason(&cluster, MODULE, "JobRefused")), "which has the state, is gone");
}
