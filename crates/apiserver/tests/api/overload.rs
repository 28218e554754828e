use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::Request;
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::{Value, json};
use setpoint_apiserver::{Config, Overload, User};
use setpoint_store::Store;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tower::ServiceExt;

use crate::harness::{Api, NONE, Reply, config, named, with};

const SCHEMAS: &str = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas";
const LEVELS: &str = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations";
/// Anyone may write here.
const REVIEWS: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";

/// A request that sits in its seat, waiting for its body.
struct Held(oneshot::Sender<()>, tokio::task::JoinHandle<u16>);

impl Held {
    async fn by(api: &Api, user: &str) -> Self {
        let ((seated, is_seated), (release, released)) = (oneshot::channel(), oneshot::channel());
        let body = stream::once(async {
            seated.send(()).unwrap();
            let _ = released.await;
            Ok::<_, Infallible>(Frame::data(Bytes::from("{}")))
        });
        let request = Request::post(REVIEWS).body(StreamBody::new(body)).unwrap();
        let reply = api.server.service_for(User::new(user, ["dev"])).oneshot(request);
        let task = tokio::spawn(async { reply.await.unwrap().status().as_u16() });
        is_seated.await.unwrap();
        Self(release, task)
    }

    async fn finish(self) -> u16 {
        drop(self.0);
        self.1.await.unwrap()
    }
}

async fn start(overload: Overload) -> Api {
    Api::on(Store::in_memory(), Config { overload, ..config() }).await
}

fn schema(name: &str, precedence: u32, level: &str) -> Value {
    let resources =
        json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
    let rules = json!({
        "subjects": [{"kind": "Group", "group": {"name": "dev"}}],
        "resourceRules": [resources],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    });
    let spec =
        json!({"matchingPrecedence": precedence, "priorityLevelConfiguration": {"name": level}, "rules": [rules]});
    with(named(name), json!({"spec": spec}))
}

/// Gives the group `dev` all rights in the default namespace, and a level that cannot borrow.
async fn confine(api: &Api, shares: u32, response: Value) -> Api {
    let limited = json!({"nominalConcurrencyShares": shares, "borrowingLimitPercent": 0, "limitResponse": response});
    api.create(LEVELS, with(named("narrow"), json!({"spec": {"type": "Limited", "limited": limited}}))).await;
    api.create(SCHEMAS, schema("dev", 500, "narrow")).await;
    let (role, group) =
        (json!({"kind": "ClusterRole", "name": "cluster-admin"}), json!({"kind": "Group", "name": "dev"}));
    api.create("bindings", with(named("dev"), json!({"roleRef": role, "subjects": [group]}))).await;
    api.acting_as("ann", &["dev"])
}

/// With the default levels and one more of a single share, that level has one seat.
fn few_seats() -> Overload {
    Overload { max_reads: 200, max_writes: 46, ..Overload::default() }
}

/// The names of the schema and the level that `reply` was served under.
async fn class(api: &Api, reply: &Reply) -> Vec<String> {
    let mut names = Vec::new();
    for (path, header) in [(SCHEMAS, "x-kubernetes-pf-flowschema-uid"), (LEVELS, "x-kubernetes-pf-prioritylevel-uid")] {
        let (list, uid) = (api.get(path).await, reply.headers.get(header).map(|uid| uid.to_str().unwrap()));
        let all = list["items"].as_array().unwrap().iter().map(|item| &item["metadata"]);
        names.extend(all.filter(|it| it["uid"].as_str() == uid).map(|it| it["name"].as_str().unwrap().to_owned()));
    }
    names
}

#[tokio::test]
async fn the_default_schemas_sort_callers_before_they_are_authorized() {
    let api = Api::start().await;
    let (node, manager) = (("system:node:a", "system:nodes"), ("system:kube-controller-manager", "none"));
    for ((user, group), line, expected) in [
        (("admin", "system:masters"), "GET po", &["exempt", "exempt"][..]),
        (("ann", "dev"), "GET /healthz", &["probes", "exempt"]),
        (("ann", "dev"), "GET po", &["global-default", "global-default"]),
        (("ann", "dev"), "GET po?watch=1", &["global-default", "global-default"]),
        (("ann", "dev"), "GET po/a/log", &[]),
        (("system:serviceaccount:shop:web", "system:serviceaccounts"), "GET po", &["service-accounts", "workload-low"]),
        (node, "GET leases/a", &["system-node-high", "node-high"]),
        (node, "GET cm/a", &["system-nodes", "system"]),
        (manager, "GET leases/a", &["system-leader-election", "leader-election"]),
        (manager, "GET cm/a", &["kube-controller-manager", "workload-high"]),
    ] {
        let reply = api.acting_as(user, &[group]).send(line, NONE).await;
        assert_eq!(class(&api, &reply).await, expected, "{user}: {line}");
    }
    let reply = api.with("impersonate-user", "ann").send("GET po", NONE).await;
    assert_eq!(class(&api, &reply).await, ["global-default", "global-default"]);
}

#[tokio::test]
async fn a_schema_counts_at_once_by_precedence_and_name_unless_it_dangles() {
    let api = Api::start().await;
    for (name, precedence, level, expected) in [
        ("m", 600, "system", "m"),
        ("z", 600, "system", "m"),
        ("a", 600, "system", "a"),
        ("y", 500, "system", "y"),
        ("dangling", 400, "missing", "y"),
    ] {
        api.create(SCHEMAS, schema(name, precedence, level)).await;
        let reply = api.acting_as("ann", &["dev"]).send("GET /version", NONE).await;
        assert_eq!(class(&api, &reply).await, [expected, "system"]);
    }
    let mut watch = api.watch(&format!("{SCHEMAS}?watch=1&fieldSelector=metadata.name=dangling")).await;
    let mut becomes = async |status: &str| {
        while watch.event().await.unwrap()["object"]["status"]["conditions"][0]["status"] != status {}
    };
    becomes("True").await;
    let spec = json!({"type": "Limited", "limited": {"limitResponse": {"type": "Reject"}}});
    api.create(LEVELS, with(named("missing"), json!({"spec": spec}))).await;
    let reply = api.acting_as("ann", &["dev"]).send("GET /version", NONE).await;
    assert_eq!(class(&api, &reply).await, ["dangling", "missing"]);
    becomes("False").await;
}

#[tokio::test]
async fn a_full_level_refuses_its_own_and_nobody_else() {
    let api = start(few_seats()).await;
    let ann = confine(&api, 1, json!({"type": "Reject"})).await;
    let _watch = ann.watch("cm?watch=1").await;
    let held = Held::by(&api, "ann").await;
    let reply = ann.send("GET cm", NONE).await;
    assert_eq!((reply.code, &reply.json()["reason"]), (429, &json!("TooManyRequests")));
    assert_eq!(reply.headers["retry-after"], "1");
    assert_eq!(class(&api, &reply).await, ["dev", "narrow"]);
    assert_eq!(ann.send("GET po/a/log", NONE).await.code, 404);
    api.acting_as("bob", &[]).get("/version").await;
    assert_eq!(held.finish().await, 201);
    ann.get("cm").await;
}

#[tokio::test]
async fn a_queued_request_gets_the_next_seat_or_gives_up_after_a_quarter_of_its_time() {
    let api = start(few_seats()).await;
    let queuing = json!({"queues": 1, "handSize": 1, "queueLengthLimit": 1});
    let ann = confine(&api, 1, json!({"type": "Queue", "queuing": queuing})).await;
    let held = Held::by(&api, "ann").await;
    tokio::time::pause();
    let timed = async |line| {
        let start = Instant::now();
        (ann.send(line, NONE).await.code, start.elapsed().as_secs())
    };
    assert_eq!(timed("GET /version?timeout=8s").await, (429, 2));
    assert_eq!(tokio::join!(biased; timed("GET /version"), timed("GET /version")), ((429, 15), (429, 0)));
    assert_eq!(tokio::join!(biased; timed("GET /version"), held.finish()), ((200, 0), 201));
}

#[tokio::test]
async fn a_large_list_needs_more_seats_than_a_page_of_it() {
    let api = start(Overload { max_reads: 26, max_writes: 0, ..Overload::default() }).await;
    // Ten seats, of which a request may take two.
    let ann = confine(&api, 150, json!({"type": "Reject"})).await;
    for name in ["a", "b"] {
        api.create("cm", with(named(name), json!({"data": {"a": "a".repeat(90_000)}}))).await;
    }
    let mut held = Vec::new();
    for _ in 0..9 {
        held.push(Held::by(&api, "bob").await);
    }
    for (line, expected) in [("GET cm", 429), ("GET cm?limit=1", 200), ("GET cm?fieldSelector=metadata.name=a", 200)] {
        assert_eq!(ann.send(line, NONE).await.code, expected, "{line}");
    }
    held.pop().unwrap().finish().await;
    ann.get("cm").await;
}

#[tokio::test]
async fn without_priorities_reads_and_writes_have_a_limit_each() {
    let api =
        start(Overload { priority_and_fairness: false, max_reads: 0, max_writes: 1, ..Overload::default() }).await;
    let (bob, _held) = (api.acting_as("bob", &[]), Held::by(&api, "ann").await);
    bob.expect(429, &format!("POST {REVIEWS}"), json!({})).await;
    let read = bob.send("GET /version", NONE).await;
    assert_eq!((read.code, class(&api, &read).await), (200, vec![]));
    api.create(REVIEWS, json!({})).await;
}

#[tokio::test]
async fn a_body_that_never_comes_and_a_watch_end_when_the_settings_say() {
    let [request_timeout, min_watch_timeout] = [7, 100].map(Duration::from_secs);
    let api = start(Overload { request_timeout, min_watch_timeout, ..Overload::default() }).await;
    tokio::time::pause();
    let (start, Held(_never, reply), mut watch) =
        (Instant::now(), Held::by(&api, "ann").await, api.watch("po?watch=1").await);
    assert_eq!(reply.await.unwrap(), 504);
    assert!((7..=8).contains(&start.elapsed().as_secs()));
    assert_eq!(watch.event().await, None);
    assert!((100..=200).contains(&start.elapsed().as_secs()));
}
