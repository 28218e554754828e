use setpoint_api::core::v1::Taint;

use super::*;

fn profile() -> Profile {
    let mut profile = Profile { name: "n".into(), max_pods: 110, ..Profile::default() };
    profile.addresses = vec!["192.0.2.1".parse().unwrap()];
    profile.endpoint = Endpoint { port: 10250, annotations: vec![("key".into(), "first".into())] };
    profile.identity.cores = 2;
    profile.identity.info.boot_id = "first".into();
    profile
}

fn facts() -> Facts {
    Facts { runtime: "some://1".into(), memory_bytes: 1 << 30, disk_bytes: 1000 << 10, ..Facts::default() }
}

fn at(seconds: i64) -> Time {
    Time::from_unix(seconds).unwrap()
}

fn written(write: &Write) -> Node {
    write.object::<Node>().unwrap().clone()
}

fn told(write: &Write) -> Vec<&str> {
    write.success_notes().map(|note| note.reason).collect()
}

fn registered() -> Node {
    written(&decide(&profile(), &facts(), None, at(1)).unwrap())
}

#[test]
fn one_write_registers_a_ready_node_and_none_follows() {
    let write = decide(&profile(), &facts(), None, at(1)).unwrap();
    assert_eq!(write.to_string(), "create nodes n");
    assert_eq!(told(&write), ["NodeHasSufficientMemory", "NodeHasNoDiskPressure", "NodeHasSufficientPID", "NodeReady"]);
    let node = written(&write);
    assert_eq!(node.metadata.labels["setpoint.dev/node"], "real");
    assert!(decide(&profile(), &facts(), Some(&node), at(100_000)).is_none());
}

#[test]
fn allocatable_leaves_out_reserves_and_hard_thresholds_and_is_never_negative() {
    let mut profile = profile();
    let reserve = |pairs: [(&str, &str); 2]| pairs.map(|(name, amount)| (name.into(), amount.parse().unwrap())).into();
    let left = |profile: &Profile| {
        let node = written(&decide(profile, &facts(), None, at(1)).unwrap());
        ["cpu", "memory", "ephemeral-storage"].map(|name| node.status.allocatable[name].to_string())
    };
    profile.settings.reserved = reserve([("cpu", "500m"), ("memory", "24Mi")]);
    assert_eq!(left(&profile), ["1500m", "900Mi", "900Ki"]);
    profile.settings.reserved = reserve([("cpu", "3"), ("memory", "1Ti")]);
    assert_eq!(left(&profile), ["0", "0", "900Ki"]);
}

#[test]
fn trouble_is_reported_and_a_new_message_is_no_transition() {
    let troubled = |why: &str| Facts { trouble: Some(why.into()), ..facts() };
    let first = decide(&profile(), &troubled("no runtime"), Some(&registered()), at(2)).unwrap();
    assert_eq!((first.to_string().as_str(), told(&first)), ("update nodes/status n", vec!["NodeNotReady"]));
    let second = decide(&profile(), &troubled("no network"), Some(&written(&first)), at(3)).unwrap();
    assert!(told(&second).is_empty());
    let ready = written(&second).condition("Ready").unwrap().clone();
    assert_eq!((&*ready.status, ready.last_transition_time), ("False", at(2)));
    assert!(ready.message.ends_with("no network"));
}

#[test]
fn a_node_that_was_given_up_on_reports_again() {
    let mut node = registered();
    node.status.conditions.iter_mut().for_each(|condition| condition.status = "Unknown".into());
    let node = written(&decide(&profile(), &facts(), Some(&node), at(9)).unwrap());
    let ready = node.condition("Ready").unwrap();
    assert_eq!((&*ready.status, ready.last_heartbeat_time), ("True", at(9)));
}

#[test]
fn others_conditions_and_extended_resources_stay() {
    let mut node = registered();
    node.status.conditions.push(NodeCondition { type_: "KernelDeadlock".into(), ..NodeCondition::default() });
    node.status.capacity.extend(["cpu", "example.com/dongle"].map(|name| (name.into(), Quantity::from_units(7))));
    let mut node = written(&decide(&profile(), &facts(), Some(&node), at(2)).unwrap());
    assert!(node.condition("KernelDeadlock").is_some());
    assert_eq!(["cpu", "example.com/dongle"].map(|name| node.status.allocatable[name].units()), [2, 7]);
    node.status.capacity.remove("example.com/dongle");
    let node = written(&decide(&profile(), &facts(), Some(&node), at(3)).unwrap());
    assert_eq!(node.status.allocatable, registered().status.allocatable);
}

#[test]
fn labels_and_taints_from_flags_are_only_for_a_new_node() {
    let mut profile = profile();
    profile.settings.labels.insert("disk".into(), "fast".into());
    profile.settings.taints.push(Taint { key: "gpu".into(), ..Taint::default() });
    let node = written(&decide(&profile, &facts(), None, at(1)).unwrap());
    assert_eq!((&*node.metadata.labels["disk"], node.spec.taints.len()), ("fast", 1));
    assert!(decide(&profile, &facts(), Some(&registered()), at(2)).is_none());
}

#[test]
fn a_new_key_is_published_and_a_reboot_is_told() {
    let mut profile = profile();
    profile.endpoint.annotations = vec![("key".into(), "second".into())];
    profile.identity.info.boot_id = "second".into();
    let first = decide(&profile, &facts(), Some(&registered()), at(2)).unwrap();
    assert_eq!((&*first.to_string(), &*written(&first).metadata.annotations["key"]), ("update nodes n", "second"));
    assert_eq!(told(&decide(&profile, &facts(), Some(&written(&first)), at(2)).unwrap()), ["Rebooted"]);
}

#[test]
fn what_a_silent_runtime_said_before_stays() {
    let mut node = registered();
    node.status.images.push(ContainerImage::default());
    assert!(decide(&profile(), &Facts { runtime: String::new(), ..facts() }, Some(&node), at(2)).is_none());
}

#[test]
fn a_long_name_is_cut_to_a_valid_label() {
    let name = format!("{}.example", "a".repeat(62));
    assert_eq!(as_label(&name), "a".repeat(62));
}
