//! What a method and a path ask for. This is decided before authorization, and without knowing what is served.

use http::Method;
use setpoint_api::FieldSelector;
use setpoint_kinds::rbac::Access;

use crate::query::Query;

/// What can be done to a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
    /// Any other method.
    Unknown,
}

impl Verb {
    /// Its name in discovery and in RBAC rules.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
            Self::Unknown => "",
        }
    }
}

/// A request below a group version. Parts that the path lacks are empty.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Route<'a> {
    pub(crate) verb: Verb,
    pub(crate) group: &'a str,
    pub(crate) version: &'a str,
    /// From a `namespaces/NAME/` prefix.
    pub(crate) namespace: &'a str,
    pub(crate) resource: &'a str,
    pub(crate) name: &'a str,
    pub(crate) subresource: &'a str,
    /// Whether the path has an empty segment, or goes on past a subresource other than `proxy`.
    pub(crate) is_malformed: bool,
    /// Whether authorizers are shown its selectors. As in Kubernetes, those of the old `/watch/` paths earn nothing.
    pub(crate) selects: bool,
    /// The one name that a list or watch selects, so that a role limited to that name allows it.
    selected_name: Option<String>,
}

impl<'a> Route<'a> {
    /// `None` for a path that names no resource. `path` is already percent-decoded.
    pub(crate) fn parse(method: &Method, path: &'a str, query: &Query) -> Option<Self> {
        // Whoever may read may ask for the headers alone.
        let method = if method == Method::HEAD { &Method::GET } else { method };
        let segments = Vec::from_iter(path.trim_matches('/').split('/'));
        let (group, version, rest) = match segments[..] {
            ["api", version, ref rest @ ..] => ("", version, rest),
            ["apis", group, version, ref rest @ ..] => (group, version, rest),
            _ => return None,
        };
        let (is_watch_path, rest) = match rest {
            ["watch", rest @ ..] if !rest.is_empty() && method == Method::GET => (true, rest),
            _ => (false, rest),
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize", ..] => ("", rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let part = |index: usize| rest.get(index).copied().unwrap_or_default();
        let (resource, name) = (*rest.first()?, part(1));
        let verb = match *method {
            Method::GET if is_watch_path => Verb::Watch,
            Method::GET if !name.is_empty() => Verb::Get,
            Method::GET if query.flag("watch") == Some(true) => Verb::Watch,
            Method::GET => Verb::List,
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE if name.is_empty() => Verb::DeleteCollection,
            Method::DELETE => Verb::Delete,
            _ => Verb::Unknown,
        };
        let selects = !is_watch_path && matches!(verb, Verb::List | Verb::Watch | Verb::DeleteCollection);
        let selected_name = match (verb, query.find("fieldSelector")) {
            (Verb::List | Verb::Watch, Some(selector)) if selects => name_in(selector),
            _ => None,
        };
        let is_malformed = (rest.len() > 3 && part(2) != "proxy") || segments.contains(&"");
        Some(Self {
            verb,
            group,
            version,
            namespace,
            resource,
            name,
            subresource: part(2),
            is_malformed,
            selects,
            selected_name,
        })
    }

    pub(crate) fn access(&self) -> Access<'_> {
        let Self { group, resource, subresource, .. } = *self;
        let name = self.selected_name.as_deref().unwrap_or(self.name);
        Access::Resource { verb: self.verb.as_str(), group, resource, subresource, name }
    }

    /// The namespace whose role bindings count. A Namespace object counts as being inside itself.
    pub(crate) fn scope(&self) -> &str {
        let is_namespace = self.group.is_empty() && self.resource == "namespaces" && self.namespace.is_empty();
        if is_namespace { self.name } else { self.namespace }
    }
}

fn name_in(selector: &str) -> Option<String> {
    selector.parse::<FieldSelector>().ok()?.required_value("metadata.name").map(Into::into)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn describe(request: &str) -> Option<String> {
        let (method, url) = request.split_once(' ').unwrap();
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let route = Route::parse(&method.parse().unwrap(), path, &Query::parse(query))?;
        let Access::Resource { verb, group, resource, subresource, name } = route.access() else { panic!() };
        let mark = if route.is_malformed { "!" } else { "" };
        Some(format!("{verb} {group}:{resource}/{subresource} {name} in {}{mark}", route.scope()))
    }

    #[test]
    fn paths_become_what_is_authorized() {
        for (request, expected) in [
            ("GET /api/v1/pods", "list :pods/  in "),
            ("GET /api/v1/pods/?watch=1", "watch :pods/  in "),
            ("GET /api/v1/pods?watch=False", "list :pods/  in "),
            ("GET /api/v1/namespaces/a/pods/b?watch=1", "get :pods/ b in a"),
            ("GET /api/v1/watch/namespaces/a/pods/b", "watch :pods/ b in a"),
            ("GET /api/v1/namespaces/a/pods?fieldSelector=metadata.name=b", "list :pods/ b in a"),
            ("GET /api/v1/watch/pods?fieldSelector=metadata.name=b", "watch :pods/  in "),
            ("GET /api/v1/namespaces/a/pods?fieldSelector=metadata.name!=b", "list :pods/  in a"),
            ("DELETE /api/v1/namespaces/a/pods?fieldSelector=metadata.name=b", "deletecollection :pods/  in a"),
            ("PUT /apis/apps/v1/namespaces/a/deployments/b/scale", "update apps:deployments/scale b in a"),
            ("GET /api/v1/namespaces", "list :namespaces/  in "),
            ("DELETE /api/v1/namespaces/a", "delete :namespaces/ a in a"),
            ("PUT /api/v1/namespaces/a/finalize", "update :namespaces/finalize a in a"),
            ("GET /api/v1/namespaces//pods", "list :pods/  in !"),
            ("GET /api/v1/nodes/a/status/more", "get :nodes/status a in !"),
            ("GET /api/v1/nodes/a/proxy/more", "get :nodes/proxy a in "),
            ("OPTIONS /api/v1/nodes", " :nodes/  in "),
        ] {
            assert_eq!(describe(request).as_deref(), Some(expected), "{request}");
        }
    }

    #[test]
    fn other_paths_name_no_resource() {
        for path in ["/", "/api", "/api/v1/", "/apis/apps/v1", "/healthz/a/b/c/d"] {
            assert_eq!(describe(&format!("GET {path}")), None, "{path}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_sound_route_has_a_resource_and_no_gap(path in "/api/v1(/(namespaces|watch|status|a|)){0,7}") {
            if let Some(route) = Route::parse(&Method::GET, &path, &Query::default()).filter(|it| !it.is_malformed) {
                prop_assert!(!route.resource.is_empty());
                prop_assert!(route.subresource.is_empty() || !route.name.is_empty());
            }
        }
    }
}
