//! A project's files and its git repository.
//!
//! Only `uploads`, `mirror` and `git::init` change a project. Everything else leaves its files, index and refs as they are.

pub mod files;
pub mod git;
pub mod mirror;
pub mod saved_files;
pub mod search;
pub mod snapshots;
pub mod uploads;
pub mod watches;
