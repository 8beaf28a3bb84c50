//! Reads of a project's files and of its git repository. Nothing here changes either.

pub mod files;
pub mod git;
