//! A process that the node started, with everything that it has started in turn.
//!
//! No pid is signalled without proof that it is still ours, since pids are reused. The proof is
//! that the process is our child and not yet reaped, or that its environment holds our
//! [`OwnerTag`]. Tags, adoption and memory are read from `/proc`; without it, only the process
//! group is killed.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};
use storm_runtime::internal::proc::{self, Stat};
use storm_topology::assignment::NodeId;
use tokio::task::spawn_blocking;

const OWNER_ENV: &str = "STORM_OWNER";

const POLL: Duration = Duration::from_millis(10);
/// How often a killed process is polled before its slot moves on. It can be stuck in the kernel, as
/// on a dead network disk.
const POLLS_FOR_DEATH: u32 = 1000;

/// An environment variable that names the node and folder for which a process runs. Descendants
/// inherit it, even those that leave the process group.
#[derive(Clone)]
pub struct OwnerTag(String);

impl OwnerTag {
    pub fn new(node: NodeId, folder: &Path) -> Self {
        Self(format!("{node}:{}", folder.display()))
    }

    fn is_on(&self, pid: u32) -> bool {
        let wanted = format!("{OWNER_ENV}={}", self.0);
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| variable == wanted.as_bytes())
    }

    /// Kills every process that carries the tag. Blocks.
    pub fn kill_all(&self) {
        // A process may fork between the listing and its death.
        for _ in 0..POLLS_FOR_DEATH {
            let tagged = proc::pids().filter(|pid| self.is_on(*pid)).filter_map(to_pid);
            if tagged.filter(|pid| kill_process(*pid, Signal::KILL).is_ok()).count() == 0 {
                return;
            }
            std::thread::sleep(POLL);
        }
    }
}

/// Gives a command no input, and its output to `log`.
pub fn log_to(command: &mut Command, log: fs::File) -> io::Result<()> {
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    Ok(())
}

/// The leader of a process group. Dropping it leaves the group running.
pub struct Process {
    pid: u32,
    tag: OwnerTag,
    origin: Origin,
    /// Whether each process on the machine is in this one's tree, so that each is read only once.
    in_tree: HashMap<u32, bool>,
}

enum Origin {
    Child(Child),
    /// Holds its start time, which tells it from a later process with the same pid.
    Adopted(u64),
}

impl Process {
    pub fn spawn(command: &mut Command, tag: OwnerTag) -> io::Result<Self> {
        let child = command.env(OWNER_ENV, &tag.0).process_group(0).spawn()?;
        Ok(Self { pid: child.id(), tag, origin: Origin::Child(child), in_tree: HashMap::new() })
    }

    /// Adopts `pid` only if it is alive, leads its group and carries the tag.
    pub fn adopt(pid: u32, tag: OwnerTag) -> Option<Self> {
        let stat = Stat::read(pid).ok().filter(|stat| stat.group == pid && tag.is_on(pid))?;
        Some(Self { pid, tag, origin: Origin::Adopted(stat.started), in_tree: HashMap::new() })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Leaves a dead child unreaped, so that its pid still names only its own group.
    pub fn has_exited(&self) -> bool {
        match &self.origin {
            Origin::Child(child) => {
                let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
                matches!(waitid(WaitId::Pid(Pid::from_child(child)), peek), Ok(Some(_)))
            }
            Origin::Adopted(started) => match Stat::read(self.pid) {
                Ok(stat) => stat.started != *started || is_dead(&stat),
                // Running out of file descriptors, say, is no sign of its death.
                Err(error) => error.kind() == io::ErrorKind::NotFound,
            },
        }
    }

    /// The bytes of memory that its process tree holds, not counting mapped files.
    pub async fn memory(&mut self) -> u64 {
        let group = self.pid;
        let tag = self.tag.clone();
        let known = std::mem::take(&mut self.in_tree);
        let measure = spawn_blocking(move || {
            let is_in_tree =
                |pid| Stat::read(pid).is_ok_and(|it| it.group == group) || tag.is_on(pid);
            let in_tree: HashMap<u32, bool> = proc::pids()
                .map(|pid| (pid, known.get(&pid).copied().unwrap_or_else(|| is_in_tree(pid))))
                .collect();
            let members = in_tree.iter().filter(|(_, is_in_tree)| **is_in_tree);
            (members.map(|(pid, _)| memory_of(*pid)).sum(), in_tree)
        });
        let (bytes, in_tree) = measure.await.unwrap_or_default();
        self.in_tree = in_tree;
        bytes
    }

    /// Kills whatever is left of its process tree. Only a child of this run has an exit status.
    pub async fn kill(self) -> Option<ExitStatus> {
        spawn_blocking(|| self.kill_blocking()).await.ok()?
    }

    pub fn kill_blocking(self) -> Option<ExitStatus> {
        let is_ours = match self.origin {
            Origin::Child(_) => true,
            Origin::Adopted(started) => Stat::read(self.pid).is_ok_and(|it| it.started == started),
        };
        if let Some(group) = to_pid(self.pid).filter(|_| is_ours) {
            // An error means that nothing is left to kill.
            let _ = kill_process_group(group, Signal::KILL);
        }
        self.tag.kill_all();
        for _ in (0..POLLS_FOR_DEATH).take_while(|_| !self.has_exited()) {
            std::thread::sleep(POLL);
        }
        match self.origin {
            Origin::Child(mut child) => child.try_wait().ok()?,
            Origin::Adopted(_) => None,
        }
    }
}

fn to_pid(pid: u32) -> Option<Pid> {
    Pid::from_raw(i32::try_from(pid).ok()?)
}

fn memory_of(pid: u32) -> u64 {
    proc::sum_of_sizes(&format!("/proc/{pid}/status"), &["RssAnon", "RssShmem", "VmSwap"])
}

/// Whether it is a zombie whose threads have all ended, so that its sockets are closed.
fn is_dead(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.threads <= 1
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::{BufRead, BufReader, Read};

    use super::*;

    #[test]
    fn only_a_tagged_process_is_adopted_and_killing_it_ends_its_whole_tree() {
        let dir = tempfile::tempdir().unwrap();
        let tag = OwnerTag::new(NodeId(1), dir.path());
        let (reader, writer) = io::pipe().unwrap();
        // One child drops the tag, and the other leaves the group.
        let script = "env -i /bin/sh -c 'echo; exec sleep 600' & \
                      setsid sh -c 'echo; exec sleep 600' & wait";
        let mut shell = Command::new("sh");
        let child = Process::spawn(shell.args(["-c", script]).stdout(writer), tag.clone()).unwrap();
        drop(shell);
        let mut reader = BufReader::new(reader);
        assert_eq!(reader.by_ref().lines().take(2).count(), 2);

        assert!(Process::adopt(child.pid(), OwnerTag::new(NodeId(2), dir.path())).is_none());
        assert!(Process::adopt(std::process::id(), tag.clone()).is_none());
        assert_eq!(Process::adopt(child.pid(), tag).unwrap().kill_blocking(), None);
        // The pipe ends once its last writer is dead.
        assert_eq!(reader.lines().count(), 0);
        assert!(child.has_exited() && !child.kill_blocking().unwrap().success());
    }
}
