//! A ward signals only its own processes.
//!
//! A session cannot be joined, so all of its members descend from the process that began it. A child begins one, and so
//! every session of a ward holds only that ward's processes.

use crate::limits;
use crate::sys::notices::{Ruling, SystemCall};
use crate::sys::{process, procfs};

/// A negative `recipient` is a group. Zero is the caller's group, or nobody.
pub fn judge(call: &SystemCall, recipient: i32, leader: Option<i32>) -> Ruling {
    let sessions = [process::session_of(call.thread), leader];
    let is_own = |pid: i32| {
        let line = std::iter::successors(Some(pid), |&pid| Some(procfs::ancestry(pid)?.parent).filter(|&it| it > 1));
        line.take(limits::SIGNAL_ANCESTORS).map_while(process::session_of).any(|it| sessions.contains(&Some(it)))
    };
    let is_allowed = match recipient {
        0 => true,
        1.. if process::session_of(recipient).is_none() => return Ruling::Fail(libc::ESRCH),
        1.. => is_own(recipient),
        -1 | i32::MIN => false,
        _ if !process::has_members(-recipient) => return Ruling::Fail(libc::ESRCH),
        // A group lies within one session, so any member stands for all.
        _ => member_of(-recipient, leader).is_some_and(is_own),
    };
    if is_allowed { Ruling::Proceed } else { Ruling::Fail(libc::EPERM) }
}

fn member_of(group: i32, leader: Option<i32>) -> Option<i32> {
    let is_member = |pid: &i32| process::group_of(*pid) == Some(group);
    let mut member = Some(group).filter(is_member);
    if member.is_none() {
        procfs::walk_tree(leader?, |pid| member = member.or(Some(pid).filter(is_member)));
    }
    member
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::{Command, Stdio};

    #[test]
    fn a_process_reaches_its_own_session_and_group_and_neither_its_parent_nor_everyone() {
        let mut child = Command::new("setsid").arg("cat").stdin(Stdio::piped()).spawn().unwrap();
        let pid = child.id() as i32;
        while process::session_of(pid) != Some(pid) {
            std::thread::yield_now();
        }
        let call = SystemCall { id: 0, thread: pid, number: libc::SYS_kill, arguments: [0; 6] };
        let parent = std::process::id() as i32;
        let rulings = [pid, -pid, 0, parent, -1, i32::MAX].map(|recipient| judge(&call, recipient, Some(pid)));
        drop(child.stdin.take());
        child.wait().unwrap();
        assert_eq!(rulings[..3], [const { Ruling::Proceed }; 3]);
        assert_eq!(rulings[3..], [libc::EPERM, libc::EPERM, libc::ESRCH].map(Ruling::Fail));
    }
}
