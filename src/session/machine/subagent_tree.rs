//! The tree of a root session's subagents, which is the one owner of their states.
//!
//! It takes the agent's reports, stores each state, and tells the subagents' own sessions what to show. Those
//! sessions decide nothing, and send nothing back.

use std::sync::Arc;

use super::io::{ChildInput, ChildUpdate};
use super::known_subagents::KnownSubagents;
use crate::agent::{Content, Subagent, SubagentState};
use crate::opencode::{Author, Failure, FailureKind, MessageId, Payload, SessionId};
use crate::session::transcript::{Steps, SubagentCard, Transcript};
use crate::session::wording;
use crate::store::{SessionWrite, SubagentRecord};

/// Past this many, the oldest that has ended is forgotten. Its session stays.
pub const MAX_SUBAGENTS: usize = 1024;
/// How much of the reason for a failure the views show. The row in the parent's conversation has all of it.
const MAX_REASON_BYTES: usize = 1 << 10;
const UNTITLED: &str = "Subagent";

#[derive(Clone, Default)]
pub struct SubagentTree {
    known: KnownSubagents,
    /// The person has been told that the newest subagent found no room.
    is_overflowing: bool,
    updates: Vec<ChildUpdate>,
}

impl SubagentTree {
    pub fn new(stored: Vec<SubagentRecord>) -> Self {
        let mut tree = Self::default();
        for record in stored {
            tree.known.put(record);
        }
        tree
    }

    pub fn known(&self) -> &KnownSubagents {
        &self.known
    }

    pub fn take_updates(&mut self) -> Vec<ChildUpdate> {
        std::mem::take(&mut self.updates)
    }

    /// `is_recap` is true while the agent lists the subagents of its earlier processes. One that is new here has had
    /// its card and its ending shown in the agent's own terminal.
    pub fn update(
        &mut self,
        transcript: &mut Transcript,
        steps: &mut Steps,
        report: Subagent,
        is_recap: bool,
    ) {
        let session = SessionId::of_subagent(&transcript.record().info.id, &report.id);
        let before = self.known.get(&session).cloned();
        if before.is_none() && !self.make_room(transcript, &report, is_recap) {
            return;
        }
        let record = self.describe(transcript, session, &report, before.as_deref());
        self.store(transcript, &record);
        match &before {
            None => self.updates.push(ChildUpdate::Create(Box::new(record.clone()))),
            Some(before) if before.title != record.title => {
                self.tell(&record.session, ChildInput::Content(Content::Title(record.title.clone())));
            }
            Some(_) => {}
        }
        let is_new = before.is_none() && !is_recap;
        self.show_card(transcript, steps, &record, report.call.clone(), is_new);

        // A resumed agent lists its old subagents again.
        let is_repeat =
            record.state.has_ended() && before.as_ref().is_some_and(|known| known.was_seen_to_end());
        if record.state.has_ended() && !is_repeat && (is_new || before.is_some()) {
            let row = wording::subagent_ending(&record, report.result.as_deref());
            self.post(transcript, &record.parent, None, row);
        }
        for input in child_inputs(report, is_repeat) {
            self.tell(&record.session, input);
        }
    }

    /// Adds to a subagent's own conversation.
    pub fn show(&mut self, root: &SessionId, id: &str, content: Content) {
        let session = SessionId::of_subagent(root, id);
        if self.known.get(&session).is_some() {
            self.tell(&session, ChildInput::Content(content));
        }
    }

    /// Adds a row to the conversation of the root session, or of a subagent.
    pub fn post(
        &mut self,
        transcript: &mut Transcript,
        session: &SessionId,
        id: Option<MessageId>,
        row: Payload,
    ) {
        if *session == transcript.record().info.id {
            transcript.post(id, Author::Synthetic, row, None);
        } else {
            self.tell(session, ChildInput::Post(id, row));
        }
    }

    /// `is_asking` says whether the subagent with an id has a dialog open.
    pub fn mark_waiting(&mut self, is_asking: impl Fn(&str) -> bool) {
        for known in self.known.clone().iter().filter(|known| known.waits_for_input != is_asking(&known.id)) {
            self.known.put(SubagentRecord { waits_for_input: !known.waits_for_input, ..(**known).clone() });
        }
    }

    /// The agent is gone, so its active subagents have failed. Returns those.
    pub fn lose_all(&mut self, transcript: &mut Transcript, failure: &Failure) -> Vec<Arc<SubagentRecord>> {
        let active: Vec<_> = self.known.iter().filter(|known| known.state.is_active()).cloned().collect();
        // Children go first, so that each row enters its parent's run before that run ends.
        for known in active.iter().rev() {
            let record = SubagentRecord {
                state: SubagentState::Failed,
                reason: Some(shortened(&failure.message)),
                is_lost: true,
                ended_at: Some(transcript.now()),
                activity: None,
                ..(**known).clone()
            };
            self.store(transcript, &record);
            self.tell(&record.session, ChildInput::Lost(failure.clone()));
            self.post(
                transcript,
                &record.parent,
                None,
                wording::subagent_ending(&record, Some(&failure.message)),
            );
        }
        active
    }

    /// Returns whether a new subagent can be added.
    fn make_room(&mut self, transcript: &mut Transcript, new: &Subagent, is_recap: bool) -> bool {
        if self.known.iter().len() >= MAX_SUBAGENTS {
            if is_recap && new.state.has_ended() {
                return false;
            }
            let Some(oldest) = self.known.first_to_forget() else {
                if !std::mem::replace(&mut self.is_overflowing, true) {
                    let (title, text) = wording::subagent_not_shown(&new.title, MAX_SUBAGENTS);
                    transcript.post_notice(title, text);
                }
                return false;
            };
            self.known.remove(&oldest);
            transcript.write(SessionWrite::Subagent { session: oldest, record: None });
        }
        self.is_overflowing = false;
        true
    }

    fn describe(
        &self,
        transcript: &Transcript,
        session: SessionId,
        report: &Subagent,
        before: Option<&SubagentRecord>,
    ) -> SubagentRecord {
        let (root, now) = (&transcript.record().info.id, transcript.now());
        let session_of = |id: &String| SessionId::of_subagent(root, id);
        // A parent must be known before its child, and never changes, so there can be no cycle of parents.
        let named_parent =
            report.parent.as_ref().map(session_of).filter(|parent| self.known.get(parent).is_some());
        let title = Some(&*report.title).filter(|title| !title.is_empty());
        SubagentRecord {
            session,
            id: report.id.clone(),
            parent: before.map(|known| known.parent.clone()).or(named_parent).unwrap_or_else(|| root.clone()),
            title: title.or(before.map(|known| &*known.title)).unwrap_or(UNTITLED).to_owned(),
            kind: report.kind.clone(),
            state: report.state,
            reason: report.result.as_deref().filter(|_| report.state == SubagentState::Failed).map(shortened),
            is_lost: false,
            started_at: before.map_or(now, |known| known.started_at),
            ended_at: report
                .state
                .has_ended()
                .then(|| before.and_then(|known| known.ended_at).unwrap_or(now)),
            cost: report.cost,
            waits_for: report.waits_for.iter().map(session_of).collect(),
            activity: report.activity.clone(),
            waits_for_input: before.is_some_and(|known| known.waits_for_input),
        }
    }

    fn store(&mut self, transcript: &mut Transcript, record: &SubagentRecord) {
        let is_stored = |known: &Arc<SubagentRecord>| {
            SubagentRecord { activity: record.activity.clone(), ..(**known).clone() } == *record
        };
        if !self.known.get(&record.session).is_some_and(is_stored) {
            let session = record.session.clone();
            transcript.write(SessionWrite::Subagent { session, record: Some(Box::new(record.clone())) });
        }
        self.known.put(record.clone());
    }

    fn show_card(
        &mut self,
        transcript: &mut Transcript,
        steps: &mut Steps,
        record: &SubagentRecord,
        call: Option<String>,
        is_new: bool,
    ) {
        let SubagentRecord { session, title, kind, state, parent, .. } = record.clone();
        let card = SubagentCard { session, call, title, kind, state, is_new };
        if parent == transcript.record().info.id {
            steps.show_subagent(transcript, card);
        } else {
            self.tell(&parent, ChildInput::Card(card));
        }
    }

    fn tell(&mut self, child: &SessionId, input: ChildInput) {
        self.updates.push(ChildUpdate::Input(child.clone(), input));
    }
}

/// What a report means for the subagent's own session. Its file is read inside its run.
fn child_inputs(report: Subagent, is_repeat: bool) -> impl Iterator<Item = ChildInput> {
    let Subagent { state, result, cost, transcript, .. } = report;
    // The steps of a file add their own costs as they are read.
    let running = ChildInput::Running { cost: cost.filter(|_| transcript.is_none()) };
    let finished = |failure, answer| Some(ChildInput::Finished { failure, answer, cost });
    let ending = match state {
        _ if is_repeat => None,
        SubagentState::Pending | SubagentState::Running => None,
        SubagentState::Paused => finished(None, None),
        SubagentState::Completed => finished(None, result),
        SubagentState::Cancelled => finished(Some(Failure::aborted("Cancelled")), None),
        SubagentState::Failed => finished(
            Some(Failure::new(FailureKind::Subagent, result.as_deref().unwrap_or("It failed"))),
            None,
        ),
    };
    let has_run = !is_repeat && state != SubagentState::Paused;
    [has_run.then_some(running), transcript.map(ChildInput::File), ending].into_iter().flatten()
}

fn shortened(reason: &str) -> String {
    reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].to_owned()
}
