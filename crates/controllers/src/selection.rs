//! Which controllers run.

use crate::roster::{Controller, ROSTER};

/// Kubernetes leaves these out of `*`.
const OFF_BY_DEFAULT: [&str; 2] = ["bootstrap-signer-controller", "token-cleaner-controller"];

/// Kubernetes' other controllers, under each of their names.
const UNBUILT: &[&str] = &[
    "persistentvolume-attach-detach-controller",
    "attachdetach",
    "resourceclaim-controller",
    "resource-claim-controller",
    "device-taint-eviction-controller",
    "cloud-node-lifecycle-controller",
    "cloud-node-lifecycle",
    "node-route-controller",
    "route",
    "kube-apiserver-serving-clustertrustbundle-publisher-controller",
    "podcertificaterequest-cleaner-controller",
    "selinux-warning-controller",
    "storage-version-migrator-controller",
    "storageversion-garbage-collector-controller",
    "storage-version-gc",
];

/// A choice of controllers, as `--controllers` gives it. The default is `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    /// Each controller that is named, by its first name, and whether it is to run.
    named: Vec<(&'static str, bool)>,
    has_star: bool,
    unbuilt: Vec<&'static str>,
}

/// A name that no controller has.
#[derive(Debug, thiserror::Error)]
#[error("--controllers names {0:?}, which is no controller\n  The controllers are {names}.", names = names())]
pub struct UnknownController(String);

fn names() -> String {
    let mut names: Vec<_> = ROSTER.iter().map(Controller::name).collect();
    names.sort_unstable();
    names.join(", ")
}

impl Selection {
    /// Reads items of the forms `name`, `-name` and `*`. The first that names a controller decides for it.
    pub fn new<'a>(items: impl IntoIterator<Item = &'a str>) -> Result<Self, UnknownController> {
        let mut selection = Self { has_star: false, ..Self::default() };
        for item in items.into_iter().map(str::trim).filter(|item| !item.is_empty()) {
            let (name, runs) = item.strip_prefix('-').map_or((item, true), |name| (name, false));
            if item == "*" {
                selection.has_star = true;
            } else if let Some(controller) = ROSTER.iter().find(|controller| controller.names.contains(&name)) {
                selection.named.push((controller.name(), runs));
            } else {
                let known = UNBUILT.iter().find(|known| **known == name).ok_or(UnknownController(name.into()))?;
                selection.unbuilt.extend(runs.then_some(known));
            }
        }
        Ok(selection)
    }

    /// The controllers that were asked for by name, and that only Kubernetes has.
    pub fn unbuilt(&self) -> &[&'static str] {
        &self.unbuilt
    }

    /// Whether the controller with this first name is to run.
    pub fn runs(&self, name: &str) -> bool {
        ROSTER.iter().any(|controller| controller.name() == name && self.includes(controller))
    }

    pub(crate) fn includes(&self, controller: &Controller) -> bool {
        let named = self.named.iter().find(|(name, _)| *name == controller.name());
        named.map_or(self.has_star && !OFF_BY_DEFAULT.contains(&controller.name()), |(_, runs)| *runs)
    }
}

impl Default for Selection {
    fn default() -> Self {
        Self { named: Vec::new(), has_star: true, unbuilt: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn running(list: &str) -> Vec<&'static str> {
        let selection = Selection::new(list.split(',')).unwrap();
        ROSTER.iter().filter(|controller| selection.includes(controller)).map(Controller::name).collect()
    }

    #[test]
    fn a_name_outweighs_the_star_and_the_first_mention_decides() {
        let all_but_one: Vec<_> = running("*").into_iter().filter(|name| *name != "deployment-controller").collect();
        assert_eq!(all_but_one.len() + 1, running("*").len());
        for list in ["*,-deployment", "-deployment-controller, *", "*,-deployment,deployment-controller,-attachdetach"]
        {
            assert_eq!(running(list), all_but_one, "{list}");
        }
        assert_eq!(running("replicaset,-deployment"), ["replicaset-controller"]);
        assert_eq!(running(""), [""; 0]);
    }

    #[test]
    fn only_a_name_that_kubernetes_lacks_too_is_refused() {
        assert_eq!(Selection::new(["*", "route", "-service"]).unwrap().unbuilt(), ["route"]);
        for item in ["deploy", "-", "-*", "--job"] {
            assert!(Selection::new([item]).unwrap_err().to_string().contains("deployment-controller"), "{item}");
        }
    }

    #[test]
    fn no_name_stands_for_two_controllers() {
        let mut seen = HashSet::new();
        let names = ROSTER.iter().flat_map(|controller| controller.names).chain(UNBUILT);
        assert_eq!(names.filter(|name| !seen.insert(**name)).collect::<Vec<_>>(), [&""; 0]);
    }
}
