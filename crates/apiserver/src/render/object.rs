//! One object, in the form that a request negotiated.

use std::sync::LazyLock;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use memchr::memmem;
use serde::de::IgnoredAny;
use setpoint_api::meta::v1::PartialObjectMetadata;
use setpoint_api::{Object, json};
use setpoint_store::Revision;

use super::cache::{Product, Version};
use super::table::Included;
use super::{enveloped, message, open_object, present, text};
use crate::error::ApiError;
use crate::media::{Encoding, Form, Shape};
use crate::query::Query;
use crate::server::Call;
use crate::{Body, Response};

pub(super) const METADATA_KIND: &str = "PartialObjectMetadata";

/// An object of the stored kind, as JSON with its `resourceVersion`.
pub(crate) struct Item {
    pub(crate) json: Bytes,
    /// `None` for what was never stored, and so has one reader.
    pub(super) version: Option<Version>,
}

impl Item {
    pub(crate) fn of(object: &setpoint_store::Object) -> Self {
        Self { json: object.json().clone(), version: Some(Version::of(object, object.revision())) }
    }

    /// An object's last state, under the revision at which it went away.
    pub(crate) fn gone(object: &setpoint_store::Object, revision: Revision) -> Self {
        Self { json: object.json_at(revision), version: Some(Version::of(object, revision)) }
    }

    /// The same, as an event shows it.
    pub(crate) fn changed(self) -> Self {
        Self { version: self.version.map(Version::changed), ..self }
    }

    pub(crate) fn uncached(self) -> Self {
        Self { version: None, ..self }
    }

    pub(crate) fn unsaved(object: &dyn Object) -> Self {
        Self { json: json::to_vec(object).into(), version: None }
    }
}

/// What a request answers with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reply {
    Object,
    List,
    Events,
}

/// Shows one endpoint's objects in one form.
pub(crate) struct Renderer {
    pub(super) call: Call,
    pub(crate) form: Form,
    pub(super) included: Included,
}

impl Renderer {
    /// Call it before a write, so that a request whose reply cannot be sent changes nothing.
    pub(crate) fn negotiate(call: &Call, headers: &HeaderMap, query: &Query, reply: Reply) -> Result<Self, ApiError> {
        let is_untyped = call.served.is_untyped();
        let form = Form::negotiate(headers, query, |form| {
            let lacks_protobuf = is_untyped && form.is_plain();
            (!lacks_protobuf || form.encoding != Encoding::Protobuf)
                && !matches!(form.shape, Shape::Discovery(_))
                && (reply != Reply::Events || form.encoding != Encoding::Yaml)
        })?;
        let included = match (form.shape, reply) {
            (Shape::Metadata(_), Reply::List) => {
                return Err(ApiError::not_acceptable("this is a list; ask for PartialObjectMetadataList"));
            }
            (Shape::MetadataList(_), Reply::Object | Reply::Events) => {
                return Err(ApiError::not_acceptable("this is not a list; ask for PartialObjectMetadata"));
            }
            (Shape::Table(_), _) => Included::parse(query)?,
            _ => Included::Nothing,
        };
        Ok(Self { call: call.clone(), form, included })
    }

    /// Readies items for the methods that are not async. Metadata needs no conversion, so it needs no webhook.
    pub(crate) async fn prepare(&self, items: impl IntoIterator<Item = &mut Item>) -> Result<(), ApiError> {
        if self.metadata_version().is_some() { Ok(()) } else { present(&self.call, items).await }
    }

    pub(crate) async fn reply(&self, mut item: Item, code: StatusCode) -> Result<Response, ApiError> {
        self.prepare([&mut item]).await?;
        let item = &item;
        let bytes = match self.form.encoding {
            Encoding::Protobuf => self.envelope(item)?,
            _ => text(self.json(item, true)?, self.form)?,
        };
        Ok(Body::whole(bytes).reply(code, self.form.encoding.media_type()))
    }

    /// A table describes its columns only if it is the `first`.
    pub(crate) fn json(&self, item: &Item, first: bool) -> Result<Bytes, ApiError> {
        match self.form.shape {
            Shape::Table(api_version) => self.table_of_one(item, api_version, first),
            Shape::Metadata(api_version) | Shape::MetadataList(api_version) => self.metadata_json(item, api_version),
            Shape::Whole | Shape::Discovery(_) => self.shown_json(item),
        }
    }

    fn envelope(&self, item: &Item) -> Result<Bytes, ApiError> {
        Ok(enveloped(self.kind(), &self.message(item)?))
    }

    /// The `apiVersion` and `kind` that an envelope names.
    pub(crate) fn kind(&self) -> (&str, &str) {
        self.metadata_version().map_or(self.call.served.shown_kind(), |version| (version, METADATA_KIND))
    }

    /// The bare protobuf message.
    pub(crate) fn message(&self, item: &Item) -> Result<Bytes, ApiError> {
        let Some(api_version) = self.metadata_version() else {
            return self.cached(item, Product::Message, || Ok(message(&*self.call.served.show(&item.json)?)));
        };
        self.cached(item, Product::MetadataMessage, || {
            let partial = json::from_slice::<PartialObjectMetadata>(&self.metadata_json(item, api_version)?);
            Ok(message(&partial.map_err(ApiError::internal)?))
        })
    }

    pub(super) fn shown_json(&self, item: &Item) -> Result<Bytes, ApiError> {
        if self.call.served.endpoint.shows_stored() {
            return Ok(item.json.clone());
        }
        if self.call.served.custom.is_some() {
            let stored = self.call.served.decode(&item.json)?;
            self.call.served.endpoint.check_showable(&*stored).map_err(ApiError::internal)?;
        }
        self.cached(item, Product::ConvertedJson, || Ok(json::to_vec(&*self.call.served.show(&item.json)?).into()))
    }

    pub(super) fn metadata_json(&self, item: &Item, api_version: &str) -> Result<Bytes, ApiError> {
        let whole = self.shown_json(item)?;
        let metadata = metadata_of(&whole).ok_or_else(|| ApiError::internal("a stored object has no metadata"))?;
        let mut out = Vec::with_capacity(metadata.len() + 96);
        open_object((api_version, METADATA_KIND), &mut out);
        out.extend_from_slice(metadata);
        out.push(b'}');
        Ok(out.into())
    }

    /// The `apiVersion` to use, if only metadata is wanted.
    pub(super) fn metadata_version(&self) -> Option<&'static str> {
        match self.form.shape {
            Shape::Metadata(api_version) | Shape::MetadataList(api_version) => Some(api_version),
            _ => None,
        }
    }

    fn cached(
        &self,
        item: &Item,
        product: Product,
        build: impl FnOnce() -> Result<Bytes, ApiError>,
    ) -> Result<Bytes, ApiError> {
        match item.version {
            Some(version) => self.call.server.rendered.get_or_build((version, self.call.served.id, product), build),
            None => build(),
        }
    }
}

const METADATA_KEY: &[u8] = br#""metadata":"#;

/// An object's JSON from its `metadata` on. Only `kind` and `apiVersion` come before that.
pub(super) fn from_metadata(json: &[u8]) -> Option<&[u8]> {
    static KEY: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new(METADATA_KEY));
    Some(&json[KEY.find(json)?..])
}

/// The value of `metadata`, found without reading the rest of the object.
fn metadata_of(json: &[u8]) -> Option<&[u8]> {
    let rest = &from_metadata(json)?[METADATA_KEY.len()..];
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    Some(&rest[..values.byte_offset()])
}

#[cfg(test)]
mod tests {
    use setpoint_api::table;

    /// The shortcuts here, and the place of `resourceVersion` in the store, depend on it.
    #[test]
    fn metadata_directly_follows_the_kind_in_every_stored_type() {
        for resource in table::resources().filter(|resource| resource.key_prefix.is_some()) {
            let names = Vec::from_iter(resource.object_type.fields[..2].iter().map(|field| field.name));
            assert_eq!(names, ["", "metadata"], "{}", resource.kind);
        }
    }
}
