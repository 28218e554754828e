//! Deleting one object, or all that a query selects.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::StatusCode;
use setpoint_api::batch::v1::Job;
use setpoint_api::core::v1::Namespace;
use setpoint_api::meta::v1::{DeleteOptions, ObjectMeta, TypeMeta};
use setpoint_api::scheduling::v1::PriorityClass;
use setpoint_api::{Time, json};
use setpoint_kinds::SYSTEM_CLASSES;
use setpoint_store::Object;
use setpoint_telemetry::trace;
use tokio::sync::Mutex;

use super::commit::{Current, Effect, Step};
use super::deletion::{self, Fate};
use super::{Content, admit, missing, options};
use crate::Response;
use crate::admission::{self, Operation, Request};
use crate::dispatch::Exchange;
use crate::error::{About, ApiError};
use crate::read::Page;
use crate::render::{self, Item, Renderer, Reply};
use crate::server::Call;

const LASTING_NAMESPACES: [&str; 3] = ["default", "kube-system", "kube-public"];
/// How many objects of a large collection are deleted at once. With thousands, watchers would fall off the end of the
/// history and list again.
const AT_ONCE: usize = 128;
/// A collection of no more than those waits for no turn, and has this many at once.
const SMALL_AT_ONCE: usize = 8;
/// How long a large collection starts deletions before the next may, whether or not a webhook holds them up.
const TURN: Duration = Duration::from_secs(1);

/// The line in which deletions of large collections take turns. If all went on together, each workload's pods would go
/// one by one, and each pod would cost its controllers a look at all the rest.
#[derive(Default)]
pub(crate) struct BulkDeletions(Mutex<()>);

type Note = fn(&mut dyn setpoint_api::Object);

struct Deleted {
    item: Item,
    uid: String,
    is_gone: bool,
}

pub(crate) async fn delete(call: Call, mut exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let renderer = Renderer::negotiate(&call, exchange.headers, exchange.query, Reply::Object)?;
    let options = read_options(&call, &mut exchange).await?;
    if call.served.is::<Job>() && options.propagation_policy.is_none() && options.orphan_dependents.is_none() {
        call.notes.warn("a Job's pods outlive it unless propagationPolicy is Background or Foreground");
    }
    let deleted = delete_to_the_end(call.clone(), options.clone()).await?;
    if deleted.is_gone && !call.served.stored().habits().delete_returns_object {
        let mut details = About::object(call.served.resource(), &call.name).details();
        details.uid = deleted.uid;
        return Ok(render::status(&render::success(Some(details)), StatusCode::OK, renderer.form));
    }
    let is_pending = !deleted.is_gone && options.orphan_dependents == Some(false);
    renderer.reply(deleted.item, if is_pending { StatusCode::ACCEPTED } else { StatusCode::OK }).await
}

/// Answers with the objects as they were listed.
pub(crate) async fn delete_collection(call: Call, mut exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let renderer = Renderer::negotiate(&call, exchange.headers, exchange.query, Reply::List)?;
    let options = read_options(&call, &mut exchange).await?;
    let page = Page::read(&call, exchange.query).await?;
    delete_all(call, &Vec::from_iter(page.objects.clone()), options).await?;
    page.render(renderer).await
}

async fn read_options(call: &Call, exchange: &mut Exchange<'_>) -> Result<Arc<DeleteOptions>, ApiError> {
    let content = Content::read_optional(&call.server, exchange.headers, exchange.body).await?;
    let (has_body, options) = (content.is_some(), options::delete_options(content, exchange.query)?);
    if has_body {
        let type_meta = TypeMeta::new("meta.k8s.io/v1", "DeleteOptions");
        call.notes.sent_json(|| json::to_vec(&DeleteOptions { type_meta, ..options.clone() }));
    }
    Ok(options.into())
}

/// Deletes `objects`, which are of the call's resource and in any namespace.
pub(crate) async fn delete_all(
    call: Call,
    objects: &[Arc<Object>],
    options: Arc<DeleteOptions>,
) -> Result<(), ApiError> {
    let about = |it: &Arc<Object>| Call { namespace: it.namespace().into(), name: it.name().into(), ..call.clone() };
    let (line, at_once) = match objects.len() {
        ..=AT_ONCE => (&Mutex::new(()), SMALL_AT_ONCE),
        _ => (&call.server.bulk_deletions.0, AT_ONCE),
    };
    let (mut waiting, mut deletions) = (objects.iter(), FuturesUnordered::new());
    while waiting.len() > 0 {
        let mut turn = Some(line.lock().await);
        let mut end = pin!(tokio::time::sleep(TURN));
        loop {
            let room = if turn.is_some() { at_once - deletions.len() } else { 0 };
            for object in waiting.by_ref().take(room) {
                deletions.push(delete_to_the_end(about(object), options.clone()));
            }
            tokio::select! {
                biased;
                () = &mut end, if turn.is_some() => turn = None,
                outcome = deletions.next() => match outcome {
                    None => break,
                    Some(Err(error)) if error.code() != StatusCode::NOT_FOUND => return Err(error),
                    Some(_) => {}
                },
            }
        }
    }
    Ok(())
}

/// A deletion can take two commits, so it runs as a task that a client cannot stop halfway by hanging up.
async fn delete_to_the_end(call: Call, options: Arc<DeleteOptions>) -> Result<Deleted, ApiError> {
    let deletion = async move { delete_one(&call, &options, |_| {}).await };
    tokio::spawn(trace::within(trace::current(), deletion)).await.map_err(ApiError::internal)?
}

/// A deletion whose first commit also carries what `note` changes. The caller must not be stopped halfway.
pub(crate) async fn delete_noting(call: &Call, options: &DeleteOptions, note: Note) -> Result<(), ApiError> {
    delete_one(call, options, note).await.map(drop)
}

async fn delete_one(call: &Call, options: &DeleteOptions, note: Note) -> Result<Deleted, ApiError> {
    let resource = call.served.resource();
    if call.served.is::<Namespace>() && LASTING_NAMESPACES.contains(&&*call.name) {
        return Err(ApiError::forbidden(About::object(resource, &call.name), "this namespace may not be deleted"));
    }
    if call.served.is::<PriorityClass>() && SYSTEM_CLASSES.iter().any(|(name, _)| *name == call.name) {
        return Err(ApiError::forbidden(About::object(resource, &call.name), "a system class may not be deleted"));
    }
    let (server, mut call) = (&call.server, Cow::Borrowed(call));
    let (dry_run, mut turn) = (!options.dry_run.is_empty(), None);
    // Set between the two commits. Whoever removes the object in that gap has only finished this deletion.
    let mut marked = None::<Deleted>;
    let started = tokio::time::Instant::now();
    loop {
        let current = Current::read(&call, &call.name)?;
        let is_same =
            |marked: &Deleted| current.as_ref().is_some_and(|found| found.object.metadata().uid == marked.uid);
        if let Some(finished) = marked.take_if(|marked| !is_same(marked)) {
            return Ok(finished);
        }
        let current = current.ok_or_else(|| missing(&call, &call.name))?;
        if marked.is_none() {
            check_preconditions(&call, options, current.object.metadata())?;
            admission::permit(&Request::of(&call, Operation::Delete(options), Some(&*current.object))).await?;
        }
        let mut new = current.object.clone_object();
        // Only metadata changes, so it stays in its version, and a broken conversion webhook holds nothing up.
        if let (Some(custom), Some(new)) = (&call.served.custom, new.downcast_mut()) {
            custom.conform(new);
        }
        note(&mut *new);
        let fate = deletion::mark(call.served.stored(), &mut *new, options, Time::now());
        let uid = new.metadata().uid.clone();
        let effect = if fate == Fate::Removed { Effect::Delete } else { Effect::Store };
        let step = Step { current: Some(current), new, effect, namespace: None, demand: None };
        match step.carry_out(&call, "", dry_run).await? {
            Some(item) if fate == Fate::MarkedThenRemoved && !dry_run => {
                marked = Some(Deleted { item, uid, is_gone: true })
            }
            Some(item) => return Ok(Deleted { item, uid, is_gone: fate != Fate::Marked }),
            // No client's deadline ends this task, and a webhook may change the object whenever it is asked.
            None if marked.is_none() && started.elapsed() > server.config.overload.request_timeout => {
                return Err(ApiError::timeout("the object keeps changing, so it was not deleted"));
            }
            None => server.turns.wait(&mut call, &mut turn).await?,
        }
    }
}

pub(crate) fn check_preconditions(call: &Call, options: &DeleteOptions, found: &ObjectMeta) -> Result<(), ApiError> {
    let Some(expected) = &options.preconditions else { return Ok(()) };
    let about = About::kind(call.served.resource(), &call.name);
    if let Some(uid) = expected.uid.as_ref().filter(|uid| **uid != found.uid) {
        return Err(admit::other_uid(about, uid, &found.uid));
    }
    match expected.resource_version.as_ref().filter(|version| **version != found.resource_version) {
        None => Ok(()),
        Some(version) => Err(ApiError::conflict(
            about,
            format_args!("the precondition names resourceVersion {version}, but it is {}", found.resource_version),
        )),
    }
}
