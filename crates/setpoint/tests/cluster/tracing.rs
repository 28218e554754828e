//! Spans as a collector gets them, decoded with OpenTelemetry's own types, and the log that goes with them.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use prost::Message;
use rustix::process::Signal;
use serde_json::Value;
use setpoint_reconcile::{Connection, Method};
use tokio::net::TcpListener;

use crate::api::{Api, CONFIG_MAPS, DEPLOYMENTS, REPLICA_SETS, deployment};
use crate::process::{Home, Process, eventually};

const UP: &str = "up --runtime=simulated --data-dir=data --secure-port=0";

/// Takes OTLP over gRPC and over HTTP.
#[derive(Clone)]
struct Collector {
    port: u16,
    /// Each with its `service.name`.
    spans: Arc<Mutex<Vec<(String, Span)>>>,
    headers: Arc<Mutex<HeaderMap>>,
    /// How many requests are still to be answered with 503.
    refusals: Arc<Mutex<u32>>,
}

impl Collector {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (spans, headers, refusals) = Default::default();
        let collector = Self { port: listener.local_addr().unwrap().port(), spans, headers, refusals };
        let shared = collector.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let collector = shared.clone();
                let service = hyper::service::service_fn(move |request| collector.clone().take(request));
                let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                tokio::spawn(async move { drop(server.serve_connection(TokioIo::new(socket), service).await) });
            }
        });
        collector
    }

    async fn take(self, request: Request<hyper::body::Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let (head, body) = request.into_parts();
        let Ok(body) = body.collect().await.map(|it| it.to_bytes()) else { return Ok(Response::default()) };
        if let refusals @ 1.. = &mut *self.refusals.lock() {
            *refusals -= 1;
            return Ok(Response::builder().status(503).body(Full::default()).unwrap());
        }
        let message = match (head.uri.path(), head.headers["content-type"].to_str().unwrap()) {
            ("/v1/traces", "application/x-protobuf") => body,
            ("/opentelemetry.proto.collector.trace.v1.TraceService/Export", "application/grpc") => body.slice(5..),
            other => panic!("{other:?}"),
        };
        for batch in ExportTraceServiceRequest::decode(message).unwrap().resource_spans {
            let service = text(&batch.resource.unwrap().attributes, "service.name").to_owned();
            self.spans
                .lock()
                .extend(batch.scope_spans.into_iter().flat_map(|it| it.spans).map(|it| (service.clone(), it)));
        }
        *self.headers.lock() = head.headers;
        Ok(Response::builder().header("grpc-status", "0").body(Full::default()).unwrap())
    }

    fn spawn(&self, home: &Home, line: &str, variables: &[(&str, &str)]) -> Process {
        let mut command = home.command(env!("CARGO_BIN_EXE_setpoint"));
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", self.port));
        Process::spawn(command.envs(variables.iter().copied()).args(line.split(' ')))
    }

    /// Waits for `count` spans of that name with all their ancestors, and gives each line from its root down.
    async fn lines_to(&self, name: &str, count: usize) -> Vec<Vec<(String, Span)>> {
        eventually(name, async || {
            let all = self.spans.lock();
            let parent = |(_, child): &&(String, Span)| {
                all.iter().find(|(_, it)| it.span_id == child.parent_span_id && it.trace_id == child.trace_id)
            };
            let lines = all.iter().filter(|(_, span)| span.name == name).map(|last| {
                Vec::from_iter(Vec::from_iter(std::iter::successors(Some(last), parent)).into_iter().rev().cloned())
            });
            let whole = Vec::from_iter(lines.filter(|line| line[0].1.parent_span_id.is_empty()));
            (whole.len() >= count).then_some(whole)
        })
        .await
    }
}

fn text<'a>(attributes: &'a [KeyValue], key: &str) -> &'a str {
    match attributes.iter().find(|it| it.key == key).and_then(|it| it.value.as_ref()?.value.as_ref()) {
        Some(any_value::Value::StringValue(text)) => text,
        _ => "",
    }
}

/// Without the turns that were tried again, or that only passed a status on.
fn assert_leads_through(line: &[(String, Span)], expected: &[&str]) {
    let (names, mut rest) = (Vec::from_iter(line.iter().map(|(_, span)| &span.name)), line.iter());
    assert!(
        expected.iter().all(|name| rest.any(|(_, span)| span.name == *name)) && names[0] == expected[0],
        "{names:?}"
    );
    assert!(line.iter().all(|(_, it)| it.start_time_unix_nano > 0 && it.end_time_unix_nano >= it.start_time_unix_nano));
}

const TO_PODS: [&str; 5] =
    ["POST deployments", "reconcile deployment", "POST replicasets", "reconcile replicaset", "POST pods"];

fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
#[ignore = "needs kubectl"]
async fn one_kubectl_apply_is_one_trace_down_to_its_pods() {
    let (home, collector) = (Home::new(), Collector::start().await);
    home.write("web.json", deployment("web", 3).to_string());
    let head = "apiVersion: apiserver.config.k8s.io/v1\nkind: TracingConfiguration";
    home.write(
        "tracing.yaml",
        format!("{head}\nendpoint: 127.0.0.1:{}\nsamplingRatePerMillion: 1000000", collector.port),
    );
    let (mut cluster, api) = home.up("--tracing-config-file=tracing.yaml").await;
    // What a cache gets from its first list has no cause.
    api.create(DEPLOYMENTS, deployment("first", 1)).await;
    api.wait_for_rollout("first").await;
    let mut kubectl = home.command("kubectl");
    kubectl.env("PATH", std::env::var_os("PATH").unwrap()).env("KUBECONFIG", cluster.kubeconfig().await);
    assert!(Process::spawn(kubectl.args(["apply", "--filename=web.json"])).exit().await.success());

    let created = collector.lines_to("POST pods", 4).await.split_off(1);
    let bound = collector.lines_to("POST pods/binding", 4).await.split_off(1);
    let root = &created[0][0].1;
    assert!(text(&root.attributes, "user_agent.original").starts_with("kubectl/"), "{root:?}");
    assert!(created.iter().chain(&bound).all(|line| line[0].1 == *root));
    created.iter().for_each(|line| assert_leads_through(line, &TO_PODS));
    assert_leads_through(&bound[0], &[&TO_PODS[..], &["bind pod"]].concat());
}

#[tokio::test]
async fn a_trace_crosses_processes_and_their_logs_have_its_ids() {
    let (home, collector) = (Home::new(), Collector::start().await);
    let logs = "--logging-format=json -v=4";
    let mut server =
        collector.spawn(&home, &format!("apiserver --data-dir=data --secure-port=0 --profiling {logs}"), &[]);
    let api = Api::connect(&server.kubeconfig().await).await;
    let variables = [("OTEL_SERVICE_NAME", "manager"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")];
    let mut manager = collector.spawn(&home, &format!("controllers --kubeconfig=data/kubeconfig {logs}"), &variables);
    // What a cache gets from its first list has no cause.
    api.create(DEPLOYMENTS, deployment("first", 1)).await;
    collector.lines_to("POST pods", 1).await;
    let web = api.create(DEPLOYMENTS, deployment("web", 1)).await;
    let line = collector.lines_to("POST pods", 2).await.pop().unwrap();
    assert_leads_through(&line, &TO_PODS);

    let (service, turn) = &line[1];
    assert_eq!([service, text(&turn.attributes, "setpoint.key")], ["manager", "default/web"]);
    assert!(web["metadata"]["annotations"].is_null(), "no object carries the trace");
    for (process, span, message) in [(&mut manager, turn, "reconciled"), (&mut server, &line[0].1, "answered")] {
        assert!(process.stop(Signal::TERM).await.success());
        let lines = Vec::from_iter(process.stderr().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        let is_its = |it: &Value| it["trace_id"] == hex(&span.trace_id) && it["span_id"] == hex(&span.span_id);
        assert!(lines.iter().any(|line| is_its(line) && line["msg"] == message), "{message}");
    }
    assert!(server.stderr().contains(r#""level":"warn","msg":"ignoring --profiling"#));
}

#[tokio::test]
async fn only_what_a_caller_samples_is_sent_even_through_an_outage_and_a_stop() {
    let (home, collector) = (Home::new(), Collector::start().await);
    *collector.refusals.lock() = 1;
    let variables =
        [("OTEL_TRACES_SAMPLER", "parentbased_always_off"), ("OTEL_EXPORTER_OTLP_HEADERS", "api-key=a%20b")];
    let mut cluster = collector.spawn(&home, UP, &variables);
    let transport = Connection::from_kubeconfig(&cluster.kubeconfig().await, None).await.unwrap().transport();
    let send = async |method: Method, path: &str, parent: &str, body: &str| {
        let request = Request::builder().method(method).uri(path).header("traceparent", parent);
        let request = request.header("content-type", "application/json").body(body.as_bytes().to_vec().into());
        assert!(transport.send(request.unwrap()).await.unwrap().status().is_success());
    };
    let parent = |number: u8, flags: u8| format!("00-{number:032x}-{number:016x}-{flags:02x}");
    send(Method::GET, CONFIG_MAPS, &parent(1, 0), "").await;
    send(Method::GET, CONFIG_MAPS, "nonsense", "").await;
    send(Method::POST, DEPLOYMENTS, &parent(2, 0), &deployment("web", 0).to_string()).await;
    Api::connect(&home.path("data/kubeconfig")).await.wait_for_items(REPLICA_SETS, 1).await;
    send(Method::DELETE, &format!("{DEPLOYMENTS}/web"), &parent(3, 1), "").await;
    let has = |name: &str| collector.spans.lock().iter().any(|(_, span)| span.name == name).then_some(());
    eventually("what the deletion led to", async || has("reconcile deployment")).await;
    send(Method::GET, CONFIG_MAPS, &parent(3, 1), "").await;
    assert!(cluster.stop(Signal::TERM).await.success());

    assert_eq!(has("DELETE deployments").and(has("LIST configmaps")), Some(()));
    assert!(collector.spans.lock().iter().all(|(_, span)| hex(&span.trace_id) == format!("{:032x}", 3)));
    assert_eq!(collector.headers.lock()["api-key"], "a b");
    assert!(cluster.stderr().contains("cannot export spans"));
}

#[tokio::test]
async fn a_wrong_file_is_refused_and_a_wrong_variable_only_turns_tracing_off() {
    let (home, collector) = (Home::new(), Collector::start().await);
    assert!(home.spawn_up("--tracing-config-file=none.yaml").refusal().await.contains("none.yaml"));
    let mut cluster = collector.spawn(&home, UP, &[("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")]);
    cluster.kubeconfig().await;
    assert!(cluster.stderr().contains("tracing is off: cannot use OTEL_EXPORTER_OTLP_PROTOCOL"));
}
