//! A host with an image of tofu and a Git server, and a cluster on it.

use std::fs;
use std::path::{Path, PathBuf};

use gitserver::{Repository, Served};
use serde_json::{Value, json};
use testbed::{ARCHITECTURE, Cluster, Host, Lab, program};

pub(crate) const SETPOINT: &str = env!("CARGO_BIN_EXE_setpoint");
/// Where the image has the Kubernetes provider. It needs no configuration in a pod.
const PROVIDER: &str = "providers.example/test/kubernetes";
/// A file for each module that uses that.
pub(crate) const PROVIDERS: &str = r#"
terraform {
  required_providers {
    kubernetes = { source = "providers.example/test/kubernetes" }
  }
}"#;

pub(crate) struct Site {
    pub(crate) image: String,
    pub(crate) git: Repository,
    /// Of that repository, on the host.
    pub(crate) url: String,
    served: Option<Served>,
    pub(crate) host: Host,
    _lab: Lab,
}

impl Site {
    pub(crate) fn new() -> Self {
        let lab = Lab::new().unwrap();
        let (host, git) = (lab.host("only").unwrap(), Repository::new());
        let served = host.in_network(|| git.serve_git()).unwrap();
        let tofu = program("tofu").unwrap();
        let provider = provider_in(&tofu.ancestors().nth(2).unwrap().join("plugins")).expect("the Kubernetes provider");
        let mirrored = format!("usr/share/terraform/plugins/{PROVIDER}/3.0.0/linux_{ARCHITECTURE}");
        let mirrored = format!("{mirrored}/terraform-provider-kubernetes");
        let image = host.add_image("tofu", &[("bin/tofu", &tofu), (&mirrored, &provider)]).unwrap();
        Self { image, git, url: served.url.clone(), served: Some(served), host, _lab: lab }
    }

    /// `setpoint up`, once its node is ready. The ServiceAccount `default/tofu` can run Modules.
    pub(crate) fn up(&self) -> Cluster<'_> {
        self.up_with(&[])
    }

    pub(crate) fn up_with(&self, flags: &[&str]) -> Cluster<'_> {
        let cluster = Cluster::start(SETPOINT.as_ref(), &self.host, flags).unwrap();
        cluster.kubectl("create serviceaccount tofu").unwrap();
        cluster.kubectl("create rolebinding tofu --clusterrole=setpoint:module --serviceaccount=default:tofu").unwrap();
        cluster.node_is_ready(&self.host.name).unwrap();
        cluster
    }

    /// On the data of a cluster that has been stopped.
    pub(crate) fn up_again(&self) -> Cluster<'_> {
        Cluster::start(SETPOINT.as_ref(), &self.host, &[]).unwrap()
    }

    pub(crate) fn commit(&self, files: &[(&str, &str)]) -> String {
        self.git.commit(&Vec::from_iter(files.iter().map(|&(name, text)| (name, Some(text)))))
    }

    /// For stopping the Git server, by dropping what this returns.
    pub(crate) fn take_server(&mut self) -> Served {
        self.served.take().unwrap()
    }

    /// A Module in `default` for the folder `path`, with the fields of `more` in its spec.
    pub(crate) fn module(&self, name: &str, path: &str, more: Value) -> Value {
        let source = json!({"url": self.url, "path": path});
        let mut spec = json!({"source": source, "image": self.image, "serviceAccountName": "tofu"});
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        json!({"apiVersion": "setpoint.dev/v1alpha1", "kind": "Module", "metadata": {"name": name}, "spec": spec})
    }
}

fn provider_in(folder: &Path) -> Option<PathBuf> {
    fs::read_dir(folder).ok()?.flatten().find_map(|entry| {
        let is_it = entry.file_name().to_string_lossy().starts_with("terraform-provider-kubernetes");
        if is_it { Some(entry.path()) } else { provider_in(&entry.path()) }
    })
}

/// Waits until `Ready` has `reason` for the present spec, and returns the object. `what` is such as `module/db`.
#[track_caller]
pub(crate) fn until_reason(cluster: &Cluster, what: &str, reason: &str) -> Value {
    let has_it = |it: &Value| {
        it["status"]["observedGeneration"] == it["metadata"]["generation"]
            && it["status"]["conditions"][0]["reason"] == reason
    };
    cluster.until(what, has_it).unwrap()
}

/// That of `Ready`.
pub(crate) fn message(object: &Value) -> &str {
    object["status"]["conditions"][0]["message"].as_str().unwrap()
}

pub(crate) fn change_spec(cluster: &Cluster, what: &str, spec: Value) {
    cluster.kubectl_with(&["patch", what, "--type=merge", "--patch", &json!({"spec": spec}).to_string()]).unwrap();
}

/// What `setpoint why` prints, whatever its exit code.
pub(crate) fn why(cluster: &Cluster, what: &str) -> String {
    cluster.host.sh(&format!("{SETPOINT} why --kubeconfig {} {what} || true", Cluster::KUBECONFIG)).unwrap()
}

/// Lets `default/tofu` keep ConfigMaps, which stand for the infrastructure.
pub(crate) fn allow_config_maps(cluster: &Cluster) {
    cluster.kubectl("create role maps --resource=configmaps --verb=get,create,patch,update,delete").unwrap();
    cluster.kubectl("create rolebinding maps --role=maps --serviceaccount=default:tofu").unwrap();
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
