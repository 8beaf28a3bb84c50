//! Follows a family's forks where there is no subreaper, so that a child is known before it can detach.
//!
//! The system says that a process has forked or ended, and the watch then lists only that process's children. The
//! whole table is read only if a member that ends leaves a process group behind, or to forget ended members.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process_group};

use super::{Family, Known};
use crate::process::sampler::Accuracy;
use crate::process::{Process, off_thread, sys};
use crate::util::lock;

/// After this many members have ended, the table is read so that the family can forget them.
const MAX_ENDED_MEMBERS: usize = 4096;

pub struct ForkWatch {
    family: Family,
    events: sys::ForkEvents,
    watched: HashMap<i32, Process>,
    ended: usize,
}

impl ForkWatch {
    /// Watches `top` and its descendants. `None` where a subreaper makes that needless. This blocks.
    pub fn start(family: &Family, top: Process) -> Option<Self> {
        let events = sys::ForkEvents::new()?;
        let mut watch = Self { family: family.clone(), events, watched: HashMap::new(), ended: 0 };
        watch.add(vec![top.pid]);
        Some(watch)
    }

    /// It becomes readable when `catch_up` has something to do.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    /// This blocks.
    pub fn catch_up(&mut self) {
        let mut has_left_group = false;
        for event in self.events.take() {
            if !event.has_ended {
                self.add(sys::children(event.pid));
            } else if let Some(member) = self.watched.remove(&event.pid) {
                self.ended += 1;
                if Pid::from_raw(member.pid)
                    .is_some_and(|group| test_kill_process_group(group) != Err(Errno::SRCH))
                {
                    has_left_group = true;
                    lock(&self.family.0.known).entry(member).or_insert(Known::new(Instant::now())).leads =
                        true;
                }
            }
        }
        if has_left_group || self.ended > MAX_ENDED_MEMBERS {
            self.ended = 0;
            let members = self.family.gather(&self.family.table(Instant::now(), Accuracy::Exact));
            self.add(members.iter().map(|member| member.pid).collect());
        }
    }

    fn add(&mut self, mut pids: Vec<i32>) {
        while let Some(pid) = pids.pop() {
            let Some(stat) = sys::stat(pid) else { continue };
            if self.watched.get(&pid) == Some(&stat.process) {
                continue;
            }
            {
                let mut known = lock(&self.family.0.known);
                let record = known.entry(stat.process).or_insert(Known::new(Instant::now()));
                record.unique_id = stat.ids.map(|ids| ids.own);
                record.leads |= stat.session == pid;
            }
            // The watch comes first, so that no child is born between the listing and the watch.
            if !stat.zombie && self.events.watch(pid) {
                self.watched.insert(pid, stat.process);
            }
            pids.extend(sys::children(pid));
        }
    }
}

impl Family {
    /// Follows the forks of `top` and its descendants, for as long as the future is polled.
    pub async fn follow_forks(self, top: Process) -> std::convert::Infallible {
        if let Some(mut watch) = off_thread(move || ForkWatch::start(&self, top)).await
            // The watch itself goes to another thread, and may outlive this future there.
            && let Ok(descriptor) = watch.descriptor().try_clone_to_owned()
            && let Ok(events) = sys::register_for_reading(descriptor)
        {
            while let Ok(mut ready) = events.readable().await {
                ready.clear_ready();
                watch = off_thread(move || {
                    watch.catch_up();
                    watch
                })
                .await;
            }
        }
        std::future::pending().await
    }
}
