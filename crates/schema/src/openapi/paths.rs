//! Which operations a resource has, and at which paths.

use std::collections::BTreeMap;

use setpoint_api::table::{self, Resource, Subresource, Type};

use super::operation::{Action, Operation};
use super::{Served, pascal_case};

/// Operations by their path below the root of the group version.
type Paths<'a> = BTreeMap<String, Vec<Operation<'a>>>;

/// What each verb does at the path of one object.
const OBJECT_VERBS: [(&str, Action); 4] =
    [("get", Action::Get), ("update", Action::Put), ("patch", Action::Patch), ("delete", Action::Delete)];

/// What a request or a reply holds.
#[derive(Clone, Copy)]
pub(super) enum Body<'a> {
    BuiltIn(&'static Type),
    /// By its name in OpenAPI.
    Custom(&'a str),
    Text,
}

/// A resource's own URL, or that of one of its subresources.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    /// Empty for the resource itself.
    pub(super) subresource: &'a str,
    pub(super) api_version: &'a str,
    pub(super) kind: &'a str,
    pub(super) body: Body<'a>,
    pub(super) verbs: &'a [&'a str],
}

/// A resource, built in or custom.
pub(super) struct Collection<'a> {
    pub(super) plural: &'a str,
    pub(super) namespaced: bool,
    pub(super) own: Target<'a>,
    pub(super) list: Body<'a>,
    /// The reply to a deletion.
    pub(super) deleted: Body<'a>,
    pub(super) subresources: Vec<Target<'a>>,
}

impl Body<'_> {
    pub(super) fn named(name: &str) -> Self {
        table::type_named(name).map_or(Self::Text, Self::BuiltIn)
    }
}

impl Collection<'_> {
    pub(super) fn of(served: &Served) -> Self {
        let &Resource { plural, namespaced, api_version, kind, verbs, object_type, list_type, .. } = served.resource;
        let body = Body::BuiltIn(object_type);
        let target = |&&Subresource { name, api_version, kind, object_type, verbs, .. }| Target {
            subresource: name,
            api_version,
            kind,
            body: Body::BuiltIn(object_type),
            verbs,
        };
        Self {
            plural,
            namespaced,
            own: Target { subresource: "", api_version, kind, body, verbs },
            list: list_type.map_or(Body::Text, Body::BuiltIn),
            deleted: if returns_deleted_object(served.resource) { body } else { Body::named("meta/v1.Status") },
            subresources: served.subresources.iter().map(target).collect(),
        }
    }

    pub(super) fn is_custom(&self) -> bool {
        matches!(self.own.body, Body::Custom(_))
    }

    pub(super) fn paths(&self) -> Paths<'_> {
        let (plural, kind) = (self.plural, self.own.kind);
        let (collection, subject) = match self.namespaced {
            true => (format!("/namespaces/{{namespace}}/{plural}"), format!("Namespaced{kind}")),
            false => (format!("/{plural}"), kind.to_string()),
        };
        let object = format!("{collection}/{{name}}");

        let mut routes = vec![
            ("list", Action::List, collection.clone(), subject.clone()),
            ("create", Action::Post, collection.clone(), subject.clone()),
            ("deletecollection", Action::DeleteCollection, collection.clone(), format!("Collection{subject}")),
            ("watch", Action::WatchList, format!("/watch{collection}"), format!("{subject}List")),
            ("watch", Action::Watch, format!("/watch{object}"), subject.clone()),
        ];
        routes.extend(OBJECT_VERBS.map(|(verb, action)| (verb, action, object.clone(), subject.clone())));
        if self.namespaced {
            routes.push(("list", Action::List, format!("/{plural}"), format!("{kind}ForAllNamespaces")));
            routes.push((
                "watch",
                Action::WatchList,
                format!("/watch/{plural}"),
                format!("{kind}ListForAllNamespaces"),
            ));
        }

        let mut paths = Paths::new();
        for (_, action, path, subject) in routes.into_iter().filter(|(verb, ..)| self.own.verbs.contains(verb)) {
            paths.entry(path).or_default().push(Operation { action, subject, collection: self, target: self.own });
        }
        for &target in &self.subresources {
            let path = format!("{object}/{}", target.subresource);
            let subject = format!("{subject}{}", pascal_case(target.subresource));
            let operations = |subject: &str| {
                let operation = |action| Operation { action, subject: subject.into(), collection: self, target };
                actions(target).into_iter().map(operation).collect()
            };
            if target.subresource == "proxy" {
                paths.insert(format!("{path}/{{path}}"), operations(&format!("{subject}WithPath")));
            }
            paths.insert(path, operations(&subject));
        }
        paths
    }
}

fn actions(target: Target<'_>) -> Vec<Action> {
    match target.subresource {
        "log" => vec![Action::Log],
        "attach" | "exec" | "portforward" => ["get", "post"].map(Action::Connect).into(),
        "proxy" => ["get", "put", "post", "delete", "options", "head", "patch"].map(Action::Connect).into(),
        _ => (OBJECT_VERBS.into_iter().chain([("create", Action::Post)]))
            .filter_map(|(verb, action)| target.verbs.contains(&verb).then_some(action))
            .collect(),
    }
}

fn returns_deleted_object(resource: &Resource) -> bool {
    match resource.group {
        "" => matches!(
            resource.kind,
            "PersistentVolume"
                | "PersistentVolumeClaim"
                | "Pod"
                | "PodTemplate"
                | "ResourceQuota"
                | "Service"
                | "ServiceAccount"
        ),
        "storage.k8s.io" => resource.kind != "CSIStorageCapacity",
        group => group == "resource.k8s.io",
    }
}
