//! Which of an index's images runs here.

use std::fmt;

use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Platform {
    os: String,
    architecture: String,
    variant: String,
}

/// A processor, by Rust's name for it.
#[derive(Clone, Copy)]
pub(crate) struct Processor(pub(crate) &'static str);

impl Processor {
    pub(crate) const HERE: Self = Self(std::env::consts::ARCH);

    /// How well it suits `platform`, where less is better. `None` means that it cannot run it.
    pub(crate) fn rank(self, platform: &Platform) -> Option<usize> {
        let wanted = platform.normal();
        self.runs().iter().position(|runs| platform.os == "linux" && *runs == wanted)
    }

    /// The architectures and variants that it runs, best first.
    fn runs(self) -> Vec<(&'static str, &'static str)> {
        let arm = [("arm", "v7"), ("arm", "v6"), ("arm", "v5")];
        match self.0 {
            "x86_64" => vec![("amd64", ""), ("386", "")],
            "x86" => vec![("386", "")],
            "aarch64" => [("arm64", ""), ("arm", "v8")].into_iter().chain(arm).collect(),
            "arm" => arm.into(),
            "powerpc64" => vec![("ppc64le", "")],
            "loongarch64" => vec![("loong64", "")],
            other => vec![(other, "")],
        }
    }
}

impl fmt::Display for Processor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "linux/{}", self.runs().first().map_or(self.0, |(architecture, _)| architecture))
    }
}

impl Platform {
    /// One spelling for the architectures and variants that have several.
    fn normal(&self) -> (&str, &str) {
        match (self.architecture.as_str(), self.variant.as_str()) {
            ("amd64" | "x86_64", "" | "v1") => ("amd64", ""),
            ("arm64" | "aarch64", "" | "v8" | "v8.0") => ("arm64", ""),
            ("arm", "") => ("arm", "v7"),
            other => other,
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.variant.is_empty() { "" } else { "/" };
        write!(formatter, "{}/{}{slash}{}", self.os, self.architecture, self.variant)
    }
}
