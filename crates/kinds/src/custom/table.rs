//! What `kubectl get` shows of a custom kind.

use std::sync::LazyLock;

use serde_json::Value;
use setpoint_api::apiextensions::v1::CustomResourceColumnDefinition;
use setpoint_api::meta::v1::TableColumnDefinition;
use setpoint_api::{Object, Time, json};

use super::json_path::JsonPath;
use crate::columns::{self, Column};

/// The columns after the name.
pub(super) struct Table(Vec<(TableColumnDefinition, JsonPath)>);

pub(super) static SCALE: LazyLock<Table> = LazyLock::new(|| {
    Table::new(vec![
        column("Desired", "integer", "How many replicas are wanted.", ".spec.replicas"),
        column("Available", "integer", "How many replicas there are.", ".status.replicas"),
        age(),
    ])
});

impl Table {
    /// As in Kubernetes, the table ends before the first column whose path cannot be read.
    pub(super) fn new(mut sources: Vec<CustomResourceColumnDefinition>) -> Self {
        if sources.is_empty() {
            sources.push(age());
        }
        let compile = |source: CustomResourceColumnDefinition| {
            let CustomResourceColumnDefinition { name, type_, format, description, priority, json_path } = source;
            let description = if description.is_empty() { format!("The value at {json_path}") } else { description };
            Some((TableColumnDefinition { name, type_, format, description, priority }, JsonPath::parse(&json_path)?))
        };
        Self(sources.into_iter().map_while(compile).collect())
    }

    pub(super) fn columns(&self) -> Vec<TableColumnDefinition> {
        std::iter::once(Column::NAME.definition()).chain(self.0.iter().map(|(column, _)| column.clone())).collect()
    }

    pub(super) fn cells(&self, object: &dyn Object, now: Time) -> Vec<Value> {
        let tree = json::to_value(object);
        let cells =
            self.0.iter().map(|(column, path)| path.first(&tree).and_then(|value| cell(&column.type_, value, now)));
        std::iter::once(object.metadata().name.as_str().into()).chain(cells.map(Option::unwrap_or_default)).collect()
    }
}

fn column(name: &str, type_: &str, description: &str, json_path: &str) -> CustomResourceColumnDefinition {
    let (name, type_, description, json_path) = (name.into(), type_.into(), description.into(), json_path.into());
    CustomResourceColumnDefinition { name, type_, description, json_path, ..Default::default() }
}

fn age() -> CustomResourceColumnDefinition {
    column("Age", "date", "How long ago the object was created.", ".metadata.creationTimestamp")
}

/// `None` if the value does not suit the column's type.
fn cell(type_: &str, value: &Value, now: Time) -> Option<Value> {
    Some(match (type_, value) {
        ("string", Value::String(_)) | ("number", Value::Number(_)) | ("boolean", Value::Bool(_)) => value.clone(),
        ("string", Value::Null) => "<no value>".into(),
        ("string", _) => String::from_utf8_lossy(&json::to_vec(value)).into(),
        ("integer", Value::Number(number)) => number.as_i64().or_else(|| number.as_f64().map(|it| it as i64))?.into(),
        ("date", Value::String(text)) if matches!(text.as_str(), "" | "null") => "<unknown>".into(),
        ("date", Value::String(text)) => {
            text.parse().map_or("<invalid>".into(), |then| columns::elapsed(then, now).into())
        }
        _ => return None,
    })
}
