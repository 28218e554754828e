//! Where things are on the network: the endpoints, ranges and outside addresses of Services, and nodes' pod ranges.

pub(crate) mod endpoints;
pub(crate) mod load_balancers;
pub(crate) mod pod_ranges;
pub(crate) mod service_ranges;

use std::time::Duration;

use ipnet::IpNet;
pub use pod_ranges::PodRange;
use setpoint_api::ip::parse_cidr;

/// The settings for endpoints and address ranges.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Networking {
    /// The least time for which Endpoints gather changes to pods (`--endpoint-updates-batch-period`).
    pub endpoints_batch_period: Duration,
    /// The same for EndpointSlices (`--endpointslice-updates-batch-period`).
    pub slices_batch_period: Duration,
    /// The same for repairs of mirrored slices (`--mirroring-endpointslice-updates-batch-period`).
    pub mirroring_batch_period: Duration,
    /// How many endpoints a slice holds (`--max-endpoints-per-slice`).
    pub max_endpoints_per_slice: u16,
    /// How many addresses of a subset are mirrored (`--mirroring-max-endpoints-per-subset`).
    pub max_mirrored_per_subset: u16,
    /// Each node gets a part of each of these. Empty without `--allocate-node-cidrs`.
    pub pod_ranges: Vec<PodRange>,
    /// No node gets a part of these, or of any ServiceCIDR (`--service-cluster-ip-range`).
    pub service_ranges: Vec<IpNet>,
}

impl Default for Networking {
    fn default() -> Self {
        Self {
            endpoints_batch_period: Duration::ZERO,
            slices_batch_period: Duration::ZERO,
            mirroring_batch_period: Duration::ZERO,
            max_endpoints_per_slice: 100,
            max_mirrored_per_subset: 1000,
            pod_ranges: Vec::new(),
            service_ranges: Vec::new(),
        }
    }
}

/// The networks that `texts` name, without any bits after their prefixes.
fn parse_ranges(texts: &[String]) -> impl Iterator<Item = IpNet> {
    texts.iter().filter_map(|text| parse_cidr(text)).map(|range| range.trunc())
}
