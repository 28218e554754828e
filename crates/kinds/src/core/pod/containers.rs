//! The checks of a pod's three lists of containers.

use setpoint_api::core::v1::{Container, ContainerPort, ResourceRequirements};
use setpoint_api::names;

use super::checks::Seen;
use super::spec::Scope;
use super::{env, mounts, probes, resources, security, walk};
use crate::Problems;

type HostPorts<'a> = Seen<(&'a str, &'a str, i32)>;

pub(super) fn validate(scope: &Scope, at: &Problems) {
    let spec = scope.spec;
    let (mains, inits, ephemerals) = (at.at("containers"), at.at("initContainers"), at.at("ephemeralContainers"));
    let (mut names, mut host_ports) = (Seen::new(), Seen::new());
    let mut claim_name = |name, at: &Problems| {
        if names.repeats(name) {
            at.at("name").duplicate(name);
        }
    };

    if spec.containers().is_empty() {
        mains.required("a pod needs at least one container");
    }
    for (container, at) in mains.each(spec.containers()) {
        claim_name(&container.name, &at);
        validate_common(container, scope, &at);
        probes::validate(container, spec, &at);
        claim_host_ports(container, &mut host_ports, &at);
    }
    for (container, at) in inits.each(&spec.init_containers) {
        if !container.name.is_empty() {
            claim_name(&container.name, &at);
        }
        validate_common(container, scope, &at);
        // They run one at a time, so each is checked as a list of one.
        claim_host_ports(container, &mut Seen::new(), &inits.index(0));
        if container.is_sidecar() {
            probes::validate(container, spec, &at);
        } else {
            at.none_set(&probes::in_use(container), "an init container needs restartPolicy Always for this");
        }
    }
    if spec.ephemeral_containers.is_empty() {
        return;
    }
    let targets = Seen::from_iter(walk::planned(spec).map(|container| &container.name));
    for (ephemeral, at) in ephemerals.each(&spec.ephemeral_containers) {
        claim_name(&ephemeral.ephemeral_container_common.name, &at);
        let (container, target) = (walk::as_container(ephemeral), &ephemeral.target_container_name);
        validate_common(&container, scope, &at);
        validate_ephemeral(&container, &at);
        if !target.is_empty() && !targets.contains(target) {
            at.at("targetContainerName").not_found(target);
        }
    }
}

/// A template's image may be blank space, for a tool to fill in. A pod's may not.
pub(super) fn validate_final_image(container: &Container, at: &Problems) {
    if container.image.trim() != container.image {
        at.at("image").invalid(&container.image, "must not start or end with white space");
    }
}

fn validate_common(container: &Container, scope: &Scope, at: &Problems) {
    at.at("name").required_name(&container.name, names::dns_label);
    at.at("image").present(&container.image);
    at.at("imagePullPolicy").one_of(&container.image_pull_policy, &["Always", "IfNotPresent", "Never"]);
    at.at("terminationMessagePolicy").one_of(&container.termination_message_policy, &["File", "FallbackToLogsOnError"]);
    validate_ports(&container.ports, &at.at("ports"));
    env::validate(container, at);
    mounts::validate(container, scope, at);
    resources::validate_container(container, scope, at);
    if let Some(context) = &container.security_context {
        security::validate_container(context, scope, &at.at("securityContext"));
    }
}

/// It joins a pod that is already running, so it can take nothing that would have to be planned for.
fn validate_ephemeral(container: &Container, at: &Problems) {
    let why = "an ephemeral container cannot have this";
    validate_final_image(container, at);
    at.none_set(&probes::in_use(container), why);
    let planned = [
        ("ports", !container.ports.is_empty()),
        ("resources", container.resources != ResourceRequirements::default()),
        ("resizePolicy", !container.resize_policy.is_empty()),
    ];
    at.none_set(&planned, why);
    for (mount, at) in at.at("volumeMounts").each(&container.volume_mounts) {
        at.none_set(&[("subPath", !mount.sub_path.is_empty()), ("subPathExpr", !mount.sub_path_expr.is_empty())], why);
    }
}

fn validate_ports(ports: &[ContainerPort], list: &Problems) {
    let mut named = Seen::new();
    for (port, at) in list.each(ports) {
        match names::port_name(&port.name) {
            _ if port.name.is_empty() => {}
            Err(why) => at.at("name").invalid(&port.name, why),
            Ok(()) if named.repeats(&port.name) => at.at("name").duplicate(&port.name),
            Ok(()) => {}
        }
        match port.container_port {
            0 => at.at("containerPort").required(""),
            number => at.at("containerPort").port_number(number),
        }
        if port.host_port != 0 {
            at.at("hostPort").port_number(port.host_port);
        }
        at.at("protocol").protocol(&port.protocol);
    }
}

fn claim_host_ports<'a>(container: &'a Container, taken: &mut HostPorts<'a>, at: &Problems) {
    for (index, port) in container.ports.iter().enumerate().filter(|(_, port)| port.host_port != 0) {
        if taken.repeats((&port.host_ip, &port.protocol, port.host_port)) {
            at.at("ports").index(index).at("hostPort").duplicate(port.host_port);
        }
    }
}
