//! A process that the node started, with everything that it has started in turn.
//!
//! No pid is signalled without proof that it is still ours, since pids are reused. The proof is
//! that the process is our child and not yet reaped, or that its environment holds our [`Mark`].
//! Marks, adoption and memory are read from `/proc`; without it, only the process group is killed.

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
use storm_topology::assignment::NodeId;
use tokio::task::spawn_blocking;

const MARK_ENV: &str = "STORM_OWNER";

const POLL: Duration = Duration::from_millis(10);
/// A killed process can be stuck in the kernel, as on a dead network disk. Its slot moves on.
const POLLS_FOR_DEATH: u32 = 1000;

/// An environment variable that names the node and folder for which a process runs. Descendants
/// inherit it, even those that leave the process group.
#[derive(Clone)]
pub struct Mark(String);

impl Mark {
    pub fn new(node: NodeId, folder: &Path) -> Self {
        Self(format!("{node}:{}", folder.display()))
    }

    fn is_on(&self, pid: u32) -> bool {
        let wanted = format!("{MARK_ENV}={}", self.0);
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| variable == wanted.as_bytes())
    }

    /// Kills every process that carries the mark. Blocks.
    pub fn kill_all(&self) {
        // One may fork between the listing and its death.
        for _ in 0..POLLS_FOR_DEATH {
            let marked = all_pids().filter(|pid| self.is_on(*pid)).filter_map(to_pid);
            if marked.filter(|pid| kill_process(*pid, Signal::KILL).is_ok()).count() == 0 {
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
    mark: Mark,
    origin: Origin,
    /// Whether each process on the machine is of this family, so that each is read only once.
    kin: HashMap<u32, bool>,
}

enum Origin {
    Child(Child),
    /// With its start time, which tells it from a later process with the same pid.
    Adopted(u64),
}

impl Process {
    pub fn spawn(command: &mut Command, mark: Mark) -> io::Result<Self> {
        let child = command.env(MARK_ENV, &mark.0).process_group(0).spawn()?;
        Ok(Self { pid: child.id(), mark, origin: Origin::Child(child), kin: HashMap::new() })
    }

    /// `None` unless `pid` is alive, leads its group and carries the mark.
    pub fn adopt(pid: u32, mark: Mark) -> Option<Self> {
        let stat = Stat::read(pid).filter(|stat| stat.group == pid && mark.is_on(pid))?;
        Some(Self { pid, mark, origin: Origin::Adopted(stat.started), kin: HashMap::new() })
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
            Origin::Adopted(started) => match fs::read(format!("/proc/{}/stat", self.pid)) {
                Ok(text) => {
                    Stat::parse(&text).is_none_or(|it| it.started != *started || it.is_dead)
                }
                // Running out of file descriptors, say, is no sign of its death.
                Err(error) => error.kind() == io::ErrorKind::NotFound,
            },
        }
    }

    /// The bytes of memory that the family holds, not counting mapped files.
    pub async fn memory(&mut self) -> u64 {
        let (group, mark, known) = (self.pid, self.mark.clone(), std::mem::take(&mut self.kin));
        let measure = spawn_blocking(move || {
            let is_kin =
                |pid| Stat::read(pid).is_some_and(|it| it.group == group) || mark.is_on(pid);
            let kin: HashMap<u32, bool> = all_pids()
                .map(|pid| (pid, known.get(&pid).copied().unwrap_or_else(|| is_kin(pid))))
                .collect();
            (kin.iter().filter(|(_, is_kin)| **is_kin).map(|(pid, _)| memory_of(*pid)).sum(), kin)
        });
        let bytes;
        (bytes, self.kin) = measure.await.unwrap_or_default();
        bytes
    }

    /// Kills whatever is left of the family. Only a child of this run has an exit status.
    pub async fn kill(self) -> Option<ExitStatus> {
        spawn_blocking(|| self.kill_blocking()).await.ok()?
    }

    pub fn kill_blocking(self) -> Option<ExitStatus> {
        let is_ours = match self.origin {
            Origin::Child(_) => true,
            Origin::Adopted(started) => {
                Stat::read(self.pid).is_some_and(|it| it.started == started)
            }
        };
        if let Some(group) = to_pid(self.pid).filter(|_| is_ours) {
            // An error means that nothing is left to kill.
            let _ = kill_process_group(group, Signal::KILL);
        }
        self.mark.kill_all();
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

fn all_pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn memory_of(pid: u32) -> u64 {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let kilobytes = |line: &str| match line.split_once(':')? {
        ("RssAnon" | "RssShmem" | "VmSwap", size) => size.split_whitespace().next()?.parse().ok(),
        _ => None::<u64>,
    };
    String::from_utf8_lossy(&status).lines().filter_map(kilobytes).sum::<u64>() << 10
}

#[derive(Debug, PartialEq)]
struct Stat {
    /// A zombie whose threads have all ended, so that its sockets are closed.
    is_dead: bool,
    group: u32,
    started: u64,
}

impl Stat {
    fn read(pid: u32) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(text: &[u8]) -> Option<Self> {
        // The name, in brackets, may hold spaces and brackets of its own.
        let text = String::from_utf8_lossy(text);
        let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
        Some(Self {
            is_dead: matches!(*fields.first()?, "Z" | "X") && matches!(*fields.get(17)?, "0" | "1"),
            group: fields.get(2)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
        })
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::{BufRead, BufReader, Read};

    use super::*;

    #[test]
    fn a_process_name_cannot_forge_the_fields_after_it() {
        let text = b"7 (a) Z 1 \xff) S 1 42 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 3 0 991 0 0";
        assert_eq!(Stat::parse(text), Some(Stat { is_dead: false, group: 42, started: 991 }));
    }

    #[test]
    fn only_a_marked_process_is_adopted_and_killing_it_ends_its_whole_family() {
        let dir = tempfile::tempdir().unwrap();
        let mark = Mark::new(NodeId(1), dir.path());
        let (reader, writer) = io::pipe().unwrap();
        // One child drops the mark, and the other leaves the group.
        let script = "env -i /bin/sh -c 'echo; exec sleep 600' & \
                      setsid sh -c 'echo; exec sleep 600' & wait";
        let mut shell = Command::new("sh");
        let child =
            Process::spawn(shell.args(["-c", script]).stdout(writer), mark.clone()).unwrap();
        drop(shell);
        let mut reader = BufReader::new(reader);
        assert_eq!(reader.by_ref().lines().take(2).count(), 2);

        assert!(Process::adopt(child.pid(), Mark::new(NodeId(2), dir.path())).is_none());
        assert!(Process::adopt(std::process::id(), mark.clone()).is_none());
        assert_eq!(Process::adopt(child.pid(), mark).unwrap().kill_blocking(), None);
        // The pipe ends once its last writer is dead.
        assert_eq!(reader.lines().count(), 0);
        assert!(child.has_exited() && !child.kill_blocking().unwrap().success());
    }
}
