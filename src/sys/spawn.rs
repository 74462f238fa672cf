//! Starts a child without copying the address space, and without waiting for its exec. A fork costs more the more
//! the gateway holds, and a vfork stops the loop.
//!
//! So for a moment the child runs beside the gateway, in the same memory. That is safe because:
//! - It has its own guarded stack, and reads only its `Handover`, a copy of all that it needs. The gateway neither
//!   changes nor frees these until the end of the child's pipe shows that it has called exec or died. The kernel takes
//!   the child out of this memory before it closes that pipe, in both cases.
//! - It writes only to its stack. It does not allocate, lock, panic or use a thread's variables, of which `errno` is
//!   one: every call goes through `raw`. On an architecture that `raw` does not know, it gets a copy of the memory.
//! - The gateway has no signal handler but the standard library's for faults, so none runs in the child.
//! - Its descriptors, directory, signal settings, limits and sandbox are its own from the clone on.
//! - The kernel ties three more things to the memory. A change of user resets who may trace it, and a cgroup's limit
//!   kills all who share it, so a child that takes either step gets a copy. And `oom_score_adj` is set for all who
//!   share it, so the child's is raised only after the exec.
//! - The calls take the same arguments on 32-bit ARM, but for those of `ids`. `prlimit64` has 64-bit fields everywhere.

use super::note::{HANDED_FD, Note};
use super::pipes::{pipe, set_nonblocking};
use super::rights::CAPABILITIES_VERSION_3;
use super::stack::Stack;
use super::users::User;
use super::{check, notices, raw, seccomp};
use std::ffi::{CStr, c_int, c_void};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::ptr::NonNull;

/// Where the plain names are the calls for 16-bit ids.
#[cfg(any(target_arch = "arm", target_arch = "x86"))]
mod ids {
    pub use libc::{SYS_setgid32 as SYS_setgid, SYS_setgroups32 as SYS_setgroups, SYS_setuid32 as SYS_setuid};
}
#[cfg(not(any(target_arch = "arm", target_arch = "x86")))]
use libc as ids;

pub struct SpawnPlan<'a> {
    pub path: &'a CStr,
    pub arguments: &'a [&'a CStr],
    pub environment: &'a [&'a CStr],
    pub directory: Option<&'a CStr>,
    /// Makes the child adopt its own orphans, so that they reach the gateway only once it has died.
    pub subreaper: bool,
    /// Valgrind cannot follow a child that runs on in its parent's memory.
    pub is_debugged: bool,
    pub file_limit: libc::rlimit,
    /// The `cgroup.procs` of the cgroup to join.
    pub cgroup: Option<&'a File>,
    pub user: Option<&'a User>,
    pub note: Option<&'a Note>,
    pub sandbox: Option<SandboxPlan<'a>>,
}

pub struct SandboxPlan<'a> {
    /// Of Landlock.
    pub layers: Vec<&'a File>,
    pub filter: &'a [seccomp::Instruction],
    /// Where the child sends the channel of a filter that passes calls on.
    pub warden: Option<&'a UnixStream>,
}

pub struct NewProcess {
    pub pid: i32,
    pub stdin: File,
    pub stdout: File,
    pub stderr: File,
    pub start: Start,
}

/// What the child was doing when it failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SpawnStep {
    Run,
    JoinCgroup,
    ChangeUser,
    EnterSandbox,
}

/// Pointers are kept as the numbers that system calls take.
struct Handover {
    /// Every string, and the lists that point into them.
    _owned: (Vec<u8>, Vec<usize>),
    path: usize,
    argv: usize,
    /// For a script with no #! line, which a shell would run itself.
    shell_argv: usize,
    envp: usize,
    directory: Option<usize>,
    streams: [usize; 3],
    report: usize,
    parent: usize,
    subreaper: bool,
    file_limit: [u64; 2],
    cgroup: Option<usize>,
    note: Option<usize>,
    user: Option<(u32, u32, Vec<u32>)>,
    sandbox: Option<SandboxHandover>,
}

struct SandboxHandover {
    layers: Vec<usize>,
    filter: Vec<seccomp::Instruction>,
    warden: Option<usize>,
}

const SHELL: &CStr = c"/bin/sh";

impl Handover {
    fn new(plan: &SpawnPlan, streams: [&File; 3], report: &File) -> Self {
        let fd = |file: &File| file.as_raw_fd() as usize;
        let strings = [plan.arguments, plan.environment, &[plan.path], plan.directory.as_slice()].concat();
        let mut text = Vec::with_capacity(strings.iter().map(|it| it.count_bytes() + 1).sum());
        // The capacity is enough, so the text never moves.
        let mut keep = |string: &CStr| {
            let offset = text.len();
            text.extend_from_slice(string.to_bytes_with_nul());
            text.as_ptr() as usize + offset
        };
        let path = keep(plan.path);
        let directory = plan.directory.map(&mut keep);
        let arguments: Vec<usize> = plan.arguments.iter().map(|word| keep(word)).chain([0]).collect();
        let mut lists = [&arguments, &[SHELL.as_ptr() as usize, path][..], &arguments[1..]].concat();
        let environment_at = lists.len();
        lists.extend(plan.environment.iter().map(|entry| keep(entry)).chain([0]));
        let list = |index: usize| lists[index..].as_ptr() as usize;
        #[allow(clippy::useless_conversion, reason = "a limit has 32 bits on some targets")]
        let widen = |limit| if limit == libc::RLIM_INFINITY { u64::MAX } else { u64::from(limit) };
        Self {
            path,
            argv: list(0),
            shell_argv: list(arguments.len()),
            envp: list(environment_at),
            _owned: (text, lists),
            directory,
            streams: streams.map(fd),
            report: fd(report),
            parent: std::process::id() as usize,
            subreaper: plan.subreaper,
            file_limit: [plan.file_limit.rlim_cur, plan.file_limit.rlim_max].map(widen),
            cgroup: plan.cgroup.map(fd),
            note: plan.note.map(|note| fd(&note.0)),
            user: plan.user.map(|user| (user.uid, user.gid, user.groups.clone())),
            sandbox: plan.sandbox.as_ref().map(|sandbox| SandboxHandover {
                layers: sandbox.layers.iter().copied().map(fd).collect(),
                filter: sandbox.filter.to_vec(),
                warden: sandbox.warden.map(|socket| socket.as_raw_fd() as usize),
            }),
        }
    }
}

/// A child between its clone and its exec.
pub struct Start {
    /// Gives the step and the error if the child fails, and ends at its exec or its death.
    pub pipe: File,
    loan: Option<NonNull<Loan>>,
    failure: Option<(SpawnStep, i32)>,
}

impl Start {
    /// `None` until the child has left the gateway's memory.
    pub fn poll(&mut self) -> Option<Result<(), (SpawnStep, io::Error)>> {
        const STEPS: [SpawnStep; 4] =
            [SpawnStep::Run, SpawnStep::JoinCgroup, SpawnStep::ChangeUser, SpawnStep::EnterSandbox];
        let mut report = [0; 2];
        while self.pipe.read(&mut report).ok()? > 0 {
            self.failure = Some((STEPS[usize::from(report[0]) % STEPS.len()], report[1].into()));
        }
        // SAFETY: it came from a box, and the end of the pipe shows that the child is done with it.
        drop(self.loan.take().map(|loan| unsafe { Box::from_raw(loan.as_ptr()) }));
        Some(self.failure.map_or(Ok(()), |(step, errno)| Err((step, io::Error::from_raw_os_error(errno)))))
    }
}

impl Drop for Start {
    /// What a child may still be using is never freed.
    fn drop(&mut self) {
        if self.loan.is_some() {
            self.poll();
        }
    }
}

/// The memory that a child uses.
struct Loan {
    stack: Stack,
    handover: Handover,
}

pub fn spawn(plan: &SpawnPlan) -> io::Result<NewProcess> {
    let (child_stdin, stdin) = pipe()?;
    let (stdout, child_stdout) = pipe()?;
    let (stderr, child_stderr) = pipe()?;
    let (report, news) = mio::unix::pipe::new()?;
    let [report, news] = [OwnedFd::from(report), OwnedFd::from(news)].map(File::from);
    [&stdin, &stdout, &stderr].into_iter().try_for_each(set_nonblocking)?;
    let streams = [&child_stdin, &child_stdout, &child_stderr];
    if let Some(user) = plan.user {
        // Or else the child could not open /dev/stderr.
        streams.iter().try_for_each(|stream| std::os::unix::fs::fchown(stream, Some(user.uid), None))?;
    }
    let shares_memory = raw::LEAVES_ERRNO && !plan.is_debugged && plan.user.is_none() && plan.cgroup.is_none();
    let flags = libc::SIGCHLD | if shares_memory { libc::CLONE_VM } else { 0 };
    let loan = Box::into_raw(Box::new(Loan { stack: Stack::new()?, handover: Handover::new(plan, streams, &report) }));
    // SAFETY: the top of this file says why the child may use the loan. If there is no child, it is ours again.
    let pid = unsafe {
        let pid = libc::clone(enter_child, (*loan).stack.top(), flags, (&raw mut (*loan).handover).cast());
        check(pid).inspect_err(|_| drop(Box::from_raw(loan)))?
    };
    Ok(NewProcess { pid, stdin, stdout, stderr, start: Start { pipe: news, loan: NonNull::new(loan), failure: None } })
}

extern "C" fn enter_child(handover: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a `Handover` that stays as it is.
    unsafe {
        let handover = &*handover.cast::<Handover>();
        let Err((step, errno)) = become_server(handover);
        // Every error number that these calls give fits in a byte.
        let report = [step as u8, errno as u8];
        raw::call(libc::SYS_write, [handover.report, report.as_ptr() as usize, report.len()]).ok();
    }
    127
}

/// # Safety
/// Only for a new child. Every number in `handover` that stands for a pointer must be valid.
unsafe fn become_server(handover: &Handover) -> Result<std::convert::Infallible, (SpawnStep, i32)> {
    use raw::call;
    // The kernel reads this as an empty set of signals, and as the default action for one.
    let zeros = [0_u64; 4];
    let zeros = zeros.as_ptr() as usize;
    let set_bytes = 8;
    let during = |step: SpawnStep| move |errno: i32| (step, errno);
    // SAFETY: each pointer is to a string, a list or a record of the kind that its call reads.
    unsafe {
        // Its own session gives it a group to signal, and no terminal to be stopped by.
        call(libc::SYS_setsid, []).ok();
        if let Some(members) = handover.cgroup {
            call(libc::SYS_write, [members, c"0".as_ptr() as usize, 1]).map_err(during(SpawnStep::JoinCgroup))?;
        }
        call(libc::SYS_prlimit64, [0, libc::RLIMIT_NOFILE as usize, handover.file_limit.as_ptr() as usize]).ok();
        if let Some((uid, gid, groups)) = &handover.user {
            call(ids::SYS_setgroups, [groups.len(), groups.as_ptr() as usize])
                .and_then(|_| call(ids::SYS_setgid, [*gid as usize]))
                .and_then(|_| call(ids::SYS_setuid, [*uid as usize]))
                .and_then(|_| call(libc::SYS_prctl, [libc::PR_SET_DUMPABLE as usize, 0]))
                .map_err(during(SpawnStep::ChangeUser))?;
        }
        // A change of user would clear this.
        call(libc::SYS_prctl, [libc::PR_SET_PDEATHSIG as usize, libc::SIGKILL as usize]).ok();
        if call(libc::SYS_getppid, []) != Ok(handover.parent) {
            return Err((SpawnStep::Run, libc::ESRCH));
        }
        if handover.subreaper {
            call(libc::SYS_prctl, [libc::PR_SET_CHILD_SUBREAPER as usize, 1]).ok();
        }
        for (target, source) in handover.streams.iter().enumerate() {
            call(libc::SYS_dup3, [*source, target]).map_err(during(SpawnStep::Run))?;
        }
        // Blocked and ignored signals survive exec.
        call(libc::SYS_rt_sigaction, [libc::SIGPIPE as usize, zeros, 0, set_bytes]).ok();
        call(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, zeros, 0, set_bytes]).ok();
        if let Some(directory) = handover.directory {
            call(libc::SYS_chdir, [directory]).map_err(during(SpawnStep::Run))?;
        }
        if let Some(sandbox) = &handover.sandbox {
            enter_sandbox(sandbox).map_err(during(SpawnStep::EnterSandbox))?;
        }
        // The gateway's poll has had that number from its start, so it is neither the note nor the report.
        if let Some(note) = handover.note {
            call(libc::SYS_dup3, [note, HANDED_FD as usize]).map_err(during(SpawnStep::Run))?;
        }
        let mut outcome = call(libc::SYS_execve, [handover.path, handover.argv, handover.envp]);
        if outcome == Err(libc::ENOEXEC) {
            outcome = call(libc::SYS_execve, [SHELL.as_ptr() as usize, handover.shell_argv, handover.envp]);
        }
        Err((SpawnStep::Run, outcome.err().unwrap_or(libc::EINVAL)))
    }
}

/// With `no_new_privs`, an exec gives no capability back, even to root.
///
/// # Safety
/// Only for a new child.
unsafe fn enter_sandbox(SandboxHandover { layers, filter, warden }: &SandboxHandover) -> Result<usize, i32> {
    use raw::call;
    let own_process = [CAPABILITIES_VERSION_3, 0];
    let no_capabilities = [0_u32; 6];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // SAFETY: each pointer is to a record of the kind that its call reads.
    unsafe {
        // What the gateway's launcher left open would get past every rule.
        call(libc::SYS_close_range, [3, u32::MAX as usize, libc::CLOSE_RANGE_CLOEXEC as usize])?;
        call(libc::SYS_capset, [own_process.as_ptr() as usize, no_capabilities.as_ptr() as usize])?;
        call(libc::SYS_prctl, [libc::PR_SET_NO_NEW_PRIVS as usize, 1])?;
        for layer in layers {
            call(libc::SYS_landlock_restrict_self, [*layer])?;
        }
        let install = |flags: libc::c_ulong| {
            call(libc::SYS_seccomp, [libc::SECCOMP_SET_MODE_FILTER as usize, flags as _, &raw const program as usize])
        };
        let flags = if warden.is_some() { libc::SECCOMP_FILTER_FLAG_NEW_LISTENER } else { 0 };
        // From Linux 5.19 on, a signal does not interrupt a call that the gateway has begun to make.
        let channel = install(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(flags))?;
        // The child's own copy closes at its exec.
        warden.map_or(Ok(0), |socket| notices::send_channel(socket, channel))
    }
}
