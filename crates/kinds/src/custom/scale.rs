//! A custom object seen as a `Scale`.

use serde_json::Value;
use setpoint_api::Untyped;
use setpoint_api::apiextensions::v1::CustomResourceSubresourceScale;
use setpoint_api::autoscaling::v1::{Scale, ScaleSpec, ScaleStatus};
use setpoint_api::meta::v1::ObjectMeta;

use super::version::{Blocked, FieldPath};
use crate::{Problems, Refusal};

/// Stands for a count that the object lacks, so that a patch which sets none can be told from one which sets zero.
const UNSET: i32 = -1;

/// Where an object keeps the parts of its scale.
pub(super) struct ScalePaths {
    wanted: FieldPath,
    present: FieldPath,
    selector: Option<FieldPath>,
}

impl ScalePaths {
    pub(super) fn new(source: CustomResourceSubresourceScale) -> Self {
        Self {
            wanted: FieldPath(source.spec_replicas_path),
            present: FieldPath(source.status_replicas_path),
            selector: source.label_selector_path.filter(|path| !path.is_empty()).map(FieldPath),
        }
    }

    pub(super) fn show(&self, object: &Untyped) -> Scale {
        let of = &object.metadata;
        let count = |path: &FieldPath| path.get(object).ok().flatten().and_then(replicas);
        let selector = self.selector.as_ref().map(|path| path.text(object).into_owned()).unwrap_or_default();
        Scale {
            metadata: ObjectMeta {
                uid: of.uid.clone(),
                resource_version: of.resource_version.clone(),
                creation_timestamp: of.creation_timestamp,
                ..ObjectMeta::named(&of.namespace, &of.name)
            },
            spec: ScaleSpec { replicas: count(&self.wanted).unwrap_or(UNSET) },
            status: ScaleStatus { replicas: count(&self.present).unwrap_or_default(), selector },
            ..Scale::default()
        }
    }

    /// Says so if the object has no wanted count.
    pub(super) fn require_replicas(&self, object: &Untyped) -> Result<(), String> {
        let found = self.wanted.get(object).ok().flatten().and_then(replicas);
        found.map(drop).ok_or_else(|| format!("the object has no count of replicas at {}", self.wanted.0))
    }

    pub(super) fn set_replicas(&self, object: &mut Untyped, replicas: i32) -> Result<(), Refusal> {
        if replicas == UNSET {
            self.require_replicas(object).map_err(Refusal::BadRequest)?;
        }
        self.wanted.set(object, replicas.into()).map_err(|Blocked| {
            Refusal::BadRequest(format!("{} cannot be set, since a field on the way is not an object", self.wanted.0))
        })
    }

    pub(super) fn validate_spec(&self, object: &Untyped, root: &Problems) {
        validate_count(&self.wanted, object, root);
    }

    pub(super) fn validate_status(&self, object: &Untyped, root: &Problems) {
        validate_count(&self.present, object, root);
        if let Some(path) = &self.selector {
            validate_field(path, object, Value::is_string, "must be a string", root);
        }
    }
}

fn replicas(value: &Value) -> Option<i32> {
    value.as_u64()?.try_into().ok()
}

fn validate_count(path: &FieldPath, object: &Untyped, root: &Problems) {
    let why = "must be a whole number from 0 to 2147483647";
    validate_field(path, object, |value| replicas(value).is_some(), why, root);
}

fn validate_field(path: &FieldPath, object: &Untyped, is_valid: fn(&Value) -> bool, why: &str, root: &Problems) {
    match path.get(object) {
        Ok(Some(value)) if !is_valid(value) => root.at(&path.0).invalid(format_args!("{value}"), why),
        Ok(_) => {}
        Err(Blocked) => root.at(&path.0).invalid("", "a field on the way is not an object"),
    }
}
