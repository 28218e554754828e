//! Who a container runs as, from its settings and its image's `/etc/passwd` and `/etc/group`.

use std::io;

use serde::{Deserialize, Serialize};

use crate::error::refusal;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Wanted {
    /// The image's `user[:group]`, each by name or number.
    pub(crate) image: String,
    pub(crate) user: Option<u32>,
    pub(crate) group: Option<u32>,
    pub(crate) supplemental_groups: Vec<u32>,
    pub(crate) strict_groups: bool,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct User {
    pub(super) uid: u32,
    pub(super) gid: u32,
    pub(super) groups: Vec<u32>,
    pub(super) home: String,
}

/// A line of either file.
struct Entry<'a> {
    name: &'a str,
    id: u32,
    rest: Vec<&'a str>,
}

/// To the kernel, the highest number means "stay as you are", which here is root.
fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

fn entries(file: &str) -> impl Iterator<Item = Entry<'_>> {
    file.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(
        |line| {
            let mut fields = line.split(':');
            Some(Entry { name: fields.next()?, id: number(fields.nth(1)?)?, rest: fields.collect() })
        },
    )
}

impl Wanted {
    pub(super) fn resolve(&self, passwd: &str, group: &str) -> io::Result<User> {
        let (user_name, group_name) = match self.user {
            Some(_) => ("", ""),
            None => self.image.split_once(':').unwrap_or((&self.image, "")),
        };
        let missing = |what, name, file| refusal(format!("the image's {what} {name:?} is not in its /etc/{file}"));
        let (uid, account) = match self.user.or(number(user_name)).or(user_name.is_empty().then_some(0)) {
            Some(uid) => (uid, entries(passwd).find(|entry| entry.id == uid)),
            None => {
                let account = entries(passwd).find(|entry| entry.name == user_name);
                let account = account.ok_or_else(|| missing("user", user_name, "passwd"))?;
                (account.id, Some(account))
            }
        };
        let field = |index: usize| account.as_ref().and_then(|account| account.rest.get(index).copied());
        let gid = match self.group.or(number(group_name)) {
            Some(gid) => gid,
            None if group_name.is_empty() => field(0).and_then(number).unwrap_or(0),
            None => {
                let found = entries(group).find(|entry| entry.name == group_name);
                found.ok_or_else(|| missing("group", group_name, "group"))?.id
            }
        };
        let mut groups = [&[gid], self.supplemental_groups.as_slice()].concat();
        if let Some(account) = account.as_ref().filter(|_| !self.strict_groups) {
            let has_user = |members: &&str| members.split(',').any(|member| member == account.name);
            groups.extend(entries(group).filter(|entry| entry.rest.first().is_some_and(has_user)).map(|it| it.id));
        }
        groups.sort_unstable();
        groups.dedup();
        let home = field(2).filter(|home| !home.is_empty()).unwrap_or("/").to_owned();
        Ok(User { uid, gid, groups, home })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "\u{feff}root:x:0:0::/root:/bin/sh\r\n# note\r\nbroken\r\napp:x:15:16::/srv:/bin/sh\r\n";
    const GROUP: &str = "root:x:0:\r\nstaff:x:50:other,app\r\napp:x:16:\r\n";

    fn image(user: &str) -> Wanted {
        Wanted { image: user.to_owned(), ..Wanted::default() }
    }

    #[test]
    fn the_pod_wins_over_the_image() {
        for (wanted, expected) in [
            (image(""), "0:0 [0] /root"),
            (image("app"), "15:16 [16, 50] /srv"),
            (image("15:staff"), "15:50 [50] /srv"),
            (image("99:7"), "99:7 [7] /"),
            (Wanted { user: Some(99), ..image("app:staff") }, "99:0 [0] /"),
            (Wanted { group: Some(3), supplemental_groups: vec![9], ..image("app") }, "15:3 [3, 9, 50] /srv"),
            (Wanted { strict_groups: true, ..image("app") }, "15:16 [16] /srv"),
        ] {
            let User { uid, gid, groups, home } = wanted.resolve(PASSWD, GROUP).unwrap();
            assert_eq!(format!("{uid}:{gid} {groups:?} {home}"), expected);
        }
    }

    #[test]
    fn a_user_that_is_not_there_never_becomes_root() {
        for user in ["ghost", "app:ghosts", "4294967295", "4294967296", "-1"] {
            assert!(image(user).resolve(PASSWD, GROUP).unwrap_err().to_string().contains("is not in its /etc/"));
        }
    }

    #[test]
    fn no_file_changes_a_numbered_user() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let text: String =
                (0..40).filter_map(|_| random.choice(['a', '7', '7', ':', ':', ',', '\n', '#', 'é'])).collect();
            assert_eq!(image("7").resolve(&text, &text).unwrap().uid, 7);
        }
    }
}
