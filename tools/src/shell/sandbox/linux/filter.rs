//! The seccomp filter: a list of rules, of which the first that matches decides, compiled to classic BPF.

use std::mem::offset_of;

use landlock::ABI;
use libc::*;
use rustix::process::getpgrp;

use self::Test::{Always, Bits, Is};

/// `AUDIT_ARCH_*`. A 32-bit program numbers its calls differently, and would slip past every rule.
const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

/// This is `mseal`, the newest system call that these rules consider. Newer calls, and x32's, fail with `ENOSYS`.
const LAST_KNOWN_CALL: u32 = 462;

// The `libc` crate lacks these constants on one or both architectures.
pub const FCHMODAT2: c_long = 452;
const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;
const FS_IOC_FSSETXATTR: c_int = 0x401c_5820;
const FS_IOC_ENABLE_VERITY: c_int = 0x4080_6685;
const IOPRIO_WHO_PROCESS: c_int = 1;
const SOCK_TYPE_MASK: c_int = 0xf;

const ALLOW: u32 = SECCOMP_RET_ALLOW;
const MEDIATE: u32 = SECCOMP_RET_USER_NOTIF;
const DENY: u32 = SECCOMP_RET_ERRNO | EACCES as u32;
/// Programs take these two as a reason to try an older way, or to do without.
const ABSENT: u32 = SECCOMP_RET_ERRNO | ENOSYS as u32;
const UNSUPPORTED: u32 = SECCOMP_RET_ERRNO | EOPNOTSUPP as u32;

/// Tests the low 32 bits of the argument with this index. The kernel reads no more than that of an `int`.
#[derive(Clone, Copy)]
enum Test {
    Always,
    Is(usize, c_int),
    /// Holds the argument's index, a mask, and the value that the masked bits must have.
    Bits(usize, c_int, c_int),
}

pub fn program(abi: ABI, network: bool) -> Vec<sock_filter> {
    let mut filter = Filter(vec![
        load(offset_of!(seccomp_data, arch)),
        jump(BPF_JEQ, ARCHITECTURE, 1, 0),
        statement(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        load(offset_of!(seccomp_data, nr)),
        jump(BPF_JGT, LAST_KNOWN_CALL, 0, 1),
        statement(BPF_RET, ABSENT),
    ]);
    filter.sockets(network);
    filter.metadata();
    filter.allocation();
    filter.other_processes();
    filter.bypasses();
    if abi < ABI::V6 {
        filter.signals();
    }
    if abi < ABI::V3 {
        filter.truncation();
    }
    filter.0.push(statement(BPF_RET, ALLOW));
    filter.0
}

struct Filter(Vec<sock_filter>);

impl Filter {
    /// Unix sockets are never allowed, because they lead to the daemon, Docker and the session bus.
    fn sockets(&mut self, network: bool) {
        if network {
            self.add(&[SYS_socket], Is(0, AF_INET), ALLOW);
            self.add(&[SYS_socket], Is(0, AF_INET6), ALLOW);
        } else {
            self.add(&[SYS_socket], Is(0, AF_INET), MEDIATE);
        }
        // These kinds of pair stay connected to each other. A datagram pair could send to any address.
        self.add(&[SYS_socketpair], Bits(1, SOCK_TYPE_MASK, SOCK_STREAM), ALLOW);
        self.add(&[SYS_socketpair], Bits(1, SOCK_TYPE_MASK, SOCK_SEQPACKET), ALLOW);
        self.add(&[SYS_socket, SYS_socketpair], Always, DENY);
    }

    /// Landlock guards what is in a file, and not its mode, owner, times or attributes.
    fn metadata(&mut self) {
        self.add(&[SYS_fchmod, SYS_fchmodat, FCHMODAT2, SYS_fchown, SYS_fchownat, SYS_utimensat], Always, MEDIATE);
        #[cfg(target_arch = "x86_64")]
        {
            self.add(&[SYS_chmod, SYS_chown, SYS_lchown], Always, MEDIATE);
            self.add(&[SYS_utime, SYS_utimes, SYS_futimesat], Always, ABSENT);
        }
        self.add(&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr], Always, UNSUPPORTED);
        self.add(&[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr], Always, UNSUPPORTED);
        for request in [FS_IOC_SETFLAGS as c_int, FS_IOC_FSSETXATTR, FS_IOC_ENABLE_VERITY] {
            self.add(&[SYS_ioctl], Is(1, request), UNSUPPORTED);
        }
    }

    /// One `fallocate` can fill a disk before the limits notice. The two modes that free space need no check.
    fn allocation(&mut self) {
        self.add(&[SYS_fallocate], Bits(1, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_COLLAPSE_RANGE, 0), MEDIATE);
    }

    /// A limit or a priority can stop the daemon as surely as a signal.
    fn other_processes(&mut self) {
        let tuning =
            [SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setattr, SYS_sched_setparam, SYS_sched_setscheduler];
        self.add(&tuning, Is(0, 0), ALLOW);
        self.add(&tuning, Always, MEDIATE);
        self.add(&[SYS_setpriority], Is(0, PRIO_PROCESS as c_int), MEDIATE);
        self.add(&[SYS_ioprio_set], Is(0, IOPRIO_WHO_PROCESS), MEDIATE);
        self.add(&[SYS_setpriority, SYS_ioprio_set], Always, DENY);
        // A lease on a skill's file would hold up whoever opens it.
        self.add(&[SYS_fcntl], Is(1, F_SETLEASE), DENY);
        // In the supervisor's group, a process could be neither judged nor killed by its group.
        self.add(&[SYS_setpgid], Is(1, getpgrp().as_raw_pid()), DENY);
    }

    fn bypasses(&mut self) {
        // io_uring opens sockets with no system call, and clone3 keeps its flags where a filter cannot read them.
        self.add(&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_clone3], Always, ABSENT);
        self.add(&[SYS_clone, SYS_unshare], Bits(0, CLONE_NEWUSER, CLONE_NEWUSER), DENY);
        // A listener of the command's own could overrule the mediator's.
        let listener = SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int;
        self.add(&[SYS_seccomp], Bits(1, listener, listener), DENY);
        // These calls reach keys, queues and memory that all of a user's processes share, and that have no path.
        self.add(&[SYS_keyctl, SYS_add_key, SYS_request_key, SYS_mq_open, SYS_mq_unlink], Always, DENY);
        self.add(&[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl], Always, DENY);
        self.add(&[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl], Always, DENY);
        self.add(
            &[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_syslog, SYS_setns, SYS_fanotify_init],
            Always,
            DENY,
        );
    }

    /// Older Landlock versions do not restrict signals, including those that a file sends to its "owner".
    fn signals(&mut self) {
        self.add(&[SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo], Always, MEDIATE);
        self.add(&[SYS_pidfd_send_signal], Always, ABSENT);
        for request in [F_SETOWN, F_SETOWN_EX] {
            self.add(&[SYS_fcntl], Is(1, request), DENY);
        }
        for request in [FIOSETOWN, SIOCSPGRP] {
            self.add(&[SYS_ioctl], Is(1, request), DENY);
        }
    }

    /// Older Landlock versions do not restrict truncating a file, unless it is opened for writing.
    fn truncation(&mut self) {
        self.add(&[SYS_truncate], Always, DENY);
        self.add(&[SYS_openat2], Always, ABSENT);
        for not_writing in [O_RDONLY, O_WRONLY | O_RDWR] {
            let test = |flags| Bits(flags, O_TRUNC | O_WRONLY | O_RDWR, O_TRUNC | not_writing);
            self.add(&[SYS_openat], test(2), DENY);
            #[cfg(target_arch = "x86_64")]
            self.add(&[SYS_open], test(1), DENY);
        }
    }

    /// Each rule expects the call's number in the accumulator, and leaves it there.
    fn add(&mut self, calls: &[c_long], test: Test, verdict: u32) {
        let decide = statement(BPF_RET, verdict);
        let body = match test {
            Always => vec![decide],
            Is(argument, value) => return self.add(calls, Bits(argument, !0, value), verdict),
            Bits(argument, mask, value) => vec![
                load(offset_of!(seccomp_data, args) + argument * size_of::<u64>()),
                statement(BPF_ALU | BPF_AND, mask.cast_unsigned()),
                jump(BPF_JEQ, value.cast_unsigned(), 0, 1),
                decide,
                load(offset_of!(seccomp_data, nr)),
            ],
        };
        for call in calls {
            self.0.push(jump(BPF_JEQ, *call as u32, 0, body.len() as u8));
            self.0.extend(&body);
        }
    }
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: usize) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

/// Skips `if_so` or `if_not` instructions.
fn jump(comparison: u32, k: u32, if_so: u8, if_not: u8) -> sock_filter {
    sock_filter { jt: if_so, jf: if_not, ..statement(BPF_JMP | comparison, k) }
}
