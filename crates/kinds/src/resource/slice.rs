//! ResourceSlice.

use std::borrow::Cow;

use serde_json::Value;
use setpoint_api::resource::v1::{Device, DeviceAttribute, ResourceSlice, ResourceSliceSpec};
use setpoint_api::{Time, names};

use super::parts::{self, MAX_DRIVER_BYTES, MAX_IDENTIFIER_BYTES, MAX_ITEMS, validate_length, validate_list};
use crate::columns::{Column, age};
use crate::core::pod;
use crate::rules::{Rules, SelectableField};
use crate::{Context, Habits, Problems, Refusal};

const MAX_DEVICES: usize = 128;
const MAX_VALUE_BYTES: usize = 64;

impl Rules for ResourceSlice {
    const RECHECKS_NAME: bool = false;
    const HABITS: Habits = super::HABITS;
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Node", "The node that has the devices, if only one does."),
        Column::text("Driver", "What publishes the devices."),
        Column::text("Pool", "The pool that it is part of."),
        Column::AGE,
    ];
    const FIELDS: &'static [SelectableField<Self>] = &[
        ("spec.nodeName", |slice| slice.spec.node_name.as_deref().unwrap_or_default().into()),
        ("spec.driver", |slice| (&slice.spec.driver).into()),
    ];

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        drop_disabled(&mut self.spec);
        self.metadata.generation = 1;
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.metadata.generation += i64::from(self.spec != old.spec);
        drop_disabled(&mut self.spec);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let (spec, at) = (&self.spec, problems.at("spec"));
        parts::validate_driver(&spec.driver, &at.at("driver"));
        parts::validate_pool(&spec.pool.name, &at.at("pool.name"));
        at.at("pool.generation").non_negative(spec.pool.generation);
        at.at("pool.resourceSliceCount").within(spec.pool.resource_slice_count, 1..=i64::MAX);
        validate_reach(spec, &at);
        validate_list(spec.devices(), MAX_DEVICES, &at.at("devices"), validate_device);
        at.at("devices").distinct(spec.devices().iter().map(|device| &device.name), "name");
        if let Some(old) = old {
            at.at("driver").immutable(&spec.driver, &old.spec.driver);
            at.at("pool.name").immutable(&spec.pool.name, &old.spec.pool.name);
            at.at("nodeName").immutable(&spec.node_name, &old.spec.node_name);
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        vec![
            self.metadata.name.as_str().into(),
            self.spec.node_name.as_deref().unwrap_or_default().into(),
            self.spec.driver.as_str().into(),
            self.spec.pool.name.as_str().into(),
            age(&self.metadata, now),
        ]
    }
}

fn drop_disabled(spec: &mut ResourceSliceSpec) {
    (spec.per_device_node_selection, spec.shared_counters) = Default::default();
    for device in spec.devices.iter_mut().flatten() {
        let Device { name, attributes, capacity, .. } = std::mem::take(device);
        *device = Device { name, attributes, capacity, ..Device::default() };
        device.capacity.values_mut().for_each(|capacity| capacity.request_policy = None);
    }
}

/// Checks which nodes can use the devices.
fn validate_reach(spec: &ResourceSliceSpec, at: &Problems) {
    spec.node_name.iter().for_each(|name| at.at("nodeName").name(name, names::dns_subdomain));
    if let Some(selector) = &spec.node_selector {
        pod::validate_node_selector(selector, &at.at("nodeSelector"));
        if selector.node_selector_terms().len() != 1 {
            at.at("nodeSelector.nodeSelectorTerms")
                .invalid(selector.node_selector_terms(), "must have exactly one term");
        }
    }
    if spec.all_nodes == Some(false) {
        at.at("allNodes").invalid(false, "must be true, or left out");
    }
    let has_name = spec.node_name.as_ref().is_some_and(|name| !name.is_empty());
    let why = "needs exactly one of nodeName, nodeSelector and allNodes";
    match [has_name, spec.node_selector.is_some(), spec.all_nodes == Some(true)].iter().filter(|set| **set).count() {
        0 => at.required(why),
        1 => {}
        several => at.invalid(format_args!("{several} are set"), why),
    }
}

fn validate_device(device: &Device, at: &Problems) {
    at.at("name").name(&device.name, names::dns_label);
    let count = device.attributes.len() + device.capacity.len();
    if count > MAX_ITEMS {
        at.invalid(count, format_args!("the limit is {MAX_ITEMS} attributes and capacities together"));
    }
    for (name, attribute) in &device.attributes {
        let (map, key) = (at.at("attributes"), shortened(name));
        parts::validate_qualified_name(name, &map.key(&key));
        validate_attribute(attribute, &map.key(&key));
    }
    for name in device.capacity.keys() {
        parts::validate_qualified_name(name, &at.at("capacity").key(&shortened(name)));
    }
}

/// A name as it stands in a path: without its middle, if it is longer than any valid one.
fn shortened(name: &str) -> Cow<'_, str> {
    const LONGEST: usize = MAX_DRIVER_BYTES + 1 + MAX_IDENTIFIER_BYTES;
    const KEPT: usize = LONGEST - "...".len();
    if name.len() <= LONGEST {
        return name.into();
    }
    let (head, tail) = (name.floor_char_boundary(KEPT.div_ceil(2)), name.ceil_char_boundary(name.len() - KEPT / 2));
    format!("{}...{}", &name[..head], &name[tail..]).into()
}

fn validate_attribute(attribute: &DeviceAttribute, at: &Problems) {
    let DeviceAttribute { int, bool, string, version } = attribute;
    string.iter().for_each(|text| validate_length(text, MAX_VALUE_BYTES, &at.at("string")));
    if let Some(version) = version {
        validate_length(version, MAX_VALUE_BYTES, &at.at("version"));
        if !is_semantic_version(version) {
            at.at("version").invalid(version, "must be a semantic version, such as 1.2.3-rc.1");
        }
    }
    let why = "needs exactly one of int, bool, string and version";
    match [int.is_some(), bool.is_some(), string.is_some(), version.is_some()].iter().filter(|set| **set).count() {
        0 => at.required(why),
        1 => {}
        _ => at.invalid(attribute, why),
    }
}

fn is_semantic_version(text: &str) -> bool {
    let is_word =
        |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_unpadded = |part: &str| is_word(part) && (part == "0" || !part.starts_with('0') || !is_digits(part));
    let (text, build) = text.split_once('+').unwrap_or((text, "0"));
    let (release, early) = text.split_once('-').unwrap_or((text, "0"));
    release.split('.').count() == 3
        && release.split('.').all(|part| is_digits(part) && is_unpadded(part))
        && early.split('.').all(is_unpadded)
        && build.split('.').all(is_word)
}
