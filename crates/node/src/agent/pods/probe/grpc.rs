//! The call of a `grpc` probe: `Check` of the gRPC health checking protocol.

use bytes::{BufMut, Bytes};
use http::header::{CONTENT_TYPE, TE, USER_AGENT};
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;

use super::http::{VERSION, beside};
use super::target::{Finding, Place};

const MOST_BODY: usize = 10 * 1024;
const SERVING: i32 = 1;

#[derive(Message)]
struct CheckRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct CheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

pub(super) async fn check(place: &Place, service: &str) -> Result<Finding, String> {
    let stream = TokioIo::new(place.connect().await?);
    let call = async {
        let request = Request::post(format!("http://{place}/grpc.health.v1.Health/Check"))
            .header(CONTENT_TYPE, "application/grpc")
            .header(TE, "trailers")
            .header(USER_AGENT, format!("kube-probe/{VERSION}"))
            .body(Full::new(frame(&CheckRequest { service: service.into() })))?;
        let (mut sender, connection) = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await?;
        let answer = async {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, MOST_BODY).collect().await?;
            // A call that fails at once has its status in the headers.
            let trailers = body.trailers().cloned().unwrap_or(head.headers);
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(finding(&trailers, &body.to_bytes()))
        };
        beside(connection, answer).await
    };
    call.await.map_err(|error| format!("gRPC health check of {place}: {error}"))
}

/// A message, after a byte that says it is not compressed, and its length.
fn frame(message: &impl Message) -> Bytes {
    let mut frame = vec![0];
    frame.put_u32(message.encoded_len().try_into().unwrap_or(u32::MAX));
    frame.extend(message.encode_to_vec());
    frame.into()
}

fn finding(trailers: &HeaderMap, body: &[u8]) -> Finding {
    let trailer = |name| trailers.get(name).and_then(|value| value.to_str().ok());
    let response = body.split_first_chunk::<5>().filter(|(head, _)| head[0] == 0);
    let status = response.and_then(|(_, message)| CheckResponse::decode(message).ok()).map(|response| response.status);
    Finding::Failed(match (trailer("grpc-status"), status) {
        (Some("0"), Some(SERVING)) => return Finding::Passed,
        (Some("0"), Some(status)) => {
            let name = if status == 2 { "NOT_SERVING" } else { "UNKNOWN" };
            format!("service unhealthy (responded with {name:?})")
        }
        (Some("0") | None, _) => "the answer is not one of gRPC's health checking protocol".into(),
        (Some("12"), _) => "the server does not implement grpc.health.v1.Health".into(),
        (Some(code), _) => format!("gRPC status {code}: {}", trailer("grpc-message").unwrap_or_default()),
    })
}
