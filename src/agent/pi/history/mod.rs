//! The agent's session files: their format, and how they are read as conversations.

pub mod files;
pub mod replay;
