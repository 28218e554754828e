//! Levels, versions, and the three modes that each take one of both.

use std::fmt;

/// How much a pod may do, from most to least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Anything.
    #[default]
    Privileged,
    /// Nothing that is known to give it the node.
    Baseline,
    /// Only what a hardened pod needs.
    Restricted,
}

/// The Kubernetes release whose checks count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    /// This one.
    #[default]
    Latest,
    /// `v1.N`. One that is yet to come has the checks of this one.
    Minor(u64),
}

/// A level as of a version, such as `baseline:v1.30`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standard {
    /// Its level.
    pub level: Level,
    /// Its version.
    pub version: Version,
}

/// What a namespace's pods are held against. By default: nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// A pod that falls short is refused.
    pub enforce: Standard,
    /// A pod or template that falls short is noted in the audit log.
    pub audit: Standard,
    /// The sender of a pod or template that falls short is warned.
    pub warn: Standard,
}

impl Level {
    const ALL: [Self; 3] = [Self::Privileged, Self::Baseline, Self::Restricted];

    fn name(self) -> &'static str {
        match self {
            Self::Privileged => "privileged",
            Self::Baseline => "baseline",
            Self::Restricted => "restricted",
        }
    }

    fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|level| level.name() == text)
    }
}

impl Version {
    fn parse(text: &str) -> Option<Self> {
        if text == "latest" {
            return Some(Self::Latest);
        }
        let digits = text.strip_prefix("v1.")?;
        let minor = digits.parse::<i64>().ok().filter(|minor| minor.to_string() == digits)?;
        minor.try_into().ok().map(Self::Minor)
    }

    pub(super) fn minor(self) -> u64 {
        if let Self::Minor(minor) = self { minor } else { u64::MAX }
    }
}

impl Policy {
    /// Why `value` does not suit a setting such as `enforce` or `warn-version`.
    pub fn mistake(setting: &str, value: &str) -> Option<&'static str> {
        match setting {
            "enforce" | "audit" | "warn" if Level::parse(value).is_none() => {
                Some("must be privileged, baseline or restricted")
            }
            "enforce-version" | "audit-version" | "warn-version" if Version::parse(value).is_none() => {
                Some("must be latest, or a version such as v1.34")
            }
            _ => None,
        }
    }

    /// The same policy with these settings changed. A level that cannot be read is enforced as `restricted`.
    pub fn with<'a>(mut self, settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        for (setting, value) in settings {
            let level = |otherwise| Level::parse(value).unwrap_or(otherwise);
            let version = || Version::parse(value).unwrap_or_default();
            match setting {
                "enforce" => self.enforce.level = level(Level::Restricted),
                "audit" => self.audit.level = level(Level::Privileged),
                "warn" => self.warn.level = level(Level::Privileged),
                "enforce-version" => self.enforce.version = version(),
                "audit-version" => self.audit.version = version(),
                "warn-version" => self.warn.version = version(),
                _ => {}
            }
        }
        self
    }

    /// That of a namespace with these `settings`, where this one is the default.
    ///
    /// Unless told otherwise, it warns about what it enforces, so that a Deployment's author hears of it.
    pub fn for_namespace(self, settings: &[(&str, &str)]) -> Self {
        let mut policy = self.with(settings.iter().copied());
        let is_set = |name| settings.iter().any(|(setting, _)| *setting == name);
        if is_set("enforce") && !is_set("warn") && policy.enforce.level > policy.warn.level {
            policy.warn.level = policy.enforce.level;
            if !is_set("warn-version") {
                policy.warn.version = policy.enforce.version;
            }
        }
        policy
    }

    /// The modes that check anything, each with its name.
    pub fn modes(self) -> impl Iterator<Item = (&'static str, Standard)> {
        let all = [("enforce", self.enforce), ("audit", self.audit), ("warn", self.warn)];
        all.into_iter().filter(|(_, standard)| standard.level != Level::Privileged)
    }
}

impl fmt::Display for Standard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.version {
            Version::Latest => write!(formatter, "{}:latest", self.level.name()),
            Version::Minor(minor) => write!(formatter, "{}:v1.{minor}", self.level.name()),
        }
    }
}
