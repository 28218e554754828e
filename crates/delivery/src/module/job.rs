//! The Job that runs tofu.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::inputs::ENVIRONMENT;
use super::names::{LABEL, Names};
use super::spec::Spec;
use super::status::Edition;

/// The annotation that holds a Job's [`Run`].
pub(super) const RUN: &str = "setpoint.dev/run";
/// Of every pod. Tofu writes it into the lock, which so shows whether a Job took it or a person.
pub(super) const HOSTNAME: &str = "setpoint-module";
const SCRIPT: &str = include_str!("run.sh");
const USER: u32 = 65532;
const SECONDS_TO_PLAN: u32 = 3600;
/// For tofu to finish the calls that it has begun, and store the state.
const SECONDS_TO_STOP: u32 = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Step {
    Plan,
    Apply,
    Destroy,
}

/// What a Job is for. It is written on the Job, so that any controller can carry on from there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Run {
    pub(super) step: Step,
    /// The Module's uid.
    pub(super) module: String,
    pub(super) generation: i64,
    pub(super) edition: Edition,
    /// The digest of the text of the only plan that may be applied; empty for any.
    pub(super) approved: String,
}

/// `keys` are those of the Secret of inputs.
pub(super) fn manifest<'a>(names: &Names, spec: &Spec, run: &Run, keys: impl Iterator<Item = &'a str>) -> Value {
    let secret = &run.edition.secret;
    let environment = keys.filter_map(|key| {
        let name = key.strip_prefix(ENVIRONMENT)?;
        Some(json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}))
    });
    let container = json!({
        "name": "tofu",
        "image": spec.image,
        // The node takes a doubled dollar sign for a single one, and expands nothing then.
        "command": ["sh", "-c", SCRIPT.replace('$', "$$"), "module", run.step, run.approved],
        "env": Vec::from_iter(environment),
        "resources": spec.resources,
        "volumeMounts": [{"name": "inputs", "mountPath": "/inputs"}, {"name": "work", "mountPath": "/tmp"}],
        "securityContext": {
            "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
        },
    });
    let pod = json!({
        "restartPolicy": "Never",
        "hostname": HOSTNAME,
        "serviceAccountName": spec.service_account_name,
        "automountServiceAccountToken": true,
        // A Service called `kube` would set variables that the back end reads.
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": SECONDS_TO_STOP,
        "securityContext": {
            "runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": "inputs", "secret": {"secretName": secret}}, {"name": "work", "emptyDir": {}}],
    });
    let mut metadata = names.metadata(&names.stem(), LABEL);
    metadata["annotations"] = json!({RUN: json!(run).to_string()});
    let template = json!({"metadata": {"labels": {LABEL: names.key.name()}}, "spec": pod});
    let mut job = json!({"backoffLimit": 0, "podReplacementPolicy": "Failed", "template": template});
    if run.step == Step::Plan {
        job["activeDeadlineSeconds"] = SECONDS_TO_PLAN.into();
    }
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": job})
}
