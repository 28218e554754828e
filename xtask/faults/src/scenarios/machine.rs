//! One server with the embedded store, on a disk of its own.

use std::net::Ipv4Addr;
use std::process::Command;
use std::time::Duration;

use super::Setting;
use crate::Result;
use crate::history::{Answer, Operation};
use crate::lab::disk::Disk;
use crate::lab::process::Process;
use crate::lab::server;
use crate::load::Load;

/// Short enough that the store is nearly always in the middle of a commit.
const REST: Duration = Duration::from_millis(2);

pub(super) struct Machine {
    /// Dropped before the disk, which it keeps busy.
    pub(super) server: Process,
    pub(super) disk: Disk,
}

impl Machine {
    pub(super) fn start(setting: &mut Setting, disk: Disk) -> Result<(Self, Load)> {
        let (data, log) = (disk.path().join("data"), setting.folder.join("server.log"));
        let (server, endpoint) = server::start(Command::new(&setting.binary), &[], Ipv4Addr::LOCALHOST, &data, log)?;
        Ok((Self { server, disk }, Load::start(vec![endpoint], REST, &mut setting.chance)?))
    }

    /// The page cache survives this.
    pub(super) fn kill_and_restart(&mut self, load: &Load) -> Result {
        load.note("SIGKILL");
        self.server.kill()?;
        self.server.revive()
    }

    pub(super) fn cut_power_and_restart(&mut self, load: &Load) -> Result {
        load.note("power cut");
        // The server must not outlive the disk, or it would see errors that no real one sees. The disk must not wait
        // for the server's end, or a sync that is under way would always finish.
        self.server.doom()?;
        self.disk.cut_power()?;
        self.server.kill()?;
        self.disk.restore_power()?;
        self.server.revive()
    }

    pub(super) fn await_writes(&mut self, load: &Load) -> Result {
        load.await_each((10, "acknowledged writes"), Operation::is_acknowledged_write, || self.server.check())
    }

    pub(super) fn await_reads(&mut self, load: &Load) -> Result {
        let is_list = |operation: &Operation| matches!(operation.answer, Answer::Listed(_));
        load.await_each((3, "lists"), is_list, || self.server.check())
    }
}
