//! A measured figure, its target, and the verdict.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Target {
    AtMost(f64),
    Under(f64),
    AtLeast(f64),
    /// The ratio to Kubernetes.
    TimesBetter(f64),
    /// The ratio to a smaller cluster.
    GrowsAtMost(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (words, bound) = match self {
            Self::AtMost(bound) => ("≤", bound),
            Self::Under(bound) => ("<", bound),
            Self::AtLeast(bound) => ("≥", bound),
            Self::TimesBetter(bound) => ("ratio ≥", bound),
            Self::GrowsAtMost(bound) => ("ratio ≤", bound),
        };
        write!(out, "{words} {}", number(*bound))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Met,
    Missed,
    NotJudged,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Figure {
    pub(super) name: String,
    pub(super) unit: &'static str,
    pub(super) value: f64,
    /// The same figure of Kubernetes.
    pub(super) upstream: Option<f64>,
    /// The same figure with a tenth of the objects.
    pub(super) smaller: Option<f64>,
    /// What the machine takes for the part of the work that no server can avoid.
    pub(super) floor: Option<f64>,
    pub(super) target: Option<Target>,
    #[serde(skip)]
    pub(super) more_is_better: bool,
    #[serde(skip)]
    pub(super) in_chart: bool,
}

impl Figure {
    pub(crate) fn new(name: impl Into<String>, unit: &'static str, value: f64) -> Self {
        Self { name: name.into(), unit, value, ..Self::default() }
    }

    pub(crate) fn rate(name: impl Into<String>, count: usize, time: std::time::Duration) -> Self {
        Self { more_is_better: true, ..Self::new(name, "/s", count as f64 / time.as_secs_f64()) }
    }

    pub(crate) fn target(self, target: impl Into<Option<Target>>) -> Self {
        Self { target: target.into(), ..self }
    }

    pub(crate) fn floor(self, floor: impl Into<Option<f64>>) -> Self {
        Self { floor: floor.into(), ..self }
    }

    pub(crate) fn charted(self) -> Self {
        Self { in_chart: true, ..self }
    }

    /// With no target, and not in the chart.
    pub(crate) fn aside(self) -> Self {
        Self { in_chart: false, ..self.target(None) }
    }

    /// How many times better than Kubernetes it is, or how many times larger than in a smaller cluster.
    pub(super) fn ratio(&self) -> Option<f64> {
        let better = |upstream| if self.more_is_better { self.value / upstream } else { upstream / self.value };
        self.upstream.map(better).or(self.smaller.map(|smaller| self.value / smaller))
    }

    pub(super) fn verdict(&self, judged: bool) -> Option<Verdict> {
        let met = match self.target? {
            Target::AtMost(bound) => Some(self.value <= bound),
            Target::Under(bound) => Some(self.value < bound),
            Target::AtLeast(bound) => Some(self.value >= bound),
            Target::TimesBetter(bound) => self.ratio().map(|ratio| ratio.is_finite() && ratio >= bound),
            // If memory shrank, the measurement shows nothing.
            Target::GrowsAtMost(bound) => self.ratio().map(|ratio| self.value > 0.0 && ratio > 0.0 && ratio <= bound),
        };
        Some(met.filter(|_| judged).map_or(Verdict::NotJudged, |met| if met { Verdict::Met } else { Verdict::Missed }))
    }
}

/// Three digits or more, in groups.
pub(super) fn number(value: f64) -> String {
    if !value.is_finite() {
        return "-".into();
    }
    let decimals = [100.0, 10.0, 1.0].iter().filter(|limit| value.abs() < **limit).count();
    let mut text = format!("{value:.decimals$}");
    if decimals > 0 {
        return text.trim_end_matches('0').trim_end_matches('.').into();
    }
    for place in (1 + usize::from(value < 0.0)..=text.len() - 3).rev().step_by(3) {
        text.insert(place, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Target::*;
    use super::Verdict::*;
    use super::*;

    #[test]
    fn a_verdict_follows_its_bound() {
        for (value, upstream, smaller, target, verdict) in [
            (30.0, None, None, AtMost(30.0), Met),
            (30.1, None, None, AtMost(30.0), Missed),
            (f64::NAN, None, None, AtMost(30.0), Missed),
            (99.9, None, None, Under(100.0), Met),
            (100.0, None, None, Under(100.0), Missed),
            (1500.0, None, None, AtLeast(1500.0), Met),
            (1499.0, None, None, AtLeast(1500.0), Missed),
            (2.0, Some(10.0), None, TimesBetter(5.0), Met),
            (2.1, Some(10.0), None, TimesBetter(5.0), Missed),
            (0.0, Some(10.0), None, TimesBetter(5.0), Missed),
            (2.0, None, None, TimesBetter(5.0), NotJudged),
            (15.0, None, Some(10.0), GrowsAtMost(1.5), Met),
            (16.0, None, Some(10.0), GrowsAtMost(1.5), Missed),
            (16.0, None, Some(-1.0), GrowsAtMost(1.5), Missed),
        ] {
            let figure = Figure { upstream, smaller, ..Figure::new("", "", value).target(target) };
            assert_eq!(
                [true, false].map(|judged| figure.verdict(judged)),
                [Some(verdict), Some(NotJudged)],
                "{figure:?}"
            );
        }
    }

    #[test]
    fn a_higher_rate_is_better() {
        let rate = Figure { upstream: Some(10.0), ..Figure::rate("", 80, Duration::from_secs(2)) };
        assert_eq!(rate.ratio(), Some(4.0));
    }

    #[test]
    fn numbers_are_short() {
        let values = [0.0, 0.0123, 1.5, 10.0, 99.99, 100.0, 4096.0, -123_456.0, 1_234_567.8, f64::INFINITY];
        assert_eq!(
            values.map(number),
            ["0", "0.012", "1.5", "10", "100", "100", "4,096", "-123,456", "1,234,568", "-"]
        );
    }
}
