//! There is no back door: outside the server's own crates, the API is the only way to state.

use std::process::Command;

use serde_json::Value;

const SERVER_SIDE: [&str; 3] = ["setpoint-store", "setpoint-kinds", "setpoint-apiserver"];
/// These put both sides together, so they are a way around too.
const WIRING: [&str; 3] = ["setpoint", "xtask", "simulate"];

#[test]
fn no_client_side_crate_depends_on_the_server_side() {
    let arguments = ["metadata", "--format-version=1", "--no-deps", "--offline"];
    let workspace: Value =
        serde_json::from_slice(&Command::new(env!("CARGO")).args(arguments).output().unwrap().stdout).unwrap();
    let is_privileged = |package: &&Value| SERVER_SIDE.iter().chain(&WIRING).any(|name| package["name"] == *name);
    let (privileged, others): (Vec<_>, Vec<_>) =
        workspace["packages"].as_array().unwrap().iter().partition(is_privileged);
    assert_eq!(privileged.len(), SERVER_SIDE.len() + WIRING.len(), "a crate was renamed");
    for package in others {
        // `TestCluster` hands out a client and nothing else.
        let is_test_cluster = |dependency: &&Value| dependency["name"] == "setpoint" && dependency["kind"] == "dev";
        let mut dependencies = package["dependencies"].as_array().unwrap().iter();
        let way_in = dependencies.find(|dependency| is_privileged(dependency) && !is_test_cluster(dependency));
        assert_eq!(way_in.map(|dependency| &dependency["name"]), None, "in {}", package["name"]);
    }
}
