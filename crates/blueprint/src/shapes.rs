//! The shapes of kinds. One shape serves both to check a template, and to read the object in expressions.

use std::collections::HashMap;
use std::sync::Arc;

use setpoint_api::apiextensions::v1::JSONSchemaProps;
use setpoint_api::table::{self, Container, Element};
use setpoint_cel::schema::element_of;
use setpoint_cel::{Form, ListKind, Shape};

use crate::Served;

/// Makes each shape once, so that two kinds with a pod template share it.
#[derive(Default)]
pub(crate) struct Shapes {
    built_in: HashMap<&'static str, Arc<Shape>>,
    custom: HashMap<(String, String), Arc<Shape>>,
}

pub(crate) fn any() -> Arc<Shape> {
    Shape::new(Form::Dyn)
}

pub(crate) fn text() -> Arc<Shape> {
    Shape::new(Form::String)
}

pub(crate) fn list(item: Arc<Shape>) -> Arc<Shape> {
    Shape::new(Form::List(item, ListKind::Atomic))
}

impl Shapes {
    pub(crate) fn of_kind(&mut self, api_version: &str, kind: &str, served: &Served) -> Arc<Shape> {
        let Some(schema) = &served.schema else {
            let resource = table::resources().find(|known| known.api_version == api_version && known.kind == kind);
            return match resource {
                Some(resource) => self.of_type(resource.object_type),
                None => self.resource(Vec::new(), true),
            };
        };
        let key = (api_version.to_owned(), kind.to_owned());
        let shape = self.custom.get(&key).cloned().unwrap_or_else(|| self.of_object(schema, true));
        self.custom.insert(key, shape.clone());
        shape
    }

    /// What expressions see as `schema`: an instance without its status.
    pub(crate) fn of_instance(&mut self, spec: &JSONSchemaProps) -> Arc<Shape> {
        let spec = self.of_object(spec, false);
        self.resource(vec![("spec", spec)], false)
    }

    pub(crate) fn of_external_ref(&mut self) -> Arc<Shape> {
        let selector = self.named("meta/v1.LabelSelector");
        let metadata = Shape::object([("name", text()), ("namespace", text()), ("selector", selector)]);
        Shape::object([("apiVersion", text()), ("kind", text()), ("metadata", metadata)])
    }

    pub(crate) fn named(&mut self, name: &str) -> Arc<Shape> {
        table::type_named(name).map_or_else(any, |ty| self.of_type(ty))
    }

    /// Every API object has these three fields, whatever its schema says.
    fn resource(&mut self, mut fields: Vec<(&str, Arc<Shape>)>, is_open: bool) -> Arc<Shape> {
        fields.extend([("apiVersion", text()), ("kind", text()), ("metadata", self.named("meta/v1.ObjectMeta"))]);
        Shape::whole_object(&fields, is_open)
    }

    fn of_schema(&mut self, node: &JSONSchemaProps) -> Arc<Shape> {
        let mut element = || element_of(node).map_or_else(any, |element| self.of_schema(element));
        Shape::new(match (node.type_.as_str(), node.format.as_str()) {
            _ if node.x_kubernetes_int_or_string => Form::Dyn,
            ("boolean", _) => Form::Bool,
            ("integer", _) => Form::Int,
            ("number", _) => Form::Double,
            ("string", "byte") => Form::Bytes,
            ("string", "duration") => Form::Duration,
            ("string", "date") => Form::Date,
            ("string", "date-time") => Form::DateTime,
            ("string", _) => Form::String,
            ("array", _) => return list(element()),
            ("object", _) if node.properties.is_empty() => Form::Map(element()),
            ("object", _) => return self.of_object(node, node.x_kubernetes_embedded_resource),
            _ => Form::Dyn,
        })
    }

    fn of_object(&mut self, node: &JSONSchemaProps, is_resource: bool) -> Arc<Shape> {
        let fields = node.properties.iter().map(|(name, field)| (name.as_str(), self.of_schema(field))).collect();
        let is_open = node.x_kubernetes_preserve_unknown_fields == Some(true) || node.additional_properties.is_some();
        if is_resource { self.resource(fields, is_open) } else { Shape::whole_object(&fields, is_open) }
    }

    fn of_type(&mut self, ty: &'static table::Type) -> Arc<Shape> {
        if let Some(known) = self.built_in.get(ty.name) {
            return known.clone();
        }
        // A type that contains itself finds this.
        self.built_in.insert(ty.name, any());
        let shape = match (ty.form, ty.fields) {
            (table::Form::Object, _) => Shape::whole_object(&self.fields_of(ty), false),
            (table::Form::Wrapper, [only]) => self.of_field(only),
            _ if ty.format == Some("date-time") => Shape::new(Form::DateTime),
            _ => any(),
        };
        self.built_in.insert(ty.name, shape.clone());
        shape
    }

    fn fields_of(&mut self, ty: &'static table::Type) -> Vec<(&'static str, Arc<Shape>)> {
        let fields = ty.fields.iter().flat_map(|field| match (field.container, field.element) {
            (Container::Inline, Element::Named(inner)) => self.fields_of(inner),
            _ => vec![(field.name, self.of_field(field))],
        });
        fields.collect()
    }

    fn of_field(&mut self, field: &table::Field) -> Arc<Shape> {
        let element = match field.element {
            Element::String => text(),
            Element::Bool => Shape::new(Form::Bool),
            Element::Int32 | Element::Int64 => Shape::new(Form::Int),
            Element::Double => Shape::new(Form::Double),
            Element::Bytes => Shape::new(Form::Bytes),
            Element::Any => any(),
            Element::Named(ty) => self.of_type(ty),
        };
        match field.container {
            Container::List => list(element),
            Container::Map => Shape::new(Form::Map(element)),
            _ => element,
        }
    }
}
