//! `setpoint up` on a host, driven with kubectl.

use std::path::Path;

use serde_json::{Value, json};

use crate::{Daemon, Host, IMAGE, Result, eventually};

pub struct Cluster<'a> {
    pub host: &'a Host,
    pub up: Daemon<'a>,
    binary: String,
}

impl<'a> Cluster<'a> {
    /// Where Setpoint keeps its data on every host.
    pub const DATA_DIR: &'static str = "--data-dir=/var/lib/setpoint";
    /// The administrator's, on the cluster's host.
    pub const KUBECONFIG: &'static str = "/var/lib/setpoint/kubeconfig";

    /// Returns once the namespace `default` can take pods.
    pub fn start(binary: &Path, host: &'a Host, flags: &[&str]) -> Result<Self> {
        let binary = binary.canonicalize().map_err(|cause| format!("{}: {cause}", binary.display()))?;
        let binary = binary.to_string_lossy().into_owned();
        let mut up = host.spawn("up", [&[&binary, "up", Self::DATA_DIR], flags].concat())?;
        up.says("export KUBECONFIG=")?;
        let cluster = Self { host, up, binary };
        eventually("the default ServiceAccount", || cluster.kubectl("get serviceaccount default"))?;
        Ok(cluster)
    }

    /// The words of the command that `setpoint token` prints, as they run on a host.
    pub fn join_command(&self, flags: &[&str]) -> Result<Vec<String>> {
        let printed = self.host.run([&[&self.binary, "token", Self::DATA_DIR], flags].concat())?;
        let rest = printed.strip_prefix("setpoint ").ok_or_else(|| format!("no command: {printed}"))?;
        Ok([self.binary.as_str()]
            .into_iter()
            .chain(rest.split(' '))
            .chain([Self::DATA_DIR])
            .map(String::from)
            .collect())
    }

    /// Joins `host` with that command, and waits until its node is ready.
    pub fn join<'b>(&self, host: &'b Host, flags: &[&str]) -> Result<Daemon<'b>> {
        let command = self.join_command(&[])?;
        let mut node = host.spawn("node", command.iter().map(String::as_str).chain(flags.iter().copied()))?;
        node.says("is running")?;
        self.node_is_ready(&host.name).map_err(|error| format!("{error}\n{}", node.log()))?;
        Ok(node)
    }

    pub fn node_is_ready(&self, name: &str) -> Result {
        let is_ready = |node: &Value| has_condition(node, "Ready") && node["spec"]["taints"].is_null();
        self.until(&format!("node/{name}"), is_ready).map(drop)
    }

    /// `line` holds the arguments, with a space between each two.
    pub fn kubectl(&self, line: &str) -> Result<String> {
        self.kubectl_with(&Vec::from_iter(line.split(' ')))
    }

    pub fn kubectl_with(&self, words: &[&str]) -> Result<String> {
        let done = self.host.run([&["kubectl", "--kubeconfig", Self::KUBECONFIG], words].concat());
        done.map_err(|error| format!("kubectl {}: {error}", words.join(" ")).into())
    }

    pub fn apply(&self, object: &Value) -> Result {
        self.kubectl_with(&["apply", "--filename", &self.host.write("object.json", object.to_string())?]).map(drop)
    }

    /// `what` is such as `pod/web`.
    pub fn get(&self, what: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&format!("get {what} --output=json"))?)?)
    }

    /// Waits until an object passes `check`, and returns it.
    pub fn until(&self, what: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(what, || {
            let object = self.get(what)?;
            if check(&object) { Ok(object) } else { Err(object["status"].to_string().into()) }
        })
    }

    /// Waits until a pod is ready, and returns it.
    pub fn ready(&self, pod: &str) -> Result<Value> {
        self.until(&format!("pod/{pod}"), |pod| has_condition(pod, "Ready"))
    }

    /// Runs a shell script in a pod.
    pub fn sh(&self, pod: &str, script: &str) -> Result<String> {
        self.kubectl_with(&["exec", pod, "--", "sh", "-ec", script])
    }
}

fn has_condition(object: &Value, name: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == name && condition["status"] == "True")
}

/// A pod for `node` that runs `script`, and has its name as the label `app`.
pub fn pod(name: &str, node: &str, script: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {
            "nodeSelector": {"kubernetes.io/hostname": node},
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "main", "image": IMAGE, "command": ["sh", "-c", script]}],
        },
    })
}
