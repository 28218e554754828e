//! A commit, rendered into objects.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use setpoint_manifest::{Malformed, Manifest, defined_by};
use setpoint_reconcile::{Discovered, Key};
use setpoint_source::File;

use super::spec::Helm;
use crate::body::{digest, tidy};
use crate::spec::short;

const MOST_OBJECTS: usize = 10_000;
/// Each takes a watch in each cluster.
pub(super) const MOST_SCOPES: usize = 1000;

/// The commit's id, a slash, and a digest of the recipe. Equal ones give the same objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct ReleaseId(pub(super) String);

/// How a commit is rendered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Recipe {
    pub(super) path: String,
    /// For objects that name none.
    pub(super) namespace: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) helm: Option<Helm>,
    /// Of the objects that came of it.
    pub(super) scopes: BTreeSet<Scope>,
}

/// The objects of one kind in one namespace, which means nothing if the kind turns out to have none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Scope {
    pub(super) group: String,
    pub(super) kind: String,
    pub(super) namespace: String,
}

#[derive(Debug, Default)]
pub(super) struct Release {
    pub(super) id: ReleaseId,
    pub(super) recipe: Recipe,
    pub(super) objects: Vec<Wanted>,
    /// The resources that its own definitions add.
    pub(super) defined: Vec<Discovered>,
    /// A chart's hooks for events that a Sync does not have.
    pub(super) left_out: Vec<String>,
    by_name: HashMap<String, Vec<usize>>,
}

/// One object of a release.
#[derive(Debug)]
pub(super) struct Wanted {
    pub(super) origin: String,
    pub(super) api_version: String,
    pub(super) scope: Scope,
    pub(super) name: String,
    /// Without a namespace. Text takes a fraction of a tree's memory.
    json: Box<str>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Faulty {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("{object} is in both {first} and {second}, and differs")]
    Twice { object: String, first: String, second: String },
    #[error("{origin}: the Secret's {field} is not a string; put it in quotes")]
    NotText { origin: String, field: String },
    #[error("it has more than {MOST_OBJECTS} objects; split it among several Syncs")]
    TooManyObjects,
    #[error("it has more than {MOST_SCOPES} pairs of a kind and a namespace; split it among several Syncs")]
    TooManyScopes,
}

impl ReleaseId {
    pub(super) fn new(commit: &str, Recipe { path, namespace, helm, .. }: &Recipe) -> Self {
        Self(format!("{commit}/{}", digest(&json!([path, namespace, helm]).to_string(), 6)))
    }

    pub(super) fn commit(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }
}

/// Such as `commit 1a2b3c4d5e`.
impl fmt::Display for ReleaseId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "commit {}", short(self.commit()))
    }
}

impl Release {
    pub(super) fn read(id: ReleaseId, recipe: Recipe, files: &[File]) -> Result<Self, Faulty> {
        let mut release = Self { id, recipe, ..Self::default() };
        for file in files {
            setpoint_manifest::parse(&file.name, &file.content)?.into_iter().try_for_each(|it| release.add(it))?;
        }
        release.recipe.scopes = release.objects.iter().map(|object| object.scope.clone()).collect();
        if release.recipe.scopes.len() > MOST_SCOPES { Err(Faulty::TooManyScopes) } else { Ok(release) }
    }

    /// Whether it has the object at `key`, whose namespace is empty if the kind has none.
    pub(super) fn has(&self, group: &str, kind: &str, key: &Key) -> bool {
        self.find(group, kind, key).is_some()
    }

    fn find(&self, group: &str, kind: &str, key: &Key) -> Option<&Wanted> {
        self.by_name.get(key.name())?.iter().filter_map(|index| self.objects.get(*index)).find(
            |Wanted { scope, .. }| {
                scope.group == group && scope.kind == kind && ["", &scope.namespace].contains(&key.namespace())
            },
        )
    }

    fn add(&mut self, manifest: Manifest) -> Result<(), Faulty> {
        if is_idle_hook(&manifest.body) {
            self.left_out.push(format!("{} {}", manifest.kind, manifest.name));
            return Ok(());
        }
        self.defined.extend(defined_by(&manifest.body));
        let Manifest { origin, api_version, kind, namespace, name, mut body } = manifest;
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group).to_owned();
        let namespace = if namespace.is_empty() { self.recipe.namespace.clone() } else { namespace };
        if let Some(field) = not_text(&body).filter(|_| (&*group, &*kind) == ("", "Secret")) {
            return Err(Faulty::NotText { origin, field });
        }
        tidy(&group, &kind, &mut body);
        let json = body.to_string().into();
        match self.find(&group, &kind, &Key::new(&namespace, &name)) {
            Some(first) if first.json == json => Ok(()),
            Some(first) => {
                Err(Faulty::Twice { object: format!("{kind} {name}"), first: first.origin.clone(), second: origin })
            }
            None if self.objects.len() == MOST_OBJECTS => Err(Faulty::TooManyObjects),
            None => {
                self.by_name.entry(name.clone()).or_default().push(self.objects.len());
                self.objects.push(Wanted { origin, api_version, scope: Scope { group, kind, namespace }, name, json });
                Ok(())
            }
        }
    }
}

impl PartialEq for Release {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Wanted {
    pub(super) fn body(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

/// A server's own words for this would have the value.
fn not_text(secret: &Value) -> Option<String> {
    ["data", "stringData"].iter().find_map(|field| {
        let (key, _) = secret[field].as_object()?.iter().find(|(_, value)| !value.is_string() && !value.is_null())?;
        Some(format!("{field}.{key}"))
    })
}

/// A hook for a deletion, a rollback or a test would otherwise run at once.
fn is_idle_hook(body: &Value) -> bool {
    let events = body["metadata"]["annotations"]["helm.sh/hook"].as_str();
    events.is_some_and(|events| !events.contains("install") && !events.contains("upgrade"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";

    fn read(documents: &[&str]) -> Result<Release, String> {
        let recipe = Recipe { namespace: "shop".into(), ..Recipe::default() };
        let file = File { name: "f".into(), content: format!("---\n{}", documents.join("\n---\n")).into() };
        Release::read(ReleaseId::default(), recipe, &[file]).map_err(|error| error.to_string())
    }

    #[test]
    fn an_object_may_be_repeated_but_not_contradicted() {
        let placed = MAP.replace("name: a", "name: a, namespace: shop, uid: old");
        let release = read(&[MAP, &placed, &placed.replace("shop", "other")]).unwrap();
        assert_eq!((release.objects.len(), release.recipe.scopes.len()), (2, 2));
        assert!(release.has("", "ConfigMap", &Key::new("other", "a")));
        assert!(!release.has("", "ConfigMap", &Key::new("third", "a")));
        let error = read(&[MAP, &MAP.replace("}}", "}, data: {b: c}}")]).unwrap_err();
        assert_eq!(error, "ConfigMap a is in both f, document 1 and f, document 2, and differs");
    }

    #[test]
    fn a_secrets_plain_values_become_data() {
        let secret = "{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {a: eA==}, stringData: {b: text}}";
        let body = read(&[secret]).unwrap().objects[0].body();
        assert_eq!((&body["data"], body.get("stringData")), (&json!({"a": "eA==", "b": "dGV4dA=="}), None));
        let error = read(&[&secret.replace("text", "5")]).unwrap_err();
        assert_eq!(error, "f, document 1: the Secret's stringData.b is not a string; put it in quotes");
    }

    #[test]
    fn only_hooks_for_installs_and_upgrades_are_applied() {
        let hook =
            |name, events| MAP.replace("name: a", &format!("name: {name}, annotations: {{helm.sh/hook: '{events}'}}"));
        let release = read(&[&hook("a", "pre-install,pre-upgrade"), &hook("b", "pre-delete")]).unwrap();
        assert_eq!((release.objects.len(), &release.left_out[..]), (1, &["ConfigMap b".to_owned()][..]));
    }

    #[test]
    fn the_id_follows_the_commit_and_the_recipe() {
        let recipe = Recipe { path: "deploy".into(), namespace: "shop".into(), ..Recipe::default() };
        let id = ReleaseId::new("c0ffee", &recipe);
        // Stored records hold ids, so the digest must never change.
        assert_eq!((id.commit(), &*id.0), ("c0ffee", "c0ffee/b1416839a2a5"));
        assert_ne!(id, ReleaseId::new("c0ffee", &Recipe { helm: Some(Helm::default()), ..recipe }));
    }
}
