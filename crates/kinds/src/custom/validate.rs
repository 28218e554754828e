//! Everything that is checked in a custom object, in Kubernetes' order.

use serde_json::{Map, Value};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Untyped, names};

use super::Part;
use super::version::Compiled;
use crate::{Findings, Problems, metadata};

/// An object, with the tree that its schema describes.
struct Seen<'a> {
    object: &'a Untyped,
    tree: Value,
}

impl<'a> Seen<'a> {
    /// Of the metadata, a schema sees only the name and its prefix.
    fn new(object: &'a Untyped) -> Self {
        let (types, meta) = (&object.type_meta, &object.metadata);
        let texts = |fields: [(&str, &String); 2]| {
            let given = fields.into_iter().filter(|(_, text)| !text.is_empty());
            Map::from_iter(given.map(|(name, text)| (name.into(), text.as_str().into())))
        };
        let mut fields = texts([("apiVersion", &types.api_version), ("kind", &types.kind)]);
        fields.insert("metadata".into(), texts([("name", &meta.name), ("generateName", &meta.generate_name)]).into());
        fields.extend(object.content.iter().map(|(name, value)| (name.clone(), value.clone())));
        Self { object, tree: fields.into() }
    }
}

impl Compiled {
    pub(super) fn validate(&self, part: Part, new: &Untyped, old: Option<&Untyped>, root: &Problems) {
        let (new, old) = (Seen::new(new), old.map(Seen::new));
        let (old, constraints) = (old.as_ref(), &self.constraints);
        if new.object.type_meta.kind == self.kind {
            validate_metadata(&new.object.metadata, old.map(|old| &old.object.metadata), &root.at("metadata"));
            self.validate_values(part, &new, old, root);
        } else {
            root.at("kind").invalid(&new.object.type_meta.kind, format_args!("must be {}", self.kind));
        }
        if part != Part::Status {
            constraints.check_embedded(&new.tree, root);
        }
        // An object that has repeats already may keep them, and gain more.
        if old.is_none_or(|old| Findings::collect(|at| constraints.check_uniqueness(&old.tree, at)).causes.is_empty()) {
            constraints.check_uniqueness(&new.tree, root);
        }
        if let Some(validations) = &self.validations {
            validations.check_object(constraints, &new.tree, old.map(|old| &old.tree), root);
        }
    }

    fn validate_values(&self, part: Part, new: &Seen, old: Option<&Seen>, root: &Problems) {
        let old = old.map(|old| &old.tree);
        if part != Part::Status {
            self.constraints.check(&new.tree, old, root);
            self.scale.iter().for_each(|scale| scale.validate_spec(new.object, root));
        } else if let (Some(constraints), Some(status)) = (self.constraints.field("status"), new.tree.get("status")) {
            constraints.check(status, old.and_then(|old| old.get("status")), &root.at("status"));
        }
        self.scale.iter().for_each(|scale| scale.validate_status(new.object, root));
    }
}

fn validate_metadata(meta: &ObjectMeta, old: Option<&ObjectMeta>, at: &Problems) {
    metadata::validate(meta, names::dns_subdomain, !meta.namespace.is_empty(), at);
    if let Some(old) = old {
        metadata::validate_update(meta, old, at);
    }
    let is_bare =
        |name: &&String| !Findings::collect(|at| metadata::validate_finalizer_domain(name, at)).causes.is_empty();
    if old.is_none_or(|old| old.finalizers != meta.finalizers) {
        let held = std::collections::HashSet::<&String>::from_iter(old.iter().flat_map(|old| &old.finalizers));
        for name in meta.finalizers.iter().filter(|name| !held.contains(name)).filter(is_bare) {
            at.at("finalizers").warn(format_args!("{name:?} may clash with another's; start it with a domain"));
        }
    }
}
