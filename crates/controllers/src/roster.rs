//! Every controller, under the names that Kubernetes gives it.

use futures_util::future::BoxFuture;

use crate::*;

/// A loop that runs until it is dropped.
pub(crate) type Part = fn(Context) -> BoxFuture<'static, ()>;

pub(crate) struct Controller {
    /// Its name, and then any older one that `--controllers` also takes.
    pub(crate) names: &'static [&'static str],
    pub(crate) parts: &'static [Part],
}

impl Controller {
    pub(crate) fn name(&self) -> &'static str {
        self.names.first().copied().unwrap_or_default()
    }
}

macro_rules! roster {
    ($($($name:literal)|+ => $($part:path),*;)*) => {
        &[$(Controller { names: &[$($name),+], parts: &[$(|context| Box::pin($part(context))),*] },)*]
    };
}

pub(crate) const ROSTER: &[Controller] = roster! {
    // Workloads
    "deployment-controller" | "deployment" => deployment::run;
    "replicaset-controller" | "replicaset" => replica_set::run;
    "statefulset-controller" | "statefulset" => stateful_set::run;
    "replicationcontroller-controller" | "replicationcontroller" => replica_set::run_for_replication_controllers;
    "daemonset-controller" | "daemonset" => daemon_set::run;
    "job-controller" | "job" => job::run, job::run_for_leftovers;
    "cronjob-controller" | "cronjob" => cron_job::run;
    "ttl-after-finished-controller" | "ttl-after-finished" => job::expiry::run;
    "horizontal-pod-autoscaler-controller" | "horizontalpodautoscaling" => autoscaler::run;
    "disruption-controller" | "disruption" => disruption::run, disruption::stale::run;

    // Nodes
    "node-lifecycle-controller" | "nodelifecycle" => node::heartbeat::run, node::readiness::run, node::taints::run;
    "taint-eviction-controller" => node::eviction::run;

    // Services
    "endpoints-controller" | "endpoint" => network::endpoints::legacy::run;
    "endpointslice-controller" | "endpointslice" => network::endpoints::slices::run;
    "endpointslice-mirroring-controller" | "endpointslicemirroring" => network::endpoints::mirror::run;
    "node-ipam-controller" | "nodeipam" => network::pod_ranges::run;
    "service-cidr-controller" => network::service_ranges::run;
    "service-lb-controller" | "service" => network::load_balancers::run;

    // Storage
    "persistentvolume-binder-controller" | "persistentvolume-binder" => volumes::binder::run, volumes::reclaim::run;
    "persistentvolume-expander-controller" | "persistentvolume-expander" => volumes::expansion::run;
    "local-volume-controller" =>
        volumes::local::run_for_claims, volumes::local::run_for_nodes, volumes::local::run_for_volumes;
    "ephemeral-volume-controller" | "ephemeral-volume" => volumes::ephemeral::run;
    "persistentvolumeclaim-protection-controller" | "pvc-protection" => protection::run_for_claims;
    "persistentvolume-protection-controller" | "pv-protection" => protection::run_for_volumes;
    "volumeattributesclass-protection-controller" => protection::run_for_classes;

    // Identity and policy
    "serviceaccount-controller" | "serviceaccount" => service_account::run;
    "serviceaccount-token-controller" | "serviceaccount-token" => token_secrets::run;
    "clusterrole-aggregation-controller" | "clusterrole-aggregation" => role_aggregation::run;
    "certificatesigningrequest-approving-controller" | "csrapproving" => certificates::approver::run;
    "certificatesigningrequest-signing-controller" | "csrsigning" => certificates::signer::run;
    "validatingadmissionpolicy-status-controller" => policy_status::run;
    "resourcequota-controller" | "resourcequota" => quota::run;

    // Housekeeping
    "pod-garbage-collector-controller" | "podgc" => node::stranded::run, housekeeping::pods::run;
    "root-ca-certificate-publisher-controller" | "root-ca-cert-publisher" => housekeeping::root_ca::run;
    "certificatesigningrequest-cleaner-controller" | "csrcleaner" => certificates::cleaner::run;
    "legacy-serviceaccount-token-cleaner-controller" => housekeeping::legacy_tokens::run;
    "token-cleaner-controller" | "tokencleaner" => housekeeping::bootstrap::run_cleaner;
    "bootstrap-signer-controller" | "bootstrapsigner" => housekeeping::bootstrap::run_signer;
    "ttl-controller" | "ttl" => housekeeping::node_ttl::run;
    "garbage-collector-controller" | "garbagecollector" => garbage::run;
    "namespace-controller" | "namespace" => namespace::run;

    // Setpoint's own, which the program starts beside these
    "sync-controller" => ;
    "blueprint-controller" => ;
    "module-controller" => ;
};
