//! The keeper of a command. It owns the command's input or terminal, timeout, log and exit status, so that all of
//! these survive a crash of the server.

mod tree;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use tree::{COMMAND_ROW, Change, Tree};

use super::link::{Connection, KeeperFiles, Link};
use super::protocol::{Launch, Leftover, Report, Request, Row, Spec, Status, VERSION};
use super::{Poll, Signals, command_for, inspect, mark, release_streams};
use crate::log::{LogDir, LogWriter};
use crate::opencode::ShellId;
use crate::process::streams::{Input, Output};
use crate::process::terminal::Host;
use crate::process::{
    Part, Process, SHUTDOWN_GRACE, STOP_GRACE, Stream, boot_id, outcome_of_signal, own_pid, sys,
};
use crate::util::now_millis;
use crate::work::{Ending, Outcome};

/// A longer grace period is cut to this, so that a deadline cannot overflow.
const MAX_GRACE: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn keep(signals: Signals) -> io::Result<ExitCode> {
    let mut server = Connection::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?))?;
    release_streams()?;
    let mut launch: Launch = server.receive()?;
    for warning in launch.attributes.make_attainable() {
        server.send(&Report::Warning(warning))?;
    }
    let home = &launch.spec.home;
    let files = match KeeperFiles::prepare(home) {
        Ok(files) => files,
        Err(error) => {
            server.send(&Report::Failed(format!("cannot write to {}: {error}", home.0.display())))?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    // A server that recovers from a crash looks for the socket. If our server has already died, that look may have
    // come too early, and nobody would ever list the command. If it dies from here on, the socket will be found.
    if server.is_closed() {
        std::fs::remove_dir_all(&home.0)?;
        return Ok(ExitCode::SUCCESS);
    }
    match spawn(&launch) {
        Ok(spawned) => Keeper::new(launch, Link::new(files, server), spawned).run(&signals),
        Err(error) => server.send(&Report::Failed(error.to_string()))?,
    }
    Ok(ExitCode::SUCCESS)
}

struct Spawned {
    keeper: Process,
    root: Process,
    input: Input,
    output: Output,
    /// What the command writes to.
    stream: Option<Stream>,
    terminal: Option<Host>,
}

fn spawn(Launch { spec, options, attributes }: &Launch) -> io::Result<Spawned> {
    let search_path = spec.environment.iter().find(|(name, _)| name == "PATH").map(|(_, path)| path.as_ref());
    let mut command = command_for(spec.program.as_ref(), search_path, &spec.cwd);
    command.args(&spec.arguments).current_dir(&spec.cwd).env_clear().envs(spec.environment.iter().cloned());
    attributes.give_to(&mut command);
    let (input, output, terminal) = match options.tty {
        Some(size) => {
            let terminal = Host::open(size, &spec.home.terminal_socket(), &mut command)
                .map_err(|error| io::Error::other(format!("cannot open a terminal: {error}")))?;
            let (input, output) = terminal.streams()?;
            (input, output, Some(terminal))
        }
        None => {
            sys::in_new_session(&mut command, None);
            (Input::pipe_to(&mut command, spec.takes_input)?, Output::pipe_from(&mut command)?, None)
        }
    };
    let keeper = inspect(own_pid())?;
    mark(&mut command, keeper);
    // On macOS, a pipe is identified by both its ends, so this comes before the command can close its own.
    let stream = terminal.as_ref().map_or_else(|| output.descriptor().and_then(Stream::of), Host::stream);
    let child =
        command.spawn().map_err(|error| io::Error::other(format!("cannot run {}: {error}", spec.program)))?;
    Ok(Spawned { keeper, root: inspect(child.id() as i32)?, input, output, stream, terminal })
}

struct Keeper {
    spec: Spec,
    link: Link,
    status: Status,
    tree: Tree,
    /// The log of each row that has not ended. Output goes to the first.
    logs: BTreeMap<usize, LogWriter>,
    input: Input,
    output: Output,
    terminal: Option<Host>,
    timeout_at: Option<Instant>,
}

impl Keeper {
    fn new(Launch { spec, options, .. }: Launch, link: Link, spawned: Spawned) -> Self {
        let Spawned { keeper, root, input, output, stream, terminal } = spawned;
        let timeout = spec.timeout_millis.map(Duration::from_millis);
        let mut this = Self {
            spec,
            link,
            status: Status { version: VERSION, boot: boot_id(), keeper, root, rows: Vec::new(), options },
            tree: Tree::new(root, keeper, stream),
            logs: BTreeMap::new(),
            input,
            output,
            terminal,
            timeout_at: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
        };
        this.add_row(this.spec.id.clone(), root.pid, Part::Whole, None);
        this.link.publish(&this.status);
        this
    }

    fn run(mut self, signals: &Signals) {
        while !self.logs.is_empty() {
            let mut poll = Poll::default();
            let output = poll.readable(self.output.descriptor());
            let input = poll.writable(self.input.blocked_descriptor());
            let server = poll.readable(self.link.server());
            let listener = poll.readable(Some(self.link.listener()));
            let forked = poll.readable(self.tree.fork_events());
            let terminal = self.terminal.as_ref().map(|terminal| terminal.register(&mut poll, &self.input));
            let ready = signals.wait(poll, self.deadline());

            if ready.has(forked) {
                self.tree.follow_forks();
            }
            if ready.has(output) {
                self.copy_output();
            }
            if ready.has(input) {
                // Nobody is waiting for this result. A later offer of input gets the error.
                let _ = self.input.flush();
            }
            if let (Some(terminal), Some(tokens)) = (&mut self.terminal, terminal) {
                let size = terminal.size();
                terminal.serve(&tokens, &ready, &mut self.input);
                if terminal.size() != size {
                    self.resize_logs();
                }
            }
            if ready.has(server) {
                for request in self.link.requests() {
                    self.handle(request);
                }
            }
            if ready.has(listener) {
                self.link.accept(&self.status);
            }
            if ready.signalled {
                self.tree.reap();
            }
            if let Some(signal) = signals.take_stop_signal() {
                self.stop_all(&outcome_of_signal(signal));
            }
            self.tick(Instant::now());
        }
        if let Some(terminal) = self.terminal {
            terminal.close(signals);
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let log = self.logs.values().next().and_then(LogWriter::deadline);
        let terminal = self.terminal.as_ref().and_then(|terminal| terminal.deadline(&self.input));
        [log, terminal, self.timeout_at, self.orphaned_at(), self.tree.scan_at()].into_iter().flatten().min()
    }

    /// When to give up waiting for a server. Kept work gives up only if no server could find it again.
    fn orphaned_at(&self) -> Option<Instant> {
        self.tree.rows_not_stopping().next()?;
        if self.status.options.keep {
            return self.link.file_check_at();
        }
        self.link.server_gone_since()?.checked_add(Duration::from_secs(self.spec.orphan_seconds))
    }

    /// Does what is due.
    fn tick(&mut self, now: Instant) {
        if let Some(log) = self.logs.values_mut().next() {
            log.tick(now);
        }
        if self.timeout_at.take_if(|at| *at <= now).is_some() {
            self.tree.reap();
            if self.tree.command_runs() {
                self.stop_unless_stopping(COMMAND_ROW, Outcome::Timeout);
            }
        }
        if self.orphaned_at().is_some_and(|at| at <= now)
            && (!self.status.options.keep || self.link.files_are_deleted(now))
        {
            self.stop_all(&Outcome::Shutdown);
        }
        if self.tree.scan_at().is_some_and(|at| at <= now) {
            let changes = self.tree.scan(now);
            self.record(changes);
        }
    }

    /// Moves what the command has printed to its terminal and its log, and returns its length.
    fn copy_output(&mut self) -> usize {
        let bytes = self.output.read();
        if let Some(terminal) = &mut self.terminal {
            terminal.show(bytes, &mut self.input);
        }
        if let Some(log) = self.logs.values_mut().next() {
            log.write(bytes, Instant::now());
        }
        bytes.len()
    }

    fn handle(&mut self, request: Request) {
        match request {
            Request::Stop { id, outcome } => self.stop_by_id(&id, outcome, None),
            Request::StopWithGrace { id, outcome, grace_millis } => {
                self.stop_by_id(&id, outcome, Some(grace_millis));
            }
            Request::Input { text, close } => {
                let answer = match &self.terminal {
                    Some(terminal) => terminal.type_text(&text, close, &mut self.input),
                    None => self.input.offer(text.as_bytes(), close),
                };
                self.link.send(&Report::Input(answer.map_err(|error| error.to_string())));
            }
        }
    }

    fn stop_by_id(&mut self, id: &ShellId, outcome: Outcome, grace_millis: Option<u64>) {
        if outcome == Outcome::Shutdown && self.status.options.keep {
            return;
        }
        if let Some(row) = self.status.rows.iter().position(|row| row.id == *id) {
            let grace = self.grace(&outcome, grace_millis);
            self.tree.stop(row, outcome, grace);
        }
    }

    fn stop_all(&mut self, outcome: &Outcome) {
        for row in 0..self.status.rows.len() {
            self.stop_unless_stopping(row, outcome.clone());
        }
    }

    /// A stop that is under way keeps its own grace period.
    fn stop_unless_stopping(&mut self, row: usize, outcome: Outcome) {
        if self.tree.rows_not_stopping().any(|other| other == row) {
            let grace = self.grace(&outcome, None);
            self.tree.stop(row, outcome, grace);
        }
    }

    fn grace(&self, outcome: &Outcome, requested_millis: Option<u64>) -> Duration {
        match requested_millis.or(self.status.options.grace_millis) {
            Some(millis) => Duration::from_millis(millis).min(MAX_GRACE),
            None if *outcome == Outcome::Shutdown => SHUTDOWN_GRACE,
            None => STOP_GRACE,
        }
    }

    fn record(&mut self, changes: Vec<Change>) {
        if changes.is_empty() {
            return;
        }
        self.drain_output();
        for change in changes {
            match change {
                Change::Ended { row, outcome, at, needed_kill } => {
                    let discarded = self.logs.remove(&row).map_or(0, |mut log| log.finish());
                    if let (COMMAND_ROW, Some(terminal)) = (row, &mut self.terminal) {
                        terminal.announce_end(&outcome);
                    }
                    self.status.rows[row].ending = Some(Ending { at, outcome, discarded });
                    self.status.rows[row].needed_kill = needed_kill;
                }
                Change::Leftover { pid, part, leftover } => {
                    self.add_row(ShellId::mint(), pid, part, Some(leftover))
                }
                Change::Whole { row } => self.status.rows[row].part = Part::Whole,
            }
        }
        self.link.publish(&self.status);
    }

    /// Reads what ended processes have left unread. It stops at a limit, because a leftover may go on printing.
    fn drain_output(&mut self) {
        let mut drained = 0;
        while drained <= Output::MAX_LEFT_BYTES {
            match self.copy_output() {
                0 => return,
                length => drained += length,
            }
        }
    }

    fn add_row(&mut self, id: ShellId, pid: i32, part: Part, leftover: Option<Leftover>) {
        let log = LogWriter::create(LogDir::new(self.spec.logs.join(&*id)), self.spec.log_bytes);
        self.logs.insert(self.status.rows.len(), log);
        let row = Row { id, pid, started_at: now_millis(), part, leftover, ending: None, needed_kill: false };
        self.status.rows.push(row);
        self.resize_logs();
    }

    /// Has the logs wrap and scroll where the terminal does.
    fn resize_logs(&mut self) {
        let Some(size) = self.terminal.as_ref().map(Host::size) else { return };
        for log in self.logs.values_mut() {
            log.resize(size.rows, size.columns);
        }
    }
}
