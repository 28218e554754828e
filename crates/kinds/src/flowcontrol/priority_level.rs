//! PriorityLevelConfiguration, with its `status`.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::flowcontrol::v1::{
    LimitResponse, LimitedPriorityLevelConfiguration, PriorityLevelConfiguration, PriorityLevelConfigurationSpec,
    PriorityLevelConfigurationStatus, QueuingConfiguration,
};

use super::{CATCH_ALL, EXEMPT};
use crate::columns::{Column, age};
use crate::facets::StatusRules;
use crate::rules::Rules;
use crate::{Context, Problems, Refusal};

const MAX_QUEUES: i64 = 10_000_000;
/// A flow's hand of queues is dealt from this many bits of its hash.
const HASH_BITS: f64 = 60.0;

impl Rules for PriorityLevelConfiguration {
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Type", "Whether its requests are limited."),
        Column::text("NominalConcurrencyShares", "Its share of the requests that run at once."),
        Column::text("Queues", "How many queues it has."),
        Column::text("HandSize", "How many of those each flow can use."),
        Column::text("QueueLengthLimit", "How many requests can wait in each queue."),
        Column::AGE,
    ];

    fn apply_defaults(&mut self) {
        if let Some(exempt) = &mut self.spec.exempt {
            exempt.nominal_concurrency_shares.get_or_insert(0);
            exempt.lendable_percent.get_or_insert(0);
        }
        let Some(limited) = &mut self.spec.limited else { return };
        limited.nominal_concurrency_shares.get_or_insert(30);
        limited.lendable_percent.get_or_insert(0);
        if let Some(QueuingConfiguration { queues, hand_size, queue_length_limit }) =
            limited.limit_response.queuing.as_deref_mut()
        {
            let numbers = [(queues, 64), (hand_size, 8), (queue_length_limit, 50)];
            numbers.into_iter().filter(|(number, _)| **number == 0).for_each(|(number, usual)| *number = usual);
        }
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        (self.status, self.metadata.generation) = (PriorityLevelConfigurationStatus::default(), 1);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        let (name, spec, at) = (self.metadata.name.as_str(), &self.spec, problems.at("spec"));
        if (name == EXEMPT) != (spec.type_ == "Exempt") {
            at.at("type").invalid(&spec.type_, "the level named exempt, and no other, must be Exempt");
        }
        validate_spec(spec, &at);
        let departs = match name {
            EXEMPT => spec.type_ != "Exempt" || spec.limited.is_some(),
            CATCH_ALL => *spec != catch_all(),
            _ => false,
        };
        if departs {
            at.invalid(name, "the spec of this level is fixed");
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let limited = self.spec.limited.as_deref();
        let queuing = limited.and_then(|limited| limited.limit_response.queuing.as_deref());
        let number = |number: Option<i32>| number.map_or_else(|| "<none>".into(), Value::from);
        vec![
            self.metadata.name.as_str().into(),
            self.spec.type_.as_str().into(),
            number(limited.and_then(|limited| limited.nominal_concurrency_shares)),
            number(queuing.map(|queuing| queuing.queues)),
            number(queuing.map(|queuing| queuing.hand_size)),
            number(queuing.map(|queuing| queuing.queue_length_limit)),
            age(&self.metadata, now),
        ]
    }
}

impl StatusRules for PriorityLevelConfiguration {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
        super::keep_metadata(&mut self.metadata, &old.metadata);
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        super::validate_condition_types(self.status.conditions.iter().map(|it| it.type_.as_str()), problems);
    }
}

fn catch_all() -> PriorityLevelConfigurationSpec {
    let limited = LimitedPriorityLevelConfiguration {
        nominal_concurrency_shares: Some(5),
        limit_response: LimitResponse { type_: "Reject".into(), queuing: None },
        lendable_percent: Some(0),
        borrowing_limit_percent: None,
    };
    PriorityLevelConfigurationSpec { type_: "Limited".into(), limited: Some(Box::new(limited)), exempt: None }
}

fn validate_spec(spec: &PriorityLevelConfigurationSpec, at: &Problems) {
    match spec.type_.as_str() {
        "Exempt" => {
            at.none_set(&[("limited", spec.limited.is_some())], "the type is Exempt");
            if let Some(exempt) = &spec.exempt {
                validate_shares(exempt.nominal_concurrency_shares, exempt.lendable_percent, &at.at("exempt"));
            }
        }
        "Limited" => {
            at.none_set(&[("exempt", spec.exempt.is_some())], "the type is Limited");
            let at = at.at("limited");
            let Some(limited) = &spec.limited else { return at.required("the type is Limited") };
            validate_shares(limited.nominal_concurrency_shares, limited.lendable_percent, &at);
            at.at("borrowingLimitPercent").non_negative(limited.borrowing_limit_percent.unwrap_or(0));
            validate_response(&limited.limit_response, &at.at("limitResponse"));
        }
        other => at.at("type").unsupported(other, &["Exempt", "Limited"]),
    }
}

fn validate_shares(shares: Option<i32>, lendable_percent: Option<i32>, at: &Problems) {
    at.at("nominalConcurrencyShares").non_negative(shares.unwrap_or(0));
    at.at("lendablePercent").within(lendable_percent.unwrap_or(0), 0..=100);
}

fn validate_response(response: &LimitResponse, at: &Problems) {
    match (response.type_.as_str(), &response.queuing) {
        ("Queue", Some(queuing)) => validate_queuing(queuing, &at.at("queuing")),
        ("Queue", None) => at.at("queuing").required("the type is Queue"),
        ("Reject", Some(_)) => at.at("queuing").forbidden("the type is Reject"),
        (other, _) => at.at("type").one_of(other, &["Queue", "Reject"]),
    }
}

fn validate_queuing(queuing: &QueuingConfiguration, at: &Problems) {
    at.at("queueLengthLimit").within(queuing.queue_length_limit, 1..=i32::MAX.into());
    at.at("queues").within(queuing.queues, 1..=MAX_QUEUES);
    if !(1..=queuing.queues).contains(&queuing.hand_size) {
        at.at("handSize").invalid(queuing.hand_size, "must be from 1 to the number of queues");
    } else if f64::from(queuing.queues).log2() * f64::from(queuing.hand_size) > HASH_BITS {
        at.at("handSize").invalid(queuing.hand_size, format_args!("dealing it would take over {HASH_BITS} bits"));
    }
}
