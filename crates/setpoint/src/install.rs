//! Gives a cluster Setpoint's own kinds, and the roles of their controllers.

use std::time::Duration;

use setpoint_delivery::Installed;
use setpoint_reconcile::{CancellationToken, Client};

use crate::tasks::Tasks;
use crate::{Error, asking, console, flags};

/// How long a start waits for it.
const PATIENCE: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// `setpoint install`.
pub(crate) async fn run(flags: flags::Install) -> Result<(), Error> {
    let admin = asking::client(flags.kubeconfig, flags.context).await?;
    for Installed { object, outcome } in setpoint_delivery::install(&admin, true).await? {
        console::say(format_args!("{object} {outcome}"));
    }
    console::say("\nThe kinds are installed. They come to life wherever `setpoint controllers` runs for this cluster.");
    Ok(())
}

/// For `setpoint up`. It waits for one try, since the webhook that is in the way may be one of the cluster's own pods.
pub(crate) async fn soon(admin: Client, tasks: &Tasks) {
    let tried = CancellationToken::new();
    let waiting = tried.clone().cancelled_owned();
    tokio::spawn(tasks.token().run_until_cancelled_owned(async move {
        let (mut pause, _at_the_end) = (FIRST_PAUSE, tried.drop_guard_ref());
        while let Err(error) = setpoint_delivery::install(&admin, false).await {
            tracing::warn!(%error, "Setpoint's own kinds are not all there yet");
            tried.cancel();
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }));
    _ = tokio::time::timeout(PATIENCE, waiting).await;
}
