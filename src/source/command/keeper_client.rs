//! The server's side of one keeper: it passes controls down, and mirrors the keeper's status onto the board.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::oneshot;

use super::monitor::{self, Monitor};
use super::{Commands, end_remains};
use crate::board::{Control, InputError, TypedInput, WorkEvent, WorkHandle, WorkObserver, next_control};
use crate::json;
use crate::lines::{Line, Lines};
use crate::opencode::ShellId;
use crate::process::keeper::protocol::{
    Home, Leftover, MAX_LINE_BYTES, MAX_UNREAD_INPUT, Report, Request, Row, Status,
};
use crate::process::reachable_socket;
use crate::util::{now_millis, sleep_until};
use crate::work::{Details, Ending, Kind, Outcome, Role, Work};

const MATCH_INTERVAL: Duration = Duration::from_millis(200);

pub struct Wire {
    reports: Lines<OwnedReadHalf>,
    requests: OwnedWriteHalf,
}

impl Wire {
    pub fn new(stream: std::os::unix::net::UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let (reports, requests) = UnixStream::from_std(stream)?.into_split();
        Ok(Self { reports: Lines::new(reports, MAX_LINE_BYTES), requests })
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.requests.write_all(json::line(message).as_bytes()).await
    }

    /// A report of a later version is skipped. It is safe to cancel.
    pub async fn receive(&mut self) -> Option<Report> {
        loop {
            if let Line::Whole(line) = self.reports.next().await?
                && let Ok(report) = json::decode(&line)
            {
                return Some(report);
            }
        }
    }
}

pub struct KeeperClient {
    commands: Commands,
    /// The command, from which its leftovers take their session and their place.
    command: Work,
    home: Home,
    observer: Option<Arc<dyn WorkObserver>>,
    running: HashMap<ShellId, WorkHandle>,
    /// The rows that are on the board, or were.
    listed: HashSet<ShellId>,
    monitor: Option<Monitor>,
    status: Option<Status>,
}

impl KeeperClient {
    /// A monitor's log is matched from `unmatched_from` on.
    pub fn new(
        commands: Commands,
        command: Work,
        home: Home,
        observer: Option<Arc<dyn WorkObserver>>,
        running: HashMap<ShellId, WorkHandle>,
        unmatched_from: u64,
    ) -> Self {
        let filter = monitor::filter(&command).ok().flatten();
        let monitor =
            filter.map(|filter| Monitor::new(filter, commands.board.log(&command.id), unmatched_from));
        Self {
            commands,
            listed: HashSet::from([command.id.clone()]),
            command,
            home,
            observer,
            running,
            monitor,
            status: None,
        }
    }

    /// Runs until all that the keeper held has ended. Without `launched`, it finds the keeper by its socket.
    pub async fn run(mut self, launched: Option<(Wire, Status)>) {
        if let Some((wire, status)) = launched {
            self.mirror(status).await;
            self.serve(wire).await;
        }
        while !self.is_finished()
            && let Ok(stream) =
                reachable_socket(&self.home.socket(), |path| std::os::unix::net::UnixStream::connect(path))
            && let Ok(wire) = Wire::new(stream)
        {
            self.serve(wire).await;
        }
        if !self.is_finished()
            && let Ok(status) = self.home.read_status()
        {
            self.mirror(status).await;
        }
        if !self.is_finished() {
            self.recover_dead_keeper().await;
        }
        // Until the database has the endings, the status file is their only record.
        if self.commands.store.flush().await {
            let _ = std::fs::remove_dir_all(&self.home.0);
        }
    }

    fn is_finished(&self) -> bool {
        self.status.as_ref().is_some_and(Status::is_finished)
    }

    /// Returns when the keeper has finished or hung up.
    async fn serve(&mut self, mut wire: Wire) {
        let mut typists: VecDeque<oneshot::Sender<_>> = VecDeque::new();
        let mut match_at = Instant::now();
        while !self.is_finished() {
            tokio::select! {
                report = wire.receive() => match report {
                    Some(Report::Status(status)) => self.mirror(status).await,
                    Some(Report::Input(answer)) => {
                        if let Some(typist) = typists.pop_front() {
                            let _ = typist.send(answer.map_err(InputError::Refused));
                        }
                    }
                    Some(Report::Failed(_)) | None => return,
                },
                (id, control) = next_control(&mut self.running) => {
                    let request = match control {
                        Control::Stop(outcome) => Request::Stop { id, outcome },
                        Control::Input(TypedInput { text, reply, .. }) if text.len() > MAX_UNREAD_INPUT => {
                            let _ = reply.send(Err(InputError::TooLarge(MAX_UNREAD_INPUT)));
                            continue;
                        }
                        Control::Input(TypedInput { text, close, reply }) => {
                            typists.push_back(reply);
                            Request::Input { text, close }
                        }
                    };
                    // If this fails the keeper has hung up, which the next read shows.
                    let _ = wire.send(&request).await;
                }
                () = sleep_until(self.monitor.as_ref().map(|_| match_at)) => {
                    self.pass_on_matches(false);
                    match_at = Instant::now() + MATCH_INTERVAL;
                }
            }
        }
    }

    async fn mirror(&mut self, status: Status) {
        let board = self.commands.board.clone();
        // Leftovers are listed before their command ends, so that nobody sees a moment with nothing running.
        for row in &status.rows {
            if let Some(leftover) = &row.leftover
                && self.listed.insert(row.id.clone())
                && matches!(board.find(&row.id).await, Ok(None))
            {
                let observer = self.observer.clone().filter(|_| !leftover.daemon);
                self.running
                    .insert(row.id.clone(), board.open_admitted(self.leftover(row, leftover), observer));
            }
        }
        for row in &status.rows {
            match &row.ending {
                Some(ending) => self.end(&row.id, ending.clone()),
                None => {
                    if let Some(work) = self.running.get(&row.id) {
                        work.locate(status.reach(row));
                    }
                }
            }
        }
        self.status = Some(status);
    }

    fn leftover(&self, row: &Row, leftover: &Leftover) -> Work {
        Work {
            id: row.id.clone(),
            kind: Kind::Command,
            command: leftover.command.clone(),
            session: self.command.session.clone().filter(|_| !leftover.daemon),
            metadata: self.command.metadata.without("sessionID"),
            started_at: row.started_at,
            pid: Some(row.pid),
            role: Role::Background,
            details: Details {
                description: Some(format!("left running by {}", self.command.id)),
                ..Details::default()
            },
            ..self.command.clone()
        }
    }

    fn end(&mut self, id: &ShellId, ending: Ending) {
        if *id == self.command.id {
            // A stop wakes nobody, so neither do the last lines of stopped work.
            if matches!(ending.outcome, Outcome::Exit(_) | Outcome::Signal(_) | Outcome::Timeout) {
                self.pass_on_matches(true);
            }
            self.monitor = None;
        }
        if let Some(work) = self.running.remove(id) {
            work.end_with(ending);
        }
    }

    fn pass_on_matches(&mut self, ended: bool) {
        if let Some(matches) =
            self.monitor.as_mut().map(|monitor| monitor.read(ended)).filter(|found| found.count > 0)
            && let Some(work) = self.running.get(&self.command.id)
        {
            work.change(|work| *work.details.match_count.get_or_insert(0) += matches.count);
            work.notify(WorkEvent::Matched(matches.text));
        }
    }

    /// The keeper was killed. Ends what can be identified of its tree; how the work ended was not seen.
    async fn recover_dead_keeper(&mut self) {
        if let Some(id) = self.command.keeper() {
            end_remains(id, self.status.as_ref()).await;
        }
        for work in self.commands.board.running(|work| work.origin == self.command.origin) {
            self.end(&work.id, Ending { at: now_millis(), outcome: Outcome::Lost, discarded: 0 });
        }
    }
}
