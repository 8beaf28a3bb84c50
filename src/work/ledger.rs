//! The state machine behind every shell. Inputs and the time go in; effects and the next deadline come out.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::notes::{HeldNotes, Note, NoteRefusal};
use super::{Change, Ending, Origin, Outcome, Work};
use crate::opencode::{SessionId, ShellId};

/// How long a stop waits for the agent to take its note.
const TELL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a stop waits for the work to be gone. A grace period that was set for the work is added to it.
pub const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// Endings kept in memory, so that reading one never depends on the database having taken it.
const RECENT_ENDINGS: usize = 256;

#[derive(Clone, Debug)]
pub enum Input {
    Started(Arc<Work>),
    Changed(ShellId, Change),
    /// It is over, and its source is only waiting to learn how it ended.
    Over(ShellId),
    /// It is gone, and its log is complete.
    Ended(ShellId, Ending),
    Stop(ShellId, Stopper),
    /// A person is stopping the subagent that owns it. If the agent ends it now, it does so for that person.
    OwnerStopping(ShellId),
    /// The agent took the note of a stop.
    Told(ShellId),
    KillFailed(ShellId, String),
    Tick,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stopper {
    User,
    Agent,
    Shutdown,
}

impl Stopper {
    fn outcome(self) -> Outcome {
        match self {
            Self::User => Outcome::User,
            Self::Agent => Outcome::Agent,
            Self::Shutdown => Outcome::Shutdown,
        }
    }
}

/// What the board must do. Effects are carried out in order.
#[derive(Debug, PartialEq)]
pub enum Effect {
    Created(Arc<Work>),
    Changed(Arc<Work>),
    /// Tell the agent that the user is stopping it, then answer with `Told`.
    Tell(Arc<Work>),
    /// Have its source end it, and report this outcome if that is what ended it.
    Kill(ShellId, Outcome),
    /// The agent was told of a stop that did not happen.
    Correct(Arc<Work>, NotStopped),
    /// The agent was told that a stop failed, and the work has ended after all.
    EndedAfterFailedStop(Arc<Work>),
    /// A person tried to stop unstoppable work.
    Refused(Arc<Work>),
    /// Put the note of a person's stop in history.
    Record(Arc<Work>, Note),
    Exited(Arc<Work>),
    /// Answer all who asked to stop it.
    Answer(ShellId, Result<(), StopError>),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StopError {
    #[error("{id} cannot be stopped: {reason}")]
    Unstoppable { id: ShellId, reason: String },
    #[error("{id} could not be stopped: {reason}")]
    Failed { id: ShellId, reason: String },
}

impl StopError {
    pub fn timed_out(id: &ShellId, waited: Duration) -> Self {
        Self::Failed { id: id.clone(), reason: still_running(waited) }
    }
}

fn still_running(waited: Duration) -> String {
    format!("it is still running after {} s", waited.as_secs())
}

#[derive(Clone, Debug, PartialEq)]
pub enum NotStopped {
    Failed(String),
    EndedFirst(Outcome),
}

#[derive(Default)]
pub struct Ledger {
    running: BTreeMap<ShellId, Entry>,
    recent: VecDeque<Arc<Work>>,
    notes: HeldNotes,
}

struct Entry {
    work: Arc<Work>,
    over: bool,
    stop: Option<Attempt>,
    /// The last that the agent heard of the work is that a stop failed.
    told_of_failure: bool,
    /// Until then, its agent is carrying out a person's stop of its subagent.
    owner_stopping_until: Option<Instant>,
}

/// One attempt to stop a piece of work, shared by all who ask while it lasts.
struct Attempt {
    by: Stopper,
    note: Option<Note>,
    told: bool,
    killing: bool,
    deadline: Instant,
}

impl Ledger {
    pub fn get(&self, id: &ShellId) -> Option<&Arc<Work>> {
        let running = self.running.get(id).map(|entry| &entry.work);
        running.or_else(|| self.recent.iter().find(|work| work.id == *id))
    }

    /// Oldest first.
    pub fn running(&self) -> impl ExactSizeIterator<Item = &Arc<Work>> {
        self.running.values().map(|entry| &entry.work)
    }

    /// Replaces the record of work that has lately ended.
    pub fn amend(&mut self, work: &Work) {
        if let Some(known) = self.recent.iter_mut().find(|known| known.id == work.id) {
            *known = Arc::new(work.clone());
        }
    }

    pub fn forget(&mut self, id: &ShellId) {
        self.recent.retain(|work| work.id != *id);
    }

    /// Drops running work with no ending, because a later server will take it up.
    pub fn leave(&mut self, id: &ShellId) {
        self.running.remove(id);
    }

    pub fn is_stopping(&self, id: &ShellId) -> bool {
        self.running.get(id).is_some_and(|entry| entry.stop.is_some())
    }

    /// The client's note for the stop that is under way.
    pub fn stop_note(&self, id: &ShellId) -> Option<&Note> {
        self.running.get(id)?.stop.as_ref()?.note.as_ref()
    }

    /// When to send `Tick`.
    pub fn deadline(&self) -> Option<Instant> {
        self.running.values().filter_map(|entry| Some(entry.stop.as_ref()?.deadline)).min()
    }

    pub fn apply(&mut self, input: Input, now: Instant) -> Vec<Effect> {
        let mut effects = Vec::new();
        match input {
            Input::Started(work) if self.get(&work.id).is_none() => {
                let entry = Entry {
                    work: work.clone(),
                    over: false,
                    stop: None,
                    told_of_failure: false,
                    owner_stopping_until: None,
                };
                self.running.insert(work.id.clone(), entry);
                effects.push(Effect::Created(work));
            }
            Input::Started(_) => {}
            Input::Changed(id, change) => {
                if let Some(entry) = self.running.get_mut(&id) {
                    let before = entry.work.clone();
                    Arc::make_mut(&mut entry.work).apply(change);
                    effects.extend((entry.work != before).then(|| Effect::Changed(entry.work.clone())));
                }
            }
            Input::Over(id) => {
                if let Some(entry) = self.running.get_mut(&id) {
                    entry.over = true;
                }
            }
            Input::Ended(id, ending) => self.end(&id, ending, now, &mut effects),
            Input::Stop(id, by) => match self.running.get_mut(&id) {
                Some(entry) => entry.begin_stop(by, self.notes.take(&id, now), now, &mut effects),
                None => effects.push(Effect::Answer(id, Ok(()))),
            },
            Input::OwnerStopping(id) => {
                if let Some(entry) = self.running.get_mut(&id) {
                    entry.owner_stopping_until = Some(now + KILL_TIMEOUT);
                }
            }
            Input::Told(id) => {
                if let Some(entry) = self.running.get_mut(&id) {
                    entry.kill(now, &mut effects);
                }
            }
            Input::KillFailed(id, reason) => {
                if let Some(entry) = self.running.get_mut(&id) {
                    entry.fail(&reason, &mut effects);
                }
            }
            Input::Tick => {
                for entry in self.running.values_mut() {
                    entry.tick(now, &mut effects);
                }
            }
        }
        effects
    }

    /// Holds a client's stop note if all the work that it names can be stopped. `stored` is what the database has on `ids`.
    pub fn hold_note(
        &mut self,
        session: &SessionId,
        ids: &[ShellId],
        stored: &[Arc<Work>],
        note: Note,
        now: Instant,
    ) -> (Result<(), NoteRefusal>, Vec<Effect>) {
        let mut live = Vec::new();
        let mut unfit = Vec::new();
        let mut effects = Vec::new();
        for id in ids {
            let Some(work) = self.get(id).or_else(|| stored.iter().find(|work| work.id == *id)) else {
                unfit.push((id.clone(), "is unknown".to_owned()));
                continue;
            };
            match (self.running.get(id), &work.unstoppable) {
                _ if work.session.as_ref() != Some(session) => {
                    unfit.push((id.clone(), "does not belong to this session".to_owned()));
                }
                (None, _) if work.ending.is_none() => {
                    unfit.push((id.clone(), "runs in another server".to_owned()))
                }
                (None | Some(Entry { over: true, .. }), _) => {}
                (Some(_), Some(why)) => {
                    unfit.push((id.clone(), format!("cannot be stopped: {why}")));
                    effects.push(Effect::Refused(work.clone()));
                }
                (Some(_), None) => live.push(id.clone()),
            }
        }
        let verdict = if !unfit.is_empty() {
            Err(NoteRefusal::Unfit(unfit))
        } else if live.is_empty() {
            Err(NoteRefusal::AllEnded)
        } else {
            self.notes.hold(live, note, now)
        };
        (verdict, effects)
    }

    fn end(&mut self, id: &ShellId, mut ending: Ending, now: Instant, effects: &mut Vec<Effect>) {
        let Some(Entry { work, stop, told_of_failure, owner_stopping_until, .. }) = self.running.remove(id)
        else {
            return;
        };
        if ending.outcome == Outcome::Agent && owner_stopping_until.is_some_and(|until| now < until) {
            ending.outcome = Outcome::User;
        }
        let outcome = ending.outcome.clone();
        let work = Arc::new(Work { ending: Some(ending), ..Arc::unwrap_or_clone(work) });
        let late_note = self.notes.take(id, now);
        // An agent hears of any other ending of its own work by itself, or from its session.
        if told_of_failure && (outcome == Outcome::User || work.origin == Origin::Reported) {
            effects.push(Effect::EndedAfterFailedStop(work.clone()));
        }
        if outcome == Outcome::User {
            let note = stop.as_ref().and_then(|attempt| attempt.note.clone()).or(late_note);
            effects.push(Effect::Record(work.clone(), note.unwrap_or_default()));
        } else if stop.as_ref().is_some_and(|attempt| attempt.told) {
            effects.push(Effect::Correct(work.clone(), NotStopped::EndedFirst(outcome)));
        }
        effects.push(Effect::Exited(work.clone()));
        if stop.is_some() {
            effects.push(Effect::Answer(id.clone(), Ok(())));
        }
        self.recent.truncate(RECENT_ENDINGS - 1);
        self.recent.push_front(work);
    }
}

impl Entry {
    fn begin_stop(&mut self, by: Stopper, note: Option<Note>, now: Instant, effects: &mut Vec<Effect>) {
        let id = self.work.id.clone();
        match (&self.stop, &self.work.unstoppable) {
            // A shutdown has less time than a stop in progress would take.
            (Some(attempt), _) if by == Stopper::Shutdown && attempt.killing => {
                effects.push(Effect::Kill(id, Outcome::Shutdown));
            }
            (Some(_), _) => {}
            // In a shutdown, the source of unstoppable work still has to end its record.
            (None, Some(why)) if !self.over && by != Stopper::Shutdown => {
                if by == Stopper::User {
                    effects.push(Effect::Refused(self.work.clone()));
                }
                let error = StopError::Unstoppable { id: id.clone(), reason: why.clone() };
                effects.push(Effect::Answer(id, Err(error)));
            }
            (None, _) => {
                let told = by == Stopper::User && !self.over && self.work.session.is_some();
                self.stop = Some(Attempt { by, note, told, killing: false, deadline: now + TELL_TIMEOUT });
                if told {
                    self.told_of_failure = false;
                    effects.push(Effect::Tell(self.work.clone()));
                } else {
                    self.kill(now, effects);
                }
            }
        }
    }

    fn kill_timeout(&self) -> Duration {
        KILL_TIMEOUT + Duration::from_millis(self.work.options().grace_millis.unwrap_or(0))
    }

    fn kill(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        let timeout = self.kill_timeout();
        if let Some(attempt) = self.stop.as_mut().filter(|attempt| !attempt.killing) {
            attempt.killing = true;
            attempt.deadline = now + timeout;
            effects.push(Effect::Kill(self.work.id.clone(), attempt.by.outcome()));
        }
    }

    fn fail(&mut self, reason: &str, effects: &mut Vec<Effect>) {
        let Some(attempt) = self.stop.take_if(|attempt| attempt.killing) else { return };
        if attempt.told {
            self.told_of_failure = true;
            effects.push(Effect::Correct(self.work.clone(), NotStopped::Failed(reason.to_owned())));
        }
        let error = StopError::Failed { id: self.work.id.clone(), reason: reason.to_owned() };
        effects.push(Effect::Answer(self.work.id.clone(), Err(error)));
    }

    fn tick(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        match self.stop.as_ref().filter(|attempt| attempt.deadline <= now) {
            Some(Attempt { killing: false, .. }) => self.kill(now, effects),
            Some(_) => self.fail(&still_running(self.kill_timeout()), effects),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests;
