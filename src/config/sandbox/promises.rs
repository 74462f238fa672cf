//! What a sandbox promises that not every system can enforce. A promise is kept, or waived by name.

use crate::sys::landlock::{PORTS_VERSION, SIGNALS_VERSION};

/// What this system gives a sandbox.
#[derive(Clone, Copy, PartialEq)]
pub struct SandboxMeans {
    pub landlock: u32,
    /// Whether a child's filter can pass system calls to the gateway, which then does what Landlock cannot.
    pub has_warden: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    Signals,
    Ports,
    Modes,
    /// It cannot be waived, since the list would then mean nothing.
    Hosts,
}

impl Promise {
    pub fn parse(word: &str) -> Option<Self> {
        [Self::Signals, Self::Ports, Self::Modes].into_iter().find(|promise| promise.name() == word)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Signals => "signals",
            Self::Ports => "ports",
            Self::Modes => "modes",
            Self::Hosts => "hosts",
        }
    }

    pub fn is_kept_by_landlock(self, means: SandboxMeans) -> bool {
        match self {
            Self::Signals => means.landlock >= SIGNALS_VERSION,
            Self::Ports => means.landlock >= PORTS_VERSION,
            Self::Modes | Self::Hosts => false,
        }
    }

    pub fn is_kept_by(self, means: SandboxMeans) -> bool {
        means.has_warden || self.is_kept_by_landlock(means)
    }

    pub fn require(self, means: SandboxMeans, waived: &[Self]) -> Result<(), String> {
        if self.is_kept_by(means) || waived.contains(&self) {
            return Ok(());
        }
        let what = match self {
            Self::Signals => "from signalling its user's other processes",
            Self::Ports => "from a TCP port",
            Self::Modes => "from changing the mode of a closed file",
            Self::Hosts => "to a list of hosts",
        };
        let remedy = match self {
            Self::Hosts => "give --allowNet ports or none".into(),
            _ => format!("to accept that, give --sandboxWaive {}", self.name()),
        };
        Err(format!(
            "--sandbox cannot keep a child {what}, since this system does not let the gateway answer a child's system \
             calls (it needs /proc, a kernel.yama.ptrace_scope below 2, and no other seccomp listener); {remedy}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_promise_that_cannot_be_kept_is_an_error_unless_that_very_one_is_waived() {
        let means = SandboxMeans { landlock: 5, has_warden: false };
        assert!(Promise::Signals.require(means, &[Promise::Ports]).unwrap_err().ends_with("--sandboxWaive signals"));
        assert_eq!(Promise::Signals.require(means, &[Promise::Signals]), Ok(()));
        assert_eq!(Promise::Ports.require(means, &[]), Ok(()));
    }

    #[test]
    fn with_a_warden_the_first_landlock_keeps_every_promise() {
        let means = SandboxMeans { landlock: 1, has_warden: true };
        assert!(
            [Promise::Signals, Promise::Ports, Promise::Modes, Promise::Hosts].iter().all(|it| it.is_kept_by(means))
        );
    }
}
