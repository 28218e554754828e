//! The flags of a node's registration, eviction and clean-up.

use std::time::Duration;

use clap::{Args, value_parser};
use setpoint_api::core::v1::Taint;
use setpoint_api::{Map, Quantity, names};
use setpoint_node::agent::{MachineSettings, Signal, Threshold};

use crate::flags::values;

const RESERVABLE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

#[derive(Clone, Debug, Args)]
pub(crate) struct MachineFlags {
    /// Labels for a new Node
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = |text: &str| list(text, label))]
    node_labels: Vec<List<(String, String)>>,
    /// Taints for a new Node
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT,...", value_parser = |text: &str| list(text, taint))]
    register_with_taints: Vec<List<Taint>>,
    /// What pods must leave to the system, such as cpu=200m,memory=512Mi
    #[arg(long, value_name = "RESOURCE=AMOUNT,...", value_parser = |text: &str| list(text, reserve))]
    system_reserved: Vec<List<(String, Quantity)>>,
    /// What pods must leave to Setpoint and the runtime
    #[arg(long, value_name = "RESOURCE=AMOUNT,...", value_parser = |text: &str| list(text, reserve))]
    kube_reserved: Vec<List<(String, Quantity)>>,
    /// When pods are evicted at once; empty for never [default: memory.available<100Mi, nodefs.available<10% (at
    /// most 10Gi), nodefs.inodesFree<5%, imagefs.available<15% (at most 15Gi), imagefs.inodesFree<5%]
    #[arg(long, value_name = "SIGNAL<AMOUNT,...", value_parser = |text: &str| list(text, str::parse::<Threshold>))]
    eviction_hard: Vec<List<Threshold>>,
    /// When pods are evicted if it lasts
    #[arg(long, value_name = "SIGNAL<AMOUNT,...", value_parser = |text: &str| list(text, str::parse::<Threshold>))]
    eviction_soft: Vec<List<Threshold>>,
    /// How long each soft threshold is borne, such as memory.available=1m30s
    #[arg(long, value_name = "SIGNAL=DURATION,...", value_parser = |text: &str| list(text, patience))]
    eviction_soft_grace_period: Vec<List<(Signal, Duration)>>,
    /// The most time that a pod gets to end in when a soft threshold evicts it
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    eviction_max_pod_grace_period: u32,
    /// How long a pressure condition outlasts its cause
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::duration_or_zero)]
    eviction_pressure_transition_period: Duration,
    /// How full the image disk is when unused images are removed; 100 for never
    #[arg(long, value_name = "PERCENT", default_value_t = 85, value_parser = value_parser!(u8).range(..=100))]
    image_gc_high_threshold: u8,
    /// How full it is when that stops
    #[arg(long, value_name = "PERCENT", default_value_t = 80, value_parser = value_parser!(u8).range(..=100))]
    image_gc_low_threshold: u8,
    /// How long a new image is safe from removal
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = values::duration_or_zero)]
    minimum_image_ttl_duration: Duration,
    /// The size at which a container's log is rotated
    #[arg(long, value_name = "SIZE", default_value = "10Mi", value_parser = log_size)]
    container_log_max_size: u64,
    /// How many files of log a container has
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(2..))]
    container_log_max_files: u16,
}

/// One use of a flag. It may be empty, which a flag that was not given is not.
#[derive(Clone, Debug)]
struct List<T>(Vec<T>);

impl MachineFlags {
    pub(crate) fn settings(&self) -> Result<MachineSettings, String> {
        let (high, low) = (self.image_gc_high_threshold, self.image_gc_low_threshold);
        if low > high {
            return Err(format!("--image-gc-low-threshold ({low}) is above --image-gc-high-threshold ({high})"));
        }
        let mut reserved = Map::<Quantity>::new();
        for flag in [&self.system_reserved, &self.kube_reserved] {
            for (resource, amount) in Map::from_iter(all(flag)) {
                reserved.entry(resource).and_modify(|sum| *sum = *sum + amount).or_insert(amount);
            }
        }
        let defaults = MachineSettings::default();
        let mut thresholds =
            if self.eviction_hard.is_empty() { defaults.thresholds } else { last_of_each(&self.eviction_hard) };
        thresholds.extend(self.soft_thresholds()?);
        Ok(MachineSettings {
            labels: all(&self.node_labels).collect(),
            taints: self.taints()?,
            reserved,
            thresholds,
            longest_eviction_grace: Duration::from_secs(self.eviction_max_pod_grace_period.into()),
            pressure_transition: self.eviction_pressure_transition_period,
            images_high_percent: high,
            images_low_percent: low,
            images_least_age: self.minimum_image_ttl_duration,
            log_bytes: self.container_log_max_size,
            log_files: self.container_log_max_files.into(),
            ..defaults
        })
    }

    fn soft_thresholds(&self) -> Result<Vec<Threshold>, String> {
        let with_patience = |threshold: Threshold| {
            let given = all(&self.eviction_soft_grace_period).filter(|(signal, _)| *signal == threshold.signal).last();
            let name = threshold.signal.name();
            let (_, patience) =
                given.ok_or_else(|| format!("--eviction-soft needs --eviction-soft-grace-period={name}=DURATION"))?;
            Ok(Threshold { patience: Some(patience), ..threshold })
        };
        last_of_each(&self.eviction_soft).into_iter().map(with_patience).collect()
    }

    fn taints(&self) -> Result<Vec<Taint>, String> {
        let mut taints = Vec::<Taint>::new();
        for taint in all(&self.register_with_taints) {
            if taints.iter().any(|other| (&other.key, &other.effect) == (&taint.key, &taint.effect)) {
                return Err(format!("--register-with-taints has {}:{} twice", taint.key, taint.effect));
            }
            taints.push(taint);
        }
        Ok(taints)
    }
}

fn all<T: Clone>(uses: &[List<T>]) -> impl Iterator<Item = T> {
    uses.iter().flat_map(|list| list.0.iter().cloned())
}

fn last_of_each(uses: &[List<Threshold>]) -> Vec<Threshold> {
    let by_signal = all(uses).map(|threshold| (threshold.signal, threshold));
    std::collections::BTreeMap::from_iter(by_signal).into_values().collect()
}

fn list<T>(text: &str, item: impl Fn(&str) -> Result<T, String>) -> Result<List<T>, String> {
    text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(item).collect::<Result<_, _>>().map(List)
}

fn pair(text: &str) -> Result<(&str, &str), String> {
    text.split_once('=').map(|(name, value)| (name.trim(), value.trim())).ok_or_else(|| format!("{text:?} has no ="))
}

fn key_and_value(key: &str, value: &str) -> Result<(String, String), String> {
    names::qualified_name(key).map_err(|error| format!("the key {key:?}: {error}"))?;
    names::label_value(value).map_err(|error| format!("the value {value:?}: {error}"))?;
    Ok((key.into(), value.into()))
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = pair(text)?;
    if setpoint_apiserver::is_reserved_label(key) {
        return Err(format!("a node may not give itself the label {key}; use `kubectl label node`"));
    }
    key_and_value(key, value)
}

fn taint(text: &str) -> Result<Taint, String> {
    let parts = text.rsplit_once(':').filter(|(_, effect)| EFFECTS.contains(effect));
    let (rest, effect) = parts.ok_or_else(|| format!("{text:?} must end in one of :{}", EFFECTS.join(" :")))?;
    let (key, value) = rest.split_once('=').unwrap_or((rest, ""));
    let (key, value) = key_and_value(key, value)?;
    Ok(Taint { key, value, effect: effect.into(), time_added: None })
}

fn reserve(text: &str) -> Result<(String, Quantity), String> {
    let (resource, amount) = pair(text)?;
    if !RESERVABLE.contains(&resource) {
        return Err(format!("{resource:?} cannot be reserved; use {}", RESERVABLE.join(", ")));
    }
    let parsed = amount.parse().ok().filter(|amount: &Quantity| !amount.is_negative());
    Ok((resource.into(), parsed.ok_or_else(|| format!("{amount:?} is not an amount, such as 200m or 512Mi"))?))
}

fn patience(text: &str) -> Result<(Signal, Duration), String> {
    let (signal, duration) = pair(text)?;
    Ok((signal.parse()?, values::duration_or_zero(duration)?))
}

fn log_size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse::<Quantity>().ok().and_then(|size| u64::try_from(size.units()).ok());
    bytes.filter(|bytes| *bytes >= 1000).ok_or("use a size of at least 1k, such as 10Mi")
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;

    use super::*;

    fn settings(line: &str) -> Result<MachineSettings, String> {
        let command = MachineFlags::augment_args(clap::Command::new("node").no_binary_name(true));
        let given = command.try_get_matches_from(line.split_whitespace()).map_err(|error| error.to_string())?;
        MachineFlags::from_arg_matches(&given).unwrap().settings()
    }

    #[test]
    fn no_flag_means_the_agents_defaults() {
        assert_eq!(format!("{:?}", settings("").unwrap()), format!("{:?}", MachineSettings::default()));
    }

    #[test]
    fn thresholds_replace_all_the_defaults() {
        assert_eq!(settings("--eviction-hard=").unwrap().thresholds, []);
        let line = "--eviction-hard=pid.available<5,pid.available<9 --eviction-soft=memory.available<1Gi \
            --eviction-soft-grace-period=memory.available=1m";
        let soft = Threshold { patience: Some(Duration::from_secs(60)), ..("memory.available<1Gi".parse().unwrap()) };
        assert_eq!(settings(line).unwrap().thresholds, ["pid.available<9".parse().unwrap(), soft]);
    }

    #[test]
    fn labels_taints_and_reserves_add_up() {
        let line = "--node-labels=a=1,b= --node-labels=topology.kubernetes.io/zone=east \
            --register-with-taints=gpu=big:NoSchedule,slow:NoExecute --system-reserved=cpu=1 --kube-reserved=cpu=500m";
        let settings = settings(line).unwrap();
        assert_eq!(Vec::from_iter(settings.labels.values()), ["1", "", "east"]);
        let taints = settings.taints.iter().map(|taint| [&*taint.key, &taint.value, &taint.effect]);
        assert_eq!(Vec::from_iter(taints), [["gpu", "big", "NoSchedule"], ["slow", "", "NoExecute"]]);
        assert_eq!(settings.reserved["cpu"].millis(), 1500);
    }

    #[test]
    fn a_mistake_is_named() {
        for (line, named) in [
            ("--node-labels=plain", "has no ="),
            ("--node-labels=a=b/c", "the value \"b/c\""),
            ("--node-labels=node-role.kubernetes.io/worker=", "kubectl label"),
            ("--register-with-taints=gpu", "NoSchedule"),
            ("--register-with-taints=a=1:NoSchedule,a=2:NoSchedule", "twice"),
            ("--system-reserved=pid=100", "cannot be reserved"),
            ("--kube-reserved=memory=-1", "not an amount"),
            ("--eviction-hard=memory<1", "not a signal"),
            ("--eviction-soft=memory.available<1Gi", "--eviction-soft-grace-period=memory.available"),
            ("--image-gc-high-threshold=50", "is above"),
            ("--container-log-max-size=10m", "at least 1k"),
            ("--container-log-max-files=1", "--container-log-max-files"),
        ] {
            let error = settings(line).unwrap_err();
            assert!(error.contains(named), "{line}: {error}");
        }
    }
}
