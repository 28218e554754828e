//! Lists, written a chunk at a time so that a large one needs no large buffer.

use std::num::NonZeroU32;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::StatusCode;
use setpoint_api::json;
use setpoint_api::meta::v1::ListMeta;
use setpoint_schema::protobuf;
use setpoint_store::Object;
use tokio::task::coop::consume_budget;

use super::indent::Indenter;
use super::object::from_metadata;
use super::present::needs_presenting;
use super::{Item, Renderer, open_object, text};
use crate::chunk::Chunk;
use crate::error::ApiError;
use crate::media::{Encoding, Shape};
use crate::read::Selection;
use crate::{Body, Response};

const CHUNK_BYTES: usize = 64 << 10;

impl Renderer {
    pub(crate) async fn list(self, metadata: &ListMeta, objects: Selection) -> Result<Response, ApiError> {
        let form = self.form;
        let body = match form.encoding {
            Encoding::Protobuf => Body::chunks(self.protobuf_list(metadata, objects).await?),
            Encoding::Yaml => {
                let items = self.items(objects).await?;
                let pieces: Vec<Bytes> = self.json_list(metadata, items).try_collect().await?;
                Body::whole(text(pieces.concat().into(), form)?)
            }
            Encoding::Json if form.pretty => {
                let (items, mut indenter) = (self.items(objects).await?, Indenter::default());
                Body::chunks(self.json_list(metadata, items).map_ok(move |chunk| indenter.feed(&chunk).into()))
            }
            Encoding::Json => {
                let items = self.items(objects).await?;
                Body::chunks(self.json_list(metadata, items))
            }
        };
        Ok(body.reply(StatusCode::OK, form.encoding.media_type()))
    }

    async fn items(&self, objects: Selection) -> Result<Box<dyn Iterator<Item = Item> + Send>, ApiError> {
        let items = objects.map(|object| Item::of(&object));
        if self.metadata_version().is_some() || !needs_presenting(&self.call, items.clone()) {
            return Ok(Box::new(items));
        }
        // All first, so that a conversion that fails is an error and not half a list.
        let mut all = Vec::from_iter(items);
        self.prepare(&mut all).await?;
        Ok(Box::new(all.into_iter()))
    }

    fn json_list<I: Iterator<Item = Item>>(
        self,
        metadata: &ListMeta,
        items: I,
    ) -> impl Stream<Item = Result<Bytes, ApiError>> + use<I> {
        let mut head = Vec::new();
        if let Shape::Table(api_version) = self.form.shape {
            self.open_table(api_version, metadata, true, &mut head);
        } else {
            let (api_version, kind) = self.list_kind();
            open_object((api_version, kind), &mut head);
            let mut fields = json::to_value(metadata);
            if self.call.served.custom.is_some() && self.form.is_plain() {
                // Kubernetes never leaves it out of a custom list.
                fields["continue"] = metadata.continue_.as_str().into();
            }
            json::write(&fields, &mut head);
            head.extend_from_slice(br#","items":["#);
        }
        chunked(head, items.enumerate(), b"]}".into(), move |(position, item), out| {
            out.extend((position > 0).then_some(b','));
            self.write_json_item(&item, out)
        })
    }

    /// Writes the start of an item, and gives the rest.
    fn write_json_item(&self, item: &Item, out: &mut Vec<u8>) -> Result<Bytes, ApiError> {
        match self.form.shape {
            Shape::Table(api_version) => {
                json::write(&self.row(item, &*self.call.served.decode(&item.json)?, api_version)?, out);
                Ok(Bytes::new())
            }
            // The items of a built-in list do not repeat their kind.
            Shape::Whole if self.call.served.custom.is_none() => {
                let whole = self.shown_json(item)?;
                out.push(b'{');
                Ok(from_metadata(&whole).map_or(Bytes::from_static(b"}"), |rest| whole.slice_ref(rest)))
            }
            _ => self.json(item, false),
        }
    }

    /// It starts with its length, so the items are measured first, and are not held until they are sent. No custom
    /// object comes this way, except as metadata.
    async fn protobuf_list(
        self,
        metadata: &ListMeta,
        objects: Selection,
    ) -> Result<impl Stream<Item = Result<Bytes, ApiError>> + use<>, ApiError> {
        let mut total = 0;
        for object in objects.clone() {
            total += protobuf::list_item_size(self.message_length(&object)?);
            consume_budget().await;
        }
        let (api_version, kind) = self.list_kind();
        let (mut head, mut tail) = (Vec::new(), Vec::new());
        protobuf::write_list_head(api_version, kind, metadata, total, &mut head);
        protobuf::write_list_tail(&mut tail);
        Ok(chunked(head, objects, tail, move |object, out| {
            let message = self.message(&Item::of(&object))?;
            protobuf::write_list_item_prefix(message.len(), out);
            Ok(message)
        }))
    }

    /// The object remembers it, since the messages of a large collection do not all fit in the cache.
    fn message_length(&self, object: &Object) -> Result<usize, ApiError> {
        let topic = u32::try_from(self.call.served.id * 2 + usize::from(self.metadata_version().is_some())).ok();
        if let Some(known) = topic.and_then(|topic| object.recall(topic)) {
            return Ok(known.get() as usize);
        }
        let length = self.message(&Item::of(object))?.len();
        if let Some((topic, length)) = topic.zip(u32::try_from(length).ok().and_then(NonZeroU32::new)) {
            object.remember(topic, length);
        }
        Ok(length)
    }

    fn list_kind(&self) -> (&str, &str) {
        match self.metadata_version() {
            Some(api_version) => (api_version, "PartialObjectMetadataList"),
            None => (&self.call.served.resource().api_version, &self.call.served.resource().list_kind),
        }
    }
}

/// `head`, what `write` writes and returns for each item, and `tail`. Other tasks get a turn between chunks.
fn chunked<I: Iterator, W: FnMut(I::Item, &mut Vec<u8>) -> Result<Bytes, ApiError>>(
    head: Vec<u8>,
    mut items: I,
    tail: Vec<u8>,
    mut write: W,
) -> impl Stream<Item = Result<Bytes, ApiError>> + use<I, W> {
    let (mut pending, mut large) = (Some(Chunk::from(head)), None);
    let chunks = std::iter::from_fn(move || {
        if let Some(large) = large.take() {
            return Some((Ok(large), true));
        }
        let mut out = pending.take()?;
        while out.len() < CHUNK_BYTES && large.is_none() {
            let Some(item) = items.next() else {
                out.push(&tail);
                return Some((Ok(out.into()), false));
            };
            match write(item, out.end()) {
                // It is a chunk of its own, and needs no copy.
                Ok(rest) if rest.len() > CHUNK_BYTES => large = Some(rest),
                Ok(rest) => out.push(&rest),
                Err(error) => return Some((Err(error), false)),
            }
        }
        pending = Some(Chunk::with_room(CHUNK_BYTES));
        Some((Ok(out.into()), true))
    });
    stream::iter(chunks).then(|(chunk, more)| async move {
        if more {
            tokio::task::yield_now().await;
        }
        chunk
    })
}
