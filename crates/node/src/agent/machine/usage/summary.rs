//! `/stats/summary`, in the form of the kubelet's Summary API. What is not known is left out.

use std::collections::HashMap;

use serde_json::{Value, json};
use setpoint_api::Time;
use setpoint_runtime::ContainerUsage;

use super::samples::{NODE, Rate};
use super::{PodReading, Reading};
use crate::agent::machine::host::{Disk, Level};
use crate::agent::machine::storage::{Size, Storage};

/// What a summary has beyond processors and memory.
#[derive(Default)]
pub(super) struct Disks {
    pub(super) node: Disk,
    pub(super) image: Disk,
    pub(super) image_bytes: u64,
    pub(super) processes: Option<Level>,
    /// By UID.
    pub(super) pods: HashMap<String, Storage>,
}

pub(super) fn of(
    name: &str,
    booted: Time,
    reading: &Reading,
    rates: &HashMap<String, Rate>,
    disks: Option<&Disks>,
) -> Value {
    let form = Form { time: Time::from(reading.at).to_string(), rates, disks };
    let memory = reading.memory;
    let mut node = json!({
        "nodeName": name,
        "startTime": booted.to_string(),
        "cpu": reading.cpu_nanos.map(|nanos| form.cpu(nanos, rates.get(NODE).copied())),
        "memory": form.memory(memory.working_set, Some(memory.available)),
    });
    node["memory"]["usageBytes"] = memory.used.into();
    if let Some(Disks { node: disk, image, image_bytes, processes, .. }) = disks {
        let inodes = disk.inodes.capacity.saturating_sub(disk.inodes.available);
        node["fs"] = form.disk(disk, disk.used_bytes, Some(inodes));
        node["runtime"] = json!({"imageFs": form.disk(image, *image_bytes, None)});
        node["rlimit"] = json!(processes.map(|Level { capacity, available }| {
            json!({"time": form.time, "maxpid": capacity, "curproc": capacity.saturating_sub(available)})
        }));
    }
    let mut summary = json!({"node": node, "pods": Vec::from_iter(reading.pods.iter().map(|pod| form.pod(pod)))});
    drop_nulls(&mut summary);
    summary
}

struct Form<'a> {
    time: String,
    rates: &'a HashMap<String, Rate>,
    disks: Option<&'a Disks>,
}

impl Form<'_> {
    fn pod(&self, reading: &PodReading) -> Value {
        let PodReading { pod, containers } = reading;
        let metadata = &pod.metadata;
        let rates: Option<Vec<_>> = containers.iter().map(|container| self.rates.get(&container.id).copied()).collect();
        let rate = rates.into_iter().flatten().reduce(|sum, rate| Rate {
            nano_cores: sum.nano_cores.saturating_add(rate.nano_cores),
            window: sum.window.max(rate.window),
        });
        let mut entry = json!({
            "podRef": {"name": metadata.name, "namespace": metadata.namespace, "uid": metadata.uid},
            "startTime": pod.status.start_time.map(|time| time.to_string()),
            "containers": Vec::from_iter(containers.iter().map(|container| self.container(reading, container))),
            "cpu": self.cpu(reading.sum(|container| container.cpu_nanos), rate),
            "memory": self.memory(reading.sum(|container| container.working_set_bytes), None),
        });
        if let Some((disks, storage)) = self.storage(reading) {
            let on_disk = |size: Size| self.disk(&disks.node, size.bytes, Some(size.inodes));
            let volume = |(name, size): &(String, Size)| {
                let mut volume = on_disk(*size);
                volume["name"] = name.as_str().into();
                volume
            };
            entry["volume"] = storage.volumes.iter().map(volume).collect();
            entry["ephemeral-storage"] = on_disk(storage.total());
        }
        entry
    }

    fn container(&self, reading: &PodReading, usage: &ContainerUsage) -> Value {
        let spec = &reading.pod.spec;
        let own = spec.containers().iter().chain(&spec.init_containers).find(|container| container.name == usage.name);
        let limit = own.and_then(|own| own.resources.limits.get("memory")).map(|limit| limit.units().unsigned_abs());
        let available = limit.map(|limit| limit.saturating_sub(usage.working_set_bytes));
        let mut entry = json!({
            "name": usage.name,
            "startTime": reading.started(usage).map(|time| time.to_string()),
            "cpu": self.cpu(usage.cpu_nanos, self.rates.get(&usage.id).copied()),
            "memory": self.memory(usage.working_set_bytes, available),
        });
        if let Some((disks, storage)) = self.storage(reading)
            && let Some(own) = storage.containers.iter().find(|container| container.name == usage.name)
        {
            entry["rootfs"] = self.disk(&disks.image, own.written, None);
            entry["logs"] = self.disk(&disks.node, own.logs.bytes, Some(own.logs.inodes));
        }
        entry
    }

    fn storage(&self, reading: &PodReading) -> Option<(&Disks, &Storage)> {
        Some((self.disks?, self.disks?.pods.get(&reading.pod.metadata.uid)?))
    }

    /// `windowSeconds` is Setpoint's own: the autoscaler must know whether a rate reaches back to a pod's start.
    fn cpu(&self, nanos: u64, rate: Option<Rate>) -> Value {
        json!({
            "time": self.time,
            "usageCoreNanoSeconds": nanos,
            "usageNanoCores": rate.map(|rate| rate.nano_cores),
            "windowSeconds": rate.map(|rate| rate.window.as_secs()),
        })
    }

    fn memory(&self, working_set: u64, available: Option<u64>) -> Value {
        json!({"time": self.time, "workingSetBytes": working_set, "availableBytes": available})
    }

    fn disk(&self, disk: &Disk, used_bytes: u64, used_inodes: Option<u64>) -> Value {
        json!({
            "time": self.time,
            "capacityBytes": disk.bytes.capacity,
            "availableBytes": disk.bytes.available,
            "usedBytes": used_bytes,
            "inodes": disk.inodes.capacity,
            "inodesFree": disk.inodes.available,
            "inodesUsed": used_inodes,
        })
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::agent::machine::storage::ContainerStorage;

    fn summary(rated: &[&str], disks: Option<&Disks>) -> Value {
        let rate = Rate { nano_cores: 7, window: Duration::from_secs(2) };
        let rates = rated.iter().map(|id| (id.to_string(), rate)).collect();
        of("n", Time::default(), &super::super::example(), &rates, disks)
    }

    #[test]
    fn a_pod_is_the_sum_of_its_containers_once_all_have_a_rate() {
        let pod = &summary(&["1", "2"], None)["pods"][0];
        assert_eq!((&pod["cpu"]["usageNanoCores"], &pod["memory"]["workingSetBytes"]), (&json!(14), &json!(200)));
        let time = "1970-01-01T00:00:09Z";
        let main = json!({
            "name": "main",
            "startTime": "1970-01-01T00:00:05Z",
            "cpu": {"time": time, "usageCoreNanoSeconds": 1_500_000_000, "usageNanoCores": 7, "windowSeconds": 2},
            "memory": {"time": time, "workingSetBytes": 100, "availableBytes": 900},
        });
        assert_eq!(pod["containers"][0], main);
        assert_eq!(summary(&["1"], None)["pods"][0]["cpu"].get("usageNanoCores"), None);
    }

    #[test]
    fn ephemeral_storage_is_layers_logs_and_volumes() {
        let size = |bytes| Size { bytes, inodes: 1 };
        let containers = vec![ContainerStorage { name: "main".into(), written: 1, logs: size(20) }];
        let storage = Storage { containers, volumes: vec![("scratch".into(), size(300))] };
        let summary = summary(&[], Some(&Disks { pods: [("u".into(), storage)].into(), ..Disks::default() }));
        let used = ["containers/0/rootfs", "containers/0/logs", "volume/0", "ephemeral-storage"]
            .map(|part| summary.pointer(&format!("/pods/0/{part}/usedBytes")).unwrap().as_u64().unwrap());
        assert_eq!(used, [1, 20, 300, 321]);
    }
}
