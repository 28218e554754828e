//! The URLs at which a stored kind is read and written, and the ones that many kinds share.

use std::marker::PhantomData;

use serde_json::Value;
use setpoint_api::autoscaling::v1::{Scale, ScaleSpec, ScaleStatus};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::table::Resource;
use setpoint_api::{Kind, Object, Time};

use crate::columns::{self, Column};
use crate::rules::Rules;
use crate::{Context, Problems, Refusal};

/// From one version of a kind to another.
pub(crate) type Conversion<From, To> = fn(From) -> To;

/// One URL's view of a stored kind.
pub(crate) trait Facet: 'static {
    /// What is stored.
    type Stored: Rules;
    /// What clients send and get.
    type Shown: Object + Default;
    /// The resource in its URL.
    const RESOURCE: &'static Resource = Self::Stored::RESOURCE;
    /// The subresource in its URL, if any.
    const SUBRESOURCE: &'static str;
    /// What `kubectl get` shows.
    const COLUMNS: &'static [Column] = Self::Stored::COLUMNS;
    /// The reverse of [`Self::show`], where this is a version of the whole kind.
    const AS_STORED: Option<Conversion<Self::Shown, Self::Stored>> = None;

    /// What a client gets for `stored`.
    fn show(stored: Self::Stored) -> Self::Shown;

    /// Fills in what a client left out.
    fn apply_defaults(_sent: &mut Self::Shown) {}

    /// What to store for `sent`. `old` is `None` only in a create through a resource's own URL.
    fn accept(sent: Self::Shown, old: Option<&Self::Stored>, context: &Context) -> Result<Self::Stored, Refusal>;

    /// Reports every problem and warning in what `accept` made.
    fn validate(new: &Self::Stored, old: Option<&Self::Stored>, context: &Context, problems: &Problems);

    /// One cell for each of [`Self::COLUMNS`].
    fn cells(stored: &Self::Stored, now: Time) -> Vec<Value> {
        stored.cells(now)
    }

    /// The stored kind's name for a field that a selector names here.
    fn stored_field(field: &str) -> Option<&str> {
        Some(field)
    }
}

/// A resource's own URL.
pub(crate) struct Whole<K>(PhantomData<K>);

impl<K: Rules> Facet for Whole<K> {
    type Stored = K;
    type Shown = K;
    const SUBRESOURCE: &'static str = "";
    const AS_STORED: Option<Conversion<K, K>> = Some(std::convert::identity);

    fn show(stored: K) -> K {
        stored
    }

    fn apply_defaults(sent: &mut K) {
        sent.apply_defaults();
    }

    fn accept(mut sent: K, old: Option<&K>, context: &Context) -> Result<K, Refusal> {
        match old {
            None => sent.prepare_create(context)?,
            Some(old) => sent.prepare_update(old, context)?,
        }
        Ok(sent)
    }

    fn validate(new: &K, old: Option<&K>, context: &Context, problems: &Problems) {
        new.validate(old, context, problems);
    }
}

/// A kind whose status is written apart from its spec.
pub(crate) trait StatusRules: Rules {
    /// Keeps what a write of the status may not touch: the spec, and for some kinds more.
    fn prepare_status(&mut self, old: &Self, context: &Context);

    /// Reports every problem and warning in a write of the status.
    fn validate_status(&self, old: &Self, context: &Context, problems: &Problems);
}

/// The `status` subresource.
pub(crate) struct StatusOf<K>(PhantomData<K>);

impl<K: StatusRules> Facet for StatusOf<K> {
    type Stored = K;
    type Shown = K;
    const SUBRESOURCE: &'static str = "status";

    fn show(stored: K) -> K {
        stored
    }

    fn apply_defaults(sent: &mut K) {
        sent.apply_defaults();
    }

    fn accept(mut sent: K, old: Option<&K>, context: &Context) -> Result<K, Refusal> {
        sent.prepare_status(old.ok_or(Refusal::Missing)?, context);
        Ok(sent)
    }

    fn validate(new: &K, old: Option<&K>, context: &Context, problems: &Problems) {
        if let Some(old) = old {
            new.validate_status(old, context, problems);
        }
    }
}

/// A kind with a number of replicas.
pub(crate) trait ScaleRules: Rules {
    /// How many are wanted.
    fn replicas(&self) -> i32;
    /// Changes how many are wanted.
    fn set_replicas(&mut self, replicas: i32);
    /// How many there are, and their selector.
    fn scale_status(&self) -> ScaleStatus;
}

/// The `scale` subresource.
pub(crate) struct ScaleOf<K>(PhantomData<K>);

impl<K: ScaleRules> Facet for ScaleOf<K> {
    type Stored = K;
    type Shown = Scale;
    const SUBRESOURCE: &'static str = "scale";
    const COLUMNS: &'static [Column] = &[
        Column::text("Name", "The object's name."),
        Column::integer("Desired", "How many replicas are wanted."),
        Column::integer("Available", "How many replicas there are."),
        Column::AGE,
    ];

    fn show(stored: K) -> Scale {
        let of = stored.metadata();
        Scale {
            metadata: ObjectMeta {
                uid: of.uid.clone(),
                resource_version: of.resource_version.clone(),
                creation_timestamp: of.creation_timestamp,
                ..ObjectMeta::named(&of.namespace, &of.name)
            },
            spec: ScaleSpec { replicas: stored.replicas() },
            status: stored.scale_status(),
            ..Scale::default()
        }
    }

    fn accept(sent: Scale, old: Option<&K>, context: &Context) -> Result<K, Refusal> {
        Refusal::unless_valid(|problems| problems.at("spec.replicas").non_negative(sent.spec.replicas))?;
        let mut scaled = old.ok_or(Refusal::Missing)?.clone();
        scaled.set_replicas(sent.spec.replicas);
        Whole::accept(scaled, old, context)
    }

    fn validate(new: &K, old: Option<&K>, context: &Context, problems: &Problems) {
        new.validate(old, context, problems);
    }

    fn cells(stored: &K, now: Time) -> Vec<Value> {
        let (name, age) = (stored.metadata().name.as_str(), columns::age(stored.metadata(), now));
        vec![name.into(), stored.replicas().into(), stored.scale_status().replicas.into(), age]
    }
}
