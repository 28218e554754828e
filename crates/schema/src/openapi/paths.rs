//! Which operations a resource has, and at which paths.

use std::collections::BTreeMap;

use setpoint_api::table::{Resource, Subresource};

use super::operation::{Action, Operation};
use super::{Served, pascal_case};

/// Operations by their path below the root of the group version.
type Paths = BTreeMap<String, Vec<Operation>>;

/// What each verb does at the path of one object.
const OBJECT_VERBS: [(&str, Action); 4] =
    [("get", Action::Get), ("update", Action::Put), ("patch", Action::Patch), ("delete", Action::Delete)];

pub(super) fn of(served: &Served) -> Paths {
    let resource = served.resource;
    let Resource { plural, kind, .. } = resource;
    let (collection, subject) = match resource.namespaced {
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
    if resource.namespaced {
        routes.push(("list", Action::List, format!("/{plural}"), format!("{kind}ForAllNamespaces")));
        routes.push(("watch", Action::WatchList, format!("/watch/{plural}"), format!("{kind}ListForAllNamespaces")));
    }

    let mut paths = Paths::new();
    for (_, action, path, subject) in routes.into_iter().filter(|(verb, ..)| resource.verbs.contains(verb)) {
        paths.entry(path).or_default().push(Operation { action, subject, resource, subresource: None });
    }
    for subresource in &served.subresources {
        let path = format!("{object}/{}", subresource.name);
        let subject = format!("{subject}{}", pascal_case(subresource.name));
        let operations = |subject: &str| {
            let operation =
                |action| Operation { action, subject: subject.into(), resource, subresource: Some(subresource) };
            actions(subresource).into_iter().map(operation).collect()
        };
        if subresource.name == "proxy" {
            paths.insert(format!("{path}/{{path}}"), operations(&format!("{subject}WithPath")));
        }
        paths.insert(path, operations(&subject));
    }
    paths
}

fn actions(subresource: &Subresource) -> Vec<Action> {
    match subresource.name {
        "log" => vec![Action::Log],
        "attach" | "exec" | "portforward" => ["get", "post"].map(Action::Connect).into(),
        "proxy" => ["get", "put", "post", "delete", "options", "head", "patch"].map(Action::Connect).into(),
        _ => (OBJECT_VERBS.into_iter().chain([("create", Action::Post)]))
            .filter_map(|(verb, action)| subresource.verbs.contains(&verb).then_some(action))
            .collect(),
    }
}
