//! Decides who is told of a person's stop of a subagent, or of a subagent's work.
//!
//! A note goes to the nearest subagent that is still at work, and otherwise to the root session's model.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::io::Now;
use super::known_subagents::KnownSubagents;
use super::notes::{Note, Recipient};
use super::subagent_tree::SubagentTree;
use crate::agent::SubagentState;
use crate::opencode::SessionId;
use crate::session::error::Error;
use crate::session::transcript::Transcript;
use crate::session::wording;
use crate::work;

/// How long a client's stop note waits for its stop.
const NOTE_HOLD_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct SubagentStops {
    /// Clients' notes for stops that should follow, each with its expiry.
    client_notes: HashMap<SessionId, (work::Note, Instant)>,
    /// By the subagent that the person named.
    under_way: HashMap<SessionId, Stop>,
}

#[derive(Clone)]
struct Stop {
    /// The subagent itself was at work.
    was_active: bool,
    /// It had running work, or a subagent at work beneath it.
    had_more: bool,
    /// What would have been said of that work, by its session. A stop that succeeds says it all at once.
    work_notes: Vec<(SessionId, String)>,
}

pub struct StopFacts {
    /// Nothing of the branch is left.
    pub is_complete: bool,
    /// The agent tells the parent's model of a subagent that it has cancelled.
    pub agent_tells_model: bool,
}

impl SubagentStops {
    pub fn hold_client_note(
        &mut self,
        known: &KnownSubagents,
        child: SessionId,
        note: work::Note,
        now: Now,
    ) -> Result<(), Error> {
        if !known.is_active(&child) {
            return Err(Error::NoSuchSubagent(child));
        }
        self.client_notes.retain(|_, (_, expiry)| now.instant < *expiry);
        self.client_notes.insert(child, (note, now.instant + NOTE_HOLD_TIME));
        Ok(())
    }

    /// Two stops of one subagent at once count as one.
    pub fn begin(&mut self, known: &KnownSubagents, child: SessionId, has_work: bool) {
        let had_more = has_work || known.busy_in_branch(&child, &[]).len() > 1;
        let stop = Stop { was_active: known.is_active(&child), had_more, work_notes: Vec::new() };
        self.under_way.entry(child).or_insert(stop);
    }

    /// Puts what the stop has ended in the history of the subagent's parent, and returns the notes for the models.
    pub fn end(
        &mut self,
        tree: &mut SubagentTree,
        transcript: &mut Transcript,
        child: &SessionId,
        StopFacts { is_complete, agent_tells_model }: StopFacts,
        now: Now,
    ) -> Vec<Note> {
        let known = tree.known().clone();
        let (Some(stop), Some(subagent)) = (self.under_way.remove(child), known.get(child)) else {
            return Vec::new();
        };
        let was_cancelled = stop.was_active && subagent.state == SubagentState::Cancelled;
        let held =
            self.client_notes.remove(child).filter(|(_, expiry)| was_cancelled && now.instant < *expiry);
        let client_note = held.map(|(note, _)| note).unwrap_or_default();
        let id = client_note.id.clone();
        let row = match was_cancelled {
            true => Some(wording::subagent_stop_note(subagent, client_note, is_complete)),
            false => (stop.had_more && is_complete).then(|| wording::subagent_remains_stopped(subagent)),
        };
        let mut notes = Vec::new();
        if let Some(row) = row {
            if !(was_cancelled && agent_tells_model) {
                let recipient = recipient(&known, &subagent.parent, &row.text);
                notes.push(Note { recipient, ..Note::new(row.text.clone()) });
            }
            tree.post(transcript, &subagent.parent, id, row);
        }
        if !is_complete {
            notes.extend(
                stop.work_notes.into_iter().map(|(owner, text)| address(&known, &owner, Note::new(text))),
            );
        }
        notes
    }

    /// Addresses a note about the work of the subagent whose session is `owner`. Returns `None` if that subagent is
    /// being stopped, since the note then waits for the result.
    pub fn route(&mut self, known: &KnownSubagents, owner: &SessionId, note: Note) -> Option<Note> {
        match self.under_way.iter_mut().find(|(top, _)| known.is_in_branch(owner, top)) {
            Some((_, stop)) => {
                stop.work_notes.push((owner.clone(), note.text));
                None
            }
            None => Some(address(known, owner, note)),
        }
    }
}

/// Any model but the owner's must be told whose work the note is about.
fn address(known: &KnownSubagents, owner: &SessionId, note: Note) -> Note {
    let Some(subagent) = known.get(owner) else { return note };
    let for_others = wording::about_work_of(subagent, &note.text);
    let recipient =
        recipient(known, owner, if subagent.state.is_active() { &note.text } else { &for_others });
    Note { text: for_others, recipient, ..note }
}

fn recipient(known: &KnownSubagents, from: &SessionId, text: &str) -> Option<Recipient> {
    let nearest = known.ancestry(from).find(|known| known.state.is_active())?;
    Some(Recipient { subagent: nearest.id.clone(), text: text.to_owned() })
}
