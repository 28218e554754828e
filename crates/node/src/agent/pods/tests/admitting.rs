//! Admission and resizing, on a node with 2 cores and the label `disk=fast`.

use super::*;

fn cores(amount: &str) -> Value {
    json!({"requests": {"cpu": amount}, "limits": {"cpu": amount}})
}

fn sized(amount: &str) -> Value {
    main_with(json!({"resources": cores(amount)}))
}

fn resize(world: &World, resources: Value) {
    world.edit("web", |pod| pod["spec"]["containers"][0]["resources"] = resources);
}

fn applied(world: &World) -> Value {
    world.status("web")["containerStatuses"][0]["resources"].clone()
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_does_not_suit_the_node_fails_with_the_reason() {
    let port = |more| main_with(json!({"ports": [and(json!({"containerPort": 1, "hostPort": 80}), more)]}));
    let unsafe_sysctl = json!({"securityContext": {"sysctls": [{"name": "kernel.msgmax", "value": "1"}]}});
    for (spec, reason) in [
        (sized("1"), None),
        (sized("1001m"), Some("OutOfcpu")),
        (json!({"nodeSelector": {"disk": "fast"}}), None),
        (json!({"nodeSelector": {"disk": "slow"}}), Some("NodeAffinity")),
        (port(json!({"protocol": "UDP"})), None),
        (port(json!({"hostIP": "192.0.2.1"})), Some("NodePorts")),
        (json!({"os": {"name": "windows"}}), Some("PodOSNotSupported")),
        (unsafe_sysctl, Some("SysctlForbidden")),
    ] {
        let first = json!({"resources": cores("1"), "ports": [{"containerPort": 1, "hostPort": 80}]});
        let world = World::with(main_with(first));
        world.until(1).await;
        world.create("second", spec);
        world.until(2).await;
        let expected = reason.map_or("Running ready; main: running 0".into(), |reason| format!("Failed {reason}"));
        assert_eq!(world.summary("second"), expected);
        assert!(reason.is_none_or(|reason| world.has_event(reason)));
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_the_pods_that_run_keep_their_room() {
    let mut world = World::with(sized("2"));
    world.until(1).await;
    world.kill_agent().await;
    world.create("another", sized("1"));
    world.start_agent();
    assert_eq!(world.until(2).await, NOTHING);
    assert_eq!(world.summary("another"), "Failed OutOfcpu");
    world.delete("another", 0);
    world.until(3).await;
    assert_eq!(Vec::from_iter(world.server.lock().pods.keys()), ["web"]);
}

#[tokio::test(start_paused = true)]
async fn the_pods_limit_rises_before_its_containers_and_falls_after() {
    let world = World::with(sized("500m"));
    world.until(1).await;
    for (second, amount, limits) in [(1, "1", [1000, 1000, 1000]), (2, "200m", [1000, 200, 200])] {
        resize(&world, cores(amount));
        let steps = ["pod", "main#0", "pod"]
            .iter()
            .zip(limits)
            .map(|(what, to)| format!("{second}s limit {what} to Some({to})"));
        assert_eq!(world.until(second + 1).await, Vec::from_iter(steps));
        assert_eq!(applied(&world), cores(amount));
        assert_eq!(condition(&world.status("web"), "PodResizeInProgress"), Value::Null);
    }
    assert!(world.has_event("ResizeCompleted"));
}

#[tokio::test(start_paused = true)]
async fn a_resize_that_does_not_fit_waits_for_room_even_across_restarts() {
    let mut world = World::with(sized("1"));
    world.create("other", sized("1"));
    world.until(1).await;
    for (second, amount, reason) in [(2, "3", "Infeasible"), (3, "2", "Deferred")] {
        resize(&world, cores(amount));
        world.until(second).await;
        assert_eq!(condition(&world.status("web"), "PodResizePending")["reason"], reason);
    }
    world.kill_agent().await;
    world.runtime.end("web-main-0", 1);
    world.start_agent();
    world.until(4).await;
    assert_eq!(world.runtime.lock().specs["web-main-1"].resources.cpu_limit_millis, Some(1000));
    world.delete("other", 1);
    world.until(5).await;
    assert_eq!((applied(&world), condition(&world.status("web"), "PodResizePending")), (cores("2"), Value::Null));
}

#[tokio::test(start_paused = true)]
async fn a_resize_policy_can_ask_for_a_restart() {
    let policy = json!([{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]);
    let world = World::with(main_with(json!({"resources": cores("1"), "resizePolicy": policy})));
    world.until(1).await;
    resize(&world, cores("2"));
    assert_eq!(world.until(2).await, ["1s signal main#0 within 30s", "1s limit pod to Some(2000)", "1s start main#1"]);
    assert_eq!(applied(&world), cores("2"));
}

#[tokio::test(start_paused = true)]
async fn a_memory_limit_is_not_lowered_below_what_is_in_use() {
    let memory = |amount| json!({"requests": {"memory": amount}, "limits": {"memory": amount}});
    let world = World::with(main_with(json!({"resources": memory("100Mi")})));
    world.until(1).await;
    resize(&world, memory("10Mi"));
    assert_eq!(world.until(60).await, NOTHING);
    assert_eq!(condition(&world.status("web"), "PodResizeInProgress")["reason"], "Error");
    assert_eq!(applied(&world), memory("100Mi"));
}
