//! The Linux sandbox has three layers, none of which needs privileges or namespaces.
//!
//! - Landlock confines reading, writing and running files, and keeps other processes' memory and environment closed.
//! - A seccomp [`filter`] refuses sockets and the other ways around Landlock.
//! - The [`mediator`] judges the calls that Landlock does not see and a filter cannot judge, such as `chmod`.

mod filter;
mod kernel;
mod mediator;

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};

use landlock::{ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Scope};
use landlock::{Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::Confinement;

/// These Landlock versions matter to us: 2 can move files between folders, 3 restricts truncation, 6 restricts signals.
const VERSIONS: [i32; 4] = [6, 3, 2, 1];

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

pub fn version() -> Option<i32> {
    VERSIONS.into_iter().find(|version| deny_all((*version).into()).is_ok())
}

pub fn bash(_: &Confinement) -> Command {
    Command::new("bash")
}

pub fn spawn(confinement: &Confinement, mut bash: Command) -> io::Result<Child> {
    // Root keeps its user id but loses its capabilities, in both the mediator and the command. Landlock sets "no new
    // privileges", so running another program does not bring them back.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;

    let abi = ABI::from(confinement.sandbox.version);
    let mut ruleset = Some(ruleset(confinement, abi)?);
    let program = filter::program(abi, confinement.network);
    let (ours, theirs) = UnixStream::pair()?;
    kernel::before_exec(&mut bash, move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        kernel::close_inherited_on_exec()?;
        let refused = || io::Error::from(rustix::io::Errno::PERM);
        ruleset.take().ok_or_else(refused)?.restrict_self().map_err(|_| refused())?;
        send(&theirs, &kernel::install_filter(&program)?)
    });
    let child = bash.spawn()?;
    mediator::start(receive(&ours)?, confinement.writable.clone())?;
    Ok(child)
}

/// Fails unless the kernel enforces all that `abi` can.
fn deny_all(abi: ABI) -> Result<RulesetCreated, RulesetError> {
    let mut ruleset =
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::from_all(abi))?;
    if abi >= ABI::V6 {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    ruleset.create()
}

fn ruleset(confinement: &Confinement, abi: ABI) -> io::Result<RulesetCreated> {
    let write = AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let devices = DEVICES.iter().map(Path::new).filter(|device| device.exists()).map(|device| (device, write));
    let reads = confinement.readable.iter().map(|path| (path.as_path(), AccessFs::from_read(abi)));
    let writes = confinement.writable.iter().map(|path| (path.as_path(), write));
    let mut ruleset = deny_all(abi).map_err(io::Error::other)?;
    for (path, access) in devices.chain(reads).chain(writes) {
        let rule = rule(path, access, abi).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
        ruleset = ruleset.add_rule(rule).map_err(io::Error::other)?;
    }
    Ok(ruleset)
}

fn rule(path: &Path, access: BitFlags<AccessFs>, abi: ABI) -> io::Result<PathBeneath<OwnedFd>> {
    // The path had no symbolic link when it was approved, so any link in it now was swapped in.
    let file = openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let is_folder = FileType::from_raw_mode(fstat(&file)?.st_mode).is_dir();
    Ok(PathBeneath::new(file, if is_folder { access } else { access & AccessFs::from_file(abi) }))
}

/// Hands the filter's listener from the child, which made it, to the supervisor.
fn send(socket: &UnixStream, listener: &OwnedFd) -> io::Result<()> {
    let (mut space, files) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [listener.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

fn receive(socket: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT)?;
    let listener = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut files)) => files.next(),
        _ => None,
    };
    listener.ok_or_else(|| io::Error::other("the sandbox's listener did not arrive"))
}
