//! One request's way through its audit stages.

use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use http::{HeaderName, HeaderValue, StatusCode};
use setpoint_api::MicroTime;
use setpoint_api::meta::v1::{Status, TypeMeta};
use setpoint_kinds::rbac::Access;

use super::event::{Event, TRUNCATED};
use super::policy::{Detail, Level, Stage};
use super::{Auditor, objects};
use crate::aggregation::proxy::{Relayed, Spliced};
use crate::authz::DECISION;
use crate::dispatch::Inquiry;
use crate::error::ApiError;
use crate::notes::{Notes, Sent};
use crate::server::Shared;
use crate::{Body, Response, User};

pub(crate) const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");
/// A client may choose its request's id, up to this length.
const MAX_ID_BYTES: usize = 256;
/// Annotations with this start hold a part of the object.
const PATCHES: &str = "patch.webhook.admission.k8s.io/";

/// Every request has one, and a reply carries its id.
pub(crate) struct Trail {
    id: HeaderValue,
    state: State,
}

enum State {
    Off,
    /// The caller is not known yet.
    Waiting(Arc<Auditor>, MicroTime),
    Open(Box<Record>),
}

/// If it is dropped before its last stage, as when the client hangs up, it records that stage then.
struct Record {
    auditor: Arc<Auditor>,
    detail: Detail,
    event: Event,
    notes: Notes,
    is_over: bool,
}

impl Trail {
    pub(crate) fn new(server: &Shared, inquiry: &Inquiry) -> Self {
        let given = inquiry.head.headers.get(AUDIT_ID).filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()));
        let id = given.cloned().unwrap_or_else(|| {
            let text = uuid::Uuid::new_v4().hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).parse();
            text.unwrap_or(HeaderValue::from_static(""))
        });
        let Some(auditor) = server.auditor.clone() else { return Self { id, state: State::Off } };
        inquiry.notes.start_audit(false);
        Self { id, state: State::Waiting(auditor, MicroTime::now()) }
    }

    /// Records that `user` has asked. It fails if the request must not go on unrecorded.
    pub(crate) async fn open(&mut self, inquiry: &Inquiry<'_>, user: &User) -> Result<(), ApiError> {
        let Some(record) = self.consult_policy(inquiry, user) else { return Ok(()) };
        match Box::pin(record.send(Stage::RequestReceived)).await {
            true => Ok(()),
            false => Err(ApiError::internal("the request could not be written to the audit log")),
        }
    }

    pub(crate) fn id(&self) -> HeaderValue {
        self.id.clone()
    }

    pub(crate) fn impersonates(&mut self, user: &User) {
        if let State::Open(record) = &mut self.state {
            record.event.impersonated_user = Some(user.info().into());
        }
    }

    /// Records how the request has ended, or for a watch, begun. `has_panicked` picks the stage.
    pub(crate) async fn close(mut self, inquiry: &Inquiry<'_>, mut response: Response, has_panicked: bool) -> Response {
        let last = match self.state {
            _ if has_panicked => Stage::Panic,
            State::Waiting(..) => Stage::ResponseStarted,
            _ => Stage::ResponseComplete,
        };
        if let State::Waiting(..) = self.state {
            self.consult_policy(inquiry, &User::exactly(String::new(), Vec::new()));
        }
        response.headers_mut().insert(AUDIT_ID, self.id);
        match self.state {
            State::Open(record) => Box::pin(record.close(inquiry, response, last)).await,
            _ => response,
        }
    }

    fn consult_policy(&mut self, inquiry: &Inquiry, user: &User) -> Option<&mut Record> {
        let State::Waiting(auditor, received) = std::mem::replace(&mut self.state, State::Off) else { return None };
        let (namespace, notes) = (inquiry.scope(), inquiry.notes.clone());
        let Some(detail) = auditor.policy.detail(user, namespace, &inquiry.access()) else {
            notes.end_audit();
            return None;
        };
        notes.start_audit(detail.level >= Level::Request);
        let event = Event::new(inquiry, &String::from_utf8_lossy(self.id.as_bytes()), received, user, detail.level);
        self.state = State::Open(Record { auditor, detail, event, notes, is_over: false }.into());
        if let State::Open(record) = &mut self.state { Some(record) } else { None }
    }
}

impl Record {
    async fn close(mut self: Box<Self>, inquiry: &Inquiry<'_>, mut response: Response, last: Stage) -> Response {
        let mut status = response.extensions().get::<Status>().cloned().unwrap_or_default();
        // Whoever is turned away at the door has not been listened to.
        let is_heard = || self.notes.for_audit().annotations.get(DECISION).is_some_and(|it| it == "allow");
        if self.detail.level < Level::Request && status.code >= 400 && is_heard() {
            status = shown_in_logs(&inquiry.access(), status);
        }
        self.set_status(status, response.status());
        let spliced = response.extensions_mut().remove::<Spliced>();
        // Another server's reply may be a stream of any length and pace, whatever its type says.
        let is_own = spliced.is_none() && response.extensions().get::<Relayed>().is_none();
        let is_object = is_own && !response.body().is_endless() && inquiry.path.starts_with("/api");
        if self.detail.level == Level::RequestResponse && is_object {
            match objects::of_reply(&mut response).await {
                Ok(json) => {
                    let omits = self.detail.omits_managed_fields;
                    self.event.response_object = json.and_then(|json| objects::one_line(&json, omits));
                }
                Err(objects::TooLarge) => self.notes.annotate(TRUNCATED, "true"),
            }
        }
        if (inquiry.is_long_running() || spliced.is_some()) && last == Stage::ResponseComplete {
            self.send(Stage::ResponseStarted).await;
        }
        // The record lives as long as the stream.
        if let Some(Spliced(ended)) = spliced {
            tokio::spawn(ended.cancelled_owned().map(move |()| drop(self)));
            return response;
        }
        if response.body().is_endless() {
            return response.map(|body| Body::endless(body.into_chunks().inspect(move |_| _ = &self)));
        }
        self.is_over = true;
        // A task of its own, so that a client that hangs up now cannot keep it out of the log.
        let _ = tokio::spawn(async move { self.send(last).await }).await;
        response
    }

    fn set_status(&mut self, status: Status, code: StatusCode) {
        let status = Status { type_meta: TypeMeta::default(), code: code.as_u16().into(), ..status };
        self.event.response_status = Some(status.into());
    }

    /// False if a strict sink could not take it.
    async fn send(&mut self, stage: Stage) -> bool {
        !self.enter(stage)
            || join_all(self.auditor.sinks.iter().map(|sink| sink.record(&self.event))).await.into_iter().all(|it| it)
    }

    /// Brings the event up to date. False if the policy omits the stage.
    fn enter(&mut self, stage: Stage) -> bool {
        if self.detail.omitted.contains(&stage) {
            return false;
        }
        let (event, mut noted) = (&mut self.event, self.notes.for_audit());
        if stage != Stage::RequestReceived {
            (event.stage, event.stage_timestamp) = (stage, MicroTime::now().to_string());
        }
        if event.level < Level::Request {
            noted.annotations.retain(|key, _| !key.starts_with(PATCHES));
        }
        event.annotations = noted.annotations;
        if let (Some(reference), Some(Sent { json, name, uid, resource_version })) = (&mut event.object_ref, noted.sent)
        {
            event.request_object = objects::one_line(&json, self.detail.omits_managed_fields);
            (reference.uid, reference.resource_version) = (uid, resource_version);
            if reference.name.is_empty() {
                reference.name = name;
            }
        }
        true
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if self.is_over {
            return;
        }
        if self.event.response_status.is_none() {
            let gone = ApiError::timeout("the client went away; what it asked for may have been done");
            self.set_status((*gone.0).clone(), gone.code());
        }
        if self.enter(Stage::ResponseComplete) {
            self.auditor.sinks.iter().for_each(|sink| sink.offer(&self.event));
        }
    }
}

/// A refusal can quote what was sent, so where that is a secret, logs get its code and reason alone.
pub(crate) fn shown_in_logs(access: &Access, status: Status) -> Status {
    // Admission is shown a Secret that is to be deleted, too.
    let carries_secret = matches!(
        access,
        Access::Resource { verb, resource: "secrets" | "tokenreviews", .. } if !["get", "list", "watch"].contains(verb)
    );
    if carries_secret && !matches!(status.code, 401 | 404 | 409 | 429) {
        let message = "the message is left out, since it may quote a secret".into();
        return Status { message, details: None, ..status };
    }
    status
}
