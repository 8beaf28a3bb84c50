//! Coding agents, with one folder for each protocol.

pub mod pi;
