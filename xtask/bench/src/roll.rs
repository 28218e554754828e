//! A roll call: checks that a list has just the expected pods.

use std::collections::HashMap;

use crate::Result;
use crate::api::Api;
use crate::population::POD_TEXT;
use crate::wire::{Item, Listed};

/// The expected names, each with a number of its own.
pub(crate) struct Roll<'a>(HashMap<&'a str, usize>);

impl<'a> FromIterator<&'a str> for Roll<'a> {
    fn from_iter<T: IntoIterator<Item = &'a str>>(names: T) -> Self {
        Self(names.into_iter().zip(0..).collect())
    }
}

impl Roll<'_> {
    /// Lists `path` and follows its pages. Gives the version, and the bytes of all pages.
    pub(crate) async fn call(&self, api: &Api, path: &str) -> Result<Listed> {
        let mut seen = vec![false; self.0.len()];
        let mut whole = api.list(path, |item| self.tick(&mut seen, item)).await?;
        while !whole.next.is_empty() {
            let token = form_urlencoded::byte_serialize(whole.next.as_bytes()).collect::<String>();
            let page = api.list(&format!("{path}&continue={token}"), |item| self.tick(&mut seen, item)).await?;
            if page.version != whole.version {
                return Err(format!("the pages of {path} are of different versions").into());
            }
            whole = Listed { bytes: whole.bytes + page.bytes, ..page };
        }
        self.all_there(&seen).map_err(|error| format!("GET {path}: {error}"))?;
        Ok(whole)
    }

    fn tick(&self, seen: &mut [bool], item: Item) -> Result {
        let name = item.name();
        let number = self.0.get(name).ok_or_else(|| format!("{name:?} does not belong in the list"))?;
        if std::mem::replace(&mut seen[*number], true) {
            return Err(format!("{name} is in the list twice").into());
        }
        if item.contains(POD_TEXT) { Ok(()) } else { Err(format!("{name} is not whole").into()) }
    }

    fn all_there(&self, seen: &[bool]) -> Result {
        let absent = self.0.iter().find(|(_, number)| !seen[**number]);
        absent.map_or(Ok(()), |(name, _)| Err(format!("{name} is not in the list").into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Encoding;
    use crate::wire::tests::{encoded, pod};

    fn judge(names: &[&str], whole: bool) -> Result {
        let (roll, mut seen) = (Roll::from_iter(["a", "b"]), [false; 2]);
        for name in names {
            let mut pod = pod(name, 1, "", "Pending");
            if !whole {
                pod["status"] = serde_json::json!({});
            }
            roll.tick(&mut seen, Item::of(Encoding::Protobuf, &encoded(Encoding::Protobuf, &pod))?)?;
        }
        roll.all_there(&seen)
    }

    #[test]
    fn a_wrong_list_is_caught() {
        judge(&["b", "a"], true).unwrap();
        assert!(judge(&["a", "b"], false).is_err());
        for names in [&["a"][..], &["a", "a", "b"], &["a", "b", "c"]] {
            assert!(judge(names, true).is_err(), "{names:?}");
        }
    }
}
