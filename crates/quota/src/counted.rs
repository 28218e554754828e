//! Which resource each name in a quota is about.

use setpoint_api::Kind;
use setpoint_api::core::v1::{PersistentVolumeClaim, Pod, Service};
use setpoint_api::resource::v1::ResourceClaim;

use crate::pod;

/// The core resources that can be counted by their bare name too.
const SHORT_COUNTS: [&str; 6] =
    ["configmaps", "persistentvolumeclaims", "replicationcontrollers", "resourcequotas", "secrets", "services"];
pub(crate) const STORAGE: &str = "requests.storage";
pub(crate) const NODE_PORTS: &str = "services.nodeports";
pub(crate) const LOAD_BALANCERS: &str = "services.loadbalancers";
/// Each of these follows the name of a class.
pub(crate) const CLASS_CLAIMS: &str = ".storageclass.storage.k8s.io/persistentvolumeclaims";
pub(crate) const CLASS_STORAGE: &str = ".storageclass.storage.k8s.io/requests.storage";
pub(crate) const CLASS_DEVICES: &str = ".deviceclass.resource.k8s.io/devices";

/// A resource, in any version, whose objects a quota counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Counted<'a> {
    /// Empty for the core group.
    pub group: &'a str,
    /// Such as `pods`.
    pub plural: &'a str,
}

impl<'a> Counted<'a> {
    /// That of a built-in kind.
    pub const fn of<K: Kind>() -> Self {
        Self { group: K::RESOURCE.group, plural: K::RESOURCE.plural }
    }

    /// The one whose objects use `name`. `None` if nothing does, so that the name limits nothing.
    pub fn by(name: &'a str) -> Option<Self> {
        Self::by_number(name).or_else(|| match name {
            NODE_PORTS | LOAD_BALANCERS => Some(Self::of::<Service>()),
            _ if name == STORAGE || name.ends_with(CLASS_STORAGE) || name.ends_with(CLASS_CLAIMS) => {
                Some(Self::of::<PersistentVolumeClaim>())
            }
            _ if name.ends_with(CLASS_DEVICES) => Some(Self::of::<ResourceClaim>()),
            _ => pod::uses(name).then(Self::of::<Pod>),
        })
    }

    /// The same, if `name` limits the mere number of objects, whatever is in them.
    pub fn by_number(name: &'a str) -> Option<Self> {
        if SHORT_COUNTS.contains(&name) {
            return Some(Self { group: "", plural: name });
        }
        let resource = name.strip_prefix("count/")?;
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        Some(Self { group, plural }).filter(|resource| !resource.is_exempt())
    }

    /// Whether no quota can limit it. Events must get through, if only to say that a quota is full.
    pub fn is_exempt(self) -> bool {
        self.plural == "events" && matches!(self.group, "" | "events.k8s.io")
    }

    /// The names under which each of its objects counts as one.
    pub(crate) fn numbers(self) -> impl Iterator<Item = String> {
        let Self { group, plural } = self;
        let short = (group.is_empty() && SHORT_COUNTS.contains(&plural)).then(|| plural.into());
        short.into_iter().chain([["count/", plural, if group.is_empty() { "" } else { "." }, group].concat()])
    }
}
