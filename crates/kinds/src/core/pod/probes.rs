//! A container's probes and life cycle hooks.

use setpoint_api::core::v1::{Container, ExecAction, HTTPGetAction, PodSpec, Probe, TCPSocketAction};
use setpoint_api::{IntOrString, names};

use crate::Problems;

/// Each field that holds a probe or hooks, and whether it is set.
pub(super) fn in_use(container: &Container) -> [(&'static str, bool); 4] {
    [
        ("lifecycle", container.lifecycle.is_some()),
        ("livenessProbe", container.liveness_probe.is_some()),
        ("readinessProbe", container.readiness_probe.is_some()),
        ("startupProbe", container.startup_probe.is_some()),
    ]
}

pub(super) fn validate(container: &Container, spec: &PodSpec, at: &Problems) {
    for (field, probe, kills) in [
        ("livenessProbe", &container.liveness_probe, true),
        ("readinessProbe", &container.readiness_probe, false),
        ("startupProbe", &container.startup_probe, true),
    ] {
        probe.iter().for_each(|probe| validate_probe(probe, kills, &at.at(field)));
    }
    let Some(lifecycle) = &container.lifecycle else { return };
    let grace_period = spec.termination_grace_period_seconds.unwrap_or_default();
    for (field, hook) in [("lifecycle.postStart", &lifecycle.post_start), ("lifecycle.preStop", &lifecycle.pre_stop)] {
        let Some(hook) = hook else { continue };
        let sleep = hook.sleep.as_ref().map(|sleep| Action::Sleep { seconds: sleep.seconds, grace_period });
        validate_actions(&hook.exec, &hook.http_get, &hook.tcp_socket, sleep, &at.at(field));
    }
}

/// `kills` is whether a failure stops the container.
fn validate_probe(probe: &Probe, kills: bool, at: &Problems) {
    let handler = &probe.probe_handler;
    let grpc = handler.grpc.as_ref().map(|grpc| Action::Grpc(grpc.port));
    validate_actions(&handler.exec, &handler.http_get, &handler.tcp_socket, grpc, at);
    at.at("initialDelaySeconds").non_negative(probe.initial_delay_seconds);
    at.at("timeoutSeconds").non_negative(probe.timeout_seconds);
    at.at("periodSeconds").non_negative(probe.period_seconds);
    at.at("failureThreshold").non_negative(probe.failure_threshold);
    if kills && probe.success_threshold != 1 {
        at.at("successThreshold").invalid(probe.success_threshold, "must be 1, except in a readiness probe");
    } else {
        at.at("successThreshold").non_negative(probe.success_threshold);
    }
    match probe.termination_grace_period_seconds {
        Some(seconds) if !kills => at.at("terminationGracePeriodSeconds").invalid(seconds, "this probe stops nothing"),
        Some(seconds @ ..1) => at.at("terminationGracePeriodSeconds").invalid(seconds, "must be positive"),
        _ => {}
    }
}

enum Action<'a> {
    Exec(&'a ExecAction),
    Http(&'a HTTPGetAction),
    Tcp(&'a TCPSocketAction),
    Grpc(i32),
    Sleep { seconds: i64, grace_period: i64 },
}

/// Checks that there is exactly one action. `own` is the one that only probes, or only hooks, have.
fn validate_actions(
    exec: &Option<Box<ExecAction>>,
    http: &Option<Box<HTTPGetAction>>,
    tcp: &Option<Box<TCPSocketAction>>,
    own: Option<Action>,
    at: &Problems,
) {
    let all =
        [exec.as_deref().map(Action::Exec), http.as_deref().map(Action::Http), tcp.as_deref().map(Action::Tcp), own];
    let mut actions = all.into_iter().flatten();
    let Some(first) = actions.next() else { return at.required("must have an action, such as exec or httpGet") };
    first.validate(&at.at(first.field()));
    actions.for_each(|extra| at.at(extra.field()).forbidden(format_args!("{} is already the action", first.field())));
}

impl Action<'_> {
    fn field(&self) -> &'static str {
        match self {
            Self::Exec(_) => "exec",
            Self::Http(_) => "httpGet",
            Self::Tcp(_) => "tcpSocket",
            Self::Grpc(_) => "grpc",
            Self::Sleep { .. } => "sleep",
        }
    }

    fn validate(&self, at: &Problems) {
        match *self {
            Self::Exec(exec) if exec.command.is_empty() => at.at("command").required(""),
            Self::Http(get) => {
                validate_port(&get.port, &at.at("port"));
                at.at("scheme").one_of(&get.scheme, &["HTTP", "HTTPS"]);
                for name in get.http_headers.iter().map(|header| &header.name) {
                    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
                        at.at("httpHeaders").invalid(name, "a header's name must be letters, digits and '-'");
                    }
                }
            }
            Self::Tcp(socket) => validate_port(&socket.port, &at.at("port")),
            Self::Grpc(port) => at.at("port").port_number(port),
            Self::Sleep { seconds, grace_period } if !(0..=grace_period).contains(&seconds) => {
                at.invalid(seconds, format_args!("must be from 0 to terminationGracePeriodSeconds ({grace_period})"));
            }
            Self::Exec(_) | Self::Sleep { .. } => {}
        }
    }
}

fn validate_port(port: &IntOrString, at: &Problems) {
    match port {
        IntOrString::Int(number) => at.port_number(*number),
        IntOrString::String(name) => at.name(name, names::port_name),
    }
}
