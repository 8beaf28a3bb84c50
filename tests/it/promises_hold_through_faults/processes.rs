//! Finds and suspends the processes that the run has started.

use crate::support::*;

pub fn children(of: i32) -> Vec<i32> {
    pids().into_iter().filter(|&pid| try_parent_of(pid) == Some(of)).collect()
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
