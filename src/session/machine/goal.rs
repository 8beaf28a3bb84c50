//! Keeps OpenChamber's goal loop from waiting for ever.
//!
//! When the newest message is a synthetic one, that loop waits for the end of the next run, with no timer. A
//! completion that wakes nobody, such as that of a person's Stop, is never followed by a run. The loop pauses its
//! goal when a run is interrupted, so the session shows an interrupted run, and the person can resume the goal.

use std::time::{Duration, Instant};

use serde::Deserialize;

use super::io::Now;
use crate::opencode::Failure;
use crate::session::transcript::{Steps, Transcript};
use crate::store::SessionRecord;
use crate::util::Millis;

/// How long an agent gets to start a run by itself after a completion.
const RUN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct StalledGoal {
    /// When to look again, and when the last run before the completion began.
    check: Option<(Instant, Option<Millis>)>,
}

impl StalledGoal {
    pub fn deadline(&self) -> Option<Instant> {
        self.check.map(|(at, _)| at)
    }

    pub fn note_completion(&mut self, record: &SessionRecord, now: Now) {
        if !record.running && has_active_goal(record) {
            self.check = Some((now.instant + RUN_TIMEOUT, record.info.time.busy));
        }
    }

    pub fn pause_if_stalled(
        &mut self,
        transcript: &mut Transcript,
        steps: &mut Steps,
        will_run: bool,
        now: Now,
    ) {
        let Some((_, last_run)) = self.check.take_if(|(at, _)| *at <= now.instant) else { return };
        let record = transcript.record();
        if !will_run && record.info.time.busy == last_run && has_active_goal(record) {
            let failure = Failure::aborted(
                "The goal is paused, because background work ended and nothing woke the agent",
            );
            transcript.start_run();
            steps.add_failed_step(transcript, &failure);
            transcript.end_run(Some(failure));
        }
    }
}

fn has_active_goal(record: &SessionRecord) -> bool {
    #[derive(Deserialize)]
    struct ClientState {
        goal: Goal,
    }
    #[derive(Deserialize)]
    struct Goal {
        status: String,
    }
    let state = record.info.metadata.as_ref().and_then(|metadata| metadata.get::<ClientState>("openchamber"));
    state.is_some_and(|state| state.goal.status == "active")
}
