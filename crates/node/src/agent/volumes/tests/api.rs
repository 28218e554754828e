//! Watches and tokens, against a server that the test plays.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::StreamBody;
use hyper::body::Frame;
use parking_lot::Mutex;
use serde_json::{Value, json};
use setpoint_api::Time;
use setpoint_api::core::v1::ConfigMap;
use setpoint_reconcile::{CancellationToken, Client, RequestBody};
use tokio::sync::mpsc;

use super::object;
use crate::agent::volumes::sources::{Signal, Subscriptions};
use crate::agent::volumes::token::{Tokens, Wanted};
use crate::agent::volumes::{Error, Watches};

#[derive(Clone, Default)]
struct Server(Arc<Mutex<Script>>);

#[derive(Default)]
struct Script {
    /// For all but watches. With none, the server is unavailable.
    answer: Option<Value>,
    requests: usize,
    watches: Vec<mpsc::Sender<String>>,
}

impl Server {
    fn client(&self) -> Client {
        let server = self.clone();
        let serve = move |request: Request<RequestBody>| {
            let (mut script, (sender, mut receiver)) = (server.0.lock(), mpsc::channel(8));
            if request.uri().query().is_some_and(|query| query.contains("watch=")) {
                script.watches.push(sender);
            } else {
                script.requests += 1;
                sender.try_send(json!(script.answer).to_string()).unwrap();
            }
            let frame = |text: String| Ok::<_, Infallible>(Frame::data(Bytes::from(text)));
            let body =
                futures_util::stream::poll_fn(move |context| receiver.poll_recv(context).map(|it| it.map(frame)));
            let status = if script.answer.is_some() { 200 } else { 503 };
            std::future::ready(Response::builder().status(status).body(StreamBody::new(body)))
        };
        Client::in_process(tower::service_fn(serve), "test")
    }

    fn lists(&self, items: &[Value]) {
        self.0.lock().answer = Some(json!({"metadata": {"resourceVersion": "1"}, "items": items}));
    }

    async fn open_watches(&self) -> Vec<mpsc::Sender<String>> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.0.lock().watches.iter().filter(|watch| !watch.is_closed()).cloned().collect()
    }
}

fn map(colour: &str, immutable: bool) -> Value {
    let metadata = json!({"namespace": "shop", "name": "map", "resourceVersion": "2"});
    json!({"metadata": metadata, "data": {"colour": colour}, "immutable": immutable})
}

fn subscriber(watches: &Arc<Watches<ConfigMap>>) -> (Subscriptions<ConfigMap>, tokio::sync::watch::Receiver<u64>) {
    let signal = Arc::new(Signal::new(0));
    (Subscriptions::new(watches, &signal), signal.subscribe())
}

async fn colour(pod: &Subscriptions<ConfigMap>) -> Result<String, Error> {
    Ok(pod.read("shop", vec!["map"]).await.get("map", None)?.unwrap().data["colour"].clone())
}

#[tokio::test(start_paused = true)]
async fn pods_share_one_watch_until_the_last_has_gone() {
    let server = Server::default();
    server.lists(&[map("green", false)]);
    let watches = Watches::new(server.client(), CancellationToken::new());
    let ((first, _), (second, mut changes)) = (subscriber(&watches), subscriber(&watches));
    assert_eq!([colour(&first).await.unwrap(), colour(&second).await.unwrap()], ["green"; 2]);
    drop(first);
    let open = server.open_watches().await;
    assert_eq!((open.len(), server.0.lock().requests, changes.has_changed().unwrap()), (1, 1, false));

    open[0].send(format!("{}\n", json!({"type": "MODIFIED", "object": map("red", false)}))).await.unwrap();
    changes.changed().await.unwrap();
    assert_eq!(colour(&second).await.unwrap(), "red");
    drop(second);
    assert!(server.open_watches().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_immutable_object_is_not_watched_and_a_new_pod_sees_its_successor() {
    let server = Server::default();
    let watches = Watches::new(server.client(), CancellationToken::new());
    let ((first, _), (second, _)) = (subscriber(&watches), subscriber(&watches));
    server.lists(&[map("green", true)]);
    assert_eq!(colour(&first).await.unwrap(), "green");
    server.lists(&[map("red", true)]);
    assert_eq!([colour(&first).await.unwrap(), colour(&second).await.unwrap()], ["green", "red"]);
    first.doubt("map");
    assert_eq!(colour(&first).await.unwrap(), "red");
    assert!(server.open_watches().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn silence_is_not_absence_and_a_late_answer_wakes_the_pod() {
    let server = Server::default();
    let (pod, mut changes) = subscriber(&Watches::new(server.client(), CancellationToken::new()));
    assert!(matches!(colour(&pod).await, Err(Error::Late(_))));
    server.lists(&[]);
    changes.changed().await.unwrap();
    assert!(matches!(colour(&pod).await, Err(Error::Missing { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_token_is_renewed_at_four_fifths_of_its_life_and_outlasts_an_outage() {
    let (server, mut tokens, wanted) = (Server::default(), Tokens::default(), Wanted::by(&Default::default()));
    let client = server.client();
    let pod = object(json!({"metadata": {"namespace": "shop"}, "spec": {"serviceAccountName": "default"}}));
    let grant = |token: &str, until: &str| Some(json!({"status": {"token": token, "expirationTimestamp": until}}));
    for (now, answer, token, renewal, is_troubled) in [
        (0, None, None, None, false),
        // The server may extend a token far beyond what was asked for, or shorten it.
        (0, grant("first", "1971-01-01T00:00:00Z"), Some("first"), Some(2880), false),
        (2879, grant("early", "1971-01-01T00:00:00Z"), Some("first"), Some(2880), false),
        (2880, None, Some("first"), Some(2880), true),
        (3000, grant("second", "1970-01-01T01:00:00Z"), Some("second"), Some(3480), false),
    ] {
        server.0.lock().answer = answer;
        tokens.renew(&client, &pod, [wanted.clone()].into(), Time::from_unix(now).unwrap()).await;
        let seen = (tokens.get(&wanted).ok(), tokens.next_renewal().map(Time::unix), tokens.trouble().is_some());
        assert_eq!(seen, (token, renewal, is_troubled), "at {now}");
    }
}
