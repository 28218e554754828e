//! Manifests that are read as they are.

use super::{Fixture, LFS_POINTER, assert_has, open_folder, plant};
use crate::{Helm, Request};

#[tokio::test]
async fn a_folder_gives_its_manifests_in_order() {
    let fixture = Fixture::new();
    let names = ["deploy/a.yml", "deploy/b/c d.json", "deploy/b.yaml", "deploy/é.yaml"];
    let others = ["deploy/.a.yaml", "deploy/.hidden/a.yaml", "deploy/README.md", "deploy2/a.yaml", "docs/a.md"];
    fixture.commit(&names.iter().chain(&others).map(|&name| (name, name)).collect::<Vec<_>>());
    assert_eq!(fixture.names("./deploy/").await, names);
    assert_eq!(fixture.text(&fixture.request("deploy")).await, names.concat());
    assert_eq!(fixture.names("").await.len(), 5);
    assert_eq!(fixture.names("deploy/b.yaml").await, ["deploy/b.yaml"]);
    assert_eq!(fixture.names("deploy/.hidden").await, ["deploy/.hidden/a.yaml"]);
    assert!(fixture.names("docs").await.is_empty());
}

#[tokio::test]
async fn a_path_that_gives_nothing_to_render_is_named() {
    let fixture = Fixture::new();
    fixture.commit(&[("deploy/a.yaml", "a")]);
    assert_eq!(fixture.refusal("deploy/web").await, "the commit has no \"deploy/web\"");
    assert_has(fixture.refusal("deploy/../..").await, "leaves the repository");
    let helm = Some(Helm { values_files: Vec::new(), values: ().into() });
    assert_has(fixture.render(&Request { helm, ..fixture.request("deploy") }).await.unwrap_err(), "Chart.yaml");
}

#[tokio::test]
async fn attributes_neither_change_nor_hide_a_file() {
    let fixture = Fixture::new();
    fixture.commit(&[("a.yaml", "id: $Id$ $Format:%H$\n")]);
    fixture.commit(&[(".gitattributes", "*.yaml export-ignore export-subst ident filter=other eol=crlf\n")]);
    assert_eq!(fixture.text(&fixture.request("")).await, "id: $Id$ $Format:%H$\n");
}

#[tokio::test]
async fn links_within_the_repository_are_followed() {
    let fixture = Fixture::new();
    fixture.repository.link("deploy/one.yaml", "../common/file.txt");
    fixture.repository.link("deploy/more", "../common/./more/");
    fixture.repository.link("deploy/twice.yaml", "more/two.yaml");
    fixture.repository.link("current", "deploy");
    fixture.commit(&[("common/file.txt", "1"), ("common/more/two.yaml", "2")]);
    assert_eq!(fixture.names("current").await, ["current/more/two.yaml", "current/one.yaml"]);
    assert_eq!(fixture.text(&fixture.request("deploy")).await, "21");
}

#[tokio::test]
async fn a_link_that_leaves_is_refused_only_where_it_matters() {
    let host = open_folder();
    let canary = plant(&host, "canary.yaml", "canary");
    let fixture = Fixture::new();
    fixture.repository.link("absolute/a.yaml", &canary);
    fixture.repository.link("relative/a.yaml", &format!("../../../..{canary}"));
    fixture.repository.link("folder/host", host.path().to_str().unwrap());
    fixture.repository.link("root", ".");
    fixture.repository.link("detour/a.yaml", "../root/../canary.yaml");
    fixture.repository.link("fine/README.md", &canary);
    fixture.commit(&[("fine/a.yaml", "a"), ("canary.yaml", "inside")]);
    for (path, link) in [
        ("absolute", "absolute/a.yaml"),
        ("relative", "relative/a.yaml"),
        ("detour", "detour/a.yaml"),
        ("folder", "folder/host"),
        ("folder/host/canary.yaml", "folder/host"),
    ] {
        assert_eq!(fixture.refusal(path).await, format!("the link \"{link}\" leaves the repository"));
    }
    assert_eq!(fixture.names("fine").await, ["fine/a.yaml"]);
}

#[tokio::test]
async fn a_link_to_nothing_or_in_a_circle_is_refused() {
    let fixture = Fixture::new();
    for (link, target) in
        [("gone/a.yaml", "b.yaml"), ("own/a.yaml", "a.yaml"), ("up/a", "."), ("x/y", "../y"), ("y/x", "../x")]
    {
        fixture.repository.link(link, target);
    }
    fixture.commit(&[]);
    for path in ["gone", "own", "up", "x"] {
        assert_has(fixture.refusal(path).await, &format!("the link \"{path}/"));
    }
}

#[tokio::test]
async fn submodules_and_large_file_storage_are_refused() {
    let fixture = Fixture::new();
    fixture.add_submodule("vendor/base.d");
    fixture.commit(&[("large/a.yaml", LFS_POINTER), ("fine/a.yaml", "a"), ("fine/logo.png", LFS_POINTER)]);
    for path in ["vendor", "vendor/base.d", "vendor/base.d/deploy"] {
        assert_has(fixture.refusal(path).await, "\"vendor/base.d\" is a submodule");
    }
    assert_has(fixture.refusal("large").await, "\"large/a.yaml\" is in Git LFS");
    assert_eq!(fixture.names("fine").await, ["fine/a.yaml"]);
}

#[tokio::test]
async fn a_forged_tree_is_refused() {
    let fixture = Fixture::new();
    let blob = fixture.repository.git_with_input(&["hash-object", "-w", "--stdin"], b"elsewhere");
    let inner = fixture.tree([format!("100644 blob {blob}\ta.yaml")]);
    let parent = vec![format!("040000 tree {inner}\t..")];
    let link_and_folder = vec![format!("120000 blob {blob}\ta"), format!("040000 tree {inner}\ta")];
    for lines in [parent, link_and_folder] {
        fixture.commit_tree(&fixture.tree(lines));
        assert_has(fixture.refusal("").await, "cannot be checked out");
    }
}
