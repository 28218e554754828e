//! The flags of the controllers for endpoints and for nodes' pod ranges.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use clap::{ArgAction, Args, value_parser};
use ipnet::IpNet;
use setpoint_controllers::{Networking, PodRange};

use super::values;

const USUAL_POD_RANGE: IpNet = IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(10, 244, 0, 0)), 16);

#[derive(Debug, Args)]
pub(super) struct NetworkingFlags {
    /// Gather changes to pods for at least this long before writing Endpoints
    #[arg(long, value_name = "DURATION", value_parser = values::duration_or_zero, default_value = "0s")]
    endpoint_updates_batch_period: Duration,
    /// The same for EndpointSlices
    #[arg(long, value_name = "DURATION", value_parser = values::duration_or_zero, default_value = "0s")]
    endpointslice_updates_batch_period: Duration,
    /// Wait at least this long before repairing a mirrored EndpointSlice
    #[arg(long, value_name = "DURATION", value_parser = values::duration_or_zero, default_value = "0s")]
    mirroring_endpointslice_updates_batch_period: Duration,
    /// How many endpoints an EndpointSlice holds
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    #[arg(default_value_t = Networking::default().max_endpoints_per_slice)]
    max_endpoints_per_slice: u16,
    /// How many addresses of each subset of a user's Endpoints are mirrored
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    #[arg(default_value_t = Networking::default().max_mirrored_per_subset)]
    mirroring_max_endpoints_per_subset: u16,
    /// Give each node a part of --cluster-cidr for its pods [default: true for `up` with real containers]
    #[arg(long, action = ArgAction::Set)]
    allocate_node_cidrs: Option<bool>,
    /// Where pods' addresses come from: one range, or one for each IP family [default there: 10.244.0.0/16]
    #[arg(long, value_name = "CIDR", value_parser = values::ranges)]
    cluster_cidr: Option<values::Ranges>,
    /// The prefix length of a node's part, with one IP family [default: 24 for IPv4, 64 for IPv6]
    #[arg(long, value_name = "BITS")]
    node_cidr_mask_size: Option<u8>,
    /// The same for the IPv4 range [default: 24]
    #[arg(long, value_name = "BITS")]
    node_cidr_mask_size_ipv4: Option<u8>,
    /// The same for the IPv6 range [default: 64]
    #[arg(long, value_name = "BITS")]
    node_cidr_mask_size_ipv6: Option<u8>,
}

/// Why nodes cannot be given ranges as the flags ask.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PodRangeError {
    #[error("--allocate-node-cidrs has no range to allocate from\n  Add one, such as --cluster-cidr=10.244.0.0/16.")]
    NoRange,
    #[error(
        "--node-cidr-mask-size is for one IP family, and stands alone\n  \
         Use --node-cidr-mask-size-ipv4 and --node-cidr-mask-size-ipv6 instead."
    )]
    Ambiguous,
    #[error("--node-cidr-mask-size-{0} is set, and --cluster-cidr has no such range\n  Remove it, or add the range.")]
    NoFamily(&'static str),
    #[error(
        "a node's range of /{1} does not fit into --cluster-cidr={0}\n  Give it a mask size from {least} to {most}.",
        least = .0.prefix_len(),
        most = .0.max_prefix_len()
    )]
    Misfit(IpNet, u8),
}

impl NetworkingFlags {
    pub(super) fn config(&self) -> Result<Networking, PodRangeError> {
        Ok(Networking {
            endpoints_batch_period: self.endpoint_updates_batch_period,
            slices_batch_period: self.endpointslice_updates_batch_period,
            mirroring_batch_period: self.mirroring_endpointslice_updates_batch_period,
            max_endpoints_per_slice: self.max_endpoints_per_slice,
            max_mirrored_per_subset: self.mirroring_max_endpoints_per_subset,
            pod_ranges: if self.allocate_node_cidrs == Some(true) { self.pod_ranges()? } else { Vec::new() },
            service_ranges: Vec::new(),
        })
    }

    /// Real pods need addresses.
    pub(super) fn allocate_unless_told(&mut self) {
        if *self.allocate_node_cidrs.get_or_insert(true) {
            self.cluster_cidr.get_or_insert(values::Ranges(vec![USUAL_POD_RANGE]));
        }
    }

    pub(super) fn warning(&self) -> Option<String> {
        let is_idle = self.cluster_cidr.is_some() && self.allocate_node_cidrs != Some(true);
        is_idle.then(|| "ignoring --cluster-cidr: nodes get ranges only with --allocate-node-cidrs".into())
    }

    fn pod_ranges(&self) -> Result<Vec<PodRange>, PodRangeError> {
        let ranges = &self.cluster_cidr.as_ref().ok_or(PodRangeError::NoRange)?.0;
        // As in Kubernetes, zero is no size.
        let [any, ipv4, ipv6] =
            [self.node_cidr_mask_size, self.node_cidr_mask_size_ipv4, self.node_cidr_mask_size_ipv6]
                .map(|size| size.filter(|size| *size > 0));
        if any.is_some() && (ranges.len() > 1 || ipv4.or(ipv6).is_some()) {
            return Err(PodRangeError::Ambiguous);
        }
        for (family, size, is_ipv4) in [("ipv4", ipv4, true), ("ipv6", ipv6, false)] {
            if size.is_some() && ranges.iter().all(|range| range.addr().is_ipv4() != is_ipv4) {
                return Err(PodRangeError::NoFamily(family));
            }
        }
        let divide = |range: &IpNet| {
            let mask = any.unwrap_or(if range.addr().is_ipv4() { ipv4.unwrap_or(24) } else { ipv6.unwrap_or(64) });
            PodRange::new(*range, mask).ok_or(PodRangeError::Misfit(*range, mask))
        };
        ranges.iter().map(divide).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Command, parse};
    use super::*;

    fn pod_ranges(flags: &str) -> Result<Vec<PodRange>, String> {
        let line = format!("setpoint up --runtime=none --allocate-node-cidrs {flags}");
        let (line, _) = parse(line.split_whitespace().map(Into::into)).map_err(|error| error.to_string())?;
        let Command::Up(up) = line.command else { unreachable!() };
        Ok(up.controllers.networking.config().unwrap().pod_ranges)
    }

    #[test]
    fn each_family_has_its_mask_size() {
        for (flags, expected) in [
            ("--cluster-cidr=10.1.2.3/16", vec![("10.1.0.0/16", 24)]),
            ("--cluster-cidr=10.1.0.0/16 --node-cidr-mask-size=26", vec![("10.1.0.0/16", 26)]),
            (
                "--cluster-cidr=fd00::/48,10.0.0.0/8 --node-cidr-mask-size-ipv4=20",
                vec![("fd00::/48", 64), ("10.0.0.0/8", 20)],
            ),
            ("--cluster-cidr=10.1.0.0/16 --allocate-node-cidrs=false", vec![]),
        ] {
            let expected =
                expected.into_iter().map(|(range, mask)| PodRange::new(range.parse().unwrap(), mask).unwrap());
            assert_eq!(pod_ranges(flags), Ok(expected.collect()), "{flags}");
        }
    }

    #[test]
    fn flags_that_cannot_work_are_refused_with_the_cause() {
        for (flags, cause) in [
            ("", "no range to allocate from"),
            ("--cluster-cidr=10.0.0.0/8,11.0.0.0/8", "one for IPv4 and one for IPv6"),
            ("--cluster-cidr=10.0.0.0/25", "a mask size from 25 to 32"),
            ("--cluster-cidr=10.0.0.0/8,fd00::/48 --node-cidr-mask-size=24", "stands alone"),
            ("--cluster-cidr=10.0.0.0/8 --node-cidr-mask-size-ipv6=64", "no such range"),
            ("--max-endpoints-per-slice=1001", "1..=1000"),
        ] {
            assert!(pod_ranges(flags).is_err_and(|error| error.contains(cause)), "{flags}: {:?}", pod_ranges(flags));
        }
    }
}
