//! What every driver needs, whichever protocol it speaks.

pub mod connection;
pub mod jsonl;
pub mod marked;
pub mod process;
pub mod replies;
