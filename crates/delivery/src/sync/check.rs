//! Asks Prometheus whether a wave is doing well.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use serde_json::Value;
use setpoint_reconcile::root_cause;
use tokio::time::{Instant, sleep, timeout};

use super::spec::Check;
use crate::condition::brief;
use crate::secret::{Account, Data};
use crate::task::Waker;

const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 1 << 20;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Verdict {
    #[default]
    Unasked,
    /// So far, but not for long enough.
    Holding,
    Held,
    Broken(String),
    /// Prometheus gave no answer, which says nothing about the commit.
    Unknown(String),
}

#[derive(Clone)]
pub(super) struct Checker {
    pub(super) check: Check,
    pub(super) interval: Duration,
    pub(super) account: Account,
    pub(super) verdict: Arc<Mutex<Verdict>>,
    pub(super) waker: Waker,
}

impl Checker {
    pub(super) async fn run(self) {
        let lasting = self.check.lasting.map_or(Duration::ZERO, |span| span.0);
        let mut holds_since = None;
        loop {
            let verdict = match timeout(PATIENCE, self.ask()).await.unwrap_or_else(|_| Err("it took too long".into())) {
                Ok((code, answer)) => judge(&self.check, code, &answer),
                Err(cause) => Verdict::Unknown(format!("cannot ask Prometheus: {}", root_cause(&*cause))),
            };
            holds_since = (verdict == Verdict::Holding).then(|| holds_since.unwrap_or_else(Instant::now));
            let left = holds_since.map(|since| lasting.saturating_sub(since.elapsed()));
            let verdict = if left == Some(Duration::ZERO) { Verdict::Held } else { verdict };
            if std::mem::replace(&mut *self.verdict.lock(), verdict.clone()) != verdict {
                self.waker.wake();
            }
            sleep(self.interval.min(LONGEST_PAUSE).min(left.filter(|left| !left.is_zero()).unwrap_or(Duration::MAX)))
                .await;
        }
    }

    /// It follows no redirect, so the credentials go nowhere else.
    async fn ask(&self) -> Result<(StatusCode, Bytes), Cause> {
        let secret = self.account.secret(self.check.secret_ref.as_ref()).await?;
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("query", &self.check.query).finish();
        let mut request = Request::get(format!("{}/api/v1/query?{query}", self.check.url.trim_end_matches('/')));
        if let Some(credentials) = credentials(&secret) {
            request = request.header(AUTHORIZATION, credentials);
        } else if !secret.is_empty() && !secret.contains_key("ca.crt") {
            return Err("its Secret has no bearerToken, username and password, or ca.crt".into());
        }
        let connector = HttpsConnectorBuilder::new().with_tls_config(trust(&self.check.url, &secret)?);
        let client = Client::builder(TokioExecutor::new()).build(connector.https_or_http().enable_http1().build());
        let reply = client.request(request.body(Empty::<Bytes>::new())?).await?;
        let code = reply.status();
        // Boxed, since the compiler cannot otherwise prove that this future can be sent.
        let whole: futures_util::future::BoxFuture<'_, _> =
            Box::pin(Limited::new(reply.into_body(), LARGEST_ANSWER).collect());
        Ok((code, whole.await?.to_bytes()))
    }
}

fn credentials(secret: &Data) -> Option<String> {
    let text = |key: &str| Some(String::from_utf8_lossy(secret.get(key)?).trim_end_matches(['\r', '\n']).to_owned());
    let basic = || Some(BASE64_STANDARD.encode(format!("{}:{}", text("username")?, text("password")?)));
    text("bearerToken").map(|token| format!("Bearer {token}")).or_else(|| Some(format!("Basic {}", basic()?)))
}

fn trust(url: &str, secret: &Data) -> Result<ClientConfig, Cause> {
    let tls = ClientConfig::builder_with_provider(setpoint_tls::crypto()).with_safe_default_protocol_versions()?;
    let mut roots = RootCertStore::empty();
    match secret.get("ca.crt") {
        None if url.starts_with("https:") => return Ok(tls.with_platform_verifier()?.with_no_client_auth()),
        None => {}
        Some(pem) => _ = roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten()),
    }
    Ok(tls.with_root_certificates(roots).with_no_client_auth())
}

/// Of an answer that is not Prometheus' own, nothing is repeated.
fn judge(check: &Check, code: StatusCode, answer: &[u8]) -> Verdict {
    let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
    let result = &answer["data"]["result"];
    let samples = match (answer["data"]["resultType"].as_str(), result.as_array()) {
        (Some("scalar"), _) => vec![result],
        (Some("vector"), Some(series)) => series.iter().map(|series| &series["value"]).collect(),
        (Some(_), _) => return Verdict::Unknown("the query must give a scalar or an instant vector".into()),
        (None, _) => {
            let words = answer["error"].as_str().filter(|_| answer["errorType"].is_string());
            let words = words.map(|words| format!(": {}", brief(words, 200))).unwrap_or_default();
            return Verdict::Unknown(format!("Prometheus answered {code} without a result{words}"));
        }
    };
    let mut values = samples.iter().map(|sample| sample[1].as_str().and_then(|it| it.parse().ok()).unwrap_or(f64::NAN));
    let breach = values.find_map(|value| match (check.min, check.max) {
        _ if value.is_nan() => Some("NaN".into()),
        (Some(min), _) if value < min => Some(format!("{value}, below {min}")),
        (_, Some(max)) if value > max => Some(format!("{value}, above {max}")),
        _ => None,
    });
    let breach = breach.or_else(|| samples.is_empty().then(|| "no value".to_owned()));
    breach.map_or(Verdict::Holding, |breach| Verdict::Broken(format!("the check gives {breach}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_value_must_be_in_range_and_there_must_be_one() {
        let check = serde_json::from_value(json!({"url": "", "query": "", "min": 0, "max": 0.5})).unwrap();
        let vector = |values: &[&str]| {
            let series = Vec::from_iter(values.iter().map(|value| json!({"value": [1, value]})));
            json!({"data": {"resultType": "vector", "result": series}})
        };
        let broken = |words| Verdict::Broken(format!("the check gives {words}"));
        let unknown = |words| Verdict::Unknown(format!("Prometheus answered 200 OK without a result{words}"));
        for (answer, expected) in [
            (vector(&["0", "0.5"]), Verdict::Holding),
            (json!({"data": {"resultType": "scalar", "result": [1, "0.1"]}}), Verdict::Holding),
            (vector(&["0", "+Inf"]), broken("inf, above 0.5")),
            (vector(&["-1"]), broken("-1, below 0")),
            (vector(&["NaN"]), broken("NaN")),
            (vector(&[]), broken("no value")),
            (json!({"errorType": "bad_data", "error": "parse error"}), unknown(": parse error")),
            (json!({"error": "another service's words"}), unknown("")),
            (json!([1]), unknown("")),
        ] {
            assert_eq!(judge(&check, StatusCode::OK, answer.to_string().as_bytes()), expected);
        }
    }
}
