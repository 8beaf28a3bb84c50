//! Finds the shell that runs a task. No frame has its pid.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use tokio::sync::Mutex;

use crate::agent::claude::mark_of;
use crate::process::{Clue, Family, Process, Reach, find_session_leaders};

pub struct Shells {
    /// The agent's keeper.
    keeper: Process,
    /// The shells that belong to a task. Searches take turns, so that of two tasks with the same command the older
    /// gets the older shell.
    claimed: Mutex<HashSet<Process>>,
}

impl Shells {
    pub fn new(keeper: Process) -> Self {
        Self { keeper, claimed: Mutex::default() }
    }

    /// The shell and all that it started, wherever that has gone since.
    pub fn reach(&self, shell: Process) -> Reach {
        Reach::marked(self.keeper, &mark_of(shell), Some(shell))
    }

    /// Finds a task's shell, which no other task then gets.
    pub async fn claim(
        &self,
        command: &str,
        output: impl Future<Output = Option<PathBuf>>,
    ) -> Option<Process> {
        let mut claimed = self.claimed.lock().await;
        claimed.retain(|shell| shell.is_alive());
        let shell = self.search(command, output.await.as_deref(), &claimed).await?;
        claimed.insert(shell);
        Some(shell)
    }

    /// The task is over, so a shell of it that still runs was claimed by mistake.
    pub async fn release(&self, shell: Process) {
        self.claimed.lock().await.remove(&shell);
    }

    async fn search(
        &self,
        command: &str,
        output: Option<&Path>,
        claimed: &HashSet<Process>,
    ) -> Option<Process> {
        let unclaimed = async |clue| {
            let mut leaders = find_session_leaders(self.keeper, clue).await;
            leaders.retain(|leader| !claimed.contains(leader));
            leaders
        };
        let running_it =
            unclaimed(Clue::Argument(format!("eval '{}'", command.replace('\'', r#"'"'"'"#)))).await;
        // A command writes straight to its file, but a Monitor writes to the agent.
        let writing = match output {
            Some(file) => unclaimed(Clue::Stdout(file.to_owned())).await,
            None => Vec::new(),
        };
        let doing_both = writing.iter().find(|leader| running_it.contains(leader));
        if let Some(shell) = doing_both.or(running_it.first()).or(writing.first()) {
            return Some(*shell);
        }
        if !command.contains("exec") {
            return None;
        }
        // A shell that has replaced itself has lost its arguments, and is the only process with its own mark.
        for leader in unclaimed(Clue::Argument(String::new())).await {
            if Family::new(Reach::marked(self.keeper, &mark_of(leader), None)).scan().await.contains(&leader)
            {
                return Some(leader);
            }
        }
        None
    }
}
