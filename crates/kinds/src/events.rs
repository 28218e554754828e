//! The `events.k8s.io` group: the core group's Events under other field names and stricter rules.

use setpoint_api::core::v1 as core;
use setpoint_api::events::v1::{Event, EventSeries};
use setpoint_api::table::Resource;
use setpoint_api::{Kind, names};

use crate::core::event::validate_report;
use crate::facets::{Conversion, Facet};
use crate::rules::Rules;
use crate::{Context, Problems, Refusal, metadata};

/// The stored Event as this group shows it. As in Kubernetes, problems are reported under the stored field names.
pub(crate) struct EventView;

impl Facet for EventView {
    type Stored = core::Event;
    type Shown = Event;
    const RESOURCE: &'static Resource = Event::RESOURCE;
    const SUBRESOURCE: &'static str = "";
    const AS_STORED: Option<Conversion<Event, core::Event>> = Some(as_stored);

    fn show(stored: core::Event) -> Event {
        let series =
            |of: Box<core::EventSeries>| EventSeries { count: of.count, last_observed_time: of.last_observed_time };
        Event {
            type_meta: stored.type_meta,
            metadata: stored.metadata,
            event_time: stored.event_time,
            series: stored.series.map(series).map(Box::new),
            reporting_controller: stored.reporting_component,
            reporting_instance: stored.reporting_instance,
            action: stored.action,
            reason: stored.reason,
            regarding: stored.involved_object,
            related: stored.related,
            note: stored.message,
            type_: stored.type_,
            deprecated_source: stored.source,
            deprecated_first_timestamp: stored.first_timestamp,
            deprecated_last_timestamp: stored.last_timestamp,
            deprecated_count: stored.count,
        }
    }

    fn accept(sent: Event, _: Option<&core::Event>, _: &Context) -> Result<core::Event, Refusal> {
        Ok(as_stored(sent))
    }

    fn validate(new: &core::Event, old: Option<&core::Event>, _: &Context, problems: &Problems) {
        validate_report(new, "reportingController", problems);
        metadata::validate_finalizer_domains(&new.metadata, &problems.at("metadata"));
        if let Some(series) = new.series.as_deref().filter(|_| old.is_none_or(|old| old.series != new.series)) {
            if series.count < 2 {
                problems.at("series.count").invalid(series.count, "a series has at least 2 occurrences");
            }
            if series.last_observed_time.is_unset() {
                problems.at("series.lastObservedTime").required("");
            }
        }
        match old {
            None => validate_create(new, problems),
            Some(old) => validate_update(new, old, problems),
        }
    }

    fn stored_field(field: &str) -> Option<&str> {
        match (field, field.strip_prefix("regarding.")) {
            ("reason" | "type", _) => Some(field),
            ("reportingController", _) => Some("reportingComponent"),
            (_, part) => {
                let part = part?;
                let mut stored = core::Event::FIELDS.iter().map(|(name, _)| *name);
                stored.find(|name| name.strip_prefix("involvedObject.") == Some(part))
            }
        }
    }
}

fn as_stored(sent: Event) -> core::Event {
    let series =
        |of: Box<EventSeries>| core::EventSeries { count: of.count, last_observed_time: of.last_observed_time };
    core::Event {
        type_meta: sent.type_meta,
        metadata: sent.metadata,
        event_time: sent.event_time,
        series: sent.series.map(series).map(Box::new),
        reporting_component: sent.reporting_controller,
        reporting_instance: sent.reporting_instance,
        action: sent.action,
        reason: sent.reason,
        involved_object: sent.regarding,
        related: sent.related,
        message: sent.note,
        type_: sent.type_,
        source: sent.deprecated_source,
        first_timestamp: sent.deprecated_first_timestamp,
        last_timestamp: sent.deprecated_last_timestamp,
        count: sent.deprecated_count,
    }
}

fn validate_create(event: &core::Event, problems: &Problems) {
    metadata::validate_name(&event.metadata, names::dns_subdomain, &problems.at("metadata"));
    if event.event_time.is_unset() {
        problems.at("eventTime").required("");
    }
    if !matches!(event.type_.as_str(), "Normal" | "Warning") {
        problems.at("type").invalid(&event.type_, "must be Normal or Warning");
    }
    let blank = core::Event::default();
    let refuse = |field, is_set: bool, value: &dyn std::fmt::Debug| {
        if is_set {
            problems.at(field).invalid(value, "is deprecated, and must be left out of a new Event");
        }
    };
    refuse("firstTimestamp", !event.first_timestamp.is_unset(), &event.first_timestamp);
    refuse("lastTimestamp", !event.last_timestamp.is_unset(), &event.last_timestamp);
    refuse("count", event.count != blank.count, &event.count);
    refuse("source", event.source != blank.source, &event.source);
}

/// What has happened cannot change; it can only happen again, which `series` counts.
fn validate_update(new: &core::Event, old: &core::Event, problems: &Problems) {
    problems.at("involvedObject").immutable(&new.involved_object, &old.involved_object);
    problems.at("related").immutable(&new.related, &old.related);
    problems.at("type").immutable(&new.type_, &old.type_);
    problems.at("action").immutable(&new.action, &old.action);
    problems.at("reason").immutable(&new.reason, &old.reason);
    problems.at("message").immutable(&new.message, &old.message);
    problems.at("eventTime").immutable(&new.event_time, &old.event_time);
    problems.at("firstTimestamp").immutable(&new.first_timestamp, &old.first_timestamp);
    problems.at("lastTimestamp").immutable(&new.last_timestamp, &old.last_timestamp);
    problems.at("count").immutable(&new.count, &old.count);
    problems.at("source").immutable(&new.source, &old.source);
    problems.at("reportingController").immutable(&new.reporting_component, &old.reporting_component);
    problems.at("reportingInstance").immutable(&new.reporting_instance, &old.reporting_instance);
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{create, merge, update};

    const TIME: &str = "2030-01-01T00:00:00.000001Z";

    fn sold(change: Value) -> Value {
        let mut event = json!({"eventTime": TIME, "reportingController": "shop", "reportingInstance": "shop-0",
            "action": "Sell", "reason": "Sold", "type": "Normal", "note": "One.", "regarding": {"name": "web"}});
        merge(&mut event, change);
        event
    }

    #[test]
    fn it_is_stored_as_a_core_event_and_shown_again() {
        let stored = create::<EventView>(sold(json!({}))).stored();
        assert_eq!((&*stored.type_meta.api_version, &*stored.message), ("v1", "One."));
        assert_eq!((&*stored.involved_object.name, &*stored.reporting_component), ("web", "shop"));
        assert_eq!(update::<EventView>(&stored, json!({})).stored(), stored);
    }

    #[test]
    fn a_new_one_is_held_to_the_stricter_rules() {
        for (change, expected) in [
            (json!({"metadata": {"name": "A:b"}}), "metadata.name Invalid"),
            (json!({"eventTime": null}), "eventTime Required"),
            (json!({"type": "Odd"}), "type Invalid"),
            (json!({"deprecatedCount": 1}), "count Invalid"),
            (json!({"series": {"count": 1}}), "series.count Invalid, series.lastObservedTime Required"),
        ] {
            assert_eq!(create::<EventView>(sold(change)).problems(), expected);
        }
    }

    #[test]
    fn only_the_series_can_change() {
        let stored = create::<EventView>(sold(json!({}))).stored();
        let again = json!({"series": {"count": 2, "lastObservedTime": TIME}});
        assert_eq!(update::<EventView>(&stored, again).problems(), "");
        assert_eq!(update::<EventView>(&stored, json!({"note": "Two."})).problems(), "message Invalid");
    }

    #[test]
    fn selectors_use_this_groups_names() {
        let fields = ["regarding.uid", "type", "regarding.odd", "involvedObject.uid", "source"];
        assert_eq!(fields.map(EventView::stored_field), [Some("involvedObject.uid"), Some("type"), None, None, None]);
    }
}
