//! The mediator is a thread of the supervisor. It answers the system calls that the seccomp filter passes to it.
//!
//! A call that names a process does so by value, so it is checked and let through. One that names a file does so in
//! memory that the command could change after the check. So the mediator opens the file, checks where it really is,
//! and makes the change itself.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io;
use std::iter::successors;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_long, seccomp_notif, seccomp_notif_resp};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps, UTIME_NOW};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::getpid;

use super::filter::FCHMODAT2;
use super::kernel;
use crate::disk::Disk;
use crate::shell::limits::DISK_FULL;
use crate::shell::processes::{Process, pid};
use crate::shell::sandbox::NO_NETWORK;
use crate::shell::supervisor::print_note;

/// If the thread fails, the listener closes, and the kernel refuses those calls from then on.
pub fn start(listener: OwnedFd, writable: Vec<PathBuf>) -> io::Result<()> {
    let serve = move || {
        if let Err(error) = (Mediator { writable, told_of_network: false, told_of_disk: false }).serve(&listener) {
            print_note(&format!("The sandbox can no longer allow changes to file permissions or times: {error}."));
        }
    };
    std::thread::Builder::new().spawn(serve).map(drop)
}

struct Mediator {
    writable: Vec<PathBuf>,
    told_of_network: bool,
    told_of_disk: bool,
}

enum Verdict {
    Done,
    Proceed,
}

enum MetadataChange {
    Mode(u64),
    Owner,
    /// The address of the two times, or zero for now.
    Times(u64),
}

/// A file as the `*at` system calls name it. If there is no path, the file is `start` itself.
struct Target {
    start: i32,
    path: Option<u64>,
    flags: i32,
}

impl Mediator {
    fn serve(&mut self, listener: &OwnedFd) -> io::Result<()> {
        loop {
            let mut waiting = [PollFd::new(listener, PollFlags::IN)];
            retry_on_intr(|| poll(&mut waiting, None))?;
            if !waiting[0].revents().contains(PollFlags::IN) {
                return Ok(());
            }
            match kernel::next_call(listener).and_then(|call| kernel::answer(listener, self.answer(&call))) {
                // The caller died, or a signal interrupted it or us.
                Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::INTR)) => {}
                result => result?,
            }
        }
    }

    fn answer(&mut self, call: &seccomp_notif) -> seccomp_notif_resp {
        let (error, flags) = match self.judge(call) {
            Ok(Verdict::Done) => (0, 0),
            Ok(Verdict::Proceed) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(error) => (-error.raw_os_error().unwrap_or(libc::EACCES), 0),
        };
        seccomp_notif_resp { id: call.id, val: 0, error, flags }
    }

    fn judge(&mut self, call: &seccomp_notif) -> io::Result<Verdict> {
        let (caller, [a, b, c, d, e, _]) = (call.pid.cast_signed(), call.data.args);
        let at = |path, flags: u64| Target { start: a as i32, path, flags: flags as i32 };
        #[cfg(target_arch = "x86_64")]
        let named = |flags| Target { start: AT_FDCWD, path: Some(a), flags };
        let (target, change) = match c_long::from(call.data.nr) {
            libc::SYS_fchmod => (at(None, 0), MetadataChange::Mode(b)),
            libc::SYS_fchmodat => (at(Some(b), 0), MetadataChange::Mode(c)),
            FCHMODAT2 => (at(Some(b), d), MetadataChange::Mode(c)),
            libc::SYS_fchown => (at(None, 0), MetadataChange::Owner),
            libc::SYS_fchownat => (at(Some(b), e), MetadataChange::Owner),
            libc::SYS_utimensat => (at((b != 0).then_some(b), d), MetadataChange::Times(c)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => (named(0), MetadataChange::Mode(b)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chown => (named(0), MetadataChange::Owner),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_lchown => (named(AT_SYMLINK_NOFOLLOW), MetadataChange::Owner),
            libc::SYS_fallocate => return self.judge_allocation(&at(None, 0).open(caller)?, c, d),
            libc::SYS_socket => return Err(self.refuse_network()),
            libc::SYS_kill if a as i32 <= 0 => return judge_group(caller, a as i32),
            libc::SYS_setpriority | libc::SYS_ioprio_set => return judge_process(caller, b as i32),
            _ => return judge_process(caller, a as i32),
        };
        self.change(caller, &target.open(caller)?, change).map(|()| Verdict::Done)
    }

    fn refuse_network(&mut self) -> io::Error {
        if !std::mem::replace(&mut self.told_of_network, true) {
            print_note(NO_NETWORK);
        }
        Errno::ACCESS.into()
    }

    fn judge_allocation(&mut self, file: &OwnedFd, offset: u64, length: u64) -> io::Result<Verdict> {
        let stat = rustix::fs::fstat(file)?;
        let beyond_the_end = offset.saturating_add(length).saturating_sub(stat.st_size as u64).min(length);
        let needed = beyond_the_end.max(length.saturating_sub(stat.st_blocks as u64 * 512));
        if needed == 0 || Disk::of(file)?.expect_room(needed).is_ok() {
            return Ok(Verdict::Proceed);
        }
        if !std::mem::replace(&mut self.told_of_disk, true) {
            print_note(DISK_FULL);
        }
        Err(Errno::NOSPC.into())
    }

    fn change(&self, caller: i32, file: &OwnedFd, change: MetadataChange) -> io::Result<()> {
        // This names the open file, whatever has happened to its path since.
        let handle = format!("/proc/self/fd/{}", file.as_raw_fd());
        let real = fs::read_link(&handle)?;
        if !self.writable.iter().any(|root| real.starts_with(root)) {
            return Err(Errno::ACCESS.into());
        }
        match change {
            MetadataChange::Mode(mode) => {
                // After `chmod -R 644 .` no later command could start, not even one to undo it.
                let kept = if self.writable.contains(&real) && real.is_dir() { Mode::RWXU } else { Mode::empty() };
                // Set-user-ID and set-group-ID are dropped, because they would let other users act as the daemon.
                Ok(rustix::fs::chmod(handle, Mode::from_raw_mode(mode as u32 & 0o1777) | kept)?)
            }
            MetadataChange::Times(address) => {
                Ok(rustix::fs::utimensat(CWD, handle, &read_times(caller, address)?, AtFlags::empty())?)
            }
            // Every file stays the daemon's. As root, tar and cp would take a refusal for a failure.
            MetadataChange::Owner => Ok(()),
        }
    }
}

impl Target {
    fn open(&self, caller: i32) -> io::Result<OwnedFd> {
        let process = PathBuf::from(format!("/proc/{caller}"));
        let start = process.join(if self.start == AT_FDCWD { "cwd".into() } else { format!("fd/{}", self.start) });
        let mut flags = OFlags::PATH | OFlags::CLOEXEC;
        let path = match self.path.map(|address| read_path(caller, address)).transpose()? {
            None => start,
            Some(path) if path.as_os_str().is_empty() && self.flags & AT_EMPTY_PATH != 0 => start,
            Some(path) if path.as_os_str().is_empty() => return Err(Errno::NOENT.into()),
            Some(path) => {
                flags.set(OFlags::NOFOLLOW, self.flags & AT_SYMLINK_NOFOLLOW != 0);
                // The C library itself reaches open files this way.
                path.strip_prefix("/proc/self").map_or_else(|_| start.join(&path), |own| process.join(own))
            }
        };
        Ok(rustix::fs::open(path, flags, Mode::empty())?)
    }
}

fn memory(caller: i32) -> io::Result<File> {
    File::open(format!("/proc/{caller}/mem"))
}

fn read_path(caller: i32, address: u64) -> io::Result<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let length = memory(caller)?.read_at(&mut bytes, address)?;
    let path = CStr::from_bytes_until_nul(&bytes[..length]).map_err(|_| Errno::NAMETOOLONG)?;
    Ok(Path::new(OsStr::from_bytes(path.to_bytes())).to_owned())
}

fn read_times(caller: i32, address: u64) -> io::Result<Timestamps> {
    let mut words = [0, UTIME_NOW, 0, UTIME_NOW].map(i64::to_ne_bytes);
    if address != 0 {
        memory(caller)?.read_exact_at(words.as_flattened_mut(), address)?;
    }
    let time =
        |at: usize| Timespec { tv_sec: i64::from_ne_bytes(words[at]), tv_nsec: i64::from_ne_bytes(words[at + 1]) };
    Ok(Timestamps { last_access: time(0), last_modification: time(2) })
}

/// Allows a call that targets one of the command's own processes. Zero means the caller itself.
fn judge_process(caller: i32, number: i32) -> io::Result<Verdict> {
    let id = pid(if number == 0 { caller } else { number }).ok_or(Errno::INVAL)?;
    allow_if_ours(Process::find(id).ok_or(Errno::SRCH)?)
}

/// Reads `number` as `kill` does: zero is the caller's group, -1 is everyone, and any other is a negated group id.
fn judge_group(caller: i32, number: i32) -> io::Result<Verdict> {
    let group = match number {
        0 => pid(caller).and_then(Process::find).map(|caller| caller.group),
        -1 => None,
        _ => pid(number.saturating_neg()),
    };
    let group = group.filter(|group| *group != getpid()).ok_or(Errno::PERM)?;
    // One member is enough to check: a group is within one session, and only the supervisor shares the command's.
    allow_if_ours(Process::all().find(|process| process.group == group).ok_or(Errno::SRCH)?)
}

fn allow_if_ours(process: Process) -> io::Result<Verdict> {
    let is_ours = successors(Some(process), |child| Process::find(child.parent)).any(|it| it.parent == getpid());
    if is_ours { Ok(Verdict::Proceed) } else { Err(Errno::PERM.into()) }
}
