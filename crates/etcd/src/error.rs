//! How a call fails, by what its caller can do about it.

/// Why a call gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// No member took it, so it had no effect.
    #[error("{0}")]
    Unreachable(String),
    /// It was sent and not answered. A write may have taken effect, or may yet.
    #[error("{0}")]
    Unanswered(String),
    /// The database has reached its quota. The write that fills it may take effect all the same.
    #[error("the database has reached its quota")]
    Full,
    /// The revision is no longer kept.
    #[error("the revision has been compacted")]
    Compacted,
    /// The lease has ended.
    #[error("the lease has ended")]
    NoLease,
    /// The request is over `--max-request-bytes`.
    #[error("the request is too large")]
    TooLarge,
    /// The members belong to different clusters, or the cluster was replaced.
    #[error("{0} belongs to another cluster than the member that answered first")]
    OtherCluster(String),
    /// It was refused for any other reason, and had no effect.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// etcd gives one code to many causes, so the messages are what its own clients go by.
    pub(crate) fn of_status(member: &impl std::fmt::Display, code: u32, message: &str) -> Self {
        const DECLINED: [&str; 5] =
            ["no leader", "too many requests", "not capable", "not supported for learner", "proposal dropped"];
        // Invalid argument, permission denied, failed precondition, unimplemented and unauthenticated.
        const REFUSALS: [u32; 5] = [3, 7, 9, 12, 16];
        let told = format!("{member}: {message}");
        match message {
            _ if message.ends_with("database space exceeded") => Self::Full,
            _ if message.ends_with("has been compacted") => Self::Compacted,
            _ if message.ends_with("lease not found") => Self::NoLease,
            _ if message.ends_with("request is too large") || message.contains("larger than max") => Self::TooLarge,
            _ if DECLINED.iter().any(|end| message.ends_with(end)) => Self::Unreachable(told),
            _ if REFUSALS.contains(&code) => Self::Refused(told),
            _ => Self::Unanswered(told),
        }
    }

    /// Whether another member might do better.
    pub(crate) fn is_the_members(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Unanswered(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_etcd_declines_before_it_proposes_counts_as_having_had_no_effect() {
        for (code, message, is_certain) in [
            (14, "etcdserver: no leader", true),
            (8, "etcdserver: too many requests", true),
            (2, "raft proposal dropped", true),
            (7, "etcdserver: permission denied", true),
            (14, "etcdserver: request timed out", false),
            (14, "etcdserver: request timed out, possibly due to previous leader failure", false),
            (14, "etcdserver: leader changed", false),
            (14, "etcdserver: server stopped", false),
            (2, "something new", false),
        ] {
            assert_eq!(!matches!(Error::of_status(&"m", code, message), Error::Unanswered(_)), is_certain, "{message}");
        }
    }
}
