//! All the ways in which running work can change.

use super::{Details, Origin, ProcessIdentity, Role, Specifics, Watched, Work};

#[derive(Clone, Debug)]
pub enum Change {
    Pid(Option<i32>),
    /// The first process of an agent's work was found.
    Identified(ProcessIdentity),
    Role(Role),
    /// Why it cannot be stopped, or `None` once it can.
    Unstoppable(Option<String>),
    GraceMillis(u64),
    NeededKill,
    /// A monitor that we run has matched `count` more lines, up to this offset in its log.
    Matched {
        count: u64,
        cursor: u64,
    },
    /// All that the program which runs the work has said of it so far.
    Described(Details),
    Watched(Watched),
}

impl Work {
    /// A part of a change that does not apply to this origin or kind is left out.
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Pid(pid) => self.pid = pid,
            Change::Identified(found) => {
                self.pid = Some(found.pid);
                if let Origin::Agent { identity } = &mut self.origin {
                    *identity = Some(found);
                }
            }
            Change::Role(role) => self.role = role,
            Change::Unstoppable(reason) => self.unstoppable = reason,
            Change::GraceMillis(millis) => {
                if let Origin::Command { options, .. } = &mut self.origin {
                    options.grace_millis = Some(millis);
                }
            }
            Change::NeededKill => self.details.needed_kill = Some(true),
            Change::Matched { count, cursor } => {
                if let Specifics::Monitor(monitor) = &mut self.details.specifics {
                    *monitor.match_count.get_or_insert(0) += count;
                    monitor.matched_to = Some(cursor);
                }
            }
            Change::Described(details) => self.details = details,
            Change::Watched(latest) => {
                if let Origin::Watched { watched, .. } = &mut self.origin {
                    *watched = latest;
                }
            }
        }
    }
}
