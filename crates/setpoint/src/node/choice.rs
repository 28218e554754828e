//! What `--runtime` comes to on this machine.

use crate::flags::Runtime;

/// A runtime that runs containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Real {
    Embedded,
    Cri,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    Real(Real),
    /// With the reason, if the user did not ask for it.
    Simulated(Option<Obstacle>),
    None,
}

/// Why this process cannot run containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Obstacle {
    #[cfg_attr(target_os = "linux", allow(dead_code, reason = "only other systems meet it"))]
    #[error("real containers need Linux")]
    NotLinux,
    #[error("real containers need root")]
    NotRoot,
    #[error("real containers need CAP_SYS_ADMIN and CAP_NET_ADMIN, which root lacks here")]
    Confined,
}

impl Obstacle {
    #[cfg(target_os = "linux")]
    pub(crate) fn here() -> Option<Self> {
        use rustix::thread::{CapabilitySet, capabilities};

        if !rustix::process::geteuid().is_root() {
            return Some(Self::NotRoot);
        }
        let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN;
        capabilities(None).is_ok_and(|held| !held.effective.contains(needed)).then_some(Self::Confined)
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn here() -> Option<Self> {
        Some(Self::NotLinux)
    }
}

impl Choice {
    /// A count of nodes asks for simulated ones, since a machine has one real node.
    pub(crate) fn of(runtime: Runtime, counts_nodes: bool, obstacle: Option<Obstacle>) -> Result<Self, Obstacle> {
        match (runtime, obstacle) {
            (Runtime::None, _) => Ok(Self::None),
            (Runtime::Simulated, _) => Ok(Self::Simulated(None)),
            (Runtime::Auto, _) if counts_nodes => Ok(Self::Simulated(None)),
            (Runtime::Auto, Some(_)) => Ok(Self::Simulated(obstacle)),
            (_, Some(obstacle)) => Err(obstacle),
            (Runtime::Auto | Runtime::Embedded, None) => Ok(Self::Real(Real::Embedded)),
            (Runtime::Cri, None) => Ok(Self::Real(Real::Cri)),
        }
    }

    /// For the line that tells the user what the nodes are.
    pub(crate) fn describe_simulated(self, nodes: u16) -> String {
        let what = "pods are reported as Running, and no container runs";
        match self {
            Self::Simulated(Some(obstacle)) => format!("{nodes} simulated, since {obstacle}: {what}"),
            _ => format!("{nodes} simulated: {what}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_falls_back_with_a_reason_and_a_named_runtime_does_not() {
        let user = Some(Obstacle::NotRoot);
        assert_eq!(Choice::of(Runtime::Auto, false, None), Ok(Choice::Real(Real::Embedded)));
        assert_eq!(Choice::of(Runtime::Auto, false, user), Ok(Choice::Simulated(user)));
        assert_eq!(Choice::of(Runtime::Auto, true, None), Ok(Choice::Simulated(None)));
        assert_eq!(Choice::of(Runtime::Simulated, false, user), Ok(Choice::Simulated(None)));
        assert_eq!(Choice::of(Runtime::Cri, false, user), Err(Obstacle::NotRoot));
        assert_eq!(Choice::of(Runtime::Embedded, false, Some(Obstacle::NotLinux)), Err(Obstacle::NotLinux));
    }
}
