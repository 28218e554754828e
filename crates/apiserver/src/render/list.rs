//! Lists, written a chunk at a time so that a large one needs no large buffer.

use std::sync::Arc;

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
use super::{Item, Renderer, open_object, text};
use crate::error::ApiError;
use crate::media::{Encoding, Shape};
use crate::{Body, Response};

const CHUNK_BYTES: usize = 64 << 10;
/// A protobuf list starts with its length, so all items are encoded first. Past this, they are encoded again to send.
const MAX_HELD_BYTES: usize = 64 << 20;

impl Renderer {
    pub(crate) async fn list(self, metadata: &ListMeta, objects: Vec<Arc<Object>>) -> Result<Response, ApiError> {
        let mut items: Box<dyn Iterator<Item = Item> + Send> = Box::new(objects.into_iter().map(|it| Item::of(&it)));
        if self.call.served.custom.is_some() {
            // All first, so that a conversion that fails is an error and not half a list.
            let mut all = Vec::from_iter(items);
            self.prepare(&mut all).await?;
            items = Box::new(all.into_iter());
        }
        let form = self.form;
        let body = match form.encoding {
            Encoding::Protobuf => Body::chunks(self.protobuf_list(metadata, items).await?),
            Encoding::Yaml => {
                let pieces: Vec<Bytes> = self.json_list(metadata, items).try_collect().await?;
                Body::whole(text(pieces.concat().into(), form)?)
            }
            Encoding::Json if form.pretty => {
                let mut indenter = Indenter::default();
                Body::chunks(self.json_list(metadata, items).map_ok(move |chunk| indenter.feed(&chunk).into()))
            }
            Encoding::Json => Body::chunks(self.json_list(metadata, items)),
        };
        Ok(body.reply(StatusCode::OK, form.encoding.media_type()))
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

    async fn protobuf_list<I: Iterator<Item = Item>>(
        self,
        metadata: &ListMeta,
        items: I,
    ) -> Result<impl Stream<Item = Result<Bytes, ApiError>> + use<I>, ApiError> {
        let (mut measured, mut total) = (Vec::new(), 0);
        for item in items {
            let message = self.message(&item)?;
            total += message.len();
            measured.push((message.len(), (total <= MAX_HELD_BYTES).then_some(message), item));
            consume_budget().await;
        }
        let (api_version, kind) = self.list_kind();
        let (mut head, mut tail) = (Vec::new(), Vec::new());
        protobuf::write_list_head(api_version, kind, metadata, measured.iter().map(|(length, ..)| *length), &mut head);
        protobuf::write_list_tail(&mut tail);
        Ok(chunked(head, measured.into_iter(), tail, move |(length, held, item), out| {
            protobuf::write_list_item_prefix(length, out);
            held.map_or_else(|| self.message(&item), Ok)
        }))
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
    let (mut pending, mut large) = (Some(head), None);
    let chunks = std::iter::from_fn(move || {
        if let Some(large) = large.take() {
            return Some((Ok(large), true));
        }
        let mut out = pending.take()?;
        while out.len() < CHUNK_BYTES && large.is_none() {
            let Some(item) = items.next() else {
                out.extend_from_slice(&tail);
                return Some((Ok(out.into()), false));
            };
            match write(item, &mut out) {
                // It is a chunk of its own, and needs no copy.
                Ok(rest) if rest.len() > CHUNK_BYTES => large = Some(rest),
                Ok(rest) => out.extend_from_slice(&rest),
                Err(error) => return Some((Err(error), false)),
            }
        }
        pending = Some(Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 4));
        Some((Ok(out.into()), true))
    });
    stream::iter(chunks).then(|(chunk, more)| async move {
        if more {
            tokio::task::yield_now().await;
        }
        chunk
    })
}
