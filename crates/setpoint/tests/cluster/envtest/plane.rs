//! What envtest does to start and stop its control plane, step by step.
//!
//! The steps are those of controller-runtime's `pkg/internal/testing`, in `controlplane` and `process`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::json;

use super::tiny_ca::TinyCa;
use crate::api::Api;
use crate::process::{Home, Process, eventually};

/// Another program can take a port between its choice and its use, so envtest tries this often.
const TRIES: usize = 5;

/// A folder of assets, and the files that envtest makes before it starts an API server.
pub(super) struct Plane {
    pub(super) home: Home,
    assets: PathBuf,
    serving: TinyCa,
    clients: TinyCa,
}

pub(super) struct Running {
    pub(super) process: Process,
    pub(super) port: u16,
}

impl Plane {
    pub(super) async fn new() -> Self {
        let home = Home::new();
        let mut filling = home.spawn("envtest bin/k8s");
        assert!(filling.exit().await.success());
        let (serving, clients, accounts) = (TinyCa::new(), TinyCa::new(), TinyCa::new().own);
        let pair = serving.serving();
        home.write("certs/apiserver.crt", pair.certificate);
        home.write("certs/apiserver.key", pair.key);
        home.write("certs/sa-signer.crt", accounts.certificate);
        home.write("certs/sa-signer.key", accounts.key);
        home.write("certs/client-cert-auth-ca.crt", &clients.own.certificate);
        Self { assets: filling.stdout().trim_end().into(), home, serving, clients }
    }

    pub(super) fn command(&self, name: &str) -> Command {
        self.home.command(self.assets.join(name))
    }

    /// Whether a line of the help starts with the flag.
    fn has_flag(&self, name: &str, flag: &str) -> bool {
        let help = self.command(name).arg("--help").output().unwrap();
        assert!(help.status.success(), "{help:?}");
        let text = String::from_utf8([help.stdout, help.stderr].concat()).unwrap();
        text.lines().any(|line| line.trim_start().starts_with(flag))
    }

    pub(super) fn etcd_command(&self, port: u16) -> Command {
        let mut command = self.command("etcd");
        command.args([
            format!("--advertise-client-urls=http://127.0.0.1:{port}"),
            format!("--data-dir={}", self.home.path("etcd").display()),
            format!("--listen-client-urls=http://127.0.0.1:{port}"),
            format!("--listen-peer-urls=http://127.0.0.1:{}", free_port()),
        ]);
        command.args(self.has_flag("etcd", "--unsafe-no-fsync").then_some("--unsafe-no-fsync=true"));
        command
    }

    pub(super) fn apiserver_command(&self, port: u16, etcd: u16) -> Command {
        let (mut command, certs) = (self.command("kube-apiserver"), self.home.path("certs").display().to_string());
        command.args([
            "--allow-privileged=true".into(),
            "--authorization-mode=RBAC".into(),
            "--bind-address=127.0.0.1".into(),
            format!("--cert-dir={certs}"),
            format!("--client-ca-file={certs}/client-cert-auth-ca.crt"),
            "--disable-admission-plugins=ServiceAccount".into(),
            format!("--etcd-servers=http://127.0.0.1:{etcd}"),
            format!("--secure-port={port}"),
            format!("--service-account-issuer=https://127.0.0.1:{port}/"),
            format!("--service-account-key-file={certs}/sa-signer.crt"),
            format!("--service-account-signing-key-file={certs}/sa-signer.key"),
            "--service-cluster-ip-range=10.0.0.0/24".into(),
        ]);
        command.args(self.has_flag("kube-apiserver", "--insecure-port").then_some("--insecure-port=0"));
        command
    }

    pub(super) async fn etcd(&self) -> Running {
        start(|port| self.etcd_command(port), async |port| etcd_is_healthy(port)).await
    }

    /// `configure` may add flags and variables.
    pub(super) async fn apiserver(&self, etcd: &Running, configure: impl Fn(&mut Command) -> &mut Command) -> Running {
        let command = |port| {
            let mut command = self.apiserver_command(port, etcd.port);
            configure(&mut command);
            command
        };
        start(command, async |port| self.is_healthy(port).await).await
    }

    /// Asks without credentials.
    pub(super) async fn is_healthy(&self, port: u16) -> bool {
        self.connect(port, json!({})).await.status("/healthz").await == Some(200)
    }

    pub(super) async fn admin(&self, server: &Running) -> Api {
        self.add_user(server, "admin", "system:masters").await
    }

    /// Leaves the user's kubeconfig in `certs/user.kubecfg`.
    pub(super) async fn add_user(&self, server: &Running, name: &str, group: &str) -> Api {
        let pair = self.clients.client(name, group);
        let user = json!({"client-certificate-data": encode(&pair.certificate), "client-key-data": encode(&pair.key)});
        self.connect(server.port, user).await
    }

    async fn connect(&self, port: u16, user: serde_json::Value) -> Api {
        let cluster = json!({
            "server": format!("https://127.0.0.1:{port}/"),
            "certificate-authority-data": encode(&self.serving.own.certificate),
        });
        let config = json!({
            "current-context": "envtest",
            "clusters": [{"name": "envtest", "cluster": cluster}],
            "users": [{"name": "envtest", "user": user}],
            "contexts": [{"name": "envtest", "context": {"cluster": "envtest", "user": "envtest"}}],
        });
        self.home.write("certs/user.kubecfg", config.to_string());
        Api::connect(&self.home.path("certs/user.kubecfg")).await
    }
}

impl Running {
    pub(super) async fn stop(mut self) {
        assert!(self.process.stop(Signal::TERM).await.success());
    }
}

/// Starts a program on a free port, and waits until it is healthy.
pub(super) async fn start(command: impl Fn(u16) -> Command, is_healthy: impl AsyncFn(u16) -> bool) -> Running {
    for _ in 0..TRIES {
        let port = free_port();
        // As in Go, the child leads its own group, and the thread that starts it does not last.
        let mut command = command(port);
        let mut process = thread::spawn(move || Process::spawn(command.process_group(0))).join().unwrap();
        let check = async || if process.has_exited() { Some(false) } else { is_healthy(port).await.then_some(true) };
        if eventually("the health check", check).await {
            return Running { process, port };
        }
    }
    panic!("it did not start in {TRIES} tries");
}

pub(super) fn etcd_is_healthy(port: u16) -> bool {
    let Ok(mut socket) = TcpStream::connect(("127.0.0.1", port)) else { return false };
    let mut status = [0; 12];
    let asked = socket.write_all(b"GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n");
    asked.and_then(|()| socket.read_exact(&mut status)).is_ok() && status == *b"HTTP/1.1 200"
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub(super) fn encode(pem: &str) -> String {
    BASE64_STANDARD.encode(pem)
}
