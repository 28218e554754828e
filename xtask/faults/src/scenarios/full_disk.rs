//! A full disk refuses writes and says why, reads go on, and writes resume by themselves once there is room.

use http::Method;
use serde_json::{Value, json};

use super::machine::Machine;
use super::{Setting, Verdict};
use crate::Result;
use crate::lab::disk::{Disk, Syncs};
use crate::load::{Load, Reply, message};

const MEBIBYTES: u64 = 64;
/// The load's own keys may fit into the pages that they have. These large objects make the files grow.
const FILLERS: &str = "/api/v1/namespaces/faults/secrets";
const FILLER_BYTES: usize = 512 << 10;

pub(super) fn run(setting: &mut Setting, rounds: u32) -> Result<Verdict> {
    let disk = Disk::new(setting.folder.join("disk"), MEBIBYTES, Syncs::Work)?;
    let (mut machine, load) = Machine::start(setting, disk)?;
    let course = (0..rounds).try_for_each(|number| round(&mut machine, &load, number));
    setting.verdict(load, rounds, course)
}

fn round(machine: &mut Machine, load: &Load, number: u32) -> Result {
    machine.await_writes(load)?;
    load.note("the disk is full");
    machine.disk.fill()?;
    let (stored, refusal) = write_until_refused(load)?;
    if number == 0 {
        println!("  refusal: {refusal}");
    }
    if !["disk", "full"].iter().all(|word| refusal.contains(word)) {
        return Err(format!("the refusal does not say that the disk is full: {refusal}").into());
    }
    machine.await_reads(load)?;
    if number % 2 == 1 {
        machine.cut_power_and_restart(load)?;
        machine.await_reads(load)?;
    }

    load.note("the disk has room again");
    machine.disk.make_room()?;
    machine.await_writes(load)?;
    expect(create(load, stored + 1), 201, "a large write, with room again,")?;

    machine.cut_power_and_restart(load)?;
    machine.await_writes(load)?;
    for filler in 0..=stored + 1 {
        let reply = load.call(Method::DELETE, &format!("{FILLERS}/filler-{filler}"), &Value::Null);
        let (code, what) = if filler == stored { (404, "a refused") } else { (200, "an acknowledged") };
        expect(reply, code, &format!("the deletion of {what} object"))?;
    }
    Ok(())
}

/// How many fillers were stored, and what was said of the next.
fn write_until_refused(load: &Load) -> Result<(usize, String)> {
    for filler in 0..((MEBIBYTES as usize) << 20) / FILLER_BYTES {
        match create(load, filler) {
            Reply::Status(201, _) => {}
            Reply::Status(code, body) => return Ok((filler, format!("{code} {}", message(&body)))),
            other => return Err(format!("a write to the full disk got no answer: {other:?}").into()),
        }
    }
    Err("more was acknowledged than the disk can hold".into())
}

fn create(load: &Load, filler: usize) -> Reply {
    let metadata = json!({"name": format!("filler-{filler}")});
    load.call(Method::POST, FILLERS, &json!({"metadata": metadata, "stringData": {"x": "x".repeat(FILLER_BYTES)}}))
}

fn expect(reply: Reply, expected: u16, what: &str) -> Result {
    match reply {
        Reply::Status(code, _) if code == expected => Ok(()),
        Reply::Status(code, body) => Err(format!("{what} got {code}, not {expected}: {}", message(&body)).into()),
        other => Err(format!("{what} got no answer: {other:?}").into()),
    }
}
