//! Ways to be stuck.

use serde_json::{Value, json};

use super::objects::*;

/// A title, what is asked about, the reasons in the answer, and the cluster.
type Case = (&'static str, &'static str, &'static str, Vec<Value>);

pub(super) fn cases() -> impl Iterator<Item = Case> {
    [scheduling(), running(), refused(), rollouts(), services(), deletions(), extensions(), own_kinds(), quiet_ones()]
        .into_iter()
        .flatten()
}

/// A Deployment none of whose three pods is available, on a healthy node, among `others`.
fn web(pods: Value, others: &[Value]) -> Vec<Value> {
    [&deployment("web", 3, 0, pods)[..], &[node("n1", "True")], others].concat()
}

fn of_web(title: &'static str, reasons: &'static str, pods: Value, others: &[Value]) -> Case {
    (title, "Deployment/web", reasons, web(pods, others))
}

fn container(fields: Value) -> Value {
    json!({"containers": [merged(json!({"name": "app", "image": "shop/web:2"}), fields)]})
}

fn scheduling() -> Vec<Case> {
    let full = "0/1 nodes are available: 1 Insufficient cpu. preemption: 0/1 nodes are available: 1 No preemption victims found.";
    let (cpu, unbound) = (
        |amount| container(json!({"resources": {"requests": {"cpu": amount}}})),
        "pod has unbound immediate PersistentVolumeClaims",
    );
    let with_claim =
        || pending(unbound, json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "orders"}}]}));
    let claim = |class| {
        object(
            "PersistentVolumeClaim",
            "orders",
            json!({"spec": {"storageClassName": class}, "status": {"phase": "Pending"}}),
        )
    };
    let class = object("StorageClass", "fast", json!({"provisioner": "disks.example"}));
    let no_room = warning("PersistentVolumeClaim-orders", "ProvisioningFailed", "the pool is full");
    let lease = object(
        "Lease",
        "kube-scheduler",
        json!({"metadata": {"namespace": "kube-system"}, "spec": {"renewTime": "2026-01-01T11:50:00.000000Z"}}),
    );
    let new = merged(pending("", json!({})), json!({"metadata": {"creationTimestamp": LATELY}}));
    vec![
        of_web("full nodes", "Unschedulable", pending(full, cpu("3")), &[]),
        of_web("a pod larger than any node", "TooLarge", pending(full, cpu("7")), &[]),
        of_web(
            "a slip in a node selector",
            "SelectorMiss",
            pending(full, json!({"nodeSelector": {"disk": "sdd"}})),
            &[],
        ),
        ("no nodes", "Deployment/web", "NoNodes", deployment("web", 3, 0, pending("no nodes available", json!({})))),
        of_web(
            "a scheduling gate",
            "Gated",
            pending("", json!({"schedulingGates": [{"name": "example.com/budget"}]})),
            &[],
        ),
        of_web(
            "a scheduler that does not exist",
            "ControllerDown",
            pending("", json!({"schedulerName": "volcano"})),
            &[],
        ),
        of_web("a scheduler that has died", "ControllerDown", new.clone(), &[lease]),
        of_web("pods that are only new", "InProgress", new, &[]),
        ("forty pods without their claim", "Deployment/web", "Missing", deployment("web", 40, 0, with_claim())),
        of_web("a slip in a storage class", "Missing", with_claim(), &[claim("fats"), class.clone()]),
        of_web("a claim with no class and no volume", "NoVolume", with_claim(), &[claim("")]),
        of_web("a provisioner that fails", "NotProvisioned", with_claim(), &[claim("fast"), class, no_room]),
        (
            "a dead node",
            "Deployment/web",
            "NodeDown",
            [deployment("web", 3, 0, unready()), vec![node("n1", "Unknown")]].concat(),
        ),
    ]
}

fn running() -> Vec<Case> {
    let (creating, with) = (|| waiting("ContainerCreating", ""), |pods, spec| merged(pods, json!({"spec": spec})));
    let key =
        container(json!({"env": [{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "flags", "key": "theme"}}}]}));
    let volumes = json!({"volumes": [{"name": "a", "secret": {"secretName": "tls"}}, {"name": "b", "configMap": {"name": "spare", "optional": true}}]});
    let events = |reason, message: &str| {
        [0, 1, 2].map(|it| {
            warning(&format!("Pod-web-7d4-0{it}"), reason, &message.replace("NAME", &format!("web-7d4-0{it}")))
        })
    };
    let pulling = || waiting("ImagePullBackOff", "Back-off pulling image");
    let init = json!({
        "spec": {"initContainers": [{"name": "await-db"}]},
        "status": {"initContainerStatuses": [{"name": "await-db", "state": {"running": {"startedAt": EARLIER}}}]},
    });
    let gated = merged(
        ready(),
        json!({"spec": {"readinessGates": [{"conditionType": "lb.example/in"}]}, "status": {"conditions": []}}),
    );
    let evicted = json!({"status": {"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory."}});
    let mut mixed = web(crashing(2, "Error"), &[]);
    mixed[2] = merged(mixed[2].take(), pulling());
    vec![
        of_web(
            "an image that is not there",
            "ImageUnavailable",
            pulling(),
            &events("Failed", "Failed to pull image \"shop/web:2\": not found"),
        ),
        of_web(
            "a missing pull secret",
            "Missing",
            with(pulling(), json!({"imagePullSecrets": [{"name": "registry"}]})),
            &[],
        ),
        of_web("a missing Secret", "Missing", with(creating(), volumes), &[]),
        of_web("a missing key", "MissingKey", with(creating(), key), &[object("ConfigMap", "flags", json!({}))]),
        of_web(
            "a volume that does not mount",
            "CannotStart",
            creating(),
            &events("FailedMount", "no such folder for NAME"),
        ),
        of_web(
            "a container that cannot be made",
            "CannotStart",
            waiting("CreateContainerConfigError", "image will run as root"),
            &[],
        ),
        of_web("a crash loop", "Crashing", crashing(1, "Error"), &[]),
        of_web(
            "too little memory",
            "OutOfMemory",
            with(crashing(137, "OOMKilled"), container(json!({"resources": {"limits": {"memory": "64Mi"}}}))),
            &[],
        ),
        of_web(
            "a liveness probe",
            "ProbeFailing",
            crashing(137, "Error"),
            &events("Unhealthy", "Liveness probe failed: connection refused"),
        ),
        of_web(
            "a readiness probe",
            "ProbeFailing",
            unready(),
            &events("Unhealthy", "Readiness probe failed: HTTP probe failed with statuscode: 503"),
        ),
        of_web("a container that is never ready", "NotReady", unready(), &[]),
        of_web("an init container that waits", "InitRunning", merged(waiting("PodInitializing", ""), init), &[]),
        of_web("a readiness gate", "ReadinessGate", gated, &[]),
        ("an evicted pod", "Pod/alone", "PodFailed", vec![pod("alone", evicted)]),
        ("two causes, the worse first", "Deployment/web", "Crashing ImageUnavailable", mixed),
    ]
}

fn refused() -> Vec<Case> {
    let case = |title, reasons, message: &str, template: Value, others: &[Value]| {
        let mut all = deployment("web", 3, 0, Value::Null);
        let failure = condition("ReplicaFailure", "True", "FailedCreate", message);
        all.truncate(2);
        all[1] = merged(
            all[1].take(),
            json!({"spec": {"template": {"spec": template}}, "status": {"replicas": 0, "conditions": [failure]}}),
        );
        (title, "Deployment/web", reasons, [&all, others].concat())
    };
    let quota = "pods \"web-1\" is forbidden: exceeded quota: budget, requested: pods=1, used: pods=2, limited: pods=2";
    let dead = "Internal error occurred: failed calling webhook \"policy.example\": connection refused";
    let client = json!({"service": {"namespace": HOME, "name": "policy"}});
    let hook = object(
        "ValidatingWebhookConfiguration",
        "policy",
        json!({"webhooks": [{"name": "policy.example", "clientConfig": client}]}),
    );
    let behind =
        [vec![hook, service("policy", "policy"), node("n1", "True")], deployment("policy", 1, 0, crashing(1, "Error"))]
            .concat();
    let set = vec![object("StatefulSet", "db", json!({})), warning("StatefulSet-db", "FailedCreate", quota)];
    vec![
        case("a quota", "QuotaExceeded", quota, json!({}), &[]),
        ("a quota, told only in an Event", "StatefulSet/db", "QuotaExceeded", set),
        case(
            "pod security",
            "Refused",
            "pods \"web-1\" is forbidden: violates PodSecurity \"baseline:latest\": privileged",
            json!({}),
            &[],
        ),
        case("a missing account", "Missing", "serviceaccount not found", json!({"serviceAccountName": "runner"}), &[]),
        case("a webhook at a URL", "WebhookDown", dead, json!({}), &[]),
        case("a webhook whose pod crashes", "Crashing", dead, json!({}), &behind),
    ]
}

fn rollouts() -> Vec<Case> {
    let changed = |pods, available, change| {
        let mut all = [deployment("web", 3, available, pods), vec![node("n1", "True")]].concat();
        all[0] = merged(all[0].take(), change);
        all
    };
    let late = json!({"status": {"updatedReplicas": 1, "conditions": [condition("Progressing", "False", "ProgressDeadlineExceeded", "")]}});
    let set = |strategy, available, pods| {
        let status = json!({"replicas": 1, "availableReplicas": available, "updateRevision": "new"});
        let set =
            object("StatefulSet", "db", json!({"spec": {"updateStrategy": {"type": strategy}}, "status": status}));
        vec![set, owned("db", "StatefulSet", pod("db-0", pods)), node("n1", "True")]
    };
    let job =
        |reason| object("Job", "report", json!({"status": {"conditions": [condition("Failed", "True", reason, "")]}}));
    let cron = vec![
        object("CronJob", "nightly", json!({})),
        owned("nightly", "CronJob", job("BackoffLimitExceeded")),
        owned("report", "Job", pod("report-1", failed(3))),
        node("n1", "True"),
    ];
    let daemons =
        object("DaemonSet", "agent", json!({"spec": {"template": {"spec": {"nodeSelector": {"disc": "ssd"}}}}}));
    let autoscaler = |status| {
        object(
            "HorizontalPodAutoscaler",
            "web",
            json!({"spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}, "status": status}),
        )
    };
    let blind = json!({"conditions": [condition("ScalingActive", "False", "FailedGetResourceMetric", "missing request for cpu")]});
    let turn = |turn: usize| {
        let change = json!({"path": ["spec", "replicas"], "before": 1 + turn % 2, "after": 2 - turn % 2});
        json!({"time": LATELY, "user": (["deployer", "scaler"][turn % 2]), "changes": [change]})
    };
    let history = object("History", "web", json!({"entries": Vec::from_iter((0..6).map(turn)), "endsWithGap": false}));
    vec![
        ("a fight", "Deployment/web", "Fight", [deployment("web", 1, 1, ready()), vec![history]].concat()),
        (
            "a paused rollout",
            "Deployment/web",
            "Paused",
            changed(ready(), 3, json!({"spec": {"paused": true}, "status": {"updatedReplicas": 0}})),
        ),
        ("a stalled rollout", "Deployment/web", "Stalled", changed(ready(), 3, late.clone())),
        ("a stalled rollout with a cause", "Deployment/web", "NotReady", changed(unready(), 0, late)),
        (
            "dead controllers",
            "Deployment/web",
            "ControllerDown",
            changed(ready(), 3, json!({"metadata": {"generation": 2}})),
        ),
        ("OnDelete", "StatefulSet/db", "UpdatesOnDelete", set("OnDelete", 1, ready())),
        (
            "a broken pod in the way of its repair",
            "StatefulSet/db",
            "OldPodBlocks Crashing",
            set("RollingUpdate", 0, crashing(1, "Error")),
        ),
        ("a Job past its deadline", "Job/report", "JobFailed", vec![job("DeadlineExceeded")]),
        ("a CronJob whose Job has failed", "CronJob/nightly", "Crashing", cron),
        (
            "a DaemonSet with a slip in its selector",
            "DaemonSet/agent",
            "SelectorMiss",
            vec![daemons, node("n1", "True")],
        ),
        ("an autoscaler with no target", "HorizontalPodAutoscaler/web", "Missing", vec![autoscaler(json!({}))]),
        (
            "an autoscaler with no metrics",
            "HorizontalPodAutoscaler/web",
            "Reported",
            web(ready(), &[autoscaler(blind)]),
        ),
    ]
}

fn services() -> Vec<Case> {
    let among = |others: &[Value]| [&deployment("checkout", 2, 2, ready())[..], others].concat();
    let named = merged(service("till", "checkout"), json!({"spec": {"ports": [{"port": 80, "targetPort": "http"}]}}));
    let ingress = object(
        "Ingress",
        "shop",
        json!({"spec": {"defaultBackend": {"service": {"name": "til", "port": {"number": 80}}}}}),
    );
    let budget =
        object("PodDisruptionBudget", "safe", json!({"spec": {"selector": {"matchLabels": {"app": "Checkout"}}}}));
    vec![
        ("a slip in a selector", "Service/till", "SelectorMiss", among(&[service("till", "chekout")])),
        ("a selector for nothing", "Service/till", "NothingSelected", among(&[service("till", "billing")])),
        ("a Service whose pods crash", "Service/web", "Crashing", web(crashing(1, "Error"), &[service("web", "web")])),
        ("a port that no pod has", "Service/till", "PortMissing", among(&[named])),
        ("endpoints that nobody lists", "Service/till", "ControllerDown", among(&[service("till", "checkout")])),
        (
            "no load balancer",
            "Service/edge",
            "NoLoadBalancer",
            vec![object("Service", "edge", json!({"spec": {"type": "LoadBalancer"}}))],
        ),
        ("an Ingress to nowhere", "Ingress/shop", "Missing", vec![ingress, service("till", "checkout")]),
        ("a budget for nothing", "PodDisruptionBudget/safe", "SelectorMiss", among(&[budget])),
    ]
}

fn deletions() -> Vec<Case> {
    let (namespace, empty) = (deleted(object("Namespace", HOME, json!({})), &[]), || json!({}));
    let ledger = deleted(object("ConfigMap", "ledger", empty()), &["billing.example/archive"]);
    let unavailable = condition("Available", "False", "FailedDiscoveryCheck", "no response");
    let api = object("APIService", "v1.metrics.example", json!({"status": {"conditions": [unavailable]}}));
    let claim = deleted(object("PersistentVolumeClaim", "orders", empty()), &["kubernetes.io/pvc-protection"]);
    let user =
        pod("reader", json!({"spec": {"volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "orders"}}]}}));
    let (owner, widget) =
        (deleted(object("Widget", "big", empty()), &["foregroundDeletion"]), object("Widget", "one", empty()));
    let definition = object(
        "CustomResourceDefinition",
        "widgets.example.com",
        json!({"spec": {"group": "example.com", "names": {"kind": "Widget"}}}),
    );
    let definition = deleted(definition, &["customresourcecleanup.apiextensions.k8s.io"]);
    vec![
        ("a finalizer in a namespace", "Namespace/shop", "Finalizer", vec![namespace.clone(), ledger.clone()]),
        ("a dead API in the way of a namespace", "Namespace/shop", "Reported", vec![namespace, api]),
        ("a claim in use", "PersistentVolumeClaim/orders", "InUse", vec![claim, user]),
        ("a pod on a dead node", "Pod/old", "NodeDown", vec![deleted(pod("old", ready()), &[]), node("n1", "Unknown")]),
        ("a dependent that stays", "Widget/big", "Finalizer", vec![owner, owned("big", "Widget", ledger)]),
        (
            "a definition whose operator is gone",
            "CustomResourceDefinition/widgets.example.com",
            "Finalizer",
            vec![definition, deleted(widget, &["example.com/drain"])],
        ),
    ]
}

fn extensions() -> Vec<Case> {
    let widget = |status| object("Widget", "one", json!({"metadata": {"generation": 2}, "status": status}));
    let unready = || json!({"conditions": [condition("Ready", "False", "NoLicence", "the key has expired")]});
    let mut parts = web(crashing(1, "Error"), &[widget(unready())]);
    parts[0] = owned("one", "Widget", parts[0].take());
    let api = json!({"spec": {"service": {"namespace": HOME, "name": "metrics"}}, "status": {"conditions": [condition("Available", "False", "", "")]}});
    let clash = json!({"status": {"conditions": [condition("NamesAccepted", "False", "KindConflict", "\"Widget\" is in use")]}});
    vec![
        ("a custom resource that is not ready", "Widget/one", "Reported", vec![widget(unready())]),
        ("a custom resource whose Deployment crashes", "Widget/one", "Crashing", parts),
        ("an operator that has died", "Widget/one", "ControllerDown", vec![widget(json!({"observedGeneration": 1}))]),
        (
            "an API without its Service",
            "APIService/v1.metrics.example",
            "Missing",
            vec![object("APIService", "v1.metrics.example", api)],
        ),
        (
            "a definition whose names are taken",
            "CustomResourceDefinition/gadgets.example.com",
            "Reported",
            vec![object("CustomResourceDefinition", "gadgets.example.com", clash)],
        ),
    ]
}

fn own_kinds() -> Vec<Case> {
    let module = |reason, message| {
        let status = json!({"conditions": [condition("Ready", "False", reason, message)]});
        vec![object("Module", "db", json!({"apiVersion": "setpoint.dev/v1alpha1", "status": status}))]
    };
    vec![
        ("a Module that is being applied", "Module/db", "AtWork", module("Progressing", "applying 4f2a91c: 2 to add")),
        (
            "a Module that waits for a person",
            "Module/db",
            "NeedsChange",
            module("WaitingForApproval", "4f2a91c is planned: 2 to add; to apply that, set spec.approvedPlan to 7be0"),
        ),
    ]
}

/// Where the object's own status says nothing of it.
fn quiet_ones() -> Vec<Case> {
    let lease = json!({"metadata": {"namespace": "kube-system"}, "spec": {"renewTime": "2026-01-01T11:50:00.000000Z"}});
    let deserted =
        [&deployment("web", 2, 2, ready())[..2], &[object("Lease", "kube-controller-manager", lease)]].concat();
    let widget = |name, conditions| object("Widget", name, json!({"status": {"conditions": conditions}}));
    let unsynced = json!([condition("Ready", "True", "", ""), condition("Synced", "False", "Denied", "")]);
    let refusal = |about| {
        merged(
            warning(about, "FailedCreate", "exceeded quota: budget, requested: pods=1"),
            json!({"lastTimestamp": LATELY}),
        )
    };
    let job =
        object("Job", "wide", json!({"spec": {"parallelism": 3, "completions": 3}, "status": {"startTime": EARLIER}}));
    let quota =
        object("ResourceQuota", "budget", json!({"spec": {"hard": {"pods": "1"}}, "status": {"used": {"pods": "4"}}}));
    let ingress = object(
        "Ingress",
        "shop",
        json!({"spec": {"defaultBackend": {"service": {"name": "till", "port": {"name": "https"}}}}}),
    );
    let late = pending(
        "1 node(s) didn't find available persistent volumes to bind",
        json!({"volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "orders"}}]}),
    );
    let bare = (0..40).map(|number| pod(&format!("bare-{number:02}"), crashing(1, "Error")));
    let mut part = web(unready(), &[widget("one", json!([condition("Ready", "True", "", "")]))]);
    part[0] = owned("one", "Widget", part[0].take());
    let home = || vec![object("Namespace", HOME, json!({})), node("n1", "True")];
    vec![
        ("a status that has outlived its controller", "Deployment/web", "ControllerDown", deserted),
        ("a custom resource that is ready and out of step", "Widget/one", "Reported", vec![widget("one", unsynced)]),
        (
            "a custom resource that nobody has seen",
            "Widget/new",
            "ControllerDown",
            vec![widget("old", json!([])), object("Widget", "new", json!({}))],
        ),
        (
            "a Job held to one pod",
            "Job/wide",
            "QuotaExceeded",
            vec![job, owned("wide", "Job", pod("wide-1", ready())), refusal("Job-wide")],
        ),
        (
            "a CronJob that gets no Job",
            "CronJob/nightly",
            "QuotaExceeded",
            vec![object("CronJob", "nightly", json!({})), refusal("CronJob-nightly")],
        ),
        ("a quota that was lowered", "ResourceQuota/budget", "OverQuota", vec![quota]),
        (
            "an Ingress to a port that is not there",
            "Ingress/shop",
            "ServicePortMissing",
            vec![ingress, object("Service", "till", json!({}))],
        ),
        (
            "a Service for no replicas",
            "Service/web",
            "NoPodsWanted",
            [deployment("web", 0, 0, ready()), vec![service("web", "web")]].concat(),
        ),
        of_web(
            "a late claim with no volume",
            "NoVolume",
            late,
            &[object("PersistentVolumeClaim", "orders", json!({"status": {"phase": "Pending"}}))],
        ),
        ("forty pods with no owner", "", "Crashing", bare.chain(home()).collect()),
        ("a part that its operator does not speak of", "", "NotReady", [part, home()].concat()),
    ]
}
