//! StatefulSet, with its `status` and `scale`.

use std::collections::BTreeSet;

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::apps::v1::{StatefulSet, StatefulSetSpec, StatefulSetStatus, StatefulSetUpdateStrategy};
use setpoint_api::autoscaling::v1::ScaleStatus;
use setpoint_api::core::v1::{PersistentVolumeClaimVolumeSource, PodTemplateSpec, Volume, VolumeSource};
use setpoint_api::meta::v1::TypeMeta;
use setpoint_api::names::{self, NameRule};

use super::{ON_DELETE, ROLLING_UPDATE, workload};
use crate::columns::{Column, age};
use crate::core::pod::{self, fill};
use crate::core::volume::claim_spec;
use crate::facets::{ScaleRules, StatusRules};
use crate::rules::Rules;
use crate::{Context, Problems, Refusal};

const ORDERED: &str = "OrderedReady";
const RETAIN: &str = "Retain";

impl Rules for StatefulSet {
    // Its pods' host names start with it.
    const NAME: NameRule = names::dns_label;
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Ready", "How many pods are ready, of those wanted."),
        Column::AGE,
        workload::CONTAINERS,
        workload::IMAGES,
    ];

    fn apply_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.replicas.get_or_insert(1);
        spec.revision_history_limit.get_or_insert(10);
        fill(&mut spec.pod_management_policy, ORDERED);
        let strategy = &mut spec.update_strategy;
        if strategy.type_.is_empty() {
            strategy.type_ = ROLLING_UPDATE.into();
            strategy.rolling_update.get_or_insert_default();
        }
        if let Some(rolling) = &mut strategy.rolling_update {
            rolling.partition.get_or_insert(0);
        }
        let retention = spec.persistent_volume_claim_retention_policy.get_or_insert_default();
        fill(&mut retention.when_deleted, RETAIN);
        fill(&mut retention.when_scaled, RETAIN);
        pod::default_template(&mut spec.template);
        for claim in &mut spec.volume_claim_templates {
            claim.type_meta = TypeMeta::new("v1", "PersistentVolumeClaim");
            claim.apply_defaults();
        }
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.status = StatefulSetStatus::default();
        self.metadata.generation = 1;
        drop_disabled(&mut self.spec);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        drop_disabled(&mut self.spec);
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, context: &Context, problems: &Problems) {
        let (spec, at) = (&self.spec, problems.at("spec"));
        at.at("replicas").non_negative(self.replicas());
        at.at("minReadySeconds").non_negative(spec.min_ready_seconds);
        at.at("ordinals.start").non_negative(spec.ordinals.as_ref().map_or(0, |ordinals| ordinals.start));
        if ![ORDERED, "Parallel"].contains(&spec.pod_management_policy.as_str()) {
            at.at("podManagementPolicy").invalid(&spec.pod_management_policy, "must be OrderedReady or Parallel");
        }
        validate_strategy(&spec.update_strategy, &at.at("updateStrategy"));
        if let Some(retention) = &spec.persistent_volume_claim_retention_policy {
            let at = at.at("persistentVolumeClaimRetentionPolicy");
            at.at("whenDeleted").one_of(&retention.when_deleted, &["Delete", RETAIN]);
            at.at("whenScaled").one_of(&retention.when_scaled, &["Delete", RETAIN]);
        }
        if workload::validate_selector(spec.selector.as_deref(), &spec.template, &at) {
            pod::validate_template(&completed_template(spec), context, &at.at("template"));
        }
        workload::validate_lasting(&spec.template, &at);
        match old {
            None => validate_fixed(spec, &at),
            Some(old) if fixed(spec) == fixed(&old.spec) => {}
            Some(_) => at.forbidden(
                "updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', \
                 'updateStrategy', 'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and \
                 'minReadySeconds' are forbidden",
            ),
        }

        workload::warn(&self.metadata, old.map(|old| &old.metadata), &spec.template, problems);
        for (claim, at) in at.at("volumeClaimTemplates").each(&spec.volume_claim_templates) {
            claim_spec::warn(&claim.spec, &at.at("spec"));
        }
        if spec.revision_history_limit.is_some_and(i32::is_negative) {
            at.at("revisionHistoryLimit").warn("is negative, so every revision is kept");
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let [containers, images] = workload::container_cells(&self.spec.template);
        let ready = format!("{}/{}", self.status.ready_replicas, self.replicas());
        vec![self.metadata.name.as_str().into(), ready.into(), age(&self.metadata, now), containers, images]
    }
}

fn drop_disabled(spec: &mut StatefulSetSpec) {
    pod::drop_disabled(&mut spec.template.spec);
    // Its feature is off by default.
    spec.update_strategy.rolling_update.iter_mut().for_each(|rolling| rolling.max_unavailable = None);
}

/// What an update may not change.
fn fixed(spec: &StatefulSetSpec) -> impl PartialEq {
    (&spec.selector, &spec.volume_claim_templates, &spec.service_name, &spec.pod_management_policy)
}

fn validate_fixed(spec: &StatefulSetSpec, at: &Problems) {
    at.at("serviceName").optional_name(&spec.service_name, names::dns_label);
    for (claim, at) in at.at("volumeClaimTemplates").each(&spec.volume_claim_templates) {
        claim_spec::validate(&claim.spec, &at.at("spec"));
    }
}

fn validate_strategy(strategy: &StatefulSetUpdateStrategy, at: &Problems) {
    match (strategy.type_.as_str(), &strategy.rolling_update) {
        (ON_DELETE | ROLLING_UPDATE, None) => {}
        (ON_DELETE, Some(rolling)) => at.at("rollingUpdate").invalid(rolling, "applies only to RollingUpdate"),
        (ROLLING_UPDATE, Some(rolling)) => {
            at.at("rollingUpdate.partition").non_negative(rolling.partition.unwrap_or(0))
        }
        (other, _) => at.invalid(other, "the type must be RollingUpdate or OnDelete"),
    }
}

/// The template as the controller uses it: it names the host itself, and puts a volume for each claim first.
fn completed_template(spec: &StatefulSetSpec) -> PodTemplateSpec {
    let mut template = spec.template.clone();
    template.spec.hostname.clear();
    template.spec.subdomain.clear();
    let mut claimed = BTreeSet::new();
    let names = spec.volume_claim_templates.iter().map(|claim| &claim.metadata.name);
    let mut volumes = Vec::from_iter(names.filter(|name| claimed.insert(*name)).map(|name| {
        let claim = PersistentVolumeClaimVolumeSource { claim_name: name.clone(), read_only: false };
        let volume_source = VolumeSource { persistent_volume_claim: Some(Box::new(claim)), ..Default::default() };
        Volume { name: name.clone(), volume_source }
    }));
    volumes.extend(template.spec.volumes.drain(..).filter(|volume| !claimed.contains(&volume.name)));
    template.spec.volumes = volumes;
    template
}

impl StatusRules for StatefulSet {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
    }

    fn validate_status(&self, old: &Self, _: &Context, problems: &Problems) {
        let (status, at) = (&self.status, problems.at("status"));
        let parts = [("currentReplicas", status.current_replicas), ("updatedReplicas", status.updated_replicas)];
        workload::validate_counts(status.replicas, &parts, status.ready_replicas, status.available_replicas, &at);
        at.at("observedGeneration").non_negative(status.observed_generation);
        workload::validate_collisions(status.collision_count, old.status.collision_count, &at);
    }
}

impl ScaleRules for StatefulSet {
    fn replicas(&self) -> i32 {
        self.spec.replicas.unwrap_or(1)
    }

    fn set_replicas(&mut self, replicas: i32) {
        self.spec.replicas = Some(replicas);
    }

    fn scale_status(&self) -> ScaleStatus {
        ScaleStatus { replicas: self.status.replicas, selector: workload::selector_text(self.spec.selector.as_deref()) }
    }
}
