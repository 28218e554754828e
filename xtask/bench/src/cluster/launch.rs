//! The command lines of both control planes.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use caller::Authority;

use super::process::Process;
use super::{Cluster, START_LIMIT, Stack, kubeconfig};
use crate::Result;

const UPSTREAM: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
/// A flag, and the name of its file.
const SIGNING_KEY: &str = "service-account-signing-key-file";
/// Rate limits that are never reached, and no port for metrics.
const UPSTREAM_CLIENT: [&str; 3] = ["--kube-api-qps=5000", "--kube-api-burst=10000", "--secure-port=0"];

pub(crate) fn find_upstream() -> Result {
    let path = env::var_os("PATH").unwrap_or_default();
    let is_missing = |name: &&str| !env::split_paths(&path).any(|folder| folder.join(name).is_file());
    let missing = Vec::from_iter(UPSTREAM.into_iter().filter(is_missing)).join(", ");
    if missing.is_empty() {
        return Ok(());
    }
    Err(format!("not on PATH: {missing}\n  Add Kubernetes 1.34's programs, or leave them out with --no-upstream.")
        .into())
}

pub(super) fn free_ports<const COUNT: usize>() -> Result<[u16; COUNT]> {
    // Each is held until all are chosen, so that they differ.
    let (mut ports, mut held) = ([0; COUNT], Vec::new());
    for port in &mut ports {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}

fn path_flag(name: &str, path: &Path) -> String {
    format!("--{name}={}", path.display())
}

impl Cluster {
    fn spawn_upstream(&mut self, command: Command) -> Result {
        let log = self.folder().join(command.get_program()).with_extension("log");
        self.processes.push(Process::spawn(command, Some(log))?);
        Ok(())
    }

    pub(super) fn spawn_setpoint(&mut self, binary: &Path, role: &str, flags: &[String]) -> Result {
        let mut command = Command::new(binary);
        command.args([role, &path_flag("data-dir", &self.data()), &format!("--secure-port={}", self.port)]).args(flags);
        self.processes.push(Process::spawn(command, None)?);
        Ok(())
    }

    /// The API server and its store, with the same settings on both stacks.
    pub(super) fn spawn_api(&mut self, stack: Stack, etcd_ports: [u16; 2]) -> Result {
        let (authority, mut flags) = Authority::new(self.folder())?;
        self.authority = Some(authority);
        for (name, pem) in [SIGNING_KEY, "service-account-key-file"].into_iter().zip(caller::new_keys()?) {
            fs::write(self.folder().join(name), pem)?;
            flags.push(path_flag(name, &self.folder().join(name)));
        }
        flags.extend(
            [
                "--bind-address=127.0.0.1",
                "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--authorization-mode=Node,RBAC",
                "--enable-admission-plugins=NodeRestriction",
            ]
            .map(String::from),
        );
        if let Stack::Setpoint(binary) = stack {
            return self.spawn_setpoint(binary, "apiserver", &flags);
        }
        let [client, peer] = etcd_ports.map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd = Command::new("etcd");
        etcd.args([path_flag("data-dir", &self.data().join("etcd")), format!("--initial-cluster=default={peer}")]);
        etcd.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
        etcd.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        self.spawn_upstream(etcd)?;
        // An API server that came first would back off for a second.
        let start = Instant::now();
        while TcpStream::connect((Ipv4Addr::LOCALHOST, etcd_ports[0])).is_err() && start.elapsed() < START_LIMIT {
            self.processes.iter_mut().try_for_each(Process::check)?;
            thread::sleep(Duration::from_millis(5));
        }
        flags.push(format!("--etcd-servers={client}"));
        if let Stack::SetpointOnEtcd(binary) = stack {
            return self.spawn_setpoint(binary, "apiserver", &flags);
        }
        let mut server = Command::new("kube-apiserver");
        server.args(flags).arg(format!("--secure-port={}", self.port));
        // It refuses to advertise loopback. This address is one for documentation, and is only written in Endpoints.
        server.arg("--advertise-address=192.0.2.10");
        self.spawn_upstream(server)
    }

    pub(super) fn spawn_upstream_controllers(&mut self, flags: &[&str]) -> Result {
        let mut manager = Command::new("kube-controller-manager");
        manager.arg(self.kubeconfig_flag("kube-controller-manager")?).args(UPSTREAM_CLIENT).args(flags);
        manager.arg("--use-service-account-credentials=true");
        manager.arg(path_flag("root-ca-file", &self.folder().join("client-ca-file")));
        manager.arg(path_flag("service-account-private-key-file", &self.folder().join(SIGNING_KEY)));
        self.spawn_upstream(manager)?;
        let mut scheduler = Command::new("kube-scheduler");
        scheduler.arg(self.kubeconfig_flag("kube-scheduler")?).args(UPSTREAM_CLIENT);
        self.spawn_upstream(scheduler)
    }

    /// `setpoint scheduler`, which has no rate limit unless it is given one.
    pub(crate) fn spawn_scheduler(&mut self, binary: &Path) -> Result {
        let mut command = Command::new(binary);
        command.args(["scheduler", &self.kubeconfig_flag("kube-scheduler")?]);
        self.processes.push(Process::spawn(command, None)?);
        self.announce();
        Ok(())
    }

    fn kubeconfig_flag(&self, role: &str) -> Result<String> {
        let path = self.folder().join(role).with_extension("conf");
        fs::write(&path, kubeconfig::text(self.authority()?, &format!("system:{role}"), self.port)?)?;
        Ok(path_flag("kubeconfig", &path))
    }
}
