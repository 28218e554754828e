//! Ends a stand-in with the test that started it. A test that panics or is killed stops none of its children.

use std::io;
use std::os::unix::process::parent_id;

use tokio_util::sync::CancellationToken;

/// Cancels `stop` once the parent process has ended. Call it on the main thread, which outlives all others.
pub(crate) fn cancel_with_parent(stop: CancellationToken) -> io::Result<()> {
    let (parent, mut hints) = (parent_id(), hints()?);
    tokio::spawn(async move {
        // An orphan gets a new parent.
        while parent_id() == parent {
            hints.next().await;
        }
        stop.cancel();
    });
    Ok(())
}

/// Linux signals the end of the *thread* that started this process, and then that of each thread that inherits it.
/// Go ends threads at will, so the signal is only a reason to look.
#[cfg(target_os = "linux")]
fn hints() -> io::Result<Hints> {
    use rustix::process::{Signal, set_parent_process_death_signal};
    use tokio::signal::unix::{SignalKind, signal};

    let signals = signal(SignalKind::user_defined1())?;
    Ok(set_parent_process_death_signal(Some(Signal::USR1)).map_or(Hints::Timer, |()| Hints::Signals(signals)))
}

#[cfg(not(target_os = "linux"))]
fn hints() -> io::Result<Hints> {
    Ok(Hints::Timer)
}

/// What tells that the parent may have ended.
enum Hints {
    #[cfg(target_os = "linux")]
    Signals(tokio::signal::unix::Signal),
    Timer,
}

impl Hints {
    async fn next(&mut self) {
        match self {
            #[cfg(target_os = "linux")]
            Self::Signals(signals) => _ = signals.recv().await,
            Self::Timer => tokio::time::sleep(std::time::Duration::from_millis(250)).await,
        }
    }
}
