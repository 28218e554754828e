//! The reasons for which an object may not have converged, and what is said of each.

use serde::Serialize;

use crate::text::joined;

/// Whether waiting helps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Outlook {
    No,
    Maybe,
    Yes,
}

/// It holds nothing that differs between objects with the same trouble, such as a pod's name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "reason", content = "details", rename_all_fields = "camelCase")]
pub(crate) enum Cause {
    InProgress { step: String },
    Hidden { resource: String },
    Missing { kind: String, name: String, similar: Option<String> },
    MissingKey { config_map: String, key: String },
    SelectorMiss { wanted: String, found: String, target: String },
    NothingSelected { selector: String },
    NoPodsWanted,
    PortMissing { port: String },
    ServicePortMissing { service: String, port: String },

    NoNodes,
    TooLarge { resource: String, requested: String, most: String },
    Unschedulable { message: String },
    Gated { gates: String },
    NodeDown { node: String, message: String },

    QuotaExceeded { quota: String, message: String },
    OverQuota { resource: String, used: String, hard: String },
    Refused { message: String },
    WebhookDown { webhook: String, message: String },

    ImageUnavailable { image: String, message: String },
    Crashing { container: String, exit_code: i32, is_restarted: bool, message: String },
    OutOfMemory { container: String, limit: Option<String> },
    ProbeFailing { container: String, probe: String, message: String },
    CannotStart { message: String },
    InitRunning { container: String },
    NotReady { container: String },
    ReadinessGate { gate: String },
    PodFailed { message: String },

    Paused,
    Stalled,
    UpdatesOnDelete,
    OldPodBlocks { pod: String },
    JobFailed { message: String },

    NoVolume,
    NotProvisioned { provisioner: String, message: String },
    NoLoadBalancer,

    Finalizer { finalizer: String },
    InUse { pod: String },
    ControllerDown { controller: String },
    Fight { field: String, writers: Vec<String> },
    Reported { condition: String, message: String },
    NeedsChange { message: String },
    AtWork { message: String },
}

pub(crate) struct Words {
    pub(crate) wrong: String,
    pub(crate) outlook: Outlook,
    pub(crate) advice: String,
}

impl Cause {
    pub(crate) fn in_progress(step: &str) -> Self {
        Self::InProgress { step: step.into() }
    }

    /// Without the words that differ from one try to the next.
    pub(crate) fn essence(&self) -> Self {
        let mut cause = self.clone();
        if let Self::Crashing { message, .. }
        | Self::ImageUnavailable { message, .. }
        | Self::ProbeFailing { message, .. } = &mut cause
        {
            message.clear();
        }
        cause
    }

    pub(crate) fn is_progress(&self) -> bool {
        matches!(self, Self::InProgress { .. })
    }

    pub(crate) fn words(&self) -> Words {
        use Outlook::{Maybe, No, Yes};
        macro_rules! say {
            ($outlook:expr, $wrong:literal $(: $message:expr)?, $advice:literal) => {
                Words { wrong: joined(&[&format!($wrong) $(, $message)?]), outlook: $outlook, advice: format!($advice) }
            };
        }
        match self {
            Self::InProgress { step } => say!(Yes, "nothing is wrong; {step}", "Wait."),
            Self::Missing { kind, name, similar: Some(similar) } => {
                say!(No, "the {kind} {name} does not exist, but {similar} does", "Correct the name, or create it.")
            }
            Self::Missing { kind, name, .. } => {
                say!(No, "the {kind} {name} does not exist", "Create it, or remove the reference.")
            }
            Self::Hidden { resource } => {
                say!(Maybe, "that cannot be told without its {resource}", "Ask as a user who may list them.")
            }
            Self::NoPodsWanted => say!(No, "its workload is to have no pods", "Scale it up."),
            Self::ServicePortMissing { service, port } => {
                say!(No, "the Service {service} has no port {port}", "Name one of its ports.")
            }
            Self::OverQuota { resource, used, hard } => {
                say!(
                    No,
                    "it allows {resource}={hard}, and {used} is in use, so nothing can be replaced",
                    "Raise the quota, or use less."
                )
            }
            Self::MissingKey { config_map, key } => {
                say!(No, "the ConfigMap {config_map} has no key {key}", "Add the key, or mark the reference optional.")
            }
            Self::SelectorMiss { wanted, found, target } => {
                say!(
                    No,
                    "it selects {wanted}, but the nearest {target} has {found}",
                    "Correct the selector or the label."
                )
            }
            Self::NothingSelected { selector } => {
                say!(No, "no running pod has the labels {selector}", "Start its workload, or correct the selector.")
            }
            Self::PortMissing { port } => {
                say!(
                    No,
                    "none of its pods has a port named {port}",
                    "Correct targetPort, or name the container's port."
                )
            }

            Self::NoNodes => say!(No, "the cluster has no nodes", "Join one."),
            Self::TooLarge { resource, requested, most } => {
                say!(
                    No,
                    "it requests {requested} {resource}, and the largest node has {most}",
                    "Request less, or add a larger node."
                )
            }
            Self::Unschedulable { message } => {
                say!(Maybe, "it fits no node": message, "Relax that demand, make room, or add a node.")
            }
            Self::Gated { gates } => {
                say!(Maybe, "it is held by the scheduling gates {gates}", "Check what should remove them.")
            }
            Self::NodeDown { node, message } => {
                say!(Maybe, "the node {node} is not ready": message, "Bring it back. If it is gone for good, delete the Node.")
            }

            Self::QuotaExceeded { quota, message } => {
                say!(No, "the quota {quota} refuses its pods": message, "Raise the quota, use less, or free some of it.")
            }
            Self::Refused { message } => {
                say!(No, "what it creates is refused": message, "Change the template, or the rule that refuses it.")
            }
            Self::WebhookDown { webhook, message } => {
                say!(Maybe, "the webhook {webhook} does not answer": message, "Bring its server back, or remove it from its configuration.")
            }

            Self::ImageUnavailable { image, message } => {
                say!(Maybe, "the image {image} cannot be pulled": message, "Check its name, its tag and the pull secret.")
            }
            Self::Crashing { container, exit_code, is_restarted, message } => {
                let run = if *is_restarted { " --previous" } else { "" };
                say!(No, "the container {container} exits with {exit_code}": message, "Read `kubectl logs POD -c {container}{run}`.")
            }
            Self::OutOfMemory { container, limit: Some(limit) } => {
                say!(No, "the container {container} is killed at its memory limit of {limit}", "Raise the limit.")
            }
            Self::OutOfMemory { container, .. } => {
                say!(
                    Maybe,
                    "the container {container} is killed because its node has no memory left",
                    "Give it a request that covers what it uses."
                )
            }
            Self::ProbeFailing { container, probe, message } => {
                say!(Maybe, "the {probe} probe of the container {container} fails": message, "Check the probe's path, port and delays, and the container's log.")
            }
            Self::CannotStart { message } => {
                say!(Maybe, "its node cannot start it": message, "Correct what that names.")
            }
            Self::InitRunning { container } => {
                say!(
                    Maybe,
                    "the init container {container} has not finished",
                    "See what it waits for with `kubectl logs POD -c {container}`."
                )
            }
            Self::NotReady { container } => {
                say!(
                    Maybe,
                    "the container {container} runs, and is not ready",
                    "Read `kubectl logs POD -c {container}`."
                )
            }
            Self::ReadinessGate { gate } => {
                say!(Maybe, "the readiness gate {gate} is not true", "Check the controller that sets that condition.")
            }
            Self::PodFailed { message } => say!(No, "it has failed": message, "Remove the cause, and create it again."),

            Self::Paused => say!(No, "its rollout is paused", "Run `kubectl rollout resume` on it."),
            Self::Stalled => {
                say!(
                    No,
                    "its rollout has passed its progress deadline",
                    "See its Events, or run `kubectl rollout undo` on it."
                )
            }
            Self::UpdatesOnDelete => {
                say!(No, "its strategy is OnDelete, so old pods stay", "Delete the old pods, or use RollingUpdate.")
            }
            Self::OldPodBlocks { pod } => {
                say!(No, "the pod {pod} has an old template, and is replaced only once it is ready", "Delete that pod.")
            }
            Self::JobFailed { message } => {
                say!(No, "it has failed": message, "Remove the cause, and create the Job again.")
            }

            Self::NoVolume => {
                say!(
                    No,
                    "no free volume suits it, and no class makes one",
                    "Create a PersistentVolume, or name a class that has a provisioner."
                )
            }
            Self::NotProvisioned { provisioner, message } => {
                say!(Maybe, "the provisioner {provisioner} has made no volume": message, "Check that it runs, and read its log.")
            }
            Self::NoLoadBalancer => {
                say!(
                    Maybe,
                    "nothing has given it an external address",
                    "Check that the cluster has a load balancer, or use NodePort."
                )
            }

            Self::Finalizer { finalizer } => {
                say!(
                    Maybe,
                    "the finalizer {finalizer} holds it",
                    "Bring back the controller that owns it. To skip its clean-up, remove it by hand."
                )
            }
            Self::InUse { pod } => say!(No, "the pod {pod} still uses it", "Delete that pod."),
            Self::ControllerDown { controller } => {
                say!(No, "{controller} has not acted on it", "Check that it runs, and read its log.")
            }
            Self::Fight { field, writers } => {
                let writers = writers.join(" and ");
                say!(No, "{writers} keep setting {field} back and forth", "Leave that field to one of them.")
            }
            Self::NeedsChange { message } => {
                say!(No, "its controller can go no further": message, "Change what that names; the rest follows by itself.")
            }
            Self::AtWork { message } => {
                say!(Maybe, "its controller is still at work": message, "Wait. If that fails, its Ready condition will say why.")
            }
            Self::Reported { condition, message } => {
                say!(Maybe, "it reports {condition}": message, "See its Events, and its controller's log.")
            }
        }
    }
}
