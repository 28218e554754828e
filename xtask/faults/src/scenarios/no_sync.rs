//! The test of the tests: the same server, with syncs that do nothing, must be caught.

use super::{Setting, failed_sync, kills};
use crate::Result;
use crate::checks::Promise;
use crate::lab::disk::Syncs;

const KILLS: u32 = 6;

pub(super) fn run(setting: &mut Setting) -> Result {
    let mut part = |name| {
        let part = Setting::new(&setting.binary, setting.folder.join(name), setting.chance.fork());
        part.map(|part| Setting { has_plant: true, ..part })
    };

    let verdict = kills::run(&mut part("kills")?, KILLS, Syncs::DoNothing)?;
    if !verdict.broken.contains(&Promise::Durability) {
        return Err(format!("the power cuts showed no lost write. {}", verdict.problems.join("\n  ")).into());
    }
    println!("  caught:  the power cuts broke {:?}", verdict.broken);

    let verdict = failed_sync::run(&mut part("failed-sync")?, 1, Syncs::DoNothing)?;
    if !verdict.problems.iter().any(|problem| problem.starts_with(failed_sync::ACKNOWLEDGED)) {
        return Err(format!("the failing disk showed no acknowledged write. {}", verdict.problems.join("\n  ")).into());
    }
    println!("  caught:  {}", failed_sync::ACKNOWLEDGED);
    Ok(())
}
