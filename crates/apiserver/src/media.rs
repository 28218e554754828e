//! Media types: what a request's body is in, and what its reply should be.

use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};

use crate::error::ApiError;
use crate::query::Query;

pub(crate) const JSON: &str = "application/json";
const YAML: &str = "application/yaml";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// Clauses of an `Accept` header past this many are not looked at.
const MAX_CLAUSES: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Encoding {
    #[default]
    Json,
    Yaml,
    Protobuf,
}

impl Encoding {
    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Self::Json => JSON,
            Self::Yaml => YAML,
            Self::Protobuf => PROTOBUF,
        }
    }

    /// The encoding of a request's body.
    pub(crate) fn of_request(headers: &HeaderMap) -> Result<Self, ApiError> {
        match content_type(headers) {
            "" => Ok(Self::Json),
            given => Self::named(given).ok_or_else(|| ApiError::unsupported_media_type(given, &[JSON, YAML, PROTOBUF])),
        }
    }

    fn named(media_type: &str) -> Option<Self> {
        [Self::Json, Self::Yaml, Self::Protobuf].into_iter().find(|it| media_type.eq_ignore_ascii_case(it.media_type()))
    }
}

/// A request's media type, without its parameters.
pub(crate) fn content_type(headers: &HeaderMap) -> &str {
    let value = headers.get(CONTENT_TYPE).map_or("", |value| value.to_str().unwrap_or("(not text)"));
    value.split_once(';').map_or(value, |(media_type, _)| media_type).trim()
}

/// What a client wants to see of an object. Each variant but the first holds its `apiVersion`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Shape {
    #[default]
    Whole,
    Table(&'static str),
    Metadata(&'static str),
    MetadataList(&'static str),
    /// Aggregated discovery.
    Discovery(&'static str),
}

impl Shape {
    fn named(kind: &str, group: &str, version: &str) -> Option<Self> {
        let api_version = match (group, version) {
            ("", "") if kind.is_empty() => return Some(Self::Whole),
            ("apidiscovery.k8s.io", "v2") if kind == "APIGroupDiscoveryList" => {
                return Some(Self::Discovery("apidiscovery.k8s.io/v2"));
            }
            ("meta.k8s.io", "v1") => "meta.k8s.io/v1",
            ("meta.k8s.io", "v1beta1") => "meta.k8s.io/v1beta1",
            _ => return None,
        };
        match kind {
            "Table" => Some(Self::Table(api_version)),
            "PartialObjectMetadata" => Some(Self::Metadata(api_version)),
            "PartialObjectMetadataList" => Some(Self::MetadataList(api_version)),
            _ => None,
        }
    }
}

/// How to write a reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Form {
    pub(crate) encoding: Encoding,
    pub(crate) shape: Shape,
    /// Whether JSON is indented.
    pub(crate) pretty: bool,
}

impl Form {
    /// The client's best-liked form among those that `offered` allows.
    pub(crate) fn negotiate(
        headers: &HeaderMap,
        query: &Query,
        offered: impl Fn(Self) -> bool,
    ) -> Result<Self, ApiError> {
        let accept = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let form = best(accept, offered).ok_or_else(|| {
            let message = format_args!("none of the media types in {accept:?} is offered here; ask for {JSON}");
            ApiError::not_acceptable(message).detailed(|_| {})
        })?;
        Ok(Self { pretty: wants_indenting(headers, query), ..form })
    }

    /// For replies that have one shape only.
    pub(crate) fn is_plain(self) -> bool {
        self.shape == Shape::Whole
    }
}

fn best(accept: &str, offered: impl Fn(Form) -> bool) -> Option<Form> {
    if accept.is_empty() {
        return Some(Form::default());
    }
    let clauses = accept.split(',').take(MAX_CLAUSES).filter_map(clause).filter(|&(_, form)| offered(form));
    clauses.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, form)| form)
}

/// A clause's rank, which is its quality and then whether it names a type outright, and its form.
fn clause(text: &str) -> Option<((f32, bool), Form)> {
    let mut parts = text.split(';').map(str::trim);
    let media_type = parts.next()?;
    let named = Encoding::named(media_type);
    let encoding = named.or(matches!(media_type, "*/*" | "*" | "application/*").then_some(Encoding::Json))?;
    let (mut quality, mut kind, mut group, mut version) = (1.0, "", "", "");
    for (name, value) in parts.filter_map(|parameter| parameter.split_once('=')) {
        match name {
            "q" => quality = value.parse().unwrap_or(0.0),
            "as" => kind = value,
            "g" => group = value,
            "v" => version = value,
            _ => {}
        }
    }
    let shape = Shape::named(kind, group, version)?;
    // A table's cells are any JSON values, which protobuf cannot hold.
    let exists = !(matches!(shape, Shape::Table(_)) && encoding == Encoding::Protobuf);
    exists.then_some(((quality, named.is_some()), Form { encoding, shape, pretty: false }))
}

/// Asked for outright, or by a client that shows the reply to a person.
fn wants_indenting(headers: &HeaderMap, query: &Query) -> bool {
    query.flag("pretty").unwrap_or_else(|| {
        let agent = headers.get(USER_AGENT).map_or(&[][..], |value| value.as_bytes());
        ["curl", "Wget", "Mozilla/"].iter().any(|prefix| agent.starts_with(prefix.as_bytes()))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Encoding::{Json, Protobuf, Yaml};
    use super::*;

    #[test]
    fn the_best_liked_clause_wins() {
        let table = Shape::Table("meta.k8s.io/v1");
        for (accept, expected) in [
            ("", Some((Json, Shape::Whole))),
            ("*/*", Some((Json, Shape::Whole))),
            ("*/*, application/yaml", Some((Yaml, Shape::Whole))),
            ("application/vnd.kubernetes.protobuf, application/json", Some((Protobuf, Shape::Whole))),
            ("application/yaml;q=0.2, application/json;q=0.5", Some((Json, Shape::Whole))),
            ("application/json;as=Table;v=v1;g=meta.k8s.io,application/json", Some((Json, table))),
            ("application/json;as=Table;v=v9;g=meta.k8s.io,application/yaml", Some((Yaml, Shape::Whole))),
            ("application/vnd.kubernetes.protobuf;as=Table;v=v1;g=meta.k8s.io", None),
            ("text/html", None),
        ] {
            assert_eq!(best(accept, |_| true).map(|form| (form.encoding, form.shape)), expected, "{accept}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_an_offered_form_is_chosen(
            accept in r"((application/(json|yaml)|\*/\*|x)(;(q=(0.5|NaN|x)|as=Table;v=v1;g=meta.k8s.io|=|)){0,2},){0,4}",
        ) {
            prop_assert!(best(&accept, Form::is_plain).is_none_or(Form::is_plain));
        }
    }
}
