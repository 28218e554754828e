//! The plugins together, on a cluster that is a list of JSON objects.

use serde_json::{Value, json};
use setpoint_api::{json, table};

use super::*;
use crate::testing::merge;

struct Cluster(Vec<Arc<dyn Object>>);

impl Lookup for Cluster {
    fn get(&self, resource: &'static Resource, namespace: &str, name: &str) -> Option<Arc<dyn Object>> {
        self.list(resource, namespace).into_iter().find(|object| object.metadata().name == name)
    }

    fn list(&self, resource: &'static Resource, _: &str) -> Vec<Arc<dyn Object>> {
        self.0.iter().filter(|object| object.type_meta().kind == resource.kind).cloned().collect()
    }
}

impl Cluster {
    /// With the default ServiceAccount.
    fn of(objects: impl IntoIterator<Item = Value>) -> Self {
        let objects = objects.into_iter().chain([object("ServiceAccount/default", json!({}))]);
        Self(objects.map(|object| decode(&object).into()).collect())
    }

    fn write(&self, sent: &Value, old: Option<&Value>, subresource: &str) -> Result<Value, String> {
        let (mut sent, old) = (decode(sent), old.map(decode));
        let request = Request { subresource, old: old.as_deref(), lookup: self };
        let plugins = || Plugin::ALL.iter().filter(|plugin| plugin.standing() == Standing::On);
        let verdict = plugins().try_for_each(|plugin| mutate(*plugin, &mut *sent, &request));
        let verdict = verdict.and_then(|()| plugins().try_for_each(|plugin| validate(*plugin, &*sent, &request)));
        verdict.map(|()| json::to_value(&*sent)).map_err(|refusal| refusal.to_string())
    }

    #[track_caller]
    fn admits(&self, sent: Value) -> Value {
        self.write(&sent, None, "").unwrap()
    }

    #[track_caller]
    fn refuses(&self, sent: Value, because: &str) {
        let why = self.write(&sent, None, "").unwrap_err();
        assert!(why.contains(because), "{why}");
    }
}

fn decode(value: &Value) -> Box<dyn Object> {
    let resource = table::resources().find(|resource| value["kind"] == resource.kind).unwrap();
    let mut object = resource.object_type.blank_object().unwrap();
    assert!(json::decode(value.to_string().as_bytes(), &mut *object).unwrap().is_empty(), "{value}");
    object
}

/// `title` is `Kind/name`.
fn object(title: &str, rest: Value) -> Value {
    let (kind, name) = title.split_once('/').unwrap();
    with(json!({"kind": kind, "metadata": {"name": name}}), rest)
}

fn with(mut base: Value, change: Value) -> Value {
    merge(&mut base, change);
    base
}

fn pod(spec: Value) -> Value {
    object("Pod/a", json!({"spec": with(json!({"containers": [{"name": "app"}]}), spec)}))
}

fn sized(requests: Value, limits: Value) -> Value {
    pod(json!({"containers": [{"name": "app", "resources": {"requests": requests, "limits": limits}}]}))
}

fn claim(size: &str, class: Value) -> Value {
    let spec = json!({"storageClassName": class, "resources": {"requests": {"storage": size}}});
    object("PersistentVolumeClaim/a", json!({"spec": spec}))
}

fn range(item: Value) -> Cluster {
    Cluster::of([object("LimitRange/r", json!({"spec": {"limits": [item]}}))])
}

#[test]
fn a_pod_gets_its_accounts_token_and_pull_secrets() {
    let quiet = json!({"automountServiceAccountToken": false, "imagePullSecrets": [{"name": "registry"}]});
    let cluster = Cluster::of([object("ServiceAccount/quiet", quiet)]);
    let spec = &cluster.admits(pod(json!({})))["spec"];
    assert_eq!(spec["serviceAccountName"], "default");
    assert_eq!(spec["containers"][0]["volumeMounts"][0]["name"], spec["volumes"][0]["name"]);
    assert_eq!(spec["volumes"][0]["projected"]["sources"][0]["serviceAccountToken"]["path"], "token");
    assert_eq!(&cluster.admits(pod(spec.clone()))["spec"], spec, "a copy of a pod gets nothing more");

    let spec = &cluster.admits(pod(json!({"serviceAccountName": "quiet"})))["spec"];
    assert_eq!((&spec["volumes"], &spec["imagePullSecrets"]), (&Value::Null, &json!([{"name": "registry"}])));
    let insists = cluster.admits(pod(json!({"serviceAccountName": "quiet", "automountServiceAccountToken": true})));
    assert!(insists["spec"]["volumes"].is_array());
    cluster.refuses(pod(json!({"serviceAccountName": "absent"})), r#"serviceaccount "absent" not found"#);
}

#[test]
fn a_mirror_pod_has_no_credentials() {
    let mirror = |spec| with(pod(spec), json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}));
    assert_eq!(Cluster::of([]).admits(mirror(json!({})))["spec"]["volumes"], Value::Null);
    for spec in [
        json!({"serviceAccountName": "default"}),
        json!({"imagePullSecrets": [{"name": "s"}]}),
        json!({"volumes": [{"name": "v", "rbd": {"secretRef": {"name": "s"}}}]}),
        json!({"volumes": [{"name": "v", "projected": {"sources": [{"serviceAccountToken": {}}]}}]}),
    ] {
        Cluster::of([]).refuses(mirror(spec), "a mirror pod cannot");
    }
}

#[test]
fn an_account_can_limit_its_pods_secrets() {
    let marks = json!({"kubernetes.io/enforce-mountable-secrets": "true"});
    let account = json!({"metadata": {"annotations": marks}, "secrets": [{"name": "own"}]});
    let cluster = Cluster::of([object("ServiceAccount/default", account)]);
    let using = |name: &str| json!([{"name": "app", "envFrom": [{"secretRef": {"name": name}}]}]);
    let stored = cluster.admits(pod(json!({"containers": using("own")})));
    cluster.refuses(pod(json!({"initContainers": using("other")})), "not among its secrets");
    cluster.refuses(pod(json!({"volumes": [{"name": "v", "secret": {"secretName": "other"}}]})), "its secrets");
    cluster.refuses(pod(json!({"imagePullSecrets": [{"name": "own"}]})), "not among its imagePullSecrets");
    let debugged = with(stored.clone(), json!({"spec": {"ephemeralContainers": using("other")}}));
    assert!(cluster.write(&debugged, Some(&stored), "ephemeralcontainers").is_err());
}

#[test]
fn priority_comes_from_the_class() {
    let usual = object("PriorityClass/usual", json!({"value": 5, "globalDefault": true}));
    let polite = object("PriorityClass/polite", json!({"value": 9, "preemptionPolicy": "Never"}));
    let cluster = Cluster::of([usual.clone(), polite.clone()]);
    let outcome = |pod: Value| json!(["priorityClassName", "priority", "preemptionPolicy"].map(|it| &pod["spec"][it]));
    assert_eq!(outcome(cluster.admits(pod(json!({})))), json!(["usual", 5, "PreemptLowerPriority"]));
    let stored = cluster.admits(pod(json!({"priorityClassName": "polite"})));
    assert_eq!(outcome(cluster.write(&pod(json!({})), Some(&stored), "").unwrap()), json!([null, 9, "Never"]));
    cluster.refuses(pod(json!({"priorityClassName": "absent"})), "no PriorityClass with name absent");
    cluster.refuses(pod(json!({"priority": 6})), "spec.priority");
    cluster.refuses(pod(json!({"preemptionPolicy": "Never"})), "spec.preemptionPolicy");
    cluster.refuses(with(polite, json!({"globalDefault": true})), "usual is the default already");
    cluster.write(&usual, Some(&usual), "").unwrap();
}

#[test]
fn only_the_tolerations_that_a_pod_leaves_open_are_added() {
    for (given, total) in [
        (json!([]), 2),
        (json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]), 3),
        (json!([{"key": "node.kubernetes.io/unreachable", "tolerationSeconds": 5}]), 2),
        (json!([{"operator": "Exists"}]), 1),
    ] {
        let stored = Cluster::of([]).admits(pod(json!({"tolerations": given})));
        assert_eq!(stored["spec"]["tolerations"].as_array().unwrap().len(), total, "{given}");
    }
}

#[test]
fn marks_are_added_once_and_only_to_new_objects() {
    for (title, place, mark) in [
        ("Node/a", "/spec/taints", json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"})),
        ("PersistentVolume/a", "/metadata/finalizers", json!("kubernetes.io/pv-protection")),
        ("PersistentVolumeClaim/a", "/metadata/finalizers", json!("kubernetes.io/pvc-protection")),
        ("VolumeAttributesClass/a", "/metadata/finalizers", json!("kubernetes.io/vac-protection")),
    ] {
        let (cluster, bare) = (Cluster::of([]), object(title, json!({})));
        let stored = cluster.admits(cluster.admits(bare.clone()));
        assert_eq!(stored.pointer(place), Some(&json!([mark])));
        assert_eq!(cluster.write(&bare, Some(&stored), "").unwrap().pointer(place), None);
    }
}

#[test]
fn the_newest_default_class_is_chosen() {
    let class = |title: &str, year: u32, value: &str| {
        let mark = format!("{}.kubernetes.io/is-default-class", title.split('/').next().unwrap().to_lowercase());
        let created = format!("{year}-01-01T00:00:00Z");
        object(title, json!({"metadata": {"creationTimestamp": created, "annotations": {mark: value}}}))
    };
    let cluster = Cluster::of([
        class("StorageClass/a", 2020, "true"),
        class("StorageClass/b", 2021, "true"),
        class("StorageClass/c", 2021, "true"),
        class("StorageClass/d", 2022, "false"),
        class("IngressClass/e", 2020, "true"),
    ]);
    assert_eq!(cluster.admits(claim("1", Value::Null))["spec"]["storageClassName"], "b");
    assert_eq!(cluster.admits(claim("1", json!("")))["spec"]["storageClassName"], "");
    assert_eq!(cluster.admits(object("Ingress/a", json!({})))["spec"]["ingressClassName"], "e");
    let older = object("Ingress/a", json!({"metadata": {"annotations": {"kubernetes.io/ingress.class": "x"}}}));
    assert_eq!(cluster.admits(older)["spec"], json!({}));
}

#[test]
fn a_claim_grows_only_if_bound_and_its_class_allows_it() {
    let classes = [("StorageClass/elastic", true), ("StorageClass/rigid", false)];
    let cluster = Cluster::of(classes.map(|(title, grows)| object(title, json!({"allowVolumeExpansion": grows}))));
    for (class, phase, size, passes) in [
        ("elastic", "Bound", "2Gi", true),
        ("elastic", "Pending", "2Gi", false),
        ("rigid", "Bound", "2Gi", false),
        ("absent", "Bound", "2Gi", false),
        ("rigid", "Bound", "1024Mi", true),
    ] {
        let old = with(claim("1Gi", json!(class)), json!({"status": {"phase": phase}}));
        assert_eq!(cluster.write(&claim(size, json!(class)), Some(&old), "").is_ok(), passes, "{class} {phase} {size}");
    }
}

#[test]
fn a_runtime_class_adds_to_its_pods() {
    let wide = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists"});
    let scheduling = json!({"nodeSelector": {"sandbox": "1"}, "tolerations": [wide, wide]});
    let class = json!({"overhead": {"podFixed": {"cpu": "50m"}}, "scheduling": scheduling});
    let cluster = Cluster::of([object("RuntimeClass/safe", class)]);
    let safe = |spec| pod(with(json!({"runtimeClassName": "safe"}), spec));
    let spec = &cluster.admits(safe(json!({})))["spec"];
    assert_eq!((&spec["overhead"], &spec["nodeSelector"]), (&json!({"cpu": "50m"}), &json!({"sandbox": "1"})));
    assert_eq!(spec["tolerations"].as_array().unwrap()[1..], [wide], "it replaces the default that it covers");
    cluster.refuses(safe(json!({"overhead": {"cpu": "1"}})), "spec.overhead");
    cluster.refuses(pod(json!({"overhead": {"cpu": "1"}})), "spec.overhead");
    cluster.refuses(safe(json!({"nodeSelector": {"sandbox": "2"}})), "spec.nodeSelector[sandbox]");
    cluster.refuses(pod(json!({"runtimeClassName": "absent"})), "not found");
}

#[test]
fn a_limit_range_fills_in_what_is_missing_and_says_so() {
    let defaults =
        json!({"type": "Container", "default": {"cpu": "1"}, "defaultRequest": {"cpu": "1", "memory": "1Mi"}});
    let stored = range(defaults).admits(sized(json!({"cpu": "5m"}), json!({})));
    let expected = json!({"limits": {"cpu": "1"}, "requests": {"cpu": "5m", "memory": "1Mi"}});
    assert_eq!(stored["spec"]["containers"][0]["resources"], expected);
    let note = "LimitRanger plugin set: memory request for container app; cpu limit for container app";
    assert_eq!(stored["metadata"]["annotations"]["kubernetes.io/limit-ranger"], note);
}

#[test]
fn a_limit_range_sets_bounds() {
    let cpu = |amount: &str| if amount.is_empty() { json!({}) } else { json!({"cpu": amount}) };
    for (bound, request, limit, passes) in [
        ("min", "2", "", true),
        ("min", "1999m", "", false),
        ("min", "", "3", false),
        ("max", "", "2", true),
        ("max", "1", "3", false),
        ("max", "1", "", false),
        ("maxLimitRequestRatio", "100m", "200m", true),
        ("maxLimitRequestRatio", "100m", "201m", false),
        ("maxLimitRequestRatio", "0", "1", false),
    ] {
        for type_ in ["Container", "Pod"] {
            let outcome =
                range(json!({"type": type_, bound: cpu("2")})).write(&sized(cpu(request), cpu(limit)), None, "");
            assert_eq!(outcome.is_ok(), passes, "{type_} {bound} {request} {limit}");
        }
    }
    let (cluster, large) = (range(json!({"type": "Pod", "max": cpu("2")})), sized(cpu(""), cpu("3")));
    let half = json!({"resources": {"limits": cpu("1500m")}});
    cluster.refuses(pod(json!({"containers": [half, half]})), "maximum cpu usage per Pod is 2, but it asks for 3");
    assert!(cluster.write(&large, Some(&large), "").is_ok() && cluster.write(&large, Some(&large), "resize").is_err());

    let cluster = range(json!({"type": "PersistentVolumeClaim", "min": {"storage": "2"}, "max": {"storage": "3"}}));
    let passes = ["1", "2", "3", "4"].map(|size| cluster.write(&claim(size, Value::Null), None, "").is_ok());
    assert_eq!(passes, [false, true, true, false]);
}

#[test]
fn pod_security_labels_must_make_sense() {
    for (key, value, passes) in [
        ("enforce", "baseline", true),
        ("warn", "strict", false),
        ("audit-version", "v1.0", true),
        ("audit-version", "v1.02", false),
        ("warn-version", "1.2", false),
        ("other", "x", true),
    ] {
        let labels = json!({format!("pod-security.kubernetes.io/{key}"): value});
        let (cluster, namespace) = (Cluster::of([]), object("Namespace/a", json!({"metadata": {"labels": labels}})));
        assert_eq!(cluster.write(&namespace, None, "").is_ok(), passes, "{key}={value}");
        assert!(cluster.write(&namespace, Some(&namespace), "").is_ok());
    }
}

/// What one plugin makes of a write.
fn only(plugin: Plugin, sent: &Value, old: Option<&Value>) -> Result<Value, String> {
    let (mut sent, old) = (decode(sent), old.map(decode));
    let request = Request { subresource: "", old: old.as_deref(), lookup: &Cluster(vec![]) };
    let verdict = mutate(plugin, &mut *sent, &request).and_then(|()| validate(plugin, &*sent, &request));
    verdict.map(|()| json::to_value(&*sent)).map_err(|refusal| refusal.to_string())
}

#[test]
fn a_pod_from_before_images_were_always_pulled_can_be_debugged() {
    let lax = |name: &str| json!({"name": name, "image": name, "imagePullPolicy": "Never"});
    let debugged = |added: Value| decode(&pod(json!({"containers": [lax("app")], "ephemeralContainers": added})));
    let (old, mut sent) = (debugged(json!([lax("a")])), debugged(json!([lax("a"), lax("b")])));
    let request = Request { subresource: "ephemeralcontainers", old: Some(&*old), lookup: &Cluster(vec![]) };
    assert!(validate(Plugin::AlwaysPullImages, &*sent, &request).is_err());
    mutate(Plugin::AlwaysPullImages, &mut *sent, &request).unwrap();
    validate(Plugin::AlwaysPullImages, &*sent, &request).unwrap();
    let spec = &json::to_value(&*sent)["spec"];
    let all = [&spec["containers"][0], &spec["ephemeralContainers"][0], &spec["ephemeralContainers"][1]];
    assert_eq!(all.map(|container| &container["imagePullPolicy"]), ["Never", "Never", "Always"]);
}

#[test]
fn every_new_image_is_always_pulled() {
    let running = |image: &str| {
        let container = json!({"name": "app", "image": image, "imagePullPolicy": "Never"});
        pod(json!({"initContainers": [container], "containers": [container]}))
    };
    for (old, expected) in [(None, "Always"), (Some(running("old")), "Always"), (Some(running("new")), "Never")] {
        let spec = only(Plugin::AlwaysPullImages, &running("new"), old.as_ref()).unwrap()["spec"].take();
        assert_eq!(["initContainers", "containers"].map(|list| &spec[list][0]["imagePullPolicy"]), [expected; 2]);
    }
    let request = Request { subresource: "", old: None, lookup: &Cluster(vec![]) };
    assert!(validate(Plugin::AlwaysPullImages, &*decode(&running("new")), &request).is_err());
}

#[test]
fn external_addresses_can_stay_or_go_but_not_come() {
    let service = |addresses: &[&str]| object("Service/a", json!({"spec": {"externalIPs": addresses}}));
    let old = service(&["192.0.2.1", "192.0.2.2"]);
    assert!(only(Plugin::DenyServiceExternalIPs, &service(&["192.0.2.2"]), Some(&old)).is_ok());
    assert!(only(Plugin::DenyServiceExternalIPs, &service(&["192.0.2.3"]), Some(&old)).is_err());
    assert!(only(Plugin::DenyServiceExternalIPs, &old, None).is_err());
}

#[test]
fn a_pod_tolerates_the_devices_that_it_asks_for_once() {
    let sent = sized(json!({"cpu": "1", "example.com/gpu": "1"}), json!({}));
    let admitted = only(Plugin::ExtendedResourceToleration, &sent, None).unwrap();
    let expected = json!([{"key": "example.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]);
    assert_eq!(admitted["spec"]["tolerations"], expected);
    assert_eq!(only(Plugin::ExtendedResourceToleration, &admitted, Some(&admitted)), Ok(admitted));
}

#[test]
fn required_anti_affinity_is_limited_to_nodes() {
    for (key, is_admitted) in [("kubernetes.io/hostname", true), ("topology.kubernetes.io/zone", false)] {
        let rules = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": key}]});
        let sent = pod(json!({"affinity": {"podAntiAffinity": rules}}));
        assert_eq!(only(Plugin::LimitPodHardAntiAffinityTopology, &sent, None).is_ok(), is_admitted);
    }
}
