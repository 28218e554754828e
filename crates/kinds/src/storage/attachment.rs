//! VolumeAttachment, with its `status`: the wish to attach a volume to a node.

use serde_json::Value;
use setpoint_api::storage::v1::{VolumeAttachment, VolumeAttachmentSource, VolumeAttachmentStatus};
use setpoint_api::{Time, names};

use super::validate_size;
use crate::columns::{Column, age};
use crate::core::pod::volumes::drivers::validate_csi_name;
use crate::core::volume::persistent_spec;
use crate::facets::StatusRules;
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal, metadata};

const MAX_ERROR_BYTES: usize = 1024;

impl Rules for VolumeAttachment {
    const HABITS: Habits = Habits { delete_returns_object: true, update_needs_version: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::name("Attacher", "The driver that is to attach the volume."),
        Column::text("PV", "The volume."),
        Column::text("Node", "The node to attach it to."),
        Column::new("Attached", "boolean", "Whether it is attached."),
        Column::AGE,
    ];

    fn apply_defaults(&mut self) {
        self.spec.source.inline_volume_spec.iter_mut().for_each(|spec| persistent_spec::apply_defaults(spec));
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.status = VolumeAttachmentStatus::default();
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let (spec, at) = (&self.spec, problems.at("spec"));
        at.at("attacher").present(&spec.attacher);
        at.at("nodeName").name(&spec.node_name, names::dns_subdomain);
        validate_source(&spec.source, &at.at("source"));
        if let Some(old) = old {
            return at.immutable(spec, &old.spec);
        }
        validate_csi_name(&spec.attacher, &at.at("attacher"));
        if let Some(volume) = &spec.source.persistent_volume_name {
            at.at("source.persistentVolumeName").name(volume, names::dns_subdomain);
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        vec![
            self.metadata.name.as_str().into(),
            self.spec.attacher.as_str().into(),
            self.spec.source.persistent_volume_name.as_deref().unwrap_or_default().into(),
            self.spec.node_name.as_str().into(),
            self.status.attached.into(),
            age(&self.metadata, now),
        ]
    }
}

fn validate_source(source: &VolumeAttachmentSource, at: &Problems) {
    match (&source.persistent_volume_name, &source.inline_volume_spec) {
        (None, None) => at.required("give either a persistentVolumeName or an inlineVolumeSpec"),
        (Some(_), Some(_)) => at.forbidden("cannot have both a persistentVolumeName and an inlineVolumeSpec"),
        (Some(name), None) => _ = at.at("persistentVolumeName").present(name),
        (None, Some(spec)) => persistent_spec::validate_inline(spec, &at.at("inlineVolumeSpec")),
    }
}

impl StatusRules for VolumeAttachment {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
        metadata::keep_for_status(&mut self.metadata, &old.metadata);
        // Its feature is off by default.
        for error in [&mut self.status.attach_error, &mut self.status.detach_error].into_iter().flatten() {
            error.error_code = None;
        }
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        let (status, at) = (&self.status, problems.at("status"));
        validate_size(&status.attachment_metadata, &at.at("attachmentMetadata"));
        for (field, error) in [("attachError", &status.attach_error), ("detachError", &status.detach_error)] {
            if error.as_ref().is_some_and(|error| error.message.len() > MAX_ERROR_BYTES) {
                at.at(field).at("message").too_long(MAX_ERROR_BYTES);
            }
        }
    }
}
