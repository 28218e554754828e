//! The volumes whose files the node writes: from Secrets, ConfigMaps, tokens and facts about the pod.

use setpoint_api::core::v1::{
    ConfigMapVolumeSource, DownwardAPIVolumeFile, DownwardAPIVolumeSource, KeyToPath, ProjectedVolumeSource,
    SecretVolumeSource, VolumeProjection,
};

use super::Source;
use crate::Problems;
use crate::core::pod::checks::Seen;
use crate::core::pod::downward::{self, Use};

const TOKEN_SECONDS: std::ops::RangeInclusive<i64> = 600..=1 << 32;

impl Source for SecretVolumeSource {
    fn validate(&self, at: &Problems) {
        at.at("secretName").present(&self.secret_name);
        validate_mode(self.default_mode, &at.at("defaultMode"));
        validate_keys(&self.items, at);
    }

    fn warn(&self, at: &Problems) {
        warn_of_overlaps(self.items.iter().map(|item| &item.path), at);
    }
}

impl Source for ConfigMapVolumeSource {
    fn validate(&self, at: &Problems) {
        at.at("name").present(&self.local_object_reference.name);
        validate_mode(self.default_mode, &at.at("defaultMode"));
        validate_keys(&self.items, at);
    }

    fn warn(&self, at: &Problems) {
        warn_of_overlaps(self.items.iter().map(|item| &item.path), at);
    }
}

impl Source for DownwardAPIVolumeSource {
    fn validate(&self, at: &Problems) {
        validate_mode(self.default_mode, &at.at("defaultMode"));
        self.items.iter().for_each(|file| validate_fact(file, at));
    }

    fn warn(&self, at: &Problems) {
        warn_of_overlaps(self.items.iter().map(|item| &item.path), at);
    }
}

impl Source for ProjectedVolumeSource {
    fn validate(&self, volume: &Problems) {
        validate_mode(self.default_mode, &volume.at("defaultMode"));
        for (part, at) in volume.at("sources").each(self.sources()) {
            let secret = part.secret.iter().map(|it| ("secret", &it.local_object_reference, &it.items));
            let config_map = part.config_map.iter().map(|it| ("configMap", &it.local_object_reference, &it.items));
            let mut count = 0;
            for (field, object, items) in secret.chain(config_map) {
                count += 1;
                at.at(field).at("name").present(&object.name);
                validate_keys(items, &at.at(field));
            }
            if let Some(facts) = &part.downward_api {
                count += 1;
                facts.items.iter().for_each(|file| validate_fact(file, &at.at("downwardAPI")));
            }
            if let Some(token) = &part.service_account_token {
                count += 1;
                let seconds = token.expiration_seconds.unwrap_or_default();
                at.at("serviceAccountToken.expirationSeconds").within(seconds, TOKEN_SECONDS);
                validate_path(&token.path, &volume.at("path"));
            }
            if count > 1 {
                at.forbidden("each entry of the list takes one source");
            }
        }
        let mut seen = Seen::new();
        for path in self.sources().iter().flat_map(listed_paths).filter(|path| !path.is_empty() && seen.repeats(*path))
        {
            volume.invalid(path, "two files have this path");
        }
    }

    fn warn(&self, at: &Problems) {
        for (_, at) in at.at("sources").each(self.sources()).filter(|(part, _)| **part == VolumeProjection::default()) {
            at.warn("has no source");
        }
        let tokens = self.sources().iter().filter_map(|part| Some(&part.service_account_token.as_ref()?.path));
        warn_of_overlaps(self.sources().iter().flat_map(listed_paths).chain(tokens), at);
    }
}

fn listed_paths(part: &VolumeProjection) -> impl Iterator<Item = &String> {
    let keys = part.secret.iter().flat_map(|it| &it.items).chain(part.config_map.iter().flat_map(|it| &it.items));
    keys.map(|item| &item.path).chain(part.downward_api.iter().flat_map(|it| &it.items).map(|item| &item.path))
}

fn validate_mode(mode: Option<i32>, at: &Problems) {
    if let Some(mode) = mode.filter(|mode| !(0..=0o777).contains(mode)) {
        at.invalid(mode, "must be from 0 to 0777 in octal, which is 511 in decimal");
    }
}

fn validate_path(path: &str, at: &Problems) {
    at.present(path);
    // The node keeps its own entries in the volume under names that start so.
    if at.passes(|| at.descending_path(path)) && path.starts_with("..") {
        at.invalid(path, "must not start with '..'");
    }
}

fn validate_keys(items: &[KeyToPath], at: &Problems) {
    for (item, at) in at.at("items").each(items) {
        at.at("key").present(&item.key);
        validate_path(&item.path, &at.at("path"));
        validate_mode(item.mode, &at.at("mode"));
    }
}

/// Kubernetes reports these at the source, without the file's index.
fn validate_fact(file: &DownwardAPIVolumeFile, at: &Problems) {
    validate_path(&file.path, &at.at("path"));
    validate_mode(file.mode, &at.at("mode"));
    match (&file.field_ref, &file.resource_field_ref) {
        (Some(field), resource) => {
            downward::validate_field(field, Use::File, &at.at("fieldRef"));
            if resource.is_some() {
                at.invalid(&file.path, "cannot have both a fieldRef and a resourceFieldRef");
            }
        }
        (None, Some(resource)) => downward::validate_resource(resource, Use::File, &at.at("resourceFieldRef")),
        (None, None) => at.required("each item needs a fieldRef or a resourceFieldRef"),
    }
}

/// Warns of a file that has the path of another, or lies inside one.
fn warn_of_overlaps<'a>(paths: impl Iterator<Item = &'a String>, at: &Problems) {
    let mut paths = Vec::from_iter(paths.map(|path| path.trim_end_matches('/')).filter(|path| !path.is_empty()));
    // In this order, whatever lies inside a path comes straight after it.
    paths.sort_unstable_by(|one, other| one.split('/').cmp(other.split('/')));
    for [outer, inner] in paths.array_windows() {
        if inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')) {
            at.warn(format_args!("the paths {outer:?} and {inner:?} overlap"));
        }
    }
}
