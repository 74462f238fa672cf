//! Starts a child without copying the address space. `std::process::Command` falls back to a full fork
//! as soon as the child needs set-up of its own, and a fork costs more the more the gateway holds.

use super::check;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::ptr;

pub struct Plan<'a> {
    pub path: &'a CStr,
    pub arguments: &'a [CString],
    pub environment: &'a [&'a CStr],
    pub directory: Option<&'a CStr>,
    /// Makes the child adopt its own orphans, so that they reach the gateway only once it has died.
    pub subreaper: bool,
    pub file_limit: libc::rlimit,
    /// From `open_oom_score`.
    pub oom_score: Option<&'a File>,
}

pub struct Spawned {
    pub pid: i32,
    pub stdin: File,
    pub stdout: File,
    pub stderr: File,
}

struct Handover<'a> {
    plan: &'a Plan<'a>,
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
    streams: [c_int; 3],
    parent: i32,
    oom_score: Option<RaisedScore<'a>>,
    errno: c_int,
}

/// A child should be the first to go when memory runs out. Until its exec it is as undumpable as the gateway, and
/// cannot open its own score. So it inherits one: the gateway's is raised for the moment of the clone.
struct RaisedScore<'a> {
    file: &'a File,
    earlier: [u8; 8],
    length: usize,
}

impl<'a> RaisedScore<'a> {
    fn raise(file: &'a File) -> io::Result<Self> {
        let mut earlier = [0; 8];
        let length = file.read_at(&mut earlier, 0)?;
        file.write_at(b"1000", 0)?;
        Ok(Self { file, earlier, length })
    }
}

impl Drop for RaisedScore<'_> {
    fn drop(&mut self) {
        self.file.write_at(&self.earlier[..self.length], 0).ok();
    }
}

/// The gateway's own score, which it can open only while it is dumpable.
pub fn open_oom_score() -> io::Result<File> {
    File::options().read(true).write(true).open("/proc/self/oom_score_adj")
}

#[repr(align(16))]
struct Stack(#[expect(dead_code)] MaybeUninit<[u8; 16 * 1024]>);

/// The read and write ends of a new pipe.
pub fn pipe() -> io::Result<(File, File)> {
    let (reader, writer) = io::pipe()?;
    Ok((OwnedFd::from(reader).into(), OwnedFd::from(writer).into()))
}

pub fn set_nonblocking(file: &File) -> io::Result<()> {
    // SAFETY: changes only the flags of a descriptor that we own.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) }).map(drop)
}

/// How many bytes a pipe holds now.
pub fn unread_bytes(pipe: &File) -> usize {
    let mut count: c_int = 0;
    // SAFETY: FIONREAD writes one int.
    unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &raw mut count) };
    count as usize
}

/// A descriptor that becomes readable when the child exits. Old kernels and seccomp filters refuse it.
pub fn open_pidfd(pid: i32) -> io::Result<File> {
    // SAFETY: the call takes no pointers, and returns a new descriptor that nothing else owns.
    unsafe { check(libc::syscall(libc::SYS_pidfd_open, pid, 0)).map(|fd| File::from_raw_fd(fd as c_int)) }
}

pub fn spawn(plan: &Plan) -> io::Result<Spawned> {
    let ((child_stdin, stdin), (stdout, child_stdout), (stderr, child_stderr)) = (pipe()?, pipe()?, pipe()?);
    [&stdin, &stdout, &stderr].into_iter().try_for_each(set_nonblocking)?;
    let mut handover = Handover {
        plan,
        argv: plan.arguments.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect(),
        envp: plan.environment.iter().map(|entry| entry.as_ptr()).chain([ptr::null()]).collect(),
        streams: [child_stdin.as_raw_fd(), child_stdout.as_raw_fd(), child_stderr.as_raw_fd()],
        parent: std::process::id() as i32,
        oom_score: plan.oom_score.and_then(|file| RaisedScore::raise(file).ok()),
        errno: 0,
    };
    let mut stack = Stack(MaybeUninit::uninit());
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: CLONE_VFORK suspends us until the child has called exec or exited, so `stack` and `handover`
    // outlive its use of them and nothing else touches them meanwhile.
    let pid =
        check(unsafe { libc::clone(enter_child, (&raw mut stack).add(1).cast(), flags, (&raw mut handover).cast()) })?;
    if handover.errno != 0 {
        super::process::reap(pid);
        return Err(io::Error::from_raw_os_error(handover.errno));
    }
    Ok(Spawned { pid, stdin, stdout, stderr })
}

/// Runs in the gateway's memory, so it makes plain system calls only.
extern "C" fn enter_child(handover: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Handover` and sleeps. Every pointer in it is to a terminated string or list.
    unsafe {
        let handover = &mut *handover.cast::<Handover>();
        let plan = handover.plan;
        // This gives the gateway its own score back.
        handover.oom_score = None;
        // Its own session gives it a group to signal, and no terminal to be stopped by.
        libc::setsid();
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
        if libc::getppid() != handover.parent {
            libc::_exit(1);
        }
        if plan.subreaper {
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong);
        }
        for (target, source) in (0..).zip(handover.streams) {
            libc::dup2(source, target);
        }
        libc::setrlimit(libc::RLIMIT_NOFILE, &raw const plan.file_limit);
        // Blocked and ignored signals survive exec.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        let none: libc::sigset_t = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, &raw const none, ptr::null_mut());
        if plan.directory.is_none_or(|directory| libc::chdir(directory.as_ptr()) == 0) {
            libc::execve(plan.path.as_ptr(), handover.argv.as_ptr(), handover.envp.as_ptr());
        }
        handover.errno = *libc::__errno_location();
        libc::_exit(127)
    }
}
