//! An image's name: `[registry/]repository[:tag][@digest]`.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use setpoint_runtime::Error;

use crate::digest::Digest;
use crate::error::excerpt;

const DOCKER_HUB: &str = "docker.io";
const LONGEST_REPOSITORY: usize = 255;
const LONGEST_TAG: usize = 128;

/// A valid name, with Docker Hub's defaults filled in. It displays in full.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub(crate) registry: String,
    pub(crate) repository: String,
    pub(crate) version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    Tag(String),
    /// A tag beside a digest is only a comment.
    Digest(Digest),
}

impl Reference {
    /// The same repository's image with this digest.
    pub(crate) fn at(&self, digest: Digest) -> Self {
        Self { version: Version::Digest(digest), ..self.clone() }
    }

    /// Where the registry's API is.
    pub(crate) fn server(&self) -> &str {
        if self.registry == DOCKER_HUB { "registry-1.docker.io" } else { &self.registry }
    }
}

impl Version {
    pub(crate) fn as_str(&self) -> &str {
        match self {
            Self::Tag(tag) => tag,
            Self::Digest(digest) => digest.as_str(),
        }
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let refuse = |why| format!("invalid reference format in the image name {:?}: {why}", excerpt(name.as_bytes()));
        parse(name).map_err(|why| Error::Refused(refuse(why)))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if matches!(self.version, Version::Tag(_)) { ':' } else { '@' };
        write!(formatter, "{}/{}{mark}{}", self.registry, self.repository, self.version.as_str())
    }
}

fn parse(name: &str) -> Result<Reference, String> {
    let (name, digest) = match name.split_once('@') {
        Some((name, digest)) => (name, Some(Digest::try_from(digest.to_owned())?)),
        None => (name, None),
    };
    let (registry, rest) = match name.split_once('/') {
        Some(("index.docker.io", rest)) => (DOCKER_HUB, rest),
        Some((first, rest)) if first == "localhost" || first.contains(['.', ':']) || has_capitals(first) => {
            (first, rest)
        }
        _ => (DOCKER_HUB, name),
    };
    let (path, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
    let official = registry == DOCKER_HUB && !path.contains('/');
    let repository = if official { format!("library/{path}") } else { path.to_owned() };
    if !is_registry(registry) {
        return Err("the registry must be a host, with a port or without".into());
    }
    if has_capitals(path) {
        return Err("the repository must be in lower case".into());
    }
    if repository.len() > LONGEST_REPOSITORY {
        return Err(format!("the repository is longer than {LONGEST_REPOSITORY} characters"));
    }
    if !path.split('/').all(is_path_part) {
        return Err("each part of the repository must be letters and digits, joined by `.`, `_` or `-`".into());
    }
    if !is_tag(tag) {
        return Err(format!("the tag must be 1 to {LONGEST_TAG} letters, digits, `_`, or after the first `.` and `-`"));
    }
    let version = digest.map_or_else(|| Version::Tag(tag.to_owned()), Version::Digest);
    Ok(Reference { registry: registry.to_owned(), repository, version })
}

fn has_capitals(text: &str) -> bool {
    text.bytes().any(|letter| letter.is_ascii_uppercase())
}

fn is_registry(text: &str) -> bool {
    let is_port = |port: &str| !port.starts_with('+') && port.parse::<u16>().is_ok();
    let host = text.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(text, |(host, _)| host);
    if let Some(address) = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        return address.parse::<Ipv6Addr>().is_ok();
    }
    host.len() <= 253 && host.split('.').all(|label| is_joined(label, is_dashes))
}

fn is_path_part(part: &str) -> bool {
    is_joined(part, |joint| matches!(joint, "." | "_" | "__") || is_dashes(joint))
}

fn is_dashes(joint: &str) -> bool {
    joint.bytes().all(|mark| mark == b'-')
}

/// Whether `text` is runs of letters and digits, with only the allowed joints between them.
fn is_joined(text: &str, allowed: impl Fn(&str) -> bool) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric();
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.split(is_plain).all(allowed)
}

fn is_tag(tag: &str) -> bool {
    (1..=LONGEST_TAG).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.bytes().all(|letter| letter.is_ascii_alphanumeric() || b"_.-".contains(&letter))
}
