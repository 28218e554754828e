//! Event, as it is stored and as the core group shows it.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::core::v1::Event;
use setpoint_api::names::{self, NameRule};

use crate::columns::{Column, elapsed};
use crate::rules::{Rules, SelectableField};
use crate::{Context, Habits, Problems};

const MAX_WORD_BYTES: usize = 128;
const MAX_MESSAGE_BYTES: usize = 1024;

impl Rules for Event {
    // Recorders name an Event after its object, whose name may be of any form.
    const NAME: NameRule = names::path_segment;
    const BARE_FINALIZERS: bool = true;
    const HABITS: Habits = Habits { create_on_update: true, has_dependents: false, expires: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[
        Column::text("Last Seen", "How long ago it last happened."),
        Column::text("Type", "Normal or Warning."),
        Column::text("Reason", "What happened, in a word."),
        Column::text("Object", "What it happened to."),
        Column::text("Subobject", "The part of the object that it concerns.").wide(),
        Column::text("Source", "Who reported it.").wide(),
        Column::text("Message", "What happened, in full."),
        Column::text("First Seen", "How long ago it first happened.").wide(),
        Column::text("Count", "How often it has happened.").wide(),
        Column::NAME.wide(),
    ];
    const FIELDS: &'static [SelectableField<Self>] = &[
        ("involvedObject.apiVersion", |event| (&event.involved_object.api_version).into()),
        ("involvedObject.fieldPath", |event| (&event.involved_object.field_path).into()),
        ("involvedObject.kind", |event| (&event.involved_object.kind).into()),
        ("involvedObject.name", |event| (&event.involved_object.name).into()),
        ("involvedObject.namespace", |event| (&event.involved_object.namespace).into()),
        ("involvedObject.resourceVersion", |event| (&event.involved_object.resource_version).into()),
        ("involvedObject.uid", |event| (&event.involved_object.uid).into()),
        ("reason", |event| (&event.reason).into()),
        ("reportingComponent", |event| (&event.reporting_component).into()),
        ("source", |event| component(event).into()),
        ("type", |event| (&event.type_).into()),
    ];

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        validate_report(self, "reportingComponent", problems);
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let first = if self.first_timestamp.is_unset() { self.event_time.into() } else { self.first_timestamp };
        let (last, count) = match &self.series {
            Some(series) => (series.last_observed_time.into(), series.count),
            None => {
                let last = if self.last_timestamp.is_unset() { first } else { self.last_timestamp };
                (last, if self.count == 0 { 1 } else { self.count })
            }
        };
        let object = &self.involved_object;
        let instance = if self.source.host.is_empty() { &self.reporting_instance } else { &self.source.host };
        vec![
            elapsed(last, now).into(),
            self.type_.as_str().into(),
            self.reason.as_str().into(),
            qualified(&object.kind.to_lowercase(), "/", &object.name),
            object.field_path.as_str().into(),
            qualified(component(self), ", ", instance),
            self.message.trim().into(),
            elapsed(first, now).into(),
            count.into(),
            self.metadata.name.as_str().into(),
        ]
    }
}

fn component(event: &Event) -> &str {
    if event.source.component.is_empty() { &event.reporting_component } else { &event.source.component }
}

fn qualified(what: &str, separator: &str, which: &str) -> Value {
    if which.is_empty() { what.into() } else { format!("{what}{separator}{which}").into() }
}

/// The checks of both groups, which differ in their name for the `reporter_field`. Only an Event with an `eventTime`
/// is held to much, since older recorders set none.
pub(crate) fn validate_report(event: &Event, reporter_field: &str, problems: &Problems) {
    let is_modern = !event.event_time.is_unset();
    let (own, objects) = (event.metadata.namespace.as_str(), event.involved_object.namespace.as_str());
    let at = problems.at("involvedObject.namespace");
    if objects.is_empty() && own != "default" && !(is_modern && own == "kube-system") {
        at.invalid(objects, "an Event about a cluster-wide object belongs in the namespace default");
    } else if !objects.is_empty() && objects != own && !is_modern {
        at.invalid(objects, "must be the Event's own namespace");
    }
    if !is_modern {
        return;
    }

    problems.at(reporter_field).present(&event.reporting_component);
    problems.at(reporter_field).name(&event.reporting_component, names::qualified_name);
    let limit = |field, text: &str, bytes| {
        if text.len() > bytes {
            problems.at(field).invalid(text, format_args!("must be no more than {bytes} bytes"));
        }
    };
    for (field, word) in
        [("reportingInstance", &event.reporting_instance), ("action", &event.action), ("reason", &event.reason)]
    {
        problems.at(field).present(word);
        limit(field, word, MAX_WORD_BYTES);
    }
    limit("message", &event.message, MAX_MESSAGE_BYTES);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facets::Whole;
    use crate::testing::{create, now};

    #[test]
    fn it_lives_beside_its_object() {
        for (own, objects, expected) in [
            ("shop", "shop", ""),
            ("default", "", ""),
            ("shop", "", "involvedObject.namespace Invalid"),
            ("shop", "bank", "involvedObject.namespace Invalid"),
        ] {
            let sent = json!({"metadata": {"name": "A:b", "namespace": own}, "involvedObject": {"namespace": objects}});
            assert_eq!(create::<Whole<Event>>(sent).problems(), expected);
        }
    }

    #[test]
    fn an_event_time_calls_for_the_other_modern_fields() {
        let sent = json!({"eventTime": "2030-01-01T00:00:00.000000Z", "reportingComponent": "a",
            "reportingInstance": "x".repeat(129), "reason": "Sold", "message": "x".repeat(1025)});
        let expected = "action Required, message Invalid, reportingInstance Invalid";
        assert_eq!(create::<Whole<Event>>(sent).problems(), expected);
    }

    #[test]
    fn a_row_takes_what_it_can_from_either_style() {
        let older = json!({"involvedObject": {"kind": "Pod", "name": "web"}, "source": {"component": "kubelet"},
            "firstTimestamp": "2029-12-31T23:59:00Z", "message": " Gone.\n"});
        let row = json!(["60s", "", "", "pod/web", "", "kubelet", "Gone.", "60s", 1, "a"]);
        assert_eq!(json!(create::<Whole<Event>>(older).stored().cells(now())), row);

        let modern = json!({"eventTime": "2029-12-31T23:59:00.000000Z", "reportingComponent": "shop", "action": "Sell",
            "reportingInstance": "shop-0", "reason": "Sold", "involvedObject": {"kind": "Node"},
            "series": {"count": 3, "lastObservedTime": "2029-12-31T23:59:55.000000Z"}});
        let row = json!(["5s", "", "Sold", "node", "", "shop, shop-0", "", "60s", 3, "a"]);
        assert_eq!(json!(create::<Whole<Event>>(modern).stored().cells(now())), row);
    }
}
