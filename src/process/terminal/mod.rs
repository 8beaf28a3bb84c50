//! Terminals: the one that a command runs on, and the one that a person attaches from.
//!
//! A command's keeper holds its pseudo-terminal in a `Host`, and listens on a second socket. A `Client` of that
//! socket reads the screen, sends keys or attaches. No server takes part, so all three work while none runs.
//!
//! The keeper is the terminal that the command talks to: it answers the command's queries itself. The rest of the
//! output goes unchanged to the people who are attached, and is rendered only when someone needs the screen.

mod attach;
mod client;
mod escapes;
#[cfg(fuzzing)]
pub mod fuzz;
mod host;
mod keys;
mod line_drawing;
mod own;
mod pty;
mod screen;
mod spans;
mod wire;

pub use attach::{AttachEnd, DETACH_KEY};
pub use client::{Client, TerminalError};
pub(super) use host::Host;
pub use keys::{BadKeys, Keys};
pub use own::OwnTerminal;
pub use pty::WindowSize;
pub use wire::{Snapshot, StyledSnapshot};
