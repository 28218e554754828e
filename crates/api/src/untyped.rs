//! An object of a kind that no table describes: a custom resource.

use serde_json::Value;

use crate::Map;
use crate::meta::v1::{ObjectMeta, TypeMeta};

/// Typed metadata, and any other content. It has no protobuf form.
#[derive(Clone, Default, PartialEq)]
pub struct Untyped {
    /// Its `apiVersion` and `kind`.
    pub type_meta: TypeMeta,
    /// Its `metadata`.
    pub metadata: ObjectMeta,
    /// All its other fields, such as `spec`.
    pub content: Map<Value>,
}

reflect_struct!(Untyped, UNTYPED, it; 0 type_meta (true) 1 metadata (true) 2 content (true));
object!(Untyped);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json;

    #[test]
    fn content_is_kept_as_it_came_and_follows_the_metadata() {
        let sent =
            br#"{"a":null,"spec":{"n":9007199254740993,"e":[]},"metadata":{"name":"x","odd":1},"kind":"K","a":{}}"#;
        let mut object = Untyped::default();
        let strays = Vec::from_iter(json::decode(sent, &mut object).unwrap().iter().map(ToString::to_string));
        assert_eq!(strays, [r#"unknown field "metadata.odd""#, r#"duplicate field "a""#]);
        crate::reflect::normalize(&mut object);
        let written = br#"{"kind":"K","metadata":{"name":"x"},"a":{},"spec":{"e":[],"n":9007199254740993}}"#;
        assert_eq!(json::to_vec(&object), written);
    }
}
