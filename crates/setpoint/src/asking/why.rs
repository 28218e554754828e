//! From the command line to a question.

use setpoint_explain::why::{Question, ask};
use setpoint_reconcile::{Discovered, Key};

use super::{AskError, Cluster, conclude};
use crate::{Error, flags};

pub(crate) async fn why(flags: flags::Why) -> Result<(), Error> {
    let named = match (&flags.object, &flags.name) {
        (Some(kind), Some(name)) => Some((kind.as_str(), name.as_str())),
        (Some(object), None) => Some(object.split_once('/').unwrap_or((object, ""))),
        (None, _) => None,
    };
    if named.is_some_and(|(kind, name)| name.is_empty() || [kind, name].iter().any(|part| part.contains('/'))) {
        return Err(AskError::NoName(Vec::from_iter(flags.object.into_iter().chain(flags.name)).join(" ")).into());
    }
    let cluster = Cluster::reach(&flags.asking).await?;
    let question = match named {
        Some((kind, name)) => {
            let kind = find_kind(&cluster, kind).await?;
            Question::One(kind.clone(), Key::new(if kind.resource.namespaced { &cluster.namespace } else { "" }, name))
        }
        None if flags.all_namespaces => Question::All(String::new()),
        None => Question::All(cluster.namespace.clone()),
    };
    let answer = ask(&cluster.client, &cluster.discovery, &question).await.map_err(AskError::from)?;
    conclude(flags.asking.output, answer.has_converged(), answer.to_json(), |style| answer.to_text(style))
}

/// As kubectl does: by its kind, plural or short name, and perhaps its version and group. The server's first counts.
async fn find_kind<'a>(cluster: &'a Cluster, given: &str) -> Result<&'a Discovered, AskError> {
    let (word, place) = given.split_once('.').unwrap_or((given, ""));
    let mut kinds = cluster.discovery.resources.iter().filter(|it| {
        let (version, group) = (&it.resource.version, &it.resource.group);
        (it.preferred && (place.is_empty() || *group == place)) || place == format!("{version}.{group}")
    });
    if let Some(kind) =
        kinds.clone().find(|it| [&*it.kind, &it.resource.plural].iter().any(|it| it.eq_ignore_ascii_case(word)))
    {
        return Ok(kind);
    }
    let meant = cluster.client.resources_called(word).await.map_err(AskError::Discovery)?;
    kinds.find(|it| meant.contains(&it.resource.to_string())).ok_or_else(|| AskError::UnknownKind(given.into()))
}
