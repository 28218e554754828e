//! `setpoint envtest`, driven as controller-runtime's envtest drives the programs in that folder.

mod folder;
mod install;
mod plane;
mod tiny_ca;

use std::process::Command;

use install::Hooks;
use plane::{Plane, etcd_is_healthy};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{Api, CONFIG_MAPS, DEPLOYMENTS, PODS, WIDGETS, deployment, widget, widget_definition};
use crate::process::{Process, eventually};

const ACCOUNTS: &str = "/api/v1/namespaces/default/serviceaccounts";

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

async fn wait_until_gone(api: &Api, path: &str) {
    eventually(path, async || (api.status(path).await == Some(404)).then_some(())).await;
}

#[tokio::test]
async fn the_launch_sequence_runs_from_start_to_stop() {
    let (plane, hooks) = (Plane::new().await, Hooks::start().await);
    let etcd = plane.etcd().await;
    let server = plane.apiserver(&etcd, |command| command).await;
    let admin = plane.admin(&server).await;
    assert_eq!(admin.status("/api/v1/namespaces/default").await, Some(200));

    let mut definition = widget_definition();
    let mut second = definition["spec"]["versions"][0].clone();
    (second["name"], second["storage"]) = ("v2".into(), false.into());
    definition["spec"]["versions"].as_array_mut().unwrap().push(second);
    let webhook =
        json!({"conversionReviewVersions": ["v1", "v1beta1"], "clientConfig": hooks.client_config("convert")});
    definition["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    let definition_path = install::definition(&admin, &definition).await;
    admin.create(WIDGETS, widget(json!({"size": 1}))).await;
    let converted = admin.get(&format!("{}/one", WIDGETS.replace("v1", "v2"))).await;
    assert_eq!(converted["spec"], json!({"size": 1, "isConverted": true}));

    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let hook = json!({
            "name": "gadgets.example.com",
            "clientConfig": hooks.client_config("/check-example-com-v1-gadget"),
            "rules": [{"apiGroups": ["example.com"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["gadgets"]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        });
        let mut configuration = named("operator");
        (configuration["apiVersion"], configuration["kind"]) = ("admissionregistration.k8s.io/v1".into(), kind.into());
        configuration["webhooks"] = json!([hook]);
        // The second time is an update.
        for _ in 0..2 {
            let path = install::ensure(&admin, configuration.clone()).await;
            assert_eq!(admin.get(&path).await["webhooks"][0]["clientConfig"], hook["clientConfig"]);
        }
    }

    admin.send(Method::DELETE, &definition_path, None).await.unwrap();
    wait_until_gone(&admin, &definition_path).await;
    assert_eq!(server.process.stderr(), "");
    assert_eq!(etcd.process.stderr(), "");
    server.stop().await;
    etcd.stop().await;
    assert!(!plane.home.path(".local").exists(), "it made a data folder");
}

#[tokio::test]
async fn the_default_flags_take_effect_and_no_controller_runs() {
    let plane = Plane::new().await;
    let etcd = plane.etcd().await;
    // The second flag is what `APIServerDefaultArgs` adds.
    let server = plane.apiserver(&etcd, |it| it.env("SETPOINT_ENVTEST_ROLES", "").arg("--insecure-port=0")).await;
    let admin = plane.admin(&server).await;

    let mut pod = named("one");
    pod["spec"] = json!({"containers": [{"name": "main", "image": "a", "securityContext": {"privileged": true}}]});
    let spec = admin.create(PODS, pod).await["spec"].take();
    assert!(spec["serviceAccountName"].is_null() && spec["volumes"].is_null() && spec["priority"] == 0, "{spec}");
    let mut service = named("web");
    service["spec"] = json!({"ports": [{"port": 80}]});
    let service = admin.create("/api/v1/namespaces/default/services", service).await;
    assert!(service["spec"]["clusterIP"].as_str().unwrap().starts_with("10.0.0."), "{service}");

    let ann = plane.add_user(&server, "ann", "readers").await;
    assert_eq!(ann.status(PODS).await, Some(403));
    let rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/default";
    let (mut role, mut binding) = (named("read"), named("read"));
    role["rules"] = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]);
    binding["roleRef"] = json!({"kind": "Role", "name": "read"});
    binding["subjects"] = json!([{"kind": "Group", "name": "readers"}]);
    admin.create(&format!("{rbac}/roles"), role).await;
    admin.create(&format!("{rbac}/rolebindings"), binding).await;
    assert_eq!(ann.status(PODS).await, Some(200));
    assert_eq!(admin.column(ACCOUNTS, "/metadata/name").await, [""; 0]);
}

#[tokio::test]
async fn one_variable_adds_the_garbage_collector_and_namespace_deletion() {
    let plane = Plane::new().await;
    let etcd = plane.etcd().await;
    let server = plane.apiserver(&etcd, |command| command.env("SETPOINT_ENVTEST_ROLES", "controllers")).await;
    let admin = plane.admin(&server).await;
    install::definition(&admin, &widget_definition()).await;
    let (owner, mut owned) = (admin.create(WIDGETS, widget(json!({}))).await, named("owned"));
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "example.com/v1", "kind": "Widget", "name": "one", "uid": owner["metadata"]["uid"]}]);
    admin.create(CONFIG_MAPS, owned).await;
    admin.send(Method::DELETE, &format!("{WIDGETS}/one"), None).await.unwrap();
    wait_until_gone(&admin, &format!("{CONFIG_MAPS}/owned")).await;

    admin.create("/api/v1/namespaces", named("team")).await;
    admin.create(&WIDGETS.replace("default", "team"), widget(json!({}))).await;
    admin.send(Method::DELETE, "/api/v1/namespaces/team", None).await.unwrap();
    wait_until_gone(&admin, "/api/v1/namespaces/team").await;
    admin.wait_for_items("/apis/example.com/v1/widgets", 0).await;
    assert_eq!(admin.column("/api/v1/nodes", "/metadata/name").await, [""; 0]);
}

#[tokio::test]
async fn with_all_roles_a_deployment_becomes_available() {
    let plane = Plane::new().await;
    let etcd = plane.etcd().await;
    let server = plane.apiserver(&etcd, |command| command.env("SETPOINT_ENVTEST_ROLES", "all")).await;
    let admin = plane.admin(&server).await;
    admin.create(DEPLOYMENTS, deployment("web", 2)).await;
    admin.wait_for_rollout("web").await;
    server.stop().await;
}

#[tokio::test]
async fn a_server_that_would_expect_the_objects_of_another_is_refused() {
    let plane = Plane::new().await;
    let refusal = async |etcd, flags: &[&str]| {
        let message = Process::spawn(plane.apiserver_command(0, etcd).args(flags)).refusal().await;
        assert!(message.contains("--etcd-servers") && message.contains("another API server"), "{message}");
    };
    let etcd = plane.etcd().await;
    // A start that fails leaves the etcd fit for the next try.
    let taken = Process::spawn(&mut plane.apiserver_command(etcd.port, etcd.port)).refusal().await;
    assert!(taken.contains("is in use"), "{taken}");
    let server = plane.apiserver(&etcd, |command| command).await;
    refusal(etcd.port, &[]).await;
    server.stop().await;
    refusal(etcd.port, &["--data-dir=kept"]).await;
    etcd.stop().await;
    let etcd = plane.etcd().await;
    refusal(etcd.port, &[]).await;

    // envtest removes the folders that it made itself, so its own restart is a new cluster.
    etcd.stop().await;
    std::fs::remove_dir_all(plane.home.path("etcd")).unwrap();
    plane.apiserver(&plane.etcd().await, |command| command).await;
}

#[tokio::test]
async fn with_a_data_folder_a_restart_finds_its_objects() {
    let plane = Plane::new().await;
    let etcd = plane.etcd().await;
    let server = plane.apiserver(&etcd, |command| command.arg("--data-dir=kept")).await;
    plane.admin(&server).await.create(CONFIG_MAPS, named("old")).await;
    server.stop().await;
    let server = plane.apiserver(&etcd, |command| command.arg("--data-dir=kept")).await;
    assert_eq!(plane.admin(&server).await.column(CONFIG_MAPS, "/metadata/name").await, ["old"]);
}

#[tokio::test]
async fn what_cannot_work_is_refused_by_name() {
    let plane = Plane::new().await;
    let etcd = plane.etcd().await;
    let other = plane.apiserver(&etcd, |command| command).await;
    let cases = [
        (other.port, "--v=0", "--etcd-servers"),
        (etcd.port, "--insecure-port=8080", "--insecure-port=8080"),
        (etcd.port, "--authorization-mode=ABAC", "ABAC"),
        (etcd.port, "--enable-admission-plugins=ServiceAccount", "ServiceAccount is both"),
        (etcd.port, "--roles=kubelet", "kubelet"),
    ];
    for (etcd, flag, expected) in cases {
        let message = Process::spawn(plane.apiserver_command(0, etcd).arg(flag)).refusal().await;
        assert!(message.contains(expected), "{message}");
    }
    let message = Process::spawn(plane.command("kube-apiserver").arg("--secure-port=0")).refusal().await;
    assert!(message.contains("--cert-dir"), "{message}");
    plane.home.write("etcd/member/snap/db", "");
    assert!(Process::spawn(&mut plane.etcd_command(0)).refusal().await.contains("a real etcd"));
}

#[tokio::test]
async fn both_programs_exit_when_their_parent_is_killed() {
    /// Ends what a failed test would leave behind.
    struct Group(Pid);
    impl Drop for Group {
        fn drop(&mut self) {
            if std::thread::panicking() {
                let _ = kill_process_group(self.0, Signal::KILL);
            }
        }
    }

    let plane = Plane::new().await;
    let under_shell = |child: Command| {
        let mut shell = plane.home.command("/bin/sh");
        shell.args(["-c", r#""$@" & wait"#, "sh"]).arg(child.get_program()).args(child.get_args());
        shell
    };
    let mut etcd = plane::start(|port| under_shell(plane.etcd_command(port)), async |port| etcd_is_healthy(port)).await;
    let command = |port| under_shell(plane.apiserver_command(port, etcd.port));
    let mut server = plane::start(command, async |port| plane.is_healthy(port).await).await;
    let _groups = [&etcd, &server].map(|it| Group(Pid::from_raw(it.process.id().cast_signed()).unwrap()));

    server.process.stop(Signal::KILL).await;
    eventually("the API server to exit", async || (!plane.is_healthy(server.port).await).then_some(())).await;
    assert!(etcd_is_healthy(etcd.port));
    etcd.process.stop(Signal::KILL).await;
    eventually("etcd to exit", async || (!etcd_is_healthy(etcd.port)).then_some(())).await;
}
