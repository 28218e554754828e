//! The annotations that mean something to the server. Most are older spellings of fields.

use setpoint_api::core::v1::{AppArmorProfile, Container, Pod, PodSpec, SeccompProfile, Toleration};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Map, json};

use super::checks::Seen;
use super::{platform, security, tolerations, walk};
use crate::Problems;

const MIRROR: &str = "kubernetes.io/config.mirror";
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/tolerations";
const POD_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/pod";
// These two are followed by a container's name.
const SECCOMP: &str = "container.seccomp.security.alpha.kubernetes.io/";
const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";
/// Each annotation that no longer does anything, and the field that does.
const IGNORED: [(&str, &str); 3] = [
    ("scheduler.alpha.kubernetes.io/critical-pod", "priorityClassName"),
    ("security.alpha.kubernetes.io/sysctls", "securityContext.sysctls"),
    ("security.alpha.kubernetes.io/unsafe-sysctls", "securityContext.sysctls"),
];

/// A seccomp or AppArmor profile: its type, and its name if that is `Localhost`.
type Profile<'a> = (&'a str, Option<&'a str>);

fn spelled(annotation: &str) -> Option<Profile<'_>> {
    match annotation {
        "unconfined" => Some(("Unconfined", None)),
        "runtime/default" => Some(("RuntimeDefault", None)),
        _ => Some(("Localhost", Some(annotation.strip_prefix("localhost/")?))),
    }
}

fn spelled_seccomp(annotation: &str) -> Option<Profile<'_>> {
    spelled(if annotation == "docker/default" { "runtime/default" } else { annotation })
}

fn seccomp(field: &SeccompProfile) -> Profile<'_> {
    (&field.type_, field.localhost_profile.as_deref())
}

fn app_armor(field: &AppArmorProfile) -> Profile<'_> {
    (&field.type_, field.localhost_profile.as_deref())
}

fn pod_seccomp(spec: &PodSpec) -> Option<Profile<'_>> {
    spec.security_context.as_ref()?.seccomp_profile.as_deref().map(seccomp)
}

fn pod_app_armor(spec: &PodSpec) -> Option<Profile<'_>> {
    spec.security_context.as_ref()?.app_armor_profile.as_deref().map(app_armor)
}

fn own_seccomp(container: &Container) -> Option<Profile<'_>> {
    container.security_context.as_ref()?.seccomp_profile.as_deref().map(seccomp)
}

fn own_app_armor(container: &Container) -> Option<Profile<'_>> {
    container.security_context.as_ref()?.app_armor_profile.as_deref().map(app_armor)
}

fn has_profiles(annotations: &Map<String>) -> bool {
    annotations.keys().any(|key| key.starts_with(SECCOMP) || key.starts_with(APP_ARMOR))
}

/// Whether the pod stands for one that a node runs from a file.
/// Whether a pod only shows one that its node runs from a file.
pub fn is_mirror(meta: &ObjectMeta) -> bool {
    meta.annotations.contains_key(MIRROR)
}

/// Copies a new pod's AppArmor annotations to the fields, where those do not say it already.
pub(super) fn adopt_app_armor(pod: &mut Pod) {
    let annotations = &pod.metadata.annotations;
    if !has_profiles(annotations) || platform::is_windows(&pod.spec) {
        return;
    }
    let inherited = pod.spec.security_context.as_ref().and_then(|context| context.app_armor_profile.clone());
    walk::change(&mut pod.spec, |container| {
        let annotated = annotations.get(&format!("{APP_ARMOR}{}", container.name)).and_then(|text| spelled(text));
        if let Some(profile @ (type_, name)) = annotated
            && name.is_none_or(security::is_app_armor_name)
            && own_app_armor(container).is_none()
            && inherited.as_deref().map(app_armor) != Some(profile)
        {
            let field = AppArmorProfile { type_: type_.into(), localhost_profile: name.map(String::from) };
            container.security_context.get_or_insert_default().app_armor_profile = Some(field.into());
        }
    });
}

pub(super) fn validate(annotations: &Map<String>, spec: &PodSpec, at: &Problems) {
    let mut containers = None;
    for (key, value) in annotations {
        match key.as_str() {
            MIRROR if spec.node_name.is_empty() => at.key(key).invalid(value, "a mirror pod needs spec.nodeName"),
            DELETION_COST if !is_plain_i32(value) => at.key(key).invalid(value, "must be a 32-bit whole number"),
            TOLERATIONS if !value.is_empty() => match json::from_slice::<Vec<Toleration>>(value.as_bytes()) {
                Ok(list) => tolerations::validate(&list, &at.at(key)),
                Err(why) => at.invalid(key, format_args!("must hold a list of tolerations: {why}")),
            },
            _ if key == POD_SECCOMP || key.starts_with(SECCOMP) => match spelled_seccomp(value) {
                Some((_, path)) => at.at(key).descending_path(path.unwrap_or_default()),
                None => at.at(key).invalid(value, "must be runtime/default, unconfined or localhost/PATH"),
            },
            _ => {}
        }
        if let Some(name) = key.strip_prefix(APP_ARMOR) {
            if !containers.get_or_insert_with(|| Seen::from_iter(walk::names(spec))).contains(name) {
                at.key(key).invalid(name, "the pod has no such container");
            }
            if !value.is_empty() && spelled(value).is_none() {
                at.key(key).invalid(value, "must be runtime/default, unconfined or localhost/NAME");
            }
        }
    }
}

fn is_plain_i32(text: &str) -> bool {
    text.parse::<i32>().is_ok() && (text == "0" || !text.starts_with(['0', '+']))
}

/// Checks that no profile is given one way by an annotation and another by a field. `at` is the spec.
pub(super) fn validate_agreement(annotations: &Map<String>, spec: &PodSpec, at: &Problems) {
    let agree = |annotated: Option<Option<Profile>>, field: Option<Profile>, at: Problems| {
        let Some((annotated, (type_, name))) = annotated.zip(field) else { return };
        match annotated {
            _ if !matches!(type_, "Localhost" | "RuntimeDefault" | "Unconfined") => {}
            Some(annotated) if annotated.0 == type_ && (annotated.1.is_none() || annotated.1 == name) => {}
            Some(("Localhost", _)) if type_ == "Localhost" => {
                at.at("localhostProfile").forbidden("differs from the annotation for the same profile");
            }
            _ => at.at("type").forbidden("differs from the annotation for the same profile"),
        }
    };
    let (at_seccomp, at_app_armor) = ("securityContext.seccompProfile", "securityContext.appArmorProfile");
    agree(annotations.get(POD_SECCOMP).map(|text| spelled_seccomp(text)), pod_seccomp(spec), at.at(at_seccomp));
    if !has_profiles(annotations) {
        return;
    }
    walk::visit(spec, at, |container, at| {
        let annotation = |prefix| annotations.get(&format!("{prefix}{}", container.name));
        agree(annotation(SECCOMP).map(|text| spelled_seccomp(text)), own_seccomp(container), at.at(at_seccomp));
        if !platform::is_windows(spec) {
            let field = own_app_armor(container).or(pod_app_armor(spec));
            agree(annotation(APP_ARMOR).map(|text| spelled(text)), field, at.at(at_app_armor));
        }
    });
}

/// Checks that a pod keeps the annotations on which its node has acted.
pub(super) fn validate_update(new: &Map<String>, old: &Map<String>, at: &Problems) {
    let removed = old.keys().filter(|key| !new.contains_key(key));
    for key in new.keys().chain(removed).filter(|key| *key == MIRROR || key.starts_with(APP_ARMOR)) {
        if new.get(key) != old.get(key) {
            at.key(key).forbidden("cannot be added, changed or removed once the pod exists");
        }
    }
}

/// `at` is the pod or template.
pub(super) fn warn(annotations: &Map<String>, spec: &PodSpec, at: &Problems) {
    let list = at.at("metadata.annotations");
    let ignored = |key: &str, field: &str| {
        if annotations.contains_key(key) {
            list.key(key).warn(format_args!("has no effect; use the field {field}"));
        }
    };
    IGNORED.into_iter().for_each(|(key, field)| ignored(key, field));
    if pod_seccomp(spec).is_none() {
        ignored(POD_SECCOMP, "securityContext.seccompProfile");
    }
    if !has_profiles(annotations) {
        return;
    }
    walk::visit(spec, at, |container, _| {
        if own_seccomp(container).is_none() {
            ignored(&format!("{SECCOMP}{}", container.name), "securityContext.seccompProfile");
        }
    });
}

/// Warns of each AppArmor annotation that the fields do not make redundant. `adopted` is whether
/// [`adopt_app_armor`] has run, after which a container's own field may have come from the annotation.
pub(super) fn warn_of_app_armor(annotations: &Map<String>, spec: &PodSpec, adopted: bool, at: &Problems) {
    if !has_profiles(annotations) {
        return;
    }
    walk::visit(spec, at, |container, _| {
        let key = format!("{APP_ARMOR}{}", container.name);
        let field = if adopted { pod_app_armor(spec) } else { own_app_armor(container).or(pod_app_armor(spec)) };
        if annotations.get(&key).is_some_and(|text| field.is_none() || field != spelled(text)) {
            at.at("metadata.annotations")
                .key(&key)
                .warn("is deprecated; use the field securityContext.appArmorProfile");
        }
    });
}
