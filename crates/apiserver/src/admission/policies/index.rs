//! The policies that are bound, brought up to date by the first write that needs them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::RwLock;
use setpoint_api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use setpoint_api::json;
use setpoint_store::{Collection, Object, Revision};

use super::Policy;
use super::params::Wanted;
use crate::admission::matching::Criteria;
use crate::registry::Registry;

pub(crate) struct Policies {
    policies: Collection,
    bindings: Collection,
    index: RwLock<Index>,
}

#[derive(Default)]
struct Index {
    /// When the two collections had last changed.
    seen: [Revision; 2],
    /// By the policy's name.
    bound: Arc<[Bound]>,
    /// Every binding, by its name, whether or not its policy exists.
    bindings: HashMap<String, Arc<Binding>>,
}

/// A policy, with its bindings by name.
pub(super) struct Bound {
    pub(super) policy: Arc<Policy>,
    pub(super) bindings: Vec<Arc<Binding>>,
}

pub(super) struct Binding {
    pub(super) name: String,
    revision: Revision,
    policy: String,
    pub(super) criteria: Criteria,
    pub(super) params: Option<Wanted>,
    /// Some of `Deny`, `Warn` and `Audit`.
    pub(super) actions: Vec<String>,
}

impl Policies {
    pub(crate) fn new(registry: &Registry) -> Self {
        Self {
            policies: registry.of::<ValidatingAdmissionPolicy>().collection().clone(),
            bindings: registry.of::<ValidatingAdmissionPolicyBinding>().collection().clone(),
            index: RwLock::default(),
        }
    }

    /// `None` if no policy is bound.
    pub(super) fn in_force(&self) -> Option<Arc<[Bound]>> {
        let changed = || [self.policies.changed_at(), self.bindings.changed_at()];
        let bound = |index: &Index| (!index.bound.is_empty()).then(|| index.bound.clone());
        if let index = self.index.read()
            && index.seen == changed()
        {
            return bound(&index);
        }
        let (mut index, seen) = (self.index.write(), changed());
        if index.seen != seen {
            *index = self.read(seen, &index);
        }
        bound(&index)
    }

    /// Takes from `earlier` what has not changed.
    fn read(&self, seen: [Revision; 2], earlier: &Index) -> Index {
        let (mut bindings, mut by_policy) = (HashMap::new(), BTreeMap::<_, Vec<_>>::new());
        for stored in self.bindings.snapshot().iter() {
            let known = earlier.bindings.get(stored.name()).filter(|known| known.revision == stored.revision());
            let binding = known.cloned().unwrap_or_else(|| Binding::read(&stored).into());
            by_policy.entry(binding.policy.clone()).or_default().push(binding.clone());
            bindings.insert(binding.name.clone(), binding);
        }
        let bound = by_policy.into_iter().filter_map(|(name, bindings)| {
            let stored = self.policies.get("", &name)?;
            let known = earlier.bound.binary_search_by_key(&&*name, |bound| bound.policy.name()).ok();
            let known = known.map(|place| &earlier.bound[place].policy).filter(|known| known.is_of(&stored));
            Some(Bound { policy: known.cloned().unwrap_or_else(|| Policy::read(stored).into()), bindings })
        });
        Index { seen, bound: bound.collect(), bindings }
    }
}

impl Binding {
    fn read(stored: &Object) -> Self {
        let spec = json::from_slice::<ValidatingAdmissionPolicyBinding>(stored.json()).unwrap_or_default().spec;
        Self {
            name: stored.name().into(),
            revision: stored.revision(),
            policy: spec.policy_name,
            criteria: Criteria::narrowing(&spec.match_resources.unwrap_or_default()),
            params: spec.param_ref.map(|reference| Wanted::new(*reference)),
            actions: spec.validation_actions,
        }
    }
}
