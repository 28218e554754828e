//! The fields that a write does not come to own.

use super::set::FieldSet;
use super::step::Step;

/// What identifies an object or is the server's to set. Nobody owns these, nor `metadata` itself.
const UNOWNED_METADATA: [&str; 9] = [
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
    "selfLink",
    "clusterName",
];

/// Takes out `path`, which is field names joined by dots, and all that is under it.
pub(super) fn exclude(set: &mut FieldSet, path: &str) {
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    set.retain(|step, child| match step {
        Step::Field(name) if name == first && rest.is_empty() => *child = FieldSet::default(),
        Step::Field(name) if name == first => exclude(child, rest),
        _ => {}
    });
}

/// Takes out what nobody owns.
pub(super) fn strip_identity(set: &mut FieldSet) {
    set.retain(|step, child| match step {
        Step::Field(name) if name == "apiVersion" || name == "kind" => child.is_member = false,
        Step::Field(name) if name == "metadata" => {
            child.is_member = false;
            child
                .children
                .retain(|(step, _)| !matches!(step, Step::Field(name) if UNOWNED_METADATA.contains(&&**name)));
        }
        _ => {}
    });
}
