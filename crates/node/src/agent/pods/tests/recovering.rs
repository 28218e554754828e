//! Carrying on after the agent, the host, a sandbox or the API server has failed.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_new_agent_changes_nothing_and_puts_the_rules_back() {
    let probes = json!({"startupProbe": probe("up", 1), "readinessProbe": and(probe("ready", 3), json!({"successThreshold": 5}))});
    let mut world = World::with(and(main_with(probes), json!({"initContainers": [container("one", "exit 0 1")]})));
    world.until(20).await;
    world.kill_agent().await;
    world.runtime.lock().failing.insert("up".into());
    world.server.lock().written.clear();
    world.start_agent();
    assert_eq!(world.until(60).await, NOTHING);
    assert_eq!(world.server.lock().written, [Value::Null; 0]);
    assert_eq!(world.summary("web"), "Running ready; one: Completed 0; main: running 0");
    assert!(world.rules.0.lock().contains("web"));
}

#[tokio::test(start_paused = true)]
async fn a_back_off_outlives_the_agent() {
    let mut world = World::with(json!({"containers": [container("main", "exit 1 0")]}));
    world.until(35).await;
    world.kill_agent().await;
    world.start_agent();
    assert_eq!(world.until(160).await, ["70s start main#4", "150s start main#5"]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_sandbox_is_made_anew_with_its_init_containers() {
    let mains = [container("done", "exit 0 1"), container("main", "")];
    let spec =
        json!({"restartPolicy": "OnFailure", "initContainers": [container("one", "exit 0 1")], "containers": mains});
    let world = World::with(spec);
    world.until(5).await;
    world.runtime.lose_sandbox("web");
    let steps = ["5s signal main#0 within 30s", "5s stop sandbox", "5s sandbox#1", "5s start one#1", "6s start main#1"];
    assert_eq!(world.until(9).await, steps);
    assert_eq!(world.summary("web"), "Running; one: Completed 1; done: Completed 0; main: running 1");
    assert_eq!(world.status("web")["podIP"], "10.0.0.2");
}

#[tokio::test(start_paused = true)]
async fn the_status_is_kept_up_while_an_init_container_runs_a_second_time() {
    let world = World::with(json!({"restartPolicy": "OnFailure", "initContainers": [container("one", "exit 0 10")]}));
    world.until(11).await;
    world.runtime.lose_sandbox("web");
    world.until(15).await;
    assert_eq!(world.summary("web"), "Running; one: Completed 0; main: ContainerCreating 0");
    assert_eq!(world.status("web")["podIP"], "10.0.0.2");
}

#[tokio::test(start_paused = true)]
async fn a_container_that_is_being_replaced_is_still_replaced_by_the_next_agent() {
    let mut world = World::with(json!({"restartPolicy": "Never"}));
    world.runtime.lock().absent.insert("app:2".into(), Some(10));
    world.until(1).await;
    world.edit("web", |pod| pod["spec"]["containers"][0]["image"] = "app:2".into());
    world.until(5).await;
    world.kill_agent().await;
    world.start_agent();
    world.until(20).await;
    assert_eq!(world.summary("web"), "Running ready; main: running 1");
}

#[tokio::test(start_paused = true)]
async fn after_a_reboot_counts_do_not_fall_and_nothing_runs_twice_that_must_not() {
    let mut world = World::with(json!({}));
    world.create("once", json!({"restartPolicy": "Never"}));
    world.create("done", json!({"restartPolicy": "OnFailure", "containers": [container("main", "exit 0 0")]}));
    world.until(1).await;
    world.runtime.end("web-main-0", 1);
    world.until(2).await;
    world.kill_agent().await;
    world.runtime.lock().pods.clear();
    world.start_agent();
    assert_eq!(world.until(60).await, ["2s sandbox#0", "2s start main#2"]);
    assert_eq!(world.summary("web"), "Running ready; main: running 2");
    assert_eq!(world.status("web")["containerStatuses"][0]["lastState"]["terminated"]["exitCode"], 137);
    assert_eq!(world.summary("once"), "Failed; main: ContainerStatusUnknown 0");
    assert_eq!(world.summary("done"), "Succeeded; main: Completed 0");
}

#[tokio::test(start_paused = true)]
async fn pods_deleted_meanwhile_are_cleared_away_and_strangers_logs_are_not() {
    let mut world = World::with(json!({}));
    world.create("forgotten", json!({}));
    world.until(1).await;
    world.kill_agent().await;
    ["web", "forgotten"].into_iter().for_each(|name| world.server.remove(name));
    world.runtime.lock().pods.remove("forgotten");
    let strangers = world.folder.path().join("logs/other_pod_uid");
    std::fs::create_dir(&strangers).unwrap();
    world.start_agent();
    assert_eq!(world.until(9).await, ["1s signal main#0 within 2s", "1s stop sandbox"]);
    std::fs::remove_dir(strangers).unwrap();
    world.assert_clean();
}

#[tokio::test(start_paused = true)]
async fn a_container_that_was_created_and_never_started_is_started_afresh() {
    let mut world = World::with(json!({"restartPolicy": "Never"}));
    world.server.lock().refuses_writes = true;
    world.until(1).await;
    world.kill_agent().await;
    world.runtime.lock().pods.get_mut("web").unwrap().containers[0].state = setpoint_runtime::State::Created;
    world.server.lock().refuses_writes = false;
    world.start_agent();
    assert_eq!(world.until(9).await, ["1s start main#0"]);
    assert_eq!(world.summary("web"), "Running ready; main: running 0");
}

#[tokio::test(start_paused = true)]
async fn containers_restart_during_an_outage_and_the_newest_status_follows_it() {
    let world = World::with(json!({}));
    world.until(1).await;
    world.server.lock().refuses_writes = true;
    world.runtime.end("web-main-0", 1);
    assert_eq!(world.until(600).await, ["1s start main#1"]);
    assert_eq!(world.pods().active()[0].status.container_statuses[0].restart_count, 1);
    world.server.lock().refuses_writes = false;
    world.until(606).await;
    assert_eq!(world.summary("web"), "Running ready; main: running 1");
}

#[tokio::test(start_paused = true)]
async fn readiness_that_a_controller_took_away_comes_back() {
    let world = World::with(json!({}));
    world.until(10).await;
    let unready = json!([{"type": "Ready", "status": "False", "lastTransitionTime": "2030-03-17T17:46:45Z"}]);
    world.edit("web", |pod| pod["status"]["conditions"] = unready);
    world.until(11).await;
    let ready = condition(&world.status("web"), "Ready");
    assert_eq!([&ready["status"], &ready["lastTransitionTime"]], ["True", "2030-03-17T17:46:50Z"]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_costs_a_pod_only_a_wait() {
    let world = World::with(json!({}));
    world.runtime.lock().panics_once = true;
    world.until(2).await;
    assert_eq!(world.summary("web"), "Running ready; main: running 0");
}
