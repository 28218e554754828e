//! Finding a commit, and fetching exactly that one.

use std::fs;

use gitserver::Https;

use super::{Fixture, assert_has};
use crate::{Error, Request};

#[tokio::test]
async fn every_kind_of_ref_resolves_to_its_commit() {
    let fixture = Fixture::new();
    let first = fixture.commit(&[]);
    fixture.repository.git(&["tag", "light"]);
    fixture.repository.git(&["tag", "--annotate", "--message=Release", "v1"]);
    fixture.repository.git(&["branch", "old/main"]);
    fixture.repository.git(&["tag", "main"]);
    fixture.repository.git(&["update-ref", "refs/pull/7/head", &first]);
    let second = fixture.commit(&[]);
    for reference in ["light", "v1", "refs/tags/v1", "refs/tags/main", "old/main", "refs/pull/7/head", &first] {
        assert_eq!(fixture.resolve(reference).await.unwrap(), first, "{reference}");
    }
    for reference in ["", "HEAD", "main", "refs/heads/main"] {
        assert_eq!(fixture.resolve(reference).await.unwrap(), second, "{reference}");
    }
}

#[tokio::test]
async fn what_the_server_lacks_is_named_and_may_come_later() {
    let mut fixture = Fixture::new();
    assert_has(fixture.resolve("").await.unwrap_err(), "no ref \"HEAD\"");
    fixture.commit(&[]);
    let error = fixture.resolve("next").await.unwrap_err();
    assert!(matches!(error, Error::NoReference(_)) && !error.is_lasting(), "{error}");
    let error = fixture.render(&Request { commit: "1".repeat(40), ..fixture.request("") }).await.unwrap_err();
    assert!(matches!(error, Error::NoCommit(_)) && !error.is_lasting(), "{error}");
    fixture.remote.url += "-other";
    let error = fixture.resolve("main").await.unwrap_err();
    assert!(!error.is_lasting());
    assert_has(error, "no such repository");
}

#[tokio::test]
async fn an_older_commit_is_rendered_even_if_the_server_gives_out_only_tips() {
    for old_protocol in [false, true] {
        let fixture = Fixture::served_by(|repository| {
            let served = repository.serve_https_with(Https { old_protocol, ..Https::default() });
            let secret = vec![("ca.crt", served.ca_pem.clone())];
            (served, secret)
        });
        let commits: Vec<_> = (0..55).map(|count| fixture.commit(&[("a.yaml", &count.to_string())])).collect();
        for (count, reference) in [(54, "main"), (53, "main"), (53, ""), (53, &commits[53]), (0, "main")] {
            let request =
                Request { commit: commits[count].clone(), reference: reference.into(), ..fixture.request("") };
            assert_eq!(fixture.text(&request).await, count.to_string());
        }
    }
}

#[tokio::test]
async fn a_repository_may_use_sha256() {
    let fixture = Fixture::new();
    fs::remove_dir_all(fixture.repository.git(&["rev-parse", "--absolute-git-dir"])).unwrap();
    fixture.repository.git(&["init", "--quiet", "--initial-branch=main", "--object-format=sha256"]);
    let commit = fixture.commit(&[("a.yaml", "a")]);
    assert_eq!((fixture.resolve("main").await.unwrap(), commit.len()), (commit, 64));
    assert_eq!(fixture.names("").await, ["a.yaml"]);
}

#[tokio::test]
async fn a_missing_git_is_named() {
    let mut fixture = Fixture::new();
    fixture.host().search_path = "".into();
    let error = fixture.resolve("main").await.unwrap_err();
    assert!(matches!(error, Error::NoProgram("git")) && !error.is_lasting(), "{error}");
}
