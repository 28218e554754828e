//! Reading an object that is posted to ask or to act, and is never stored.

use serde_json::Value;
use setpoint_api::{Kind, Object, Time};
use setpoint_schema::Schema;
use setpoint_schema::ownership::{self, Error, Versions, Writer};

use super::{Content, WriteOptions};
use crate::dispatch::Exchange;
use crate::error::ApiError;
use crate::route::Verb;
use crate::special::Ask;

/// The body, as the kind that the URL shows. It may also claim to be in one of the `older` versions of that kind.
pub(crate) async fn read_unstored<K: Object + Default>(
    ask: &Ask,
    exchange: &mut Exchange<'_>,
    older: &[&str],
) -> Result<(K, WriteOptions), ApiError> {
    let shown = &ask.place.shown;
    let content = Content::read_optional(&ask.server, exchange.headers, exchange.body).await?;
    let content = content.ok_or_else(|| ApiError::bad_request(format_args!("the body must be a {}", shown.kind)))?;
    let (options, mut sent) =
        (WriteOptions::parse(Verb::Create, false, exchange.query, exchange.headers)?, K::default());
    content.decode_unstored(&mut sent, (shown, older), options.strays(), &ask.notes)?;
    ask.notes.sent_object(&sent, shown);
    Ok((sent, options))
}

impl WriteOptions {
    /// Records who set the fields of `sent`, a new object that does not take the write path.
    pub(crate) fn credit<K: Kind>(&self, sent: &mut K) -> Result<(), ApiError> {
        self.credit_at(sent, K::RESOURCE.api_version, "")
    }

    /// The same, for what is posted to a subresource.
    pub(crate) fn credit_at<K: Object + Default>(
        &self,
        sent: &mut K,
        api_version: &str,
        subresource: &str,
    ) -> Result<(), ApiError> {
        let writer = Writer {
            manager: &self.manager,
            subresource,
            api_version,
            schema: Schema::of(sent.facts()),
            reset_fields: &[],
            versions: &OneVersion,
            now: Time::now(),
        };
        let mut entries = ownership::starting_entries(std::mem::take(&mut sent.metadata_mut().managed_fields), &[]);
        writer.update(&K::default(), sent, &mut entries).map_err(ApiError::internal)?;
        sent.metadata_mut().managed_fields = entries;
        Ok(())
    }
}

struct OneVersion;

impl Versions for OneVersion {
    fn schema(&self, _: &str) -> Option<&Schema> {
        None
    }

    fn convert(&self, object: Value, _: &str) -> Result<Value, Error> {
        Ok(object)
    }
}
