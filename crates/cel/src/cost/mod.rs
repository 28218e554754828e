//! What expressions cost, in upstream's units: estimated before they run, and metered while they do.

mod estimate;
mod prices;

pub(crate) use prices::{LIST, MAP, price_of_call};

use crate::error::{EvalError, Outcome};

/// The most that one evaluation may cost.
pub const MAX_COST: u64 = 1_000_000;

/// Upstream's prices leave out much real work, such as the length of what `replace` builds or the depth of what `==`
/// compares. So bytes allocated and steps taken are counted too, and this many are allowed for each unit of cost.
const WORK_PER_COST: u64 = 64;

/// The cost that several evaluations may have together.
#[derive(Debug)]
pub struct Budget {
    left: u64,
}

/// Ten million: what all the rules over one object, or all the validations of one policy, may cost.
impl Default for Budget {
    fn default() -> Self {
        Self::new(10 * MAX_COST)
    }
}

impl Budget {
    /// A budget of `cost` units.
    pub fn new(cost: u64) -> Self {
        Self { left: cost }
    }

    /// What has not been spent.
    pub fn left(&self) -> u64 {
        self.left
    }

    pub(crate) fn pay(&mut self, meter: &Meter) -> Outcome<()> {
        let left = self.left.checked_sub(meter.cost.max(meter.work / WORK_PER_COST).clamp(1, MAX_COST));
        self.left = left.unwrap_or(0);
        left.map(drop).ok_or(EvalError::OutOfBudget)
    }
}

/// What one evaluation has used.
pub(crate) struct Meter {
    cost: u64,
    work: u64,
    max_work: u64,
}

impl Default for Meter {
    fn default() -> Self {
        Self { cost: 0, work: 0, max_work: MAX_COST * WORK_PER_COST }
    }
}

impl Meter {
    /// A meter that stops early if `patience` runs out.
    pub(crate) fn within(patience: Option<u64>) -> Self {
        let usual = Self::default();
        Self { max_work: patience.map_or(usual.max_work, |patience| patience.min(usual.max_work)), ..usual }
    }

    pub(crate) fn work_done(&self) -> u64 {
        self.work
    }

    pub(crate) fn charge(&mut self, cost: u64) -> Outcome<()> {
        self.cost = self.cost.saturating_add(cost);
        if self.cost > MAX_COST { Err(EvalError::TooCostly) } else { Ok(()) }
    }

    /// Counts bytes that are about to be allocated, or steps that are about to be taken.
    pub(crate) fn work(&mut self, amount: usize) -> Outcome<()> {
        self.work = self.work.saturating_add(amount as u64);
        if self.work > self.max_work { Err(EvalError::TooCostly) } else { Ok(()) }
    }

    /// Counts a quick pass over `bytes` that allocates nothing.
    pub(crate) fn scan(&mut self, bytes: usize) -> Outcome<()> {
        self.work(1 + bytes / 8)
    }

    /// Counts room for `count` values.
    pub(crate) fn values(&mut self, count: usize) -> Outcome<()> {
        self.work(count.saturating_mul(size_of::<crate::Value<'_>>()))
    }
}
