//! What a kind supplies.

use std::borrow::Cow;

use serde_json::Value;
use setpoint_api::meta::v1::{ObjectMeta, TableRowCondition};
use setpoint_api::names::{self, NameRule};
use setpoint_api::{Kind, Time};

use crate::{Claim, Column, Context, Problems, Refusal};

/// A field that selectors can name, and how to read it. It reads no list, since a start does not decode those.
pub(crate) type SelectableField<K> = (&'static str, fn(&K) -> Cow<'_, str>);

/// A kind's own rules. Metadata that all kinds share is handled before these are called.
pub(crate) trait Rules: Kind {
    /// The form of its names.
    const NAME: NameRule = names::dns_subdomain;
    /// Whether an update, too, must have a `generateName` of that form.
    const RECHECKS_NAME: bool = true;
    /// Whether a finalizer may lack a domain.
    const BARE_FINALIZERS: bool = false;
    /// Where it departs from the usual life cycle.
    const HABITS: Habits = Habits::USUAL;
    /// What `kubectl get` shows.
    const COLUMNS: &'static [Column];
    /// What field selectors can name, besides `metadata.name` and `metadata.namespace`.
    const FIELDS: &'static [SelectableField<Self>] = &[];
    /// Older names of some of [`Self::FIELDS`], each with the present one.
    const FIELD_ALIASES: &'static [(&'static str, &'static str)] = &[];

    /// Fills in what was left out. Runs on whatever is sent, and must change nothing the second time.
    fn apply_defaults(&mut self) {}

    /// Sets what the server owns in a new object, such as its status and generation.
    fn prepare_create(&mut self, _context: &Context) -> Result<(), Refusal> {
        Ok(())
    }

    /// Keeps what an update may not touch, such as the status, and advances the generation, which starts as `old`'s.
    fn prepare_update(&mut self, _old: &Self, _context: &Context) -> Result<(), Refusal> {
        Ok(())
    }

    /// Reports every problem and warning. `old` is the stored object, in an update.
    fn validate(&self, old: Option<&Self>, context: &Context, problems: &Problems);

    /// One cell for each of [`Self::COLUMNS`].
    fn cells(&self, now: Time) -> Vec<Value>;

    /// The metadata for its row in a table, if that is not the metadata that clients otherwise get.
    fn row_metadata(&self) -> Option<ObjectMeta> {
        None
    }

    /// What a table says about the row as a whole.
    fn row_conditions(&self) -> Vec<TableRowCondition> {
        Vec::new()
    }

    /// What it holds that no other object may, without repeats.
    fn claims(&self) -> Vec<Claim> {
        Vec::new()
    }

    /// The seconds that it gets to shut down, given what the deletion asks for; `None` if the kind never gets any.
    fn grace_period(&self, _requested: Option<i64>) -> Option<i64> {
        None
    }

    /// Whether something other than `metadata.finalizers` keeps it from being removed.
    fn is_held(&self) -> bool {
        false
    }

    /// Called when it gets its `deletionTimestamp`.
    fn mark_deleted(&mut self) {}
}

/// The ways in which kinds differ on the generic paths.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    /// A PUT of a missing object creates it.
    pub create_on_update: bool,
    /// An update must say which `resourceVersion` it replaces.
    pub update_needs_version: bool,
    /// A deletion answers with the object instead of a `Status`.
    pub delete_returns_object: bool,
    /// A deletion's propagation policy applies, through finalizers.
    pub has_dependents: bool,
    /// A deletion that names no policy orphans its dependents.
    pub orphans_by_default: bool,
    /// Objects vanish some time after their last write.
    pub expires: bool,
}

impl Habits {
    pub(crate) const USUAL: Self = Self {
        create_on_update: false,
        update_needs_version: false,
        delete_returns_object: false,
        has_dependents: true,
        orphans_by_default: false,
        expires: false,
    };
}
