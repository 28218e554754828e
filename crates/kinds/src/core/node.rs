use std::collections::{BTreeSet, HashSet};

use serde_json::Value;
use setpoint_api::core::v1::{Node, NodeSpec, NodeStatus, Taint};
use setpoint_api::{Map, Time, json, names};

use crate::columns::{Column, age, or_none};
use crate::facets::StatusRules;
use crate::rules::{Rules, SelectableField};
use crate::{Context, Problems, Refusal};

/// Two annotations that hold JSON. Nothing acts on them any more, but they must still be well formed.
const TAINTS_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/taints";
const AVOID_PODS_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/preferAvoidPods";

impl Rules for Node {
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Status", "Whether it is ready, and whether it takes new pods."),
        Column::text("Roles", "The roles that its labels give it."),
        Column::AGE,
        Column::text("Version", "The version of its agent."),
        Column::text("Internal-IP", "Its address inside the cluster.").wide(),
        Column::text("External-IP", "Its address outside the cluster.").wide(),
        Column::text("OS-Image", "Its operating system.").wide(),
        Column::text("Kernel-Version", "The version of its kernel.").wide(),
        Column::text("Container-Runtime", "What runs its containers.").wide(),
    ];
    const FIELDS: &'static [SelectableField<Self>] =
        &[("spec.unschedulable", |node| if node.spec.unschedulable { "true" } else { "false" }.into())];

    fn apply_defaults(&mut self) {
        let (spec, status) = (&mut self.spec, &mut self.status);
        // Where the two disagree, the client knows only the older field.
        if spec.pod_cidr.is_empty() {
            spec.pod_cidr = spec.pod_cidrs.first().cloned().unwrap_or_default();
        } else if spec.pod_cidrs.first() != Some(&spec.pod_cidr) {
            spec.pod_cidrs = vec![spec.pod_cidr.clone()];
        }
        if status.allocatable.is_empty() {
            status.allocatable.clone_from(&status.capacity);
        }
        for amount in status.capacity.values_mut().chain(status.allocatable.values_mut()) {
            *amount = amount.rounded_to_millis();
        }
    }

    /// Keeps the status, since a node registers with one.
    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        drop_dynamic_configuration(self);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        drop_dynamic_configuration(self);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        validate_annotations(&self.metadata.annotations, &problems.at("metadata.annotations"));
        // Kubernetes reports taints under this path, though they are in the spec.
        validate_taints(&self.spec.taints, &problems.at("metadata.taints"));
        validate_pod_ranges(&self.spec.pod_cidrs, &problems.at("spec.podCIDRs"));
        validate_amounts(&self.status, problems);
        if let Some(bytes @ ..=0) = self.status.node_info.swap.as_ref().and_then(|swap| swap.capacity) {
            // Kubernetes' path for `status.nodeInfo.swap`.
            problems.at("metadata.nodeSwapStatus.capacity").invalid(bytes, "must be at least 1");
        }
        if !self.spec.external_id.is_empty() {
            problems.at("spec.externalID").warn("deprecated; nothing reads it");
        }
        if let Some(old) = old {
            validate_spec_update(&self.spec, &old.spec, &problems.at("spec"));
            validate_addresses(&self.status, problems);
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let (status, info) = (&self.status, &self.status.node_info);
        let readiness = match status.conditions.iter().rfind(|condition| condition.type_ == "Ready") {
            Some(ready) if ready.status == "True" => "Ready",
            Some(_) => "NotReady",
            None => "Unknown",
        };
        let cordon = if self.spec.unschedulable { ",SchedulingDisabled" } else { "" };
        let address = |type_| match status.addresses.iter().find(|address| address.type_ == type_) {
            Some(found) => found.address.as_str().into(),
            None => or_none(""),
        };
        let or_unknown = |text: &str| if text.is_empty() { "<unknown>" } else { text }.into();
        vec![
            self.metadata.name.as_str().into(),
            format!("{readiness}{cordon}").into(),
            or_none(&roles(&self.metadata.labels)),
            age(&self.metadata, now),
            info.kubelet_version.as_str().into(),
            address("InternalIP"),
            address("ExternalIP"),
            or_unknown(&info.os_image),
            or_unknown(&info.kernel_version),
            or_unknown(&info.container_runtime_version),
        ]
    }
}

impl StatusRules for Node {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
        drop_dynamic_configuration(self);
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        validate_annotations(&self.metadata.annotations, &problems.at("metadata.annotations"));
        validate_amounts(&self.status, problems);
        validate_addresses(&self.status, problems);
    }
}

/// Kubernetes removed the feature in 1.24, and left its fields.
fn drop_dynamic_configuration(node: &mut Node) {
    node.spec.config_source = None;
    node.status.config = None;
}

fn roles(labels: &Map<String>) -> String {
    let named = labels.keys().filter_map(|key| key.strip_prefix("node-role.kubernetes.io/"));
    let roles = named.chain(labels.get("kubernetes.io/role").map(String::as_str)).filter(|role| !role.is_empty());
    Vec::from_iter(BTreeSet::from_iter(roles)).join(",")
}

fn validate_taints(taints: &[Taint], at: &Problems) {
    let mut seen = HashSet::new();
    for (taint, at) in at.each(taints) {
        at.at("key").name(&taint.key, names::qualified_name);
        at.at("value").name(&taint.value, names::label_value);
        at.at("effect").taint_effect(&taint.effect);
        if !seen.insert((&taint.key, &taint.effect)) {
            at.duplicate(format!("{}:{}", taint.key, taint.effect));
        }
    }
}

fn validate_annotations(annotations: &Map<String>, at: &Problems) {
    let text_of = |key| annotations.get(key).filter(|text| !text.is_empty());
    if let Some(text) = text_of(TAINTS_ANNOTATION) {
        match json::from_slice::<Vec<Taint>>(text.as_bytes()) {
            Ok(taints) => validate_taints(&taints, &at.at(TAINTS_ANNOTATION)),
            Err(why) => at.at(TAINTS_ANNOTATION).invalid(text, why),
        }
    }
    if let Some(text) = text_of(AVOID_PODS_ANNOTATION) {
        match serde_json::from_str::<Option<Map<Value>>>(text).map(|mut found| found.take()?.remove("preferAvoidPods"))
        {
            Ok(None | Some(Value::Null)) => {}
            Ok(Some(Value::Array(entries))) => validate_avoided_pods(&entries, &at.at(AVOID_PODS_ANNOTATION)),
            _ => at.at("AvoidPods").invalid(text, "must be a JSON object whose preferAvoidPods is a list"),
        }
    }
}

fn validate_avoided_pods(entries: &[Value], at: &Problems) {
    for (entry, at) in at.each(entries) {
        match entry.pointer("/podSignature/podController").filter(|owner| !owner.is_null()) {
            None => at.at("PodSignature").required("name the pods' controller"),
            Some(owner) if owner.get("controller") == Some(&Value::Bool(true)) => {}
            Some(_) => at.at("PodSignature.PodController.Controller").invalid(false, "must be true"),
        }
    }
}

fn validate_pod_ranges(texts: &[String], at: &Problems) {
    let mut families = HashSet::new();
    for (text, at) in at.each(texts) {
        families.extend(at.cidr(text).map(|range| range.addr().is_ipv4()));
        at.warn_of_odd_cidr(text);
    }
    if texts.len() > 1 && families.len() != texts.len() {
        at.invalid(texts, "must have at most one range of each IP family");
    }
}

fn validate_amounts(status: &NodeStatus, problems: &Problems) {
    for (field, amounts) in [("status.capacity", &status.capacity), ("status.allocatable", &status.allocatable)] {
        amounts.iter().for_each(|(name, amount)| problems.at(field).at(name).resource_amount(name, amount));
    }
}

fn validate_addresses(status: &NodeStatus, problems: &Problems) {
    let mut seen = HashSet::new();
    for (address, at) in problems.at("status.addresses").each(&status.addresses) {
        if !seen.insert((&address.type_, &address.address)) {
            at.duplicate(address);
        }
    }
}

fn validate_spec_update(spec: &NodeSpec, old: &NodeSpec, at: &Problems) {
    if !old.pod_cidrs.is_empty() && spec.pod_cidrs != old.pod_cidrs {
        at.at("podCIDRs").forbidden("cannot change once it is set");
    }
    if !old.provider_id.is_empty() && spec.provider_id != old.provider_id {
        at.at("providerID").forbidden("cannot change once it is set");
    }
    if spec.external_id != old.external_id {
        at.at("externalID").forbidden("cannot change");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facets::{StatusOf, Whole};
    use crate::testing::{create, now, update};

    #[test]
    fn the_two_pod_range_fields_agree() {
        let (v4, v6) = ("10.1.0.0/24", "fd00::/64");
        for (spec, expected) in [
            (json!({"podCIDR": v4}), vec![v4]),
            (json!({"podCIDRs": [v4, v6]}), vec![v4, v6]),
            (json!({"podCIDR": v4, "podCIDRs": [v6]}), vec![v4]),
        ] {
            let stored = create::<Whole<Node>>(json!({"spec": spec})).stored().spec;
            assert_eq!(stored.pod_cidr, v4);
            assert_eq!(stored.pod_cidrs, expected);
        }
    }

    #[test]
    fn each_fault_is_named_by_its_field() {
        let taint = json!({"key": "a", "effect": "NoSchedule"});
        let annotated = |key: &str, text| json!({"metadata": {"annotations": {key: text}}});
        for (sent, expected) in [
            (json!({"spec": {"taints": [taint, taint]}}), "metadata.taints[1] Duplicate"),
            (json!({"spec": {"taints": [{"key": "a"}]}}), "metadata.taints[0].effect Required"),
            (json!({"spec": {"podCIDR": "10.1.0.0"}}), "spec.podCIDRs[0] Invalid"),
            (json!({"spec": {"podCIDRs": ["10.1.0.0/24", "10.2.0.0/24"]}}), "spec.podCIDRs Invalid"),
            (json!({"status": {"allocatable": {"pods": "1.5"}}}), "status.allocatable.pods Invalid"),
            (annotated(TAINTS_ANNOTATION, "{"), "metadata.annotations.scheduler.alpha.kubernetes.io/taints Invalid"),
            (annotated(AVOID_PODS_ANNOTATION, "[]"), "metadata.annotations.AvoidPods Invalid"),
        ] {
            assert_eq!(create::<Whole<Node>>(sent).problems(), expected);
        }
    }

    #[test]
    fn its_identity_is_set_once() {
        let identity = |range, id| json!({"spec": {"podCIDR": range, "providerID": id}});
        let blank = create::<Whole<Node>>(json!({})).stored();
        let stored = update::<Whole<Node>>(&blank, identity("10.1.0.0/24", "a")).stored();
        let problems = update::<Whole<Node>>(&stored, identity("10.2.0.0/24", "b")).problems();
        assert_eq!(problems, "spec.podCIDRs Forbidden, spec.providerID Forbidden");
    }

    #[test]
    fn the_spec_and_the_status_are_written_apart() {
        let blank =
            create::<Whole<Node>>(json!({"metadata": {"labels": {"node-role.kubernetes.io/edge": ""}}})).stored();
        let both = json!({"spec": {"unschedulable": true},
            "status": {"capacity": {"cpu": "2"}, "conditions": [{"type": "Ready", "status": "True"}]}});
        let cordoned = update::<Whole<Node>>(&blank, both.clone()).stored();
        assert_eq!(json!(cordoned.cells(now())[1..3]), json!(["Unknown,SchedulingDisabled", "edge"]));
        let ready = update::<StatusOf<Node>>(&blank, both).stored();
        assert_eq!(ready.cells(now())[1], "Ready");
        assert_eq!(ready.status.allocatable["cpu"].units(), 2);
    }

    #[test]
    fn a_heartbeat_may_report_no_swap() {
        let no_swap = json!({"status": {"nodeInfo": {"swap": {"capacity": 0}}}});
        assert_eq!(create::<Whole<Node>>(no_swap.clone()).problems(), "metadata.nodeSwapStatus.capacity Invalid");
        assert_eq!(update::<StatusOf<Node>>(&create::<Whole<Node>>(json!({})).stored(), no_swap).problems(), "");
    }
}
