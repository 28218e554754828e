//! Kinds and facets without their types, so that the server's paths are compiled once.

use std::any::{Any, TypeId};
use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use setpoint_api::json::Stray;
use setpoint_api::meta::v1::{ObjectMeta, TableColumnDefinition, TableRow, TypeMeta};
use setpoint_api::table::{Resource, Subresource};
use setpoint_api::{Kind, Object, Time, names, reflect};
use setpoint_schema::Schema;

use crate::facets::Facet;
use crate::rules::Rules;
use crate::{Claim, Column, Context, Findings, Habits, Refusal, metadata};

/// A kind as it is stored. Each method takes an object of that kind, as [`Stored::blank`] gives.
pub trait Stored: Send + Sync {
    /// Where it departs from the usual life cycle.
    fn habits(&self) -> Habits;
    /// An empty object to decode into.
    fn blank(&self) -> Box<dyn Object>;
    /// The position among [`Stored::field_values`] of a field that selectors can name.
    fn field_position(&self, field: &str) -> Option<usize>;
    /// The values of the fields that selectors can name.
    fn field_values<'a>(&self, object: &'a dyn Object) -> Vec<Cow<'a, str>>;
    /// What the object holds that no other may.
    fn claims(&self, object: &dyn Object) -> Vec<Claim>;
    /// The seconds that it gets to shut down, given what the deletion asks for; `None` if the kind never gets any.
    fn grace_period(&self, object: &dyn Object, requested: Option<i64>) -> Option<i64>;
    /// Whether something other than `metadata.finalizers` keeps it from being removed.
    fn is_held(&self, object: &dyn Object) -> bool;
    /// Adjusts an object that has just got its `deletionTimestamp`.
    fn mark_deleted(&self, object: &mut dyn Object);
}

/// One URL's view of a stored kind. What clients send and get is "shown"; the rest is of the [`Stored`] kind.
pub trait Endpoint: Send + Sync {
    /// The kind behind it.
    fn stored(&self) -> &dyn Stored;
    /// Whether what is shown is exactly what is stored.
    fn shows_stored(&self) -> bool;
    /// An empty object of the kind shown, to decode into.
    fn blank(&self) -> Box<dyn Object>;
    /// What a client gets for `stored`, apart from its `apiVersion` and `kind`.
    fn show(&self, stored: Box<dyn Object>) -> Box<dyn Object>;
    /// The reverse of [`Endpoint::show`], without any rules. `None` unless this is a version of the whole kind.
    fn as_stored(&self, shown: Box<dyn Object>) -> Option<Box<dyn Object>> {
        self.shows_stored().then_some(shown)
    }
    /// Says why a client cannot be given what [`Self::show`] makes of `stored`, if so.
    fn check_showable(&self, _stored: &dyn Object) -> Result<(), String> {
        Ok(())
    }
    /// The schema of the kind shown.
    fn schema(&self) -> &Schema;
    /// Drops and reports the unknown fields that decoding could not tell from known ones, or says what is malformed.
    fn prune(&self, _sent: &mut dyn Object) -> Result<Vec<Stray>, String> {
        Ok(Vec::new())
    }
    /// Fills in what a client left out.
    fn apply_defaults(&self, sent: &mut dyn Object);
    /// What to store for `sent`, which has its name and, if it is new, its `uid`.
    fn accept(
        &self,
        sent: Box<dyn Object>,
        old: Option<&dyn Object>,
        context: &Context,
    ) -> Result<Box<dyn Object>, Refusal>;
    /// Every problem and warning in what `accept` made.
    fn validate(&self, new: &dyn Object, old: Option<&dyn Object>, context: &Context) -> Findings;
    /// What `kubectl get` shows.
    fn columns(&self) -> Vec<TableColumnDefinition>;
    /// The row for a stored object.
    fn row(&self, stored: &dyn Object, now: Time) -> TableRow;
    /// The metadata for that row, if it is not the metadata that is otherwise shown.
    fn row_metadata(&self, _stored: &dyn Object) -> Option<ObjectMeta> {
        None
    }
    /// The position among [`Stored::field_values`] of a field that a selector names here.
    fn field_position(&self, field: &str) -> Option<usize>;
}

/// An endpoint whose resource is in the tables.
pub trait BuiltIn: Endpoint {
    /// The resource in its URL.
    fn resource(&self) -> &'static Resource;
    /// The subresource in its URL, if any.
    fn subresource(&self) -> Option<&'static Subresource>;
    /// The resource whose keys and version its objects are stored under.
    fn stored_as(&self) -> &'static Resource;
}

pub(crate) fn erase<F: Facet>() -> Arc<dyn BuiltIn> {
    Arc::new(Erased::<F>(ErasedKind(PhantomData)))
}

struct ErasedKind<K>(PhantomData<K>);

struct Erased<F: Facet>(ErasedKind<F::Stored>);

const WRONG_KIND: &str = "an endpoint is handed only the objects that it made";

pub(crate) fn typed<K: Object>(object: &dyn Object) -> &K {
    object.downcast_ref().expect(WRONG_KIND)
}

pub(crate) fn typed_mut<K: Object>(object: &mut dyn Object) -> &mut K {
    object.downcast_mut().expect(WRONG_KIND)
}

pub(crate) fn unboxed<K: Object>(object: Box<dyn Object>) -> K {
    *(object as Box<dyn Any>).downcast().expect(WRONG_KIND)
}

impl<K: Rules> Stored for ErasedKind<K> {
    fn habits(&self) -> Habits {
        K::HABITS
    }

    fn blank(&self) -> Box<dyn Object> {
        Box::<K>::default()
    }

    fn field_position(&self, field: &str) -> Option<usize> {
        let field = K::FIELD_ALIASES.iter().find(|(old, _)| *old == field).map_or(field, |(_, present)| present);
        K::FIELDS.iter().position(|(name, _)| *name == field)
    }

    fn field_values<'a>(&self, object: &'a dyn Object) -> Vec<Cow<'a, str>> {
        K::FIELDS.iter().map(|(_, read)| read(typed(object))).collect()
    }

    fn claims(&self, object: &dyn Object) -> Vec<Claim> {
        typed::<K>(object).claims()
    }

    fn grace_period(&self, object: &dyn Object, requested: Option<i64>) -> Option<i64> {
        typed::<K>(object).grace_period(requested)
    }

    fn is_held(&self, object: &dyn Object) -> bool {
        typed::<K>(object).is_held()
    }

    fn mark_deleted(&self, object: &mut dyn Object) {
        typed_mut::<K>(object).mark_deleted();
    }
}

impl<F: Facet> BuiltIn for Erased<F> {
    fn resource(&self) -> &'static Resource {
        F::RESOURCE
    }

    fn subresource(&self) -> Option<&'static Subresource> {
        F::RESOURCE.subresources.iter().find(|subresource| subresource.name == F::SUBRESOURCE)
    }

    fn stored_as(&self) -> &'static Resource {
        F::Stored::RESOURCE
    }
}

impl<F: Facet> Endpoint for Erased<F> {
    fn schema(&self) -> &Schema {
        Schema::of(self.subresource().map_or(F::RESOURCE.object_type, |subresource| subresource.object_type))
    }

    fn stored(&self) -> &dyn Stored {
        &self.0
    }

    fn shows_stored(&self) -> bool {
        TypeId::of::<F::Shown>() == TypeId::of::<F::Stored>()
    }

    fn blank(&self) -> Box<dyn Object> {
        Box::<F::Shown>::default()
    }

    fn show(&self, stored: Box<dyn Object>) -> Box<dyn Object> {
        Box::new(F::show(unboxed(stored)))
    }

    fn as_stored(&self, shown: Box<dyn Object>) -> Option<Box<dyn Object>> {
        Some(Box::new(F::AS_STORED?(unboxed(shown))))
    }

    fn apply_defaults(&self, sent: &mut dyn Object) {
        F::apply_defaults(typed_mut(sent));
    }

    fn accept(
        &self,
        mut sent: Box<dyn Object>,
        old: Option<&dyn Object>,
        context: &Context,
    ) -> Result<Box<dyn Object>, Refusal> {
        match old {
            None => metadata::prepare_create(sent.metadata_mut(), context.now),
            Some(old) => metadata::prepare_update(sent.metadata_mut(), old.metadata()),
        }
        // Before the rules, so that they compare like with like, and after, for what they added.
        reflect::normalize(&mut *sent);
        let mut new = F::accept(unboxed(sent), old.map(typed), context)?;
        reflect::normalize(&mut new);
        let stored = F::Stored::RESOURCE;
        *new.type_meta_mut() = TypeMeta::new(stored.api_version, stored.kind);
        Ok(Box::new(new))
    }

    fn validate(&self, new: &dyn Object, old: Option<&dyn Object>, context: &Context) -> Findings {
        Findings::collect(|problems| {
            let (meta, at) = (new.metadata(), problems.at("metadata"));
            let name_rule =
                if old.is_none() || F::Stored::RECHECKS_NAME { F::Stored::NAME } else { names::path_segment };
            metadata::validate(meta, name_rule, F::RESOURCE.namespaced, &at);
            if !F::Stored::BARE_FINALIZERS {
                metadata::validate_finalizer_domains(meta, &at);
            }
            if let Some(old) = old {
                metadata::validate_update(meta, old.metadata(), &at);
            }
            F::validate(typed(new), old.map(typed), context, problems);
        })
    }

    fn columns(&self) -> Vec<TableColumnDefinition> {
        F::COLUMNS.iter().map(Column::definition).collect()
    }

    fn row(&self, stored: &dyn Object, now: Time) -> TableRow {
        let stored: &F::Stored = typed(stored);
        TableRow { cells: Some(F::cells(stored, now)), conditions: stored.row_conditions(), ..TableRow::default() }
    }

    fn row_metadata(&self, stored: &dyn Object) -> Option<ObjectMeta> {
        // A row leaves out the annotations that a view adds.
        let is_view = F::SUBRESOURCE != "scale" && !self.shows_stored();
        typed::<F::Stored>(stored).row_metadata().or_else(|| is_view.then(|| stored.metadata().clone()))
    }

    fn field_position(&self, field: &str) -> Option<usize> {
        self.0.field_position(F::stored_field(field)?)
    }
}
