//! The deepest cause of a part that is not ready, as `why` finds it.
//!
//! It lies in objects that no instance watches, so it is asked for again while the part is behind, ever more rarely.

use std::time::Duration;

use serde_json::Value;
use setpoint_explain::why::{self, Question};
use setpoint_reconcile::Client;
use tokio::time::Instant;

use crate::address::Address;
use crate::task::Backoff;

/// Most parts are ready before the first.
const ASK: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };

pub(super) struct Inquiry {
    /// It may also list nodes, storage classes and the like, which instances may not.
    client: Client,
    open: Option<Open>,
}

struct Open {
    about: Address,
    asked: u32,
    due: Instant,
    cause: Option<Cause>,
}

#[derive(Clone)]
pub(super) struct Cause {
    /// Such as `pod/web-1 cannot get its image`. They hold no time, so they change only with the cause.
    pub(super) words: String,
    /// Whether waiting will not help.
    pub(super) is_final: bool,
}

impl Inquiry {
    pub(super) fn new(client: Client) -> Self {
        Self { client, open: None }
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.open.as_ref().map(|open| open.due)
    }

    /// What was last found in `suspect`.
    pub(super) async fn cause(&mut self, suspect: Option<&Address>) -> Option<Cause> {
        self.open.take_if(|open| Some(&open.about) != suspect);
        let about = suspect?.clone();
        let open = self.open.get_or_insert(Open { about, asked: 0, due: ASK.due(1), cause: None });
        if open.due <= Instant::now() {
            open.cause = ask(&self.client, &open.about).await;
            open.asked = open.asked.saturating_add(1);
            open.due = ASK.due(open.asked);
        }
        open.cause.clone()
    }
}

async fn ask(client: &Client, about: &Address) -> Option<Cause> {
    let discovery = client.discover().await.ok()?;
    let kind = discovery.find(&about.resource.api_version(), &about.kind)?.clone();
    let answer = why::ask(client, &discovery, &Question::One(kind, about.key.clone())).await.ok()?.to_json();
    // That nothing is wrong cannot be told from a part of the facts.
    let is_whole = answer["unreadable"].as_array().is_none_or(Vec::is_empty);
    let cause = answer["causes"].get(0).filter(|cause| is_whole || cause["reason"] != "InProgress")?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let last = cause["chain"].as_array()?.last()?;
    let words = format!("{}/{}: {}", text(&last["kind"]).to_lowercase(), text(&last["name"]), text(&cause["message"]));
    Some(Cause { words, is_final: cause["waitingHelps"] == "no" })
}
