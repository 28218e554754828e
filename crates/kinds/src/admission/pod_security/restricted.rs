//! The checks that the `restricted` level adds.

use setpoint_api::reflect::{Struct, View};

use super::faults::{Faults, Place};
use super::subject::{Subject, wherever_set};
use super::{Check, baseline};

const CAPABILITIES: &str = "unrestricted capabilities";
const VOLUMES: &str = "restricted volume types";

pub(super) const CHECKS: [Check; 6] = [
    ("allowPrivilegeEscalation != false", 8, escalation),
    (CAPABILITIES, 22, capabilities),
    (VOLUMES, 0, volumes),
    ("runAsNonRoot != true", 0, non_root),
    ("runAsUser=0", 23, root_user),
    (baseline::SECCOMP, 19, seccomp),
];

const VOLUME_TYPES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];
/// From this version on, a Windows pod need not set the fields that only Linux has.
const WINDOWS_EXCUSED_SINCE: u64 = 25;

/// Whether one of these checks finds all that a check of the baseline would, so that only it runs.
pub(super) fn replaces(strict: &str, lenient: &str) -> bool {
    [(CAPABILITIES, baseline::CAPABILITIES), (VOLUMES, baseline::HOST_PATHS), (baseline::SECCOMP, baseline::SECCOMP)]
        .contains(&(strict, lenient))
}

fn escalation<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    if !is_excused(pod) {
        let unbarred = pod.containers_unless(|context| context.allow_privilege_escalation == Some(false));
        unbarred.for_each(|place| faults.add(place, "set securityContext.allowPrivilegeEscalation=false"));
    }
}

fn capabilities<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    if !is_excused(pod) {
        let keeping = pod.containers_unless(|it| it.capabilities.iter().flat_map(|it| &it.drop).any(|it| it == "ALL"));
        keeping.for_each(|place| faults.add(place, r#"set securityContext.capabilities.drop=["ALL"]"#));
        baseline::added_capabilities(pod, &["NET_BIND_SERVICE"], faults);
    }
}

fn volumes<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    for volume in &pod.spec.volumes {
        let source = &volume.volume_source;
        for (index, field) in source.facts().fields.iter().enumerate() {
            if !matches!(source.field(index).view(), View::Nil) && !VOLUME_TYPES.contains(&field.name) {
                faults.add(Place::Volume(&volume.name), field.name);
            }
        }
    }
}

fn non_root<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    for (place, _) in wherever_set!(pod, run_as_non_root).filter(|(_, is_set)| !**is_set) {
        faults.add(place, "securityContext.runAsNonRoot=false");
    }
    if pod.spec.security_context.as_ref().is_none_or(|context| context.run_as_non_root.is_none()) {
        let silent = pod.containers_unless(|context| context.run_as_non_root.is_some());
        silent.for_each(|place| faults.add(place, "set securityContext.runAsNonRoot=true in the pod or"));
    }
}

fn root_user<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    for (place, _) in wherever_set!(pod, run_as_user).filter(|(_, user)| **user == 0) {
        faults.add(place, "securityContext.runAsUser=0");
    }
}

fn seccomp<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    if is_excused(pod) {
        return;
    }
    baseline::seccomp(pod, faults);
    if pod.spec.security_context.as_ref().is_none_or(|context| context.seccomp_profile.is_none()) {
        let advice = "set securityContext.seccompProfile.type to RuntimeDefault or Localhost in the pod or";
        pod.containers_unless(|context| context.seccomp_profile.is_some()).for_each(|place| faults.add(place, advice));
    }
}

fn is_excused(pod: &Subject) -> bool {
    pod.minor >= WINDOWS_EXCUSED_SINCE && pod.spec.os.as_ref().is_some_and(|os| os.name == "windows")
}
