//! An answer, decoded only as far as the caller needs.

use std::borrow::Cow;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use setpoint_api::json;
use setpoint_api::reflect::Reflect;

use super::Error;

/// The JSON of a successful answer.
#[derive(Clone, Debug)]
pub struct Reply(pub(super) Bytes);

impl Reply {
    /// The JSON as it came.
    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// The whole answer as a `T`.
    pub fn decode<T: Reflect + Default>(&self) -> Result<T, Error> {
        json::from_slice(&self.0).map_err(Error::reply)
    }

    /// The `resourceVersion` of the object in it, without decoding the rest. Empty if the answer is a `Status`.
    pub fn resource_version(&self) -> Result<String, Error> {
        Ok(Head::of(&self.0)?.metadata.resource_version.into_owned())
    }
}

/// What identifies the object in some JSON.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Head<'a> {
    #[serde(borrow)]
    pub(crate) metadata: Identity<'a>,
}

impl<'a> Head<'a> {
    pub(crate) fn of(json: &'a [u8]) -> Result<Self, Error> {
        serde_json::from_slice(json).map_err(Error::reply)
    }
}

/// The few fields of an object's or a list's metadata that the machinery itself reads.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Identity<'a> {
    #[serde(borrow)]
    pub(crate) namespace: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) name: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) resource_version: Cow<'a, str>,
    #[serde(borrow, rename = "continue")]
    pub(crate) next_page: Cow<'a, str>,
}

/// One page of a list, with its items still encoded.
pub(super) struct Page<'a> {
    pub(super) metadata: Identity<'a>,
    pub(super) items: Vec<&'a str>,
}

impl<'a> Page<'a> {
    pub(super) fn of(json: &'a [u8]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct List<'a> {
            #[serde(borrow)]
            metadata: Identity<'a>,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }

        if let Some((metadata, items)) = json::split_list(json) {
            return Ok(Self { metadata: serde_json::from_str(metadata).map_err(Error::reply)?, items });
        }
        let List { metadata, items } = serde_json::from_slice(json).map_err(Error::reply)?;
        Ok(Self { metadata, items: items.into_iter().flatten().map(RawValue::get).collect() })
    }
}
