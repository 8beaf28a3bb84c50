//! Finds the shell that runs a task. No frame has its pid.

use std::collections::HashSet;

use tokio::sync::Mutex;

use crate::agent::claude::SHELL_MARK;
use crate::process::{Accuracy, Evidence, Family, Keeper, Part, Process, STDOUT, Stream, Table};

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

    /// Finds a task's shell, which no other task then gets. The family has all that the shell starts, wherever that
    /// goes. `output` is the task's file, which the caller keeps open.
    pub async fn claim(&self, command: &str, output: impl Future<Output = Option<Stream>>) -> Option<Family> {
        let mut claimed = self.claimed.lock().await;
        claimed.retain(|shell| shell.is_alive());
        let (command, output, taken) = (command.to_owned(), output.await, claimed.clone());
        let search = move |members: HashSet<Process>, table: &Table| {
            let mut leaders = Vec::from_iter(&members - &taken);
            leaders.retain(|process| table.leads_session(*process));
            leaders.sort_unstable();
            pick(&leaders, &command, output, table)
        };
        let agent = Family::new(Evidence::kept(self.keeper, None, Part::Whole));
        let shell = agent.look(Accuracy::Exact, search).await?;
        claimed.insert(shell);
        let (leader, keeper) = (Some(shell), Keeper::Shared(self.keeper));
        Some(Family::new(Evidence { leader, keeper, pid_mark: Some(SHELL_MARK), output, marks: Vec::new() }))
    }

    /// The task is over, so a shell of it that still runs was claimed by mistake.
    pub async fn release(&self, shell: Process) {
        self.claimed.lock().await.remove(&shell);
    }
}

/// `leaders` are the oldest first.
fn pick(leaders: &[Process], command: &str, output: Option<Stream>, table: &Table) -> Option<Process> {
    let script = format!("eval '{}'", command.replace('\'', r#"'"'"'"#));
    let runs_it = |leader| table.arguments(leader).iter().any(|argument| argument.contains(&script));
    // A command writes straight to its file, but a Monitor writes to the agent.
    let writes = |leader| output.is_some() && table.stream(leader, STDOUT) == output;
    // A shell that has replaced itself has lost its arguments, and is the only process with its own mark.
    let replaced_itself = |leader: Process| {
        command.contains("exec")
            && table.marks(leader, &[SHELL_MARK]).get(SHELL_MARK) == Some(&leader.pid.to_string())
    };
    let tests: [&dyn Fn(Process) -> bool; 4] =
        [&|leader| runs_it(leader) && writes(leader), &runs_it, &writes, &replaced_itself];
    tests.iter().find_map(|fits| leaders.iter().copied().find(|leader| fits(*leader)))
}
