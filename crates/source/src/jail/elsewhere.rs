//! Only Linux has a jail, and without one no program runs.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Command;

use rustix::process::Pid;

use super::{Call, Jail};
use crate::Error;

pub(super) fn check() -> Result<(), Error> {
    Err(Error::Unconfined("that needs Linux"))
}

pub(super) fn confine(_: &mut Command, _: &Jail, _: &Call) -> Result<(), Error> {
    check()
}

pub(super) fn watch_exit(_: Pid) -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}
