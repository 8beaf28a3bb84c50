//! Codex's commands, as work on the board.
//!
//! Codex has one kind of command, and does not say when one goes to the background. So each is listed when it starts,
//! and is released when the model stops waiting for it. `output` mends the gaps in what Codex passes on.

mod commands;
pub mod output;
mod processes;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use output::{CommandOutput, Entry};
pub use processes::{CALL_MARK, THREAD_MARK};
use processes::{CodexSigns, Processes};
use tokio::sync::oneshot;

pub use self::commands::*;
use crate::agent::shared::leaders::Leaders;
use crate::agent::shared::marked::{self, StopFailure, Stopped};
use crate::board::{Control, WorkHandle, next_control};
use crate::process::Process;
use crate::source::Lister;
use crate::util::{Jobs, sleep_until};
use crate::work::{Change, Kind, Outcome, Role};

/// How long we wait for Codex to report the end of a command whose processes are gone.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
/// More commands than this are not followed. Codex itself keeps at most 64 for each thread.
const MAX_COMMANDS: usize = 4096;

pub struct CodexWork {
    lister: Lister,
    terminals: Terminals,
    leaders: Arc<Leaders>,
    pub signs: Arc<CodexSigns>,
    commands: HashMap<CommandId, Command>,
    /// The commands that have run, and for which the board had room.
    handles: HashMap<CommandId, WorkHandle>,
    jobs: Jobs<(CommandId, Finished)>,
    /// We are ending Codex.
    terminating: bool,
}

struct Command {
    start: CommandStart,
    processes: Processes,
    /// `None` while it waits for approval.
    output: Option<CommandOutput>,
    in_background: bool,
    /// Its exit code, once Codex has reported its end.
    reported: Option<Outcome>,
    /// Some of its processes have outlived that report and a stop, and a job waits for them.
    has_survivors: bool,
    state: State,
    /// Dropping these tells those who wait that the command is gone, or could not be stopped.
    waiters: Vec<oneshot::Sender<()>>,
}

enum State {
    Running,
    Stopping(Outcome),
    /// Its processes are gone, and Codex's report of its end is due. `ended_first` says that we did not end them.
    Stopped {
        outcome: Outcome,
        ended_first: bool,
        deadline: Instant,
    },
    /// Codex has reported its end, and a job is finishing up.
    Ending,
}

/// The result of a job that runs beside the connection's loop.
enum Finished {
    Released {
        process: Option<String>,
        leader: Option<Process>,
        first_output: Option<String>,
    },
    /// The answer says whether Codex still had the command running.
    Stopped(Result<Stopped<bool>, StopFailure>),
    Ended {
        model_knows: bool,
    },
}

impl CodexWork {
    pub fn new(terminals: Terminals, keeper: Process, lister: Lister) -> Self {
        let (commands, handles) = Default::default();
        let leaders = Arc::new(Leaders::new(keeper));
        let signs = Arc::new(CodexSigns::new(lister.clone()));
        Self {
            lister,
            terminals,
            leaders,
            signs,
            commands,
            handles,
            jobs: Jobs::default(),
            terminating: false,
        }
    }

    pub fn learn(&mut self, news: Vec<CommandNews>) {
        for news in news {
            match news {
                CommandNews::Of(id, event) => self.observe(&id, event),
                CommandNews::Released(thread) => self.release(&thread),
                CommandNews::Abandoned(thread) => {
                    self.foreground(&thread).iter().for_each(|id| self.stop(id, Outcome::Agent));
                }
            }
        }
    }

    fn observe(&mut self, id: &CommandId, event: CommandEvent) {
        match event {
            CommandEvent::Started(start) => {
                if start.in_subagent {
                    self.signs.note_subagent(&id.thread);
                }
                let is_running = start.process.is_some();
                if self.commands.len() < MAX_COMMANDS && !self.commands.contains_key(id) {
                    let processes = Processes::new(self.leaders.keeper, id, &start.command);
                    self.commands.insert(id.clone(), Command::new(start, processes));
                }
                if is_running {
                    self.list(id);
                }
            }
            CommandEvent::Approved => self.list(id),
            CommandEvent::Output(delta) => {
                self.list(id);
                self.change_output(id, |output| output.add(&delta));
            }
            CommandEvent::Ended { exit, output: whole } => {
                self.change_output(id, |output| output.complete(&whole));
                if !self.terminating {
                    self.on_ended(id, exit);
                }
            }
        }
    }

    fn release(&mut self, thread: &str) {
        for id in self.foreground(thread) {
            self.change_output(&id, CommandOutput::release);
            self.show_in_background(&id);
            let Some(command) = self.commands.get_mut(&id) else { continue };
            command.in_background = true;
            let (terminals, leaders, known) =
                (self.terminals.clone(), self.leaders.clone(), command.start.process.clone());
            let job = look_up(terminals, leaders, id.clone(), command.processes.clone(), known);
            self.spawn(id, job);
        }
    }

    /// Says when the commands that ended with the thread's turn are gone.
    pub fn abandoned_are_gone(&mut self, thread: &str) -> impl Future<Output = ()> + use<> {
        let mut gone = Vec::new();
        for (id, command) in &mut self.commands {
            if id.thread == thread && !command.in_background && !matches!(command.state, State::Running) {
                let (waiter, wait) = oneshot::channel();
                command.waiters.push(waiter);
                gone.push(wait);
            }
        }
        join_all(gone).map(drop)
    }

    pub fn has_foreground(&self, thread: &str) -> bool {
        self.foreground(thread).iter().any(|id| self.commands[id].output.is_some())
    }

    pub fn has_running(&self) -> bool {
        self.commands.values().any(|command| command.reported.is_none())
    }

    /// Waits for the next thing to do, and does it. It is safe to cancel.
    pub async fn step(&mut self) {
        let deadline = self.commands.values().filter_map(Command::deadline).min();
        tokio::select! {
            (id, control) = next_control(&mut self.handles) => {
                // None of this work says that it takes input.
                if let Control::Stop(outcome) = control {
                    self.stop(&id, outcome);
                }
            }
            (id, finished) = self.jobs.next() => self.on_finished(&id, finished),
            () = sleep_until(deadline) => self.on_deadline(),
        }
    }

    /// We are about to end Codex. The exit codes that it reports from now on are only the effect of that.
    pub fn on_terminate(&mut self) {
        self.terminating = true;
    }

    /// Codex is gone, and so is all that it started.
    pub fn finish(mut self, outcome: &Outcome) {
        for id in Vec::from_iter(self.commands.keys().cloned()) {
            let command = &self.commands[&id];
            let outcome = match &command.state {
                State::Stopping(outcome) | State::Stopped { outcome, .. } => outcome,
                State::Running | State::Ending => command.reported.as_ref().unwrap_or(outcome),
            };
            self.end(&id, outcome.clone());
        }
    }

    /// The command is running. It is put on the board unless it is there.
    fn list(&mut self, id: &CommandId) {
        let Some(Command { start, processes, output: output @ None, in_background, .. }) =
            self.commands.get_mut(id)
        else {
            return;
        };
        *output = Some(CommandOutput::new(Instant::now()));
        let subagent = start.in_subagent.then_some(id.thread.as_str());
        let mut work = self.lister.describe(Kind::Terminal, start.command.clone(), subagent);
        work.role = Role::Foreground;
        work.shell.clone_from(&start.shell);
        work.cwd = start.cwd.clone().unwrap_or(work.cwd);
        if let Some(handle) = self.lister.open(work) {
            handle.locate(processes.family.clone());
            self.handles.insert(id.clone(), handle);
        }
        if *in_background {
            self.show_in_background(id);
        }
    }

    fn show_in_background(&self, id: &CommandId) {
        if let (Some(command), Some(handle)) = (self.commands.get(id), self.handles.get(id)) {
            // Only the session's own model can be woken.
            let role = if command.start.in_subagent { Role::Background } else { Role::Delegated };
            self.lister.board.release_as(handle.id(), role);
        }
    }

    fn foreground(&self, thread: &str) -> Vec<CommandId> {
        let is_foreground = |(id, command): &(&CommandId, &Command)| {
            id.thread == thread && !command.in_background && matches!(command.state, State::Running)
        };
        self.commands.iter().filter(is_foreground).map(|(id, _)| id.clone()).collect()
    }

    fn change_output(&mut self, id: &CommandId, change: impl FnOnce(&mut CommandOutput)) {
        let Some(Command { output: Some(output), reported: None, .. }) = self.commands.get_mut(id) else {
            return;
        };
        change(output);
        let entries = output.take();
        if let Some(handle) = self.handles.get_mut(id) {
            write_entries(entries, handle);
        }
    }

    fn spawn(&mut self, id: CommandId, job: impl Future<Output = Finished> + Send + 'static) {
        self.jobs.spawn(async move { (id, job.await) });
    }

    fn stop(&mut self, id: &CommandId, outcome: Outcome) {
        let Some(command @ Command { state: State::Running, .. }) = self.commands.get_mut(id) else { return };
        command.state = State::Stopping(outcome);
        let (terminals, target, known) = (self.terminals.clone(), id.clone(), command.start.process.clone());
        let (processes, leaders) = (command.processes.clone(), self.leaders.clone());
        let terminate = async move {
            let process = if known.is_some() { known } else { terminals.find(&target).await? };
            match process {
                Some(process) => terminals.terminate(&target.thread, &process).await,
                None => Ok(false),
            }
        };
        self.spawn(id.clone(), async move {
            processes.find_leader(&leaders).await;
            Finished::Stopped(marked::stop(processes.family, terminate).await)
        });
    }

    fn on_ended(&mut self, id: &CommandId, exit: Option<i32>) {
        let Some(command @ Command { reported: None, .. }) = self.commands.get_mut(id) else { return };
        let outcome = outcome_of(exit);
        command.reported = Some(outcome.clone());
        match command.state {
            State::Running => self.wind_up(id, outcome),
            State::Stopped { .. } => self.end_stopped(id),
            State::Stopping(_) | State::Ending => {}
        }
    }

    /// Deals with an ending that we did not ask for.
    fn wind_up(&mut self, id: &CommandId, outcome: Outcome) {
        let Some(command) = self.commands.get_mut(id) else { return };
        let wakes_model = command.in_background && !command.start.in_subagent;
        let terminals = self.terminals.clone();
        match (outcome, command.start.process.clone()) {
            // Codex has killed it, and has missed any child that had detached.
            (Outcome::Agent, _) => {
                command.state = State::Ending;
                let family = command.processes.family.clone();
                self.spawn(id.clone(), async move {
                    if let Err(survivors) = marked::end_remaining(family.clone()).await {
                        tracing::warn!("Codex ended a command, but {survivors}");
                        family.gone().await;
                    }
                    Finished::Ended { model_knows: false }
                });
            }
            (_, Some(process)) if wakes_model => {
                command.state = State::Ending;
                let thread = id.thread.clone();
                self.spawn(id.clone(), async move {
                    Finished::Ended { model_knows: terminals.model_saw_ending(&thread, &process).await }
                });
            }
            (outcome, _) => return self.end(id, outcome),
        }
        if let Some(handle) = self.handles.get(id) {
            handle.mark_over();
        }
    }

    fn on_finished(&mut self, id: &CommandId, finished: Finished) {
        // Codex's own reviewer may have approved the command, and we are not told of that.
        if let Finished::Released { process: Some(_), .. } = finished {
            self.list(id);
        }
        let Some(command) = self.commands.get_mut(id) else { return };
        let handle = self.handles.get(id);
        match finished {
            // Its turn ended while it waited for approval.
            Finished::Released { .. } if command.output.is_none() => self.end(id, Outcome::Agent),
            Finished::Released { process, leader, first_output } => {
                command.start.process = process;
                if let (Some(handle), Some(leader)) = (handle, leader) {
                    handle.identify(leader);
                }
                self.change_output(id, |output| output.recover_start(first_output.as_deref()));
            }
            Finished::Stopped(result) => {
                let State::Stopping(outcome) = std::mem::replace(&mut command.state, State::Running) else {
                    return;
                };
                match result {
                    Ok(Stopped { answer, had_processes }) => {
                        let ended_first = answer == Some(false) || !had_processes;
                        let deadline = Instant::now() + REPORT_TIMEOUT;
                        command.state = State::Stopped { outcome, ended_first, deadline };
                        if command.reported.is_some() {
                            self.end_stopped(id);
                        }
                    }
                    Err(failure) => {
                        command.waiters.clear();
                        if let Some(handle) = handle {
                            handle.stop_failed(failure);
                        }
                        self.await_survivors(id);
                    }
                }
            }
            Finished::Ended { model_knows } => {
                if model_knows && let Some(handle) = handle {
                    handle.change(Change::Role(Role::Background));
                }
                let outcome = command.reported.clone().unwrap_or(Outcome::Lost);
                self.end(id, outcome);
            }
        }
    }

    /// After a failed stop, Codex's report of the end does not count until the processes are gone.
    fn await_survivors(&mut self, id: &CommandId) {
        let Some(Command { reported: Some(_), has_survivors: has_survivors @ false, processes, .. }) =
            self.commands.get_mut(id)
        else {
            return;
        };
        *has_survivors = true;
        let family = processes.family.clone();
        self.spawn(id.clone(), async move {
            family.gone().await;
            Finished::Ended { model_knows: false }
        });
    }

    fn on_deadline(&mut self) {
        let now = Instant::now();
        let is_due = |command: &Command| command.deadline().is_some_and(|deadline| deadline <= now);
        let due = self.commands.iter().filter(|(_, command)| is_due(command));
        for id in Vec::from_iter(due.map(|(id, _)| id.clone())) {
            match self.commands[&id].state {
                State::Stopped { .. } => self.end_stopped(&id),
                _ => self.change_output(&id, CommandOutput::stop_holding),
            }
        }
    }

    /// A command that turns out to have ended by itself keeps its own exit code.
    fn end_stopped(&mut self, id: &CommandId) {
        let Some(Command { state: State::Stopped { outcome, ended_first, .. }, reported, .. }) =
            self.commands.get(id)
        else {
            return;
        };
        let outcome = match reported {
            Some(exit @ Outcome::Exit(_)) if *ended_first => exit,
            _ => outcome,
        };
        self.end(id, outcome.clone());
    }

    fn end(&mut self, id: &CommandId, outcome: Outcome) {
        self.change_output(id, CommandOutput::close);
        if let Some(handle) = self.handles.remove(id) {
            handle.end(outcome);
        }
        self.commands.remove(id);
    }
}

pub fn write_entries(entries: Vec<Entry>, work: &mut WorkHandle) {
    for entry in entries {
        match entry {
            Entry::Output(text) => work.write(text.as_bytes()),
            Entry::Remark(remark) => work.log().remark(&remark),
        }
    }
}

impl Command {
    fn new(start: CommandStart, processes: Processes) -> Self {
        Self {
            start,
            processes,
            output: None,
            in_background: false,
            reported: None,
            has_survivors: false,
            state: State::Running,
            waiters: Vec::new(),
        }
    }

    fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Stopped { deadline, .. } => Some(deadline),
            _ => self.output.as_ref()?.deadline(),
        }
    }
}

/// Finds what Codex does not report of a command that has gone to the background.
async fn look_up(
    terminals: Terminals,
    leaders: Arc<Leaders>,
    id: CommandId,
    processes: Processes,
    known: Option<String>,
) -> Finished {
    let process = if known.is_some() { known } else { terminals.find(&id).await.unwrap_or_default() };
    let leader = processes.find_leader(&leaders).await;
    let first_output = match &process {
        Some(process) => terminals.first_output(&id.thread, process).await,
        None => None,
    };
    Finished::Released { process, leader, first_output }
}
