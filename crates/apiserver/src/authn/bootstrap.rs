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

#[cfg(test)]
mod tests {
    use setpoint_api::ByteString;

    use super::*;

    const PROOF: &str = "0123456789abcdef";

    fn groups_with(key: &str, value: &str) -> Option<String> {
        let usual = [("token-id", "abcdef"), ("token-secret", PROOF), ("usage-bootstrap-authentication", "true")];
        let data = usual.into_iter().chain([(key, value)]).map(|(key, value)| (key.into(), ByteString(value.into())));
        let secret =
            Secret { type_: "bootstrap.kubernetes.io/token".into(), data: data.collect(), ..Secret::default() };
        let user = judge(&secret, "abcdef", PROOF, "2030-01-01T00:00:00Z".parse().unwrap());
        user.ok().map(|user| user.groups().join(" ").replace(GROUP, "*").replace(" system:authenticated", ""))
    }

    #[test]
    fn the_secret_decides() {
        for (key, value, expected) in [
            ("expiration", "2030-01-01T00:00:01Z", Some("*")),
            ("expiration", "2030-01-01T00:30:00+01:00", None),
            ("expiration", "never", None),
            ("token-id", "abcdeg", None),
            ("token-secret", "0123456789abcdee", None),
            ("usage-bootstrap-authentication", "True", None),
            ("auth-extra-groups", "system:bootstrappers:z,system:bootstrappers:a-1:b", Some("* *:a-1:b *:z")),
            ("auth-extra-groups", "system:bootstrappers:a,system:masters", None),
            ("auth-extra-groups", "system:bootstrappers:a,", None),
            ("auth-extra-groups", "system:bootstrappers:a-", None),
        ] {
            assert_eq!(groups_with(key, value).as_deref(), expected, "{key}: {value}");
        }
    }
}
