//! What each object uses of a ResourceQuota. No I/O, and no clock.
//!
//! Admission charges a quota and the controller recounts it, both by these rules.
//!
//! - A quota limits amounts by name, such as `requests.cpu` or `count/jobs.batch`. Each name is [`Counted`] over the
//!   objects of one resource.
//! - An object's [`Footprint`] has its amounts by those names, and the scopes that it is in.

mod counted;
mod footprint;
mod pod;
mod scope;
#[cfg(test)]
mod tests;

pub use counted::Counted;
pub use footprint::Footprint;
pub use pod::{counted_until, unspecified};
pub use scope::{SCOPES, scopes_of};
use setpoint_api::{Map, Quantity};

/// Adds each of `more` to `total`.
pub fn add(total: &mut Map<Quantity>, more: &Map<Quantity>) {
    combine(total, more, |sum, amount| sum + amount);
}

/// Makes each of `total` at least what `floor` has.
fn raise(total: &mut Map<Quantity>, floor: &Map<Quantity>) {
    combine(total, floor, |held, amount| if amount > held { amount } else { held });
}

fn combine(total: &mut Map<Quantity>, other: &Map<Quantity>, by: impl Fn(Quantity, Quantity) -> Quantity) {
    for (name, &amount) in other {
        total.entry(name.clone()).and_modify(|held| *held = by(*held, amount)).or_insert(amount);
    }
}
