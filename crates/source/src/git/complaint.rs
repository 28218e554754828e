//! Turns what git, curl and ssh print into an error.

use crate::jail::Failure;
use crate::limits::Limits;
use crate::{Error, Text};

/// Lines that git adds to every failure of a kind.
const FILLER: [&str; 4] =
    ["fatal: Could not read from remote", "Please make sure you have", "and the repository exists", "hint:"];

pub(super) fn explain(failure: &Failure, secrets: &[String], limits: &Limits) -> Error {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| failure.message.contains(phrase));
    let message = summary(&failure.message, secrets);
    if says(&["File too large"]) {
        Error::TooLarge { what: "the fetched pack", bytes: limits.pack }
    } else if says(&["fatal: Out of memory"]) {
        Error::TooLarge { what: "the memory that git needs", bytes: limits.memory }
    } else if says(&["Host key verification failed"]) {
        Error::HostKey
    } else if says(&["returned error: 30"]) {
        Error::Redirected
    } else if says(&["could not read Username", "could not read Password"]) {
        Error::Denied(Text::message("HTTP 401"))
    } else if says(&["Authentication failed", "returned error: 401", "returned error: 403", "Permission denied ("]) {
        Error::Denied(Text::at_most(200, &message))
    } else if says(&["certificate verif", "SSL certificate", "verification failed: certificate"]) {
        Error::Certificate(Text::at_most(200, &message))
    } else if message.is_empty() {
        Error::Git(Text::message(&failure.status.to_string()))
    } else {
        Error::Git(Text::message(&message))
    }
}

fn summary(message: &str, secrets: &[String]) -> String {
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    let message = secrets.fold(message.to_owned(), |message, secret| message.replace(secret, "***"));
    let message = without_duration(&message);
    let lines =
        message.lines().filter(|line| !line.is_empty() && !FILLER.iter().any(|filler| line.starts_with(filler)));
    lines.map(|line| line.trim_start_matches("fatal: ").trim_start_matches("error: ")).collect::<Vec<_>>().join(" ")
}

/// curl says how long it tried, which would make a new status of each failed poll.
fn without_duration(message: &str) -> String {
    let shorter = message.split_once(" after ").and_then(|(start, rest)| {
        let rest = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        Some([start, rest.strip_prefix(" ms").or_else(|| rest.strip_prefix(" milliseconds"))?].concat())
    });
    shorter.unwrap_or_else(|| message.to_owned())
}

#[cfg(test)]
mod tests {
    use std::process::ExitStatus;

    use super::*;

    #[test]
    fn the_same_failure_has_the_same_words() {
        assert_eq!(summary("fatal: no port 443 after 12 ms: refused\n", &[]), "no port 443: refused");
    }

    #[test]
    fn a_server_that_repeats_a_credential_does_not_get_it_into_the_message() {
        let message = format!("remote: hunter2 has\r\n\u{1b}[1mexpired\n{}fatal: gone", "remote: hunter2\n".repeat(99));
        let failure = Failure { status: ExitStatus::default(), message };
        let error = explain(&failure, &["hunter2".into()], &Limits::STANDARD).to_string();
        assert!(error.starts_with("git failed: remote: *** has") && error.ends_with("gone"), "{error}");
        assert!(error.len() < 300 && !error.contains("hunt") && !error.contains(char::is_control), "{error}");
    }
}
