//! Mistakes at the start: each is named, with what to do about it, and changes nothing.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::FileExt;

use rustix::process::Signal;

use crate::access::Authority;
use crate::process::Home;

#[tokio::test]
async fn a_folder_in_use_is_named_with_its_process_and_left_alone() {
    let home = Home::new();
    let (mut cluster, api) = home.up("--runtime=none").await;
    // The cluster itself writes to its store meanwhile.
    let files = || -> BTreeMap<_, _> {
        let paths = fs::read_dir(home.path("data")).unwrap().map(|entry| entry.unwrap().path());
        let paths = paths.filter(|path| !path.file_name().unwrap().to_string_lossy().starts_with("store.db"));
        paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    };
    let before = files();
    for port in [0, cluster.port().await] {
        let message = home.spawn_up(&format!("--secure-port={port} --tls-san=other.example")).refusal().await;
        assert!(
            message.starts_with(&format!("the data folder data is in use by another setpoint (pid {})", cluster.id()))
        );
    }
    assert_eq!(files(), before);
    assert_eq!(api.status("/readyz").await, Some(200));
}

#[tokio::test]
async fn a_folder_from_a_newer_release_is_refused() {
    // Where SQLite's header keeps `user_version`.
    const FORMAT_AT: u64 = 60;
    let home = Home::new();
    home.up("--runtime=none").await.0.stop(Signal::TERM).await;
    let database = fs::File::options().write(true).open(home.path("data/store.db")).unwrap();
    database.write_all_at(&99_u32.to_be_bytes(), FORMAT_AT).unwrap();
    assert!(home.spawn_up("").refusal().await.starts_with("the data folder data has format 99"));
}

#[tokio::test]
async fn other_mistakes_are_named_and_leave_no_folder_behind() {
    let home = Home::new();
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = holder.local_addr().unwrap().port();
    Authority(&home, "ca").create().issue("serving", "servers");
    home.write("text", "not a certificate");
    home.write("cut.crt", &fs::read(home.path("ca.crt")).unwrap()[..200]);
    let cases = [
        (&*format!("--secure-port={port}"), &*format!("port {port} is in use on 127.0.0.1")),
        ("--secure-port=70000", "--secure-port"),
        ("--data-dir=text/data", "the data folder text/data cannot be written"),
        ("--runtime=docker", "'docker' for '--runtime"),
        ("--data-folder=here", "'--data-folder'"),
        ("--etcd-prefix=/other", "cannot honour --etcd-prefix"),
        ("--etcd-servers=127.0.0.1:1", "expected an address such as"),
        ("--client-ca-file=absent.crt", "cannot use absent.crt as --client-ca-file: No such file"),
        ("--client-ca-file=text", "cannot use text as --client-ca-file: it holds no certificate"),
        ("--client-ca-file=cut.crt", "cannot use cut.crt as --client-ca-file: it is cut short"),
        ("--tls-cert-file=serving.crt --tls-private-key-file=serving.crt", "it holds no private key"),
        ("--tls-cert-file=serving.crt --tls-private-key-file=ca.key", "it is not the key of serving.crt"),
        ("--apply=absent.yaml", "cannot read absent.yaml: No such file"),
        ("--apply=text", "cannot read text, document 1: it is not an object"),
    ];
    for (flags, expected) in cases {
        let message = home.spawn_up(flags).refusal().await;
        assert!(message.contains(expected), "{flags}: {message}");
        assert!(!home.path("data").exists(), "{flags}");
    }
    let message = home.spawn("controllers --kubeconfig=absent").refusal().await;
    assert!(message.starts_with("cannot use the kubeconfig absent"), "{message}");
}
