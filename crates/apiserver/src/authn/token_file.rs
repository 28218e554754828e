//! Tokens that never change, from a CSV file: `token,user,uid` and, if there are any, `"group,group"`.

use std::collections::HashMap;
use std::path::Path;

use super::Fingerprint;
use crate::config_file::ConfigFile;
use crate::{ConfigError, User};

/// The tokens in a file, and whom each stands for. By default there are none.
#[derive(Clone, Debug, Default)]
pub struct TokenFile(HashMap<Fingerprint, User>);

impl TokenFile {
    /// Reads the file that `--token-auth-file` names.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let file = ConfigFile::new("--token-auth-file", path);
        let text = String::from_utf8(file.read()?).map_err(|_| file.error("it is not UTF-8"))?;
        Self::parse(&text).map_err(|(line, why)| file.error(format_args!("line {line} {why}")))
    }

    fn parse(text: &str) -> Result<Self, (usize, &'static str)> {
        let mut users = HashMap::new();
        for (line, record) in (1..).zip(text.lines()).filter(|(_, record)| !record.trim().is_empty()) {
            let fields = fields(record).ok_or((line, "has a quotation mark that is out of place"))?;
            let [token, name, uid, rest @ ..] = &fields[..] else {
                return Err((line, "must have a token, a user name and a uid"));
            };
            doubt(&fields).inspect(|why| tracing::warn!("--token-auth-file: line {line} {why}"));
            if token.is_empty() {
                continue;
            }
            if name.is_empty() {
                return Err((line, "has an empty user name"));
            }
            let groups = rest.iter().take(1).flat_map(|groups| groups.split(',')).filter(|group| !group.is_empty());
            if users.insert(Fingerprint::of(token), User::new(name, groups).with_uid(uid)).is_some() {
                tracing::warn!("--token-auth-file: line {line} replaces an earlier line with the same token");
            }
        }
        Ok(Self(users))
    }

    pub(super) fn user(&self, token: &str) -> Option<User> {
        (!self.0.is_empty()).then(|| self.0.get(&Fingerprint::of(token)).cloned()).flatten()
    }
}

/// Why a line may not mean what its writer meant. It is read as Kubernetes reads it all the same.
fn doubt(fields: &[String]) -> Option<&'static str> {
    let mut names = fields.iter().take(4).flat_map(|field| field.split(','));
    match fields.first()?.as_str() {
        _ if fields.iter().all(String::is_empty) => None,
        "" => Some("is ignored, because its token is empty"),
        token if token.starts_with('#') => Some("is no comment: the # is a part of a token that works"),
        token if token.eq_ignore_ascii_case("token") => Some("is no heading: its first word is a token that works"),
        _ if names.any(|name| name != name.trim()) => Some("has spaces around a value, which count as a part of it"),
        _ if fields.iter().skip(4).any(|it| !it.is_empty()) => {
            Some("has fields after its groups; quote a list of groups")
        }
        _ => None,
    }
}

/// One line's fields, as in RFC 4180.
fn fields(mut rest: &str) -> Option<Vec<String>> {
    let mut fields = Vec::new();
    loop {
        let mut field = String::new();
        if rest.starts_with('"') {
            // A doubled quotation mark ends one quoted piece and starts the next.
            while let Some(quoted) = rest.strip_prefix('"') {
                let (piece, after) = quoted.split_once('"')?;
                field += piece;
                field.extend(after.starts_with('"').then_some('"'));
                rest = after;
            }
        } else {
            let (plain, after) = rest.split_at(rest.find([',', '"']).unwrap_or(rest.len()));
            (field, rest) = (plain.into(), after);
        }
        fields.push(field);
        if rest.is_empty() {
            return Some(fields);
        }
        rest = rest.strip_prefix(',')?;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_line_names_a_user() {
        let file = TokenFile::parse("s3cret,old,0\r\n\r\n,nobody,1\r\ns3cret,ann,2,\"a,b\"\r\nother,bob,,c,d").unwrap();
        let (ann, bob) = (file.user("s3cret").unwrap().info(), file.user("other").unwrap().info());
        assert_eq!((&*ann.username, &*ann.uid, ann.groups.join(" ")), ("ann", "2", "a b system:authenticated".into()));
        assert_eq!(bob.groups, ["c", "system:authenticated"]);
        assert!(file.user("").is_none() && file.user("s3cre").is_none());
        assert!(!format!("{file:?}").contains("s3cret"));
    }

    #[test]
    fn a_mistake_is_told_by_its_line() {
        for bad in ["a,b", "a,,1", "a,b,1,\"open", "a,b\"c,1", "\"a\"b,c,1"] {
            assert_eq!(TokenFile::parse(&format!("t,u,1\n\n{bad}")).unwrap_err().0, 3, "{bad}");
        }
    }

    #[test]
    fn a_line_that_is_probably_misread_draws_a_warning() {
        for (line, expected) in [
            ("a,Ann Lee,1,\"b,c\",", None),
            (",,,", None),
            (",ann,1", Some("empty")),
            ("#a,ann,1", Some("comment")),
            ("Token,User,Uid", Some("heading")),
            ("a, ann,1", Some("spaces")),
            ("a,ann,1,\"b, c\"", Some("spaces")),
            ("a,ann,1,b,c", Some("quote")),
        ] {
            let warning = doubt(&fields(line).unwrap());
            assert_eq!(warning.map(|it| expected.filter(|word| it.contains(word))), expected.map(Some), "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn fields_survive_quoting(given in prop::collection::vec("[a\",é ]{0,6}", 1..5)) {
            let quote = |field: &String| match field.contains(['"', ',']) {
                true => format!("\"{}\"", field.replace('"', "\"\"")),
                false => field.clone(),
            };
            prop_assert_eq!(fields(&Vec::from_iter(given.iter().map(quote)).join(",")), Some(given));
        }
    }
}
