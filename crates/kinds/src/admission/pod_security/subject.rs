//! A pod as the checks see it.

use setpoint_api::Map;
use setpoint_api::core::v1::{ContainerPort, Lifecycle, PodSpec, Probe, SecurityContext};
use setpoint_api::meta::v1::ObjectMeta;

use super::faults::Place;

pub(super) struct Subject<'a> {
    pub(super) annotations: &'a Map<String>,
    pub(super) spec: &'a PodSpec,
    /// Init, ordinary and ephemeral ones.
    pub(super) containers: Vec<Part<'a>>,
    /// The version that it is held against.
    pub(super) minor: u64,
}

/// A container of any sort.
pub(super) struct Part<'a> {
    pub(super) name: &'a str,
    pub(super) context: Option<&'a SecurityContext>,
    pub(super) ports: &'a [ContainerPort],
    pub(super) probes: [Option<&'a Probe>; 3],
    pub(super) lifecycle: Option<&'a Lifecycle>,
}

/// Ephemeral containers have the same fields in a type of their own.
macro_rules! part {
    ($container:expr) => {
        Part {
            name: &$container.name,
            context: $container.security_context.as_deref(),
            ports: &$container.ports,
            probes: [&$container.startup_probe, &$container.readiness_probe, &$container.liveness_probe]
                .map(Option::as_deref),
            lifecycle: $container.lifecycle.as_deref(),
        }
    };
}

/// Each place that sets a field which both the pod's `securityContext` and a container's have, with its value.
macro_rules! wherever_set {
    ($subject:expr, $field:ident) => {{
        let of_pod = $subject.spec.security_context.as_ref().and_then(|context| context.$field.as_ref());
        let of_pod = of_pod.map(|value| (Place::Pod, value));
        of_pod.into_iter().chain($subject.in_containers(|context| context.$field.as_ref()))
    }};
}
pub(super) use wherever_set;

impl<'a> Subject<'a> {
    pub(super) fn new(metadata: &'a ObjectMeta, spec: &'a PodSpec, minor: u64) -> Self {
        let planned = spec.init_containers.iter().chain(spec.containers()).map(|container| part!(container));
        let added = spec.ephemeral_containers.iter().map(|container| part!(container.ephemeral_container_common));
        Self { annotations: &metadata.annotations, spec, containers: planned.chain(added).collect(), minor }
    }

    /// The containers whose `securityContext` sets a field, with its value.
    pub(super) fn in_containers<T>(
        &self,
        field: impl Fn(&'a SecurityContext) -> Option<T>,
    ) -> impl Iterator<Item = (Place<'a>, T)> {
        self.containers.iter().filter_map(move |part| Some((part.place(), field(part.context?)?)))
    }

    /// The containers that have no `securityContext`, or one that `holds` is not true of.
    pub(super) fn containers_unless(
        &self,
        holds: impl Fn(&SecurityContext) -> bool,
    ) -> impl Iterator<Item = Place<'a>> {
        self.containers.iter().filter(move |part| !part.context.is_some_and(&holds)).map(Part::place)
    }
}

impl<'a> Part<'a> {
    pub(super) fn place(&self) -> Place<'a> {
        Place::Container(self.name)
    }
}
