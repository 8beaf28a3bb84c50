//! Which processes belong to a piece of work.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Mark, Process, Table, Termination, off_thread};

/// Where to find the processes of a piece of work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reach {
    /// Where the search starts: the work's first process or, for marked work, its agent's keeper.
    pub root: Process,
    scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scope {
    /// The root, its group and its session.
    Led,
    /// A keeper holds this command alone, so everything beneath that keeper counts.
    Kept { keeper: Process, part: Part },
    /// What is beneath the root and has the mark, and all that `leader` leads.
    Marked { mark: Mark, leader: Option<Process> },
}

/// What a command leaves behind is split in two when only some of it has left the command's session.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Whole,
    Session,
    Detached,
}

impl Reach {
    pub fn of_root(root: Process) -> Self {
        Self { root, scope: Scope::Led }
    }

    pub(super) fn kept(root: Process, keeper: Process, part: Part) -> Self {
        Self { root, scope: Scope::Kept { keeper, part } }
    }

    /// The processes beneath an agent's `keeper` that have `mark` (`NAME=value`) in their environment, with their
    /// descendants. `leader` is the command's first process, if it is known: it may lack the mark.
    pub fn marked(keeper: Process, mark: &str, leader: Option<Process>) -> Self {
        Self { root: keeper, scope: Scope::Marked { mark: Mark::new(mark), leader } }
    }

    pub fn members(&self, table: &Table) -> HashSet<Process> {
        Family::new(*self).members(table)
    }

    /// The smallest table that has all the members.
    pub(super) fn table(&self) -> Table {
        match self.scope {
            Scope::Kept { keeper, .. } if keeper.is_alive() => Table::around(keeper.pid),
            Scope::Marked { .. } if self.root.is_alive() => Table::around(self.root.pid),
            _ => Table::everything(),
        }
    }

    /// The process whose standard input is the work's input.
    pub(super) fn leader(&self) -> Option<Process> {
        match self.scope {
            Scope::Led | Scope::Kept { .. } => Some(self.root),
            Scope::Marked { leader, .. } => leader,
        }
    }
}

/// The processes of a reach. One that was once seen in it stays a member, even after it has detached.
#[derive(Clone)]
pub struct Family {
    pub reach: Reach,
    seen: HashSet<Process>,
}

/// All the processes are gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ended {
    /// Some of them outlasted the grace period, and got SIGKILL.
    pub needed_kill: bool,
}

/// The pids that were still there at the deadline.
#[derive(Debug, thiserror::Error)]
#[error("these processes did not end: {0:?}")]
pub struct Survivors(pub Vec<i32>);

impl Family {
    pub fn new(reach: Reach) -> Self {
        Self { reach, seen: HashSet::new() }
    }

    pub fn members(&mut self, table: &Table) -> HashSet<Process> {
        match self.reach.scope {
            Scope::Kept { part, .. } => self.part(part, table),
            Scope::Led | Scope::Marked { .. } => self.part(Part::Whole, table),
        }
    }

    pub(super) fn part(&mut self, part: Part, table: &Table) -> HashSet<Process> {
        let led = self.reach.leader().map(|leader| table.led_by(leader)).unwrap_or_default();
        let others = match self.reach.scope {
            Scope::Led => HashSet::new(),
            Scope::Kept { keeper, .. } => table.beneath(keeper),
            Scope::Marked { mark, .. } => {
                let mut marked = table.beneath(self.reach.root);
                marked.retain(|process| table.has_mark(*process, mark));
                marked
            }
        };
        self.seen = table.with_descendants(led.iter().chain(&self.seen).copied().chain(others));
        match part {
            Part::Whole => self.seen.clone(),
            Part::Session => led,
            Part::Detached => &self.seen - &led,
        }
    }

    /// Lists the members, off the runtime thread.
    pub async fn scan(&mut self) -> HashSet<Process> {
        let mut family = self.clone();
        let (family, members) = off_thread(move || {
            let members = family.members(&family.reach.table());
            (family, members)
        })
        .await;
        *self = family;
        members
    }

    /// Sends the members SIGTERM, and SIGKILL after `grace`, off the runtime thread. It gives up after `timeout`,
    /// which includes the grace period.
    pub async fn end(&mut self, grace: Duration, timeout: Duration) -> Result<Ended, Survivors> {
        let started = Instant::now();
        let mut termination = Termination::new(grace);
        let mut was_empty = false;
        loop {
            let mut family = self.clone();
            let members;
            (*self, termination, members) = off_thread(move || {
                let table = family.reach.table();
                let members = family.members(&table);
                termination.step(&members, &table);
                (family, termination, members)
            })
            .await;
            if members.is_empty() {
                // One listing can miss a process whose parent is exiting, so it takes two in a row.
                if was_empty {
                    return Ok(Ended { needed_kill: termination.needed_kill() });
                }
            } else if started.elapsed() >= timeout {
                return Err(Survivors(members.iter().map(|process| process.pid).collect()));
            } else {
                tokio::time::sleep(Termination::INTERVAL).await;
            }
            was_empty = members.is_empty();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};

    use super::*;
    use crate::process::{Clue, Stat, find_session_leaders, sys};

    /// Rows of pid, start, parent and session.
    fn table(rows: &[(i32, u64, i32, i32)]) -> Table {
        let stat = |&(pid, start, parent, session): &(i32, u64, i32, i32)| Stat {
            process: Process { pid, start },
            parent,
            group: session,
            session,
            zombie: false,
        };
        Table::new(rows.iter().map(stat).collect())
    }

    fn pids(members: HashSet<Process>) -> Vec<i32> {
        let mut pids: Vec<_> = members.iter().map(|process| process.pid).collect();
        pids.sort_unstable();
        pids
    }

    #[test]
    fn a_descendant_that_was_seen_stays_a_member_after_it_detaches() {
        let mut family = Family::new(Reach::of_root(Process { pid: 10, start: 5 }));
        let before = table(&[(10, 5, 2, 10), (11, 6, 10, 11), (12, 6, 1, 10), (20, 6, 2, 20)]);
        assert_eq!(pids(family.members(&before)), [10, 11, 12]);
        let after = table(&[(11, 6, 1, 11), (13, 7, 11, 11), (20, 6, 2, 20)]);
        assert_eq!(pids(family.members(&after)), [11, 13]);
    }

    #[test]
    fn a_reused_pid_brings_nobody_in() {
        let reach = Reach::of_root(Process { pid: 10, start: 5 });
        assert!(reach.members(&table(&[(10, 9, 1, 10), (11, 9, 10, 10)])).is_empty());
    }

    /// Starts a shell that stands for an agent's keeper, and waits until `script` has printed `lines` lines.
    fn start_tree(script: &str, lines: usize) -> (std::process::Child, Process) {
        let mut command = Command::new("sh");
        command.arg0("tree").args(["-c", script]).stdout(Stdio::piped());
        sys::in_new_session(&mut command, None);
        let mut child = command.spawn().unwrap();
        let output = std::io::BufReader::new(child.stdout.take().unwrap());
        assert_eq!(std::io::BufRead::lines(output).take(lines).count(), lines);
        let process = Process::of(child.id() as i32).unwrap();
        (child, process)
    }

    async fn end_tree(mut child: std::process::Child, top: Process) {
        Family::new(Reach::of_root(top)).end(Duration::ZERO, Duration::from_secs(60)).await.unwrap();
        child.wait().unwrap();
    }

    #[tokio::test]
    async fn marked_processes_and_their_descendants_are_ended_and_no_others() {
        let script = r#"
            CALL=1 sh -c 'trap "" TERM; env -i sh -c "echo; exec sleep 60"; :' &
            CALL=12 sh -c 'echo; exec sleep 60' &
            wait"#;
        let (child, keeper) = start_tree(script, 2);
        let mut family = Family::new(Reach::marked(keeper, "CALL=1", None));
        let members = family.scan().await;
        assert_eq!(members.len(), 2);

        let ended = family.end(Duration::from_millis(50), Duration::from_secs(60)).await.unwrap();
        assert!(ended.needed_kill && !members.iter().any(|member| member.is_alive()));
        assert_eq!(Family::new(Reach::marked(keeper, "CALL=12", None)).scan().await.len(), 1);
        end_tree(child, keeper).await;
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn the_leader_of_a_command_is_found_by_its_output_file_or_its_arguments() {
        let output = tempfile::NamedTempFile::new().unwrap();
        // The subshell keeps the redirection from changing the leader's own standard output for a moment.
        let script = format!(
            "setsid sh -c 'sleep 61 & (echo >&3); wait' 3>&1 >{} & setsid sh -c 'echo; sleep 62; :' & wait",
            output.path().display()
        );
        let (child, keeper) = start_tree(&script, 2);
        let by_file = find_session_leaders(keeper, Clue::Stdout(output.path().into())).await;
        assert_eq!(by_file.len(), 1);
        assert_eq!(by_file, find_session_leaders(keeper, Clue::Argument("sleep 61".into())).await);
        end_tree(child, keeper).await;
    }
}
