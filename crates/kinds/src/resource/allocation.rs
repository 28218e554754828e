//! A ResourceClaim's `status`: the devices that it got, and who uses them.

use std::collections::HashSet;

use setpoint_api::ip::parse_cidr;
use setpoint_api::names;
use setpoint_api::resource::v1::{
    AllocatedDeviceStatus, AllocationResult, DeviceClaim, NetworkDeviceData, ResourceClaim, ResourceClaimStatus,
};

use super::claim;
use super::parts::{self, MAX_ITEMS, validate_length, validate_list};
use crate::core::pod;
use crate::facets::StatusRules;
use crate::{Context, Problems, metadata};

const MAX_CONSUMERS: usize = 256;
const MAX_CONDITIONS: usize = 8;
const MAX_ADDRESSES: usize = 16;
const MAX_INTERFACE_BYTES: usize = 256;
const MAX_HARDWARE_ADDRESS_BYTES: usize = 128;

/// A driver, a pool and a name.
type DeviceId<'a> = [&'a String; 3];

fn id(device: &AllocatedDeviceStatus) -> DeviceId<'_> {
    [&device.driver, &device.pool, &device.device]
}

fn allocated(allocation: Option<&AllocationResult>) -> HashSet<DeviceId<'_>> {
    let results = allocation.into_iter().flat_map(|allocation| &allocation.devices.results);
    results.map(|result| [&result.driver, &result.pool, &result.device]).collect()
}

impl StatusRules for ResourceClaim {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
        metadata::keep_for_status(&mut self.metadata, &old.metadata);
        let status = &mut self.status;
        if let Some(allocation) = &mut status.allocation {
            allocation.allocation_timestamp = None;
            for result in &mut allocation.devices.results {
                (result.binding_conditions, result.binding_failure_conditions) = Default::default();
                (result.share_id, result.consumed_capacity) = Default::default();
            }
        }
        status.devices.iter_mut().for_each(|device| device.share_id = None);
        // Whoever frees a device need not know what its driver has reported.
        let (before, after) = (allocated(old.status.allocation.as_deref()), allocated(status.allocation.as_deref()));
        status.devices.retain(|device| after.contains(&id(device)) || !before.contains(&id(device)));
    }

    fn validate_status(&self, old: &Self, context: &Context, problems: &Problems) {
        let (status, at) = (&self.status, problems.at("status"));
        match (&status.allocation, &old.status.allocation) {
            (Some(new), Some(old)) => at.at("allocation").immutable(new, old),
            (Some(new), None) => validate_allocation(new, &self.spec.devices, context, &at.at("allocation")),
            (None, _) => {}
        }
        validate_consumers(status, &old.status, self.metadata.is_deleting(), &at.at("reservedFor"));
        let (held, list) = (allocated(status.allocation.as_deref()), at.at("devices"));
        list.distinct(status.devices.iter().map(id), "deviceID");
        for (device, at) in list.each(&status.devices) {
            if !held.contains(&id(device)) {
                at.invalid(id(device), "must be a device that is allocated to this claim");
            }
            validate_report(device, &at);
        }
    }
}

fn validate_id([driver, pool, device]: DeviceId, at: &Problems) {
    parts::validate_driver(driver, &at.at("driver"));
    parts::validate_pool(pool, &at.at("pool"));
    at.at("device").name(device, names::dns_label);
}

fn validate_allocation(allocation: &AllocationResult, claim: &DeviceClaim, context: &Context, at: &Problems) {
    let (results, list) = (&allocation.devices.results, at.at("devices.results"));
    claim::authorize_admin_access(results.iter().map(|result| result.admin_access), context, &list);
    validate_list(results, MAX_ITEMS, &list, |result, at| {
        claim::validate_reference(&result.request, claim, &at.at("request"));
        validate_id([&result.driver, &result.pool, &result.device], at);
    });
    // There is room for the class's entries and the claim's.
    validate_list(&allocation.devices.config, 2 * MAX_ITEMS, &at.at("devices.config"), |config, at| {
        at.at("source").required_choice(&config.source, &["FromClaim", "FromClass"]);
        claim::validate_references(&config.requests, claim, &at.at("requests"));
        parts::validate_configuration(&config.device_configuration, at);
    });
    allocation.node_selector.iter().for_each(|selector| pod::validate_node_selector(selector, &at.at("nodeSelector")));
}

fn validate_consumers(status: &ResourceClaimStatus, old: &ResourceClaimStatus, is_deleting: bool, list: &Problems) {
    let consumers = &status.reserved_for;
    list.distinct(consumers.iter().map(|consumer| &consumer.uid), "uid");
    validate_list(consumers, MAX_CONSUMERS, list, |consumer, at| {
        at.all_present(&[("resource", &consumer.resource), ("name", &consumer.name), ("uid", &consumer.uid)]);
    });
    if !consumers.is_empty() && status.allocation.is_none() {
        list.forbidden("a claim must be allocated before it is reserved");
    } else if is_deleting && consumers.iter().any(|consumer| !old.reserved_for.contains(consumer)) {
        list.forbidden("a claim that is being deleted takes no new consumers");
    }
}

fn validate_report(device: &AllocatedDeviceStatus, at: &Problems) {
    validate_id(id(device), at);
    at.at("conditions").at_most(device.conditions().len(), MAX_CONDITIONS);
    metadata::validate_conditions(device.conditions(), &at.at("conditions"));
    device.data.iter().filter(|data| !data.is_null()).for_each(|data| parts::validate_data(data, &at.at("data")));
    device.network_data.iter().for_each(|network| validate_network(network, &at.at("networkData")));
}

fn validate_network(network: &NetworkDeviceData, at: &Problems) {
    validate_length(&network.interface_name, MAX_INTERFACE_BYTES, &at.at("interfaceName"));
    validate_length(&network.hardware_address, MAX_HARDWARE_ADDRESS_BYTES, &at.at("hardwareAddress"));
    at.at("ips").distinct(&network.ips, "");
    validate_list(&network.ips, MAX_ADDRESSES, &at.at("ips"), |text, at| {
        if parse_cidr(text).is_none_or(|address| address.to_string() != *text) {
            at.invalid(text, "must be an address and a prefix length in their standard spelling, such as 10.9.8.7/24");
        }
    });
}
