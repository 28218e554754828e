//! Creates and watches pods through `kubectl proxy`, so that no program's start is in the time.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::Value;
use testbed::{Cluster, Daemon};

use crate::Result;

const PODS: &str = "/api/v1/namespaces/default/pods";

pub(super) struct Api<'a> {
    socket: PathBuf,
    _proxy: Daemon<'a>,
}

impl<'a> Api<'a> {
    pub(super) fn open(cluster: &Cluster<'a>) -> Result<Self> {
        let socket = cluster.host.folder.join("api.sock");
        let words =
            ["kubectl", "--kubeconfig", Cluster::KUBECONFIG, "proxy", "--unix-socket", &socket.to_string_lossy()];
        let mut proxy = cluster.host.spawn("proxy", words)?;
        proxy.says("Starting to serve")?;
        Ok(Self { socket, _proxy: proxy })
    }

    /// From just before the request that creates `pod`, until a watch shows it as Running.
    pub(super) fn time_to_running(&self, pod: &Value) -> Result<Duration> {
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        let watch = self.send("GET", &format!("{PODS}?watch=true&fieldSelector=metadata.name={name}"), "")?;
        let began = Instant::now();
        self.send("POST", PODS, &pod.to_string())?;
        let mut status = Value::Null;
        for line in watch.lines().map_while(std::io::Result::ok) {
            status = serde_json::from_str::<Value>(&line)?["object"]["status"].take();
            if status["phase"] == "Running" {
                return Ok(began.elapsed());
            }
        }
        Err(format!("the pod {name} did not start: {status}").into())
    }

    /// Returns the body of a success. HTTP/1.0 has no chunks to undo.
    fn send(&self, method: &str, path: &str, body: &str) -> Result<BufReader<UnixStream>> {
        let mut socket = UnixStream::connect(&self.socket)?;
        socket.set_read_timeout(Some(Duration::from_secs(120)))?;
        let headers = format!("Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
        socket.write_all(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
        let mut reply = BufReader::new(socket);
        let lines = reply.by_ref().lines().map_while(std::io::Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        if head.first().is_some_and(|status| status.starts_with("HTTP/1.0 20")) {
            return Ok(reply);
        }
        Err(format!("{method} {path}: {}", std::io::read_to_string(reply)?).into())
    }
}
