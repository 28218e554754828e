//! Laying a configuration over an object, and taking away what its manager no longer wants.

use std::collections::BTreeMap;

use serde_json::Value;
use setpoint_api::reflect::View;

use super::guide::{Division, Guide, Nameless};
use super::set::FieldSet;
use super::step::Step;
use super::tree;

/// `config` has passed its check.
pub(super) fn merge(live: &mut Value, config: &Value, guide: Guide) -> Result<(), Nameless> {
    let division = guide.division_of(View::Any(live));
    match (division, &mut *live, config) {
        (Division::Fields, Value::Object(entries), Value::Object(wanted)) => {
            for (name, value) in wanted {
                match entries.get_mut(name) {
                    Some(entry) if tree::is_container(View::Any(entry)) => merge(entry, value, guide.field(name))?,
                    Some(entry) if entry == value => {}
                    _ => _ = entries.insert(name.clone(), value.clone()),
                }
            }
        }
        (Division::Items, Value::Array(items), Value::Array(wanted)) => merge_items(items, wanted, guide)?,
        // Null names no parts, so it leaves those of other managers alone.
        (Division::Fields, Value::Object(entries), Value::Null) if !entries.is_empty() => {}
        (Division::Items, Value::Array(items), Value::Null) if !items.is_empty() => {}
        _ => live.clone_from(config),
    }
    Ok(())
}

/// The wanted items come in their own order. Each of the others stays behind the item that it followed, as far as that
/// order allows.
fn merge_items(items: &mut Vec<Value>, wanted: &[Value], guide: Guide) -> Result<(), Nameless> {
    let of_item = guide.item();
    let step = |item| guide.identify(of_item, View::Any(item));
    let places: BTreeMap<_, _> =
        wanted.iter().zip(0..).map(|(it, at)| Ok((step(it)?, at))).collect::<Result<_, _>>()?;
    let place = |item| Ok(places.get(&step(item)?).copied());
    let live_places: Vec<Option<usize>> = items.iter().map(place).collect::<Result<_, _>>()?;

    // For each wanted item: how many live ones have its key, and the last of them.
    let mut matches = vec![(0, Value::Null); wanted.len()];
    for (item, place) in items.iter_mut().zip(&live_places) {
        if let Some(place) = *place {
            matches[place] = (matches[place].0 + 1, item.take());
        }
    }
    let mut shared = Vec::from_iter((0..wanted.len()).rev().filter(|place| matches[*place].0 > 0));
    let mut live = std::mem::take(items).into_iter().zip(live_places).peekable();
    for (place, (config, (count, mut item))) in wanted.iter().zip(matches).enumerate() {
        let awaited = shared.last().copied();
        let is_passed = |(_, at): &(Value, Option<usize>)| at.is_none() || (awaited.is_some() && *at != awaited);
        while let Some((other, at)) = live.next_if(is_passed) {
            items.extend(at.is_none().then_some(other));
        }
        live.next_if(|(_, at)| at.is_some_and(|at| at <= place));
        shared.pop_if(|next| *next == place);
        // Live items that share a key cannot be told apart, so the wanted one replaces them all.
        if count == 1 {
            merge(&mut item, config, of_item)?
        } else {
            item = config.clone()
        }
        items.push(item);
    }
    items.extend(live.filter(|(_, at)| at.is_none()).map(|(other, _)| other));
    Ok(())
}

/// What decides whether one value is removed.
#[derive(Clone, Copy)]
pub(super) struct Claims<'a> {
    /// What the applier owned before.
    pub(super) former: &'a FieldSet<'a>,
    /// What anyone owns now, the applier included.
    pub(super) present: &'a FieldSet<'a>,
    /// Whether it lies in something that nobody owns.
    pub(super) is_abandoned: bool,
}

/// Removes what the applier owned and nobody owns now. A list or object that loses all its parts becomes null.
pub(super) fn prune(value: &mut Value, claims: Claims, guide: Guide) -> Result<(), Nameless> {
    let mut has_lost = false;
    let mut survives = |step: &Step, part: &mut Value| {
        let (former, present) = (claims.former.child(step), claims.present.child(step));
        if former.is_empty() {
            return Ok(true);
        }
        // Owning anything in a struct's field counts as owning the field.
        let holds = |set: &FieldSet| set.is_member || (!set.is_empty() && guide.declares(step));
        let (is_abandoned, of_part) = (claims.is_abandoned || !holds(present), guide.under(step));
        let is_bare_list = of_part.division() == Division::Items && part.as_array().is_some_and(Vec::is_empty);
        if is_abandoned && holds(former) && !is_bare_list {
            has_lost = true;
            return Ok(false);
        }
        prune(part, Claims { former, present, is_abandoned }, of_part).map(|()| true)
    };
    let is_bare = match (guide.division_of(View::Any(value)), &mut *value) {
        (Division::Fields, Value::Object(entries)) => {
            for (name, mut part) in std::mem::take(entries) {
                if survives(&Step::field(&name), &mut part)? {
                    entries.insert(name, part);
                }
            }
            entries.is_empty()
        }
        (Division::Items, Value::Array(items)) => {
            for mut item in std::mem::take(items) {
                if survives(&guide.identify(guide.item(), View::Any(&item))?.into_owned(), &mut item)? {
                    items.push(item);
                }
            }
            items.is_empty()
        }
        _ => false,
    };
    if has_lost && is_bare {
        *value = Value::Null;
    }
    Ok(())
}
