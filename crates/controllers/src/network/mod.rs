//! Where things are on the network: the endpoints of Services, the pod ranges of nodes, and the ranges of Services.

pub(crate) mod endpoints;
pub(crate) mod pod_ranges;
pub(crate) mod service_ranges;

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ipnet::IpNet;
pub use pod_ranges::PodRange;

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

/// The API takes IPv4 addresses with leading zeros or in IPv6's form, and stores them as they were written.
fn parse_address(text: &str) -> Option<IpAddr> {
    let padded = || {
        let octets: Vec<u8> = text.split('.').map(|octet| octet.parse().ok()).collect::<Option<_>>()?;
        Some(Ipv4Addr::from(<[u8; 4]>::try_from(octets).ok()?).into())
    };
    text.parse().ok().or_else(padded).map(|address: IpAddr| address.to_canonical())
}

fn parse_ranges(texts: &[String]) -> impl Iterator<Item = IpNet> {
    texts.iter().filter_map(|text| {
        let (written, length) = text.split_once('/')?;
        let (address, length) = (parse_address(written)?, length.parse::<u8>().ok()?);
        let is_mapped = address.is_ipv4() && written.contains(':');
        Some(IpNet::new(address, if is_mapped { length.checked_sub(96)? } else { length }).ok()?.trunc())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_ranges_are_read_in_each_spelling_that_the_api_stores() {
        for (text, expected) in [
            ("10.1.2.3/16", Some("10.1.0.0/16")),
            ("010.001.000.000/016", Some("10.1.0.0/16")),
            ("::ffff:10.1.0.0/112", Some("10.1.0.0/16")),
            ("FD00:0000::1/64", Some("fd00::/64")),
            ("10.1.0/16", None),
            ("10.1.0.256/16", None),
            ("10.1.0.0/33", None),
            ("10.1.0.0", None),
            ("", None),
        ] {
            assert_eq!(parse_ranges(&[text.into()]).next().map(|it| it.to_string()).as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn any_padding_of_an_address_means_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let address = Ipv4Addr::from_bits(random.u32(..));
            let padded = address.octets().map(|octet| format!("{octet:0width$}", width = random.usize(..6))).join(".");
            assert_eq!(parse_address(&padded), Some(address.into()), "{padded}");
        }
    }
}
