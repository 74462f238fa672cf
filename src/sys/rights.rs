//! Lets the gateway act for a child with no more rights than that child has.

use super::check;
use super::users::User;
use std::ffi::{c_int, c_ulong};
use std::io;

pub(super) const CAPABILITIES_VERSION_3: u32 = 0x2008_0522;
const TRACING: u32 = 1 << 19;
/// To the kernel, an id that stays as it is.
const UNCHANGED: u32 = u32::MAX;

/// The effective, permitted and inheritable sets: first their low halves, and then their high ones.
#[derive(Clone, Copy)]
struct Capabilities([u32; 6]);

impl Capabilities {
    fn own() -> io::Result<Self> {
        let mut own_process = [CAPABILITIES_VERSION_3, 0];
        let mut sets = [0; 6];
        // SAFETY: the call reads the first record, and writes the second.
        check(unsafe { libc::syscall(libc::SYS_capget, own_process.as_mut_ptr(), sets.as_mut_ptr()) })?;
        Ok(Self(sets))
    }

    fn assume(self) -> io::Result<()> {
        let mut own_process = [CAPABILITIES_VERSION_3, 0];
        // SAFETY: the call reads both records.
        check(unsafe { libc::syscall(libc::SYS_capset, own_process.as_mut_ptr(), self.0.as_ptr()) }).map(drop)
    }

    fn are_in_effect(self) -> bool {
        self.0[0] | self.0[3] != 0
    }

    /// Some systems demand that of whoever reads a child's memory.
    fn only_tracing(mut self) -> Self {
        self.0[0] &= TRACING;
        self.0[3] = 0;
        self
    }
}

pub fn may_trace_anyone() -> bool {
    Capabilities::own().is_ok_and(|own| own.only_tracing().are_in_effect())
}

/// The gateway's ids, and the settings that the kernel clears when those change.
struct OwnIds {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    is_dumpable: c_int,
    death_signal: c_int,
}

impl OwnIds {
    fn note() -> io::Result<Self> {
        // SAFETY: each call writes no more than it is given room for.
        unsafe {
            let mut groups = vec![0; check(libc::getgroups(0, std::ptr::null_mut()))? as usize];
            check(libc::getgroups(groups.len() as c_int, groups.as_mut_ptr()))?;
            let mut death_signal = 0;
            check(libc::prctl(libc::PR_GET_PDEATHSIG, &raw mut death_signal))?;
            let is_dumpable = c_int::from(libc::prctl(libc::PR_GET_DUMPABLE) == 1);
            Ok(Self { uid: libc::geteuid(), gid: libc::getegid(), groups, is_dumpable, death_signal })
        }
    }

    fn restore(&self, capabilities: Capabilities) -> io::Result<()> {
        // SAFETY: one call reads the groups, and no other takes a pointer.
        unsafe {
            check(libc::setresuid(UNCHANGED, self.uid, UNCHANGED))?;
            capabilities.assume()?;
            check(libc::setresgid(UNCHANGED, self.gid, UNCHANGED))?;
            check(libc::setgroups(self.groups.len(), self.groups.as_ptr()))?;
            check(libc::prctl(libc::PR_SET_DUMPABLE, self.is_dumpable as c_ulong))?;
            check(libc::prctl(libc::PR_SET_PDEATHSIG, self.death_signal as c_ulong)).map(drop)
        }
    }
}

/// The real and saved ids stay, so that user can neither signal nor trace the gateway meanwhile.
fn pose_as(user: &User) -> io::Result<()> {
    // SAFETY: one call reads the groups, and no other takes a pointer.
    unsafe {
        check(libc::setgroups(user.groups.len(), user.groups.as_ptr()))?;
        check(libc::setresgid(UNCHANGED, user.gid, UNCHANGED))?;
        check(libc::setresuid(UNCHANGED, user.uid, UNCHANGED)).map(drop)
    }
}

/// Does `work` as `user`, or as the gateway's own, and with no capability that bears on files or sockets.
pub fn as_child<T>(user: Option<&User>, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let capabilities = Capabilities::own()?;
    if user.is_none() && !capabilities.are_in_effect() {
        return work();
    }
    let own_ids = user.map(|_| OwnIds::note()).transpose()?;
    let posed = user.map_or(Ok(()), pose_as).and_then(|()| capabilities.only_tracing().assume());
    let outcome = posed.and_then(|()| work());
    own_ids.map_or_else(|| capabilities.assume(), |ids| ids.restore(capabilities))?;
    outcome
}
