//! The `nft` program.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use tokio::process::Command;

use super::Error;
use super::table::NAME;

const PATIENCE: Duration = Duration::from_secs(300);
/// How much of nft's complaint is passed on, in characters. It repeats each line that it refuses.
const LONGEST_COMPLAINT: usize = 400;

pub(super) struct Nft(PathBuf);

/// What the host's rule set holds.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Survey {
    pub(super) has_our_table: bool,
    /// Other tables that refuse forwarded packets unless told otherwise.
    pub(super) blocking: BTreeSet<String>,
}

impl Nft {
    pub(super) fn find() -> Result<Self, Error> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
        let mut programs = folders.filter(|folder| folder.is_absolute()).map(|folder| folder.join("nft"));
        programs.find(|program| program.is_file()).map(Self).ok_or(Error::Missing)
    }

    /// Runs one transaction, and returns the ID of the process that did.
    pub(super) async fn apply(&self, script: &str) -> Result<Option<u32>, Error> {
        // Through a pipe, a crash of ours would leave nft with half a script, which it would carry out.
        let input = || -> io::Result<File> {
            let mut file = File::from(memfd_create("rules", MemfdFlags::CLOEXEC)?);
            file.write_all(script.as_bytes())?;
            file.rewind()?;
            Ok(file)
        };
        Ok(self.run(&["-f", "-"], input().map_err(Error::Run)?.into()).await?.0)
    }

    pub(super) async fn survey(&self) -> Result<Survey, Error> {
        // The text form, as nft can be built without JSON.
        let (_, listing) = self.run(&["list", "chains"], Stdio::null()).await?;
        Ok(survey(&String::from_utf8_lossy(&listing)))
    }

    async fn run(&self, arguments: &[&str], input: Stdio) -> Result<(Option<u32>, Vec<u8>), Error> {
        let mut command = Command::new(&self.0);
        command.args(arguments).stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let child = command.spawn().map_err(Error::Run)?;
        let id = child.id();
        let output = tokio::time::timeout(PATIENCE, child.wait_with_output()).await;
        let output = output.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(Error::Run)?;
        if output.status.success() {
            return Ok((id, output.stdout));
        }
        let complaint = String::from_utf8_lossy(&output.stderr);
        let complaint = complaint.lines().take(2).collect::<Vec<_>>().join(": ");
        Err(Error::Refused(output.status, complaint.chars().take(LONGEST_COMPLAINT).collect()))
    }
}

fn survey(listing: &str) -> Survey {
    let (mut survey, mut table) = (Survey::default(), "");
    for line in listing.lines() {
        if let Some(heading) = line.strip_prefix("table ") {
            table = heading.split(" {").next().unwrap_or(heading);
            survey.has_our_table |= table.strip_prefix("inet ") == Some(NAME);
        }
        // firewalld's chain ends with a rule that rejects.
        if line.contains(" hook forward ") && (line.contains("policy drop") || table == "inet firewalld") {
            survey.blocking.insert(table.into());
        }
    }
    survey
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_survey_finds_our_table_and_those_that_block_forwarding() {
        let table = |name: &str, hook: &str, policy: &str| {
            format!(
                "table {name} {{\n\tchain c {{\n\t\ttype filter hook {hook} priority filter; policy {policy};\n\t}}\n}}\n"
            )
        };
        let others = [
            table("ip filter", "forward", "drop"),
            table("ip6 filter", "input", "drop"),
            table("inet firewalld", "forward", "accept"),
            table("ip setpoint", "forward", "accept"),
        ]
        .concat();
        let blocking = ["inet firewalld".into(), "ip filter".into()].into();
        assert_eq!(survey(&others), Survey { has_our_table: false, blocking });
        assert!(survey(&table("inet setpoint", "forward", "accept")).has_our_table);
    }
}
