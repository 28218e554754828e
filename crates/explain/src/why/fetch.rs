//! The requests behind what the rules have asked for.

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use setpoint_api::core::v1::Event;
use setpoint_api::json;
use setpoint_api::meta::v1::PartialObjectMetadata;
use setpoint_reconcile::{Client, Error, Key, Method, Query};

use super::world::{Reply, Want};

const AT_ONCE: usize = 16;

pub(super) async fn all(client: &Client, wants: Vec<Want>) -> Result<Vec<(Want, Reply)>, Error> {
    each(client, wants).try_collect().await
}

/// A refusal is a reply, since the rest may still be enough. A server that cannot be reached is an error.
pub(super) fn each(client: &Client, wants: Vec<Want>) -> impl Stream<Item = Result<(Want, Reply), Error>> {
    let replies = stream::iter(wants).map(move |want| async move {
        match one(client, &want).await {
            Ok(objects) => Ok((want, Ok(objects))),
            Err(error) if error.is_not_found() => Ok((want, Ok(Vec::new()))),
            Err(error @ (Error::Refused(_) | Error::Request(_))) => Ok((want, Err(error.to_string()))),
            Err(error) => Err(error),
        }
    });
    replies.buffer_unordered(AT_ONCE)
}

/// The only Events that the rules read.
pub(super) fn warnings() -> Query {
    Query::field("type", "Warning")
}

async fn one(client: &Client, want: &Want) -> Result<Vec<Bytes>, Error> {
    let (resource, key) = (&want.resource, Key::new(&want.namespace, &want.name));
    if want.is_for_history() {
        return match client.get_accepting(&resource.object_path(&key)?, crate::history::MEDIA_TYPE).await {
            Err(Error::Refused(_)) => Ok(Vec::new()),
            reply => Ok(vec![reply?.bytes().clone()]),
        };
    }
    let only = if want.is_for::<Event>() { warnings() } else { Query::default() };
    let query = Query { namespace: want.namespace.clone(), ..only };
    let text = |mut object: PartialObjectMetadata| {
        // kubectl keeps a Secret's values in one.
        object.metadata.annotations.clear();
        Bytes::from(json::to_vec(&object))
    };
    let texts = |all: Vec<PartialObjectMetadata>| all.into_iter().map(text).collect();
    match (want.is_for::<PartialObjectMetadata>(), want.name.is_empty()) {
        (true, true) => client.list_metadata(resource, &query).await.map(texts),
        (true, false) => client.get_metadata(resource, &key).await.map(Vec::from_iter).map(texts),
        (false, true) => client.list_json(resource, &query).await,
        (false, false) => Ok(vec![client.send(Method::GET, &resource.object_path(&key)?, None).await?.bytes().clone()]),
    }
}
