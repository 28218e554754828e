//! Writes as the server makes them, for tests whose cases are JSON.

use serde_json::{Value, json};
use setpoint_api::{Object, Time, json};

use crate::endpoint::erase;
use crate::facets::Facet;
use crate::{Claim, Context, Findings, Refusal, Settings};

pub(crate) fn now() -> Time {
    "2030-01-01T00:00:00Z".parse().unwrap()
}

/// How a write ended.
pub(crate) struct Written<K> {
    pub object: Result<K, Refusal>,
    pub findings: Findings,
}

impl<K> Written<K> {
    /// Each distinct problem as its field and reason, sorted: `spec.a Required, spec.b Invalid`.
    pub(crate) fn problems(&self) -> String {
        let causes = match &self.object {
            Ok(_) => &self.findings.causes,
            Err(Refusal::Invalid(causes)) => causes,
            Err(other) => return format!("refused: {other}"),
        };
        let lines = causes.iter().map(|cause| format!("{} {}", cause.field, cause.reason.replace("FieldValue", "")));
        Vec::from_iter(lines.collect::<std::collections::BTreeSet<_>>()).join(", ")
    }

    /// What would be stored. Fails the test if there was a problem.
    #[track_caller]
    pub(crate) fn stored(self) -> K {
        assert_eq!(self.problems(), "");
        self.object.unwrap()
    }
}

/// Creates `sent`, named `a` in the namespace `default` unless it says otherwise.
pub(crate) fn create<F: Facet>(sent: Value) -> Written<F::Stored> {
    write::<F>(None, sent, &Settings::default(), &[])
}

/// Applies the JSON merge patch `change` to what the facet shows of `old`.
pub(crate) fn update<F: Facet>(old: &F::Stored, change: Value) -> Written<F::Stored> {
    write::<F>(Some(old), change, &Settings::default(), &[])
}

/// `create` or `update`, on a server with these `settings` where other objects hold the `taken` claims.
pub(crate) fn write<F: Facet>(
    old: Option<&F::Stored>,
    change: Value,
    settings: &Settings,
    taken: &[Claim],
) -> Written<F::Stored> {
    let namespace = if F::RESOURCE.namespaced { "default" } else { "" };
    let mut body = match old {
        Some(old) => json::to_value(&F::show(old.clone())),
        None => json!({"metadata": {"name": "a", "namespace": namespace, "uid": "uid-a"}}),
    };
    merge(&mut body, change);
    let mut sent: F::Shown = json::from_value(body).unwrap();
    F::apply_defaults(&mut sent);

    with_context(settings, taken, |context| {
        let (endpoint, old) = (erase::<F>(), old.map(|old| old as &dyn Object));
        let new = endpoint.accept(Box::new(sent), old, context);
        let findings = new.as_ref().map(|new| endpoint.validate(&**new, old, context)).unwrap_or_default();
        Written { object: new.map(|new| new.downcast_ref::<F::Stored>().unwrap().clone()), findings }
    })
}

/// Runs `write` as the user `tester`, in a namespace without labels.
pub(crate) fn with_context<T>(settings: &Settings, taken: &[Claim], write: impl FnOnce(&Context) -> T) -> T {
    write(&Context {
        now: now(),
        dry_run: false,
        settings,
        is_taken: &|claim| taken.contains(&claim),
        added_ranges: &Vec::new,
        user: &|| json::from_value(json!({"username": "tester", "groups": ["testers"]})).unwrap(),
        namespace_label: &|_| None,
    })
}

/// RFC 7386.
pub(crate) fn merge(target: &mut Value, change: Value) {
    match (target, change) {
        (Value::Object(target), Value::Object(change)) => {
            change.into_iter().for_each(|(key, value)| merge(target.entry(key).or_insert(Value::Null), value));
            target.retain(|_, value| !value.is_null());
        }
        (target, change) => *target = change,
    }
}
