//! The embedded store is killed under load, again and again. Two kills in three are power cuts.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::machine::Machine;
use super::{Setting, Verdict};
use crate::Result;
use crate::lab::disk::{Disk, Syncs};
use crate::load::Load;

pub(super) fn run(setting: &mut Setting, kills: u32, syncs: Syncs) -> Result<Verdict> {
    let disk = Disk::new(setting.folder.join("disk"), 128, syncs)?;
    let (mut machine, load) = Machine::start(setting, disk)?;
    if syncs == Syncs::DoNothing {
        // Or the first cut would take the keys too, and the clients would never learn what else is lost.
        machine.disk.sync()?;
    }
    let course = repeat(&mut machine, &load, kills, &mut setting.chance);
    setting.verdict(load, kills, course)
}

fn repeat(machine: &mut Machine, load: &Load, kills: u32, chance: &mut Rng) -> Result {
    let mut cuts = 0;
    machine.await_writes(load)?;
    for number in 0..kills {
        let milliseconds = match chance.u8(..20) {
            // It dies while it recovers from the last time.
            0 | 1 => chance.u64(..40),
            // It shows what it has recovered, and dies before a new write has synced that.
            2 | 3 => {
                load.allow_writes(false);
                machine.await_reads(load).map(|()| 0)?
            }
            // It lives to send bookmarks.
            4 => machine.await_writes(load).map(|()| chance.u64(1100..1500))?,
            _ => machine.await_writes(load).map(|()| chance.u64(..150))?,
        };
        sleep(Duration::from_millis(milliseconds));
        machine.server.check()?;
        if number % 3 == 1 {
            machine.kill_and_restart(load)?;
        } else {
            machine.cut_power_and_restart(load)?;
            cuts += 1;
        }
        load.allow_writes(true);
    }
    println!("  faults:  {cuts} power cuts, {} times SIGKILL alone", kills - cuts);
    machine.await_writes(load)
}
