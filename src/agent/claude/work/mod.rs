//! The background work of one Claude Code process: its commands and Monitors, and those of its subagents.
//!
//! The agent calls each a task. `ClaudeWork` lists it and passes on what the agent says of it, and a
//! `Follower` serves it from then on: `output` reads its file, `shells` finds its processes, and `ending` reads how
//! it ended. A command in the foreground becomes a task only after about 3 s.

mod ending;
mod follower;
mod leftovers;
pub mod output;
mod shells;

use std::collections::HashMap;
use std::sync::Arc;

use ending::Ending;
use follower::{Follower, Reports};
use futures_util::future::try_join_all;
use indexmap::IndexMap;
use leftovers::ClaudeSigns;
use output::{OutputFile, TaskFolders};
use serde::Deserialize;
use tokio::sync::watch;
use tracing::Instrument;

use crate::agent::Error;
use crate::agent::claude::Agent;
use crate::agent::claude::wire::{
    Assistant, Block, ClaudeFrame, System, TaskEnded, TaskStarted, TaskStatus, TaskType, User,
};
use crate::agent::shared::leaders::Leaders;
use crate::agent::shared::marked;
use crate::agent::shared::task_id::TaskId;
use crate::json::lenient;
use crate::opencode::ShellId;
use crate::process::Family;
use crate::source::Lister;
use crate::util::{Jobs, Millis, now_millis};
use crate::work::{Kind, Matching, Outcome, Role, Specifics, Work};

/// How many tool calls and subagents are remembered. Past that, the oldest are forgotten.
const MAX_REMEMBERED: usize = 4096;

pub struct ClaudeWork {
    agent: Arc<Agent>,
    lister: Lister,
    folders: TaskFolders,
    leaders: Arc<Leaders>,
    pub signs: Arc<ClaudeSigns>,
    /// The calls of `Bash` and `Monitor` that have no result yet, by id. No event of a task has its command.
    calls: IndexMap<String, Call>,
    subagents: IndexMap<TaskId, Subagent>,
    tasks: HashMap<TaskId, Task>,
    followers: Jobs<()>,
    terminating: bool,
}

#[derive(Deserialize)]
struct Call {
    #[serde(skip)]
    is_monitor: bool,
    #[serde(skip)]
    subagent: Option<String>,
    #[serde(skip)]
    has_task: bool,
    command: String,
    #[serde(default, deserialize_with = "lenient")]
    run_in_background: Option<bool>,
    #[serde(default, deserialize_with = "lenient")]
    description: Option<String>,
    /// A Monitor's time limit.
    #[serde(default, deserialize_with = "lenient")]
    timeout_ms: Option<Millis>,
}

struct Subagent {
    parent: Option<TaskId>,
    /// Its parent's turn waits for it, and so a stop of the parent stops it too.
    in_foreground: bool,
}

struct Task {
    work: ShellId,
    call: Option<String>,
    /// The call that waits for it, while it is in the foreground.
    waiting_call: Option<String>,
    deadline: Option<Millis>,
    reports: watch::Sender<Reports>,
}

impl ClaudeWork {
    pub fn new(agent: Arc<Agent>, lister: Lister) -> Self {
        Self {
            leaders: Arc::new(Leaders::new(agent.keeper())),
            signs: Arc::new(ClaudeSigns::new(lister.clone())),
            folders: TaskFolders::new(&agent.variables.temporary_folders()),
            agent,
            lister,
            calls: IndexMap::new(),
            subagents: IndexMap::new(),
            tasks: HashMap::new(),
            followers: Jobs::default(),
            terminating: false,
        }
    }

    pub fn observe(&mut self, frame: &ClaudeFrame) {
        match frame {
            _ if self.terminating => {}
            ClaudeFrame::Assistant(frame) => self.remember_calls(frame),
            ClaudeFrame::User(frame) => self.on_results(frame),
            ClaudeFrame::System(System::Init { session_id, .. }) => self.folders.add_session(session_id),
            ClaudeFrame::System(System::TaskStarted(task)) => match task.task_type {
                TaskType::Shell => self.start(task),
                TaskType::Subagent => {
                    let (parent, in_foreground) =
                        (task.parent_task_id.clone(), task.is_backgrounded == Some(false));
                    self.subagents.insert(task.task_id.clone(), Subagent { parent, in_foreground });
                    self.subagents.drain(..self.subagents.len().saturating_sub(MAX_REMEMBERED));
                }
                TaskType::Other => {}
            },
            ClaudeFrame::System(System::TaskUpdated { task_id, patch })
                if patch.is_backgrounded == Some(true) =>
            {
                if let Some(subagent) = self.subagents.get_mut(task_id) {
                    subagent.in_foreground = false;
                }
                if let Some(task) = self.tasks.get_mut(task_id)
                    && task.waiting_call.take().is_some()
                {
                    self.lister.board.release_as(&task.work, Role::Background);
                }
            }
            ClaudeFrame::System(System::TaskNotification(notice)) => self.on_notice(notice),
            _ => {}
        }
    }

    /// Runs `ask`, which has the agent stop this subagent or else its own turn. The agent then signals the commands
    /// that were waited for, but misses what they have detached. For those that are not yet tasks, this ends the rest.
    pub fn stop_with<A: Future<Output = Result<(), Error>>>(
        &self,
        subagent: Option<&str>,
        ask: A,
    ) -> impl Future<Output = Result<(), Error>> + use<A> {
        let is_new =
            |call: &&Call| !call.has_task && !call.is_monitor && call.run_in_background != Some(true);
        let calls = self.calls.values().filter(is_new).filter(|call| self.waits_for(subagent, call));
        let commands: Vec<_> = calls.map(|call| call.command.clone()).collect();
        let (leaders, stops) = (self.leaders.clone(), self.signs.stops.clone());
        async move {
            let mut families = Vec::new();
            for command in commands {
                if let Some(family) = shells::claim(&leaders, &command, async { None }).await {
                    // A child that has cleared its environment can be found only while its parent lives.
                    family.scan().await;
                    families.push(family);
                }
            }
            // A command may become a task before the agent acts, and its shell must then be free to claim.
            for shell in families.iter().filter_map(Family::leader) {
                leaders.release(shell).await;
            }
            let _stopping = (!families.is_empty()).then(|| stops.token());
            ask.await?;
            let ended = try_join_all(families.into_iter().map(marked::end_remaining)).await;
            ended
                .map(drop)
                .map_err(|survivors| Error::Refused(format!("a command was not stopped: {survivors}")))
        }
    }

    /// Whether this subagent, or else the agent's own turn, waits for the call.
    fn waits_for(&self, subagent: Option<&str>, call: &Call) -> bool {
        let waiting = std::iter::successors(Some(call.subagent.as_deref()), |caller| {
            let caller = self.subagents.get((*caller)?).filter(|caller| caller.in_foreground)?;
            Some(caller.parent.as_deref())
        });
        waiting.take(MAX_REMEMBERED).any(|caller| caller == subagent)
    }

    /// We are about to end the agent. What it says of its work from now on is only the effect of that.
    pub fn on_terminate(&mut self) {
        self.terminating = true;
    }

    /// The agent is gone, and so is all that it started.
    pub async fn finish(self, outcome: Outcome) {
        for task in self.tasks.values() {
            task.reports.send_modify(|reports| reports.agent_gone = Some(outcome.clone()));
        }
        self.followers.finish().await;
    }

    fn remember_calls(&mut self, frame: &Assistant) {
        for block in &frame.message.content.0 {
            if let Block::ToolUse { id, name, input } = block
                && matches!(name.as_str(), "Bash" | "Monitor")
                && let Ok(call) = Call::deserialize(input)
            {
                let subagent = frame.agent_id.clone();
                self.signs.note_start(id, &call.command, subagent.clone());
                self.calls.insert(id.clone(), Call { is_monitor: name == "Monitor", subagent, ..call });
                self.calls.drain(..self.calls.len().saturating_sub(MAX_REMEMBERED));
            }
        }
    }

    /// A command that ends in the foreground has its exit code only in its call's result.
    fn on_results(&mut self, frame: &User) {
        for block in &frame.message.content.0 {
            let Block::ToolResult { tool_use_id, content, is_error } = block else { continue };
            if self.calls.shift_remove(tool_use_id).is_some_and(|call| !call.has_task) {
                self.signs.note_end(tool_use_id);
            }
            let waiting = self.tasks.values().find(|task| task.waiting_call.as_ref() == Some(tool_use_id));
            if let Some(task) = waiting {
                task.report(Ending::of_result(&content.text(), *is_error, &frame.tool_use_result));
            }
        }
    }

    fn on_notice(&mut self, notice: &TaskEnded) {
        let Some(task) = self.tasks.get(&notice.task_id) else { return };
        if let Some(call) = &task.call {
            self.signs.note_end(call);
        }
        if task.waiting_call.is_none() {
            task.report(Ending::of_notice(notice, task.deadline, now_millis()));
        } else if notice.status == TaskStatus::Stopped {
            task.report(Ending { outcome: Outcome::Agent, has_trailer: false });
        }
    }

    fn start(&mut self, started: &TaskStarted) {
        self.followers.reap();
        self.tasks.retain(|_, task| !task.reports.is_closed());
        if self.tasks.contains_key(&started.task_id) {
            return;
        }
        if let Some(call) = started.tool_use_id.as_ref().and_then(|id| self.calls.get_mut(id)) {
            call.has_task = true;
        }
        let work = self.describe(started);
        let waiting_call = if work.role == Role::Foreground { started.tool_use_id.clone() } else { None };
        let (reports, receiver) = watch::channel(Reports::default());
        let task = Task {
            work: work.id.clone(),
            call: started.tool_use_id.clone(),
            waiting_call,
            deadline: work.details.deadline_at,
            reports,
        };
        let command = work.command.clone();
        let Some(handle) = self.lister.open(work) else { return };
        let span = handle.span();
        let follower = Follower {
            task_id: started.task_id.clone(),
            command,
            agent: self.agent.clone(),
            leaders: self.leaders.clone(),
            output: OutputFile::new(self.folders.clone(), &started.task_id, self.lister.board.log_bytes()),
            work: handle,
            reports: receiver,
            family: None,
        };
        self.followers.spawn(follower.run().instrument(span));
        self.tasks.insert(started.task_id.clone(), task);
    }

    fn describe(&self, started: &TaskStarted) -> Work {
        let subagent = started.parent_task_id.as_deref().filter(|id| self.subagents.contains_key(*id));
        let mut work = self.lister.describe(Kind::Terminal, started.description.clone(), subagent);
        if started.is_backgrounded == Some(false) && started.tool_use_id.is_some() {
            work.role = Role::Foreground;
        }
        if let Some(call) = started.tool_use_id.as_ref().and_then(|id| self.calls.get(id)) {
            work.command = call.command.clone();
            work.details.description = call.description.clone();
            if call.is_monitor {
                work.details.specifics = Specifics::Monitor(Matching::default());
                work.details.deadline_at =
                    call.timeout_ms.map(|timeout| work.started_at.saturating_add(timeout));
            }
        }
        work
    }
}

impl Task {
    /// The first report counts.
    fn report(&self, ending: Ending) {
        self.reports.send_modify(|reports| {
            reports.ending.get_or_insert(ending);
        });
    }
}
