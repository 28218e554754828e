//! From the command line to a question.

use setpoint_explain::why::{Question, ask};

use super::{AskError, Cluster, conclude, naming};
use crate::{Error, flags};

pub(crate) async fn why(flags: flags::Why) -> Result<(), Error> {
    let named = flags.object.as_ref().map(|object| naming::split(object, flags.name.as_deref())).transpose()?;
    let cluster = Cluster::reach(&flags.asking).await?;
    let question = match named {
        Some((kind, name)) => {
            naming::find(&cluster, kind, name).await.map(|(kind, key)| Question::One(kind.clone(), key))?
        }
        None if flags.all_namespaces => Question::All(String::new()),
        None => Question::All(cluster.namespace.clone()),
    };
    let answer = ask(&cluster.client, &cluster.discovery, &question).await.map_err(AskError::from)?;
    conclude(flags.answering.output, answer.has_converged(), answer.to_json(), |style| answer.to_text(style))
}
