//! From a node's Summary API to the fields of NodeMetrics and PodMetrics.

use serde::Deserialize;
use serde_json::{Value, json};
use setpoint_api::{Quantity, Time};

/// The span of a kubelet's rates, which its summary does not state.
const USUAL_WINDOW_SECONDS: u32 = 10;

#[derive(Deserialize)]
pub(super) struct Summary {
    node: Usage,
    pods: Option<Vec<PodUsage>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodUsage {
    pod_ref: PodReference,
    containers: Option<Vec<Usage>>,
}

#[derive(Deserialize)]
struct PodReference {
    uid: String,
}

/// That of a node or a container.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    #[serde(default)]
    name: String,
    start_time: Option<String>,
    cpu: Option<Cpu>,
    memory: Option<Memory>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cpu {
    time: Option<String>,
    usage_nano_cores: Option<u64>,
    window_seconds: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Memory {
    working_set_bytes: Option<u64>,
}

/// A usage with nothing missing.
struct Measured {
    at: Time,
    window_seconds: u32,
    amounts: Value,
}

impl Usage {
    fn measured(&self) -> Option<Measured> {
        let cpu = self.cpu.as_ref()?;
        let cores: Quantity = format!("{}n", cpu.usage_nano_cores?).parse().ok()?;
        let bytes = Quantity::from_bytes(self.memory.as_ref()?.working_set_bytes?.try_into().ok()?);
        let at: Time = cpu.time.as_ref()?.parse().ok()?;
        // A kubelet gives 0 until it has two samples, which the autoscaler would take for an idle pod.
        let started = self.start_time.as_ref().and_then(|time| time.parse::<Time>().ok());
        let is_new = started.is_some_and(|started| at.unix() - started.unix() <= USUAL_WINDOW_SECONDS.into());
        if is_new && cpu.window_seconds.is_none() {
            return None;
        }
        Some(Measured {
            at,
            window_seconds: cpu.window_seconds.unwrap_or(USUAL_WINDOW_SECONDS),
            amounts: json!({"cpu": cores.to_string(), "memory": bytes.to_string()}),
        })
    }
}

impl Summary {
    pub(super) fn of_node(&self) -> Option<Value> {
        // No machine that answers is wholly idle: its kubelet has only just started.
        self.node.cpu.as_ref().filter(|cpu| cpu.window_seconds.is_some() || cpu.usage_nano_cores != Some(0))?;
        let Measured { at, window_seconds, amounts } = self.node.measured()?;
        Some(json!({"timestamp": at.to_string(), "window": format!("{window_seconds}s"), "usage": amounts}))
    }

    /// `None` unless every container is measured, since a part would mislead the autoscaler.
    pub(super) fn of_pod(&self, uid: &str) -> Option<Value> {
        let containers = self.pods.as_ref()?.iter().find(|pod| pod.pod_ref.uid == uid)?.containers.as_ref()?;
        let measured: Vec<_> = containers.iter().map(Usage::measured).collect::<Option<_>>()?;
        let at = measured.iter().map(|it| it.at).min()?;
        let window_seconds = measured.iter().map(|it| it.window_seconds).max()?;
        let entry = |(container, it): (&Usage, Measured)| json!({"name": container.name, "usage": it.amounts});
        let containers = Vec::from_iter(containers.iter().zip(measured).map(entry));
        Some(json!({"timestamp": at.to_string(), "window": format!("{window_seconds}s"), "containers": containers}))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TIME: &str = "2030-01-01T00:00:00Z";

    fn usage(nano_cores: u64, bytes: u64) -> Value {
        json!({"name": "main", "cpu": {"time": TIME, "usageNanoCores": nano_cores}, "memory": {"workingSetBytes": bytes}})
    }

    fn summary(node: Value, containers: Value) -> Summary {
        serde_json::from_value(json!({"node": node, "pods": [{"podRef": {"uid": "u"}, "containers": containers}]}))
            .unwrap()
    }

    #[test]
    fn a_kubelets_summary_has_the_usual_window_and_setpoints_its_own() {
        let mut own = usage(0, 4096);
        own["cpu"]["windowSeconds"] = 1.into();
        let summary = summary(usage(250_000_000, 1 << 20), json!([own]));
        let node = json!({"timestamp": TIME, "window": "10s", "usage": {"cpu": "250m", "memory": "1Mi"}});
        assert_eq!(summary.of_node(), Some(node));
        let containers = json!([{"name": "main", "usage": {"cpu": "0", "memory": "4Ki"}}]);
        assert_eq!(summary.of_pod("u"), Some(json!({"timestamp": TIME, "window": "1s", "containers": containers})));
        assert_eq!(summary.of_pod("another"), None);
    }

    #[test]
    fn a_kubelets_first_rates_are_not_believed() {
        for (started, window, is_shown) in [("50", None, false), ("49", None, true), ("59", Some(1), true)] {
            let mut container = usage(0, 1);
            container["startTime"] = format!("2029-12-31T23:59:{started}Z").into();
            container["cpu"]["windowSeconds"] = json!(window);
            assert_eq!(summary(json!({}), json!([container])).of_pod("u").is_some(), is_shown, "{started}");
        }
        assert_eq!(summary(usage(0, 1), json!([])).of_node(), None);
    }

    #[test]
    fn a_pod_with_a_part_missing_is_left_out() {
        for containers in [json!(null), json!([]), json!([usage(1, 1), {"name": "new", "cpu": {"time": TIME}}])] {
            assert_eq!(summary(json!({}), containers).of_pod("u"), None);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn amounts_read_back_as_the_node_gave_them(nano_cores in 1..1_u64 << 50, bytes: u64) {
            let node = summary(usage(nano_cores, bytes), json!([])).of_node();
            prop_assert_eq!(node.is_some(), i64::try_from(bytes).is_ok());
            if let Some(node) = node {
                let amount = |name| node["usage"][name].as_str().unwrap().parse::<Quantity>().unwrap();
                prop_assert_eq!(amount("cpu").millis().unsigned_abs(), nano_cores.div_ceil(1_000_000));
                prop_assert_eq!(amount("memory").units().unsigned_abs(), bytes);
            }
        }
    }
}
