//! Finds and suspends the processes that the run has started.

use std::fs;

use crate::support::*;

pub fn command_line(pid: i32) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()).into_owned()
}

pub fn pids() -> impl Iterator<Item = i32> {
    fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn children(of: i32) -> Vec<i32> {
    pids().filter(|&pid| try_parent_of(pid) == Some(of)).collect()
}

pub fn keeper_of(pid: i32) -> Option<i32> {
    try_parent_of(pid).filter(|&parent| command_line(parent).contains("__keeper"))
}

pub fn agents_of(server: i32) -> Vec<i32> {
    let beneath_keepers = children(server).into_iter().flat_map(children);
    beneath_keepers.filter(|&pid| command_line(pid).contains("__scripted-agent")).collect()
}

/// A process that is suspended until this is dropped.
pub struct Suspended(i32);

impl Suspended {
    pub fn new(pid: i32) -> Self {
        kill(pid, Signal::STOP);
        Self(pid)
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        kill(self.0, Signal::CONT);
    }
}
