//! Starting, restarting and probing.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_pod_that_starts_quickly_costs_one_write_and_then_nothing() {
    let world = World::with(json!({}));
    assert_eq!(world.until(3600).await, ["0s sandbox#0", "0s start main#0"]);
    assert_eq!(world.summary("web"), "Running ready; main: running 0");
    assert_eq!(world.server.lock().written.len(), 1);
    let status = world.status("web");
    assert_eq!([&status["podIP"], &status["hostIP"]], ["10.0.0.1", "192.0.2.1"]);
    assert_eq!(status["containerStatuses"][0]["containerID"], "fake://web-main-0");
    assert!(["Pulled", "Created", "Started"].iter().all(|reason| world.has_event(reason)));
    assert!(world.rules.0.lock().contains("web"));
}

#[tokio::test(start_paused = true)]
async fn only_pods_with_a_network_of_their_own_wait_for_it() {
    let world = World::new();
    world.runtime.lock().network_trouble = Some("no range yet".into());
    world.create("own", json!({}));
    world.create("shared", json!({"hostNetwork": true}));
    world.until(9).await;
    assert_eq!(world.summary("own"), "Pending; main: ContainerCreating 0");
    assert_eq!(world.status("shared")["podIP"], "192.0.2.1");
    assert!(world.has_event("NetworkNotReady"));
    world.runtime.lock().network_trouble = None;
    world.until(11).await;
    assert_eq!(world.summary("own"), "Running ready; main: running 0");
}

#[tokio::test(start_paused = true)]
async fn the_back_off_doubles_and_only_two_runs_are_kept() {
    let failing = json!({"command": ["exit", "3", "0"], "terminationMessagePolicy": "FallbackToLogsOnError"});
    let world = World::with(main_with(failing));
    let starts =
        [0, 0, 10, 30, 70, 150, 310, 610, 910].iter().zip(0..).map(|(at, run)| format!("{at}s start main#{run}"));
    assert_eq!(world.until(1000).await[1..], Vec::from_iter(starts));
    assert_eq!(world.summary("web"), "Running; main: CrashLoopBackOff 8");
    let last = &world.status("web")["containerStatuses"][0]["lastState"]["terminated"];
    assert_eq!((&last["exitCode"], &last["message"]), (&json!(3), &json!("last words\n")));
    let message = &world.status("web")["containerStatuses"][0]["state"]["waiting"]["message"];
    assert_eq!(message, "back-off 5m0s restarting failed container=main pod=web_shop(web)");
    assert!(world.has_event("BackOff"));
    assert_eq!(world.runtime.lock().pods["web"].containers.len(), 2);
    assert_eq!(std::fs::read_dir(world.folder.path().join("logs/shop_web_web/main")).unwrap().count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_long_run_ends_the_back_off() {
    let world = World::with(json!({"containers": [container("main", "exit 1 600")]}));
    assert_eq!(world.until(1900).await[2..], ["600s start main#1", "1200s start main#2", "1800s start main#3"]);
}

#[tokio::test(start_paused = true)]
async fn a_program_that_cannot_start_backs_off_too() {
    let world = World::with(json!({"containers": [container("main", "broken")]}));
    assert_eq!(world.until(20).await[1..], ["0s start main#0", "0s start main#1", "10s start main#2"]);
    assert_eq!(world.status("web")["containerStatuses"][0]["lastState"]["terminated"]["reason"], "StartError");
}

#[tokio::test(start_paused = true)]
async fn the_restart_policy_decides_the_phase() {
    for (policy, code, summary) in [
        ("Never", 0, "Succeeded; main: Completed 0"),
        ("Never", 1, "Failed; main: Error 0"),
        ("OnFailure", 0, "Succeeded; main: Completed 0"),
        ("OnFailure", 1, "Running ready; main: running 1"),
        ("Always", 0, "Running ready; main: running 1"),
    ] {
        let main = container("main", &format!("exit {code} 2"));
        let world = World::with(json!({"restartPolicy": policy, "containers": [main]}));
        world.until(3).await;
        assert_eq!(world.summary("web"), summary, "{policy} {code}");
        assert_eq!(world.status("web")["podIP"], "10.0.0.1");
    }
}

#[tokio::test(start_paused = true)]
async fn init_containers_run_in_turn_and_a_sidecar_must_have_started() {
    let proxy = and(sidecar("proxy", ""), json!({"startupProbe": probe("up", 60)}));
    let world =
        World::with(json!({"initContainers": [container("one", "exit 0 2"), proxy, container("two", "exit 0 1")]}));
    world.runtime.lock().failing.insert("up".into());
    assert_eq!(world.until(5).await[1..], ["0s start one#0", "2s start proxy#0"]);
    assert_eq!(
        condition(&world.status("web"), "Initialized")["message"],
        "containers with incomplete status: [proxy two]"
    );
    world.runtime.lock().failing.clear();
    assert_eq!(world.until(9).await, ["6s start two#0", "7s start main#0"]);
    world.runtime.end("web-proxy-0", 0);
    assert_eq!(world.until(12).await, ["9s start proxy#1"]);
    assert_eq!(
        world.summary("web"),
        "Running ready; one: Completed 0; proxy: running 1; two: Completed 0; main: running 0"
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_init_container_is_retried_or_fails_the_pod() {
    for (policy, summary) in [
        ("Always", "Pending; one: CrashLoopBackOff 1; main: PodInitializing 0"),
        ("Never", "Failed; one: Error 0; main: PodInitializing 0"),
    ] {
        let world = World::with(json!({"restartPolicy": policy, "initContainers": [container("one", "exit 1 1")]}));
        world.until(5).await;
        assert_eq!(world.summary("web"), summary);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_pull_backs_off_and_holds_no_other_container_up() {
    let late = and(container("late", ""), json!({"image": "late:1"}));
    let world = World::with(json!({"containers": [late, container("main", "")]}));
    world.runtime.lock().absent.insert("late:1".into(), None);
    assert_eq!(world.until(1).await[1..], ["0s pull late:1", "0s start main#0"]);
    assert_eq!(world.summary("web"), "Pending; late: ErrImagePull 0; main: running 0");
    assert_eq!(world.until(20).await, ["10s pull late:1"]);
    assert_eq!(world.summary("web"), "Pending; late: ImagePullBackOff 0; main: running 0");
    world.runtime.lock().absent.insert("late:1".into(), Some(1));
    assert_eq!(world.until(40).await, ["30s pull late:1", "31s start late#0"]);
}

#[tokio::test(start_paused = true)]
async fn each_obstacle_has_its_reason() {
    for (fields, reason) in [
        (json!({"image": "far:1", "imagePullPolicy": "Never"}), "ErrImageNeverPull"),
        (json!({"image": "two words"}), "InvalidImageName"),
        (json!({"securityContext": {"runAsNonRoot": true}}), "CreateContainerConfigError"),
    ] {
        let world = World::with(main_with(fields));
        world.runtime.lock().absent.insert("far:1".into(), Some(0));
        assert_eq!(world.until(100).await, ["0s sandbox#0"]);
        assert_eq!(world.summary("web"), format!("Pending; main: {reason} 0"));
    }
    let mounting = main_with(json!({"volumeMounts": [{"name": "far", "mountPath": "/far"}]}));
    let world = World::with(and(mounting, json!({"volumes": [{"name": "far", "nfs": {"server": "a", "path": "/"}}]})));
    assert_eq!(world.until(100).await, NOTHING);
    assert!(world.has_event("FailedMount"));
}

#[tokio::test(start_paused = true)]
async fn only_a_few_images_are_pulled_at_once() {
    let world = World::new();
    for name in ["a", "b", "c", "d", "e"] {
        world.runtime.lock().absent.insert(name.into(), Some(10));
        world.create(name, main_with(json!({"image": name})));
    }
    let pulls = |journal: Vec<String>| journal.iter().filter(|line| line.contains("pull")).count();
    assert_eq!([pulls(world.until(9).await), pulls(world.until(10).await)], [4, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_new_image_replaces_a_container_or_a_pull_whatever_the_policy() {
    let world = World::with(json!({"restartPolicy": "Never"}));
    world.runtime.lock().absent.insert("app:2".into(), Some(1000));
    let set_image = |image: &str| world.edit("web", |pod| pod["spec"]["containers"][0]["image"] = image.into());
    world.until(1).await;
    set_image("app:2");
    assert_eq!(world.until(5).await, ["1s signal main#0 within 30s", "1s pull app:2"]);
    set_image("app:3");
    assert_eq!(world.until(6).await, ["5s start main#1"]);
    assert_eq!(world.status("web")["containerStatuses"][0]["image"], "app:3");
}

#[tokio::test(start_paused = true)]
async fn liveness_restarts_at_its_threshold_with_its_own_grace_even_after_a_clean_exit() {
    let alive = and(probe("alive", 3), json!({"terminationGracePeriodSeconds": 7}));
    let world = World::with(and(main_with(json!({"livenessProbe": alive})), json!({"restartPolicy": "OnFailure"})));
    world.until(10).await;
    world.runtime.lock().failing.insert("alive".into());
    assert_eq!(world.until(13).await, ["13s signal main#0 within 7s", "13s start main#1"]);
    assert!(world.has_event("Unhealthy") && world.has_event("Killing"));
    assert_eq!(world.summary("web"), "Running ready; main: running 1");
}

#[tokio::test(start_paused = true)]
async fn a_probes_command_has_the_containers_variables_filled_in() {
    let env = json!([{"name": "WHAT", "value": "first"}, {"name": "WHAT", "value": "ready"}]);
    let world = World::with(main_with(json!({"env": env, "readinessProbe": probe("is-$(WHAT)", 1)})));
    world.runtime.lock().failing.insert("is-ready".into());
    world.until(3).await;
    assert_eq!(world.summary("web"), "Running; main: running 0");
}

#[tokio::test(start_paused = true)]
async fn a_mount_is_not_called_recursive_if_the_runtime_cannot_make_it_so() {
    let mount = json!({"name": "data", "mountPath": "/data", "readOnly": true, "recursiveReadOnly": "IfPossible"});
    let volumes = json!({"volumes": [{"name": "data", "emptyDir": {}}]});
    let world = World::with(and(main_with(json!({"volumeMounts": [mount]})), volumes));
    world.until(1).await;
    assert_eq!(world.status("web")["containerStatuses"][0]["volumeMounts"][0]["recursiveReadOnly"], "Disabled");
}

#[tokio::test(start_paused = true)]
async fn a_startup_probe_holds_the_others_back_until_it_gives_up() {
    let probes = json!({"startupProbe": probe("up", 5), "livenessProbe": probe("up", 1)});
    let world = World::with(main_with(probes));
    world.runtime.lock().failing.insert("up".into());
    world.until(4).await;
    assert_eq!(world.summary("web"), "Running; main: running 0");
    assert_eq!(world.until(5).await, ["5s signal main#0 within 30s", "5s start main#1"]);
}

#[tokio::test(start_paused = true)]
async fn readiness_needs_the_probe_and_the_gates_and_others_conditions_stay() {
    let gates = json!({"readinessGates": [{"conditionType": "example.com/routed"}]});
    let world = World::with(and(main_with(json!({"readinessProbe": probe("ready", 1)})), gates));
    world.until(1).await;
    assert_eq!(condition(&world.status("web"), "Ready")["reason"], "ReadinessGatesNotReady");
    let routed = json!({"type": "example.com/routed", "status": "True"});
    world.edit("web", |pod| pod["status"]["conditions"].as_array_mut().unwrap().push(routed));
    world.until(2).await;
    assert_eq!(world.summary("web"), "Running ready; main: running 0");
    world.runtime.lock().failing.insert("ready".into());
    assert_eq!(world.until(4).await, NOTHING);
    assert_eq!(condition(&world.status("web"), "Ready")["reason"], "ContainersNotReady");
    assert_eq!(condition(&world.status("web"), "example.com/routed")["status"], "True");
}

#[tokio::test(start_paused = true)]
async fn a_post_start_hook_holds_the_next_container_back_and_its_failure_stops_its_own() {
    let slow = and(container("first", ""), json!({"lifecycle": {"postStart": {"sleep": {"seconds": 5}}}}));
    let doomed = and(container("second", ""), json!({"lifecycle": {"postStart": hook()}}));
    let world = World::with(json!({"restartPolicy": "Never", "containers": [slow, doomed]}));
    world.runtime.lock().failing.insert("hook".into());
    world.until(4).await;
    assert_eq!(world.summary("web"), "Pending; first: ContainerCreating 0; second: ContainerCreating 0");
    assert_eq!(world.until(9).await, ["5s start second#0", "5s hook", "5s signal second#0 within 30s"]);
    assert!(world.has_event("FailedPostStartHook"));
}

#[tokio::test(start_paused = true)]
async fn an_ephemeral_container_joins_its_target_and_runs_once() {
    let world = World::with(json!({}));
    world.until(1).await;
    let debugger = and(container("debug", "exit 1 2"), json!({"targetContainerName": "main"}));
    world.edit("web", |pod| pod["spec"]["ephemeralContainers"] = json!([debugger]));
    assert_eq!(world.until(60).await, ["1s start debug#0"]);
    assert_eq!(world.summary("web"), "Running ready; main: running 0; debug: Error 0");
    let shared = setpoint_runtime::Share::Container("web-main-0".into());
    assert_eq!(world.runtime.lock().specs["web-debug-0"].processes, shared);
}
