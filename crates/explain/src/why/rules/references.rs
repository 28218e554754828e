//! Objects that are named, and are not there.

use setpoint_api::Kind;
use setpoint_api::core::v1::{ConfigMap, Pod, Secret};

use super::super::world::{Found, World};
use super::super::{Cause, Finding};
use crate::references::{self, Reference};

pub(super) fn missing<K: Kind>(world: &World, namespace: &str, name: &str) -> Cause {
    let similar = world.names::<K>(namespace).into_iter().find(|other| setpoint_near::is_slip(other, name));
    Cause::Missing { kind: K::RESOURCE.kind.into(), name: name.into(), similar: similar.map(Into::into) }
}

/// The keys of a Secret are left to its node, since to check them would be to read its values.
pub(super) fn missing_in(world: &World, pod: &Pod) -> Vec<Finding> {
    let namespace = &pod.metadata.namespace;
    let causes = references::of(&pod.spec).into_iter().filter_map(|reference| match reference {
        Reference::Secret(name) => {
            world.lacks::<Secret>(namespace, name).then(|| missing::<Secret>(world, namespace, name))
        }
        Reference::ConfigMap(name, key) => match world.get::<ConfigMap>(namespace, name) {
            Found::Missing => Some(missing::<ConfigMap>(world, namespace, name)),
            found => {
                let (map, key) = (found.ok()?, key?);
                (!references::has_key(map, key)).then(|| Cause::MissingKey { config_map: name.into(), key: key.into() })
            }
        },
    });
    causes.flat_map(|cause| cause.since(pod.metadata.creation_timestamp)).collect()
}
