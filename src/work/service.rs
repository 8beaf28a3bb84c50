//! What spans the runs of a service: a name in a directory.
//!
//! Each run is a piece of work of its own, made of a command and its leftovers. The state of the service is read from
//! the records of its newest run, so every server sees the same, and a crash can lose none of it. In particular, an
//! ending needs no second write to schedule a restart.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Outcome, Work};
use crate::opencode::ShellId;
use crate::util::Millis;

const FIRST_PAUSE: Millis = 1000;
const LONGEST_PAUSE: Millis = 30_000;
/// After a run of this length, the pause starts over.
const STEADY_RUN: Millis = 30_000;

/// The place of one run in its service.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Service {
    /// The Procfile that defines it, if `up` started it.
    pub procfile: Option<String>,
    /// The `PORT` that `up` gave it.
    pub port: Option<u16>,
    /// Only a command with a restart policy has one.
    pub series: Option<Series>,
    /// The command that it is a restart of.
    pub replaces: Option<ShellId>,
    /// A later run of its name, or its restart.
    pub replaced_by: Option<ShellId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RestartPolicy {
    OnFailure,
}

/// The runs from one that a person started, through its automatic restarts.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Series {
    pub policy: RestartPolicy,
    pub first: ShellId,
    /// A series does not outlast the boot in which it began.
    pub boot: String,
    /// How many runs came before this one.
    pub restarts: u32,
    /// How many of them came since the last steady one, counting that one.
    failures: u32,
    pub end: Option<SeriesEnd>,
}

/// Why a failed run is not started again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SeriesEnd {
    Stopped,
    Abandoned(String),
}

/// Why a new run may not start.
#[derive(Debug, PartialEq)]
pub enum RunRefusal {
    NameTaken(ShellId),
    /// It is an automatic restart, and the series was stopped or restarted in the meantime.
    NotDue,
}

impl Service {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Series {
    pub fn new(policy: RestartPolicy, first: ShellId, boot: String) -> Self {
        Self { policy, first, boot, restarts: 0, failures: 0, end: None }
    }
}

impl Work {
    /// A failure stops counting once the service has run again.
    pub fn has_failed(&self) -> bool {
        self.outcome().is_some_and(Outcome::is_failure) && self.service.replaced_by.is_none()
    }

    /// When its pause is over, if it is to be started again.
    pub fn restart_at(&self) -> Option<Millis> {
        let doublings = self.next_in_series()?.failures - 1;
        let pause = FIRST_PAUSE.saturating_mul(Millis::saturating_pow(2, doublings)).min(LONGEST_PAUSE);
        Some(self.ending.as_ref()?.at.saturating_add(pause))
    }

    /// The series as the next run has it, if there is to be one.
    pub fn next_in_series(&self) -> Option<Series> {
        let series =
            self.service.series.as_ref().filter(|series| series.end.is_none() && self.has_failed())?;
        let was_steady = self.ending.as_ref()?.at - self.started_at >= STEADY_RUN;
        let failures = if was_steady { 1 } else { series.failures.saturating_add(1) };
        Some(Series { restarts: series.restarts.saturating_add(1), failures, ..series.clone() })
    }

    pub fn is_in_series_of(&self, other: &Work) -> bool {
        let both = self.service.series.as_ref().zip(other.service.series.as_ref());
        both.is_some_and(|(ours, theirs)| ours.first == theirs.first)
    }

    /// Whether this may start, given the work of its service's newest run.
    pub fn may_follow(&self, newest_run: &[Work]) -> Result<(), RunRefusal> {
        let is_automatic = self.service.series.as_ref().is_some_and(|series| series.restarts > 0);
        let waits_for_this = |work: &Work| work.restart_at().is_some() && work.is_in_series_of(self);
        if is_automatic && !newest_run.iter().any(waits_for_this) {
            return Err(RunRefusal::NotDue);
        }
        match newest_run.iter().find(|work| work.ending.is_none()) {
            Some(holder) => Err(RunRefusal::NameTaken(holder.id.clone())),
            None => Ok(()),
        }
    }
}

/// The piece of a run that says how the service is doing: one that waits for a restart, or else one that runs, or else
/// the last to end.
pub fn representative(run: &[Work]) -> Option<&Work> {
    run.iter().max_by_key(|work| {
        (work.restart_at().is_some(), work.ending.as_ref().map_or(Millis::MAX, |ending| ending.at))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::opencode::Location;
    use crate::work::{Ending, Kind, Origin};

    fn run(series: Option<Series>) -> Work {
        let (id, place) = (ShellId::mint(), Location { directory: "/".into() });
        let series = series.or(Some(Series::new(RestartPolicy::OnFailure, id.clone(), "boot".into())));
        let work = Work::new(id, Origin::Reported, Kind::Command, String::new(), place, "/".into(), 0);
        Work { service: Service { series, ..Service::default() }, ..work }
    }

    fn ended(work: Work, at: Millis, outcome: Outcome) -> Work {
        Work { ending: Some(Ending { at, outcome, discarded: 0 }), ..work }
    }

    #[test]
    fn the_pause_doubles_to_its_limit_and_starts_over_after_a_steady_run() {
        let mut series = None;
        let mut pause_after = |length| {
            let work = ended(run(series.take()), length, Outcome::Exit(1));
            series = work.next_in_series();
            (work.restart_at().unwrap() - length) / 1000
        };
        assert_eq!([5; 7].map(&mut pause_after), [1, 2, 4, 8, 16, 30, 30]);
        assert_eq!([5; 100].map(&mut pause_after), [30; 100]);
        assert_eq!([STEADY_RUN, STEADY_RUN - 1, 5].map(&mut pause_after), [1, 2, 4]);
        assert_eq!(series.unwrap().restarts, 110);
    }

    #[test]
    fn only_a_failure_is_started_again() {
        let is_restarted = |outcome| ended(run(None), 1, outcome).restart_at().is_some();
        let failures = [Outcome::Exit(2), Outcome::Signal("SIGKILL".into()), Outcome::Timeout, Outcome::Lost];
        assert!(failures.into_iter().all(is_restarted));
        assert!(
            ![Outcome::Exit(0), Outcome::User, Outcome::Agent, Outcome::Shutdown]
                .into_iter()
                .any(is_restarted)
        );
        assert_eq!(run(None).restart_at(), None);
    }

    #[test]
    fn an_automatic_restart_loses_against_a_stop_and_against_any_other_start() {
        let failed = ended(run(None), 1, Outcome::Exit(1));
        let restart = run(failed.next_in_series());
        assert_eq!(restart.may_follow(std::slice::from_ref(&failed)), Ok(()));

        let mut stopped = failed.clone();
        stopped.service.series.as_mut().unwrap().end = Some(SeriesEnd::Stopped);
        let of_another_series = ended(run(None), 2, Outcome::Exit(1));
        for newest_run in [vec![], vec![stopped], vec![of_another_series], vec![run(failed.next_in_series())]]
        {
            assert_eq!(restart.may_follow(&newest_run), Err(RunRefusal::NotDue));
        }
        let running = run(None);
        assert_eq!(run(None).may_follow(&[failed, running.clone()]), Err(RunRefusal::NameTaken(running.id)));
    }
}
