//! One version of a custom kind, compiled when an object first needs it.

use std::borrow::Cow;
use std::sync::OnceLock;

use bytes::Bytes;
use serde_json::Value;
use setpoint_api::apiextensions::v1::{CustomResourceDefinition, CustomResourceDefinitionVersion, JSONSchemaProps};
use setpoint_api::{Untyped, json};
use setpoint_schema::Schema;

use super::Constraints;
use super::scale::ScalePaths;
use super::table::Table;
use super::validations::Validations;

pub(super) struct Version {
    pub(super) name: String,
    /// The stored definition, which is shared and not copied.
    definition: Bytes,
    pub(super) compiled: OnceLock<Box<Compiled>>,
}

/// All that a version's objects need of the definition.
pub(super) struct Compiled {
    /// The definition has this version. Objects may outlive one.
    pub(super) is_defined: bool,
    pub(super) kind: String,
    pub(super) schema: Schema,
    pub(super) constraints: Constraints,
    pub(super) validations: Option<Validations>,
    pub(super) has_status: bool,
    pub(super) scale: Option<ScalePaths>,
    pub(super) table: Table,
    pub(super) selectable: Vec<FieldPath>,
}

impl Version {
    pub(super) fn new(definition: Bytes, name: &str) -> Self {
        Self { name: name.into(), definition, compiled: OnceLock::new() }
    }

    pub(super) fn compiled(&self) -> &Compiled {
        self.compiled.get_or_init(|| {
            // The server has decoded these very bytes before.
            let CustomResourceDefinition { spec, .. } = json::from_slice(&self.definition).unwrap_or_default();
            let version = spec.versions.into_iter().flatten().find(|version| version.name == self.name);
            Box::new(Compiled::new(spec.names.kind, version.unwrap_or_default(), spec.preserve_unknown_fields))
        })
    }
}

impl Compiled {
    fn new(kind: String, version: CustomResourceDefinitionVersion, prunes_nothing: bool) -> Self {
        let mut source = version.schema.and_then(|schema| schema.open_api_v3_schema).unwrap_or_default();
        if prunes_nothing {
            preserve_everywhere(&mut source);
        }
        let subresources = version.subresources.unwrap_or_default();
        Self {
            is_defined: !version.name.is_empty(),
            kind,
            schema: Schema::of_custom_resource(&source),
            constraints: Constraints::new(&source),
            validations: Validations::new(&source, true),
            has_status: subresources.status.is_some(),
            scale: subresources.scale.map(|scale| ScalePaths::new(*scale)),
            table: Table::new(version.additional_printer_columns),
            selectable: version.selectable_fields.into_iter().map(|field| FieldPath(field.json_path)).collect(),
        }
    }
}

/// For a definition that was made as `v1beta1`, which an adopted etcd may hold.
fn preserve_everywhere(schema: &mut JSONSchemaProps) {
    schema.x_kubernetes_preserve_unknown_fields = Some(true);
    let items = schema.items.iter_mut().flat_map(|items| items.schema.as_deref_mut());
    let others = schema.additional_properties.iter_mut().flat_map(|others| others.schema.as_deref_mut());
    schema.properties.values_mut().chain(items).chain(others).for_each(preserve_everywhere);
}

/// Names of fields, each after a dot: `.spec.replicas`.
pub(super) struct FieldPath(pub(super) String);

/// Something other than an object lies on the way to a field.
pub(super) struct Blocked;

impl FieldPath {
    /// As a field selector has it.
    pub(super) fn label(&self) -> &str {
        self.0.strip_prefix('.').unwrap_or(&self.0)
    }

    pub(super) fn get<'a>(&self, object: &'a Untyped) -> Result<Option<&'a Value>, Blocked> {
        let mut names = self.label().split('.');
        let first = names.next().and_then(|name| object.content.get(name));
        names.try_fold(first, |parent, name| match parent {
            None | Some(Value::Null) => Ok(None),
            Some(Value::Object(fields)) => Ok(fields.get(name)),
            Some(_) => Err(Blocked),
        })
    }

    /// What a field selector compares with.
    pub(super) fn text<'a>(&self, object: &'a Untyped) -> Cow<'a, str> {
        match (self.label(), self.get(object)) {
            ("apiVersion", _) => object.type_meta.api_version.as_str().into(),
            ("kind", _) => object.type_meta.kind.as_str().into(),
            (_, Ok(Some(Value::String(text)))) => text.into(),
            (_, Ok(Some(other @ (Value::Bool(_) | Value::Number(_))))) => other.to_string().into(),
            _ => "".into(),
        }
    }

    /// Makes the objects on the way that are missing.
    pub(super) fn set(&self, object: &mut Untyped, value: Value) -> Result<(), Blocked> {
        let mut names = self.label().split('.');
        let first = object.content.entry(names.next().unwrap_or_default().into()).or_default();
        let place = names.try_fold(first, |parent, name| match parent {
            Value::Null | Value::Object(_) => Ok(&mut parent[name]),
            _ => Err(Blocked),
        })?;
        *place = value;
        Ok(())
    }
}
