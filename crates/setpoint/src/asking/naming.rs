//! From the words of a command line to an object.

use setpoint_reconcile::{Discovered, Key};

use super::{AskError, Cluster};

/// The kind and the name, from `KIND/NAME` or `KIND NAME`.
pub(super) fn split<'a>(first: &'a str, second: Option<&'a str>) -> Result<(&'a str, &'a str), AskError> {
    let parts = second.map(|name| (first, name)).or(first.split_once('/'));
    let is_whole = |(kind, name): &(&str, &str)| [kind, name].iter().all(|it| !it.is_empty() && !it.contains('/'));
    parts
        .filter(is_whole)
        .ok_or_else(|| AskError::NoName(format!("{first} {}", second.unwrap_or_default()).trim().into()))
}

pub(super) async fn find<'a>(cluster: &'a Cluster, kind: &str, name: &str) -> Result<(&'a Discovered, Key), AskError> {
    let kind = find_kind(cluster, kind).await?;
    Ok((kind, Key::new(if kind.resource.namespaced { &cluster.namespace } else { "" }, name)))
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
