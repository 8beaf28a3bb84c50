//! Terminals: the one that a command runs on, and the one that a person attaches from.

mod pty;

pub use pty::{Pty, WindowSize};
