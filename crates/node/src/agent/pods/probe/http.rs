//! The request of an `httpGet` probe or hook.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http::header::{ACCEPT, CONNECTION, HOST, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use setpoint_api::core::v1::HTTPGetAction;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

use super::target::{Finding, Place};

const MOST_REDIRECTS: usize = 10;
/// A body is read so that the server is not cut off in mid-answer, but no further than this.
const MOST_BODY: usize = 10 * 1024;
const NOT_IN_A_TARGET: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');
/// What servers see after the product's name in `User-Agent`.
pub(super) const VERSION: &str = "1.34";

#[derive(Debug)]
pub(super) struct Answer {
    status: StatusCode,
    location: Option<String>,
}

impl Answer {
    pub(super) fn finding(self) -> Finding {
        match (self.status.as_u16(), self.location) {
            (300..400, Some(location)) => Finding::Doubtful(format!("Probe terminated redirects, to {location}")),
            (200..400, _) => Finding::Passed,
            (code, _) => Finding::Failed(format!("HTTP probe failed with statuscode: {code}")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Url {
    is_tls: bool,
    place: Place,
    /// The path and query, which start with a slash.
    target: String,
}

impl Url {
    /// Where `location` leads, if that is on the same host.
    fn redirected(&self, location: &str) -> Option<Self> {
        let scheme = if self.is_tls { "https" } else { "http" };
        let location = location.split('#').next()?;
        let whole = if location.starts_with("//") { format!("{scheme}:{location}") } else { location.into() };
        let is_absolute = whole.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['/', '?']));
        if !is_absolute {
            let path = self.target.split('?').next()?;
            let base = match location.chars().next() {
                Some('/') => "",
                Some('?') | None => path,
                _ => path.get(..=path.rfind('/')?)?,
            };
            return Some(Self { target: target(&format!("{base}{location}")), ..self.clone() });
        }
        let uri = Uri::try_from(whole).ok()?;
        let is_tls = match uri.scheme_str()? {
            "http" => false,
            "https" => true,
            _ => return None,
        };
        let place = Place { port: uri.port_u16().unwrap_or(if is_tls { 443 } else { 80 }), ..self.place.clone() };
        let is_local = uri.host()?.trim_matches(['[', ']']).eq_ignore_ascii_case(&place.host);
        is_local.then(|| Self { is_tls, place, target: target(uri.path_and_query().map_or("", |it| it.as_str())) })
    }
}

/// A path as users write it, as it goes in a request.
fn target(path: &str) -> String {
    let path = path.split('#').next().unwrap_or_default();
    format!("/{}", utf8_percent_encode(path.strip_prefix('/').unwrap_or(path), NOT_IN_A_TARGET))
}

fn headers(action: &HTTPGetAction, product: &str) -> Result<HeaderMap, http::Error> {
    let mut headers = HeaderMap::new();
    for header in &action.http_headers {
        let (name, value) = (HeaderName::try_from(&header.name)?, HeaderValue::try_from(&header.value)?);
        headers.try_append(name, value)?;
    }
    for (name, usual) in
        [(USER_AGENT, format!("{product}/{VERSION}")), (ACCEPT, "*/*".into()), (CONNECTION, "close".into())]
    {
        // An empty value asks for no such header.
        match headers.get(&name).map(HeaderValue::is_empty) {
            Some(true) => drop(headers.remove(name)),
            Some(false) => {}
            None => drop(headers.try_insert(name, usual.try_into()?)?),
        }
    }
    Ok(headers)
}

/// Sends the request, and follows redirects that stay on its host.
pub(super) async fn get(place: Place, action: &HTTPGetAction, product: &str) -> Result<Answer, String> {
    let headers = headers(action, product).map_err(|error| format!("httpHeaders: {error}"))?;
    let mut url = Url { is_tls: action.scheme == "HTTPS", place, target: target(&action.path) };
    for _ in 0..=MOST_REDIRECTS {
        let answer = ask(&url, headers.clone()).await?;
        let is_redirect = matches!(answer.status.as_u16(), 301..=303 | 307 | 308);
        match answer.location.as_ref().filter(|_| is_redirect).and_then(|location| url.redirected(location)) {
            Some(next) => url = next,
            None => return Ok(answer),
        }
    }
    Err(format!("stopped after {MOST_REDIRECTS} redirects"))
}

async fn ask(url: &Url, mut headers: HeaderMap) -> Result<Answer, String> {
    let stream = url.place.connect().await?;
    let answer = async {
        if !headers.contains_key(HOST) {
            headers.try_insert(HOST, url.place.to_string().try_into()?)?;
        }
        let mut request = Request::get(&url.target).body(Empty::new())?;
        *request.headers_mut() = headers;
        if !url.is_tls {
            return exchange(stream, request).await;
        }
        let name = ServerName::try_from(url.place.host.clone())?;
        exchange(TlsConnector::from(TRUSTING.clone()?).connect(name, stream).await?, request).await
    };
    answer.await.map_err(|error| format!("GET {}{}: {error}", url.place, url.target))
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Empty<Bytes>>,
) -> Result<Answer, Box<dyn std::error::Error + Send + Sync>> {
    let mut client = hyper::client::conn::http1::Builder::new();
    let client = client.title_case_headers(true).allow_spaces_after_header_name_in_responses(true);
    let (mut sender, connection) = client.handshake(TokioIo::new(stream)).await?;
    let answer = async {
        let (head, body) = Response::into_parts(sender.send_request(request).await?);
        // The status is the answer, whatever becomes of the body.
        let _ = Limited::new(body, MOST_BODY).collect().await;
        let location = head.headers.get(LOCATION).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        Ok(Answer { status: head.status, location })
    };
    beside(connection, answer).await
}

/// Drives a connection for as long as `work` needs it. An error of the connection shows in the work.
pub(super) async fn beside<T>(connection: impl Future, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    tokio::select! {
        done = &mut work => return done,
        _ = connection => {}
    }
    work.await
}

/// A probe asks whether a server answers, not who it is, and has no authority to check it against.
static TRUSTING: LazyLock<Result<Arc<ClientConfig>, rustls::Error>> = LazyLock::new(|| {
    let mut config = setpoint_tls::client(setpoint_tls::anyone())?;
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config))
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_location_leads_to_another_host_or_breaks_a_request() {
        let pieces =
            ["http:", "https:", "//", "/", "?", "#", "@", ":", "8", "pod", "other", "[", "]", " ", "é", "\r\n"];
        let from = Url { is_tls: false, place: Place { host: "pod".into(), port: 1 }, target: "/a/b?c".into() };
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let location = String::from_iter((0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]));
            if let Some(to) = from.redirected(&location) {
                assert!(to.place.host == "pod" && to.target.starts_with('/'), "{location:?}");
                assert!(to.target.bytes().all(|byte| byte.is_ascii_graphic()), "{location:?}");
            }
        }
    }
}
