//! IPAddress, and ServiceCIDR with its `status`.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::ip::parse_cidr;
use setpoint_api::names::{self, NameRule};
use setpoint_api::networking::v1::{IPAddress, ParentReference, ServiceCIDR};

use crate::columns::{Column, age};
use crate::facets::StatusRules;
use crate::formats::canonical_ip;
use crate::rules::Rules;
use crate::{Context, Problems, metadata};

impl Rules for IPAddress {
    const NAME: NameRule = canonical_ip;
    // As in Kubernetes, each row also has an age that no column names.
    const COLUMNS: &'static [Column] = &[Column::NAME, Column::text("ParentRef", "The object that holds the address.")];

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let at = problems.at("spec.parentRef");
        if let Some(old) = old {
            at.immutable(&self.spec.parent_ref, &old.spec.parent_ref);
        }
        let Some(parent) = &self.spec.parent_ref else { return at.required("an address needs a holder") };
        at.at("group").optional_name(&parent.group, names::dns_subdomain);
        at.at("resource").required_name(&parent.resource, names::path_segment);
        at.at("namespace").name(&parent.namespace, names::path_segment);
        at.at("name").required_name(&parent.name, names::path_segment);
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let parent = self.spec.parent_ref.as_deref().map_or_else(|| "<none>".into(), parent_path);
        vec![self.metadata.name.as_str().into(), parent.into(), age(&self.metadata, now)]
    }
}

fn parent_path(ParentReference { group, resource, namespace, name }: &ParentReference) -> String {
    let resource = if group.is_empty() { resource.clone() } else { format!("{resource}.{group}") }.to_lowercase();
    if namespace.is_empty() { format!("{resource}/{name}") } else { format!("{resource}/{namespace}/{name}") }
}

impl Rules for ServiceCIDR {
    const RECHECKS_NAME: bool = false;
    const COLUMNS: &'static [Column] = &[Column::NAME, Column::text("CIDRs", "Its address ranges."), Column::AGE];

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let (ranges, list) = (&self.spec.cidrs, problems.at("spec.cidrs"));
        let Some(before) = old.map(|old| &old.spec.cidrs) else { return validate_ranges(ranges, &list) };
        // The only change allowed is to add the other family.
        if (before.len(), ranges.len()) == (1, 2) {
            validate_ranges(ranges, &list);
        } else if before.len() != ranges.len() {
            return list.immutable(ranges, before);
        }
        list.each(ranges).zip(before).for_each(|((range, at), before)| at.immutable(range, before));
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        vec![self.metadata.name.as_str().into(), self.spec.cidrs.join(",").into(), age(&self.metadata, now)]
    }
}

impl StatusRules for ServiceCIDR {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
        metadata::keep_for_status(&mut self.metadata, &old.metadata);
    }

    /// Kubernetes takes any conditions here.
    fn validate_status(&self, _: &Self, _: &Context, _: &Problems) {}
}

fn validate_ranges(ranges: &[String], list: &Problems) {
    let is_ipv4 = |range: &str| parse_cidr(range).map(|range| range.addr().is_ipv4());
    match ranges {
        [] => list.required("give a range, or one for each IP family"),
        [_] => {}
        [first, second] if is_ipv4(first).zip(is_ipv4(second)).is_none_or(|(first, second)| first != second) => {}
        [_, _] => list.invalid(ranges, "must have at most one range for each IP family"),
        _ => return list.invalid(ranges, "must have at most two ranges"),
    }
    for (text, at) in list.each(ranges) {
        if let Some(standard) = at.cidr(text).map(|range| range.trunc().to_string()).filter(|it| it != text) {
            at.invalid(text, format_args!("must be written as {standard}"));
        }
    }
}
