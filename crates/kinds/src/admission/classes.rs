//! DefaultStorageClass and DefaultIngressClass: a new object that names no class gets the one marked as the default.

use std::cmp::Reverse;

use setpoint_api::core::v1::PersistentVolumeClaim;
use setpoint_api::networking::v1::{Ingress, IngressClass};
use setpoint_api::storage::v1::StorageClass;
use setpoint_api::{Kind, Object};

use super::{Request, Verdict, storage};

pub(super) fn default_storage_class(sent: &mut dyn Object, request: &Request) -> Verdict {
    if let Some(claim) = sent.downcast_mut::<PersistentVolumeClaim>()
        && request.creates()
        && storage::class_of(claim).is_none()
    {
        let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
        claim.spec.storage_class_name = newest_marked::<StorageClass>(request, &marks);
    }
    Ok(())
}

pub(super) fn default_ingress_class(sent: &mut dyn Object, request: &Request) -> Verdict {
    if let Some(ingress) = sent.downcast_mut::<Ingress>()
        && request.creates()
        && ingress.spec.ingress_class_name.is_none()
        && !ingress.metadata.annotations.contains_key("kubernetes.io/ingress.class")
    {
        let marks = ["ingressclass.kubernetes.io/is-default-class"];
        ingress.spec.ingress_class_name = newest_marked::<IngressClass>(request, &marks);
    }
    Ok(())
}

/// Of those that are equally new, the first by name.
fn newest_marked<K: Kind>(request: &Request, marks: &[&str]) -> Option<String> {
    let is_marked =
        |class: &K| marks.iter().any(|mark| class.metadata().annotations.get(mark).is_some_and(|it| it == "true"));
    let marked = request.list::<K>("").filter(|class| is_marked(class));
    marked.min_by_key(|class| Reverse(class.metadata().creation_timestamp)).map(|class| class.metadata().name.clone())
}
