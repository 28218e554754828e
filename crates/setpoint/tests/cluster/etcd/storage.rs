//! What is in etcd, and how it gets there and back.

use rustix::process::Signal;
use serde_json::json;
use testbed::Etcd;

use super::servers;
use crate::api::{CONFIG_MAPS, PODS, SECRETS, WIDGETS, widget, widget_definition};
use crate::backup::{DEFINITIONS, is_too_old};
use crate::process::{Home, eventually};

#[tokio::test]
#[ignore = "needs etcd"]
async fn objects_are_in_kubernetes_encodings_and_those_of_others_get_their_defaults() {
    let (home, etcd) = (Home::new(), Etcd::start(1, &[]).unwrap());
    let [(_process, api)] = servers(&home, &etcd, "--runtime=none").await;
    let mut definition = widget_definition();
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"size": {"type": "integer", "default": 3}});
    api.create(DEFINITIONS, definition).await;
    api.create(WIDGETS, widget(json!({}))).await;
    let stored = |key: &str| etcd.ctl(&["get", &format!("/registry/{key}"), "--print-value-only"]).unwrap();
    assert!(
        stored("namespaces/default").starts_with("k8s\0") && stored("example.com/widgets/default/one").starts_with('{')
    );

    let metadata = json!({"name": "bare", "namespace": "default", "uid": "u"});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata});
    for (key, value) in [("pods", pod), ("example.com/widgets", widget), ("configmaps", json!("garbage"))] {
        etcd.ctl(&["put", &format!("/registry/{key}/default/bare"), &value.to_string()]).unwrap();
    }
    assert_eq!(api.get(&format!("{PODS}/bare")).await["spec"]["restartPolicy"], "Always");
    assert_eq!(api.get(&format!("{WIDGETS}/bare")).await["size"], 3);
    let refusal = api.send(setpoint_reconcile::Method::GET, CONFIG_MAPS, None).await.unwrap_err();
    assert!(refusal.to_string().contains("/registry/configmaps/default/bare"), "{refusal}");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn one_machine_grows_into_several_and_shrinks_again() {
    let (home, etcd) = (Home::new(), Etcd::start(1, &[]).unwrap());
    let (key, members) = (format!("{SECRETS}/key"), format!("--etcd-servers={}", etcd.urls()));
    let (mut alone, api) = home.up("").await;
    let secret = api.create(SECRETS, json!({"metadata": {"name": "key"}, "stringData": {"a": "b"}})).await;
    home.run("backup first --data-dir=data").await;
    alone.stop(Signal::TERM).await;
    assert!(home.spawn_up(&members).refusal().await.contains("would leave behind"));

    home.run(&format!("restore first --data-dir=data --force {members}")).await;
    let [(mut first, _), (mut second, api)] = servers(&home, &etcd, "").await;
    assert_eq!(api.get(&key).await["data"], secret["data"]);
    assert!(is_too_old(&api, &secret["metadata"]["resourceVersion"]).await);
    for (flag, why) in [("", "already holds"), ("--force", "servers are running")] {
        assert!(home.spawn(&format!("restore first --data-dir=other {members} {flag}")).refusal().await.contains(why));
    }
    let later = api.create(CONFIG_MAPS, json!({"metadata": {"name": "later"}})).await;
    assert!(home.run("doctor --data-dir=server-1").await.contains("has a leader"));
    home.run("backup second --data-dir=server-1").await;
    first.stop(Signal::TERM).await;
    second.stop(Signal::TERM).await;
    // The folder remembers its etcd.
    assert_eq!(home.up("").await.1.status(&format!("{CONFIG_MAPS}/later")).await, Some(200));

    home.run("restore second --data-dir=small").await;
    let (_process, api) = home.up("--data-dir=small").await;
    assert_eq!(api.get(&key).await["data"], secret["data"]);
    assert_eq!(api.get(&format!("{CONFIG_MAPS}/later")).await["metadata"]["uid"], later["metadata"]["uid"]);
    assert!(is_too_old(&api, &later["metadata"]["resourceVersion"]).await);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_is_called_with_a_certificate_that_a_new_server_gets_too() {
    let (home, key) = (Home::new(), rcgen::KeyPair::generate().unwrap());
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let authority = rcgen::CertifiedIssuer::self_signed(params, key).unwrap();
    let host = Etcd::free_network();
    let key = rcgen::KeyPair::generate().unwrap();
    let leaf = rcgen::CertificateParams::new([format!("{host}.1")]).unwrap().signed_by(&key, &authority).unwrap();
    let [ca, crt, key] =
        [("ca.pem", authority.pem()), ("crt.pem", leaf.pem()), ("key.pem", key.serialize_pem())].map(|(name, pem)| {
            home.write(name, pem);
            home.path(name).display().to_string()
        });
    let tls = ["--client-cert-auth", "--trusted-ca-file", &ca, "--cert-file", &crt, "--key-file", &key];
    let etcd = Etcd::launch(&format!("https://{host}"), 1, &tls).unwrap();
    let members = format!("--runtime=none --etcd-servers={}", etcd.urls());
    assert!(home.spawn_up(&members).refusal().await.contains("Give --etcd-cafile"));
    assert!(home.spawn_up(&format!("{members} --etcd-cafile=ca.pem")).refusal().await.contains("cannot use etcd"));

    let (_first, api) =
        home.up(&format!("{members} --etcd-cafile=ca.pem --etcd-certfile=crt.pem --etcd-keyfile=key.pem")).await;
    api.create(CONFIG_MAPS, json!({"metadata": {"name": "note"}})).await;
    let command = home.spawn("token --server --data-dir=data").says("setpoint up ").await;
    let (_second, api) = home.up(&format!("{command} --runtime=none --data-dir=second")).await;
    assert_eq!(api.status(&format!("{CONFIG_MAPS}/note")).await, Some(200));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_definition_that_prunes_nothing_keeps_its_objects_whole_and_can_be_deleted() {
    let (home, etcd) = (Home::new(), Etcd::start(1, &[]).unwrap());
    let [(_process, api)] = servers(&home, &etcd, "--runtime=none").await;
    let schema = json!({"properties": {"spec": {"type": "object", "properties": {"size": {"type": "integer"}}}}});
    let spec = json!({
        "group": "example.com", "version": "v1", "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"}, "validation": {"openAPIV3Schema": schema},
    });
    let old = json!({
        "apiVersion": "apiextensions.k8s.io/v1beta1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.com", "uid": "u"}, "spec": spec,
    });
    let key = "/registry/apiextensions.k8s.io/customresourcedefinitions/widgets.example.com";
    etcd.ctl(&["put", key, &format!("{old}\n")]).unwrap();
    let whole = json!({"size": 1, "other": {"deep": true}});
    assert_eq!(api.create(WIDGETS, widget(whole.clone())).await["spec"], whole);
    api.merge(&format!("{WIDGETS}/one"), json!({"metadata": {"labels": {"a": "b"}}})).await;
    assert_eq!(api.get(&format!("{WIDGETS}/one")).await["spec"], whole);
    let definition = format!("{DEFINITIONS}/widgets.example.com");
    api.send(setpoint_reconcile::Method::DELETE, &definition, None).await.unwrap();
    eventually("its end", async || (api.status(&definition).await == Some(404)).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_etcd_that_has_lost_its_data_is_neither_served_nor_backed_up() {
    let (home, mut etcd) = (Home::new(), Etcd::start(1, &[]).unwrap());
    let [(mut process, api)] = servers(&home, &etcd, "--runtime=none").await;
    home.run("backup saved --data-dir=data").await;
    let version = api.get(CONFIG_MAPS).await["metadata"]["resourceVersion"].take();
    let watch = format!("{SECRETS}?watch=1&labelSelector=none&resourceVersion={}", version.as_str().unwrap());
    let stop = async {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        etcd.stop(0).unwrap();
    };
    // The watch ends, so that its client can try another server.
    let _ = tokio::join!(api.status(&watch), stop);
    process.stop(Signal::KILL).await;

    let empty = Etcd::start(1, &[]).unwrap();
    let members = format!("--etcd-servers={}", empty.urls());
    assert!(home.spawn_up(&members).refusal().await.contains("holds no cluster"));
    assert!(
        home.spawn(&format!("backup saved --data-dir=data {members}")).refusal().await.contains("holds no cluster")
    );
    assert!(home.spawn("restore saved --data-dir=data --force").refusal().await.contains("is in etcd"));
    home.run(&format!("restore saved --data-dir=data --force {members}")).await;
    assert_eq!(home.up("--runtime=none").await.1.status(CONFIG_MAPS).await, Some(200));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_restore_with_an_object_that_etcd_would_refuse_deletes_nothing() {
    let (home, etcd) = (Home::new(), Etcd::start(1, &[]).unwrap());
    let (_process, api) = home.up("--runtime=none").await;
    api.create(CONFIG_MAPS, json!({"metadata": {"name": "page"}, "data": {"html": "<".repeat(400_000)}})).await;
    home.run("backup saved --data-dir=data").await;
    etcd.ctl(&["put", "/registry/theirs", "kept"]).unwrap();
    let restore = home.spawn(&format!("restore saved --data-dir=new --force --etcd-servers={}", etcd.urls()));
    assert!(restore.refusal().await.contains("/registry/configmaps/default/page as too large"));
    assert_eq!(etcd.ctl(&["get", "--prefix", "/", "--print-value-only"]).unwrap(), "kept");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_server_with_other_flags_gives_no_port_twice_and_leaves_the_service_its_port() {
    let (home, etcd) = (Home::new(), Etcd::start(1, &[]).unwrap());
    let members = format!("--runtime=none --etcd-servers={}", etcd.urls());
    let (_first, api) = home.up(&format!("{members} --bind-address=127.0.0.1 --advertise-address=192.0.2.1")).await;
    let services = "/api/v1/namespaces/default/services";
    let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]});
    let service = json!({"metadata": {"generateName": "a-"}, "spec": spec});
    api.create(services, service.clone()).await;
    let before = api.get(&format!("{services}/kubernetes")).await;
    let _second = home.up(&format!("{members} --data-dir=second --service-node-port-range=31000-31100")).await;
    assert_eq!(
        api.send(setpoint_reconcile::Method::POST, services, Some(&service)).await.unwrap_err().code(),
        Some(422)
    );
    assert_eq!(api.get(&format!("{services}/kubernetes")).await, before);
}
