//! The short tokens with which a node joins: `id.secret`, described by the Secret `bootstrap-token-id`.

use std::collections::BTreeSet;

use setpoint_api::Time;
use setpoint_api::core::v1::Secret;

use super::{Fingerprint, living};
use crate::User;
use crate::server::Shared;

const GROUP: &str = "system:bootstrappers";

/// The caller is not told why a token fails, and so not whether its id exists.
pub(super) fn user(server: &Shared, token: &str) -> Option<User> {
    let is_part = |part: &str, length| part.len() == length && part.bytes().all(is_letter_or_digit);
    let (id, proof) = token.split_once('.').filter(|(id, proof)| is_part(id, 6) && is_part(proof, 16))?;
    let secret = living::<Secret>(server, "kube-system", &format!("bootstrap-token-{id}"))?;
    let outcome = judge(&secret, id, proof, Time::now());
    outcome.inspect_err(|why| tracing::info!("a bootstrap token is refused by the Secret with the id {id}: {why}")).ok()
}

fn judge(secret: &Secret, id: &str, proof: &str, now: Time) -> Result<User, &'static str> {
    let field = |key| secret.data.get(key).map(|value| String::from_utf8_lossy(&value.0)).unwrap_or_default();
    let (expiration, extra_groups) = (field("expiration"), field("auth-extra-groups"));
    let mut groups = BTreeSet::from_iter(extra_groups.split(',').filter(|_| !extra_groups.is_empty()));
    let rules = [
        (secret.type_ == "bootstrap.kubernetes.io/token", "its type is not bootstrap.kubernetes.io/token"),
        (Fingerprint::of(&*field("token-secret")) == Fingerprint::of(proof), "it has another token-secret"),
        (field("token-id") == id, "it has another token-id"),
        (expiration.is_empty() || expiration.parse::<Time>().is_ok_and(|end| now <= end), "it has expired"),
        (field("usage-bootstrap-authentication") == "true", "its usage-bootstrap-authentication is not true"),
        (groups.iter().all(|group| is_extra_group(group)), "its auth-extra-groups are not system:bootstrappers:*"),
    ];
    if let Some((_, broken)) = rules.into_iter().find(|(holds, _)| !holds) {
        return Err(broken);
    }
    groups.insert(GROUP);
    Ok(User::new(format!("system:bootstrap:{id}"), groups))
}

/// Whoever may write such a Secret must not be able to join just any group.
fn is_extra_group(group: &str) -> bool {
    let name = group.strip_prefix(GROUP).and_then(|rest| rest.strip_prefix(':')).unwrap_or_default();
    name.len() <= 256
        && name.bytes().next_back().is_some_and(is_letter_or_digit)
        && name.bytes().all(|byte| is_letter_or_digit(byte) || b":-".contains(&byte))
}

fn is_letter_or_digit(byte: u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}
