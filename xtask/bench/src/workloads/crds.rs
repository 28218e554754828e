//! Thousands of CustomResourceDefinitions, with the controllers that follow every kind running.

use std::collections::HashSet;
use std::time::Instant;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Plan;
use crate::api::Api;
use crate::cluster::Cluster;
use crate::load::{each, millis, poll};
use crate::objects::Custom;
use crate::population::LIMIT;
use crate::report::{Figure, Report};
use crate::wire::Encoding;
use crate::{Result, discovery};

const COUNT: usize = 2000;
const AT_ONCE: usize = 8;
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const OBJECT: &str = "sample";

pub(super) async fn run(plan: &Plan, report: &mut Report) -> Result {
    let kinds = Vec::from_iter((0..plan.size.of(COUNT)).map(Custom::new));
    let mut cluster = Cluster::control_plane(plan.setpoint(), &[]).await?;
    let (api, count) = (cluster.connect().await?, kinds.len());

    let ((), spent) = cluster.spend(install(&api, &kinds)).await?;
    report.add(Figure::new(format!("Until {count} CRDs are Established"), "s", spent.wall.as_secs_f64()));
    report.add(Figure::new("Install, CPU per CRD", "ms", millis(spent.cpu) / count as f64));
    let uses = each(0..count, AT_ONCE, async |number| use_once(&api, &kinds[number]).await);
    let (_, spent) = cluster.spend(uses).await?;
    report.add(Figure::new("First use, CPU per CRD", "ms", millis(spent.cpu) / count as f64));
    for turn in ["first", "again"] {
        describe(&api, &kinds, turn, report).await?;
    }
    report.add(Figure::new("Memory", "MiB", cluster.resident()?));
    report.add(Figure::new("Peak memory", "MiB", cluster.peak_resident()?));

    let path = |number: usize| format!("{}/{OBJECT}", collection(&kinds[number]));
    let launch = cluster.crash()?;
    cluster.await_ok(&path(count - 1)).await?;
    report.add(Figure::new("After kill -9, until a custom object is served", "s", launch.elapsed().as_secs_f64()));
    let api = cluster.connect().await?;
    each(0..count, AT_ONCE, async |number| verify(&api.parse(&path(number)).await?, &kinds[number])).await?;
    Ok(())
}

fn collection(kind: &Custom) -> String {
    format!("/apis/{}/v1/namespaces/default/{}", kind.group, kind.plural)
}

async fn install(api: &Api, kinds: &[Custom]) -> Result {
    /// Leaves the schema unbuilt.
    #[derive(Deserialize)]
    struct Definition {
        #[serde(default)]
        status: Value,
    }

    each(0..kinds.len(), AT_ONCE, async |number| api.create(DEFINITIONS, &kinds[number].definition()).await).await?;
    each(0..kinds.len(), AT_ONCE, async |number| {
        let path = format!("{DEFINITIONS}/{}", kinds[number].name());
        poll(LIMIT, &path, async || {
            let Definition { status } = api.parse(&path).await?;
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            Ok(conditions.any(|it| it["type"] == "Established" && it["status"] == "True").then_some(()))
        })
        .await
    })
    .await
    .map(drop)
}

async fn use_once(api: &Api, kind: &Custom) -> Result {
    let object = json!({
        "apiVersion": format!("{}/v1", kind.group),
        "kind": kind.kind,
        "metadata": {"name": OBJECT},
        "spec": {"block0": {"field0": kind.plural}},
    });
    verify(&api.post(&collection(kind), &object).await?, kind)
}

/// A custom object's keys come in any order, so it is parsed.
fn verify(object: &Value, kind: &Custom) -> Result {
    let is_right = object["metadata"]["name"] == OBJECT && object["spec"]["block0"]["field0"] == kind.plural;
    if is_right { Ok(()) } else { Err(format!("not the object of {}: {object}", kind.name()).into()) }
}

/// Times the documents that kubectl reads before it does anything.
async fn describe(api: &Api, kinds: &[Custom], turn: &str, report: &mut Report) -> Result {
    let mut add =
        |what, start: Instant| report.add(Figure::new(format!("{what}, {turn}"), "ms", millis(start.elapsed())));
    let start = Instant::now();
    let documents = discovery::fetch(api).await?;
    add("Discovery", start);
    let served = HashSet::<_>::from_iter(discovery::paths(&documents)?);
    if let Some(kind) = kinds.iter().find(|kind| !served.contains(&format!("/apis/{}/v1/{}", kind.group, kind.plural)))
    {
        return Err(format!("{} is not in discovery", kind.name()).into());
    }

    let start = Instant::now();
    let index: Value = api.parse("/openapi/v3").await?;
    add("OpenAPI v3 index", start);
    let url = |kind: &Custom| {
        let url = index["paths"][format!("apis/{}/v1", kind.group)]["serverRelativeURL"].as_str();
        url.ok_or_else(|| format!("{} is not in the OpenAPI index", kind.group))
    };
    kinds.iter().try_for_each(|kind| url(kind).map(drop))?;

    let (first, start) = (kinds.first().ok_or("there are no kinds")?, Instant::now());
    let document = api.fetch(url(first)?, Encoding::Json.media_type()).await?;
    add("OpenAPI v3 of one group", start);
    let is_described =
        |kind: &&Custom| memchr::memmem::find(&document, format!(" of {}. ", kind.kind).as_bytes()).is_some();
    let absent = kinds.iter().filter(|kind| kind.group == first.group).find(|kind| !is_described(kind));
    absent.map_or(Ok(()), |kind| Err(format!("{} is not in its group's OpenAPI", kind.name()).into()))
}
