//! A request's selectors, matched against the store's index so that no object is parsed to filter it.

use std::sync::Arc;

use setpoint_api::{FieldSelector, Selector};
use setpoint_store::{Object, Scope};

use crate::error::ApiError;
use crate::query::Query;
use crate::render::{Item, present};
use crate::server::Call;

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";

pub(crate) struct Filter {
    /// What the store can narrow down by itself. It may cover more than the filter matches.
    pub(super) scope: Scope,
    labels: Selector,
    fields: Vec<(Field, bool, String)>,
    /// A custom kind's selectable fields change with its definition, so they are in no index.
    content: Vec<(Field, bool, String)>,
}

enum Field {
    Name,
    Namespace,
    Indexed(usize),
}

impl Filter {
    pub(super) fn parse(call: &Call, query: &Query) -> Result<Self, ApiError> {
        let unreadable = |name, cause| ApiError::bad_request(format_args!("cannot read the {name}: {cause}"));
        let labels = query.text("labelSelector").parse().map_err(|cause| unreadable("labelSelector", cause))?;
        let mut selector: FieldSelector =
            query.text("fieldSelector").parse().map_err(|cause| unreadable("fieldSelector", cause))?;
        if !call.name.is_empty() {
            selector.0.extend(FieldSelector::equal(NAME, &call.name).0);
        }
        let required = |field| selector.required_value(field).map(String::from);
        let scope = Scope {
            namespace: Some(call.namespace.clone()).filter(|name| !name.is_empty()).or_else(|| required(NAMESPACE)),
            name: required(NAME),
            node: call.served.node_in(&selector),
        };
        // A cluster-wide kind that lists its selectable fields leaves the namespace out.
        let stored = call.served.stored();
        let lists_fields = || call.served.custom.is_some() || !stored.field_values(&*stored.blank()).is_empty();
        let locate = |field: &str| match field {
            NAME => Ok(Field::Name),
            NAMESPACE if call.served.resource().namespaced || !lists_fields() => Ok(Field::Namespace),
            _ => call
                .served
                .endpoint
                .field_position(field)
                .map(Field::Indexed)
                .ok_or_else(|| ApiError::bad_request(format_args!("field label not supported: {field}"))),
        };
        let fields = selector.0.into_iter().map(|term| Ok((locate(&term.field)?, term.equal, term.value)));
        let mut fields: Vec<_> = fields.collect::<Result<_, ApiError>>()?;
        let is_content = |term: &mut (_, _, _)| call.served.custom.is_some() && matches!(term.0, Field::Indexed(_));
        let content = fields.extract_if(.., is_content).collect();
        Ok(Self { scope, labels, fields, content })
    }

    /// Whether it matches everything in its namespace.
    pub(super) fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty() && self.content.is_empty()
    }

    /// The labels that every match has, with their values.
    pub(super) fn required_labels(&self) -> Vec<(&str, &str)> {
        let required = self.labels.requirements().iter().filter_map(|demand| match demand.allowed_values()? {
            [only] => Some((demand.key(), only.as_str())),
            _ => None,
        });
        required.collect()
    }

    pub(super) fn reads_content(&self) -> bool {
        !self.content.is_empty()
    }

    /// Keeps those of `objects`, which pass [`Self::matches`], that also pass the rest of the filter.
    pub(super) async fn sift(&self, call: &Call, objects: Vec<Arc<Object>>) -> Result<Vec<Arc<Object>>, ApiError> {
        if !self.reads_content() {
            return Ok(objects);
        }
        let (mut items, mut kept) = (Vec::from_iter(objects.iter().map(|object| Item::of(object))), Vec::new());
        present(call, &mut items).await?;
        for (object, item) in objects.into_iter().zip(items) {
            let decoded = call.served.decode(&item.json)?;
            let values = call.served.stored().field_values(&*decoded);
            let value_of = |field: &Field| if let Field::Indexed(at) = field { values.get(*at) } else { None };
            if self.content.iter().all(|(field, equal, value)| value_of(field).is_some_and(|it| it == value) == *equal)
            {
                kept.push(object);
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(kept)
    }

    /// All that the index can tell. The object is already known to be in the scope's namespace.
    pub(super) fn matches(&self, object: &Object) -> bool {
        let value_of = |field: &Field| match *field {
            Field::Name => object.name(),
            Field::Namespace => object.namespace(),
            Field::Indexed(position) => object.index().field(position).unwrap_or_default(),
        };
        self.fields.iter().all(|(field, equal, value)| (value_of(field) == value) == *equal)
            && self.labels.matches_with(|key| object.index().label(key))
    }
}
