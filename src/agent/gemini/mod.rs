//! Gemini CLI. backroom does not drive it, and only watches it in the person's own terminal.

pub mod watch;
