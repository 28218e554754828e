//! Which resources a server has.

use std::collections::HashSet;

use http::Method;
use setpoint_api::apidiscovery::v2::{APIGroupDiscovery, APIGroupDiscoveryList};

use super::{Client, Error, Resource};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Everything that a server serves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Discovery {
    /// Each version of each resource, the preferred version of a group first.
    pub resources: Vec<Discovered>,
    /// The group versions whose server did not answer, so that `resources` may lack some of theirs.
    pub stale: Vec<String>,
}

/// One version of one resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Discovered {
    /// Where it is served.
    pub resource: Resource,
    /// The kind of its objects.
    pub kind: String,
    /// What can be done with it, such as `list` and `deletecollection`.
    pub verbs: Vec<String>,
    /// True for exactly one version of each resource.
    pub preferred: bool,
    /// Whether its objects have the `scale` subresource.
    pub scalable: bool,
}

impl Discovered {
    /// Whether it has all of these verbs.
    pub fn supports(&self, verbs: &[&str]) -> bool {
        verbs.iter().all(|verb| self.verbs.iter().any(|has| has == verb))
    }
}

impl Discovery {
    /// Whether the server of `group` is down, so that it may have more kinds than are listed.
    pub fn is_stale(&self, group: &str) -> bool {
        self.stale.iter().any(|stale| stale.split('/').next() == Some(group))
    }

    /// The resource that serves objects of this `apiVersion` and `kind`.
    pub fn find(&self, api_version: &str, kind: &str) -> Option<&Discovered> {
        self.resources.iter().find(|found| found.kind == kind && found.resource.api_version() == api_version)
    }

    fn add(&mut self, group: &APIGroupDiscovery) {
        let name = &group.metadata.name;
        let mut seen = HashSet::new();
        for version in &group.versions {
            if version.freshness == "Stale" {
                self.stale.push(format!("{name}/{}", version.version));
            }
            for served in &version.resources {
                // An entry without a kind only holds subresources.
                let Some(kind) = served.response_kind.as_ref().filter(|kind| !kind.kind.is_empty()) else { continue };
                self.resources.push(Discovered {
                    resource: Resource {
                        group: name.clone().into(),
                        version: version.version.clone().into(),
                        plural: served.resource.clone().into(),
                        namespaced: served.scope == "Namespaced",
                    },
                    kind: kind.kind.clone(),
                    verbs: served.verbs().to_vec(),
                    preferred: seen.insert(&served.resource),
                    scalable: served.subresources.iter().any(|part| part.subresource == "scale"),
                });
            }
        }
    }
}

impl Client {
    /// Asks the server what it serves.
    pub async fn discover(&self) -> Result<Discovery, Error> {
        let mut discovery = Discovery::default();
        self.groups().await?.iter().for_each(|group| discovery.add(group));
        Ok(discovery)
    }

    /// The resources that have this short or singular name, each as `plural.group`.
    pub async fn resources_called(&self, name: &str) -> Result<Vec<String>, Error> {
        let mut found = Vec::new();
        for group in self.groups().await? {
            let resources = group.versions.iter().flat_map(|version| &version.resources);
            let meant =
                resources.filter(|it| it.short_names.iter().chain([&it.singular_resource]).any(|it| it == name));
            found.extend(
                meant.map(|it| format!("{}.{}", it.resource, group.metadata.name).trim_end_matches('.').into()),
            );
        }
        Ok(found)
    }

    async fn groups(&self) -> Result<Vec<APIGroupDiscovery>, Error> {
        let mut all = Vec::new();
        for path in ["/api", "/apis"] {
            let groups: APIGroupDiscoveryList = self.exchange(Method::GET, path, AGGREGATED, None).await?.decode()?;
            if groups.type_meta.kind != "APIGroupDiscoveryList" {
                return Err(Error::reply(format_args!("{path} is not served as aggregated discovery")));
            }
            all.extend(groups.items.into_iter().flatten());
        }
        Ok(all)
    }
}
