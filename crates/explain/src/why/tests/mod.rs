//! Clusters as lists of objects. Each way to be stuck has its answer in `answers.txt`, which `UPDATE_ANSWERS=1` rewrites.

mod objects;
mod stuck;

use serde_json::{Value, json};
use setpoint_api::table;
use setpoint_reconcile::{Discovered, Discovery, Key, Resource};

use self::objects::*;
use super::world::World;
use super::{Answer, Question};
use crate::{Error, Style};

fn discovery() -> Discovery {
    let kind = |resource, kind: &str, verbs: &[&str]| Discovered {
        resource,
        kind: kind.into(),
        verbs: verbs.iter().map(ToString::to_string).collect(),
        preferred: true,
        scalable: false,
    };
    let built_in = table::resources().filter(|it| it.api_version != "autoscaling/v1");
    let custom = [["example.com", "v1", "widgets", "Widget"], ["setpoint.dev", "v1alpha1", "modules", "Module"]];
    let custom = custom.map(|[group, version, plural, name]| {
        let resource =
            Resource { group: group.into(), version: version.into(), plural: plural.into(), namespaced: true };
        kind(resource, name, &["list", "delete"])
    });
    let all = built_in.map(|it| kind(it.into(), it.kind, it.verbs)).chain(custom);
    Discovery { resources: all.collect(), stale: Vec::new() }
}

/// `about` is `Kind/name`, or empty for the whole namespace. The `forbidden` resources cannot be read.
fn ask_without(forbidden: &[&str], about: &str, objects: &[Value]) -> Result<Answer, Error> {
    let discovery = discovery();
    let question = about.split_once('/').map_or(Question::All(HOME.into()), |(kind, name)| {
        let kind = discovery.resources.iter().find(|it| it.kind == kind).unwrap();
        Question::One(kind.clone(), Key::new(if kind.resource.namespaced { HOME } else { "" }, name))
    });
    let mut world = World::new(&discovery, &question, NOW.parse().unwrap());
    loop {
        let (answer, wants) = (super::answer(&world, &question), world.next_round());
        if wants.is_empty() {
            return answer;
        }
        for want in wants {
            let kind = &discovery.resources.iter().find(|it| it.resource == want.resource).unwrap().kind;
            let kind = if want.is_for_history() { "History" } else { kind };
            let is_wanted = |object: &&Value| {
                let fits = |field: &str, wanted: &str| wanted.is_empty() || object["metadata"][field] == wanted;
                object["kind"] == *kind && fits("namespace", &want.namespace) && fits("name", &want.name)
            };
            let found = objects.iter().filter(is_wanted).map(|object| object.to_string().into()).collect();
            let reply = if forbidden.contains(&&*want.resource.plural) { Err("forbidden".into()) } else { Ok(found) };
            world.learn(want, reply);
        }
    }
}

fn ask(about: &str, objects: &[Value]) -> Answer {
    ask_without(&[], about, objects).unwrap()
}

#[test]
fn each_way_to_be_stuck_has_its_reason_and_its_saved_answer() {
    let mut all = String::new();
    for (title, about, reason, objects) in stuck::cases() {
        let answer = ask(about, &objects);
        let (json, text) = (answer.to_json(), answer.to_text(Style::default()));
        let reasons =
            Vec::from_iter(json["causes"].as_array().unwrap().iter().map(|it| it["reason"].as_str().unwrap()));
        assert_eq!((reasons.join(" "), &json["converged"]), (reason.into(), &json!(false)), "{title}\n{text}");
        all += &format!("=== {title}\n{text}\n\n");
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/why/tests/answers.txt");
    if std::env::var_os("UPDATE_ANSWERS").is_some() {
        std::fs::write(path, &all).unwrap();
    }
    let saved = std::fs::read_to_string(path).unwrap();
    saved.split("=== ").zip(all.split("=== ")).for_each(|(saved, given)| assert_eq!(saved, given));
    assert_eq!(saved.len(), all.len());
}

fn healthy() -> Vec<Value> {
    let template = json!({"metadata": {"labels": {"app": "web"}}});
    let counts = json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
    let daemons = json!({"desiredNumberScheduled": 1, "currentNumberScheduled": 1, "updatedNumberScheduled": 1, "numberAvailable": 1});
    let hook =
        json!({"webhooks": [{"name": "a.example", "clientConfig": {"service": {"namespace": HOME, "name": "web"}}}]});
    let job = |name| object("Job", name, json!({"status": {"conditions": [condition("Complete", "True", "", "")]}}));
    let slice = json!({"metadata": {"labels": {"kubernetes.io/service-name": "web"}}, "endpoints": [{"addresses": ["10.0.0.1"]}]});
    let mut all = deployment("web", 2, 2, ready());
    all.extend([
        node("n1", "True"),
        service("web", "web"),
        object("EndpointSlice", "web-1", slice),
        object("Service", "outside", json!({"spec": {"type": "ExternalName", "selector": {"app": "none"}}})),
        object("Service", "by-hand", json!({})),
        object("Deployment", "off", json!({"spec": {"replicas": 0, "paused": true}})),
        object("StatefulSet", "db", json!({"spec": {"template": template}, "status": counts})),
        object("StatefulSet", "canary", json!({
            "spec": {"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}},
            "status": {"replicas": 3, "updatedReplicas": 1, "availableReplicas": 3},
        })),
        object("ReplicationController", "old", json!({"spec": {"template": template}, "status": {"replicas": 1, "availableReplicas": 1}})),
        object("DaemonSet", "agent", json!({"status": daemons})),
        object("DaemonSet", "gpu", json!({"spec": {"template": {"spec": {"nodeSelector": {"gpu": "yes"}}}}})),
        job("once"),
        object("Job", "later", json!({"spec": {"suspend": true}})),
        object("CronJob", "nightly", json!({})),
        owned("nightly", "CronJob", job("nightly-1")),
        object("Pod", "done", json!({"status": {"phase": "Succeeded"}})),
        object("PersistentVolumeClaim", "data", json!({"status": {"phase": "Bound"}})),
        object("PersistentVolumeClaim", "unused", json!({"spec": {"storageClassName": "late"}, "status": {"phase": "Pending"}})),
        object("StorageClass", "late", json!({"provisioner": "a.example", "volumeBindingMode": "WaitForFirstConsumer"})),
        object("PersistentVolume", "spare", json!({"status": {"phase": "Released"}})),
        object("Ingress", "web", json!({"spec": {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}, "tls": [{}]}})),
        object("PodDisruptionBudget", "web", json!({"spec": {"selector": {"matchLabels": {"app": "web"}}}})),
        object("HorizontalPodAutoscaler", "web", json!({"spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}})),
        object("APIService", "v1.a.example", json!({"status": {"conditions": [condition("Available", "True", "", "")]}})),
        object("ValidatingWebhookConfiguration", "a", hook.clone()),
        object("MutatingWebhookConfiguration", "a", hook),
        object("CustomResourceDefinition", "widgets.example.com", json!({})),
        object("Widget", "ready", json!({"status": {"conditions": [condition("Ready", "True", "", ""), condition("Degraded", "False", "", "")]}})),
        object("ResourceQuota", "full", json!({"spec": {"hard": {"pods": "2"}}, "status": {"used": {"pods": "2"}}})),
        object("Namespace", HOME, json!({})),
        object("Secret", "key", json!({})),
    ]);
    all
}

#[test]
fn healthy_objects_draw_no_complaint() {
    let all = healthy();
    let each =
        all.iter().map(|it| format!("{}/{}", it["kind"].as_str().unwrap(), it["metadata"]["name"].as_str().unwrap()));
    for about in each.chain([String::new()]) {
        let answer = ask(&about, &all);
        assert!(answer.has_converged(), "{}", answer.to_text(Style::default()));
    }
}

#[test]
fn a_survey_names_each_stuck_object_once_and_not_its_parts() {
    let all = [healthy(), deployment("slow", 3, 0, unready()), vec![service("till", "wbe")]].concat();
    let heads = Vec::from_iter(ask("", &all).findings.iter().map(|finding| finding.chain[0].first.to_string()));
    assert_eq!(heads, ["deployment/slow", "service/till"]);
}

#[test]
fn what_may_not_be_read_is_not_taken_for_missing() {
    let spec = json!({"spec": {"volumes": [{"name": "a", "secret": {"secretName": "key"}}]}});
    let all =
        [vec![node("n1", "True")], deployment("web", 1, 0, merged(waiting("ContainerCreating", ""), spec))].concat();
    let answer = ask_without(&["secrets"], "Deployment/web", &all).unwrap().to_json();
    assert_eq!((&answer["causes"][0]["reason"], &answer["unreadable"]), (&json!("InProgress"), &json!(["secrets"])));
    assert!(matches!(ask_without(&["deployments"], "Deployment/web", &all), Err(Error::Unreadable(..))));
    assert!(matches!(ask_without(&[], "Deployment/other", &all), Err(Error::NotFound(_))));
    assert_eq!(
        ask_without(&["replicasets"], "Deployment/web", &all).unwrap().to_json()["causes"][0]["reason"],
        "Hidden"
    );
    assert!(matches!(ask_without(&["pods"], "Service/a", &[service("a", "a")]), Err(Error::Unreadable(..))));
    assert!(matches!(ask_without(&[], "", &all), Err(Error::NotFound(_))));
}

#[test]
fn owners_in_a_circle_or_a_long_line_end() {
    let widget =
        |number: u32, owner: u32| owned(&owner.to_string(), "Widget", object("Widget", &number.to_string(), json!({})));
    let all = Vec::from_iter((0..5000).map(|number| widget((number + 1) % 5000, number)));
    assert!(ask("Widget/0", &all).has_converged() && ask("Widget/0", &[widget(0, 1), widget(1, 0)]).has_converged());
}
