//! Overlays, and what they cannot reach.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use super::{Fixture, LFS_POINTER, assert_has, open_folder, plant};

const SETTINGS: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata: {colour: red}\n";

fn with_overlay() -> Fixture {
    let fixture = Fixture::new();
    fixture.repository.link("overlays/prod/motto.txt", "../../motto.txt");
    fixture.repository.link("overlays/base", "../base");
    fixture.repository.link("overlays/prod/unrelated", "../../../outside");
    fixture.add_submodule("vendor");
    let overlay = "namePrefix: prod-\nresources: [../base]\npatches: [{path: blue.yaml}]\n\
                   configMapGenerator: [{name: words, files: [motto.txt]}]\n";
    fixture.commit(&[
        ("base/kustomization.yaml", "resources: [settings.yaml]\n"),
        ("base/settings.yaml", SETTINGS),
        ("overlays/prod/kustomization.yaml", overlay),
        ("overlays/prod/blue.yaml", &SETTINGS.replace("red", "blue")),
        ("motto.txt", "onward"),
    ]);
    fixture
}

async fn assert_overlay_is_built(fixture: &Fixture) {
    let text = fixture.text(&fixture.request("overlays/prod")).await;
    for part in ["name: prod-settings", "colour: blue", "motto.txt: onward"] {
        assert_has(&text, part);
    }
}

#[tokio::test]
#[ignore = "needs kustomize"]
async fn an_overlay_is_built_on_its_base() {
    assert_overlay_is_built(&with_overlay()).await;
}

#[tokio::test]
#[ignore = "needs kubectl"]
async fn kubectl_stands_in_for_kustomize() {
    let mut fixture = with_overlay();
    let programs = open_folder();
    let [git, kubectl] = ["git", "kubectl"].map(|name| fixture.host().find(name).unwrap());
    fixture.host().search_path = programs.path().into();
    symlink(git.path, programs.path().join("git")).unwrap();
    let error = fixture.render(&fixture.request("base")).await.unwrap_err();
    assert!(!error.is_lasting());
    assert_has(error, "kustomize (or kubectl) is not on the controller's PATH");
    symlink(kubectl.path, programs.path().join("kubectl")).unwrap();
    assert_overlay_is_built(&fixture).await;
}

#[tokio::test]
#[ignore = "needs kustomize"]
async fn what_a_kustomization_misses_is_named() {
    let fixture = with_overlay();
    fixture.commit(&[("app/large.yaml", LFS_POINTER)]);
    for (kustomization, reason) in [
        ("resources: [typo.yaml]", "app/typo.yaml: no such file"),
        ("resourses: []", "unknown field \"resourses\""),
        ("resources: [../vendor/base]", "\"vendor\" is a submodule"),
        ("resources: [../overlays/prod/unrelated]", "the link \"overlays/prod/unrelated\" leaves"),
        ("configMapGenerator: [{name: a, files: [large.yaml]}]", "\"app/large.yaml\" is in Git LFS"),
        ("helmCharts: [{name: a}]", "must specify --enable-helm"),
    ] {
        fixture.commit(&[("app/kustomization.yaml", kustomization)]);
        assert_has(fixture.refusal("app").await, reason);
    }
}

#[tokio::test]
#[ignore = "needs kustomize"]
async fn a_kustomization_reaches_neither_the_host_nor_the_network() {
    let host = open_folder();
    let canary = plant(&host, "canary.yaml", SETTINGS);
    plant(&host, "kustomization.yaml", "resources: [canary.yaml]");
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let address = server.local_addr().unwrap();
    let fixture = Fixture::new();
    fixture.repository.link("link.yaml", &canary);
    for (kustomization, reason) in [
        ("resources: [link.yaml]".to_owned(), "the link \"link.yaml\" leaves".to_owned()),
        (format!("configMapGenerator: [{{name: a, files: [{canary}]}}]"), "is not in or below".into()),
        (format!("resources: [../../../../../..{}]", host.path().display()), "kustomize failed".into()),
        (format!("resources: ['http://me:hunter2@{address}/a.yaml']"), format!("needs http://{address}/a.yaml, and")),
        (format!("resources: ['https://{address}/a/b.git//c?ref=v1']"), format!("needs https://{address}/a/b.git")),
    ] {
        fixture.commit(&[("kustomization.yaml", &kustomization)]);
        assert_has(fixture.refusal("").await, &reason);
    }
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
