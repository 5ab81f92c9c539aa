//! Wraps the few system calls that have no safe wrapper. All of the sandbox's `unsafe` code is here.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{c_long, seccomp_notif, seccomp_notif_resp, sock_filter, sock_fprog};

/// Makes the child run `confine` between `fork` and `exec`.
pub(super) fn before_exec(command: &mut Command, confine: impl FnMut() -> io::Result<()> + Send + Sync + 'static) {
    // SAFETY: the danger is a lock that another thread held at the fork. The supervisor has no other thread yet.
    unsafe { command.pre_exec(confine) };
}

/// The daemon may have inherited open files, and Landlock does not restrict files that are already open.
pub fn close_inherited_on_exec() -> io::Result<()> {
    // SAFETY: it takes no pointer, and only marks the descriptors.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) }).map(drop)
}

/// Returns the listener, which receives the system calls that the filter passes to the mediator.
pub fn install_filter(program: &[sock_filter]) -> io::Result<OwnedFd> {
    let program = sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the kernel only reads the program, which outlives the call, and returns a descriptor that nobody owns.
    unsafe {
        Ok(OwnedFd::from_raw_fd(checked(libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program))? as _))
    }
}

pub fn next_call(listener: &OwnedFd) -> io::Result<seccomp_notif> {
    // SAFETY: the struct is all integers, and is the one that this request fills.
    unsafe {
        let mut call: seccomp_notif = std::mem::zeroed();
        checked(libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call).into())?;
        Ok(call)
    }
}

pub fn answer(listener: &OwnedFd, answer: seccomp_notif_resp) -> io::Result<()> {
    // SAFETY: the struct is the one that this request reads.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) }.into())
        .map(drop)
}

fn checked(result: c_long) -> io::Result<c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
