//! Deletion, deadlines and eviction.

use super::*;

#[tokio::test(start_paused = true)]
async fn deletion_runs_the_hook_signals_reports_and_leaves_nothing() {
    let world = World::with(main_with(json!({"command": ["linger", "3"], "lifecycle": {"preStop": hook()}})));
    world.until(1).await;
    world.delete("web", 20);
    assert_eq!(world.until(5).await, ["1s hook", "1s signal main#0 within 20s", "4s stop sandbox"]);
    assert_eq!(world.last_summary(), "Succeeded; main: Completed 0");
    assert!(world.server.lock().pods.is_empty());
    world.assert_clean();
    assert!(world.pods().0.slots.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_uses_up_the_grace_period_leaves_two_seconds() {
    let endless = json!({"preStop": {"sleep": {"seconds": i64::MAX}}});
    let world = World::with(main_with(json!({"command": ["linger", "99"], "lifecycle": endless})));
    world.until(1).await;
    world.delete("web", 10);
    assert_eq!(world.until(20).await, ["11s signal main#0 within 2s", "13s stop sandbox"]);
    assert_eq!(world.last_summary(), "Failed; main: Error 0");
}

#[tokio::test(start_paused = true)]
async fn a_grace_period_can_shrink() {
    let world = World::with(main_with(json!({"command": ["linger", "999"]})));
    world.until(1).await;
    world.delete("web", 300);
    assert_eq!(world.until(40).await, ["1s signal main#0 within 300s"]);
    world.delete("web", 5);
    assert_eq!(world.until(50).await, ["40s signal main#0 within 5s", "45s stop sandbox"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_deleted_by_force_ends_before_its_namesake_starts() {
    let world = World::with(main_with(json!({"command": ["linger", "999"]})));
    world.until(1).await;
    let mut second = world.server.lock().pods["web"].clone();
    (second["metadata"]["uid"], second["status"]) = ("second".into(), json!({"phase": "Pending"}));
    world.server.remove("web");
    world.server.store(second);
    assert_eq!(
        world.until(9).await,
        ["1s signal main#0 within 2s", "3s stop sandbox", "3s sandbox#0", "3s start main#0"]
    );
    assert_eq!(world.summary("web"), "Running ready; main: running 0");
    assert_eq!(Vec::from_iter(world.runtime.lock().pods.keys()), ["second"]);
}

#[tokio::test(start_paused = true)]
async fn only_a_pod_that_needs_its_host_port_waits_for_one_deleted_by_force() {
    let spec = main_with(json!({"command": ["linger", "999"], "ports": [{"containerPort": 1, "hostPort": 80}]}));
    let world = World::with(spec.clone());
    world.until(1).await;
    world.server.remove("web");
    world.create("heir", spec);
    world.create("other", json!({}));
    world.until(2).await;
    assert_eq!([world.summary("heir"), world.summary("other")], ["Pending", "Running ready; main: running 0"]);
    world.until(4).await;
    assert_eq!(world.summary("heir"), "Running ready; main: running 0");
}

#[tokio::test(start_paused = true)]
async fn sidecars_stop_last_and_in_reverse() {
    let sidecars = [sidecar("one", "linger 1"), sidecar("two", "linger 2")];
    let world = World::with(json!({"initContainers": sidecars, "containers": [container("main", "linger 3")]}));
    world.until(0).await;
    world.delete("web", 30);
    let signals = ["0s signal main#0 within 30s", "3s signal two#0 within 27s", "5s signal one#0 within 25s"];
    assert_eq!(world.until(9).await[..3], signals);
    assert_eq!(world.last_summary(), "Succeeded; one: Completed 0; two: Completed 0; main: Completed 0");
}

#[tokio::test(start_paused = true)]
async fn a_task_has_succeeded_once_its_sidecar_has_ended_however_badly() {
    let (proxy, task) = (sidecar("proxy", "linger 99"), container("main", "exit 0 2"));
    let world = World::with(json!({"restartPolicy": "Never", "initContainers": [proxy], "containers": [task]}));
    world.until(31).await;
    assert_eq!(world.summary("web"), "Running; proxy: running 0; main: Completed 0");
    world.until(33).await;
    assert_eq!(world.summary("web"), "Succeeded; proxy: Error 0; main: Completed 0");
    assert!(world.folder.path().join("logs/shop_web_web/main/0.log").exists());
    assert!(world.pods().active().is_empty() && world.rules.0.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn deletion_abandons_a_pull() {
    let world = World::with(json!({}));
    world.runtime.lock().absent.insert("app:1".into(), Some(1000));
    world.until(1).await;
    world.delete("web", 30);
    assert_eq!(world.until(2).await, ["1s stop sandbox"]);
    assert_eq!(world.last_summary(), "Failed; main: ContainerStatusUnknown 0");
    world.assert_clean();
}

#[tokio::test(start_paused = true)]
async fn a_pod_deleted_in_a_back_off_shows_its_last_exit() {
    let world = World::with(json!({"containers": [container("main", "exit 1 0")]}));
    world.until(5).await;
    world.delete("web", 30);
    assert_eq!(world.until(60).await, ["5s stop sandbox"]);
    assert_eq!(world.last_summary(), "Failed; main: Error 1");
}

#[tokio::test(start_paused = true)]
async fn a_deadline_fails_the_pod_for_good() {
    let world = World::with(json!({"activeDeadlineSeconds": 10}));
    assert_eq!(world.until(99).await[2..], ["10s signal main#0 within 30s", "10s stop sandbox"]);
    assert_eq!(world.summary("web"), "Failed DeadlineExceeded; main: Completed 0");
    assert!(world.has_event("DeadlineExceeded"));
}

#[tokio::test(start_paused = true)]
async fn eviction_frees_everything_without_the_api_server_and_only_pressure_is_a_disruption() {
    let world = World::with(json!({}));
    world.create("greedy", json!({}));
    world.until(1).await;
    world.server.lock().refuses_writes = true;
    world.pods().evict("web", "low on memory".into(), Duration::ZERO).await;
    world.pods().evict_over_limit("greedy", "too much".into(), Duration::ZERO).await;
    world.assert_clean();
    world.server.lock().refuses_writes = false;
    world.until(10).await;
    assert_eq!(world.summary("web"), "Failed Evicted; main: Completed 0");
    assert_eq!(condition(&world.status("web"), "DisruptionTarget")["reason"], "TerminationByKubelet");
    assert_eq!(condition(&world.status("greedy"), "DisruptionTarget"), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_a_controller_has_failed_is_stopped_and_keeps_its_phase() {
    let world = World::with(json!({}));
    world.until(1).await;
    world.edit("web", |pod| pod["status"]["phase"] = "Failed".into());
    assert_eq!(world.until(9).await, ["1s signal main#0 within 30s", "1s stop sandbox"]);
    assert_eq!(world.summary("web"), "Failed; main: Completed 0");
}
