//! `setpoint console`.

use setpoint_api::names;
use setpoint_console::{Console, Launch, Scope};

use super::{AskError, Cluster};
use crate::console::{say, warn};
use crate::{Error, flags};

/// Runs until it is stopped.
pub(crate) async fn console(flags: flags::Console) -> Result<(), Error> {
    let Cluster { client, discovery, context, namespace } = Cluster::reach(&flags.asking).await?;
    let namespace = if flags.all_namespaces { String::new() } else { namespace };
    if let Some(Err(why)) = (!namespace.is_empty()).then(|| names::dns_label(&namespace)) {
        return Err(AskError::Namespace(namespace, why).into());
    }
    let scope = Scope { context, namespace, acting_as: flags.asking.as_user };
    let started = Console::start(client, discovery, scope, flags.port.unwrap_or_default()).await;
    let console = started.map_err(AskError::from)?;
    let link = console.link();
    say(format_args!("The console is ready, until you press Ctrl-C. This link works once:\n  {link}"));
    let launch = if flags.no_browser { Ok(None) } else { Launch::on_desktop(&link) };
    let mut launch = launch.inspect_err(|error| warn(error)).ok().flatten();
    loop {
        let link = console.next_link().await;
        drop(launch.take());
        say(format_args!("The link has been used. For another browser, there is a new one:\n  {link}"));
    }
}
