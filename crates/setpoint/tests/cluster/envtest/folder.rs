//! Filling the folder, and what stands for kubectl in it.

use std::fs;
use std::os::unix::fs::symlink;

use crate::process::{Home, Process};

async fn fill(home: &Home, folder: &str) {
    assert!(home.spawn(&format!("envtest {folder}")).exit().await.success());
}

#[tokio::test]
async fn links_are_renewed_and_real_programs_are_left_alone() {
    let home = Home::new();
    home.write("bin/kubectl", "real");
    symlink("an/older/setpoint", home.path("bin/etcd")).unwrap();
    fill(&home, "bin").await;
    fill(&home, "bin").await;
    let program = fs::canonicalize(env!("CARGO_BIN_EXE_setpoint")).unwrap();
    assert_eq!(fs::read_link(home.path("bin/etcd")).unwrap(), program);
    assert_eq!(fs::read_to_string(home.path("bin/kubectl")).unwrap(), "real");
    assert_eq!(fs::read_dir(home.path("bin")).unwrap().count(), 3);

    home.write("upstream/etcd", "real");
    assert!(home.spawn("envtest upstream").refusal().await.contains("upstream/etcd is there already"));
    assert_eq!(fs::read_dir(home.path("upstream")).unwrap().count(), 1);
    assert!(home.spawn("envtest upstream/etcd").refusal().await.contains("cannot fill upstream/etcd"));
}

#[tokio::test]
async fn kubectl_hands_over_to_the_real_one_on_the_path() {
    let home = Home::new();
    fill(&home, "bin").await;
    let kubectl = || {
        let path = std::env::join_paths([home.path("bin"), home.path("real")]).unwrap();
        Process::spawn(home.command(home.path("bin/kubectl")).env("PATH", path).args(["-c", "echo two words; exit 7"]))
    };
    assert!(kubectl().refusal().await.contains("TEST_ASSET_KUBECTL"));

    fs::create_dir(home.path("real")).unwrap();
    symlink("/bin/sh", home.path("real/kubectl")).unwrap();
    let mut real = kubectl();
    assert_eq!((real.exit().await.code(), real.stdout().as_str()), (Some(7), "two words\n"));
}
