//! Weighs the facts about one agent's work against each other. No I/O and no clock.
//!
//! The process outranks the agent's word: while a piece's root is alive, nothing that the agent says ends it.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use super::facts::{Fact, Feed, List, NativeId, Observation};
use super::notices;
use super::window::Stitcher;
use crate::board::MAX_RUNNING;
use crate::work::{Kind, Outcome};

/// How long a piece waits for a better description before it is listed as it is.
const DESCRIBE_TIME: Duration = Duration::from_secs(1);
/// How long a piece that is over waits for its last output. A monitor's notice takes up to 5 s.
const LAST_WORDS_TIME: Duration = Duration::from_secs(8);
/// The same after a Stop, when someone is waiting.
const STOPPED_LAST_WORDS_TIME: Duration = Duration::from_millis(300);
/// A notice waits for running tool calls. While the agent is busy, a piece waits this long to learn its outcome.
const BUSY_OUTCOME_TIME: Duration = Duration::from_secs(300);
/// Ended ids that are remembered, so that a late mention does not list them again.
const REMEMBERED_ENDINGS: usize = 4096;

#[derive(Debug, PartialEq)]
pub enum Action {
    /// List it, or update it.
    Show(Box<Observation>),
    Write(String),
    Remark(String),
    /// It is over, and waits only for its last words.
    Over,
    End(Outcome),
}

/// What is left of a piece's processes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Unknown,
    Root,
    DescendantsOnly,
    Nobody,
}

pub struct Tracker {
    pieces: BTreeMap<NativeId, Piece>,
    ended: VecDeque<NativeId>,
    /// The latest work that there was no room to track.
    untracked: Option<Observation>,
    /// The companion will describe each terminal and monitor.
    companion: bool,
    peeks_at_cells: bool,
    busy: bool,
    /// When the agent was last seen busy.
    busy_at: Option<Instant>,
}

struct Piece {
    known: Observation,
    shown: Option<Observation>,
    first_seen: Instant,
    /// Output that waits for the next `settle`.
    unwritten: Vec<Action>,
    stitcher: Stitcher,
    on_lists: Vec<List>,
    delisted: bool,
    presence: Presence,
    claim: Option<Claim>,
    over_since: Option<Instant>,
    stop: Option<Stop>,
}

/// How the agent says that a piece ended.
struct Claim {
    outcome: Outcome,
    from: Option<Feed>,
}

struct Stop {
    outcome: Outcome,
    /// The agent has not answered yet.
    asking: bool,
    /// It was running when the stop reached it.
    struck: bool,
}

impl Tracker {
    pub fn new(companion: bool, peeks_at_cells: bool) -> Self {
        Self {
            pieces: BTreeMap::new(),
            ended: VecDeque::new(),
            untracked: None,
            companion,
            peeks_at_cells,
            busy: false,
            busy_at: None,
        }
    }

    /// Work that there was no room to track, if any was seen since the last call.
    pub fn take_untracked(&mut self) -> Option<Observation> {
        self.untracked.take()
    }

    pub fn set_busy(&mut self, busy: bool) {
        self.busy = busy;
    }

    pub fn set_presence(&mut self, id: &str, presence: Presence) {
        self.with(id, |piece| piece.presence = presence);
    }

    /// The pieces that the agent has called ended, and which only their processes can confirm.
    pub fn is_in_doubt(&self, id: &str) -> bool {
        self.pieces.get(id).is_some_and(|piece| piece.claim.is_some() || piece.delisted)
    }

    /// Begins a stop, and says whether there is anything left to stop.
    pub fn begin_stop(&mut self, id: &str, outcome: Outcome) -> bool {
        let Some(piece) = self.pieces.get_mut(id) else { return false };
        let running = !piece.is_over();
        piece.stop = Some(Stop { outcome, asking: running, struck: false });
        running
    }

    /// The agent has answered the stop, or was not asked. `struck`: the piece was found running.
    pub fn stop_answered(&mut self, id: &str, struck: bool) {
        self.with(id, |piece| {
            piece.stop.iter_mut().for_each(|stop| (stop.asking, stop.struck) = (false, struck))
        });
    }

    /// It is being ended along with the agent, so what the agent says of its ending from now on is not the cause.
    pub fn mark_shutdown(&mut self, id: &str, outcome: Outcome) {
        self.with(id, |piece| {
            if !piece.is_over() {
                piece.stop.get_or_insert(Stop { outcome, asking: false, struck: true });
            }
        });
    }

    pub fn abandon_stop(&mut self, id: &str) {
        self.with(id, |piece| piece.stop = None);
    }

    pub fn learn(&mut self, fact: Fact, now: Instant) {
        match fact {
            Fact::Seen(sighting) => self.see(*sighting, now),
            Fact::Listed(list, ids) => {
                let ids: HashSet<_> = ids.into_iter().collect();
                for (id, piece) in &mut self.pieces {
                    piece.set_listed(list, ids.contains(id));
                }
            }
            Fact::MonitorProcess { description, command, pid } => {
                self.place_monitor(&description, command, pid)
            }
            Fact::Output(id, text) => self.with(&id, |piece| piece.unwritten.push(Action::Write(text))),
            Fact::Dropped(id, count) => {
                let remark = format!("{count} characters were lost here before they could be read");
                self.with(&id, |piece| piece.unwritten.push(Action::Remark(remark)));
            }
            Fact::Window { id, from, text, cut } => {
                self.with(&id, |piece| piece.take_window(from, &text, cut))
            }
            Fact::MonitorNotice { text, ids } => self.take_monitor_notice(&text, &ids),
            Fact::Ended { id, outcome, from } => {
                self.with(&id, |piece| piece.take_claim(Claim { outcome, from }))
            }
            Fact::Blind(id) => self.with(&id, |piece| piece.known.feed = Feed::Notices),
            Fact::Reused(id) => self.ended.retain(|ended| *ended != id),
        }
    }

    /// What follows from all that was learned. Call it after each batch of facts, and at `deadline`.
    pub fn settle(&mut self, now: Instant) -> Vec<(NativeId, Action)> {
        self.busy_at = self.busy.then_some(now).or(self.busy_at);
        let mut actions = Vec::new();
        let mut ended = Vec::new();
        for (id, piece) in &mut self.pieces {
            let mut act = |action| actions.push((id.clone(), action));
            let described = match piece.known.kind {
                Kind::Eval => piece.known.command.is_some(),
                _ if self.companion => piece.known.announced,
                _ => piece.known.command.is_some(),
            };
            let due =
                now >= piece.first_seen + DESCRIBE_TIME || piece.is_over() || !piece.unwritten.is_empty();
            if piece.shown.is_none() && !described && !due {
                continue;
            }
            piece.flush(&mut act);
            if !piece.is_over() {
                piece.over_since = None;
            } else if piece.over_since.is_none() {
                piece.over_since = Some(now);
                act(Action::Over);
            }
            if piece.ends_at(self.busy_at).is_some_and(|at| at <= now) {
                act(Action::End(piece.outcome().unwrap_or(Outcome::Lost)));
                ended.push(id.clone());
            }
        }
        for id in ended {
            self.pieces.remove(&id);
            self.ended.truncate(REMEMBERED_ENDINGS - 1);
            self.ended.push_front(id);
        }
        actions
    }

    pub fn deadline(&self) -> Option<Instant> {
        let due = |piece: &Piece| match piece.shown {
            None => Some(piece.first_seen + DESCRIBE_TIME),
            Some(_) => piece.ends_at(self.busy_at),
        };
        self.pieces.values().filter_map(due).min()
    }

    /// The agent is gone with all its processes. What had not ended by itself ends with `outcome`.
    pub fn finish(self, outcome: &Outcome) -> Vec<(NativeId, Action)> {
        let mut actions = Vec::new();
        for (id, mut piece) in self.pieces {
            let mut act = |action| actions.push((id.clone(), action));
            piece.flush(&mut act);
            // An agent that is ending kills its work, and calls that its own doing.
            let own = piece.outcome().filter(|own| *own != Outcome::Agent);
            act(Action::End(own.unwrap_or_else(|| outcome.clone())));
        }
        actions
    }

    fn with(&mut self, id: &str, change: impl FnOnce(&mut Piece)) {
        self.pieces.get_mut(id).map(change);
    }

    fn see(&mut self, mut sighting: Observation, now: Instant) {
        if let Some(piece) = self.pieces.get_mut(&sighting.id) {
            piece.known = piece.known.clone().merged(sighting);
        } else if !self.ended.contains(&sighting.id) {
            if self.pieces.len() >= MAX_RUNNING {
                self.untracked = Some(sighting);
                return;
            }
            if sighting.kind == Kind::Eval && self.peeks_at_cells {
                sighting.feed = Feed::Peeks;
            }
            self.pieces.insert(sighting.id.clone(), Piece::new(sighting, now));
        }
    }

    /// The monitors with this description, oldest first.
    fn monitors(&mut self, description: &str) -> Vec<&mut Piece> {
        let matches = |piece: &&mut Piece| {
            piece.known.kind == Kind::Monitor
                && piece.known.details.description.as_deref() == Some(description)
        };
        let mut monitors: Vec<_> = self.pieces.values_mut().filter(matches).collect();
        monitors.sort_by_key(|piece| (piece.known.started_at, piece.first_seen));
        monitors
    }

    fn place_monitor(&mut self, description: &str, command: Option<String>, pid: i32) {
        if self.pieces.values().all(|piece| piece.known.pid != Some(pid)) {
            let fits = |piece: &&mut Piece| piece.known.pid.is_none() && piece.known.command == command;
            self.monitors(description)
                .into_iter()
                .filter(fits)
                .take(1)
                .for_each(|piece| piece.known.pid = Some(pid));
        }
    }

    fn take_monitor_notice(&mut self, text: &str, ids: &[NativeId]) {
        let known: Vec<_> =
            self.pieces.values().filter_map(|piece| piece.known.details.description.clone()).collect();
        for event in notices::monitor_events(text, &known.iter().map(String::as_str).collect::<Vec<_>>()) {
            let mut candidates = self.monitors(event.description);
            candidates.retain(|piece| ids.is_empty() || ids.contains(&piece.known.id));
            // Twins that the agent does not name can be told apart only by which of them is over.
            candidates.sort_by_key(|piece| piece.is_over() != event.outcome.is_some());
            let Some(piece) = candidates.into_iter().next().filter(|piece| piece.known.feed == Feed::Notices)
            else {
                continue;
            };
            piece.unwritten.push(Action::Write(event.lines));
            event
                .outcome
                .into_iter()
                .for_each(|outcome| piece.take_claim(Claim { outcome, from: Some(Feed::Notices) }));
        }
    }
}

impl Piece {
    fn new(known: Observation, now: Instant) -> Self {
        Self {
            known,
            shown: None,
            first_seen: now,
            unwritten: Vec::new(),
            stitcher: Stitcher::default(),
            on_lists: Vec::new(),
            delisted: false,
            presence: Presence::Unknown,
            claim: None,
            over_since: None,
            stop: None,
        }
    }

    fn set_listed(&mut self, list: List, listed: bool) {
        let was_listed = self.on_lists.contains(&list);
        self.on_lists.retain(|other| *other != list);
        self.on_lists.extend(listed.then_some(list));
        if listed != was_listed {
            self.delisted = was_listed;
        }
    }

    fn take_window(&mut self, from: Feed, text: &str, cut: bool) {
        if from >= self.known.feed {
            let (doubt, new) = self.stitcher.advance(text, cut);
            self.unwritten.extend(doubt.map(|doubt| Action::Remark(doubt.remark().to_owned())));
            self.unwritten.extend((!new.is_empty()).then(|| Action::Write(new.to_owned())));
        }
    }

    fn take_claim(&mut self, claim: Claim) {
        if self.claim.as_ref().is_none_or(|earlier| earlier.from <= claim.from) {
            // A peek at a cell that ran out of time says only that it was cancelled.
            let timed_out = self.claim.as_ref().is_some_and(|earlier| earlier.outcome == Outcome::Timeout);
            self.claim = Some(if timed_out { Claim { outcome: Outcome::Timeout, ..claim } } else { claim });
        }
    }

    fn flush(&mut self, act: &mut impl FnMut(Action)) {
        if self.shown.as_ref() != Some(&self.known) {
            act(Action::Show(Box::new(self.known.clone())));
            let earlier = self.shown.replace(self.known.clone());
            if earlier.is_none_or(|earlier| earlier.feed > self.known.feed)
                && let Some(remark) = self.provenance()
            {
                act(Action::Remark(remark.to_owned()));
            }
        }
        self.unwritten.drain(..).for_each(act);
    }

    /// What a reader must know about a log that is not the real stream.
    fn provenance(&self) -> Option<&'static str> {
        match (self.known.feed, self.known.kind) {
            (Feed::Tap, _) | (Feed::Peeks, Kind::Eval) => None,
            (Feed::Peeks, _) => {
                Some("the terminal could not be tapped; this is rebuilt from views of its screen")
            }
            (Feed::Notices, Kind::Monitor) => {
                Some("no live output; these are the matching lines that the agent reports")
            }
            (Feed::Notices, _) => {
                Some("no live output; this is what the agent reports at the start and the end")
            }
        }
    }

    fn is_over(&self) -> bool {
        let being_struck = self.stop.as_ref().is_some_and(|stop| stop.struck);
        match self.presence {
            _ if self.stop.as_ref().is_some_and(|stop| stop.asking) => false,
            Presence::Root => false,
            Presence::DescendantsOnly => !being_struck,
            Presence::Nobody => true,
            Presence::Unknown => self.claim.is_some() || self.delisted,
        }
    }

    fn ends_at(&self, busy_at: Option<Instant>) -> Option<Instant> {
        let since = self.over_since?;
        Some(match &self.claim {
            Some(claim) if claim.from >= Some(self.known.feed) => since,
            _ if self.stop.is_some() => since + STOPPED_LAST_WORDS_TIME,
            Some(_) => since + LAST_WORDS_TIME,
            None => {
                (busy_at.map_or(since, |at| at.max(since)) + LAST_WORDS_TIME).min(since + BUSY_OUTCOME_TIME)
            }
        })
    }

    fn outcome(&self) -> Option<Outcome> {
        let claimed = self.claim.as_ref().map(|claim| claim.outcome.clone());
        self.stop.as_ref().filter(|stop| stop.struck).map(|stop| stop.outcome.clone()).or(claimed)
    }
}
