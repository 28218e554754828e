//! A kind's other versions, as field ownership needs them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;
use setpoint_api::meta::v1::ManagedFieldsEntry;
use setpoint_api::reflect::Room;
use setpoint_api::{Untyped, json};
use setpoint_kinds::Endpoint;
use setpoint_schema::Schema;
use setpoint_schema::ownership::{Error, Versions};

use crate::registry::Handler;
use crate::server::Call;

/// The answers of a conversion webhook to one attempt.
///
/// An attempt decides without I/O, so it stops at the first conversion that it lacks and is run again with the answer.
/// Given the same stored object it asks the same questions, in the same order.
#[derive(Default)]
pub(super) struct Conversions {
    answers: Vec<Result<Value, String>>,
    asked: usize,
    wanted: Option<(Box<Untyped>, String)>,
}

impl Conversions {
    /// Fetches the answer that the last run lacked. False if it lacked none.
    pub(super) async fn catch_up(&mut self, call: &Call) -> bool {
        let (Some((mut object, version)), Some(custom)) = (self.wanted.take(), &call.served.custom) else {
            return false;
        };
        let converted = Box::pin(custom.convert(&call.server, std::slice::from_mut(&mut *object), &version)).await;
        self.answers.push(converted.map(|()| json::to_value(&*object)).map_err(|cause| cause.to_string()));
        self.asked = 0;
        true
    }

    fn ask(&mut self, object: Value, api_version: &str) -> Result<Value, Error> {
        self.asked += 1;
        if let Some(answer) = self.answers.get(self.asked - 1) {
            return answer.clone().map_err(Error::Unfit);
        }
        self.wanted = Some((Box::new(json::from_value(object).map_err(unfit)?), api_version.into()));
        Err(Error::Postponed)
    }
}

/// The versions, besides the request's, in which an object has managers.
pub(super) struct OtherVersions<'a> {
    call: &'a Call,
    endpoints: Vec<(String, Arc<dyn Endpoint>)>,
    conversions: RefCell<&'a mut Conversions>,
}

impl<'a> OtherVersions<'a> {
    pub(super) fn new(call: &'a Call, entries: &[ManagedFieldsEntry], conversions: &'a mut Conversions) -> Self {
        let versions = entries.iter().map(|entry| &entry.api_version).filter(|it| *it != call.served.shown_kind().0);
        let with_endpoint = |version: &String| Some((version.clone(), endpoint_in(call, version)?));
        let endpoints = BTreeSet::from_iter(versions).into_iter().filter_map(with_endpoint).collect();
        Self { call, endpoints, conversions: RefCell::new(conversions) }
    }

    fn convert_built_in(&self, object: &Value, api_version: &str) -> Result<Value, Error> {
        let endpoint = |version| endpoint_in(self.call, version).ok_or_else(|| unfit("no such version"));
        let (from, to) = (endpoint(object["apiVersion"].as_str().unwrap_or_default())?, endpoint(api_version)?);
        let mut shown = from.blank();
        json::decode_value(object, &mut *shown, Room::REQUEST).map_err(unfit)?;
        let stored = from.as_stored(shown).ok_or_else(|| unfit("the kind's versions do not convert"))?;
        Ok(json::to_value(&*to.show(stored)))
    }
}

impl Versions for OtherVersions<'_> {
    fn schema(&self, api_version: &str) -> Option<&Schema> {
        self.endpoints.iter().find(|(version, _)| version == api_version).map(|(_, endpoint)| endpoint.schema())
    }

    fn convert(&self, object: Value, api_version: &str) -> Result<Value, Error> {
        let mut converted = match &self.call.served.custom {
            Some(custom) if custom.has_webhook() => self.conversions.borrow_mut().ask(object, api_version)?,
            Some(_) => object,
            None => self.convert_built_in(&object, api_version)?,
        };
        converted.as_object_mut().map(|fields| fields.insert("apiVersion".into(), api_version.into()));
        Ok(converted)
    }
}

/// The own endpoint of the call's objects in a version, if they have that version.
///
/// As in Kubernetes, another group does not count, so a write to an Event forgets the managers of the other group.
fn endpoint_in(call: &Call, api_version: &str) -> Option<Arc<dyn Endpoint>> {
    if let Some(custom) = &call.served.custom {
        return custom.endpoint_in(api_version);
    }
    let (names, version) = (call.served.resource(), api_version.rsplit('/').next()?);
    match call.server.registry.find([&names.group, version, &names.plural, ""])? {
        Handler::Stored(twin) if twin.resource().api_version == api_version => Some(twin.endpoint.clone()),
        _ => None,
    }
}

fn unfit(cause: impl ToString) -> Error {
    Error::Unfit(cause.to_string())
}
