//! Prints each figure as it comes, and keeps all for the verdict, the JSON and the chart.

mod chart;
mod figure;

use serde::Serialize;

pub(crate) use figure::{Figure, Target};
use figure::{Verdict, number};

use crate::{Error, Result};

#[derive(Serialize)]
struct Row {
    workload: String,
    #[serde(flatten)]
    figure: Figure,
    ratio: Option<f64>,
    verdict: Option<Verdict>,
}

#[derive(Default, Serialize)]
pub(crate) struct Report {
    figures: Vec<Row>,
    /// Why workloads did not reach their end.
    failures: Vec<String>,
    #[serde(skip)]
    workload: String,
    #[serde(skip)]
    judged: bool,
    /// The heads of the columns that were printed last.
    #[serde(skip)]
    heads: Option<[&'static str; 3]>,
}

impl Report {
    pub(crate) fn begin(&mut self, workload: &str, judged: bool) {
        println!("\n== {workload}");
        (self.workload, self.judged, self.heads) = (workload.into(), judged, None);
    }

    pub(crate) fn add(&mut self, figure: Figure) {
        let heads = match figure {
            Figure { upstream: Some(_), .. } => ["Kubernetes", "Setpoint", "ratio"],
            Figure { smaller: Some(_), .. } => ["N", "10 N", "ratio"],
            _ => ["", "Setpoint", ""],
        };
        if self.heads.replace(heads) != Some(heads) {
            print("", heads, "floor", "target", "");
        }
        let (ratio, verdict) = (figure.ratio(), figure.verdict(self.judged));
        let cell = |value: Option<f64>| value.map(number).unwrap_or_default();
        let cells = [figure.upstream.or(figure.smaller), Some(figure.value), ratio].map(cell);
        let target = figure.target.map(|target| target.to_string()).unwrap_or_default();
        let word = verdict.map_or("", |verdict| match verdict {
            Verdict::Met => "met",
            Verdict::Missed => "MISSED",
            Verdict::NotJudged => "not judged",
        });
        let title = format!("{}, {}", figure.name, figure.unit);
        print(title.trim_end_matches(", "), cells.each_ref().map(String::as_str), &cell(figure.floor), &target, word);
        self.figures.push(Row { workload: self.workload.clone(), figure, ratio, verdict });
    }

    /// Setpoint's figures, each with its namesake from Kubernetes if there is one.
    pub(crate) fn add_beside(&mut self, upstream: &[Figure], setpoint: Vec<Figure>) {
        for figure in setpoint {
            self.add(Figure { upstream: namesake(upstream, &figure), ..figure });
        }
    }

    pub(crate) fn add_grown(&mut self, smaller: &[Figure], larger: Vec<Figure>) {
        for figure in larger {
            self.add(Figure { smaller: namesake(smaller, &figure), ..figure });
        }
    }

    pub(crate) fn fail(&mut self, error: &Error) {
        println!("FAILED: {error}");
        self.failures.push(format!("{}: {error}", self.workload));
    }

    pub(crate) fn misses(&self) -> Vec<String> {
        let missed = self.figures.iter().filter(|row| row.verdict == Some(Verdict::Missed));
        let missed = missed.filter_map(|Row { workload, figure, ratio, .. }| {
            let Figure { name, unit, value, target, .. } = figure;
            let ratio = ratio.map(|ratio| format!(" (ratio {})", number(ratio))).unwrap_or_default();
            Some(format!("{workload}: {name} is {} {unit}{ratio}; the target is {}", number(*value), (*target)?))
        });
        missed.chain(self.failures.iter().cloned()).collect()
    }

    pub(crate) fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    pub(crate) fn chart(&self) -> Result<String> {
        let charted = self.figures.iter().filter(|row| row.figure.in_chart && row.figure.upstream.is_some());
        let bars =
            charted.filter_map(|row| Some((row.figure.name.as_str(), row.ratio.filter(|ratio| ratio.is_finite())?)));
        chart::draw(&Vec::from_iter(bars))
    }
}

fn namesake(figures: &[Figure], of: &Figure) -> Option<f64> {
    figures.iter().find(|figure| figure.name == of.name).map(|figure| figure.value)
}

fn print(title: &str, [other, value, ratio]: [&str; 3], floor: &str, target: &str, verdict: &str) {
    let line = format!("{title:<54}{other:>11}{value:>11}{ratio:>8}{floor:>8}  {target:<13}{verdict}");
    println!("{}", line.trim_end());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_miss_and_failure_is_named() {
        let get = |value| Figure::new("Get", "µs", value).target(Target::TimesBetter(5.0));
        let mut report = Report::default();
        report.begin("small", false);
        report.add_beside(&[get(40.0)], vec![get(10.0)]);
        report.fail(&"a wrong reply".into());
        report.begin("full", true);
        report.add_beside(&[Figure::new("List", "µs", 900.0), get(40.0)], vec![get(10.0), get(8.0)]);
        assert_eq!(report.misses(), ["full: Get is 10 µs (ratio 4); the target is ratio ≥ 5", "small: a wrong reply"]);
    }
}
