//! A container's `postStart` and `preStop` hooks.

use std::time::Duration;

use setpoint_api::core::v1::LifecycleHandler;

use super::memory::seconds;
use super::probe::{Finding, Target};

/// The longest that a hook's command may run.
const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

/// Runs a hook to its end, or says why it failed.
pub(super) async fn run(handler: &LifecycleHandler, target: &Target) -> Result<(), String> {
    if let Some(exec) = &handler.exec {
        match target.exec(&exec.command, LONGEST).await {
            Finding::Passed | Finding::Doubtful(_) => Ok(()),
            Finding::Failed(why) | Finding::Unknown(why) => Err(why),
        }
    } else if let Some(get) = &handler.http_get {
        target.notify(get).await
    } else if let Some(sleep) = &handler.sleep {
        tokio::time::sleep(seconds(sleep.seconds)).await;
        Ok(())
    } else {
        Err("a hook must be exec, httpGet or sleep; tcpSocket is not supported".into())
    }
}
