//! The conventions of `status.conditions`.

use std::borrow::Cow;

use serde::Deserialize;

/// The first of these that a custom object has must be true, and none may be false.
pub const GOOD: [&str; 8] =
    ["Ready", "Available", "Healthy", "Succeeded", "Programmed", "Accepted", "Synced", "Reconciled"];
/// None of these may be true.
pub const BAD: [&str; 4] = ["Stalled", "Degraded", "Failed", "Error"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition<'a> {
    #[serde(borrow)]
    pub(crate) r#type: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) status: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) reason: Cow<'a, str>,
    pub(crate) observed_generation: Option<i64>,
}

impl Condition<'_> {
    pub(crate) fn is(&self, types: &[&str], status: &str) -> bool {
        self.status == status && types.contains(&&*self.r#type)
    }
}
