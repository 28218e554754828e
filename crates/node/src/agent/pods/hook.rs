//! A container's `postStart` and `preStop` hooks.

use std::time::Duration;

use setpoint_api::core::v1::LifecycleHandler;

use super::memory::seconds;
use super::probe::Target;

/// The longest that a hook's command may run.
const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);
/// The most of a command's output that is logged.
const MOST_OUTPUT: usize = 2048;

/// Runs a hook to its end, or says why it failed.
pub(super) async fn run(handler: &LifecycleHandler, target: &Target) -> Result<(), String> {
    if let Some(exec) = &handler.exec {
        let ran = target.runtime.run(&target.id, &exec.command, LONGEST, MOST_OUTPUT).await;
        match ran.map_err(|error| error.to_string())? {
            Some((0, _)) => Ok(()),
            Some((code, output)) => {
                // Hooks often handle secrets, and more people may read Events than logs.
                let output = String::from_utf8_lossy(&output);
                tracing::warn!(container = target.member.name(), id = target.id, code, ?output, "a hook failed");
                Err(format!("the command exited with {code}; its output is in the node's log"))
            }
            None => Err("the command was stopped after 24 hours".into()),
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
