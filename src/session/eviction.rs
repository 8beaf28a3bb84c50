//! Ends agents that have nothing to do. There is one question, and `Session::is_needed` answers it.

use std::time::{Duration, Instant};

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Interval, MissedTickBehavior};

use super::{Session, Sessions, subagents};
use crate::opencode::{ApiError, Location};
use crate::util::lock;

/// How long a new agent waits for an evicted one to be gone.
const SEAT_TIMEOUT: Duration = Duration::from_secs(5);
const SHORTEST_REVIEW: Duration = Duration::from_millis(250);
const LONGEST_REVIEW: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct AgentLimits {
    pub idle: Duration,
    pub count: usize,
}

impl AgentLimits {
    /// When to ask whether an agent is still needed.
    pub(super) fn reviews(&self) -> Interval {
        let period = (self.idle / 4).clamp(SHORTEST_REVIEW, LONGEST_REVIEW);
        let mut reviews = tokio::time::interval_at((Instant::now() + period).into(), period);
        reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
        reviews
    }
}

impl Sessions {
    /// Ends the agents in a directory that have nothing to do.
    pub fn rest(&self, location: &Location) {
        let there = self.all_held().into_iter().filter(|session| session.location.real() == location.real());
        there.filter(|session| session.idle_since().is_some()).for_each(|session| session.evict());
    }

    /// The right to run one more agent. If all are taken, the agent that has been idle longest makes way.
    pub(super) async fn take_seat(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        let full = || {
            ApiError::refused(format!(
                "{} agents are running, which is the limit, and each has a turn or live work. \
                 Stop some of that, or raise BACKROOM_MAX_AGENTS",
                self.0.limits.count
            ))
        };
        if self.0.seats.available_permits() == 0 {
            let held = self.all_held();
            let idle = held.iter().filter_map(|session| Some((session.idle_since()?, session)));
            match idle.min_by_key(|(since, _)| *since) {
                Some((_, session)) => session.evict(),
                // Every seat has a live agent, so none is about to come free.
                None if held.iter().filter(|session| session.agent().is_some()).count()
                    >= self.0.limits.count =>
                {
                    return Err(full());
                }
                None => {}
            }
        }
        let seat = tokio::time::timeout(SEAT_TIMEOUT, self.0.seats.clone().acquire_owned()).await;
        seat.ok().and_then(Result::ok).ok_or_else(full)
    }
}

impl Session {
    pub(super) fn evict_if_idle(&self) {
        match self.idle_since() {
            Some(since) if since.elapsed() >= self.shared.limits.idle => self.evict(),
            Some(_) => {}
            None => lock(&self.live).iter_mut().for_each(|live| live.active_at = Instant::now()),
        }
    }

    /// Ends the agent quietly. The next prompt resumes its session.
    pub(super) fn evict(&self) {
        lock(&self.live).take().inspect(|live| live.agent.terminate());
    }

    fn idle_since(&self) -> Option<Instant> {
        let active_at = lock(&self.live).as_ref()?.active_at;
        (!self.is_needed()).then_some(active_at)
    }

    fn is_needed(&self) -> bool {
        *self.running.borrow()
            || self.starting.try_lock().is_err()
            || lock(&self.news).is_pending()
            || lock(&self.dialogs).any_open()
            || self.tasks().iter().any(|task| subagents::is_live(&task.status))
            || lock(&self.live).as_ref().is_some_and(|live| live.agenda.will_wake())
            || !self.shared.board.running(|work| work.session.as_ref() == Some(&self.id)).is_empty()
    }
}
