//! HTTPS in front of `git http-backend`, one request to a connection.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::{Listener, NAME, Served, git};

/// How an HTTPS server behaves.
#[derive(Default)]
pub struct Https {
    /// The `Authorization` header that each request must have.
    pub authorization: Option<String>,
    /// The repository's new URL, to which each request is sent on.
    pub moved_to: Option<String>,
    /// Speaks version 0 of Git's protocol, in which only a ref's tip can be fetched by its id.
    pub old_protocol: bool,
}

struct Request {
    method: String,
    target: String,
    headers: HashMap<String, String>,
    body: Vec<u8>,
}

pub(crate) fn serve(parent: &Path, settings: Https) -> Served {
    let (tls, ca_pem) = certify().expect("certificates");
    let parent = parent.to_owned();
    let listener = Listener::start(move |connection| {
        let mut stream = StreamOwned::new(ServerConnection::new(tls.clone()).expect("a TLS session"), connection);
        let Ok(request) = read(&mut BufReader::new(&mut stream)) else { return };
        let _ = stream.write_all(&answer(&parent, &settings, &request));
        stream.conn.send_close_notify();
        let _ = stream.flush();
    });
    Served { url: format!("https://{}/{NAME}", listener.address), ca_pem, _listener: listener }
}

fn certify() -> Result<(Arc<ServerConfig>, String), Box<dyn std::error::Error>> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, format!("Test authority {}", fastrand::u64(..)));
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?.signed_by(&key, &authority)?;
    #[allow(deprecated, reason = "it is the only provider in the build")]
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    Ok((Arc::new(config), authority.pem()))
}

fn read(stream: &mut impl BufRead) -> io::Result<Request> {
    let mut lines = stream.by_ref().lines();
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let mut words = first.split(' ').map(str::to_owned);
    let mut headers = HashMap::new();
    while let Some((name, value)) = lines.next().transpose()?.as_deref().and_then(|line| line.split_once(": ")) {
        headers.insert(name.to_ascii_lowercase(), value.to_owned());
    }
    let length = headers.get("content-length").and_then(|length| length.parse().ok()).unwrap_or(0);
    let mut body = Vec::new();
    stream.take(length).read_to_end(&mut body)?;
    Ok(Request { method: words.next().unwrap_or_default(), target: words.next().unwrap_or_default(), headers, body })
}

fn answer(parent: &Path, settings: &Https, request: &Request) -> Vec<u8> {
    if let Some(url) = &settings.moved_to {
        let rest = request.target.trim_start_matches(&format!("/{NAME}"));
        return response("301 Moved Permanently", &format!("Location: {url}{rest}"), b"");
    }
    if settings.authorization.is_some() && settings.authorization.as_ref() != request.headers.get("authorization") {
        return response("401 Unauthorized", "WWW-Authenticate: Basic realm=\"git\"", b"");
    }
    let output = run_backend(parent, settings, request).expect("git http-backend runs");
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").expect("a CGI answer");
    let headers = String::from_utf8_lossy(&output[..end]);
    let status = headers.lines().find_map(|line| line.strip_prefix("Status: ")).unwrap_or("200 OK");
    response(status, &headers, &output[end + 4..])
}

fn run_backend(parent: &Path, settings: &Https, request: &Request) -> io::Result<Vec<u8>> {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    let mut backend = git(parent);
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", parent).env("GIT_HTTP_EXPORT_ALL", "1");
    backend.envs([("REQUEST_METHOD", request.method.as_str()), ("PATH_INFO", path), ("QUERY_STRING", query)]);
    let variables = [
        ("content-type", "CONTENT_TYPE"),
        ("content-encoding", "HTTP_CONTENT_ENCODING"),
        ("git-protocol", "GIT_PROTOCOL"),
    ];
    backend.envs(variables.iter().filter_map(|(header, variable)| Some((variable, request.headers.get(*header)?))));
    if settings.old_protocol {
        backend.env_remove("GIT_PROTOCOL");
    }
    let mut child = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    // It does not read a request that it refuses.
    let _ = child.stdin.take().expect("a pipe").write_all(&request.body);
    Ok(child.wait_with_output()?.stdout)
}

fn response(status: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}
