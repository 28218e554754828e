//! Probes against small servers on the loopback address, and their schedule.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use setpoint_api::core::v1::Probe;
use setpoint_api::json::from_value;
use tokio::net::TcpListener;

use super::schedule::{Kind, Tally, first_looks};
use super::target::{Finding, Place};
use super::{grpc, http};

/// Serves HTTP/1 and 2. A path says how it is answered.
async fn serve() -> Place {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                server.serve_connection(TokioIo::new(stream), service_fn(answer)).await
            });
        }
    });
    Place { host: "127.0.0.1".into(), port }
}

async fn answer(
    request: Request<Incoming>,
) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>, Infallible> {
    let (head, body) = request.into_parts();
    let header = |name| head.headers.get(name).map(|value| value.to_str().unwrap());
    let (response, mut frames) = (Response::builder(), Vec::new());
    let response = match head.uri.path() {
        "/to" => response.status(302).header("location", head.uri.query().unwrap()),
        "/loop" => response.status(307).header("location", "loop"),
        "/" | "/two%20words" if header("user-agent") == Some("kube-probe/1.34") => response,
        "/own" if [header("host"), header("user-agent"), header("accept")] == [Some("shop"), Some("me"), None] => {
            response
        }
        "/grpc.health.v1.Health/Check" => {
            let serving = if body.collect().await.unwrap().to_bytes().ends_with(b"sick") { 2 } else { 1 };
            frames.push(Frame::data(Bytes::from(vec![0, 0, 0, 0, 2, 8, serving])));
            frames.push(Frame::trailers(HeaderMap::from_iter([("grpc-status".try_into().unwrap(), 0.into())])));
            response
        }
        _ => response.status(503),
    };
    Ok(response.body(StreamBody::new(stream::iter(frames.into_iter().map(Ok)))).unwrap())
}

async fn get(place: &Place, action: Value) -> Finding {
    let answer = http::get(place.clone(), &from_value(action).unwrap(), "kube-probe").await;
    answer.map_or_else(Finding::Failed, http::Answer::finding)
}

#[tokio::test]
async fn an_http_probe_follows_redirects_on_its_own_host_alone() {
    let (place, other) = (serve().await, serve().await);
    let unavailable = || Finding::Failed("HTTP probe failed with statuscode: 503".into());
    for (path, finding) in [
        ("", Finding::Passed),
        ("two words", Finding::Passed),
        ("/sick", unavailable()),
        ("/to?/", Finding::Passed),
        ("/to?sick", unavailable()),
        (&format!("/to?http://{other}/sick"), unavailable()),
        ("/to?//shop.invalid/", Finding::Doubtful("Probe terminated redirects, to //shop.invalid/".into())),
        ("/loop", Finding::Failed("stopped after 10 redirects".into())),
    ] {
        assert_eq!(get(&place, json!({"path": path})).await, finding, "{path}");
    }
}

#[tokio::test]
async fn a_probes_headers_replace_or_remove_the_usual_ones() {
    let place = serve().await;
    let headers = [("Host", "shop"), ("user-agent", "me"), ("Accept", "")]
        .map(|(name, value)| json!({"name": name, "value": value}));
    assert_eq!(get(&place, json!({"path": "/own", "httpHeaders": headers})).await, Finding::Passed);
    let smuggled = json!({"httpHeaders": [{"name": "A", "value": "b\r\nC: d"}]});
    assert!(matches!(get(&place, smuggled).await, Finding::Failed(why) if why.starts_with("httpHeaders")));
}

#[tokio::test]
async fn a_grpc_probe_asks_about_its_service() {
    let place = serve().await;
    assert_eq!(grpc::check(&place, "").await, Ok(Finding::Passed));
    let sick = Finding::Failed(r#"service unhealthy (responded with "NOT_SERVING")"#.into());
    assert_eq!(grpc::check(&place, "sick").await, Ok(sick));
}

#[test]
fn only_looks_on_a_probes_own_schedule_can_fail() {
    for (kind, delay, age, expected) in [
        (Kind::Readiness, 0, 0, "0 100 300 1000 10000!"),
        (Kind::Readiness, 4, 0, "4000!"),
        (Kind::Startup, 0, 0, "1000 10000!"),
        (Kind::Startup, 3, 0, "3000 10000!"),
        (Kind::Startup, 30, 0, "30000!"),
        (Kind::Liveness, 0, 0, "10000!"),
        (Kind::Liveness, 30, 12, "18000!"),
        (Kind::Liveness, 30, 99, "1000!"),
        (Kind::Liveness, 35, 99, "6000!"),
        (Kind::Readiness, 0, 93, "7000!"),
    ] {
        let probe = Probe { initial_delay_seconds: delay, period_seconds: 10, ..Probe::default() };
        let mut at = 0;
        let looks = first_looks(kind, &probe, Duration::from_secs(age), age > 0).into_iter().map(|look| {
            at += look.after.as_millis();
            format!("{at}{}", if look.counts { "!" } else { "" })
        });
        assert_eq!(looks.collect::<Vec<_>>().join(" "), expected, "{kind:?} {delay} {age}");
    }
}

#[test]
fn a_verdict_turns_after_enough_results_in_a_row() {
    let mut tally = Tally::new(&Probe { success_threshold: 2, failure_threshold: 3, ..Probe::default() }, Some(false));
    let turns =
        "+-+++--+----".chars().map(|result| tally.add(result == '+').map_or('.', |up| if up { 'U' } else { 'D' }));
    assert_eq!(turns.collect::<String>(), "...U......D.");
}
