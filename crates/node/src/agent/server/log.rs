//! `/containerLogs`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryStreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use jiff::Timestamp;
use setpoint_api::Time;
use setpoint_api::core::v1::{ContainerStatus, Pod};
use setpoint_port::reply::{self, Refusal, Response};
use setpoint_runtime::{Container, State};

use super::Door;
use super::route::{Query, Target};
use crate::agent::context::{id_of, log_path};
use crate::agent::logs::{self, Follow, View};

/// How often a follower asks whether its container still runs, in case the pod's status cannot be written.
const LOOK: Duration = Duration::from_secs(5);

pub(super) async fn answer(door: &Arc<Door>, target: Target<'_>, query: &Query) -> Result<Response, Refusal> {
    let (lines, view) = options(query, Time::now())?;
    let (pod, place) = (door.pod(target).await?, door.place()?);
    let state = door.context.runtime.pod(&pod.metadata.uid).await.map_err(Refusal::failed)?;
    let newest = state.containers.iter().find(|it| it.name == target.container && it.state != State::Created);
    let attempt = choose(&pod, target.container, newest, query.flag("previous"))?;
    let running = newest.filter(|it| it.attempt == attempt && matches!(it.state, State::Running { .. }));
    let follow = running.filter(|_| query.flag("follow")).map(|container| Follow {
        watcher: door.watcher.clone(),
        ended: ended(door.clone(), pod.clone(), container.id.clone()).boxed(),
    });
    let path = door.context.log_folder(&id_of(&pod)).join(log_path(target.container, attempt));
    let pieces = logs::read(path, lines, view, follow).await.map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => Refusal::bad(format_args!("the log of container {:?} is gone", target.container)),
        _ => Refusal::failed(format_args!("cannot read the log: {cause}")),
    })?;
    let frames = pieces.map_ok(Frame::data).inspect_ok(move |_| _ = &place);
    Ok(reply::with_body(reply::TEXT, StreamBody::new(frames).boxed_unsync()))
}

/// How many of the last lines to read, and what to show of them.
fn options(query: &Query, now: Time) -> Result<(Option<usize>, View), Refusal> {
    let given = |name| query.all(name).next().filter(|value| !value.is_empty());
    let number = |name, least: usize| {
        let read = |text: &str| text.parse().ok().filter(|number| *number >= least);
        let odd = |text| Refusal::bad(format_args!("{name} must be a whole number of at least {least}, not {text:?}"));
        given(name).map(|text| read(text).ok_or_else(|| odd(text))).transpose()
    };
    let mut view = View::default();
    view.since = match (given("sinceTime"), number("sinceSeconds", 1)?) {
        (Some(_), Some(_)) => return Err(Refusal::bad("sinceSeconds cannot go with sinceTime")),
        (Some(time), None) => {
            Some(time.parse().map_err(|cause| Refusal::bad(format_args!("cannot read the sinceTime: {cause}")))?)
        }
        // One that is too long to count back means the whole log.
        (None, seconds) => seconds.and_then(|it| Timestamp::from_second(now.unix() - i64::try_from(it).ok()?).ok()),
    };
    (view.timestamps, view.room) = (query.flag("timestamps"), number("limitBytes", 1)?);
    Ok((number("tailLines", 0)?, view))
}

/// Which run's log is meant. The runtime's `newest` run comes first, since the status may lag behind it.
fn choose(pod: &Pod, name: &str, newest: Option<&Container>, previous: bool) -> Result<u32, Refusal> {
    let (spec, status) = (&pod.spec, &pod.status);
    let planned = spec.init_containers.iter().chain(spec.containers()).map(|it| &it.name);
    let mut names = planned.chain(spec.ephemeral_containers.iter().map(|it| &it.ephemeral_container_common.name));
    let subject = format!("container {name:?} in pod {:?}", pod.metadata.name);
    if !names.any(|known| known == name) {
        return Err(Refusal::missing(format_args!("{subject} not found")));
    }
    let all = [&status.container_statuses, &status.init_container_statuses, &status.ephemeral_container_statuses];
    let status = all.into_iter().flatten().find(|it| it.name == name);
    let waiting = status.and_then(|it| it.state.waiting.as_deref());
    let has_ended = |it: &&ContainerStatus| it.state.terminated.is_some() || it.last_state.terminated.is_some();
    let recorded = status.filter(has_ended).and_then(|it| u32::try_from(it.restart_count).ok());
    let attempt = newest.map(|it| it.attempt).or(recorded);
    if previous {
        // While a container waits for its restart, its newest run is the previous one.
        let is_between = waiting.is_some() && newest.is_none_or(|it| matches!(it.state, State::Exited(_)));
        let attempt = attempt.and_then(|attempt| attempt.checked_sub((!is_between).into()));
        return attempt.ok_or_else(|| Refusal::bad(format_args!("previous terminated {subject} not found")));
    }
    // Tools wait on these phrases.
    attempt.ok_or_else(|| {
        Refusal::bad(match waiting.map(|it| it.reason.as_str()) {
            Some("ErrImagePull") => format!("{subject} is waiting to start: image can't be pulled"),
            Some("ImagePullBackOff") => format!("{subject} is waiting to start: trying and failing to pull image"),
            Some(reason) => format!("{subject} is waiting to start: {reason}"),
            None if matches!(pod.status.phase.as_str(), "" | "Pending") => {
                format!("{subject} is waiting to start: ContainerCreating")
            }
            None => format!("{subject} is not available"),
        })
    })
}

/// Returns once the container has ended. The pod's status changes when it does.
async fn ended(door: Arc<Door>, mut pod: Arc<Pod>, container: String) {
    let (context, uid, mut changes) = (&door.context, pod.metadata.uid.clone(), door.pod_changes.clone());
    loop {
        let runs = |it: &Container| it.id == container && matches!(it.state, State::Running { .. });
        if context.runtime.pod(&uid).await.is_ok_and(|state| !state.containers.iter().any(runs)) {
            return;
        }
        let changed = async {
            while changes.changed().await.is_ok() {
                match context.pods.with_uid(&uid) {
                    Some(now) if Arc::ptr_eq(&now, &pod) => {}
                    Some(now) => return pod = now,
                    None => return,
                }
            }
            std::future::pending().await
        };
        let _ = tokio::time::timeout(LOOK, changed).await;
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use serde_json::json;
    use setpoint_runtime::Exit;

    use super::*;

    #[test]
    fn the_run_is_chosen_as_kubernetes_does() {
        let time = SystemTime::UNIX_EPOCH;
        let running = State::Running { since: time };
        let exited =
            State::Exited(Exit { code: 1, reason: "".into(), message: "".into(), started: time, finished: time });
        let waits = |reason| json!({"name": "c", "state": {"waiting": {"reason": reason}}});
        let (runs, ended) =
            (json!({"name": "c"}), json!({"name": "c", "restartCount": 2, "state": {"terminated": {}}}));
        for (status, newest, expected) in [
            (waits("ImagePullBackOff"), None, ["failing to pull image", "not found"]),
            (waits("ContainerCreating"), Some((0, &running)), ["0", "not found"]),
            (waits("CrashLoopBackOff"), Some((3, &exited)), ["3", "3"]),
            (waits("CrashLoopBackOff"), Some((4, &running)), ["4", "3"]),
            (runs, Some((1, &running)), ["1", "0"]),
            (ended, None, ["2", "1"]),
        ] {
            let pod = json!({"spec": {"containers": [{"name": "c"}]}, "status": {"containerStatuses": [status]}});
            let pod: Pod = setpoint_api::json::from_slice(pod.to_string().as_bytes()).unwrap();
            let newest = newest.map(|(attempt, state)| {
                let (id, sandbox, name, image, image_digest, notes) = Default::default();
                Container {
                    id,
                    sandbox,
                    name,
                    attempt,
                    created: time,
                    image,
                    image_digest,
                    state: state.clone(),
                    notes,
                }
            });
            for (previous, expected) in [false, true].into_iter().zip(expected) {
                let chosen = choose(&pod, "c", newest.as_ref(), previous).map_or_else(|it| it.1, |it| it.to_string());
                assert!(chosen.ends_with(expected), "{status} {previous}: {chosen}");
            }
            assert_eq!(choose(&pod, "../c", None, false).unwrap_err().0, 404);
        }
    }

    #[test]
    fn options_are_checked() {
        let read = |text| options(&Query::parse(text), Time::from_unix(100).unwrap());
        let (lines, view) = read("tailLines=0&sinceSeconds=40&limitBytes=5&timestamps=true").unwrap();
        assert_eq!((lines, view.since.unwrap().as_second(), view.room, view.timestamps), (Some(0), 60, Some(5), true));
        assert_eq!(read("sinceSeconds=9223372036854775807").unwrap().1.since, None);
        for text in ["tailLines=-1", "limitBytes=0", "sinceTime=noon", "sinceSeconds=1&sinceTime=2030-01-01T00:00:00Z"]
        {
            assert_eq!(read(text).unwrap_err().0, 400, "{text}");
        }
    }
}
