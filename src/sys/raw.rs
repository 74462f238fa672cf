//! System calls that return their error and leave `errno` alone. The C library keeps `errno` with the thread, so a
//! child that runs in the gateway's memory has the very same variable.

use std::ffi::c_long;

/// Where this is false, `call` goes through the C library, and a child must have its own copy of the memory.
pub const LEAVES_ERRNO: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "arm"));

/// Arguments that are not given are 0.
///
/// # Safety
/// The arguments must be what the kernel expects for this call.
pub unsafe fn call<const N: usize>(number: c_long, given: [usize; N]) -> Result<usize, i32> {
    let at = |index: usize| given.get(index).copied().unwrap_or(0);
    // SAFETY: the caller's contract is passed on.
    let result = unsafe { enter(number as usize, [at(0), at(1), at(2), at(3), at(4)]) };
    if (-4095..0).contains(&result) { Err(-result as i32) } else { Ok(result as usize) }
}

#[cfg(target_arch = "x86_64")]
unsafe fn enter(number: usize, [a, b, c, d, e]: [usize; 5]) -> isize {
    let result;
    // SAFETY: the kernel changes only the result, rcx and r11.
    unsafe {
        std::arch::asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

#[cfg(target_arch = "aarch64")]
unsafe fn enter(number: usize, [a, b, c, d, e]: [usize; 5]) -> isize {
    let result;
    // SAFETY: the kernel changes only the result.
    unsafe {
        std::arch::asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d,
            in("x4") e, options(nostack));
    }
    result
}

#[cfg(target_arch = "arm")]
unsafe fn enter(number: usize, [a, b, c, d, e]: [usize; 5]) -> isize {
    let result;
    // SAFETY: the kernel changes only the result. It wants the number in r7, which is the frame pointer in Thumb code
    // and cannot be an operand, so r7 is saved in r12 meanwhile.
    unsafe {
        std::arch::asm!("mov r12, r7", "mov r7, r5", "svc 0", "mov r7, r12", in("r5") number, out("r12") _,
            inlateout("r0") a => result, in("r1") b, in("r2") c, in("r3") d, in("r4") e, options(nostack));
    }
    result
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "arm")))]
unsafe fn enter(number: usize, [a, b, c, d, e]: [usize; 5]) -> isize {
    // SAFETY: the caller's contract is passed on.
    match unsafe { libc::syscall(number as c_long, a, b, c, d, e) } {
        -1 => -(std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EINVAL) as isize),
        result => result as isize,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_returned_and_is_not_stored() {
        std::fs::metadata("/dev/null/x").unwrap_err();
        // SAFETY: neither call takes a pointer.
        let results = unsafe { [call(libc::SYS_getpid, []), call(libc::SYS_close, [i32::MAX as usize])] };
        assert_eq!(results, [Ok(std::process::id() as usize), Err(libc::EBADF)]);
        assert_eq!(std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOTDIR), LEAVES_ERRNO);
    }
}
