//! OpenTofu modules.

use std::path::Path;

use super::{Fixture, LFS_POINTER, assert_has};
use crate::{Error, Module};

impl Fixture {
    async fn module(&self, path: &str) -> Result<Module, Error> {
        self.checked(self.sources.module(&self.remote, &self.request(path).commit, "main", path).await)
    }
}

#[tokio::test]
async fn a_module_has_its_folder_and_what_that_names() {
    let fixture = Fixture::new();
    fixture.commit(&[("live/db/hook.sh", "")]);
    fixture.repository.git(&["update-index", "--chmod=+x", "live/db/hook.sh"]);
    fixture.repository.link("live/db/versions.tf", "../versions.tf");
    fixture.commit(&[
        ("live/db/main.tf", r#"module "a" { source = "../../modules/a" } # "../nowhere" "../../../outside""#),
        ("live/db/.terraform/stale", ""),
        ("live/versions.tf", ""),
        ("modules/a/main.tf.json", r#"{"module": {"b": {"source": "./../b"}}}"#),
        ("modules/b/main.tofu", r#"file("${path.module}/../../policies/${var.name}.json") "../a""#),
        ("modules/unused/main.tf", ""),
        ("policies/read.json", r#""../modules/unused""#),
    ]);
    let module = fixture.module("./live/db/").await.unwrap();
    let own = ["live/db/hook.sh", "live/db/main.tf", "live/db/versions.tf"];
    let named = ["modules/a/main.tf.json", "modules/b/main.tofu", "policies/read.json"];
    assert_eq!(Vec::from_iter(module.files.keys().map(|it| it.to_str().unwrap())), [own, named].concat());
    assert_eq!(Vec::from_iter(module.configuration()), [own[1], own[2]].map(Path::new));
    assert_eq!([own[0], own[1]].map(|name| module.files[Path::new(name)].is_executable), [true, false]);
}

#[tokio::test]
async fn a_module_that_would_be_empty_or_incomplete_is_refused() {
    let mut fixture = Fixture::new();
    fixture.sources.limits.module = 1 << 20;
    fixture.repository.link("broken/more.tf", "gone.tf");
    fixture.add_submodule("vendored");
    fixture.commit(&[
        ("empty/.hidden.tf", ""),
        ("empty/below/main.tf", ""),
        ("broken/main.tf", ""),
        ("foreign/main.tf", r#"source = "../vendored/a""#),
        ("pointer/main.tf", LFS_POINTER),
        ("large/main.tf", &"#".repeat((1 << 20) + 1)),
    ]);
    for (path, words) in [
        ("empty", "is not a folder with a .tf"),
        ("broken/main.tf", "is not a folder with a .tf"),
        ("missing", "the commit has no"),
        ("broken", "leads to nothing"),
        ("foreign", "is a submodule"),
        ("pointer", "is in Git LFS"),
        ("large", "over the limit of 1 MiB"),
    ] {
        let error = fixture.module(path).await.unwrap_err();
        assert!(error.is_lasting(), "{error}");
        assert_has(error, words);
    }
}

#[tokio::test]
async fn a_pattern_names_its_folder_and_the_other_files_are_listed() {
    let fixture = Fixture::new();
    fixture.commit(&[
        ("live/db/main.tf", r#"fileset(path.module, "../../users/*.json") strcontains(var.a, "..") source = "./part""#),
        ("live/db/part/main.tf", r#"file("${path.root}/../shared.txt")"#),
        ("live/shared.txt", ""),
        ("live/unused.txt", ""),
        ("about.md", ""),
        ("users/ann.json", ""),
    ]);
    let module = fixture.module("live/db").await.unwrap();
    let taken = ["live/db/main.tf", "live/db/part/main.tf", "live/shared.txt", "users/ann.json"];
    assert_eq!(Vec::from_iter(module.files.keys().map(|it| it.to_str().unwrap())), taken);
    assert_eq!(module.others, ["live/unused.txt", "about.md"].map(Path::new));
}
