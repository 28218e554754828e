//! What the metrics APIs answer. Only the fields that all their versions share are read.

use std::str::FromStr;

use jiff::SignedDuration;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use setpoint_api::{Map, Quantity, Time};

use super::metric::{Reading, Sample};

#[derive(Deserialize)]
pub(super) struct List<T> {
    pub(super) items: Option<Vec<T>>,
}

/// From `metrics.k8s.io`.
#[derive(Deserialize)]
pub(super) struct PodUsage {
    metadata: Named,
    timestamp: Option<Text<Time>>,
    window: Option<Text<SignedDuration>>,
    containers: Option<Vec<ContainerUsage>>,
}

#[derive(Deserialize)]
struct ContainerUsage {
    #[serde(default)]
    name: String,
    usage: Option<Map<Text<Quantity>>>,
}

/// From `custom.metrics.k8s.io`, or with no object from `external.metrics.k8s.io`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Measurement {
    #[serde(default)]
    described_object: Named,
    value: Text<Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

/// A string, or a bare number, that reads as a `T`.
struct Text<T>(T);

impl<'de, T: FromStr<Err: std::fmt::Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            Value::Number(number) => number.to_string(),
            _ => return Err(D::Error::custom("expected a string or a number")),
        };
        text.parse().map(Self).map_err(D::Error::custom)
    }
}

/// Each pod's use of `resource`, in all its containers or `only` in one. A pod with a part missing has no sample.
pub(super) fn usage(pods: &[PodUsage], resource: &str, only: Option<&str>) -> Reading {
    let sample = |pod: &PodUsage| {
        let containers = pod.containers.iter().flatten().filter(|it| only.is_none_or(|only| it.name == only));
        let amounts = containers.map(|container| Some(container.usage.as_ref()?.get(resource)?.0.millis()));
        let value = amounts.reduce(|sum, more| Some(sum?.saturating_add(more?)))??;
        let taken = pod.timestamp.as_ref().map(|time| time.0).unwrap_or_default();
        let window = pod.window.as_ref().and_then(|window| window.0.try_into().ok()).unwrap_or_default();
        Some((pod.metadata.name.clone(), Sample { value, taken, window }))
    };
    Reading::PerPod(pods.iter().filter_map(sample).collect())
}

pub(super) fn per_pod(measurements: Vec<Measurement>) -> Reading {
    let sample =
        |each: Measurement| (each.described_object.name, Sample { value: each.value.0.millis(), ..Sample::default() });
    Reading::PerPod(measurements.into_iter().map(sample).collect())
}

pub(super) fn total(measurements: &[Measurement]) -> Reading {
    Reading::Total(measurements.iter().map(|each| i128::from(each.value.0.millis())).sum())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_has_a_sample_only_if_all_its_containers_report() {
        let uses = |name: &str, cpu: Value| json!({"name": name, "usage": {"cpu": cpu}});
        let pod = |name: &str, containers: Value| {
            let taken = "2030-01-01T00:00:00Z";
            json!({"metadata": {"name": name}, "timestamp": taken, "window": "1m0.5s", "containers": containers})
        };
        let pods: Vec<PodUsage> = from_value(json!([
            pod("whole", json!([uses("main", json!("1500000n")), uses("proxy", json!(0.25))])),
            pod("partial", json!([uses("main", json!("1")), {"name": "proxy", "usage": null}])),
            pod("empty", json!(null)),
        ]))
        .unwrap();
        let whole = |value| {
            let sample =
                Sample { value, taken: "2030-01-01T00:00:00Z".parse().unwrap(), window: Duration::from_millis(60_500) };
            Reading::PerPod([("whole".into(), sample)].into())
        };
        assert_eq!(usage(&pods, "cpu", None), whole(252));
        assert_eq!(usage(&pods, "cpu", Some("proxy")), whole(250));
    }

    #[test]
    fn a_value_that_is_no_quantity_is_refused() {
        for item in [json!({"value": "NaN"}), json!({"value": null}), json!({"value": [1]}), json!({})] {
            assert!(from_value::<Measurement>(item.clone()).is_err(), "{item}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn a_total_is_the_exact_sum_of_any_values(values in any::<Vec<i64>>()) {
            let items = values.iter().map(|value| json!({"value": Quantity::from_millis(*value).to_string()}));
            let read: Vec<Measurement> = from_value(items.collect()).unwrap();
            prop_assert_eq!(total(&read), Reading::Total(values.into_iter().map(i128::from).sum()));
        }
    }
}
