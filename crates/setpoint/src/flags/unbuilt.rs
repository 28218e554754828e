//! Upstream's flags that Setpoint knows by name and does not act on. None passes in silence.

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::{ETCD, KUBE_APISERVER, values};

/// Flags that one missing feature accounts for.
struct Unbuilt {
    /// The commands that take them.
    commands: &'static [&'static str],
    names: &'static [&'static str],
    values: Values,
    /// A refusal is for a flag whose absence would weaken security or lose data.
    refused: bool,
    why: &'static str,
}

enum Values {
    /// No value asks for what Setpoint does anyway.
    Any,
    /// A boolean; this value asks for what Setpoint does anyway.
    Switch(bool),
    /// A list, all of whose items must be among these to pass.
    Items(&'static [&'static str]),
}

const SERVER: &[&str] = &["up", "apiserver", KUBE_APISERVER];
const CONTROLLERS: &[&str] = &["up", "controllers"];
const SCHEDULER: &[&str] = &["up", "scheduler"];
const REMOTE: &[&str] = &["controllers", "scheduler"];
const CLIENTS: &[&str] = &["up", "controllers", "scheduler"];

const NO_ETCD: &str = "this stand-in has its own store, and nothing would be read from etcd or written to it";
const NO_VOLUME_PLUGINS: &str = "there are no in-tree volume plugins; storage is left to external provisioners";
const NO_ATTACHMENT: &str = "no controller attaches volumes";
const NO_PROFILING: &str = "there are no profiling endpoints";
const ONE_TLS: &str = "TLS is always 1.2 or 1.3, with forward-secret AEAD ciphers and one certificate";
const ONE_LOG: &str = "the log is written at once to standard error; -v sets its level";
const ONLY_HTTPS: &str = "only HTTPS is served, as by Kubernetes since 1.20";

const TLS: &[&str] = &["tls-min-version", "tls-cipher-suites", "tls-sni-cert-key"];
const WORKERS: &[&str] = &[
    "concurrent-cron-job-syncs",
    "concurrent-daemonset-syncs",
    "concurrent-deployment-syncs",
    "concurrent-endpoint-syncs",
    "concurrent-ephemeralvolume-syncs",
    "concurrent-gc-syncs",
    "concurrent-horizontal-pod-autoscaler-syncs",
    "concurrent-job-syncs",
    "concurrent-namespace-syncs",
    "concurrent-rc-syncs",
    "concurrent-replicaset-syncs",
    "concurrent-resource-quota-syncs",
    "concurrent-service-syncs",
    "concurrent-service-endpoint-syncs",
    "concurrent-serviceaccount-token-syncs",
    "concurrent-statefulset-syncs",
    "concurrent-ttl-after-finished-syncs",
    "concurrent-validating-admission-policy-status-syncs",
    "mirroring-concurrent-service-endpoint-syncs",
];

const fn warn(commands: &'static [&'static str], names: &'static [&'static str], why: &'static str) -> Unbuilt {
    Unbuilt { commands, names, values: Values::Any, refused: false, why }
}

const fn refuse(commands: &'static [&'static str], names: &'static [&'static str], why: &'static str) -> Unbuilt {
    Unbuilt { refused: true, ..warn(commands, names, why) }
}

impl Unbuilt {
    const fn unless(self, values: Values) -> Self {
        Self { values, ..self }
    }
}

const UNBUILT: &[Unbuilt] = &[
    refuse(&[KUBE_APISERVER], &["etcd-cafile", "etcd-certfile", "etcd-keyfile"], NO_ETCD),
    refuse(SERVER, &["etcd-servers-overrides"], "one revision orders all objects, so they are in one etcd"),
    refuse(SERVER, &["etcd-prefix"], "all keys are under /registry")
        .unless(Values::Items(&["/registry", "/registry/"])),
    // envtest looks for these in the help, and would pass them if they were there.
    refuse(&[KUBE_APISERVER], &["insecure-port"], ONLY_HTTPS).unless(Values::Items(&["0"])),
    warn(&[KUBE_APISERVER], &["insecure-bind-address"], ONLY_HTTPS),
    warn(
        &[ETCD],
        &[
            "name",
            "initial-advertise-peer-urls",
            "initial-cluster",
            "log-level",
            "log-outputs",
            "max-request-bytes",
            "quota-backend-bytes",
        ],
        "this stand-in for etcd stores no objects, and has no peers or log",
    ),
    refuse(SERVER, &["authorization-policy-file"], "ABAC is not built; write its policies as RBAC roles"),
    refuse(SERVER, &["admission-control"], "use --enable-admission-plugins and --disable-admission-plugins"),
    warn(
        SERVER,
        &["default-not-ready-toleration-seconds", "default-unreachable-toleration-seconds"],
        "a pod tolerates either failure for 300 seconds, unless it says otherwise",
    )
    .unless(Values::Items(&["300"])),
    refuse(SERVER, TLS, ONE_TLS),
    refuse(SERVER, &["service-account-signing-endpoint"], "tokens are signed only with a key from a file"),
    warn(
        SERVER,
        &["external-hostname"],
        "to name this server to those who verify tokens, use --service-account-jwks-uri",
    ),
    warn(SERVER, &["aggregator-reject-forwarding-redirect"], "a redirect from an aggregated API is always refused")
        .unless(Values::Switch(true)),
    refuse(SERVER, &["egress-selector-config-file"], "calls would go straight out, and not through its proxies"),
    warn(SERVER, &["peer-ca-file", "peer-advertise-ip", "peer-advertise-port"], "no request is passed on to a peer"),
    warn(SERVER, &["runtime-config"], "the APIs that Kubernetes 1.34 serves by default are served, and no others"),
    warn(SERVER, &["goaway-chance"], "there is one server, so clients have no other to move to")
        .unless(Values::Items(&["0"])),
    warn(SERVER, &["max-connection-bytes-per-sec"], "streams are not throttled").unless(Values::Items(&["0"])),
    warn(
        SERVER,
        &["shutdown-delay-duration", "shutdown-watch-termination-grace-period"],
        "at shutdown, watches end at once and other requests get two seconds",
    ),
    warn(SERVER, &["shutdown-send-retry-after"], "the port closes at shutdown").unless(Values::Switch(false)),
    warn(SERVER, &["profiling"], NO_PROFILING).unless(Values::Switch(false)),
    warn(SERVER, &["feature-gates"], "there are no feature gates"),
    warn(REMOTE, &["feature-gates"], "there are no feature gates"),
    refuse(CONTROLLERS, &["enable-garbage-collector"], "use --controllers=*,-garbage-collector-controller")
        .unless(Values::Switch(true)),
    warn(CONTROLLERS, WORKERS, "each controller works on 16 objects at once"),
    warn(
        CONTROLLERS,
        &["min-resync-period", "namespace-sync-period", "resource-quota-sync-period", "controller-start-interval"],
        "controllers start together and act on changes, with no timer",
    ),
    warn(
        CONTROLLERS,
        &[
            "cloud-provider",
            "cloud-config",
            "cluster-name",
            "external-cloud-volume-plugin",
            "route-reconciliation-period",
        ],
        "no controller talks to a cloud",
    ),
    warn(CONTROLLERS, &["pvclaimbinder-sync-period"], "volumes are bound as soon as they or their claims change"),
    refuse(CONTROLLERS, &["enable-dynamic-provisioning"], "a claim is always handed to its class's provisioner")
        .unless(Values::Switch(true)),
    warn(CONTROLLERS, &["enable-hostpath-provisioner"], NO_VOLUME_PLUGINS).unless(Values::Switch(false)),
    warn(CONTROLLERS, &["flex-volume-plugin-dir"], NO_VOLUME_PLUGINS),
    warn(
        CONTROLLERS,
        &[
            "pv-recycler-increment-timeout-nfs",
            "pv-recycler-minimum-timeout-hostpath",
            "pv-recycler-minimum-timeout-nfs",
            "pv-recycler-pod-template-filepath-hostpath",
            "pv-recycler-pod-template-filepath-nfs",
            "pv-recycler-timeout-increment-hostpath",
        ],
        "the pod that recycles a volume has a fixed template and Kubernetes' default deadlines",
    ),
    warn(CONTROLLERS, &["attach-detach-reconcile-sync-period"], NO_ATTACHMENT),
    warn(CONTROLLERS, &["disable-attach-detach-reconcile-sync", "disable-force-detach-on-timeout"], NO_ATTACHMENT)
        .unless(Values::Switch(true)),
    warn(CONTROLLERS, &["configure-cloud-routes"], "no controller talks to a cloud").unless(Values::Switch(false)),
    refuse(CONTROLLERS, &["enable-leader-migration"], "no controller can be handed to a cloud's manager")
        .unless(Values::Switch(false)),
    warn(CLIENTS, &["kube-api-content-type"], "requests are sent as JSON").unless(Values::Items(&["application/json"])),
    refuse(
        CONTROLLERS,
        &["cidr-allocator-type"],
        "pod ranges come from --cluster-cidr, and would clash with a cloud's",
    )
    .unless(Values::Items(&["RangeAllocator"])),
    warn(
        &["up"],
        &["kubeconfig"],
        "the roles connect inside the process, and your kubeconfig is written to the data folder",
    ),
    warn(&["up"], &["kube-api-qps", "kube-api-burst"], "requests inside the process have no rate limit"),
    warn(&["up"], &["use-service-account-credentials"], "each controller always acts as its own ServiceAccount")
        .unless(Values::Switch(true)),
    refuse(
        SCHEDULER,
        &["config"],
        "pods would be placed by the default profile alone, without its plugins or extenders",
    ),
    refuse(SCHEDULER, &["write-config-to"], "the scheduler has no configuration file"),
    warn(SCHEDULER, &["pod-max-in-unschedulable-pods-duration"], "a pending pod is retried on changes, with no timer"),
    refuse(REMOTE, &["master"], "the server is the one that --kubeconfig names"),
    warn(REMOTE, TLS, ONE_TLS),
    warn(REMOTE, &["cert-dir"], "a self-signed certificate is kept in memory; give another with --tls-cert-file"),
    warn(REMOTE, &["http2-max-streams-per-connection"], "a connection has up to 100 streams"),
    warn(REMOTE, &["disable-http2-serving"], "HTTP/2 is always offered").unless(Values::Switch(false)),
    warn(REMOTE, &["permit-address-sharing"], "SO_REUSEADDR is always set").unless(Values::Switch(true)),
    warn(REMOTE, &["permit-port-sharing"], "each process needs a port of its own").unless(Values::Switch(false)),
    warn(
        REMOTE,
        &["authentication-kubeconfig", "authorization-kubeconfig"],
        "callers are checked with the server and credentials of --kubeconfig",
    ),
    warn(
        REMOTE,
        &[
            "authentication-token-webhook-cache-ttl",
            "authorization-webhook-cache-authorized-ttl",
            "authorization-webhook-cache-unauthorized-ttl",
        ],
        "a yes about a caller is kept for 10 seconds, and a no for one",
    ),
    warn(REMOTE, &["authorization-always-allow-paths"], "/healthz, /livez and /readyz are open, and /metrics never is"),
    warn(
        REMOTE,
        &["authentication-skip-lookup", "authentication-tolerate-lookup-failure"],
        "client certificates are checked against --client-ca-file alone, and no authority is looked up",
    )
    .unless(Values::Switch(true)),
    warn(
        REMOTE,
        &[
            "requestheader-allowed-names",
            "requestheader-client-ca-file",
            "requestheader-extra-headers-prefix",
            "requestheader-group-headers",
            "requestheader-uid-headers",
            "requestheader-username-headers",
        ],
        "a caller shows its own token or certificate, and no proxy can speak for it",
    ),
    warn(
        REMOTE,
        &["allow-metric-labels", "allow-metric-labels-manifest", "disabled-metrics", "show-hidden-metrics-for-version"],
        "all metrics are served, with all their labels; drop them in the scrape configuration",
    ),
    warn(REMOTE, &["profiling", "contention-profiling"], NO_PROFILING).unless(Values::Switch(false)),
    warn(REMOTE, &["emulated-version"], "only Kubernetes 1.34 is followed")
        .unless(Values::Items(&["1.34", "kube=1.34"])),
    warn(
        REMOTE,
        &["vmodule", "log-flush-frequency", "log-json-info-buffer-size", "log-text-info-buffer-size"],
        ONE_LOG,
    ),
    warn(REMOTE, &["log-json-split-stream", "log-text-split-stream"], ONE_LOG).unless(Values::Switch(false)),
];

/// Flags that Setpoint cannot honour, and must not run without.
#[derive(Debug, thiserror::Error)]
#[error("cannot honour {flags}: {why}\n  Remove it to run without.")]
pub(crate) struct Refusal {
    flags: String,
    why: &'static str,
}

fn of(command: &str) -> impl Iterator<Item = &'static Unbuilt> {
    UNBUILT.iter().filter(move |unbuilt| unbuilt.commands.contains(&command))
}

/// Adds the flags to `command`, out of sight of `--help`.
pub(super) fn declare(mut command: Command) -> Command {
    let name = command.get_name().to_owned();
    for unbuilt in of(&name) {
        for name in unbuilt.names {
            if command.get_arguments().any(|known| known.get_id() == name) {
                continue;
            }
            let flag = Arg::new(name).long(name).hide(true).value_name("VALUE").allow_negative_numbers(true);
            command = command.arg(match unbuilt.values {
                Values::Switch(_) => super::switch(flag),
                _ => flag.action(ArgAction::Append).value_delimiter(','),
            });
        }
    }
    command
}

/// The warnings that the given flags call for.
pub(super) fn review(command: &str, given: &ArgMatches) -> Result<Vec<String>, Refusal> {
    let mut warnings = Vec::new();
    for unbuilt in of(command) {
        let flags: Vec<_> = unbuilt.names.iter().filter_map(|name| objection(name, &unbuilt.values, given)).collect();
        match (flags.join(", "), unbuilt.refused) {
            (flags, _) if flags.is_empty() => {}
            (flags, true) => return Err(Refusal { flags, why: unbuilt.why }),
            (flags, false) => warnings.push(format!("ignoring {flags}: {}", unbuilt.why)),
        }
    }
    Ok(warnings)
}

/// The flag, with the part of its value that is at fault, if it asks for something that Setpoint does not do.
fn objection(name: &str, values: &Values, given: &ArgMatches) -> Option<String> {
    let items: Vec<_> = given.get_raw(name)?.map(|item| item.to_string_lossy()).collect();
    let mut items = items.iter().map(|item| item.trim()).filter(|item| !item.is_empty());
    let at_fault = match values {
        Values::Any => return items.next().map(|_| format!("--{name}")),
        Values::Switch(usual) => items.next_back().filter(|item| values::boolean(item) != Ok(*usual)),
        Values::Items(known) => items.find(|item| !known.contains(item)),
    };
    at_fault.map(|item| format!("--{name}={}", item.escape_debug()))
}
