//! A process's terminal. libcontainer's cannot be opened where a volume has put the host's `/dev` in place.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

use super::Child;
use crate::error::Context;
use crate::protocol::{self, Report};

/// Takes a new terminal of the container's for all three streams, and reports its other side.
pub(super) fn open(child: Child<'_>, (ws_col, ws_row): (u16, u16)) -> io::Result<()> {
    let (master, own) = pair().cannot("open a terminal")?;
    rustix::termios::tcsetwinsize(&master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?;
    rustix::process::ioctl_tiocsctty(&own)?;
    rustix::stdio::dup2_stdin(&own)?;
    rustix::stdio::dup2_stdout(&own)?;
    rustix::stdio::dup2_stderr(&own)?;
    protocol::send(child.reporter, &Report::Terminal, &[master.as_fd()])
}

fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let master = rustix::fs::open("/dev/pts/ptmx", flags, Mode::empty())?;
    if rustix::fs::fstatfs(&master)?.f_type != libc::DEVPTS_SUPER_MAGIC {
        return Err(io::Error::other("the container's /dev/pts is not a devpts mount"));
    }
    rustix::pty::unlockpt(&master)?;
    // Asking the master for it involves no path that the container could have changed.
    let own = rustix::pty::ioctl_tiocgptpeer(&master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    Ok((master, own))
}
