//! The subagents of a session's running agent, as that session knows them.

use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::io::{ChildInput, Now, SubagentUpdate};
use crate::agent::{Content, Subagent, SubagentState};
use crate::opencode::{Author, SessionId};
use crate::session::error::Error;
use crate::session::transcript::{Steps, SubagentCard, Transcript};
use crate::session::wording;
use crate::util::Millis;
use crate::work::Note;

const MAX_SUBAGENTS: usize = 1024;
/// How long a client's stop note waits for its stop.
const NOTE_HOLD_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Subagents {
    /// By the id of each one's session, in the order in which the agent announced them.
    known: IndexMap<SessionId, KnownSubagent>,
    updates: Vec<SubagentUpdate>,
}

#[derive(Clone, Debug)]
pub struct KnownSubagent {
    pub subagent: Subagent,
    pub session: SessionId,
    /// The session that started it: the root, or another subagent's.
    pub parent: SessionId,
    pub started_at: Millis,
    pub ended_at: Option<Millis>,
    /// A client's note for a stop that should follow, and when it expires.
    held_note: Option<(Note, Instant)>,
    stop_reported: bool,
}

impl Subagents {
    pub fn list(&self) -> impl Iterator<Item = &KnownSubagent> {
        self.known.values()
    }

    pub fn any_active(&self) -> bool {
        self.list().any(|known| known.subagent.state.is_active())
    }

    pub fn take_updates(&mut self) -> Vec<SubagentUpdate> {
        std::mem::take(&mut self.updates)
    }

    /// `needs_card` is false while the agent lists subagents of its earlier processes, which have their cards.
    pub fn update(
        &mut self,
        transcript: &mut Transcript,
        steps: &mut Steps,
        mut subagent: Subagent,
        needs_card: bool,
    ) {
        let root = transcript.record().info.id.clone();
        let session = SessionId::of_subagent(&root, &subagent.id);
        let is_new = !self.known.contains_key(&session);
        if is_new && self.known.len() >= MAX_SUBAGENTS {
            return;
        }
        // A parent must be known before its child, and never changes, so there can be no cycle of parents.
        let named_parent = subagent.parent.as_ref().map(|parent| SessionId::of_subagent(&root, parent));
        let parent =
            named_parent.filter(|parent| self.known.contains_key(parent)).unwrap_or_else(|| root.clone());
        let known = self.known.entry(session.clone()).or_insert_with(|| KnownSubagent {
            subagent: subagent.clone(),
            session: session.clone(),
            parent,
            started_at: transcript.now(),
            ended_at: None,
            held_note: None,
            stop_reported: false,
        });
        subagent.parent = if known.parent == root { None } else { known.subagent.parent.clone() };
        if subagent.state.has_ended() {
            known.ended_at.get_or_insert(transcript.now());
        } else {
            known.ended_at = None;
            known.stop_reported = false;
        }
        known.subagent = subagent.clone();
        let Subagent { call, title, kind, state, .. } = subagent.clone();
        let card = SubagentCard { session: session.clone(), call, title, kind, state };
        let parent = known.parent.clone();
        self.updates.push(SubagentUpdate { child: session, input: ChildInput::State(subagent) });
        let is_new = is_new && needs_card;
        if parent == root {
            show_card(transcript, steps, card, is_new);
        } else {
            self.updates.push(SubagentUpdate { child: parent, input: ChildInput::Card { card, is_new } });
        }
    }

    pub fn pass_on(&mut self, root: &SessionId, id: &str, content: Content) {
        let child = SessionId::of_subagent(root, id);
        if self.known.contains_key(&child) {
            self.updates.push(SubagentUpdate { child, input: ChildInput::Content(content) });
        }
    }

    pub fn hold_note(&mut self, child: SessionId, note: Note, now: Now) -> Result<(), Error> {
        let known = self.known.get_mut(&child).filter(|known| known.subagent.state.is_active());
        known.ok_or(Error::NoSuchSubagent(child))?.held_note = Some((note, now.instant + NOTE_HOLD_TIME));
        Ok(())
    }

    /// Puts a person's stop in history, and returns the note for the model. `None` if the subagent was not
    /// stopped after all, or if this stop has been reported.
    pub fn report_stop(
        &mut self,
        transcript: &mut Transcript,
        child: &SessionId,
        now: Now,
    ) -> Option<String> {
        let known = self.known.get_mut(child)?;
        let held = known.held_note.take().filter(|(_, expiry)| now.instant < *expiry);
        if known.subagent.state != SubagentState::Cancelled
            || std::mem::replace(&mut known.stop_reported, true)
        {
            return None;
        }
        let note = held.map(|(note, _)| note).unwrap_or_default();
        let id = note.id.clone();
        let payload = wording::subagent_stop_note(child, &known.subagent, note);
        let text = payload.text.clone();
        transcript.post(id, Author::Synthetic, payload, None);
        Some(text)
    }

    /// The agent has ended, and its subagents with it.
    pub fn lose_all(&mut self) {
        for (child, known) in std::mem::take(&mut self.known) {
            if !known.subagent.state.has_ended() {
                self.updates.push(SubagentUpdate { child, input: ChildInput::Lost });
            }
        }
    }
}

pub fn show_card(transcript: &mut Transcript, steps: &mut Steps, card: SubagentCard, is_new: bool) {
    if is_new {
        steps.show_subagent(transcript, card);
    } else {
        steps.update_subagent(card);
    }
}
