//! `setpoint history` and `setpoint undo`.

use setpoint_explain::history::History;

use super::{AskError, Cluster, conclude, naming};
use crate::{Error, console, flags};

async fn read(flags: &flags::History) -> Result<(Cluster, History), AskError> {
    let (kind, name) = naming::split(&flags.object, flags.name.as_deref())?;
    let cluster = Cluster::reach(&flags.asking).await?;
    let (kind, key) = naming::find(&cluster, kind, name).await?;
    let history = History::read(&cluster.client, &kind.resource, &kind.kind, &key).await?;
    Ok((cluster, history))
}

pub(crate) async fn history(flags: flags::History) -> Result<(), Error> {
    let (_, history) = read(&flags).await?;
    conclude(flags.answering.output, true, history.to_json(), |style| history.to_text(style))
}

pub(crate) async fn undo(flags: flags::Undo) -> Result<(), Error> {
    let (cluster, history) = read(&flags.history).await?;
    let done = history.undo(&cluster.client, flags.to.as_deref()).await.map_err(AskError::from)?;
    match flags.history.answering.output {
        flags::Output::Json => console::say(serde_json::json!({"restored": true, "message": done})),
        flags::Output::Text => console::say(done),
    }
    Ok(())
}
