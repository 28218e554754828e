//! A write whose sync failed is never acknowledged, and nothing that is acknowledged later rests on it.
//!
//! Linux marks the pages of a failed sync as clean. They can be read until the power goes, and are never written.

use std::thread::sleep;
use std::time::Duration;

use super::machine::Machine;
use super::{Setting, Verdict};
use crate::history::{Answer, Operation};
use crate::lab::disk::{Disk, Syncs};
use crate::load::Load;
use crate::{Result, eventually};

pub(super) const ACKNOWLEDGED: &str = "a write was acknowledged while the disk took none";

pub(super) fn run(setting: &mut Setting, rounds: u32, syncs: Syncs) -> Result<Verdict> {
    let outer = Disk::new(setting.folder.join("outer"), 256, Syncs::Work)?;
    let disk = Disk::new(outer.path().join("disk"), 128, syncs)?;
    let (mut machine, load) = Machine::start(setting, disk)?;
    let course = (0..rounds).try_for_each(|number| round(&mut machine, &load, number));
    setting.verdict(load, rounds, course)
}

fn round(machine: &mut Machine, load: &Load, number: u32) -> Result {
    machine.await_writes(load)?;
    let began = load.now();
    load.note("the disk fails");
    machine.disk.fail_writes(true)?;
    let failed = await_failures(load);
    machine.disk.fail_writes(false)?;
    failed?;
    load.note("the disk works again");
    if number == 0 {
        let first = load.since(began).into_iter().rev().find_map(|operation| failure(&operation).cloned());
        println!("  refusal: {}", first.unwrap_or_default());
    }

    // A server that carries on gets the time to acknowledge something. So does one that starts on the same pages.
    sleep(Duration::from_millis(300));
    if number % 2 == 1 && machine.disk.takes_writes() {
        machine.kill_and_restart(load)?;
        machine.await_writes(load)?;
    }
    machine.cut_power_and_restart(load)?;
    machine.await_writes(load)
}

/// Waits until some writes have begun and ended with the disk failing.
fn await_failures(load: &Load) -> Result {
    let began = load.now();
    eventually("writes to fail", || {
        let operations = load.since(began);
        if let Some(operation) = operations.iter().find(|operation| operation.is_acknowledged_write()) {
            return Err(format!("{ACKNOWLEDGED}\n    {operation}").into());
        }
        let failed = operations.iter().filter_map(failure).count();
        Ok(if failed >= 20 { Ok(()) } else { Err(format!("{failed} have")) })
    })
}

fn failure(operation: &Operation) -> Option<&String> {
    match &operation.answer {
        Answer::Refused(cause) | Answer::Unknown(cause) if operation.request.is_write() => Some(cause),
        _ => None,
    }
}
