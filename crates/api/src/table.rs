//! Facts about every built-in type and resource. `schema/README.md` defines each of them.

use std::fmt;

use crate::Object;
use crate::reflect::Reflect;

pub(crate) mod generated {
    use super::{Container, Element, Field, Form, GroupVersion, Resource, Subresource, Type, Union};
    use crate::Object;
    use crate::reflect::Reflect;

    fn blank<T: Reflect + Default>() -> Box<dyn Reflect> {
        Box::<T>::default()
    }

    fn blank_object<T: Object + Default>() -> Box<dyn Object> {
        Box::<T>::default()
    }

    /// Not among [`types`](super::types), since no table has it.
    pub(crate) static UNTYPED: Type = Type {
        name: "Untyped",
        form: Form::Object,
        api_version: None,
        openapi_name: None,
        atomic: false,
        json_only: true,
        json_types: &[],
        format: None,
        unions: &[],
        fields: &[
            Field::new("", Container::Inline, Element::Named(&META_V1_TYPEMETA)),
            Field::new("metadata", Container::Plain, Element::Named(&META_V1_OBJECTMETA)),
            Field::new("", Container::Inline, Element::Any),
        ],
        position: usize::MAX,
        blank: blank::<crate::Untyped>,
        blank_object: Some(blank_object::<crate::Untyped>),
    };

    include!(concat!(env!("OUT_DIR"), "/table.rs"));
}

/// Every type, sorted by name.
pub fn types() -> &'static [&'static Type] {
    generated::TYPES
}

/// The type with a name such as `core/v1.Pod`.
pub fn type_named(name: &str) -> Option<&'static Type> {
    types().binary_search_by_key(&name, |found| found.name).ok().map(|index| types()[index])
}

/// Every group version in discovery's order, a group's preferred version first.
pub fn group_versions() -> &'static [GroupVersion] {
    generated::GROUP_VERSIONS
}

/// Every resource, in discovery's order.
pub fn resources() -> impl Iterator<Item = &'static Resource> {
    group_versions().iter().flat_map(|version| version.resources.iter().copied())
}

/// A named type.
#[non_exhaustive]
pub struct Type {
    /// Such as `core/v1.Pod`.
    pub name: &'static str,
    /// How it is written in JSON.
    pub form: Form,
    /// Set where the type is a kind; `*` stands for every group.
    pub api_version: Option<&'static str>,
    /// Its name in OpenAPI, if it is served there.
    pub openapi_name: Option<&'static str>,
    /// Whether field ownership treats it as one value.
    pub atomic: bool,
    /// Whether it has no protobuf form.
    pub json_only: bool,
    /// The OpenAPI types of a scalar.
    pub json_types: &'static [&'static str],
    /// The OpenAPI format of a scalar.
    pub format: Option<&'static str>,
    /// Sets of fields of which at most one is set.
    pub unions: &'static [Union],
    /// In JSON's order, which is also that of [`Struct::field`](crate::reflect::Struct::field). A scalar has none.
    pub fields: &'static [Field],
    position: usize,
    blank: fn() -> Box<dyn Reflect>,
    blank_object: Option<fn() -> Box<dyn Object>>,
}

impl Type {
    /// The name without its package: `Pod`.
    pub fn kind(&self) -> &'static str {
        self.name.rsplit_once('.').map_or(self.name, |(_, kind)| kind)
    }

    /// Its place among [`types`], which it has unless it is that of [`Untyped`](crate::Untyped).
    pub fn position(&self) -> Option<usize> {
        Some(self.position).filter(|position| *position < types().len())
    }

    /// The type's zero value.
    pub fn blank(&self) -> Box<dyn Reflect> {
        (self.blank)()
    }

    /// The type's zero value, if it is a whole API object.
    pub fn blank_object(&self) -> Option<Box<dyn Object>> {
        self.blank_object.map(|blank| blank())
    }
}

// Types refer to themselves, so they are shown and compared by name.
impl fmt::Debug for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

impl PartialEq for Type {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// How a type is written in JSON. In protobuf, all but a `Scalar` are the message that their fields describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// An object of its fields.
    Object,
    /// A time, quantity, int-or-string or raw JSON value, with a variant of its own in [`reflect`](crate::reflect).
    Scalar,
    /// Its only field, a list.
    Wrapper,
    /// Its second field, a schema, if that is set; else its first, a boolean.
    SchemaOrBool,
    /// Its second field, a list, if that has items; else its first, a schema.
    SchemaOrList,
}

/// A field of a [`Type`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Field {
    /// Its name in JSON; empty if it is inlined.
    pub name: &'static str,
    /// What holds its elements.
    pub container: Container,
    /// What it holds.
    pub element: Element,
    /// Its number in protobuf, if it is sent there.
    pub number: Option<u32>,
    /// Go's `omitempty`.
    pub omit_empty: bool,
    /// Go's `omitzero`.
    pub omit_zero: bool,
    /// Whether OpenAPI requires it.
    pub required: bool,
    /// OpenAPI's default, as JSON.
    pub default: Option<&'static str>,
    /// The values that its innermost string may have; empty where any will do.
    pub values: &'static [&'static str],
    /// `atomic`, `set` or `map`.
    pub list_type: Option<&'static str>,
    /// The fields that identify an item in a list of type `map`.
    pub list_keys: &'static [&'static str],
    /// `atomic` or `granular`.
    pub map_type: Option<&'static str>,
    /// For strategic merge: `merge`, `replace` or `retainKeys`, joined by commas.
    pub patch_strategy: Option<&'static str>,
    /// For strategic merge: the field that identifies an item.
    pub merge_key: Option<&'static str>,
}

impl Field {
    const fn new(name: &'static str, container: Container, element: Element) -> Self {
        Self {
            name,
            container,
            element,
            number: None,
            omit_empty: false,
            omit_zero: false,
            required: false,
            default: None,
            values: &[],
            list_type: None,
            list_keys: &[],
            map_type: None,
            patch_strategy: None,
            merge_key: None,
        }
    }
}

/// What holds a field's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    /// Exactly one.
    Plain,
    /// One or none.
    Pointer,
    /// Any number, in order.
    List,
    /// Any number, by name.
    Map,
    /// One struct, whose fields JSON shows among its parent's; or, of [`Element::Any`], a map of all other fields.
    Inline,
}

/// What a field holds.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "Go's own types")]
pub enum Element {
    String,
    Bool,
    Int32,
    Int64,
    Double,
    Bytes,
    Any,
    Named(&'static Type),
}

/// Fields of which at most one is set.
#[derive(Debug)]
#[non_exhaustive]
pub struct Union {
    /// The field that says which.
    pub discriminator: Option<&'static str>,
    /// Each field, with the discriminator's value for it.
    pub members: &'static [(&'static str, &'static str)],
}

/// One version of an API group.
#[derive(Debug)]
#[non_exhaustive]
pub struct GroupVersion {
    /// Such as `apps/v1`, or `v1`.
    pub api_version: &'static str,
    /// Empty for the core group.
    pub group: &'static str,
    /// Such as `v1`.
    pub version: &'static str,
    /// Sorted by plural.
    pub resources: &'static [&'static Resource],
}

/// A collection of objects at one URL.
#[derive(Debug)]
#[non_exhaustive]
pub struct Resource {
    /// Such as `apps/v1`, or `v1`.
    pub api_version: &'static str,
    /// Empty for the core group.
    pub group: &'static str,
    /// Such as `v1`.
    pub version: &'static str,
    /// Its name in URLs and RBAC rules.
    pub plural: &'static str,
    /// Its singular name in discovery.
    pub singular: &'static str,
    /// The kind of its objects.
    pub kind: &'static str,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// What can be done to it.
    pub verbs: &'static [&'static str],
    /// kubectl's abbreviations.
    pub short_names: &'static [&'static str],
    /// Sets of resources that it belongs to, such as `all`.
    pub categories: &'static [&'static str],
    /// Discovery's `storageVersionHash`.
    pub storage_hash: Option<&'static str>,
    /// What the keys of its objects start with, if they are stored.
    pub key_prefix: Option<&'static str>,
    /// The type of its objects.
    pub object_type: &'static Type,
    /// The type of its lists, if it can be listed.
    pub list_type: Option<&'static Type>,
    /// Sorted by name.
    pub subresources: &'static [Subresource],
}

/// A part of an object, or an action on it, with a URL of its own.
#[derive(Debug)]
#[non_exhaustive]
pub struct Subresource {
    /// The last segment of its URL.
    pub name: &'static str,
    /// The group and version of what it takes and gives.
    pub api_version: &'static str,
    /// The kind of what it takes and gives.
    pub kind: &'static str,
    /// The type of what it takes and gives.
    pub object_type: &'static Type,
    /// What can be done to it.
    pub verbs: &'static [&'static str],
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;
    use crate::reflect::View;

    #[test]
    fn a_kind_knows_its_resource() {
        let resource = crate::core::v1::Node::RESOURCE;
        assert_eq!((resource.plural, resource.namespaced), ("nodes", false));
        assert_eq!(resource.key_prefix, Some("/registry/minions/"));
        assert_eq!(type_named("core/v1.Node"), Some(resource.object_type));
    }

    #[test]
    fn every_struct_has_the_fields_of_its_table_entry() {
        for facts in types().iter().filter(|facts| facts.form != Form::Scalar) {
            let blank = facts.blank();
            let View::Struct(value) = blank.view() else { panic!("{facts:?} is no struct") };
            assert_eq!(value.facts(), *facts);
            for (index, field) in facts.fields.iter().enumerate() {
                let is_nil = matches!(value.field(index).view(), View::Nil);
                assert!(is_nil || field.container != Container::Pointer, "{facts:?}.{}", field.name);
            }
        }
    }
}
