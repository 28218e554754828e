//! The parameters in a request's URL.

use crate::error::ApiError;

/// Decoded names and values, in order. Where one value is wanted, the first counts.
#[derive(Default)]
pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    pub(crate) fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    /// In a form that every parser reads as this one did. Go drops a parameter that has a `;` or a stray `%`.
    pub(crate) fn encoded(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish()
    }

    pub(crate) fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn find(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// Empty if it was not given.
    pub(crate) fn text(&self, name: &str) -> &str {
        self.find(name).unwrap_or_default()
    }

    /// As in Kubernetes, anything but `0` and `false` is true.
    pub(crate) fn flag(&self, name: &str) -> Option<bool> {
        self.find(name).map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub(crate) fn integer(&self, name: &str) -> Result<Option<i64>, ApiError> {
        let parse = |value: &str| {
            value
                .parse()
                .map_err(|_| ApiError::bad_request(format_args!("{name} must be a whole number, not {value:?}")))
        };
        self.find(name).map(parse).transpose()
    }
}
