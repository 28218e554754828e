//! PersistentVolume and PersistentVolumeClaim, and what the two share.

mod claim;
pub(crate) mod claim_spec;
mod persistent;
pub(crate) mod persistent_spec;
mod sources;

use setpoint_api::meta::v1::ObjectMeta;

use crate::Problems;

const ONE_POD: &str = "ReadWriteOncePod";
/// Each access mode and its short name, in the order in which tables show them.
const ACCESS_MODES: [(&str, &str); 4] =
    [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), (ONE_POD, "RWOP")];
const FILESYSTEM: &str = "Filesystem";
const VOLUME_MODES: [&str; 2] = ["Block", FILESYSTEM];
const PENDING: &str = "Pending";
const STORAGE: &str = "storage";
/// Where the class was named before it had a field. It still wins over the field.
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";
/// What a table shows for an optional field that is not set.
const UNSET: &str = "<unset>";

fn validate_access_modes(modes: &[String], at: &Problems) {
    let supported = ACCESS_MODES.map(|(mode, _)| mode);
    if modes.is_empty() {
        at.required("");
    }
    modes.iter().for_each(|mode| at.one_of(mode, &supported));
    let is_other = |mode: &String| mode != ONE_POD && supported.contains(&mode.as_str());
    if modes.iter().any(|mode| mode == ONE_POD) && modes.iter().any(is_other) {
        at.forbidden(format_args!("{ONE_POD} cannot be combined with another mode"));
    }
}

fn access_modes_text(modes: &[String]) -> String {
    let present = ACCESS_MODES.iter().filter(|(mode, _)| modes.iter().any(|it| it == mode));
    Vec::from_iter(present.map(|(_, short)| *short)).join(",")
}

fn class_of<'a>(meta: &'a ObjectMeta, field: &'a str) -> &'a str {
    meta.annotations.get(CLASS_ANNOTATION).map_or(field, String::as_str)
}

fn phase_text<'a>(meta: &ObjectMeta, phase: &'a str) -> &'a str {
    if meta.is_deleting() { "Terminating" } else { phase }
}

fn warn_of_class_annotation(meta: &ObjectMeta, root: &Problems) {
    if meta.annotations.contains_key(CLASS_ANNOTATION) {
        root.at("metadata.annotations").key(CLASS_ANNOTATION).warn("is deprecated; use spec.storageClassName");
    }
}
