//! What the page shows, as JSON. `page/types.d.ts` has the shapes.

mod card;
mod charts;
mod findings;
mod history;
mod list;
mod note;
mod object;
mod overview;
mod request;
mod status;
mod tree;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use request::{Parameters, View};
use serde_json::{Value, json};
use setpoint_explain::why::{Inquirer, Question};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use self::findings::Findings;
use self::request::Subject;
use self::status::Status;
use crate::cluster::{Cluster, now};

/// A page then asks again, which is also how a cause that depends on the time comes to show.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// After a view is made, the next update waits this many times as long, so that a busy cluster costs a share of a core.
const REST_FACTOR: u32 = 3;
const SHORTEST_REST: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(5);

pub(crate) struct Views {
    cluster: Arc<Cluster>,
    /// One view is made at a time.
    desk: Mutex<Desk>,
}

struct Desk {
    inquirer: Inquirer,
    history: history::Latest,
    rests_until: Instant,
}

impl Views {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        let inquirer = Inquirer::new(cluster.client.clone());
        let desk = Desk { inquirer, history: history::Latest::default(), rests_until: Instant::now() };
        Self { cluster, desk: Mutex::new(desk) }
    }

    /// The view, once its tag is another than `seen`. `None` if it stays the same for long.
    pub(crate) async fn next(&self, view: &View, seen: &str) -> Option<String> {
        let (mut changes, deadline) = (self.cluster.changes(), Instant::now() + LONGEST_WAIT);
        while Instant::now() < deadline {
            // Someone who has just followed a link is not kept waiting.
            if !seen.is_empty() {
                let rests_until = self.desk.lock().await.rests_until;
                sleep_until(rests_until).await;
            }
            changes.mark_unchanged();
            let (content, mut hasher) = (self.make(view).await.to_string(), DefaultHasher::new());
            content.hash(&mut hasher);
            let tag = format!("{:x}", hasher.finish());
            if tag != seen {
                return Some(format!(r#"{{"tag":"{tag}","content":{content}}}"#));
            }
            timeout_at(deadline, changes.changed()).await.ok()?.ok()?;
        }
        None
    }

    async fn make(&self, view: &View) -> Value {
        let mut desk = self.desk.lock().await;
        let (began, status) = (Instant::now(), Status::of(&self.cluster));
        let made = if status.has_anything_to_show() { self.compose(view, &mut desk).await } else { Value::Null };
        let (ended, rest) = (Instant::now(), began.elapsed() * REST_FACTOR);
        desk.rests_until = (desk.rests_until.max(ended) + rest).clamp(ended + SHORTEST_REST, ended + LONGEST_REST);
        json!({"status": status, "view": made})
    }

    async fn compose(&self, view: &View, desk: &mut Desk) -> Value {
        let (cluster, second) = (&*self.cluster, now() as i64);
        let everything = || Some(Question::All(cluster.scope.namespace.clone()));
        let one = |subject: &Subject| object::question(&cluster.known(), subject);
        match view {
            View::Overview => {
                let findings = Findings::ask(&mut desk.inquirer, cluster, everything()).await;
                overview::of(&cluster.known(), &findings, second)
            }
            View::Workloads(filter) => {
                let findings = Findings::ask(&mut desk.inquirer, cluster, everything()).await;
                list::of(&cluster.known(), &findings, filter)
            }
            View::Object(subject) => {
                let findings = Findings::ask(&mut desk.inquirer, cluster, one(subject)).await;
                let known = cluster.known();
                let tree = subject.find(&known).map(|item| tree::around(&known, &findings, item));
                json!({"name": "object", "head": object::head(&known, &findings, subject), "tree": tree})
            }
            View::History(subject) => {
                let findings = Findings::ask(&mut desk.inquirer, cluster, one(subject)).await;
                let history = desk.history.of(cluster, subject).await;
                json!({"name": "history", "head": object::head(&cluster.known(), &findings, subject), "history": history})
            }
            View::Charts { resource, minutes } => charts::of(&cluster.known(), resource, *minutes, second),
        }
    }
}
