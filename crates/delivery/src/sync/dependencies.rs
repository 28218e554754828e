//! Whether the Syncs that one depends on are ready for it to take a commit.

use std::collections::HashSet;

use serde_json::Value;

use crate::condition::{Condition, Truth};
use crate::spec::short;

/// What is read of another Sync.
pub(super) struct Peer {
    pub(super) generation: i64,
    pub(super) spec: Value,
    pub(super) conditions: Vec<Condition>,
    pub(super) source_revision: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Obstacle {
    #[error("dependsOn leads in a circle: {}", .0.join(" → "))]
    Circle(Vec<String>),
    #[error("it depends on the Sync {0}, which does not exist")]
    Missing(String),
    #[error("it depends on the Sync {0}, which is not ready")]
    Unready(String),
    /// They follow the same ref, and one has seen a commit that the other has not.
    #[error("it depends on the Sync {name}, which is at commit {}", short(.commit))]
    Elsewhere { name: String, commit: String },
}

pub(super) fn names_in(spec: &Value) -> impl Iterator<Item = &str> {
    spec["dependsOn"].as_array().into_iter().flatten().filter_map(|it| it["name"].as_str())
}

/// What keeps the Sync `name` from taking `commit`. `find` looks in its namespace.
pub(super) fn obstacle(name: &str, commit: &str, find: impl Fn(&str) -> Option<Peer>) -> Option<Obstacle> {
    let own = find(name)?.spec;
    circle(name, &find).map(Obstacle::Circle).or_else(|| {
        names_in(&own).find_map(|name| {
            let Some(peer) = find(name) else { return Some(Obstacle::Missing(name.into())) };
            let ready = Condition::ready_in(&peer.conditions).filter(|it| it.observed_generation == peer.generation);
            if ready.is_none_or(|ready| ready.status != Truth::True) {
                return Some(Obstacle::Unready(name.into()));
            }
            let is_twin = ["url", "ref"].iter().all(|field| peer.spec["source"][field] == own["source"][field]);
            let commit = Some(peer.source_revision).filter(|its| is_twin && its != commit)?;
            Some(Obstacle::Elsewhere { name: name.into(), commit })
        })
    })
}

fn circle(start: &str, find: &impl Fn(&str) -> Option<Peer>) -> Option<Vec<String>> {
    let (mut open, mut seen) = (vec![vec![start.to_owned()]], HashSet::new());
    while let Some(way) = open.pop() {
        let Some(peer) = way.last().and_then(|name| find(name)) else { continue };
        for name in names_in(&peer.spec).filter(|name| seen.insert((*name).to_owned())) {
            let longer = [&way[..], &[name.into()]].concat();
            if name == start {
                return Some(longer);
            }
            open.push(longer);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each Sync is its name, what it depends on, its repository, and the commit at which it is ready.
    fn judge(syncs: &[(&str, &[&str], &str, Option<&str>)]) -> Option<String> {
        let find = |name: &str| {
            let (_, needs, url, commit) = syncs.iter().find(|it| it.0 == name)?;
            let status = if commit.is_some() { Truth::True } else { Truth::False };
            let needs = Vec::from_iter(needs.iter().map(|name| json!({"name": name})));
            Some(Peer {
                generation: 1,
                spec: json!({"source": {"url": url}, "dependsOn": needs}),
                conditions: vec![Condition::ready((status, "", ""), 1, &[], Default::default())],
                source_revision: commit.unwrap_or_default().into(),
            })
        };
        obstacle("app", "new", find).map(|obstacle| obstacle.to_string())
    }

    #[test]
    fn a_dependency_on_the_same_ref_must_be_ready_at_the_same_commit() {
        let app = ("app", &["base"][..], "one", None);
        assert_eq!(judge(&[app, ("base", &[], "one", Some("new"))]), None);
        assert_eq!(judge(&[app, ("base", &[], "two", Some("old"))]), None);
        assert!(judge(&[app, ("base", &[], "one", Some("old"))]).unwrap().ends_with("is at commit old"));
        assert!(judge(&[app, ("base", &[], "one", None)]).unwrap().ends_with("is not ready"));
        assert!(judge(&[app]).unwrap().ends_with("does not exist"));
    }

    #[test]
    fn a_circle_is_named_only_by_those_in_it() {
        let app = ("app", &["a"][..], "", None);
        assert!(
            judge(&[app, ("a", &["b"], "", None), ("b", &["app"], "", None)]).unwrap().ends_with("app → a → b → app")
        );
        assert!(judge(&[app, ("a", &["b"], "", None), ("b", &["a"], "", None)]).unwrap().ends_with("is not ready"));
    }
}
