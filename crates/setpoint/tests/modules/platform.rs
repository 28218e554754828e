//! `examples/platform`, as its README has it.

use std::fs;
use std::path::Path;

use crate::site::{Site, until_reason};

const FILES: [&str; 4] = ["cluster/blueprint.yaml", "cluster/rights.yaml", "cluster/tenants.yaml", "database/main.tf"];

#[test]
#[ignore = "needs root and tofu"]
fn a_sync_delivers_a_tenant_and_takes_it_away_again() {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/platform");
    let (site, read) = (Site::new(), |name: &str| fs::read_to_string(example.join(name)).unwrap());
    let texts = FILES.map(read);
    site.commit(&Vec::from_iter(FILES.into_iter().zip(texts.iter().map(String::as_str))));
    let cluster = site.up();
    let bootstrap = read("bootstrap.yaml").replace("REPOSITORY", &site.url);
    let bootstrap = bootstrap.replace("TOFU_IMAGE", &site.image).replace("APP_IMAGE", &site.image);
    cluster.kubectl_with(&["apply", "--filename", &site.host.write("bootstrap.yaml", bootstrap).unwrap()]).unwrap();

    until_reason(&cluster, "--namespace=platform sync/platform", "Synced");
    let status = until_reason(&cluster, "tenant/acme", "Converged")["status"].take();
    assert_eq!((&status["namespace"], &status["available"]), (&"tenant-acme".into(), &1.into()));
    let exec = ["exec", "--namespace=tenant-acme", "deployment/app", "--", "sh", "-c"];
    let in_app = |script: &str| cluster.kubectl_with(&[&exec[..], &[script]].concat()).unwrap();
    assert_eq!(in_app("cat /tmp/index.html").trim(), "Using acme.databases.example:5432");
    assert_eq!(in_app("echo $PASSWORD").trim().len(), 64);
    assert_eq!(cluster.get("--namespace=tenant-acme quota/tenant").unwrap()["status"]["hard"]["pods"], "10");

    // The Module holds its namespace until a destroy has succeeded, which needs the rights that go after it.
    let gone = ["cluster/blueprint.yaml", "cluster/rights.yaml", "cluster/tenants.yaml"].map(|name| (name, None));
    site.git.commit(&[&gone[..], &[("cluster/none.yaml", Some(""))]].concat());
    cluster
        .kubectl(r#"patch --namespace=platform sync/platform --type=merge --patch={"spec":{"interval":"1s","allowEmpty":true}}"#)
        .unwrap();
    cluster.until("blueprints", |list| list["items"].as_array().unwrap().is_empty()).unwrap();
    assert_eq!(cluster.kubectl("get namespace tenant-acme --ignore-not-found").unwrap().trim(), "");
}
