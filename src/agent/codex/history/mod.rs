//! Codex's session files: their format, and how they are read as conversations.

pub mod replay;
pub mod resume;
mod rollbacks;
pub mod rollout;
pub mod tool_results;
pub mod unreported;
