//! The end of a job: its time is up, or its caller has gone.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::Error;

pub(crate) struct Deadline {
    start: Instant,
    time: Duration,
    /// A pipe rather than a flag, so that it can be awaited together with a program's output.
    caller: PipeReader,
}

impl Deadline {
    /// The deadline also passes when the returned writer is dropped.
    pub(crate) fn after(time: Duration) -> io::Result<(Self, PipeWriter)> {
        let (caller, held) = io::pipe()?;
        Ok((Self { start: Instant::now(), time, caller }, held))
    }

    /// Fails, and blames `what`, once the deadline has passed.
    pub(crate) fn check(&self, what: &'static str) -> Result<(), Error> {
        self.poll(what, &[], Duration::ZERO).map(drop)
    }

    /// Waits until one of `sources` can be read, and returns the index of the first that can.
    pub(crate) fn wait(&self, what: &'static str, sources: &[BorrowedFd]) -> Result<usize, Error> {
        loop {
            if let Some(ready) = self.poll(what, sources, self.time.saturating_sub(self.start.elapsed()))? {
                return Ok(ready);
            }
        }
    }

    fn poll(&self, what: &'static str, sources: &[BorrowedFd], patience: Duration) -> Result<Option<usize>, Error> {
        if self.start.elapsed() >= self.time {
            return Err(Error::TimedOut { what, seconds: self.time.as_secs() });
        }
        let all = [self.caller.as_fd()].into_iter().chain(sources.iter().copied());
        let mut all: Vec<_> = all.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
        match poll(&mut all, Timespec::try_from(patience).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(cause) => return Err(Error::io("wait for a program")(cause)),
        }
        match all.iter().position(|source| !source.revents().is_empty()) {
            Some(0) => Err(Error::Stopped),
            ready => Ok(ready.map(|index| index - 1)),
        }
    }
}
