//! `history` and `undo`, on both stores.

use rustix::process::Signal;
use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{
    Api, CONFIG_MAPS, DEPLOYMENTS, PODS, SECRETS, WIDGETS, deployment, new_image, widget, widget_definition,
};
use crate::asking::{ask, ask_for_json};
use crate::backup::DEFINITIONS;
use crate::process::{Home, eventually};

async fn says(home: &Home, line: &str, code: i32, words: &[&str]) -> String {
    let (ended, said) = ask(home, line).await;
    assert!(ended == code && words.iter().all(|word| said.contains(word)), "{line}: {ended} {said}");
    said
}

async fn delete(api: &Api, path: &str) {
    api.send(Method::DELETE, path, None).await.unwrap();
    eventually(path, async || (api.status(path).await == Some(404)).then_some(())).await;
}

async fn changes_are_told_and_taken_back(flags: &str) {
    let (home, path) = (Home::new(), format!("{CONFIG_MAPS}/flags"));
    let (mut process, api) = home.up(flags).await;
    api.create(CONFIG_MAPS, json!({"metadata": {"name": "flags"}, "data": {"theme": "light"}})).await;
    api.merge(&format!("{path}?fieldManager=designer"), json!({"data": {"theme": "dark", "font": "big"}})).await;
    api.merge(&path, json!({"metadata": {"labels": {"a.b/c": "d"}}})).await;
    api.merge(&format!("{path}?dryRun=All"), json!({"data": null})).await;
    process.stop(Signal::KILL).await;

    let (_process, api) = home.up(flags).await;
    let words =
        ["setpoint-admin (designer)", "data.theme: \"light\" → \"dark\"", "metadata.labels[a.b/c]: none → \"d\""];
    assert!(!says(&home, "history cm/flags", 0, &words).await.contains('…'));
    let entries = ask(&home, "history cm flags -o json").await.1.parse::<Value>().unwrap()["entries"].take();
    assert_eq!(entries.as_array().unwrap().len(), 3);
    says(&home, "undo cm/flags", 0, &["is restored"]).await;
    let now = api.get(&path).await;
    assert_eq!((&now["metadata"]["labels"], &now["data"]["theme"]), (&Value::Null, &json!("dark")));

    delete(&api, &path).await;
    says(&home, "history cm/flags", 0, &["deleted by"]).await;
    says(&home, &format!("undo cm/flags --to={}", entries[0]["revision"].as_str().unwrap()), 0, &[]).await;
    assert_eq!(api.get(&path).await["data"], json!({"theme": "light"}));
    says(&home, "undo cm/flags", 2, &["no earlier version"]).await;
    says(&home, "history cm/flags --as=visitor", 2, &["forbidden"]).await;
    says(&home, "history cm/other", 2, &["not found"]).await;

    for number in 0..105 {
        api.merge(&path, json!({"data": {"theme": number.to_string()}})).await;
    }
    assert_eq!(
        says(&home, "history cm/flags", 0, &["earlier changes are not on record"]).await.matches('#').count(),
        100
    );
    api.merge(&path, json!({"data": {"page": "x".repeat(600_000)}})).await;
    api.merge(&path, json!({"data": {"page": "y".repeat(600_000)}})).await;
    says(&home, "undo cm/flags", 2, &["too large"]).await;
}

#[tokio::test]
async fn changes_are_told_and_taken_back_in_a_folder() {
    changes_are_told_and_taken_back("--runtime=none").await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs etcd"]
async fn changes_are_told_and_taken_back_on_etcd_and_one_that_left_no_record_shows() {
    let etcd = testbed::Etcd::start(1, &[]).unwrap();
    let flags = format!("--runtime=none --etcd-servers={}", etcd.urls());
    changes_are_told_and_taken_back(&flags).await;

    let home = Home::new();
    let (_process, api) = home.up(&flags).await;
    let mut map = api.get(&format!("{CONFIG_MAPS}/flags")).await;
    map["data"] = json!({"theme": "theirs"});
    etcd.ctl(&["put", "/registry/configmaps/default/flags", &map.to_string()]).unwrap();
    says(&home, "history cm/flags", 0, &["later changes left no record"]).await;
    says(&home, "undo cm/flags", 2, &["left no record"]).await;
    // The first note after a start trims.
    api.merge(&format!("{CONFIG_MAPS}/flags"), json!({"data": {"theme": "ours"}})).await;
    let kept = || etcd.ctl(&["get", "--prefix", "--keys-only", "/setpoint/history/configmaps default/flags/"]).unwrap();
    eventually("the trimming", async || (kept().matches("flags").count() <= 101).then_some(())).await;
}

#[tokio::test]
async fn no_secret_value_is_kept_or_shown_with_or_without_encryption() {
    let (home, words) = (Home::new(), ["tangerine", "clementine", "dGFuZ2VyaW5l", "Y2xlbWVudGluZQ"]);
    let keys = setpoint_apiserver::Encryption::new_own_file().unwrap();
    home.write("keys.yaml", keys.replace("[secrets]", "[configmaps]"));
    let (mut process, api) = home.up("--runtime=none --encryption-provider-config=keys.yaml").await;
    for (collection, kind, field) in [(SECRETS, "secret", "stringData"), (CONFIG_MAPS, "cm", "data")] {
        let content = |word: &str| {
            let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": word});
            json!({"metadata": {"name": "key", "annotations": annotations}, field: {"password": word}})
        };
        api.create(collection, content("tangerine")).await;
        api.merge(&format!("{collection}/key"), content("clementine")).await;
        says(&home, &format!("undo {kind}/key"), 2, &["secret"]).await;
        delete(&api, &format!("{collection}/key")).await;
        let said = says(&home, &format!("history {kind}/key -o json"), 0, &["password"]).await;
        assert!(!words.iter().any(|word| said.contains(word)), "{said}");
    }
    process.stop(Signal::TERM).await;
    let stored = std::fs::read(home.path("data/store.db")).unwrap();
    // The unencrypted Secret itself may linger in a free page, so this looks for the forms that a note has.
    let (stored, whole) =
        (String::from_utf8_lossy(&stored), ["Secret", "ConfigMap"].map(|it| format!(r#""object":{{"kind":"{it}""#)));
    let values = words.iter().flat_map(|word| ["before", "after"].map(|side| format!(r#""{side}":"{word}"#)));
    assert!(stored.contains(r#""withheld":"secret""#) && !values.chain(whole).any(|form| stored.contains(&form)));
}

#[tokio::test]
async fn status_and_heartbeats_are_left_out_and_a_controllers_reaction_is_not_what_is_undone() {
    let (home, path) = (Home::new(), format!("{DEPLOYMENTS}/web"));
    let (_process, api) = home.up("--node-monitor-grace-period=2s").await;
    api.create(DEPLOYMENTS, deployment("web", 1)).await;
    api.patch(&path, new_image("shop/web:2")).await;
    api.wait_for_rollout("web").await;
    let said = says(&home, "history deploy/web", 0, &["containers[0].image"]).await;
    assert!(said.lines().count() == 3, "{said}");
    says(&home, "undo deploy/web", 0, &[]).await;
    assert_eq!(api.get(&path).await["spec"]["template"]["spec"]["containers"][0]["image"], "shop/web:1");

    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/simulated-1";
    let first = api.get(lease).await;
    eventually("a beat", async || (api.get(lease).await != first).then_some(())).await;
    assert_eq!(says(&home, "history lease/simulated-1 -n kube-node-lease", 0, &["created"]).await.lines().count(), 1);

    api.create(DEFINITIONS, widget_definition()).await;
    api.create(WIDGETS, widget(json!({"size": 9_007_199_254_740_993_u64, "parts": [1, 2]}))).await;
    api.merge(&format!("{WIDGETS}/one"), json!({"spec": {"size": null, "parts": [3], "new": {"a": 1}}})).await;
    says(&home, "undo widget/one", 0, &[]).await;
    assert_eq!(
        api.get(&format!("{WIDGETS}/one")).await["spec"],
        json!({"size": 9_007_199_254_740_993_u64, "parts": [1, 2]})
    );
}

#[tokio::test]
async fn a_new_namespace_does_not_inherit_the_past_of_its_name() {
    let (home, namespaces) = (Home::new(), "/api/v1/namespaces");
    let (_process, api) = home.up("--runtime=none").await;
    api.create(namespaces, json!({"metadata": {"name": "team"}})).await;
    api.create(&format!("{namespaces}/team/configmaps"), json!({"metadata": {"name": "plans"}})).await;
    delete(&api, &format!("{namespaces}/team")).await;
    says(&home, "history cm/plans -n team", 0, &["deleted by"]).await;
    api.create(namespaces, json!({"metadata": {"name": "team"}})).await;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
    let binding = json!({"metadata": {"name": "a"}, "roleRef": role, "subjects": [{"kind": "User", "name": "tenant"}]});
    api.create("/apis/rbac.authorization.k8s.io/v1/namespaces/team/rolebindings", binding).await;
    says(&home, "history cm/plans -n team --as=tenant", 2, &["not found"]).await;
    says(&home, "undo cm/plans -n team", 0, &[]).await;
}

#[tokio::test]
async fn two_writers_that_take_turns_are_a_fight_and_one_that_changes_its_mind_is_not() {
    let home = Home::new();
    let (_process, api) = home.up("--runtime=none").await;
    for (name, managers) in [("alone", ["a", "a"]), ("contested", ["a", "b"])] {
        api.create(CONFIG_MAPS, json!({"metadata": {"name": name}})).await;
        for turn in (0..6).map(|turn| turn % 2) {
            let path = format!("{CONFIG_MAPS}/{name}?fieldManager={}", managers[turn]);
            api.merge(&path, json!({"data": {"mode": turn.to_string()}})).await;
        }
    }
    says(&home, "why cm/alone", 0, &[]).await;
    let details = json!({"field": "data.mode", "writers": ["setpoint-admin (a)", "setpoint-admin (b)"]});
    assert_eq!(ask_for_json(&home, "why cm/contested").await["causes"][0]["details"], details);
}

#[tokio::test]
async fn evictions_and_labels_set_through_status_are_told_and_undo_refuses_what_it_would_get_wrong() {
    let (home, path) = (Home::new(), format!("{CONFIG_MAPS}/held"));
    let (_process, api) = home.up("--runtime=none").await;
    let mut pod = deployment("a", 1)["spec"]["template"].take();
    (pod["metadata"]["name"], pod["spec"]["restartPolicy"]) = (json!("a"), json!("Never"));
    eventually("a pod", async || api.send(Method::POST, PODS, Some(&pod)).await.ok()).await;
    // Whoever writes between the two commits of a pod's deletion finishes it, and is named for it.
    eventually("the scheduler's verdict", async || {
        api.get(&format!("{PODS}/a")).await["status"].to_string().contains("Unschedulable").then_some(())
    })
    .await;
    api.merge(&format!("{PODS}/a/status"), json!({"metadata": {"labels": {"quiet": "yes"}}})).await;
    api.create(
        &format!("{PODS}/a/eviction"),
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "a"}}),
    )
    .await;
    says(&home, "history pod/a", 0, &["metadata.labels.quiet", "deleted by setpoint-admin"]).await;

    let jobs = "/apis/batch/v1/namespaces/default/jobs";
    api.create(jobs, json!({"metadata": {"name": "a"}, "spec": {"suspend": true, "template": pod}})).await;
    delete(&api, &format!("{jobs}/a?propagationPolicy=Background")).await;
    says(&home, "undo job/a", 0, &[]).await;

    api.create(CONFIG_MAPS, json!({"metadata": {"name": "held"}})).await;
    api.merge(&path, json!({"data": {"a": "1"}})).await;
    api.merge(&path, json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    for finalizers in [Value::Null, json!(["example.com/hold"])] {
        says(&home, "undo cm/held", 0, &[]).await;
        let now = api.get(&path).await;
        assert_eq!((&now["metadata"]["finalizers"], &now["data"]["a"]), (&finalizers, &json!("1")));
    }
    api.send(Method::DELETE, &path, None).await.unwrap();
    says(&home, "history cm/held", 0, &["marked for deletion by setpoint-admin"]).await;
    says(&home, "undo cm/held", 2, &["is being deleted"]).await;

    // A new node is tainted by a controller, which moves the user's taint in its list.
    let (node, taint) = ("/api/v1/nodes/n", |value: &str| json!({"key": "a", "value": value, "effect": "NoSchedule"}));
    api.create("/api/v1/nodes", json!({"metadata": {"name": "n"}})).await;
    api.merge(node, json!({"spec": {"unschedulable": true, "taints": [taint("1")]}})).await;
    eventually("its taint", async || {
        api.get(node).await["spec"]["taints"].to_string().contains("unschedulable").then_some(())
    })
    .await;
    says(&home, "undo node/n", 2, &["a controller has changed the same field"]).await;
}
