//! Every limit of the language. Each expression also has those of CEL.

/// The most objects in a collection, whether made by `forEach` or found by a selector.
pub const MAX_COLLECTION: usize = 1000;
pub(crate) const MAX_RESOURCES: usize = 500;
pub(crate) const MAX_ITERATORS: usize = 10;
pub(crate) const MAX_EXPRESSIONS: usize = 10_000;
/// How deeply a spec may nest. Every pass over a template recurses, so this bounds the stack.
pub(crate) const MAX_DEPTH: usize = 64;
/// How deeply a field of the new kind may nest. OpenAPI takes two levels of JSON for each.
pub(crate) const MAX_FIELD_DEPTH: usize = 32;
/// The most fields in the spec of the new kind, or in its status, once named types are written out.
pub(crate) const MAX_FIELDS: usize = 10_000;
/// The most text that the declarations of those fields may have.
pub(crate) const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// What all the objects of one instance may take in memory.
pub(crate) const MAX_OBJECT_BYTES: usize = 32 << 20;
pub(crate) const MAX_STATUS_BYTES: usize = 1 << 20;
pub(crate) const MAX_PROBLEMS: usize = 100;
