//! A request's status has two writers: an approver decides, and a signer delivers.

use std::collections::{HashMap, HashSet};

use setpoint_api::Time;
use setpoint_api::certificates::v1::{
    CertificateSigningRequest as Request, CertificateSigningRequestCondition as Condition,
    CertificateSigningRequestStatus as Status,
};

use super::encoding;
use crate::facets::{Facet, StatusRules};
use crate::{Context, Problems, Refusal};

const APPROVED: &str = "Approved";
const DENIED: &str = "Denied";
const FAILED: &str = "Failed";

/// The `approval` subresource.
pub(crate) struct Approval;

impl Facet for Approval {
    type Stored = Request;
    type Shown = Request;
    const SUBRESOURCE: &'static str = "approval";

    fn show(stored: Request) -> Request {
        stored
    }

    fn accept(mut sent: Request, old: Option<&Request>, context: &Context) -> Result<Request, Refusal> {
        let old = old.ok_or(Refusal::Missing)?;
        sent.spec.clone_from(&old.spec);
        sent.status.certificate.clone_from(&old.status.certificate);
        fill_times(&mut sent.status, &old.status, context.now);
        Ok(sent)
    }

    fn validate(new: &Request, old: Option<&Request>, _: &Context, problems: &Problems) {
        if let Some(old) = old {
            validate_conditions(&new.status, &old.status, &problems.at("status.conditions"));
        }
    }
}

impl StatusRules for Request {
    fn prepare_status(&mut self, old: &Self, context: &Context) {
        self.spec.clone_from(&old.spec);
        // A signer's edits to the decision are ignored.
        for decided in [APPROVED, DENIED].into_iter().filter_map(|type_| find(&old.status, type_)) {
            if let Some(sent) = self.status.conditions.iter_mut().find(|it| it.type_ == decided.type_) {
                sent.clone_from(decided);
            }
        }
        fill_times(&mut self.status, &old.status, context.now);
    }

    fn validate_status(&self, old: &Self, _: &Context, problems: &Problems) {
        let (new, old, list) = (&self.status, &old.status, problems.at("status.conditions"));
        validate_conditions(new, old, &list);
        let count = |status: &Status, type_| status.conditions.iter().filter(|it| it.type_ == type_).count();
        for type_ in [APPROVED, DENIED].into_iter().filter(|type_| count(new, *type_) > count(old, *type_)) {
            list.forbidden(format_args!("{type_} can only be added through the approval subresource"));
        }
        if new.certificate == old.certificate {
            return;
        }
        let at = problems.at("status.certificate");
        if !old.certificate.0.is_empty() {
            at.forbidden("cannot be changed once it is issued");
        }
        if let (false, Err(why)) = (new.certificate.0.is_empty(), encoding::check_chain(&new.certificate.0)) {
            at.invalid(&new.certificate, why);
        }
    }
}

/// Such as `Pending` or `Approved,Issued`.
pub(super) fn summary(status: &Status) -> String {
    let decision = [DENIED, APPROVED].into_iter().find(|type_| find(status, type_).is_some()).unwrap_or("Pending");
    let failed = if find(status, FAILED).is_some() { ",Failed" } else { "" };
    let issued = if status.certificate.0.is_empty() { "" } else { ",Issued" };
    format!("{decision}{failed}{issued}")
}

fn find<'a>(status: &'a Status, type_: &str) -> Option<&'a Condition> {
    status.conditions.iter().find(|condition| condition.type_ == type_)
}

fn fill_times(status: &mut Status, old: &Status, now: Time) {
    let since: HashMap<_, _> =
        old.conditions.iter().map(|it| ((it.type_.as_str(), it.status.as_str()), it.last_transition_time)).collect();
    for condition in &mut status.conditions {
        if condition.last_update_time.is_unset() {
            condition.last_update_time = now;
        }
        if condition.last_transition_time.is_unset() {
            condition.last_transition_time = since.get(&(&condition.type_, &condition.status)).copied().unwrap_or(now);
        }
    }
}

fn validate_conditions(new: &Status, old: &Status, list: &Problems) {
    let mut seen = HashSet::new();
    for (condition, at) in list.each(&new.conditions) {
        let type_ = condition.type_.as_str();
        let is_final = [APPROVED, DENIED, FAILED].contains(&type_);
        at.at("type").present(type_);
        at.at("status")
            .required_choice(&condition.status, if is_final { &["True"] } else { &["False", "True", "Unknown"] });
        if !seen.insert(type_) {
            at.at("type").duplicate(type_);
        }
    }
    if seen.contains(APPROVED) && seen.contains(DENIED) {
        list.invalid([APPROVED, DENIED], "a request cannot be both");
    }
    for type_ in [APPROVED, DENIED, FAILED].into_iter().filter(|it| find(old, it).is_some() && !seen.contains(it)) {
        list.forbidden(format_args!("{type_} cannot be taken back"));
    }
}
