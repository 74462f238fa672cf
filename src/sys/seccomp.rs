//! The system calls that would get past Landlock. A sandbox refuses them, or passes them to the gateway.

use super::landlock::{TRUNCATION_VERSION, UNIX_SOCKETS_VERSION};
use super::{attributes, moves};
pub use libc::sock_filter as Instruction;
use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET};
use std::ffi::c_long;

/// As the kernel's audit names it. The numbers of calls mean something else under any other.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xC000_003E)
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some(0xC000_00B7)
} else if cfg!(all(target_arch = "arm", target_endian = "little")) {
    Some(0x4000_0028)
} else {
    None
};
const X32_CALLS: u32 = 0x4000_0000;
const AF_RDS: i32 = 21;
const AF_SMC: i32 = 43;
const IPPROTO_SMC: i32 = 256;
const SOCKET_KIND: u32 = 0xf;

#[derive(Clone, Copy, PartialEq)]
pub enum AllowedSockets {
    Any,
    /// All but those that reach a TCP port without Landlock's check.
    NoHiddenTcp,
    /// TCP, whose ports Landlock limits, and UDP and netlink, which a name lookup needs.
    TcpAndUdp,
    /// The same without UDP.
    Tcp,
    Local,
}

/// The calls that the gateway answers.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Duties {
    pub attributes: bool,
    pub signals: bool,
    pub unix_sockets: bool,
    /// The kernel then makes no connection for the child.
    pub connections: bool,
    pub listening: bool,
    /// Of any file, for reading.
    pub openings: bool,
    /// Renames and hard links.
    pub moves: bool,
}

pub fn is_available() -> bool {
    let action = libc::SECCOMP_RET_ERRNO;
    // SAFETY: the call reads one integer.
    let answer = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_GET_ACTION_AVAIL, 0, &raw const action) };
    ARCHITECTURE.is_some() && answer == 0
}

type Code = Vec<Instruction>;

fn statement(code: u32, k: u32) -> Code {
    vec![Instruction { code: code as u16, jt: 0, jf: 0, k }]
}

fn load(offset: u32) -> Code {
    statement(libc::BPF_LD | libc::BPF_W | BPF_ABS, offset)
}

/// Its low half, which is all that the kernel reads of an int.
fn argument(index: u32) -> Code {
    load(16 + 8 * index)
}

fn allow() -> Code {
    statement(libc::BPF_RET, libc::SECCOMP_RET_ALLOW)
}

fn ask() -> Code {
    statement(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF)
}

fn refuse(errno: i32) -> Code {
    statement(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32)
}

/// Runs `then`, which must end in a verdict, if the loaded word passes the test.
fn when(test: u32, k: u32, then: &[Code]) -> Code {
    let then = then.concat();
    [vec![Instruction { code: (BPF_JMP | test) as u16, jt: 0, jf: then.len() as u8, k }], then].concat()
}

fn is(value: i32, then: &[Code]) -> Code {
    when(BPF_JEQ, value as u32, then)
}

fn on(call: c_long, then: &[Code]) -> Code {
    when(BPF_JEQ, call as u32, then)
}

/// In a new user namespace a process has every capability.
fn no_user_namespaces() -> Code {
    let unless_new = || [argument(0), when(BPF_JSET, libc::CLONE_NEWUSER as u32, &[refuse(libc::EPERM)]), allow()];
    // A filter cannot read the flags of `clone3`, and the C library falls back to `clone`.
    let others = [on(libc::SYS_clone3, &[refuse(libc::ENOSYS)]), on(libc::SYS_setns, &[refuse(libc::EPERM)])];
    [on(libc::SYS_unshare, &unless_new()), on(libc::SYS_clone, &unless_new()), others.concat()].concat()
}

/// Memory, queues and semaphores that any process of the same user may reach by a number or a name.
fn no_shared_objects() -> Code {
    use libc::{SYS_mq_open, SYS_mq_unlink, SYS_msgctl, SYS_msgget, SYS_msgrcv, SYS_msgsnd, SYS_semctl, SYS_semget};
    use libc::{SYS_semop, SYS_semtimedop, SYS_shmat, SYS_shmctl, SYS_shmget};
    const SEMTIMEDOP_TIME64: c_long = 420;
    let memory = [SYS_shmget, SYS_shmat, SYS_shmctl];
    let queues = [SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink];
    let semaphores = [SYS_semget, SYS_semop, SYS_semtimedop, SEMTIMEDOP_TIME64, SYS_semctl];
    memory.into_iter().chain(queues).chain(semaphores).flat_map(|call| on(call, &[refuse(libc::EACCES)])).collect()
}

/// The ways to empty a file without opening it for writing, which is all that an early Landlock checks.
fn no_truncation_by_name() -> Code {
    [
        on(libc::SYS_truncate, &[refuse(libc::EACCES)]),
        #[cfg(target_arch = "arm")]
        on(libc::SYS_truncate64, &[refuse(libc::EACCES)]),
        on(libc::SYS_openat2, &[refuse(libc::ENOSYS)]),
    ]
    .concat()
}

/// `FCNTL` and `SIGNAL_CALLS` are the calls with which a process chooses who gets a signal.
#[cfg(target_arch = "arm")]
const FCNTL: &[c_long] = &[libc::SYS_fcntl, libc::SYS_fcntl64];
#[cfg(not(target_arch = "arm"))]
const FCNTL: &[c_long] = &[libc::SYS_fcntl];
const SIGNAL_CALLS: [c_long; 5] =
    [libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];
/// Each with the argument that holds its flags, which follows the path.
const OPENINGS: &[(c_long, u32)] = &[
    (libc::SYS_openat, 2),
    #[cfg(any(target_arch = "x86_64", target_arch = "arm"))]
    (libc::SYS_open, 1),
];

/// The argument that names who would get a signal, if this call is such a one.
pub fn recipient_argument(call: c_long) -> Option<usize> {
    if FCNTL.contains(&call) { Some(2) } else { SIGNAL_CALLS.contains(&call).then_some(0) }
}

/// The argument that holds the flags, if this call opens a file.
pub fn opening_flags_argument(call: c_long) -> Option<usize> {
    OPENINGS.iter().find(|(number, _)| *number == call).map(|(_, flags)| *flags as usize)
}

/// Where the recipient lies in memory or behind a descriptor, it could change after the ruling, so that is refused.
fn asking_about_signals() -> Code {
    const SET_OWNER_BY_RECORD: i32 = 15;
    let owners = [argument(1), is(libc::F_SETOWN, &[ask()]), is(SET_OWNER_BY_RECORD, &[refuse(libc::EPERM)]), allow()];
    let owners = FCNTL.iter().flat_map(|&call| on(call, &owners));
    let signals = SIGNAL_CALLS.into_iter().flat_map(|call| on(call, &[ask()]));
    owners.chain(signals).chain(on(libc::SYS_pidfd_send_signal, &[refuse(libc::ENOSYS)])).collect()
}

fn no_ioctls_for(duties: Duties) -> Code {
    /// Two forms of FS_IOC_SETFLAGS, then FS_IOC_FSSETXATTR and FS_IOC_ENABLE_VERITY.
    const OF_ATTRIBUTES: [u32; 4] = [0x4008_6602, 0x4004_6602, 0x401c_5820, 0x4080_6685];
    /// FIOSETOWN and SIOCSPGRP.
    const OF_SIGNALS: [u32; 2] = [0x8901, 0x8902];
    let of_attributes = OF_ATTRIBUTES.into_iter().filter(|_| duties.attributes);
    let requests = of_attributes.chain(OF_SIGNALS.into_iter().filter(|_| duties.signals));
    let refusals = requests.flat_map(|request| when(BPF_JEQ, request, &[refuse(libc::EPERM)])).collect();
    on(libc::SYS_ioctl, &[argument(1), refusals, allow()])
}

/// The gateway may be the last to close a child's socket, and would then wait for as long as the child has chosen.
fn no_lingering() -> Code {
    let succeed = refuse(0);
    let of_socket = [argument(2), is(libc::SO_LINGER, &[succeed]), allow()];
    on(libc::SYS_setsockopt, &[argument(1), is(libc::SOL_SOCKET, &of_socket), allow()])
}

fn asking(duties: Duties) -> Code {
    let has_sockets = duties.unix_sockets || duties.connections;
    let sockets =
        [(libc::SYS_connect, has_sockets), (libc::SYS_bind, has_sockets), (libc::SYS_listen, duties.listening)];
    let sockets = sockets.into_iter().filter_map(|(call, is_asked)| is_asked.then_some(call));
    let of_files = attributes::calls().filter(|_| duties.attributes).chain(moves::calls().filter(|_| duties.moves));
    let mut code: Vec<Code> = of_files.chain(sockets).map(|call| on(call, &[ask()])).collect();
    code.extend(has_sockets.then(no_lingering));
    if duties.attributes {
        code.extend(attributes::MISSING_CALLS.iter().map(|&call| on(call, &[refuse(libc::ENOSYS)])));
    }
    code.extend(duties.signals.then(asking_about_signals));
    // Once the gateway has gone, a filter of the child's own could answer in its place.
    let listener = when(BPF_JSET, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32, &[refuse(libc::EBUSY)]);
    code.extend([no_ioctls_for(duties), on(libc::SYS_seccomp, &[argument(1), listener, allow()])]);
    code.concat()
}

fn opening_rules(is_asked: bool, is_truncation_governed: bool) -> Code {
    // A read-only open that empties a file gets past an early Landlock.
    let mode = statement(BPF_ALU | BPF_AND, (libc::O_TRUNC | 3) as u32);
    let unwritten = [libc::O_TRUNC, libc::O_TRUNC | 3].map(|flags| is(flags, &[refuse(libc::EACCES)])).concat();
    let not_plain_reading = (3 | libc::O_TRUNC | libc::O_CREAT | libc::O_DIRECTORY | libc::O_PATH) as u32;
    let rule = |&(call, flags): &(c_long, u32)| {
        let mut steps = Vec::new();
        if !is_truncation_governed {
            steps.extend([argument(flags), mode.clone(), unwritten.clone()]);
        }
        if is_asked {
            steps.extend([argument(flags), when(BPF_JSET, not_plain_reading, &[allow()]), ask()]);
        }
        on(call, &[steps.concat(), allow()])
    };
    OPENINGS.iter().flat_map(rule).collect()
}

/// It makes up for what this version of Landlock lacks.
pub fn filter(sockets: AllowedSockets, landlock_version: u32, duties: Duties) -> Code {
    let has_unix_sockets = landlock_version >= UNIX_SOCKETS_VERSION && !duties.unix_sockets;
    let denied = || refuse(libc::EACCES);
    let kind = || [argument(1), statement(BPF_ALU | BPF_AND, SOCKET_KIND)].concat();
    let only = |protocol| [argument(2), is(0, &[allow()]), is(protocol, &[allow()]), denied()];
    let internet = [
        kind(),
        is(libc::SOCK_STREAM, &only(libc::IPPROTO_TCP)),
        if sockets == AllowedSockets::Tcp { Code::new() } else { is(libc::SOCK_DGRAM, &only(libc::IPPROTO_UDP)) },
        denied(),
    ];
    let other_families = match sockets {
        AllowedSockets::Any => allow(),
        AllowedSockets::NoHiddenTcp => {
            let missing = |protocol| is(protocol, &[refuse(libc::EPROTONOSUPPORT)]);
            let internet = [argument(2), missing(libc::IPPROTO_MPTCP), missing(IPPROTO_SMC), allow()];
            let others = [AF_SMC, AF_RDS].map(|family| is(family, &[refuse(libc::EAFNOSUPPORT)])).concat();
            [is(AF_INET, &internet), is(AF_INET6, &internet), others, allow()].concat()
        }
        AllowedSockets::TcpAndUdp | AllowedSockets::Tcp => {
            [is(AF_INET, &internet), is(AF_INET6, &internet), is(AF_NETLINK, &[allow()]), denied()].concat()
        }
        AllowedSockets::Local => denied(),
    };
    let unix = match duties.unix_sockets {
        true => is(AF_UNIX, &[kind(), is(libc::SOCK_STREAM, &[ask()]), denied()]),
        false => is(AF_UNIX, &[if has_unix_sockets { allow() } else { denied() }]),
    };
    let mut code = vec![
        load(4),
        when(BPF_JEQ, ARCHITECTURE.unwrap_or(0), &[statement(BPF_JMP | libc::BPF_JA, 1)]),
        refuse(libc::ENOSYS),
        load(0),
        when(BPF_JGE, X32_CALLS, &[refuse(libc::ENOSYS)]),
        on(libc::SYS_socket, &[argument(0), unix, other_families]),
        // A limit set on another process can kill it.
        on(libc::SYS_prlimit64, &[argument(0), is(0, &[allow()]), refuse(libc::EPERM)]),
    ];
    // A ring can make sockets, and the user's keyrings hold secrets.
    let missing = [libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key];
    code.extend(missing.map(|call| on(call, &[refuse(libc::ENOSYS)])));
    code.extend([no_user_namespaces(), no_shared_objects(), asking(duties)]);
    code.push(opening_rules(duties.openings, landlock_version >= TRUNCATION_VERSION));
    if landlock_version < TRUNCATION_VERSION {
        code.push(no_truncation_by_name());
    }
    // One of a pair of datagram sockets can still send to any address.
    let connected = [libc::SOCK_STREAM, libc::SOCK_SEQPACKET].map(|kind| is(kind, &[allow()])).concat();
    let pair = if has_unix_sockets { allow() } else { [kind(), connected, denied()].concat() };
    code.push(on(libc::SYS_socketpair, &[argument(0), is(AF_UNIX, &[pair]), denied()]));
    if matches!(sockets, AllowedSockets::NoHiddenTcp | AllowedSockets::TcpAndUdp | AllowedSockets::Tcp) {
        // TCP Fast Open connects without the call that Landlock checks.
        for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
            code.push(on(call, &[argument(flags), when(BPF_JSET, libc::MSG_FASTOPEN as u32, &[denied()]), allow()]));
        }
    }
    code.push(allow());
    code.concat()
}
