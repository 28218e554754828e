//! Between typed objects and what the store keeps: JSON, and an index for selectors.

use std::sync::Arc;

use bytes::Bytes;
use memchr::memmem;
use setpoint_api::Object;
use setpoint_api::json::{self, DecodeError};
use setpoint_api::meta::v1::TypeMeta;
use setpoint_api::reflect::{self, Room};
use setpoint_kinds::BuiltIn;
use setpoint_store::{Codec, CodecError, Draft, Index};

use super::Form;
use crate::encryption::Seal;

/// For the records that Kubernetes stores without a `uid`.
pub(crate) const NO_UID: &str = "00000000-0000-0000-0000-000000000000";

/// The codec of one collection.
pub(crate) struct JsonCodec {
    content: Content,
    seal: Seal,
    form: Form,
}

enum Content {
    /// For a kind, by its own endpoint.
    Served { endpoint: Arc<dyn BuiltIn>, node_field: Option<u8> },
    /// For records that have no selectable fields.
    Plain(fn() -> Box<dyn Object>),
}

impl JsonCodec {
    pub(crate) fn of_endpoint(endpoint: Arc<dyn BuiltIn>) -> Self {
        let node_field = endpoint.stored().field_position("spec.nodeName").and_then(|at| at.try_into().ok());
        Self { content: Content::Served { endpoint, node_field }, seal: Seal::default(), form: Form::Own }
    }

    pub(crate) fn of_type<T: Object + Default>() -> Self {
        Self { content: Content::Plain(|| Box::<T>::default()), seal: Seal::default(), form: Form::Own }
    }

    /// The same, for a resource that may be encrypted.
    pub(crate) fn under(self, seal: Seal) -> Self {
        Self { seal, ..self }
    }

    /// The same, for a store that may be etcd.
    pub(crate) fn persisted_as(self, form: Form) -> Self {
        Self { form, ..self }
    }

    /// Whether what it stores now is encrypted.
    pub(crate) fn is_sealed(&self) -> bool {
        self.seal.stamp() != 0
    }

    fn blank(&self) -> Box<dyn Object> {
        match &self.content {
            Content::Served { endpoint, .. } => endpoint.stored().blank(),
            Content::Plain(blank) => blank(),
        }
    }

    pub(crate) fn read(&self, json: &[u8]) -> Result<Box<dyn Object>, DecodeError> {
        let mut object = self.blank();
        json::decode_into_blank(json, &mut *object, Room::UNLIMITED).map(|_| object)
    }

    /// `object` has a `uid` and no `resourceVersion`.
    pub(crate) fn draft(&self, object: &dyn Object) -> Result<Draft, CodecError> {
        // Room for most. The store keeps a copy of the exact size.
        let mut text = Vec::with_capacity(8 << 10);
        json::write(object, &mut text);
        Ok(Draft { stamp: self.seal.stamp(), ..self.describe(object, text.into())? })
    }

    /// Reads what Kubernetes may have written, and makes of it what a write here would have stored.
    fn adopt(&self, form: Form, persisted: &[u8]) -> Result<Draft, CodecError> {
        let mut object = self.blank();
        match &self.content {
            Content::Served { endpoint, .. } => {
                let expected = TypeMeta::new(endpoint.stored_as().api_version, endpoint.stored_as().kind);
                form.read(persisted, &mut *object, Some(&expected))?;
                endpoint.apply_defaults(&mut *object);
                reflect::normalize(&mut *object);
            }
            Content::Plain(_) => form.read(persisted, &mut *object, None)?,
        }
        let metadata = object.metadata_mut();
        (metadata.resource_version, metadata.self_link) = Default::default();
        if metadata.uid.is_empty() {
            metadata.uid = NO_UID.into();
        }
        // With another stamp, even a write that changes nothing brings it into this store's form.
        Ok(Draft { stamp: (form != self.form).into(), ..self.draft(&*object)? })
    }

    fn describe(&self, object: &dyn Object, json: Bytes) -> Result<Draft, CodecError> {
        let labels = &object.metadata().labels;
        let index = match &self.content {
            Content::Served { endpoint, node_field } => {
                let index = Index::new(labels, endpoint.stored().field_values(object));
                node_field.iter().copied().fold(index, Index::with_node)
            }
            Content::Plain(_) => Index::new(labels, None::<&str>),
        };
        Ok(Draft { version_at: end_of_uid(&json).ok_or("it has no metadata.uid")?, json, index, stamp: 0 })
    }
}

impl Codec for JsonCodec {
    fn decode(&self, key: &str, persisted: Bytes) -> Result<Draft, CodecError> {
        self.seal.open(key, persisted, |json| {
            let form = Form::of(&json);
            if (form, self.form) != (Form::Own, Form::Own) {
                return self.adopt(form, &json);
            }
            // Lists are most of an object, and no index needs them.
            let mut object = self.blank();
            json::skim_into_blank(&json, &mut *object)?;
            self.describe(&*object, json)
        })
    }

    fn encode(&self, key: &str, draft: &Draft) -> Result<Bytes, CodecError> {
        self.seal.close(key, &self.form.write(&draft.json, || Ok(self.read(&draft.json)?))?)
    }
}

/// Where `resourceVersion` belongs. Only strings come before `metadata.uid`, and a quote in one is escaped, so the
/// first match is the right one.
fn end_of_uid(json: &[u8]) -> Option<usize> {
    place_of_uid(json).map(|place| place.end + 1)
}

/// Of a stored object.
pub(crate) fn uid_in(json: &[u8]) -> Option<&[u8]> {
    json.get(place_of_uid(json)?)
}

fn place_of_uid(json: &[u8]) -> Option<std::ops::Range<usize>> {
    const OPENS: &[u8] = br#""uid":""#;
    let start = memmem::find(json, OPENS)? + OPENS.len();
    Some(start..start + memchr::memchr(b'"', &json[start..])?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use setpoint_api::core::v1::ConfigMap;
    use setpoint_api::meta::v1::ObjectMeta;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_name_misplaces_the_version(name in r#"("uid":"|"uid|\\|"|:|,|a){1,6}"#) {
            let metadata = ObjectMeta { uid: "u".into(), generate_name: name.clone(), ..ObjectMeta::named("n", &name) };
            let mut map = ConfigMap { metadata, ..ConfigMap::default() };
            let draft = JsonCodec::of_type::<ConfigMap>().draft(&map).unwrap();
            let (head, tail) = draft.json.split_at(draft.version_at);
            map.metadata.resource_version = "7".into();
            prop_assert_eq!([head, br#","resourceVersion":"7""#, tail].concat(), json::to_vec(&map));
        }
    }
}
