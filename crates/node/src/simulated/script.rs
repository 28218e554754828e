//! The annotations that say how a pod's containers behave.

use setpoint_api::core::v1::Pod;
use setpoint_reconcile::Note;

pub(super) const PREFIX: &str = "simulate.setpoint.dev/";
const LONGEST_SECONDS: i64 = 1000 * 3600;
/// How much of a bad value an Event repeats, in characters.
const QUOTED: usize = 64;
/// How a task's containers end when nothing else is said. It leaves a moment in which they are seen to run.
const TASK: Exit = Exit { code: 0, after: 2 };
const JOB_NAME: &str = "batch.kubernetes.io/job-name";
const JOB_INDEX: &str = "batch.kubernetes.io/job-completion-index";
const HELM_HOOK: &str = "helm.sh/hook";

/// What one container does. The default starts at once, is ready, and runs for ever.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Behaviour {
    /// Seconds from the pod's start to the container's first.
    pub start_delay: i64,
    pub unready: bool,
    pub exit: Option<Exit>,
}

/// How each run of a container ends.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Exit {
    pub code: u8,
    /// Seconds from its start.
    pub after: i64,
}

/// Why an annotation is ignored.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Mistake {
    #[error("expected a duration such as 30s, 5m or 1h30m, of at most 1000h")]
    Duration,
    #[error("expected \"never\", or a duration such as 30s, 5m or 1h30m, of at most 1000h")]
    Lifetime,
    #[error("expected completion indexes such as 0,3-5, so the other annotations apply to no pod")]
    Indexes,
    #[error("expected \"true\" or \"false\"")]
    Boolean,
    #[error("expected a whole number from 0 to 255")]
    Code,
    #[error("the pod has no container of that name, so the other annotations apply to none")]
    Container,
    #[error("the names under {PREFIX} are start-delay, ready, exit-code, exit-after, container and indexes")]
    Name,
}

/// What a pod's annotations ask for.
#[derive(Default)]
pub(super) struct Script<'a> {
    behaviour: Behaviour,
    /// The one container that it is for; otherwise it is for all of `spec.containers`.
    only: Option<&'a str>,
    /// Whether it is for other pods of an Indexed Job.
    is_for_others: bool,
    never_exits: bool,
    is_task: bool,
    mistakes: Vec<(&'a str, &'a str, Mistake)>,
}

impl<'a> Script<'a> {
    pub(super) fn of(pod: &'a Pod) -> Self {
        let mut script = Self { is_task: is_task(pod), ..Self::default() };
        for (name, value) in annotations(pod) {
            if let Err(mistake) = script.read(name, value, pod) {
                script.mistakes.push((name, value, mistake));
            }
        }
        script
    }

    fn read(&mut self, name: &str, value: &'a str, pod: &Pod) -> Result<(), Mistake> {
        let behaviour = &mut self.behaviour;
        match name {
            "start-delay" => behaviour.start_delay = seconds(value).ok_or(Mistake::Duration)?,
            "ready" => behaviour.unready = !value.parse::<bool>().map_err(|_| Mistake::Boolean)?,
            "exit-code" => {
                let code = value.parse().map_err(|_| Mistake::Code)?;
                behaviour.exit.get_or_insert_default().code = code;
            }
            "exit-after" if value == "never" => self.never_exits = true,
            "exit-after" => {
                let after = seconds(value).ok_or(Mistake::Lifetime)?;
                behaviour.exit.get_or_insert_default().after = after;
            }
            "container" => {
                self.only = Some(value);
                let mut containers = pod.spec.init_containers.iter().chain(pod.spec.containers());
                containers.find(|container| container.name == value).ok_or(Mistake::Container)?;
            }
            "indexes" => {
                let own = pod.metadata.annotations.get(JOB_INDEX).and_then(|index| index.parse().ok());
                let is_meant = lists(value, own);
                self.is_for_others = is_meant != Some(true);
                is_meant.ok_or(Mistake::Indexes)?;
            }
            _ => return Err(Mistake::Name),
        }
        Ok(())
    }

    /// What the container `name` does. `is_main` says whether it is one of `spec.containers`.
    pub(super) fn behaviour(&self, name: &str, is_main: bool) -> Behaviour {
        let usual = (self.is_task && is_main).then_some(TASK);
        if self.is_for_others || !self.only.map_or(is_main, |only| only == name) {
            return Behaviour { exit: usual, ..Behaviour::default() };
        }
        Behaviour { exit: self.behaviour.exit.or(usual).filter(|_| !self.never_exits), ..self.behaviour }
    }
}

/// Whether something waits for `pod` to end: a Job, or Helm for a hook or a test.
fn is_task(pod: &Pod) -> bool {
    let Pod { metadata, spec, .. } = pod;
    matches!(spec.restart_policy.as_str(), "Never" | "OnFailure")
        && (metadata.labels.contains_key(JOB_NAME)
            || metadata.controller().is_some_and(|controller| controller.kind == "Job")
            || metadata.annotations.contains_key(HELM_HOOK))
}

/// Whether a list such as `0,3-5` has `index`; `None` if it is no such list.
fn lists(text: &str, index: Option<u32>) -> Option<bool> {
    text.split(',').try_fold(false, |found, item| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let range = first.parse().ok()?..=last.parse().ok()?;
        (!range.is_empty()).then(|| found || index.is_some_and(|index| range.contains(&index)))
    })
}

/// A Warning for each annotation that is ignored, unless the pod had the same annotations `before`.
pub(super) fn warnings(before: Option<&Pod>, pod: &Pod) -> Vec<Note> {
    if pod.is_finished() || before.is_some_and(|before| annotations(before).eq(annotations(pod))) {
        return Vec::new();
    }
    let warn = |(name, value, mistake): (&str, &str, Mistake)| {
        let quoted: String = value.chars().take(QUOTED).collect();
        Note::warning(pod, "InvalidAnnotation", format!("Cannot use {PREFIX}{name}={quoted:?}: {mistake}"))
    };
    Script::of(pod).mistakes.into_iter().map(warn).collect()
}

fn annotations(pod: &Pod) -> impl Iterator<Item = (&str, &str)> {
    pod.metadata.annotations.iter().filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?, value.as_str())))
}

/// Reads whole hours, minutes and seconds, in that order. A status cannot show a shorter time.
fn seconds(text: &str) -> Option<i64> {
    let (mut rest, mut total) = (text, 0);
    for (unit, size) in [('h', 3600), ('m', 60), ('s', 1)] {
        if let Some((count, later)) = rest.split_once(unit) {
            total += i64::from(count.parse::<u32>().ok()?) * size;
            rest = later;
        }
    }
    (!text.is_empty() && rest.is_empty() && total <= LONGEST_SECONDS).then_some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn annotated(name: &str, value: &str) -> Pod {
        let mut pod = Pod::default();
        pod.metadata.annotations.insert(format!("{PREFIX}{name}"), value.into());
        pod
    }

    #[test]
    fn durations_are_whole_hours_minutes_and_seconds() {
        for (text, expected) in [("0s", 0), ("90s", 90), ("5m", 300), ("1h30m5s", 5405), ("1000h", 3_600_000)] {
            assert_eq!(seconds(text), Some(expected), "{text}");
        }
        for text in ["", "5", "s", "-1s", "1.5s", "500ms", "1s1m", " 1s", "1000h1s", "99999999999999999999h"] {
            assert_eq!(seconds(text), None, "{text}");
        }
    }

    #[test]
    fn a_duration_reads_back_and_no_damage_takes_it_out_of_range() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let total = rng.i64(0..=LONGEST_SECONDS);
            let mut text = format!("{}h{}m{}s", total / 3600, total / 60 % 60, total % 60);
            assert_eq!(seconds(&text), Some(total));
            text.insert(rng.usize(..=text.len()), rng.choice(['9', 'h', 'm', 's', '-', '.', 'é']).unwrap());
            assert!(seconds(&text).is_none_or(|read| (0..=LONGEST_SECONDS).contains(&read)), "{text}");
        }
    }

    #[test]
    fn a_bad_annotation_changes_nothing_and_is_named_once() {
        for (name, value, hint) in [
            ("start-delay", "soon", "such as 30s"),
            ("exit-after", "10", "such as 30s"),
            ("ready", "no", "\"false\""),
            ("exit-code", "256", "0 to 255"),
            ("container", "nobody", "no container"),
            ("indexes", "0,5-3", "such as 0,3-5"),
            ("exitcode", "1", "exit-code"),
        ] {
            let pod = annotated(name, value);
            assert_eq!(Script::of(&pod).behaviour("main", true), Behaviour::default());
            let [note] = warnings(None, &pod).try_into().unwrap();
            assert_eq!(note.type_, "Warning");
            assert!(note.message.contains(&format!("{PREFIX}{name}=\"{value}\"")) && note.message.contains(hint));
            assert_eq!(warnings(Some(&pod), &pod), []);
        }
        assert_eq!(warnings(None, &annotated("ready", "false")), []);
        assert!(warnings(None, &annotated("ready", &"é".repeat(100_000)))[0].message.len() < 300);
    }
}
