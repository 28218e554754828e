//! Random objects for the user to create.

use serde_json::{Value, json};

use super::{Workload, one_in, pick};

pub(super) const READY: &str = "simulate.setpoint.dev/ready";
const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

/// Small, so that pods compete for it.
pub(super) fn node(name: &str, number: u16) -> Value {
    let room = json!({"cpu": "2", "memory": "4Gi", "pods": "14"});
    json!({
        "metadata": {"name": name, "labels": {HOST: name, ZONE: format!("zone-{}", number % 2)}},
        "status": {"capacity": room, "allocatable": room},
    })
}

pub(super) fn workload(kind: Workload, name: &str) -> Value {
    let (selector, min_ready) = (json!({"matchLabels": {"app": name}}), pick(&[0, 0, 3, 10]));
    let mut spec = match kind {
        Workload::Deployment => json!({
            "strategy": strategy(),
            "progressDeadlineSeconds": 90,
            "revisionHistoryLimit": pick(&[0, 2, 10]),
        }),
        Workload::ReplicaSet | Workload::ReplicationController => json!({}),
        Workload::StatefulSet => stateful(),
        Workload::DaemonSet => {
            let (surge, unavailable) = pick(&[(0, 1), (0, 2), (1, 0), (2, 0)]);
            json!({"updateStrategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}})
        }
        Workload::Job => return json!({"metadata": {"name": name}, "spec": job(name)}),
        Workload::CronJob => return json!({"metadata": {"name": name}, "spec": cron_job(name)}),
    };
    spec["template"] = template(name);
    spec["selector"] = if kind == Workload::ReplicationController { json!({"app": name}) } else { selector };
    spec["minReadySeconds"] = json!(min_ready);
    if kind != Workload::DaemonSet {
        spec["replicas"] = json!(fastrand::u8(1..=5));
    }
    json!({"metadata": {"name": name}, "spec": spec})
}

/// In a form that also serves as a patch.
pub(super) fn strategy() -> Value {
    if one_in(4) {
        return json!({"type": "Recreate", "rollingUpdate": null});
    }
    let (surge, unavailable) = pick(&[
        (json!(1), json!(0)),
        (json!(0), json!(1)),
        (json!(1), json!(1)),
        (json!(2), json!("50%")),
        (json!("25%"), json!("25%")),
    ]);
    json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}})
}

/// A patch of a pod template. There are few releases, so going back to an earlier one is common.
pub(super) fn release() -> Value {
    let release = pick(&["one", "one", "two", "two", "slow", "slow", "never-ready", "fits-nowhere"]);
    json!({
        "metadata": {"annotations": {
            "simulate.setpoint.dev/start-delay": (release == "slow").then_some("12s"),
            READY: (release == "never-ready").then_some("false"),
        }},
        "spec": {
            "containers": [{"name": "app", "image": format!("app:{release}")}],
            "nodeSelector": (release == "fits-nowhere").then(|| json!({ZONE: "none"})),
        },
    })
}

fn template(name: &str) -> Value {
    let mut container = json!({
        "name": "app",
        "image": "app:one",
        "resources": {"requests": {"cpu": pick(&["50m", "100m", "250m", "700m"]), "memory": pick(&["64Mi", "1Gi"])}},
    });
    let (own, mut spec) = (json!({"matchLabels": {"app": name}}), json!({}));
    match fastrand::u8(..8) {
        0 => container["ports"] = json!([{"containerPort": 80, "hostPort": 8080}]),
        1 => {
            let terms = json!([{"labelSelector": own, "topologyKey": HOST}]);
            spec["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
        }
        2 => {
            let spread =
                json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": own});
            spec["topologySpreadConstraints"] = json!([spread]);
        }
        _ => {}
    }
    if one_in(5) {
        spec["priorityClassName"] = json!("high");
    }
    if one_in(2) {
        // Otherwise the pods of a dead node stay for five minutes.
        let key = "node.kubernetes.io/unreachable";
        spec["tolerations"] =
            json!([{"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 10}]);
    }
    spec["containers"] = json!([container]);
    json!({"metadata": {"labels": {"app": name}}, "spec": spec})
}

fn stateful() -> Value {
    let policy = || pick(&["Retain", "Delete"]);
    json!({
        "podManagementPolicy": pick(&["OrderedReady", "OrderedReady", "Parallel"]),
        "volumeClaimTemplates": Vec::from_iter(one_in(2).then(|| claim("data"))),
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": policy(), "whenScaled": policy()},
    })
}

fn job(name: &str) -> Value {
    let mut template = template(name);
    template["spec"]["restartPolicy"] = json!("Never");
    template["metadata"]["annotations"] = json!({
        "simulate.setpoint.dev/exit-after": pick(&["0s", "5s", "30s"]),
        "simulate.setpoint.dev/exit-code": pick(&["0", "0", "0", "1"]),
    });
    json!({
        "template": template,
        "completions": fastrand::u8(1..=5),
        "parallelism": fastrand::u8(1..=3),
        "backoffLimit": fastrand::u8(..=3),
        "completionMode": pick(&["NonIndexed", "Indexed"]),
        "podReplacementPolicy": pick(&["TerminatingOrFailed", "Failed"]),
        "activeDeadlineSeconds": one_in(6).then_some(45),
        "ttlSecondsAfterFinished": one_in(2).then(|| pick(&[0, 30])),
    })
}

fn cron_job(name: &str) -> Value {
    json!({
        "schedule": pick(&["* * * * *", "*/2 * * * *"]),
        "concurrencyPolicy": pick(&["Allow", "Forbid", "Replace"]),
        "successfulJobsHistoryLimit": fastrand::u8(..=2),
        "jobTemplate": {"spec": job(name)},
    })
}

/// `local` waits for a pod, and its volumes are each on one node. `shared` binds at once.
pub(super) const CLASSES: [(&str, &str); 2] = [("local", "WaitForFirstConsumer"), ("shared", "Immediate")];

pub(super) fn claim(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {
        "storageClassName": pick(&CLASSES).0,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }})
}

pub(super) fn volume(name: &str, node: &str) -> Value {
    let class = pick(&CLASSES).0;
    let term = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]});
    json!({"metadata": {"name": name}, "spec": {
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "hostPath": {"path": "/data"},
        "nodeAffinity": (class == "local").then(|| json!({"required": {"nodeSelectorTerms": [term]}})),
    }})
}

pub(super) fn service(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"selector": {"app": name}, "ports": [{"port": 80}]}})
}

pub(super) fn budget(name: &str) -> Value {
    let limit = pick(&["minAvailable", "maxUnavailable"]);
    json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": name}}, limit: 1}})
}
