//! The server's side of one keeper: it passes controls down, and mirrors the keeper's status onto the board.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::monitor::{Matches, Monitor};
use crate::board::{Board, Control, InputError, TypedInput, WorkHandle, WorkObserver, next_control};
use crate::opencode::ShellId;
use crate::process::keeper::protocol::{Home, Leftover, MAX_UNREAD_INPUT, Report, Request, Row, Status};
use crate::process::{SHUTDOWN_GRACE, STOP_GRACE, Survivors, boot_id, children};
use crate::store::Store;
use crate::util::{now_millis, sleep_until, spawn};
use crate::work::{Change, CommandOptions, Details, Ending, Kind, Origin, Outcome, Role, Work};

/// While work is being stopped, its keeper must answer a probe within this time, or the server ends the work itself.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// Input is refused while this much has not reached the keeper.
const MAX_UNSENT_BYTES: usize = 4 * MAX_UNREAD_INPUT;
/// How much input may wait for the keeper's answer.
const MAX_UNANSWERED_INPUTS: usize = 1024;
/// Every version of the keeper has these words in its refusal of input that does not fit.
const INPUT_FULL_WORDS: &str = "unread input";

/// What all keeper clients of a server share.
#[derive(Clone)]
pub struct Context {
    pub board: Board,
    pub store: Store,
    /// Once it is cancelled, every command is left running for another server.
    pub handing_over: CancellationToken,
}

pub struct KeeperClient {
    context: Context,
    /// The command, from which its leftovers take their session and their place.
    command: Work,
    keeper: ShellId,
    home: Home,
    observer: Option<Arc<dyn WorkObserver>>,
    running: HashMap<ShellId, WorkHandle>,
    /// The rows that are on the board, or were.
    listed: HashSet<ShellId>,
    /// The running work that the keeper was asked to stop, with the outcome of each stop.
    stopping: HashMap<ShellId, Outcome>,
    monitor: Option<Monitor>,
    /// The task that ends a monitor once its last output has been matched.
    monitor_ending: Option<JoinHandle<()>>,
    status: Option<Status>,
}

/// Why the client stopped talking to its keeper.
enum Parting {
    /// The keeper has finished or hung up.
    Disconnected,
    Stalled,
    /// The work runs on, for another server.
    Leaving,
}

/// Who waits for the keeper's answer to each `Request::Input`. A probe is empty input, with no one waiting.
type Unanswered = VecDeque<Option<oneshot::Sender<Result<(), InputError>>>>;

impl KeeperClient {
    pub fn new(
        context: Context,
        keeper: ShellId,
        command: Work,
        observer: Option<Arc<dyn WorkObserver>>,
        running: Vec<WorkHandle>,
    ) -> Self {
        let running: HashMap<_, _> = running.into_iter().map(|work| (work.id().clone(), work)).collect();
        Self {
            monitor: Monitor::of(&command, context.board.log(&command.id)),
            home: context.store.state.keeper(&keeper),
            listed: running.keys().cloned().collect(),
            context,
            command,
            keeper,
            observer,
            running,
            stopping: HashMap::new(),
            monitor_ending: None,
            status: None,
        }
    }

    /// Brings the board up to date with the keeper's status file, if it has one.
    pub async fn read_status_file(&mut self) {
        if let Ok(status) = self.home.read_status() {
            status.resume_keeper();
            self.mirror(status).await;
        }
    }

    /// Runs until all that the keeper held has ended. Without a connection, it finds the keeper by its socket.
    pub async fn run(mut self, mut connection: Option<Connection>) {
        while !self.is_finished() {
            let Some(connection) = connection.take().or_else(|| Connection::to(&self.home).ok()) else {
                self.recover_dead_keeper().await;
                break;
            };
            match self.serve(connection).await {
                Parting::Disconnected if self.is_finished() || !self.was_taken_over().await => {}
                Parting::Disconnected | Parting::Leaving => {
                    return self.running.into_values().for_each(WorkHandle::leave);
                }
                Parting::Stalled => {
                    self.end_stalled_keeper().await;
                    break;
                }
            }
        }
        if let Some(task) = self.monitor_ending.take() {
            let _ = task.await;
        }
        // Until the database has the endings, the status file is their only record.
        if self.context.store.database.flush().await {
            let _ = std::fs::remove_dir_all(&self.home.0);
        }
    }

    fn is_finished(&self) -> bool {
        self.status.as_ref().is_some_and(Status::is_finished)
    }

    /// A server that can see neither our lock file nor our process takes our work. If we connected again, the two
    /// would take the keeper from each other for ever.
    async fn was_taken_over(&self) -> bool {
        let store = &self.context.store;
        let Some(id) = self.running.keys().next() else { return false };
        matches!(store.work.get(id).await, Ok(Some((_, Some(owner)))) if owner != *store.server())
    }

    async fn serve(&mut self, mut connection: Connection) -> Parting {
        let mut unanswered = Unanswered::new();
        let mut probe_at = (!self.stopping.is_empty()).then(Instant::now);
        let mut probe_answered = true;
        let mut last_stop_at = Instant::now();
        // An earlier connection may have been lost with these on their way.
        for (id, outcome) in &self.stopping {
            connection.send(&self.stop_request(id, outcome.clone()));
        }
        while !self.is_finished() {
            tokio::select! {
                // A report that is waiting must be read before its deadline is judged.
                biased;
                report = connection.receive() => {
                    probe_answered = true;
                    match report {
                        Some(Report::Status(status)) => self.mirror(status).await,
                        Some(Report::Input(answer)) => {
                            if let Some(Some(reply)) = unanswered.pop_front() {
                                let _ = reply.send(answer.map_err(input_error));
                            }
                        }
                        Some(Report::Warning(_)) => {}
                        Some(Report::Failed(_)) | None => break,
                    }
                }
                () = self.context.handing_over.cancelled() => return Parting::Leaving,
                (id, control) = next_control(&mut self.running) => {
                    self.resume_keeper();
                    match control {
                        Control::Stop(outcome) => {
                            if let ControlFlow::Break(parting) = self.stop(id, outcome, &mut connection) {
                                return parting;
                            }
                            last_stop_at = Instant::now();
                            probe_at.get_or_insert(Instant::now() + SHUTDOWN_GRACE);
                        }
                        Control::Input(input) => pass_input(input, &mut connection, &mut unanswered),
                    }
                }
                () = sleep_until(probe_at) => {
                    if self.stopping.is_empty() {
                        probe_at = None;
                    } else if probe_answered {
                        if last_stop_at.elapsed() >= STOP_GRACE {
                            self.fail_hopeless_stops().await;
                        }
                        self.resume_keeper();
                        connection.send(&Request::Input { text: String::new(), close: false });
                        unanswered.push_back(None);
                        probe_answered = false;
                        probe_at = Some(Instant::now() + PROBE_TIMEOUT);
                    } else {
                        return Parting::Stalled;
                    }
                }
                matches = next_matches(&mut self.monitor) => {
                    if let Some(work) = self.running.get(&self.command.id) {
                        matches.report(work);
                    }
                }
            }
        }
        Parting::Disconnected
    }

    /// Fails each stop that has left only other users' processes. The keeper goes on waiting for those.
    async fn fail_hopeless_stops(&self) {
        for (id, work) in self.running.iter().filter(|(id, _)| self.stopping.contains_key(id)) {
            if let Some(family) = self.context.board.lists.family(id)
                && let Some(survivors) = Survivors::of_other_users(&family.scan().await)
            {
                work.stop_failed(survivors);
            }
        }
    }

    fn resume_keeper(&self) {
        if let Some(status) = &self.status {
            status.resume_keeper();
        }
    }

    fn stop(&mut self, id: ShellId, outcome: Outcome, connection: &mut Connection) -> ControlFlow<Parting> {
        if outcome == Outcome::Shutdown && self.command.options().keep {
            return ControlFlow::Break(Parting::Leaving);
        }
        connection.send(&self.stop_request(&id, outcome.clone()));
        self.stopping.entry(id).or_insert(outcome);
        ControlFlow::Continue(())
    }

    fn stop_request(&self, id: &ShellId, outcome: Outcome) -> Request {
        let id = id.clone();
        match self.context.board.known(&id).and_then(|work| work.options().grace_millis) {
            Some(grace_millis) => Request::StopWithGrace { id, outcome, grace_millis },
            None => Request::Stop { id, outcome },
        }
    }

    pub async fn mirror(&mut self, status: Status) {
        // Leftovers are listed before their command ends, so that nobody sees a moment with nothing running.
        for row in &status.rows {
            if let Some(leftover) = &row.leftover
                && self.listed.insert(row.id.clone())
                && matches!(self.context.store.work.get(&row.id).await, Ok(None))
            {
                let observer = if leftover.daemon { None } else { self.observer.clone() };
                let work = self.context.board.open_admitted(self.describe_leftover(row, leftover), observer);
                self.running.insert(row.id.clone(), work);
            }
        }
        for row in &status.rows {
            let Some(work) = self.running.get(&row.id) else { continue };
            // A crash during the launch leaves a record that has no pid.
            work.change(Change::Pid(Some(row.pid)));
            match &row.ending {
                Some(ending) => self.end(&row.id, ending.clone(), row.needed_kill),
                None => work.locate(status.family(row)),
            }
        }
        self.status = Some(status);
    }

    fn describe_leftover(&self, row: &Row, leftover: &Leftover) -> Work {
        let command = &self.command;
        let options = CommandOptions { tty: false, ..command.options().clone() };
        Work {
            id: row.id.clone(),
            origin: Origin::Command { keeper: self.keeper.clone(), options },
            command: leftover.command.clone(),
            session: if leftover.daemon { None } else { command.session.clone() },
            metadata: command.metadata.without("sessionID"),
            started_at: row.started_at,
            pid: Some(row.pid),
            role: Role::Background,
            details: Details {
                description: Some(format!("left running by {}", self.keeper)),
                ..Details::new(Kind::Command)
            },
            ..command.clone()
        }
    }

    fn end(&mut self, id: &ShellId, ending: Ending, needed_kill: bool) {
        let Some(work) = self.running.remove(id) else { return };
        self.stopping.remove(id);
        if needed_kill {
            work.change(Change::NeededKill);
        }
        let monitor = if *id == self.command.id { self.monitor.take() } else { None };
        // A stop wakes nobody, so neither do the last lines of stopped work.
        let ended_by_itself =
            matches!(ending.outcome, Outcome::Exit(_) | Outcome::Signal(_) | Outcome::Timeout);
        match monitor {
            Some(monitor) if ended_by_itself => {
                work.mark_over();
                self.monitor_ending = Some(spawn(async move {
                    monitor.finish().await.report(&work);
                    work.end_with(ending);
                }));
            }
            _ => work.end_with(ending),
        }
    }

    /// The keeper is gone. If it did not finish, this ends what can be identified of its tree.
    async fn recover_dead_keeper(&mut self) {
        self.read_status_file().await;
        if !self.is_finished() {
            end_remains(&self.keeper, self.status.as_ref()).await;
            self.stopping.clear();
            self.end_all(false);
        }
    }

    async fn end_stalled_keeper(&mut self) {
        tracing::warn!("its keeper does not answer, so the server ends the work itself");
        let mut needed_kill = false;
        match &self.status {
            Some(status) => {
                needed_kill = children::end_stalled_keeper(status, SHUTDOWN_GRACE).await.needed_kill
            }
            None => end_remains(&self.keeper, None).await,
        }
        self.end_all(needed_kill);
    }

    /// Ends the work that the keeper recorded no ending for: as stopped if it was being stopped, or else as lost.
    fn end_all(&mut self, needed_kill: bool) {
        for id in self.running.keys().cloned().collect::<Vec<_>>() {
            let outcome = self.stopping.get(&id).cloned().unwrap_or(Outcome::Lost);
            self.end(&id, Ending { at: now_millis(), outcome, discarded: 0 }, needed_kill);
        }
    }
}

fn pass_input(input: TypedInput, connection: &mut Connection, unanswered: &mut Unanswered) {
    let TypedInput { text, close, reply } = input;
    if text.len() > MAX_UNREAD_INPUT {
        let _ = reply.send(Err(InputError::TooLarge(MAX_UNREAD_INPUT)));
    } else if connection.unsent_bytes() > MAX_UNSENT_BYTES || unanswered.len() >= MAX_UNANSWERED_INPUTS {
        let _ = reply.send(Err(InputError::Stalled));
    } else {
        connection.send(&Request::Input { text, close });
        unanswered.push_back(Some(reply));
    }
}

fn input_error(reason: String) -> InputError {
    if reason.contains(INPUT_FULL_WORDS) { InputError::Full(reason) } else { InputError::Refused(reason) }
}

async fn next_matches(monitor: &mut Option<Monitor>) -> Matches {
    match monitor {
        Some(monitor) => monitor.next().await,
        None => std::future::pending().await,
    }
}

/// Ends whatever keeper `id` still held when it went. `status` is the last that it wrote.
pub async fn end_remains(id: &ShellId, status: Option<&Status>) {
    if status.is_none_or(|status| status.boot == boot_id() && !status.is_finished()) {
        children::end_command_remains(status.map(|status| status.root), id).await;
    }
}
