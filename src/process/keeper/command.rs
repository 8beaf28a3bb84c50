//! The keeper of a command. It owns the command's input, timeout, log and exit status, so that all of these
//! survive a crash of the server.

mod streams;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use streams::{Input, Output};

use super::link::{Connection, KeeperFiles, Link};
use super::protocol::{Leftover, Report, Request, Row, Spec, Status, VERSION};
use super::{LOOK_INTERVAL, Signals, release_streams};
use crate::log::{LogDir, LogWriter};
use crate::opencode::ShellId;
use crate::process::{
    Family, Part, Process, Reach, Reaped, SHUTDOWN_GRACE, STOP_GRACE, Table, Termination, boot_id,
    outcome_of, own_pid, reap, sys,
};
use crate::util::{Millis, now_millis};
use crate::work::{Ending, Outcome};

/// How long an ended command's descendants get to finish before they are listed as leftovers.
const DRAIN_TIME: Duration = Duration::from_millis(500);
const MAX_LEFTOVER_COMMAND_BYTES: usize = 250;

pub fn keep(signals: Signals) -> io::Result<ExitCode> {
    let mut server = Connection::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?))?;
    release_streams()?;
    let spec: Spec = server.receive()?;
    let files = KeeperFiles::prepare(&spec.home)
        .map_err(|error| io::Error::other(format!("cannot write to {}: {error}", spec.home.0.display())));
    match files.and_then(|files| Ok((files, launch(&spec)?))) {
        Ok((files, launched)) => Keeper::new(spec, Link::new(files, server), launched).run(&signals),
        Err(error) => server.send(&Report::Failed(error.to_string()))?,
    }
    Ok(ExitCode::SUCCESS)
}

struct Launched {
    keeper: Process,
    root: Process,
    input: Input,
    output: Output,
}

fn launch(spec: &Spec) -> io::Result<Launched> {
    let mut command = Command::new(&spec.program);
    command.args(&spec.arguments).current_dir(&spec.cwd).env_clear().envs(spec.environment.iter().cloned());
    sys::in_new_session(&mut command, None);
    let (input, output) = (Input::of(&mut command, spec.takes_input)?, Output::of(&mut command)?);
    let identify = |pid| Process::of(pid).ok_or_else(|| io::Error::other("processes cannot be inspected"));
    let keeper = identify(own_pid())?;
    let child =
        command.spawn().map_err(|error| io::Error::other(format!("cannot run {}: {error}", spec.program)))?;
    Ok(Launched { keeper, root: identify(child.id() as i32)?, input, output })
}

struct Keeper {
    spec: Spec,
    link: Link,
    status: Status,
    /// The rows of `status` that have not ended. Output goes to the first.
    live: Vec<Live>,
    family: Family,
    input: Input,
    output: Output,
    timeout_at: Option<Instant>,
    /// How and when the command's own process ended, and until when its descendants may finish.
    root_end: Option<(Outcome, Millis, Instant)>,
    /// How the last child to be reaped ended.
    last_outcome: Outcome,
    childless: bool,
    /// When to list processes next.
    look_at: Option<Instant>,
}

struct Live {
    row: usize,
    log: LogWriter,
    stop: Option<(Outcome, Termination)>,
}

impl Keeper {
    fn new(spec: Spec, link: Link, Launched { keeper, root, input, output }: Launched) -> Self {
        let now = Instant::now();
        let mut this = Self {
            link,
            status: Status { version: VERSION, boot: boot_id(), keeper, root, rows: Vec::new() },
            live: Vec::new(),
            family: Family::new(Reach { root, keeper: Some(keeper), part: Part::Whole }),
            input,
            output,
            timeout_at: spec.timeout_millis.and_then(|millis| now.checked_add(Duration::from_millis(millis))),
            root_end: None,
            last_outcome: Outcome::Lost,
            childless: false,
            look_at: (!sys::HAS_SUBREAPER).then_some(now),
            spec,
        };
        this.add_row(this.spec.id.clone(), root.pid, Part::Whole, None);
        this.link.publish(&this.status);
        this
    }

    fn run(mut self, signals: &Signals) {
        while !self.live.is_empty() {
            let reading = |fd| (fd, PollFlags::IN);
            let watched = [
                self.output.pipe().map(reading),
                self.input.blocked_pipe().map(|fd| (fd, PollFlags::OUT)),
                self.link.server().map(reading),
                Some(reading(self.link.listener())),
            ];
            let deadlines = [self.live[0].log.deadline(), self.timeout_at, self.orphaned_at(), self.look_at];
            let (signalled, [output, input, request, adoption]) =
                signals.wait(watched, deadlines.into_iter().flatten().min());
            let now = Instant::now();
            if output {
                self.live[0].log.write(self.output.read(), now);
            }
            self.live[0].log.tick(now);
            if input {
                let _ = self.input.flush();
            }
            if request {
                self.link.requests().into_iter().for_each(|request| self.obey(request));
            }
            if adoption {
                self.link.accept(&self.status);
            }
            if signalled {
                self.reap(now);
            }
            if self.timeout_at.take_if(|at| *at <= now).is_some() {
                self.stop(0, Outcome::Timeout);
            }
            if signals.asked_to_stop() || self.orphaned_at().is_some_and(|at| at <= now) {
                (0..self.live.len()).for_each(|index| self.stop(index, Outcome::Shutdown));
            }
            if self.look_at.take_if(|at| *at <= now).is_some() {
                self.look(now);
            }
        }
    }

    /// When to give up waiting for a server.
    fn orphaned_at(&self) -> Option<Instant> {
        let alone_since =
            self.link.alone_since().filter(|_| self.live.iter().any(|live| live.stop.is_none()))?;
        alone_since.checked_add(Duration::from_secs(self.spec.orphan_seconds))
    }

    fn obey(&mut self, request: Request) {
        match request {
            Request::Stop { id, outcome } => {
                // An exit that is already waiting to be seen came first.
                self.reap(Instant::now());
                if let Some(index) = self.live.iter().position(|live| self.status.rows[live.row].id == id) {
                    self.stop(index, outcome);
                }
            }
            Request::Input { text, close } => {
                let answer = self.input.offer(&text, close);
                self.link.send(&Report::Input(answer));
            }
        }
    }

    fn stop(&mut self, index: usize, outcome: Outcome) {
        let grace = if outcome == Outcome::Shutdown { SHUTDOWN_GRACE } else { STOP_GRACE };
        let live = &mut self.live[index];
        let own_outcome =
            self.root_end.as_ref().filter(|_| live.row == 0).map(|(outcome, ..)| outcome.clone());
        let first = live.stop.is_none();
        let (_, termination) =
            live.stop.get_or_insert_with(|| (own_outcome.unwrap_or(outcome), Termination::new(grace)));
        termination.hurry(grace);
        self.timeout_at = None;
        if first && self.root_end.is_none() {
            // Most commands are one process group, and end before there is any need to list processes.
            termination.ask_group(self.status.root);
            self.look_at = Some(Instant::now() + Termination::INTERVAL);
        } else {
            self.look_at = Some(Instant::now());
        }
    }

    fn reap(&mut self, now: Instant) {
        loop {
            match reap() {
                Reaped::Child(pid, status) => {
                    self.last_outcome = outcome_of(status);
                    if pid == self.status.root.pid && self.root_end.is_none() {
                        self.root_end = Some((outcome_of(status), now_millis(), now + DRAIN_TIME));
                        self.timeout_at = None;
                    }
                    if self.root_end.is_some() {
                        self.look_at = Some(now);
                    }
                }
                Reaped::NoneYet => return,
                Reaped::Childless => return self.childless = true,
            }
        }
    }

    /// Sees which processes are left, signals those being stopped, and ends the rows that have none.
    fn look(&mut self, now: Instant) {
        let table = (!self.childless || !sys::HAS_SUBREAPER).then(|| Table::around(own_pid()));
        let mut pause = (!sys::HAS_SUBREAPER).then_some(LOOK_INTERVAL);
        let mut ended = Vec::new();
        for live in &mut self.live {
            let part = self.status.rows[live.row].part;
            let members = table.as_ref().map(|table| self.family.part(part, table)).unwrap_or_default();
            // A listing can miss a process that is forking. Only having no children proves that all are gone.
            let gone = members.is_empty() && (self.childless || part != Part::Whole || !sys::HAS_SUBREAPER);
            match (&mut live.stop, &self.root_end) {
                (Some((outcome, _)), _) if gone => ended.push((live.row, outcome.clone(), now_millis())),
                (Some((_, termination)), _) => {
                    table.iter().for_each(|table| termination.step(&members, table));
                    pause = Some(Termination::INTERVAL);
                }
                (None, Some((outcome, at, drained_at))) if live.row == 0 => {
                    match gone || now >= *drained_at {
                        true => ended.push((0, outcome.clone(), *at)),
                        false => pause = Some(*drained_at - now),
                    }
                }
                (None, Some(_)) if gone && sys::HAS_SUBREAPER => {
                    ended.push((live.row, self.last_outcome.clone(), now_millis()));
                }
                (None, Some(_)) if gone => ended.push((live.row, Outcome::Lost, now_millis())),
                (None, _) => {}
            }
        }
        self.look_at = pause.map(|pause| now + pause);
        if !ended.is_empty() {
            ended.into_iter().for_each(|(row, outcome, at)| self.end_row(row, outcome, at));
            table.iter().for_each(|table| self.assign_survivors(table));
            self.link.publish(&self.status);
        }
    }

    fn end_row(&mut self, row: usize, outcome: Outcome, at: Millis) {
        let mut left = Output::MAX_LEFT_BYTES;
        while let bytes @ [_, ..] = self.output.read() {
            self.live[0].log.write(bytes, Instant::now());
            let Some(still_left) = left.checked_sub(bytes.len()) else { break };
            left = still_left;
        }
        for mut live in self.live.extract_if(.., |live| live.row == row) {
            self.status.rows[row].ending =
                Some(Ending { at, outcome: outcome.clone(), discarded: live.log.finish() });
        }
    }

    /// After a row has ended, sees to it that every process which is left belongs to one.
    fn assign_survivors(&mut self, table: &Table) {
        if self.live.is_empty() {
            for part in [Part::Session, Part::Detached] {
                if let Some(eldest) = Process::eldest(self.family.part(part, table)) {
                    let mut command = shell_words::join(eldest.arguments());
                    command.truncate(command.floor_char_boundary(MAX_LEFTOVER_COMMAND_BYTES));
                    let leftover = Leftover { command, daemon: part == Part::Detached };
                    self.add_row(ShellId::mint(), eldest.pid, part, Some(leftover));
                }
            }
        }
        if let [only] = &self.live[..] {
            self.status.rows[only.row].part = Part::Whole;
        }
    }

    fn add_row(&mut self, id: ShellId, pid: i32, part: Part, leftover: Option<Leftover>) {
        let log = LogWriter::create(LogDir::new(self.spec.logs.join(&*id)), self.spec.log_bytes);
        self.live.push(Live { row: self.status.rows.len(), log, stop: None });
        self.status.rows.push(Row { id, pid, started_at: now_millis(), part, leftover, ending: None });
    }
}
