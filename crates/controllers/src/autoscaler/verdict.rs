//! What one evaluation tells users: a status and Events.

use setpoint_api::MicroTime;
use setpoint_api::autoscaling::v2::{
    HorizontalPodAutoscaler as Scaler, HorizontalPodAutoscalerCondition as Condition,
    HorizontalPodAutoscalerStatus as Status,
};
use setpoint_reconcile::Note;

pub(super) const ABLE: &str = "AbleToScale";
pub(super) const ACTIVE: &str = "ScalingActive";
pub(super) const LIMITED: &str = "ScalingLimited";

pub(super) struct Verdict<'a> {
    pub(super) scaler: &'a Scaler,
    pub(super) now: MicroTime,
    /// Starts as the last one, so what an evaluation does not get to stays as it was.
    pub(super) status: Status,
    earlier: Vec<Condition>,
    notes: Vec<Note>,
}

impl<'a> Verdict<'a> {
    pub(super) fn new(scaler: &'a Scaler, status: Status, now: MicroTime) -> Self {
        Self { scaler, now, earlier: status.conditions.clone(), status, notes: Vec::new() }
    }

    /// Sets a condition. Its transition time moves only if it ends the evaluation with another status than it began.
    pub(super) fn set(&mut self, type_: &str, holds: bool, reason: &str, message: impl Into<String>) {
        let status = if holds { "True" } else { "False" };
        let same = self.earlier.iter().find(|earlier| earlier.type_ == type_ && earlier.status == status);
        let condition = Condition {
            type_: type_.into(),
            status: status.into(),
            last_transition_time: same.map_or(self.now.into(), |same| same.last_transition_time),
            reason: reason.into(),
            message: message.into(),
        };
        match self.status.conditions.iter_mut().find(|old| old.type_ == type_) {
            Some(old) => *old = condition,
            None => self.status.conditions.push(condition),
        }
    }

    pub(super) fn inform(&mut self, reason: &'static str, message: String) {
        self.notes.push(Note::normal(self.scaler, reason, message));
    }

    pub(super) fn warn(&mut self, reason: &'static str, message: impl Into<String>) {
        self.notes.push(Note::warning(self.scaler, reason, message));
    }

    pub(super) fn finish(self) -> (Status, Vec<Note>) {
        (self.status, self.notes)
    }
}
