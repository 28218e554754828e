//! Tasks that run until they are told to stop, and the signals that tell them.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{Error, console};

/// Tasks that stop together. None is expected to end before that.
#[derive(Default)]
pub(crate) struct Tasks {
    running: JoinSet<(&'static str, Result<(), Error>)>,
    stop: CancellationToken,
}

impl Tasks {
    /// Is cancelled when the tasks are to stop.
    pub(crate) fn token(&self) -> CancellationToken {
        self.stop.clone()
    }

    pub(crate) fn spawn(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.try_spawn(name, async {
            task.await;
            Ok(())
        });
    }

    pub(crate) fn try_spawn(
        &mut self,
        name: &'static str,
        task: impl Future<Output = Result<(), Error>> + Send + 'static,
    ) {
        self.running.spawn(async move { (name, task.await) });
    }

    /// Waits for a task to end early. A cluster with a dead role would look alive, so the caller stops it all.
    pub(crate) async fn failure(&mut self) -> Error {
        match self.running.join_next().await {
            Some(Ok((_, Err(error)))) => error,
            Some(Ok((name, Ok(())))) => Error::Stopped(name),
            Some(Err(_)) => Error::Stopped("a role"),
            None => std::future::pending().await,
        }
    }

    pub(crate) async fn stop(mut self) {
        self.stop.cancel();
        while self.running.join_next().await.is_some() {}
    }
}

/// A token that SIGTERM or SIGINT cancels. A second signal ends the process at once, which loses nothing either.
pub(crate) fn on_signal() -> io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let signalled = CancellationToken::new();
    let token = signalled.clone();
    tokio::spawn(async move {
        for is_repeated in [false, true] {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if is_repeated {
                console::error("stopped by a second signal, before open requests were finished");
                std::process::exit(1);
            }
            token.cancel();
        }
    });
    Ok(signalled)
}
