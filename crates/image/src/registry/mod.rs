//! Reads one repository of a registry, by the OCI distribution protocol.

mod auth;
mod proxy;
#[cfg(test)]
mod tests;
mod transport;
mod trust;

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION, RANGE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use setpoint_runtime::Credential;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Mutex;

use self::auth::{Answer, Challenge};
pub use self::proxy::Proxy;
use self::transport::{Paced, Transport, is_secure, origin, whole};
use crate::digest::{Digest, Hasher};
use crate::documents::{Descriptor, MANIFEST_TYPES};
use crate::error::{Failure, excerpt};
use crate::reference::Version;
use crate::{Reference, Settings};

/// The limit on a manifest, an index, a configuration and a token service's reply.
const LARGEST_DOCUMENT: usize = 4 << 20;
const MOST_REDIRECTS: usize = 10;
/// How many servers may ask for a token on the way to one document or layer.
const MOST_LOGINS: usize = 3;
/// The pauses between attempts at one document or layer.
const PAUSES: [Duration; 4] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(5)];
/// A download that gets this much further is given all its attempts again.
const HEADWAY: u64 = 1 << 20;

/// The `Authorization` header for each origin.
type Authorizations = HashMap<String, HeaderValue>;

pub(crate) struct Repository {
    transport: Transport,
    /// The URL below which its manifests and blobs are.
    base: String,
    name: String,
    credential: Credential,
    /// Locked while one is renewed, so that all downloads share one token.
    authorizations: Mutex<Authorizations>,
}

/// How much of a blob has been written.
struct Progress {
    bytes: u64,
    hasher: Hasher,
}

impl Repository {
    pub(crate) async fn new(name: &Reference, credential: Option<&Credential>, settings: &Settings) -> Self {
        let mut authorities = settings.authorities.as_ref().map(|folder| folder.join(&name.registry));
        if let Some(folder) = &authorities
            && !tokio::fs::try_exists(folder).await.unwrap_or_default()
        {
            authorities = None;
        }
        let is_local = name.registry.parse::<Uri>().is_ok_and(|url| url.host().is_some_and(is_loopback));
        let listed = settings.insecure_registries.iter().any(|listed| listed.eq_ignore_ascii_case(&name.registry));
        let scheme = if listed || (is_local && authorities.is_none()) { "http" } else { "https" };
        let credential = credential.cloned().unwrap_or_default();
        let base = format!("{scheme}://{}/v2/{}", name.server(), name.repository);
        let given = parse_url(&base).ok().map(|url| origin(&url)).zip(auth::bearer(&credential.registry_token));
        Self {
            transport: Transport::new(authorities, settings.proxy.clone()),
            base,
            name: name.repository.clone(),
            authorizations: Mutex::new(given.into_iter().collect()),
            credential,
        }
    }

    /// The digest that the registry states for a manifest or an index. If it does not, asking for that tells why.
    pub(crate) async fn stated_digest(&self, version: &Version) -> Option<Digest> {
        let response = self.ask_for_manifest(Method::HEAD, version).await.ok()?;
        response.headers().get("docker-content-digest")?.to_str().ok()?.to_owned().try_into().ok()
    }

    /// A manifest or an index, with its digest.
    pub(crate) async fn manifest(&self, version: &Version) -> Result<(Digest, Vec<u8>), Failure> {
        let mut pauses = PAUSES.iter();
        let content = loop {
            let attempt = async {
                let response = self.ask_for_manifest(Method::GET, version).await?;
                whole(response.into_body(), LARGEST_DOCUMENT).await
            };
            match (attempt.await, pauses.next()) {
                (Err(Failure::Passing(_)), Some(pause)) => tokio::time::sleep(*pause).await,
                (outcome, _) => break outcome?,
            }
        };
        match version {
            Version::Tag(_) => Ok((Digest::of(&content), content)),
            Version::Digest(digest) => {
                digest.verify(digest.hasher().with(&content)).map(|()| (digest.clone(), content))
            }
        }
    }

    /// A small blob.
    pub(crate) async fn document(&self, blob: &Descriptor) -> Result<Vec<u8>, Failure> {
        if blob.size > LARGEST_DOCUMENT as u64 {
            return Err(Failure::Lasting(format!("{} is larger than {LARGEST_DOCUMENT} bytes", blob.digest)));
        }
        let mut content = Vec::new();
        self.download(blob, &mut content).await?;
        Ok(content)
    }

    /// Writes a blob to `sink`, and succeeds only if its size and digest are right.
    pub(crate) async fn download(
        &self,
        blob: &Descriptor,
        sink: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(), Failure> {
        let mut progress = Progress { bytes: 0, hasher: blob.digest.hasher() };
        let mut pauses = PAUSES.iter();
        while progress.bytes < blob.size {
            let before = progress.bytes;
            let outcome = self.resume(blob, &mut progress, sink).await;
            if progress.bytes - before >= HEADWAY {
                pauses = PAUSES.iter();
            }
            match (outcome, pauses.next()) {
                (Err(Failure::Passing(_)), Some(pause)) => tokio::time::sleep(*pause).await,
                (outcome, _) => outcome?,
            }
        }
        sink.flush().await?;
        blob.digest.verify(progress.hasher)
    }

    async fn resume(
        &self,
        blob: &Descriptor,
        progress: &mut Progress,
        sink: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(), Failure> {
        let rest = HeaderValue::try_from(format!("bytes={}-", progress.bytes)).ok().filter(|_| progress.bytes > 0);
        let headers = rest.map(|rest| (RANGE, rest)).into_iter().collect();
        let response = self.ask(Method::GET, &format!("blobs/{}", blob.digest), headers).await?;
        // A server that knows no ranges sends it all again.
        let mut repeated = if response.status() == StatusCode::PARTIAL_CONTENT { 0 } else { progress.bytes };
        let mut body = Paced::new(response.into_body());
        while let Some(piece) = body.piece().await? {
            let (old, new) = piece.split_at(repeated.min(piece.len() as u64) as usize);
            repeated -= old.len() as u64;
            if new.len() as u64 > blob.size - progress.bytes {
                return Err(Failure::Lasting(format!("{} is longer than its stated {} bytes", blob.digest, blob.size)));
            }
            sink.write_all(new).await?;
            progress.hasher.add(new);
            progress.bytes += new.len() as u64;
        }
        if progress.bytes < blob.size {
            return Err(Failure::Passing(format!("{} is shorter than its stated {} bytes", blob.digest, blob.size)));
        }
        Ok(())
    }

    async fn ask_for_manifest(&self, method: Method, version: &Version) -> Result<Response<Incoming>, Failure> {
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES))]);
        self.ask(method, &format!("manifests/{}", version.as_str()), headers).await
    }

    /// A successful answer, after logging in once to each server that asks.
    async fn ask(&self, method: Method, path: &str, headers: HeaderMap) -> Result<Response<Incoming>, Failure> {
        let url = parse_url(&format!("{}/{path}", self.base))?;
        let (nobody, mut answered) = (Credential::default(), Vec::new());
        loop {
            let used = self.authorizations.lock().await.clone();
            let (server, response) = self.follow(&method, &url, &headers, &used).await?;
            // Many projects' own names only redirect to a big registry. That gets its token, but no credential.
            let credential = if server == origin(&url) { &self.credential } else { &nobody };
            let answer = Challenge::find(response.headers()).and_then(|it| it.answer(&self.name, credential));
            let may_log_in = answered.len() < MOST_LOGINS && !answered.contains(&server);
            match answer.filter(|_| response.status() == StatusCode::UNAUTHORIZED && may_log_in) {
                Some(answer) => self.log_in(&server, answer, used.get(&server)).await?,
                None => return successful(&server, response).await,
            }
            answered.push(server);
        }
    }

    /// Replaces the authorization that `server` refused, unless another download has done so.
    async fn log_in(&self, server: &str, answer: Answer, refused: Option<&HeaderValue>) -> Result<(), Failure> {
        let mut current = self.authorizations.lock().await;
        if current.get(server) != refused {
            return Ok(());
        }
        let renewed = match answer {
            Answer::Header(header) => header,
            Answer::Ask { url, authorization } => {
                let url = onward(&parse_url(server)?, &url)?;
                let login = authorization.map(|login| (origin(&url), login)).into_iter().collect();
                let (service, response) = self.follow(&Method::GET, &url, &HeaderMap::new(), &login).await?;
                token(&service, response).await?
            }
            Answer::Refresh { url, form } => {
                let url = onward(&parse_url(server)?, &url)?;
                let mut request = Request::new(Full::from(form));
                (*request.method_mut(), *request.uri_mut()) = (Method::POST, url.clone());
                let kind = HeaderValue::from_static("application/x-www-form-urlencoded");
                request.headers_mut().insert(CONTENT_TYPE, kind);
                token(&origin(&url), self.transport.send(request).await?).await?
            }
        };
        current.insert(server.to_owned(), renewed);
        Ok(())
    }

    /// Asks for `url`, through redirects, and says which server answered. Each sees only its own authorization.
    async fn follow(
        &self,
        method: &Method,
        url: &Uri,
        headers: &HeaderMap,
        authorizations: &Authorizations,
    ) -> Result<(String, Response<Incoming>), Failure> {
        let (first, mut url) = (origin(url), url.clone());
        for _ in 0..=MOST_REDIRECTS {
            let server = origin(&url);
            let mut request = Request::new(Full::default());
            (*request.method_mut(), *request.uri_mut()) = (method.clone(), url.clone());
            *request.headers_mut() = headers.clone();
            request.headers_mut().extend(authorizations.get(&server).map(|it| (AUTHORIZATION, it.clone())));
            let response = self.transport.send(request).await?;
            match response.headers().get(LOCATION).and_then(|location| location.to_str().ok()) {
                Some(location) if response.status().is_redirection() => url = onward(&url, location)?,
                _ => return Ok((server, response)),
            }
        }
        Err(Failure::Lasting(format!("{first} redirected more than {MOST_REDIRECTS} times")))
    }
}

/// Where `location` leads from `url`. It may not leave HTTPS.
fn onward(url: &Uri, location: &str) -> Result<Uri, Failure> {
    let folder = url.path().rsplit_once('/').map_or("", |(folder, _)| folder);
    let next = parse_url(&match location {
        _ if location.starts_with("//") => format!("{}:{location}", url.scheme_str().unwrap_or_default()),
        _ if location.starts_with('/') => format!("{}{location}", origin(url)),
        _ if location.split(['/', '?']).next().is_some_and(|first| first.ends_with(':')) => location.to_owned(),
        _ => format!("{}{folder}/{location}", origin(url)),
    })?;
    if is_secure(url) && !is_secure(&next) {
        return Err(Failure::Lasting(format!("{} pointed to {}, which is not HTTPS", origin(url), origin(&next))));
    }
    Ok(next)
}

fn parse_url(text: &str) -> Result<Uri, Failure> {
    let url = text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    let shown = || excerpt(text.split('?').next().unwrap_or_default().as_bytes());
    url.ok_or_else(|| Failure::Lasting(format!("{:?} is not an HTTP address", shown())))
}

async fn token(server: &str, response: Response<Incoming>) -> Result<HeaderValue, Failure> {
    auth::granted(&whole(successful(server, response).await?.into_body(), LARGEST_DOCUMENT).await?)
}

async fn successful(server: &str, response: Response<Incoming>) -> Result<Response<Incoming>, Failure> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = whole(response.into_body(), 64 << 10).await.unwrap_or_default();
    let reply: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    // Only the protocol's own message is shown, lest a pod's status be a window on any server that the node reaches.
    let detail = reply["errors"][0]["message"].as_str().map(|text| format!(" ({})", excerpt(text.as_bytes())));
    let answer = format!("{server} answered {status}{}", detail.unwrap_or_default());
    Err(match status.as_u16() {
        401 | 403 => Failure::Lasting(format!("access denied, so check the name and imagePullSecrets: {answer}")),
        404 => Failure::Lasting(format!("not found: {answer}")),
        408 | 429 | 500.. => Failure::Passing(answer),
        _ => Failure::Lasting(answer),
    })
}

fn address_of(host: &str) -> Option<IpAddr> {
    host.trim_start_matches('[').trim_end_matches(']').parse().ok()
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || address_of(host).is_some_and(|address| address.is_loopback())
}
