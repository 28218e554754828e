//! What one object uses.

use setpoint_api::core::v1::{
    PersistentVolumeClaim, Pod, ResourceQuotaSpec, ScopedResourceSelectorRequirement, Service,
};
use setpoint_api::resource::v1::ResourceClaim;
use setpoint_api::{Map, Object, Quantity, Time};

use crate::counted::{CLASS_CLAIMS, CLASS_DEVICES, CLASS_STORAGE, LOAD_BALANCERS, NODE_PORTS, STORAGE};
use crate::scope::Traits;
use crate::{Counted, add, pod, raise, scopes_of};

/// What a request for all devices of a class is charged: the most that one claim can be given.
const ALL_DEVICES: i64 = 32;

/// What one object uses of the quotas whose scopes it is in.
#[derive(Clone, Debug, PartialEq)]
pub struct Footprint {
    /// By the names that quotas use.
    pub amounts: Map<Quantity>,
    traits: Traits,
}

impl Footprint {
    /// That of an object of `resource`. From its metadata alone, only the names of [`Counted::by_number`] are known.
    pub fn of(resource: Counted, object: &dyn Object, now: Time) -> Self {
        let (mut amounts, traits) = if let Some(pod) = object.downcast_ref::<Pod>() {
            (pod::amounts(pod, now), Traits::of_pod(pod))
        } else if let Some(claim) = object.downcast_ref() {
            (of_volume_claim(claim), Traits::of_volume_claim(claim))
        } else if let Some(service) = object.downcast_ref() {
            (of_service(service), Traits::None)
        } else {
            (object.downcast_ref().map(of_device_claim).unwrap_or_default(), Traits::None)
        };
        amounts.extend(resource.numbers().map(|name| (name, Quantity::from_units(1))));
        Self { amounts, traits }
    }

    /// Zero for a name that it does not use.
    pub fn amount(&self, name: &str) -> Quantity {
        self.amounts.get(name).copied().unwrap_or_default()
    }

    /// Whether the object is in one scope.
    pub fn is_in(&self, scope: &ScopedResourceSelectorRequirement) -> bool {
        self.traits.meet(scope)
    }

    /// Whether the object is in all the scopes of `quota`.
    pub fn is_under(&self, quota: &ResourceQuotaSpec) -> bool {
        scopes_of(quota).all(|scope| self.is_in(&scope))
    }
}

fn of_service(service: &Service) -> Map<Quantity> {
    let spec = &service.spec;
    let (node_ports, balancers) = match &*spec.type_ {
        "LoadBalancer" if spec.allocate_load_balancer_node_ports == Some(false) => {
            (spec.ports.iter().filter(|port| port.node_port != 0).count(), 1)
        }
        "LoadBalancer" => (spec.ports.len(), 1),
        "NodePort" => (spec.ports.len(), 0),
        _ => (0, 0),
    };
    let counts = [(NODE_PORTS, node_ports.try_into().unwrap_or(i64::MAX)), (LOAD_BALANCERS, balancers)];
    counts.map(|(name, count)| (name.into(), Quantity::from_units(count))).into()
}

fn of_volume_claim(claim: &PersistentVolumeClaim) -> Map<Quantity> {
    // A request may be lowered after a failed expansion, while the volume has already grown.
    let allocated = claim.status.allocated_resources.get("storage").copied().unwrap_or_default();
    let size = claim.spec.resources.requests.get("storage").map(|&requested| allocated.max(requested));
    let size = size.map(|size| if size.is_whole() { size } else { Quantity::from_units(size.units()) });
    let mut amounts = Map::from_iter(size.map(|size| (STORAGE.into(), size)));
    let annotated = claim.metadata.annotations.get("volume.beta.kubernetes.io/storage-class");
    if let Some(class) = annotated.or(claim.spec.storage_class_name.as_ref()).filter(|class| !class.is_empty()) {
        amounts.insert(format!("{class}{CLASS_CLAIMS}"), Quantity::from_units(1));
        amounts.extend(size.map(|size| (format!("{class}{CLASS_STORAGE}"), size)));
    }
    amounts
}

/// Of several alternatives, each class is charged the most that any would take of it.
fn of_device_claim(claim: &ResourceClaim) -> Map<Quantity> {
    let mut amounts = Map::new();
    for request in claim.spec.devices.requests() {
        let exact = request.exactly.iter().map(|it| (&it.device_class_name, &it.allocation_mode, it.count));
        let others = request.first_available.iter().map(|it| (&it.device_class_name, &it.allocation_mode, it.count));
        let mut most = Map::new();
        for (class, mode, count) in exact.chain(others) {
            let count = Quantity::from_units(if mode == "All" { ALL_DEVICES } else { count });
            raise(&mut most, &[(format!("{class}{CLASS_DEVICES}"), count)].into());
        }
        add(&mut amounts, &most);
    }
    amounts
}
