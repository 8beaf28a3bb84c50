//! Where work comes from. Each source knows its own ids, and how to stop its own work.

pub mod command;
pub mod omo;
