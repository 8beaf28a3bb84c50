//! Connects the person's terminal to a command's, until one of them leaves.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};

use super::escapes::{Piece, Splitter};
use super::screen::{LEAVE_FULL_SCREEN, RESET_MOUSE, RESET_SCROLL_REGION, RESET_STYLE};
use super::wire::{Frame, Reply, Request};
use super::{Client, OwnTerminal, WindowSize};
use crate::process::poll::{Poll, Signals};
use crate::process::streams::should_retry;
use crate::work::Outcome;

/// Ctrl-]
pub const DETACH_KEY: u8 = 0x1d;
/// While more keys than this wait for the command, further ones are dropped, so that the detach key is still read.
const MAX_UNSENT_BYTES: usize = 16 << 20;
/// The pause between reads of a terminal that another program has made non-blocking.
const KEYBOARD_INTERVAL: Duration = Duration::from_millis(10);
const SAVE_TITLE: &str = "\x1b[22;0t";
const RESTORE_TITLE: &str = "\x1b[23;0t";
/// What a program may have changed, apart from the style, the scroll region and the mouse.
const RESET_MODES: &str = concat!(
    "\x1b[?2026l",                                  // Show output at once.
    "\x1b[?25h\x1b[0 q",                            // Show the usual cursor.
    "\x1b[?1l\x1b>", // Send the usual codes for the cursor keys and the keypad.
    "\x1b[?2004l\x1b[?1004l\x1b[?2031l\x1b[?2048l", // Report no pastes, focus, themes or sizes.
    "\x1b[?7h\x1b[4l\x1b[?5l", // Wrap lines, overwrite, and do not invert.
    "\x1b(B\x0f",    // Use ASCII, not line drawing.
);

pub enum AttachEnd {
    /// The person pressed the detach key, or closed their terminal.
    Detached,
    /// This process got a signal.
    Signalled(i32),
    Ended(Outcome),
    Refused(String),
    /// The keeper hung up without saying how the command ended.
    Disconnected,
}

impl Client {
    /// Shows the command's screen and passes on keys. Standard input and output must be a terminal.
    pub fn attach(self) -> io::Result<AttachEnd> {
        let Self(mut channel) = self;
        channel.set_nonblocking()?;
        let signals =
            Signals::listen(&[SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGTSTP, SIGUSR1, SIGUSR2], SIGWINCH)?;
        let mut display = Display::open()?;
        let mut keyboard = relay_keyboard()?;
        channel.queue_message(&Request::Attach(window_size()));
        loop {
            // If the keeper has hung up, its last frames or the end of the stream are read next.
            let _ = channel.flush();
            let mut poll = Poll::default();
            let keys = poll.readable(Some(keyboard.as_fd()));
            let keeper = poll.add(channel.interest(true));
            let ready = signals.wait(poll, None);

            if let Some(signal) = signals.take_stop_signal() {
                return Ok(AttachEnd::Signalled(signal));
            }
            if ready.signalled {
                channel.queue_message(&Request::Attach(window_size()));
            }
            if ready.has(keys) {
                let mut buffer = [0; 4096];
                let typed = match keyboard.read(&mut buffer) {
                    Err(error) if should_retry(&error) => continue,
                    Ok(0) | Err(_) => return Ok(AttachEnd::Detached),
                    Ok(length) => &buffer[..length],
                };
                let detach_at = memchr::memchr(DETACH_KEY, typed);
                if channel.unsent_bytes() < MAX_UNSENT_BYTES {
                    channel.queue_bytes(&typed[..detach_at.unwrap_or(typed.len())]);
                }
                if detach_at.is_some() {
                    let _ = channel.flush();
                    return Ok(AttachEnd::Detached);
                }
            }
            if ready.has(keeper) && channel.receive().is_err() {
                return Ok(AttachEnd::Disconnected);
            }
            while let Some(frame) = channel.next_frame() {
                match frame {
                    Frame::Bytes(output) => display.write(&output)?,
                    Frame::Message(Reply::Ended(outcome)) => return Ok(AttachEnd::Ended(outcome)),
                    Frame::Message(Reply::Refused(reason)) => return Ok(AttachEnd::Refused(reason)),
                    Frame::Message(_) | Frame::Unknown => {}
                }
            }
        }
    }
}

/// A socket that gives what the person types. macOS cannot `poll` a terminal that was opened as `/dev/tty`.
fn relay_keyboard() -> io::Result<UnixStream> {
    let (keys, mut relay) = UnixStream::pair()?;
    let mut terminal = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        loop {
            match terminal.read(&mut buffer) {
                Err(error) if should_retry(&error) => std::thread::sleep(KEYBOARD_INTERVAL),
                Ok(length @ 1..) if relay.write_all(&buffer[..length]).is_ok() => {}
                Ok(_) | Err(_) => return,
            }
        }
    });
    Ok(keys)
}

fn window_size() -> WindowSize {
    WindowSize::of_own_terminal().unwrap_or_default()
}

/// The person's screen. Dropping it undoes what the command's output has changed, and then restores the settings.
struct Display {
    output: File,
    splitter: Splitter,
    is_full_screen: bool,
    _settings: OwnTerminal,
}

impl Display {
    fn open() -> io::Result<Self> {
        let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let settings = OwnTerminal::raw()?;
        output.write_all(SAVE_TITLE.as_bytes())?;
        // The first paint clears the screen, so what it shows is first scrolled into the terminal's history.
        output.write_all("\n".repeat(usize::from(window_size().rows) - 1).as_bytes())?;
        Ok(Self { output, splitter: Splitter::default(), is_full_screen: false, _settings: settings })
    }

    fn write(&mut self, output: &[u8]) -> io::Result<()> {
        self.output.write_all(output)?;
        self.splitter.push(output, |piece| {
            if let Piece::Control([_, b'[', b'?', modes @ .., action @ (b'h' | b'l')]) = piece
                && modes.split(|byte| *byte == b';').any(|mode| matches!(mode, b"47" | b"1047" | b"1049"))
            {
                self.is_full_screen = *action == b'h';
            }
        });
        Ok(())
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        // Leaving the alternate screen moves the cursor even when that screen is not in use.
        let leave = if self.is_full_screen { LEAVE_FULL_SCREEN } else { "" };
        let reset = format!(
            "{leave}{RESET_SCROLL_REGION}{RESET_STYLE}{RESET_MOUSE}{RESET_MODES}{RESTORE_TITLE}\r\n\x1b[J"
        );
        // This fails only if the terminal has gone.
        let _ = self.output.write_all(reset.as_bytes());
    }
}
