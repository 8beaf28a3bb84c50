//! Finds the first process of an agent's command. Each leads a process session, but no agent gives its pid.

use std::collections::HashSet;

use tokio::sync::Mutex;

use crate::process::{Accuracy, Evidence, Family, Part, Process, Table};

pub struct Leaders {
    /// The agent's keeper.
    pub keeper: Process,
    /// The leaders that belong to a command. Searches take turns, so that of two commands with the same text the
    /// older gets the older leader.
    claimed: Mutex<HashSet<Process>>,
}

impl Leaders {
    pub fn new(keeper: Process) -> Self {
        Self { keeper, claimed: Mutex::default() }
    }

    /// Has `pick` choose among the leaders that no command has yet, which come oldest first. `pick` is awaited when
    /// it is this search's turn, and the function that it gives runs off the runtime thread.
    pub async fn claim<P>(&self, pick: impl Future<Output = P>) -> Option<Process>
    where
        P: FnOnce(&[Process], &Table) -> Option<Process> + Send + 'static,
    {
        let mut claimed = self.claimed.lock().await;
        claimed.retain(|leader| leader.is_alive());
        let (pick, taken) = (pick.await, claimed.clone());
        let search = move |members: HashSet<Process>, table: &Table| {
            let mut leaders = Vec::from_iter(&members - &taken);
            leaders.retain(|process| table.leads_session(*process));
            leaders.sort_unstable();
            pick(&leaders, table)
        };
        let agent = Family::new(Evidence::kept(self.keeper, None, Part::Whole));
        let leader = agent.look(Accuracy::Exact, search).await?;
        claimed.insert(leader);
        Some(leader)
    }

    /// The command is over, so a leader of it that still runs was claimed by mistake.
    pub async fn release(&self, leader: Process) {
        self.claimed.lock().await.remove(&leader);
    }
}
