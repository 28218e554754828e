//! What a request asks for, and which right that takes.

use http::Method;

/// A pod, and perhaps one of its containers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Target<'a> {
    pub(super) namespace: &'a str,
    pub(super) pod: &'a str,
    /// If given, no other pod of that name will do.
    pub(super) uid: Option<&'a str>,
    pub(super) container: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Route<'a> {
    Health,
    Pods,
    Summary,
    Metrics,
    ResourceMetrics,
    Log(Target<'a>),
    Exec(Target<'a>),
    Attach(Target<'a>),
    Forward(Target<'a>),
    Unknown,
}

impl<'a> Route<'a> {
    /// Names need no decoding, since none has a character that is escaped in a path.
    pub(super) fn parse(path: &'a str) -> Self {
        let target = |namespace, pod, uid, container| Target { namespace, pod, uid, container };
        match Vec::from_iter(path.trim_matches('/').split('/'))[..] {
            ["healthz"] => Self::Health,
            ["pods"] => Self::Pods,
            ["stats", "summary"] => Self::Summary,
            ["metrics"] => Self::Metrics,
            ["metrics", "resource"] => Self::ResourceMetrics,
            ["containerLogs", namespace, pod, name] => Self::Log(target(namespace, pod, None, name)),
            ["exec", namespace, pod, name] => Self::Exec(target(namespace, pod, None, name)),
            ["exec", namespace, pod, uid, name] => Self::Exec(target(namespace, pod, Some(uid), name)),
            ["attach", namespace, pod, name] => Self::Attach(target(namespace, pod, None, name)),
            ["attach", namespace, pod, uid, name] => Self::Attach(target(namespace, pod, Some(uid), name)),
            ["portForward", namespace, pod] => Self::Forward(target(namespace, pod, None, "")),
            ["portForward", namespace, pod, uid] => Self::Forward(target(namespace, pod, Some(uid), "")),
            _ => Self::Unknown,
        }
    }

    fn is_stream(self) -> bool {
        matches!(self, Self::Exec(_) | Self::Attach(_) | Self::Forward(_))
    }

    pub(super) fn allows(self, method: &Method) -> bool {
        self == Self::Unknown || method == Method::GET || (method == Method::POST && self.is_stream())
    }

    /// A verb, and the subresources of the Node on any of which it will do.
    pub(super) fn right(self, method: &Method) -> (&'static str, &'static [&'static str]) {
        let verb = match *method {
            // A WebSocket begins with a GET, and the right to read must not be one to run commands.
            _ if self.is_stream() => "create",
            Method::GET | Method::HEAD => "get",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ => "create",
        };
        let subresources: &[_] = match self {
            Self::Health => &["healthz", "proxy"],
            Self::Pods => &["pods", "proxy"],
            Self::Summary => &["stats"],
            Self::Metrics | Self::ResourceMetrics => &["metrics"],
            _ => &["proxy"],
        };
        (verb, subresources)
    }
}

/// Decoded names and values, in order.
pub(super) struct Query(Vec<(String, String)>);

impl Query {
    pub(super) fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub(super) fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    /// As in Kubernetes, anything but `0` and `false` is true.
    pub(super) fn flag(&self, name: &str) -> bool {
        self.all(name).next().is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_path_takes_its_right() {
        for (method, path, expected) in [
            (Method::GET, "/pods/", "get pods proxy"),
            (Method::GET, "/healthz", "get healthz proxy"),
            (Method::GET, "/stats/summary", "get stats"),
            (Method::GET, "/metrics", "get metrics"),
            (Method::GET, "/metrics/resource", "get metrics"),
            (Method::GET, "/containerLogs/a/b/c", "get proxy"),
            (Method::GET, "/exec/a/b/c", "create proxy"),
            (Method::GET, "//attach/a/b/uid/c", "create proxy"),
            (Method::GET, "/portForward/a/b", "create proxy"),
            (Method::DELETE, "/metrics/../exec/a/b/c", "delete proxy"),
        ] {
            let (verb, subresources) = Route::parse(path).right(&method);
            assert_eq!(format!("{verb} {}", subresources.join(" ")), expected, "{path}");
        }
    }
}
