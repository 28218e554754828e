//! Repositories that are too large, servers that hang, and callers that leave.

use std::fs;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use super::{Fixture, assert_has, plant};
use crate::Error;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn a_pack_is_bounded() {
    let mut fixture = Fixture::new();
    fixture.sources.limits.pack = MIB as u64;
    let mut random = fastrand::Rng::with_seed(1);
    fixture.commit(&[("noise", &(0..2 * MIB).map(|_| random.alphanumeric()).collect::<String>())]);
    assert_eq!(fixture.refusal("").await, "the fetched pack is over the limit of 1 MiB");
}

#[tokio::test]
async fn a_small_pack_does_not_expand_into_many_bytes() {
    let fixture = Fixture::new();
    let blob = fixture.repository.git_with_input(&["hash-object", "-w", "--stdin"], &vec![b' '; MIB]);
    fixture.commit_tree(&fixture.tree((0..40).map(|count| format!("100644 blob {blob}\t{count}.yaml"))));
    assert_eq!(fixture.refusal("").await, "the size of the manifests is over the limit of 32 MiB");
    assert_eq!(fixture.names("0.yaml").await, ["0.yaml"]);
}

#[tokio::test]
#[ignore = "needs kustomize"]
async fn a_checkout_is_bounded() {
    let mut fixture = Fixture::new();
    fixture.sources.limits.checkout = MIB as u64;
    fixture.repository.link("copy", "large");
    fixture.commit(&[("kustomization.yaml", "resources: []"), ("large", &" ".repeat(MIB * 3 / 4))]);
    assert_eq!(fixture.refusal("").await, "the size of the checkout is over the limit of 1 MiB");
}

#[tokio::test]
async fn a_small_pack_does_not_expand_into_many_files() {
    let mut fixture = Fixture::new();
    fixture.sources.limits.files = 1000;
    fixture.sources.limits.listing = MIB as u64;
    for (depth, reason) in [(3, "over the limit of 1000 files"), (12, "list of files is over the limit of 1 MiB")] {
        let tenfold = |tree, _| fixture.tree((0..10).map(|count| format!("040000 tree {tree}\t{count}")));
        fixture.commit_tree(&(0..depth).fold(fixture.tree([]), tenfold));
        assert_has(fixture.refusal("").await, reason);
    }
}

#[tokio::test]
async fn links_do_not_expand_into_many_files() {
    let mut fixture = Fixture::new();
    fixture.sources.limits.files = 1000;
    for depth in 0..12 {
        for name in ["left", "right"] {
            fixture.repository.link(&format!("{depth}/{name}"), &format!("../{}", depth + 1));
        }
    }
    fixture.commit(&[("12/a.yaml", "a")]);
    assert_has(fixture.refusal("0").await, "over the limit of 1000 files");
}

/// A server that never answers. Over HTTPS it is not git that holds the connection, but a child of git's.
async fn with_silent_server() -> (Fixture, TcpListener) {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut fixture = Fixture::new();
    fixture.remote.url = format!("https://{}/repository", server.local_addr().unwrap());
    (fixture, server)
}

#[tokio::test]
async fn a_silent_server_is_given_up() {
    let (mut fixture, _server) = with_silent_server().await;
    fixture.sources.limits.poll_time = Duration::from_secs(1);
    let error = fixture.resolve("main").await.unwrap_err();
    assert!(matches!(error, Error::TimedOut { what: "git", seconds: 1 }) && !error.is_lasting(), "{error}");
}

#[tokio::test]
async fn dropping_a_call_kills_its_programs_and_removes_its_folder() {
    let (mut fixture, server) = with_silent_server().await;
    fixture.sources.limits.poll_time = Duration::from_secs(86_400);
    let (mut connection, _) = tokio::select! {
        result = fixture.resolve("main") => panic!("{result:?}"),
        accepted = server.accept() => accepted.unwrap(),
    };
    let cleaned_up = async {
        let _ = connection.read_to_end(&mut Vec::new()).await;
        while !fixture.leftovers().is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(100), cleaned_up).await.unwrap();
}

#[tokio::test]
async fn the_folder_of_a_killed_process_is_removed_and_that_of_a_living_one_is_not() {
    let fixture = Fixture::new();
    fixture.commit(&[]);
    for name in ["setpoint-source-killed/identity", "setpoint-source-living/identity"] {
        plant(&fixture.temporary, name, "key");
    }
    let living = fixture.temporary.path().join("setpoint-source-living");
    let lock = fs::File::open(&living).unwrap();
    lock.lock().unwrap();
    fixture.sources.resolve(&fixture.remote, "main").await.unwrap();
    assert_eq!(fixture.leftovers(), [living]);
}
