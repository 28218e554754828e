//! `componentstatuses`. The store is the only component that the server can see, and tools know it as `etcd-0`.

use http::StatusCode;
use setpoint_api::core::v1::{ComponentCondition, ComponentStatus, ComponentStatusList};
use setpoint_api::meta::v1::{ObjectMeta, PartialObjectMetadata, Table, TableColumnDefinition, TableRow, TypeMeta};
use setpoint_api::{FieldSelector, Map, RawJson, Selector, json};

use super::{Ask, reply};
use crate::Response;
use crate::dispatch::Exchange;
use crate::error::{About, ApiError};
use crate::media::{Form, Shape};
use crate::query::Query;

const STORE: &str = "etcd-0";

pub(super) async fn read(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let is_offered = |form: Form| matches!(form.shape, Shape::Whole | Shape::Table(_));
    let form = Form::negotiate(exchange.headers, exchange.query, is_offered)?;
    let is_list = ask.name.is_empty();
    if !is_list && ask.name != STORE {
        return Err(ApiError::not_found(About { group: "", kind: "componentstatus", name: &ask.name }));
    }
    let (status, message, error) = match ask.server.store.health() {
        Ok(()) => ("True", "ok", String::new()),
        Err(failure) => ("False", "", failure.to_string()),
    };
    let condition =
        ComponentCondition { type_: "Healthy".into(), status: status.into(), message: message.into(), error };
    let mut store =
        ComponentStatus { metadata: ObjectMeta::named("", STORE), conditions: vec![condition], ..Default::default() };
    let is_shown = !is_list || is_selected(exchange.query)?;
    if let Shape::Table(api_version) = form.shape {
        let table = table(is_shown.then_some(&store), api_version)?;
        reply(&table, &table.type_meta, StatusCode::OK, form)
    } else if is_list {
        let (type_meta, items) =
            (TypeMeta::new("v1", "ComponentStatusList"), Vec::from_iter(is_shown.then_some(store)));
        let list = ComponentStatusList { type_meta, items: Some(items), ..Default::default() };
        reply(&list, &list.type_meta, StatusCode::OK, form)
    } else {
        store.type_meta.clone_from(&ask.place.shown);
        reply(&store, &store.type_meta, StatusCode::OK, form)
    }
}

fn is_selected(query: &Query) -> Result<bool, ApiError> {
    let labels: Selector = query.text("labelSelector").parse().map_err(ApiError::bad_request)?;
    let fields: FieldSelector = query.text("fieldSelector").parse().map_err(ApiError::bad_request)?;
    fields.0.iter().try_fold(labels.matches(&Map::new()), |so_far, wanted| {
        let value = match wanted.field.as_str() {
            "metadata.name" => STORE,
            "metadata.namespace" => "",
            other => return Err(ApiError::bad_request(format_args!("field label not supported: {other}"))),
        };
        Ok(so_far && (wanted.value == value) == wanted.equal)
    })
}

fn table(component: Option<&ComponentStatus>, api_version: &str) -> Result<Table, ApiError> {
    let columns = [
        ("Name", "name", "The component."),
        ("Status", "", "Whether it is healthy."),
        ("Message", "", "What it says of itself."),
        ("Error", "", "What is wrong with it."),
    ];
    let define = |(name, format, description): (&str, &str, &str)| TableColumnDefinition {
        name: name.into(),
        type_: "string".into(),
        format: format.into(),
        description: description.into(),
        priority: 0,
    };
    let mut rows = Vec::new();
    for (metadata, condition) in component.iter().flat_map(|it| it.conditions.iter().map(|one| (&it.metadata, one))) {
        let health = if condition.status == "True" { "Healthy" } else { "Unhealthy" };
        let cells = [&metadata.name, health, &condition.message, &condition.error].map(Into::into);
        let type_meta = TypeMeta::new(api_version, "PartialObjectMetadata");
        let object = RawJson::parse(&json::to_vec(&PartialObjectMetadata { type_meta, metadata: metadata.clone() }));
        rows.push(TableRow {
            cells: Some(cells.into()),
            object: object.map_err(ApiError::internal)?,
            ..Default::default()
        });
    }
    let (type_meta, column_definitions) = (TypeMeta::new(api_version, "Table"), Some(columns.map(define).into()));
    Ok(Table { type_meta, column_definitions, rows: Some(rows), ..Table::default() })
}
