//! A command's terminal inside its keeper: the pseudo-terminal, its screen and the clients of its socket.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use super::WindowSize;
use super::escapes::{Piece, Splitter};
use super::pty::Pty;
use super::screen::Screen;
use super::wire::{Channel, Cursor, Frame, Reply, Request, Snapshot, StyledSnapshot};
use crate::process::poll::{Poll, Ready, Signals, Token};
use crate::process::streams::{Input, InputError, Output};
use crate::process::{Stream, reachable_socket, sys};
use crate::work::Outcome;

const MAX_CLIENTS: usize = 32;
/// A client with more unsent output than this gets no more. When it has caught up, its screen is painted anew.
const MAX_UNSENT_BYTES: usize = 256 << 10;
/// How long clients get to take the last output of a command that has ended.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a client that is not being read is checked for a hang-up.
const HANG_UP_INTERVAL: Duration = Duration::from_millis(250);
const END_OF_FILE: &str = "\x04";

pub struct Host {
    pty: Pty,
    splitter: Splitter,
    screen: Screen,
    listener: UnixListener,
    clients: Vec<Connection>,
    last_output_at: Instant,
    /// Counts the outputs and the changes of size.
    revision: u64,
}

struct Connection {
    channel: Channel,
    /// The size of its window, once it has attached.
    window: Option<WindowSize>,
    /// It gets no output until its screen has been painted.
    needs_paint: bool,
    /// It waits for the screen to change from this revision.
    seen_revision: Option<u64>,
    closed: bool,
}

/// The places of a host's descriptors in a `Poll`.
pub struct Tokens {
    listener: Token,
    clients: Vec<Token>,
}

impl Host {
    /// Opens a terminal for `command`, and listens on `socket`.
    pub fn open(size: WindowSize, socket: &Path, command: &mut Command) -> io::Result<Self> {
        let size = size.clamped();
        let pty = Pty::open(size)?;
        pty.connect(command)?;
        let listener = reachable_socket(socket, |path| UnixListener::bind(path))?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            pty,
            splitter: Splitter::default(),
            screen: Screen::new(size),
            listener,
            clients: Vec::new(),
            last_output_at: Instant::now(),
            revision: 0,
        })
    }

    pub fn size(&self) -> WindowSize {
        self.screen.size()
    }

    pub fn streams(&self) -> io::Result<(Input, Output)> {
        Ok((Input::new(self.pty.master()?), Output::new(self.pty.master()?)))
    }

    /// What the command's output is open on.
    pub fn stream(&self) -> Option<Stream> {
        self.pty.stream()
    }

    /// Types text, with Enter for each newline. `close` adds Ctrl-D.
    pub fn type_text(&self, text: &str, close: bool, input: &mut Input) -> Result<(), InputError> {
        let mut keys = text.replace("\r\n", "\r").replace('\n', "\r");
        let reads_lines = self.pty.modes().reads_lines;
        // The kernel would drop the end of such a line without a word.
        if reads_lines && keys.split('\r').any(|line| line.len() > sys::MAX_TERMINAL_LINE_BYTES) {
            return Err(InputError::LineTooLong(sys::MAX_TERMINAL_LINE_BYTES));
        }
        if close {
            // After an unfinished line, the first Ctrl-D only submits that line.
            let unfinished = reads_lines && !keys.is_empty() && !keys.ends_with('\r');
            keys += &END_OF_FILE.repeat(if unfinished { 2 } else { 1 });
        }
        input.offer(keys.as_bytes(), false)
    }

    /// Takes what the command has printed: answers its queries, and shows the rest.
    pub fn show(&mut self, output: &[u8], input: &mut Input) {
        if output.is_empty() {
            return;
        }
        self.last_output_at = Instant::now();
        self.revision += 1;
        let is_watched = self.clients.iter().any(Connection::is_watching);
        let mut shown = Vec::new();
        self.splitter.push(output, |piece| {
            match piece {
                Piece::Text(text) => self.screen.add_text(text),
                Piece::Control(sequence) => self.screen.add_control(sequence),
                // A command that leaves its input unread is not waiting for the answer.
                Piece::Query(query) => drop(input.offer(self.screen.answer(query).as_bytes(), false)),
            }
            if is_watched && let Piece::Text(bytes) | Piece::Control(bytes) = piece {
                shown.extend_from_slice(bytes);
            }
        });
        for client in self.clients.iter_mut().filter(|client| client.is_watching()) {
            if client.channel.unsent_bytes() > MAX_UNSENT_BYTES {
                client.needs_paint = true;
            } else {
                client.channel.queue_bytes(&shown);
                client.flush();
            }
        }
    }

    pub fn register<'a>(&'a self, poll: &mut Poll<'a>, input: &Input) -> Tokens {
        let listener = poll.readable(Some(self.listener.as_fd()));
        let clients =
            self.clients.iter().map(|client| poll.add(client.channel.interest(client.can_receive(input))));
        Tokens { listener, clients: clients.collect() }
    }

    /// When to call `serve`, even if no descriptor is ready.
    pub fn deadline(&self, input: &Input) -> Option<Instant> {
        self.clients
            .iter()
            .any(|client| !client.can_receive(input))
            .then(|| Instant::now() + HANG_UP_INTERVAL)
    }

    /// Serves the clients that are ready.
    pub fn serve(&mut self, tokens: &Tokens, ready: &Ready, input: &mut Input) {
        for (index, token) in tokens.clients.iter().enumerate() {
            if ready.has(*token) {
                self.serve_client(index, input);
            }
        }
        let has_hung_up = |client: &Connection| !client.can_receive(input) && client.channel.has_hung_up();
        self.clients.retain(|client| !client.closed && !has_hung_up(client));
        if ready.has(tokens.listener) {
            self.accept();
        }
        self.fit_smallest_window();
        for client in &mut self.clients {
            if client.needs_paint && client.channel.unsent_bytes() == 0 {
                client.paint(&mut self.screen);
            }
            if client.seen_revision.take_if(|seen| *seen != self.revision).is_some() {
                client.reply(&Reply::Done);
            }
        }
    }

    fn accept(&mut self) {
        let Ok((stream, _)) = self.listener.accept() else { return };
        let channel = Channel::new(stream);
        if channel.set_nonblocking().is_err() {
            return;
        }
        let mut client =
            Connection { channel, window: None, needs_paint: false, seen_revision: None, closed: false };
        if self.clients.len() < MAX_CLIENTS {
            self.clients.push(client);
        } else {
            client.reply(&Reply::Refused(format!("its terminal already has {MAX_CLIENTS} clients")));
        }
    }

    fn serve_client(&mut self, index: usize, input: &mut Input) {
        let client = &mut self.clients[index];
        client.flush();
        if client.can_receive(input) {
            client.closed |= client.channel.receive().is_err();
        }
        while let Some(frame) = self.clients[index].channel.next_frame() {
            let reply = match frame {
                Frame::Bytes(keys) => {
                    // There is room, or the client would not have been read.
                    let _ = input.offer(&keys, false);
                    continue;
                }
                Frame::Message(Request::Attach(window)) => {
                    self.clients[index].attach(window);
                    continue;
                }
                Frame::Message(Request::Snapshot) => Reply::Snapshot(self.snapshot()),
                Frame::Message(Request::StyledSnapshot) => {
                    let plain = self.snapshot();
                    Reply::StyledSnapshot(StyledSnapshot::new(
                        plain,
                        self.screen.render(),
                        Some(self.revision),
                    ))
                }
                Frame::Message(Request::AwaitChange(seen)) => {
                    self.clients[index].seen_revision = Some(seen);
                    continue;
                }
                Frame::Message(Request::Keys(keys)) => {
                    let code = keys.code(self.screen.render().application_cursor());
                    match input.offer(code.as_bytes(), false) {
                        Ok(()) => Reply::Done,
                        Err(error) => Reply::Refused(error.to_string()),
                    }
                }
                Frame::Unknown => {
                    Reply::Refused("it was started by an earlier version of backroom".to_owned())
                }
            };
            self.clients[index].reply(&reply);
        }
    }

    /// Gives the terminal the size that fits in every attached window. With none attached, it keeps its size.
    fn fit_smallest_window(&mut self) {
        let smallest = self.clients.iter().filter_map(|client| client.window).reduce(WindowSize::within);
        let Some(size) = smallest.map(WindowSize::clamped) else { return };
        if size == self.screen.size() || self.pty.resize(size).is_err() {
            return;
        }
        self.screen.resize(size);
        self.revision += 1;
        for client in &mut self.clients {
            // A larger window would go on showing what lies outside the new size.
            client.needs_paint |= client.window.is_some_and(|window| window != size);
        }
    }

    fn snapshot(&mut self) -> Snapshot {
        let size = self.screen.size();
        let modes = self.pty.modes();
        let screen = self.screen.render();
        let rows: Vec<_> = screen.rows(0, size.columns).map(|row| row.trim_end().to_owned()).collect();
        let (row, column) = screen.cursor_position();
        Snapshot {
            text: rows.join("\n").trim_end().to_owned(),
            size,
            cursor: Cursor { row, column: column.min(size.columns - 1), visible: !screen.hide_cursor() },
            full_screen: screen.alternate_screen(),
            echo: modes.echoes,
            secret: modes.reads_lines && !modes.echoes,
            quiet_millis: self.last_output_at.elapsed().as_millis() as u64,
        }
    }

    /// Tells the attached clients how the command has ended, and lets them go. They then get no more output.
    pub fn announce_end(&mut self, outcome: &Outcome) {
        for client in &mut self.clients {
            if client.needs_paint {
                client.paint(&mut self.screen);
            }
            client.reply(&Reply::Ended(outcome.clone()));
            client.window = None;
        }
    }

    /// Waits a moment for the clients to take what is still unsent. The keeper calls this last.
    pub fn close(mut self, signals: &Signals) {
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        loop {
            self.clients.retain(|client| !client.closed && client.channel.unsent_bytes() > 0);
            if self.clients.is_empty() || Instant::now() >= deadline {
                return;
            }
            let mut poll = Poll::default();
            for client in &self.clients {
                poll.add(client.channel.interest(false));
            }
            signals.wait(poll, Some(deadline));
            self.clients.iter_mut().for_each(Connection::flush);
        }
    }
}

impl Connection {
    fn is_watching(&self) -> bool {
        self.window.is_some() && !self.needs_paint
    }

    /// A person's keys wait in the socket while the command leaves its input unread. Requests wait while the client
    /// leaves its replies unread.
    fn can_receive(&self, input: &Input) -> bool {
        match self.window {
            Some(_) => !input.is_half_full(),
            None => self.channel.unsent_bytes() == 0,
        }
    }

    fn attach(&mut self, window: WindowSize) {
        self.needs_paint |= self.window.is_none();
        self.window = Some(window);
    }

    fn paint(&mut self, screen: &mut Screen) {
        self.channel.queue_bytes(&screen.paint());
        self.needs_paint = false;
        self.flush();
    }

    fn reply(&mut self, reply: &Reply) {
        self.channel.queue_message(reply);
        self.flush();
    }

    fn flush(&mut self) {
        self.closed |= self.channel.flush().is_err();
    }
}
