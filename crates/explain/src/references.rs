//! The ConfigMaps and Secrets without which a pod does not start.

use setpoint_api::core::v1::{ConfigMap, KeyToPath, PodSpec};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reference<'a> {
    /// With the key, if one is named.
    ConfigMap(&'a str, Option<&'a str>),
    Secret(&'a str),
}

#[derive(Default)]
struct Needed<'a>(Vec<Reference<'a>>);

impl<'a> Needed<'a> {
    fn add(&mut self, optional: Option<bool>, reference: Reference<'a>) {
        self.0.extend(Some(reference).filter(|_| optional != Some(true)));
    }

    fn add_map(&mut self, optional: Option<bool>, name: &'a str, items: &'a [KeyToPath]) {
        let keys = items.iter().map(|item| Some(item.key.as_str())).chain([None]);
        keys.for_each(|key| self.add(optional, Reference::ConfigMap(name, key)));
    }
}

pub(crate) fn of(pod: &PodSpec) -> Vec<Reference<'_>> {
    let mut needed = Needed::default();
    for source in pod.volumes.iter().map(|volume| &volume.volume_source) {
        source.secret.iter().for_each(|it| needed.add(it.optional, Reference::Secret(&it.secret_name)));
        source.config_map.iter().for_each(|it| needed.add_map(it.optional, &it.local_object_reference.name, &it.items));
        for part in source.projected.iter().flat_map(|projected| projected.sources()) {
            part.secret
                .iter()
                .for_each(|it| needed.add(it.optional, Reference::Secret(&it.local_object_reference.name)));
            part.config_map
                .iter()
                .for_each(|it| needed.add_map(it.optional, &it.local_object_reference.name, &it.items));
        }
    }
    for container in pod.init_containers.iter().chain(pod.containers()) {
        for source in &container.env_from {
            source
                .secret_ref
                .iter()
                .for_each(|it| needed.add(it.optional, Reference::Secret(&it.local_object_reference.name)));
            source
                .config_map_ref
                .iter()
                .for_each(|it| needed.add_map(it.optional, &it.local_object_reference.name, &[]));
        }
        for source in container.env.iter().flat_map(|variable| &variable.value_from) {
            if let Some(it) = &source.secret_key_ref {
                needed.add(it.optional, Reference::Secret(&it.local_object_reference.name));
            }
            if let Some(it) = &source.config_map_key_ref {
                needed.add(it.optional, Reference::ConfigMap(&it.local_object_reference.name, Some(&it.key)));
            }
        }
    }
    needed.0
}

pub(crate) fn has_key(map: &ConfigMap, key: &str) -> bool {
    map.data.contains_key(key) || map.binary_data.contains_key(key)
}
