//! The real Prometheus, on the shipped configuration.

use std::fs;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::Api;
use crate::process::{Home, Process, eventually};
use crate::shipped::{self, items};
use crate::{caller, serve};

/// Between two questions, so that asking does not hold up scraping.
pub(crate) const PAUSE: Duration = Duration::from_millis(250);

/// How many times shorter the intervals and each alert's `for` are made. More would leave a scrape too little time on
/// a busy machine. Queries keep their windows and thresholds. With `SETPOINT_REAL_TIME` set, nothing is shortened.
fn haste() -> u32 {
    if std::env::var_os("SETPOINT_REAL_TIME").is_some() { 1 } else { 5 }
}

fn shorten(duration: &mut Value) {
    let text = duration.as_str().unwrap();
    let (count, unit) = text.split_at(text.len() - 1);
    let (_, millis) = [("s", 1000), ("m", 60_000)].into_iter().find(|(name, _)| *name == unit).expect(text);
    *duration = format!("{}ms", count.parse::<u32>().unwrap() * millis / haste()).into();
}

fn items_mut(list: &mut Value) -> &mut [Value] {
    list.as_array_mut().unwrap()
}

/// Fails unless it succeeds.
pub(crate) fn promtool(words: &[&str], files: &[PathBuf], input: &str) {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
    let done = Command::new("promtool").args(words).args(files).stdin(stdin).output().expect("promtool on PATH");
    let said = [done.stdout, done.stderr].concat();
    assert!(done.status.success(), "promtool {words:?}:\n{}", String::from_utf8_lossy(&said));
}

pub(crate) struct Prometheus {
    api: Api,
    _process: Process,
}

impl Prometheus {
    /// Scrapes these ports on loopback, by job, and trusts the cluster in the folder `data`.
    pub(crate) async fn start(home: &Home, token: &str, targets: &[(&str, u16)]) -> Self {
        let [mut config, mut alerts] =
            ["prometheus.yaml", "alerts.yaml"].map(|file| shipped::yaml(&shipped::path(file)).remove(0));
        for job in items_mut(&mut config["scrape_configs"]) {
            let own = targets.iter().filter(|(name, _)| job["job_name"] == *name);
            job["static_configs"][0]["targets"] = own.map(|(_, port)| format!("127.0.0.1:{port}")).collect();
        }
        shorten(&mut config["global"]["scrape_interval"]);
        shorten(&mut config["global"]["evaluation_interval"]);
        for rule in items_mut(&mut alerts["groups"]).iter_mut().flat_map(|group| items_mut(&mut group["rules"])) {
            shorten(&mut rule["for"]);
        }
        home.write("monitoring/prometheus.yaml", config.to_string());
        home.write("monitoring/alerts.yaml", alerts.to_string());
        home.write("monitoring/token", token);
        fs::copy(shipped::path("records.yaml"), home.path("monitoring/records.yaml")).unwrap();
        fs::copy(home.path("data/ca.crt"), home.path("monitoring/ca.crt")).unwrap();

        let (process, url) = serve::prometheus(&home.path("monitoring")).await;
        let api = caller::connect(json!({"server": url}), json!({})).await;
        Self { api, _process: process }
    }

    async fn ask(&self, endpoint: &str, parameter: &str, query: &str) -> Value {
        let escaped = String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")));
        let answer = self.api.send(Method::GET, &format!("/api/v1/{endpoint}?{parameter}={escaped}"), None).await;
        answer.unwrap_or_else(|error| panic!("{query}: {error}"))["data"].take()
    }

    /// The labels of each result. It fails if the query is refused.
    pub(crate) async fn query(&self, query: &str) -> Vec<Value> {
        items(&self.ask("query", "query", query).await["result"]).iter().map(|it| it["metric"].clone()).collect()
    }

    pub(crate) async fn wait_for(&self, query: &str) -> Vec<Value> {
        eventually(query, async || {
            tokio::time::sleep(PAUSE).await;
            Some(self.query(query).await).filter(|results| !results.is_empty())
        })
        .await
    }

    /// The labels of each series that has ever matched.
    pub(crate) async fn series(&self, selector: &str) -> Vec<Value> {
        items(&self.ask("series", "match%5B%5D", selector).await).into()
    }

    /// Every rule, with its `health`, and an alert's `state`.
    pub(crate) async fn rules(&self) -> Vec<Value> {
        let answer = self.api.get("/api/v1/rules").await;
        items(&answer["data"]["groups"]).iter().flat_map(|group| items(&group["rules"])).cloned().collect()
    }
}
