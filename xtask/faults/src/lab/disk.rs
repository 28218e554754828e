//! An ext4 file system on a loop device, which can lose its power, fill up and fail.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::ioctl::{Setter, ioctl, opcode};

use super::run;
use crate::Result;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Syncs {
    Work,
    /// The planted bug. Programs see the disk through a volatile overlay, on which each sync succeeds and does nothing.
    DoNothing,
}

/// Is unmounted when it is dropped.
pub(crate) struct Disk {
    folder: PathBuf,
    syncs: Syncs,
}

impl Disk {
    /// Its image and its mount points are in `folder`, which must be new.
    pub(crate) fn new(folder: PathBuf, mebibytes: u64, syncs: Syncs) -> Result<Self> {
        let disk = Self { folder, syncs };
        [disk.ext4(), disk.overlay()].iter().try_for_each(fs::create_dir_all)?;
        File::create(disk.image())?.set_len(mebibytes << 20)?;
        // With no blocks kept for root, and nothing left to be written in the background.
        let options = ["-q", "-b4096", "-m0", "-Elazy_itable_init=0,lazy_journal_init=0"];
        run(Command::new("mkfs.ext4").args(options).arg(disk.image()))?;
        disk.mount()?;
        Ok(disk)
    }

    /// Where programs keep their files.
    pub(crate) fn path(&self) -> PathBuf {
        if self.syncs == Syncs::Work { self.ext4() } else { self.overlay() }
    }

    /// From this instant nothing more reaches the device: neither pages nor the journal.
    #[allow(unsafe_code, reason = "rustix has no wrapper for this ioctl")]
    pub(crate) fn cut_power(&self) -> Result {
        const SHUTDOWN: rustix::ioctl::Opcode = opcode::read::<u32>(b'X', 125);
        const NO_LOG_FLUSH: u32 = 2;
        // The call would stop whichever file system the folder is on, so it must be the root of ours.
        let root = File::open(self.ext4())?;
        if rustix::fs::fstat(&root)?.st_dev == rustix::fs::stat(&self.folder)?.st_dev {
            return Err(format!("{} is not mounted", self.ext4().display()).into());
        }
        // SAFETY: EXT4_IOC_SHUTDOWN reads one u32 through its pointer, which is what `Setter` passes.
        Ok(unsafe { ioctl(&root, Setter::<SHUTDOWN, u32>::new(NO_LOG_FLUSH)) }?)
    }

    /// Drops the page cache, and replays the journal. No file may be open.
    pub(crate) fn restore_power(&self) -> Result {
        self.unmount()?;
        self.mount()
    }

    /// Syncs everything, whatever the plant.
    pub(crate) fn sync(&self) -> Result {
        run(Command::new("sync").arg("--file-system").arg(self.ext4())).map(drop)
    }

    /// Takes all the room that is left.
    pub(crate) fn fill(&self) -> Result {
        let mut ballast = File::options().create(true).append(true).open(self.ballast())?;
        // ext4 sets room aside for pages that are not written yet, and gives some back once they are.
        for size in [1 << 20, 4096, 4096] {
            let block = vec![0; size];
            let error = std::iter::repeat_with(|| ballast.write_all(&block)).find_map(std::io::Result::err);
            error.filter(|error| error.kind() != ErrorKind::StorageFull).map_or(Ok(()), Err)?;
            ballast.sync_all()?;
        }
        Ok(())
    }

    pub(crate) fn make_room(&self) -> Result {
        Ok(fs::remove_file(self.ballast())?)
    }

    /// While the image is immutable the device fails each write, which a program learns only when it syncs.
    /// The image must itself be on a `Disk`: ext4 minds the flag on a file that is open, and it goes with that disk.
    pub(crate) fn fail_writes(&self, fail: bool) -> Result {
        run(Command::new("chattr").arg(if fail { "+i" } else { "-i" }).arg(self.image())).map(drop)
    }

    /// It does not once its journal has met a failure.
    pub(crate) fn takes_writes(&self) -> bool {
        File::create(self.ext4().join("probe")).and_then(|file| file.sync_all()).is_ok()
    }

    fn mount(&self) -> Result {
        run(Command::new("mount").args(["-text4", "-oloop"]).arg(self.image()).arg(self.ext4()))?;
        if self.syncs == Syncs::DoNothing {
            let [lower, upper, work] = ["lower", "upper", "work"].map(|name| self.ext4().join(name));
            // An overlay that was volatile leaves a mark in there, and would refuse to be mounted again.
            if work.exists() {
                fs::remove_dir_all(&work)?;
            }
            [&lower, &upper, &work].into_iter().try_for_each(fs::create_dir_all)?;
            let [lower, upper, work] = [&lower, &upper, &work].map(|folder| Path::display(folder));
            let options = format!("-ovolatile,lowerdir={lower},upperdir={upper},workdir={work}");
            run(Command::new("mount").args(["-toverlay", &options, "overlay"]).arg(self.overlay()))?;
        }
        Ok(())
    }

    fn unmount(&self) -> Result {
        let overlay = (self.syncs == Syncs::DoNothing).then(|| self.overlay());
        run(Command::new("umount").args(overlay).arg(self.ext4())).map(drop)
    }

    fn image(&self) -> PathBuf {
        self.folder.join("image")
    }

    fn ext4(&self) -> PathBuf {
        self.folder.join("ext4")
    }

    fn overlay(&self) -> PathBuf {
        self.folder.join("overlay")
    }

    fn ballast(&self) -> PathBuf {
        self.ext4().join("ballast")
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = self.unmount();
    }
}
