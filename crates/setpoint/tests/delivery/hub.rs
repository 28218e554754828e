//! A cluster with a repository to follow, and the objects that go in it.

use std::path::PathBuf;

use gitserver::{Repository, Served};
use rustix::process::Signal;
use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{Api, CONFIG_MAPS, deployment};
use crate::process::{Home, Process, eventually};

pub(crate) const OWN: &str = "/apis/setpoint.dev/v1alpha1/namespaces/default";
pub(crate) const SHOP: &str = "/apis/setpoint.dev/v1alpha1/namespaces/default/syncs/shop";
pub(crate) const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

pub(crate) struct Cluster {
    pub(crate) api: Api,
    pub(crate) kubeconfig: PathBuf,
    pub(crate) process: Process,
    pub(crate) home: Home,
}

pub(crate) struct Hub {
    pub(crate) cluster: Cluster,
    pub(crate) repository: Repository,
    pub(crate) served: Served,
}

impl Cluster {
    pub(crate) async fn start() -> Self {
        let home = Home::new();
        let (process, kubeconfig, api) = launch(&home, "*").await;
        Self { api, kubeconfig, process, home }
    }

    pub(crate) async fn kill(&mut self) {
        self.process.stop(Signal::KILL).await;
    }

    /// On the port that it had.
    pub(crate) async fn start_again(&mut self) {
        self.start_again_with("*").await;
    }

    pub(crate) async fn start_again_with(&mut self, controllers: &str) {
        (self.process, self.kubeconfig, self.api) = launch(&self.home, controllers).await;
    }

    /// Makes a ServiceAccount in `default` with a ClusterRole, which holds everywhere only if it is `cluster-admin`.
    pub(crate) async fn account(&self, name: &str, role: &str) {
        self.api.create("/api/v1/namespaces/default/serviceaccounts", json!({"metadata": {"name": name}})).await;
        let bindings = if role == "cluster-admin" { "clusterrolebindings" } else { "namespaces/default/rolebindings" };
        let binding = json!({
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
        });
        self.api.create(&format!("{RBAC}/{bindings}"), binding).await;
    }

    /// Waits until the object at `path` has `wanted` at the JSON pointer `field`, and gives the object.
    pub(crate) async fn until(&self, path: &str, field: &str, wanted: impl Into<Value>) -> Value {
        let wanted = wanted.into();
        self.until_it(path, &format!("{field} is {wanted}"), |it| *it.pointer(field).unwrap_or(&Value::Null) == wanted)
            .await
    }

    /// Waits until its `Ready` is current, and has this reason and all these words. Gives the status.
    pub(crate) async fn says(&self, path: &str, reason: &str, words: &[&str]) -> Value {
        let holds = |object: &Value| {
            let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
            conditions.find(|it| it["type"] == "Ready").is_some_and(|ready| {
                ready["observedGeneration"] == object["metadata"]["generation"]
                    && ready["reason"] == reason
                    && words.iter().all(|word| ready["message"].as_str().unwrap().contains(word))
            })
        };
        self.until_it(path, &format!("{reason} with {words:?}"), holds).await["status"].take()
    }

    async fn until_it(&self, path: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut last = Value::Null;
        let check = async || {
            let object = self.api.send(Method::GET, path, None).await.ok()?;
            if last != object["status"] {
                last = object["status"].clone();
                println!("{path}: {}", last["conditions"]);
            }
            holds(&object).then_some(object)
        };
        eventually(&format!("{path}: {what}"), check).await
    }

    pub(crate) async fn until_gone(&self, path: &str) {
        eventually(&format!("{path} to go"), async || (self.api.status(path).await == Some(404)).then_some(())).await;
    }

    /// Waits for an Event in `default` whose message has all these words.
    pub(crate) async fn tells(&self, words: &[&str]) {
        eventually(&format!("an Event with {words:?}"), async || {
            let messages = self.api.column("/api/v1/namespaces/default/events", "/message").await;
            messages.iter().any(|message| words.iter().all(|word| message.contains(word))).then_some(())
        })
        .await;
    }

    /// What `setpoint why` says of something that has not converged.
    pub(crate) async fn why(&self, object: &str) -> String {
        let mut why = self.home.spawn(&format!("why {object} --kubeconfig={}", self.kubeconfig.display()));
        assert_eq!(why.exit().await.code(), Some(1));
        why.stdout()
    }

    pub(crate) async fn metric(&self, series: &str) -> f64 {
        let text = self.api.0.get_accepting("/metrics", "text/plain").await.unwrap();
        let text = String::from_utf8_lossy(text.bytes());
        text.lines().find_map(|line| line.strip_prefix(series)?.rsplit(' ').next()?.parse().ok()).unwrap_or(-1.0)
    }
}

async fn launch(home: &Home, controllers: &str) -> (Process, PathBuf, Api) {
    let mut command = home.command(env!("CARGO_BIN_EXE_setpoint"));
    command.args(["up", "--runtime=simulated", "--data-dir=data", "--secure-port=0", "--controllers", controllers]);
    let mut process = Process::spawn(command.env("PATH", std::env::var_os("PATH").unwrap()));
    let kubeconfig = process.kubeconfig().await;
    let api = Api::connect(&kubeconfig).await;
    (process, kubeconfig, api)
}

impl Hub {
    /// With the ServiceAccount `deployer`, which has `role`.
    pub(crate) async fn start(role: &str) -> Self {
        let (cluster, repository) = (Cluster::start().await, Repository::new());
        cluster.account("deployer", role).await;
        Self { cluster, served: repository.serve_git(), repository }
    }

    /// Each object becomes a file in `deploy`, and null removes one.
    pub(crate) fn commit<const N: usize>(&self, files: [(&str, Value); N]) -> String {
        let files = files.map(|(name, it)| (format!("deploy/{name}.yaml"), (!it.is_null()).then(|| it.to_string())));
        self.repository.commit(&files.each_ref().map(|(name, text)| (name.as_str(), text.as_deref())))
    }

    /// A Sync of `deploy` that prunes, with `more` merged into its spec.
    pub(crate) fn sync_object(&self, name: &str, more: Value) -> Value {
        let source = json!({"url": self.served.url, "path": "deploy"});
        let mut spec = json!({"source": source, "interval": "200ms", "serviceAccountName": "deployer", "prune": true});
        for (field, value) in more.as_object().unwrap() {
            match value.as_object().filter(|_| field == "source") {
                Some(source) => spec[field].as_object_mut().unwrap().extend(source.clone()),
                None => spec[field] = value.clone(),
            }
        }
        json!({"apiVersion": "setpoint.dev/v1alpha1", "kind": "Sync", "metadata": {"name": name}, "spec": spec})
    }

    pub(crate) async fn sync(&self, name: &str, more: Value) {
        self.api.create(&format!("{OWN}/syncs"), self.sync_object(name, more)).await;
    }

    /// Waits until the Sync `shop` is ready at `commit`.
    pub(crate) async fn reaches(&self, commit: &str) -> Value {
        let status = self.says(SHOP, "Synced", &[&commit[..10]]).await;
        assert_eq!(status["appliedRevision"], commit);
        status
    }
}

impl std::ops::Deref for Hub {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

pub(crate) fn map(name: &str, theme: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"theme": theme}})
}

pub(crate) fn map_path(name: &str) -> String {
    format!("{CONFIG_MAPS}/{name}")
}

pub(crate) fn placed(mut object: Value, namespace: &str) -> Value {
    object["metadata"]["namespace"] = namespace.into();
    object
}

pub(crate) fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub(crate) const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";
pub(crate) const IMAGE: &str = "/spec/template/spec/containers/0/image";

/// With the image `sick`, its pods never become ready.
pub(crate) fn web(image: &str) -> Value {
    let mut web = deployment("web", 1);
    *web.pointer_mut(IMAGE).unwrap() = image.into();
    web["spec"]["template"]["metadata"]["annotations"] =
        json!({"simulate.setpoint.dev/ready": (image != "sick").to_string()});
    web
}

pub(crate) const JOB: &str = "/apis/batch/v1/namespaces/default/jobs/once";

/// The `annotations` are its pod's.
pub(crate) fn job(image: &str, annotations: Value) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
    let template = json!({"metadata": {"annotations": annotations}, "spec": pod});
    let spec = json!({"ttlSecondsAfterFinished": 3600, "backoffLimit": 0, "template": template});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once"}, "spec": spec})
}
