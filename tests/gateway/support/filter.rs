//! Runs a gateway as a container does that forbids a system call.

use super::{Gateway, Setup};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use std::thread;

/// A filter binds only the thread that installs it and what that thread starts, so other tests are untouched.
pub fn start_refusing(setup: Setup, system_call: i64, errno: i32) -> Gateway {
    let (refused, action) = ([(system_call, Vec::new())].into(), SeccompAction::Errno(errno as u32));
    let filter = SeccompFilter::new(refused, SeccompAction::Allow, action, std::env::consts::ARCH.try_into().unwrap());
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    let start = move || {
        seccompiler::apply_filter(&program).expect("the kernel has seccomp");
        setup.start()
    };
    thread::spawn(start).join().unwrap()
}
