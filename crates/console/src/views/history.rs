//! An object's history, which only the server has.

use std::time::Duration;

use serde_json::{Value, json};
use setpoint_explain::history::History;
use tokio::time::{Instant, timeout};

use super::object::discovered;
use super::request::Subject;
use crate::cluster::Cluster;

/// It is then read again though the object is the same, which checks the right to.
const KEPT: Duration = Duration::from_secs(10);
/// Other views wait meanwhile.
const PATIENCE: Duration = Duration::from_secs(5);

/// The history that was last read, so that a change elsewhere in the cluster costs no request.
#[derive(Default)]
pub(super) struct Latest(Option<Kept>);

struct Kept {
    subject: Subject,
    version: Option<String>,
    at: Instant,
    outline: Value,
}

impl Latest {
    pub(super) async fn of(&mut self, cluster: &Cluster, subject: &Subject) -> Value {
        let version = subject.find(&cluster.known()).map(|item| item.object.metadata().resource_version.clone());
        let kept = match self.0.take() {
            Some(kept) if kept.subject == *subject && kept.version == version && kept.at.elapsed() < KEPT => kept,
            _ => {
                let outline = read(cluster, subject).await.unwrap_or_else(|error| json!({"error": error}));
                Kept { subject: subject.clone(), version, at: Instant::now(), outline }
            }
        };
        self.0.insert(kept).outline.clone()
    }
}

async fn read(cluster: &Cluster, subject: &Subject) -> Result<Value, String> {
    let (kind, key) = {
        let (known, home) = (cluster.known(), &cluster.scope.namespace);
        let shelf = known.shelf(&subject.resource).filter(|_| home.is_empty() || *home == subject.namespace);
        let found =
            shelf.and_then(|it| Some((discovered(&known, it)?.clone(), it.key(&subject.namespace, &subject.name))));
        found.ok_or("this console does not follow that object")?
    };
    let outline = async {
        let history = History::read(&cluster.client, &kind.resource, &kind.kind, &key)
            .await
            .map_err(|error| error.to_string())?;
        Ok(history.outline(&cluster.client).await)
    };
    timeout(PATIENCE, outline).await.map_err(|_| "the API server has not answered")?
}
