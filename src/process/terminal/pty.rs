//! A pseudo-terminal, as the keeper of a command holds it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::io::FdFlags;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, InputModes, LocalModes, OptionalActions, Winsize};
use serde::{Deserialize, Serialize};

use crate::process::{Stream, sys};

/// The kind of terminal that a command is told it has.
const TERM: &str = "xterm-256color";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

impl Default for WindowSize {
    fn default() -> Self {
        Self { rows: 24, columns: 80 }
    }
}

impl WindowSize {
    const MIN: Self = Self { rows: 2, columns: 2 };
    /// A rendered screen takes memory for each cell.
    const MAX: Self = Self { rows: 250, columns: 600 };

    /// The size of the terminal that this process runs on, if it runs on one.
    pub fn of_own_terminal() -> Option<Self> {
        Self::of_terminal(io::stdout())
            .or_else(|| Self::of_terminal(io::stdin()))
            .or_else(|| Self::of_terminal(io::stderr()))
    }

    pub(in crate::process) fn of_terminal(terminal: impl AsFd) -> Option<Self> {
        let size = termios::tcgetwinsize(terminal).ok()?;
        (size.ws_row > 0 && size.ws_col > 0).then_some(Self { rows: size.ws_row, columns: size.ws_col })
    }

    /// The largest size that fits in both.
    pub(super) fn within(self, other: Self) -> Self {
        Self { rows: self.rows.min(other.rows), columns: self.columns.min(other.columns) }
    }

    /// The nearest size that a command's terminal may have.
    pub(super) fn clamped(self) -> Self {
        Self {
            rows: self.rows.clamp(Self::MIN.rows, Self::MAX.rows),
            columns: self.columns.clamp(Self::MIN.columns, Self::MAX.columns),
        }
    }
}

/// How the command has set its terminal to treat input.
pub struct Modes {
    pub echoes: bool,
    /// The kernel collects and edits each line, and the command reads it only after Enter.
    pub reads_lines: bool,
}

pub struct Pty {
    /// It never blocks.
    master: File,
    /// The command's side. Holding it open lets a command close its streams and open `/dev/tty` later.
    slave: OwnedFd,
}

impl Pty {
    pub fn open(size: WindowSize) -> io::Result<Self> {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
        rustix::io::fcntl_setfd(&master, FdFlags::CLOEXEC)?;
        pty::grantpt(&master)?;
        pty::unlockpt(&master)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = rustix::fs::open(pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
        rustix::io::ioctl_fionbio(&master, true)?;

        // Backspace then erases a whole character, not its last byte.
        let mut settings = termios::tcgetattr(&slave)?;
        settings.input_modes |= InputModes::IUTF8;
        termios::tcsetattr(&slave, OptionalActions::Now, &settings)?;

        let pty = Self { master: master.into(), slave };
        pty.resize(size)?;
        Ok(pty)
    }

    /// Makes this the controlling terminal and the standard streams of the command.
    pub fn connect(&self, command: &mut Command) -> io::Result<()> {
        command
            .stdin(self.slave.try_clone()?)
            .stdout(self.slave.try_clone()?)
            .stderr(self.slave.try_clone()?);
        // The caller's own values describe another terminal.
        command.env("TERM", TERM).env_remove("COLUMNS").env_remove("LINES");
        if sys::REVOKES_TERMINALS {
            // What the command leaves running could not print if the session ended with the command.
            sys::in_own_terminal_session(command, &self.slave)?;
        } else {
            sys::in_terminal_session(command);
        }
        Ok(())
    }

    pub fn stream(&self) -> Option<Stream> {
        Stream::of(&self.slave)
    }

    /// A descriptor that reads the command's output and writes its input.
    pub fn master(&self) -> io::Result<File> {
        self.master.try_clone()
    }

    pub fn modes(&self) -> Modes {
        let modes =
            termios::tcgetattr(&self.master).map_or(LocalModes::empty(), |settings| settings.local_modes);
        Modes { echoes: modes.contains(LocalModes::ECHO), reads_lines: modes.contains(LocalModes::ICANON) }
    }

    /// The kernel sends SIGWINCH to the command if the size has changed.
    pub fn resize(&self, size: WindowSize) -> io::Result<()> {
        let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(termios::tcsetwinsize(&self.master, size)?)
    }
}
