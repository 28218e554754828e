use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::batch::v1::{CronJob, CronJobStatus, Job};
use setpoint_api::{Kind, Time};
use setpoint_reconcile::{Decision, Turn};

use super::runs::{Calendar, job_name};
use super::status::Marks;
use super::{decide, first_run_after_edit};
use crate::fixtures::{bodies, object};
use crate::replica_set::fixtures::with;

const STATUS: &str = "update cronjobs/status shop/report";

/// A time of day, in UTC.
fn at(time: &str) -> Time {
    format!("2030-07-01T{time}Z").parse().unwrap()
}

/// Hourly, and made at 00:30.
fn cron(spec: Value) -> CronJob {
    let created = at("00:30:00").to_string();
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"parallelism": 2}});
    let plain: CronJob = object(json!({
        "metadata": {"namespace": "shop", "name": "report", "uid": "u", "creationTimestamp": created},
        "spec": {"schedule": "0 * * * *", "jobTemplate": template},
    }));
    with(&plain, &json!({ "spec": spec }))
}

/// The Job of the run at `time`, which has the condition `ending` unless that is empty.
fn job(time: &str, ending: &str) -> Arc<Job> {
    let cron = cron(json!({}));
    let mut job = Calendar::of(&cron).unwrap().due(at(time).into()).unwrap().job(&cron);
    (job.metadata.uid, job.status.start_time) = (time.into(), Some(at(time)));
    if !ending.is_empty() {
        job.status.conditions.push(object(json!({"type": ending, "status": "True"})));
        job.status.completion_time = (ending == "Complete").then(|| at(time).plus_seconds(5));
    }
    Arc::new(job)
}

/// With the run of 01:00 active.
fn busy(spec: Value) -> CronJob {
    let active = vec![job("01:00:00", "").reference()];
    CronJob {
        status: CronJobStatus { active, last_schedule_time: Some(at("01:00:00")), ..Default::default() },
        ..cron(spec)
    }
}

fn turn(cron: &CronJob, jobs: &[Arc<Job>], time: &str) -> Decision {
    decide(cron, jobs, Marks::default(), &Turn::at(at(time)))
}

fn line(verb: &str, time: &str) -> String {
    format!("{verb} jobs shop/{}", job_name(&cron(json!({})), at(time)))
}

fn reasons(decision: &Decision) -> Vec<&'static str> {
    decision.writes().flat_map(|write| write.success_notes()).chain(decision.notes()).map(|note| note.reason).collect()
}

fn status(decision: &Decision) -> &CronJobStatus {
    &decision.writes().find_map(|write| write.object::<CronJob>()).unwrap().status
}

fn wake(decision: &Decision) -> Option<u64> {
    decision.wake().map(|wake| wake.as_secs())
}

#[test]
fn a_run_starts_on_time_in_its_zone_and_is_then_reported() {
    let cron = cron(json!({"schedule": "0 3 * * *", "timeZone": "Europe/Berlin"}));
    let early = turn(&cron, &[], "00:59:00");
    assert_eq!((early.summary().len(), wake(&early)), (0, Some(60)));
    let due = turn(&cron, &[], "01:00:00");
    assert_eq!(
        (due.summary(), wake(&due), due.confirms_owner()),
        (vec![line("create", "01:00:00")], Some(86_400), true)
    );
    let made = &bodies(&due)[0];
    assert_eq!(made["metadata"]["name"], "report-31818300");
    let annotations = json!({"batch.kubernetes.io/cronjob-scheduled-timestamp": "2030-07-01T03:00:00+02:00"});
    assert_eq!((&made["metadata"]["annotations"], &made["metadata"]["labels"]), (&annotations, &json!({"a": "b"})));
    assert_eq!(made["spec"]["parallelism"], 2);

    let after = turn(&cron, &[job("01:00:00", "")], "01:00:01");
    assert_eq!((after.summary(), status(&after)), (vec![STATUS.into()], &busy(json!({})).status));
}

#[test]
fn what_happens_to_a_run_that_is_due() {
    let (create, delete) = (line("create", "03:00:00"), line("delete", "01:00:00"));
    for (spec, writes, events) in [
        (json!({}), vec![&*create], vec!["SuccessfulCreate"]),
        (json!({"concurrencyPolicy": "Forbid"}), vec![], vec!["JobAlreadyActive"]),
        (json!({"concurrencyPolicy": "Replace"}), vec![&delete, &create], vec!["SuccessfulDelete", "SuccessfulCreate"]),
        (json!({"startingDeadlineSeconds": 30}), vec![&create], vec!["SuccessfulCreate"]),
        (json!({"startingDeadlineSeconds": i64::MAX}), vec![&create], vec!["SuccessfulCreate"]),
        (json!({"startingDeadlineSeconds": 29, "concurrencyPolicy": "Replace"}), vec![], vec!["MissSchedule"]),
        (json!({"suspend": true}), vec![], vec![]),
        (json!({"schedule": "* * * * *"}), vec![&create], vec!["SuccessfulCreate", "TooManyMissedTimes"]),
        (json!({"schedule": "* * * * *", "startingDeadlineSeconds": 600}), vec![&create], vec!["SuccessfulCreate"]),
        (
            json!({"schedule": "CRON_TZ=Asia/Tokyo 0 12 * * *"}),
            vec![&create],
            vec!["SuccessfulCreate", "UnsupportedSchedule"],
        ),
        (json!({"schedule": "0 0 30 2 *"}), vec![], vec!["InvalidSchedule"]),
        (json!({"schedule": "soon"}), vec![], vec!["UnparseableSchedule"]),
        (json!({"timeZone": "Mars/Olympus"}), vec![], vec!["UnknownTimeZone"]),
    ] {
        let decision = turn(&busy(spec.clone()), &[job("01:00:00", "")], "03:00:30");
        assert_eq!(decision.summary(), writes, "{spec}");
        assert_eq!(reasons(&decision), events, "{spec}");
    }
}

#[test]
fn a_forbidden_run_starts_when_the_one_before_ends_or_vanishes() {
    let cron = busy(json!({"concurrencyPolicy": "Forbid"}));
    let ended = turn(&cron, &[job("01:00:00", "Complete")], "02:10:00");
    assert_eq!(reasons(&ended), ["SawCompletedJob", "SuccessfulCreate"]);
    assert_eq!((status(&ended).active.len(), status(&ended).last_successful_time), (0, Some(at("01:00:05"))));
    assert_eq!(reasons(&turn(&cron, &[], "02:10:00")), ["MissingJob", "SuccessfulCreate"]);
    // Its Job was made, and the status was not written.
    let unreported = turn(&CronJob { status: Default::default(), ..cron }, &[job("01:00:00", "")], "02:10:00");
    assert_eq!((unreported.summary(), reasons(&unreported)), (vec![STATUS.into()], vec!["JobAlreadyActive"]));
}

#[test]
fn a_replaced_job_stays_listed_until_its_successor_is_and_is_not_missed() {
    let (cron, successor) = (busy(json!({"concurrencyPolicy": "Replace"})), job("02:00:00", ""));
    let deleted = json!({"metadata": {"deletionTimestamp": at("02:00:00").to_string()}});
    let lingering = Arc::new(with(&*job("01:00:00", ""), &deleted));
    assert_eq!(turn(&cron, &[Arc::clone(&lingering)], "02:00:00").summary(), [line("create", "02:00:00")]);
    for jobs in [vec![Arc::clone(&successor)], vec![lingering, Arc::clone(&successor)]] {
        let decision = turn(&cron, &jobs, "02:00:01");
        assert_eq!((&status(&decision).active, reasons(&decision)), (&vec![successor.reference()], vec![]));
    }
    assert_eq!(reasons(&turn(&cron, &[], "01:30:00")), ["MissingJob"]);
}

#[test]
fn a_job_made_by_hand_forbids_nothing_and_counts_as_a_success() {
    let cron = cron(json!({"concurrencyPolicy": "Forbid"}));
    let manual = |ending| Arc::new(with(&*job("01:00:00", ending), &json!({"metadata": {"name": "now"}})));
    assert_eq!(reasons(&turn(&cron, &[manual("")], "01:00:00")), ["SuccessfulCreate", "UnexpectedJob"]);
    let expected = CronJobStatus { last_successful_time: Some(at("01:00:05")), ..Default::default() };
    assert_eq!(status(&turn(&cron, &[manual("Complete")], "00:45:00")), &expected);
}

#[test]
fn a_run_waits_while_a_stranger_has_its_name() {
    let stranger = with(&*job("01:00:00", ""), &json!({"metadata": {"ownerReferences": []}}));
    let decision = turn(&cron(json!({})), &[Arc::new(stranger)], "01:00:00");
    assert_eq!((decision.summary().len(), reasons(&decision)), (0, vec!["FailedCreate"]));
}

#[test]
fn a_run_whose_job_came_and_went_unseen_is_not_repeated() {
    let (mut cron, mut all) = (cron(json!({})), Vec::new());
    Marks::add(&mut all, &job("01:00:00", ""), true);
    Marks::add(&mut all, &job("01:00:00", "Complete"), false);
    let decision = decide(&cron, &[], Marks::unreported(&mut all, &cron).unwrap(), &Turn::at(at("01:00:06")));
    assert_eq!(decision.summary(), [STATUS]);
    cron.status = status(&decision).clone();
    assert_eq!(cron.status.last_successful_time, Some(at("01:00:05")));
    assert_eq!((Marks::unreported(&mut all, &cron), all.len()), (None, 0));
}

#[test]
fn only_an_edit_of_the_times_waits_for_the_next_run() {
    for (spec, expected) in [
        (json!({"schedule": "15 * * * *"}), Some("02:15:00")),
        (json!({"timeZone": "Asia/Kolkata"}), Some("01:30:00")),
        (json!({"schedule": "0 0 30 2 *"}), None),
        (json!({"concurrencyPolicy": "Forbid"}), None),
    ] {
        let first = first_run_after_edit(&busy(json!({})), &busy(spec), &Turn::at(at("01:20:00")));
        assert_eq!(first, expected.map(at));
    }
}

#[test]
fn a_clock_that_was_set_back_repeats_no_run() {
    let decision = turn(&busy(json!({})), &[job("01:00:00", "")], "00:00:00");
    assert_eq!((decision.summary().len(), wake(&decision)), (0, Some(7200)));
}

#[test]
fn an_interval_counts_from_the_last_run_and_makes_one_job_a_minute_at_most() {
    let decision = turn(&busy(json!({"schedule": "@every 25s"})), &[job("01:00:00", "")], "01:00:30");
    assert_eq!((decision.summary(), wake(&decision)), (vec![STATUS.into()], Some(20)));
}

#[test]
fn history_is_trimmed_oldest_first_after_the_status_even_while_suspended() {
    let mut cron = cron(json!({"suspend": true, "successfulJobsHistoryLimit": 1, "failedJobsHistoryLimit": 0}));
    let jobs =
        [job("03:00:00", "Complete"), job("01:00:00", "Complete"), job("02:00:00", "Failed"), job("04:00:00", "")];
    let decision = turn(&cron, &jobs, "05:00:00");
    assert_eq!(decision.summary(), [STATUS, &line("delete", "01:00:00"), &line("delete", "02:00:00")]);
    assert_eq!((&bodies(&decision)[1]["propagationPolicy"], wake(&decision)), (&json!("Background"), None));
    cron.spec.suspend = None;
    cron.metadata.deletion_timestamp = Some(at("05:00:00"));
    assert_eq!(turn(&cron, &jobs, "05:00:00").summary(), [STATUS]);
}
