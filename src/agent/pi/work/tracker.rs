//! Decides from all that is known of one agent's work what to list, write and end. It has no I/O and no clock.
//!
//! If the agent says that a piece of work has ended while its first process still runs, the work stays running.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use super::facts::{Fact, Feed, List, NativeId, Observation};
use super::notices;
use super::window::Stitcher;
use crate::board::MAX_RUNNING;
use crate::work::{Kind, Outcome};

/// How long a piece waits for a better description before it is listed as it is.
const DESCRIPTION_WAIT: Duration = Duration::from_secs(1);
/// How long a piece that is over waits for its last output. A monitor's notice takes up to 5 s.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(8);
/// The same after a Stop, when someone is waiting.
const STOPPED_LAST_OUTPUT_WAIT: Duration = Duration::from_millis(300);
/// A notice waits for running tool calls. While the agent is busy, a piece waits this long to learn its outcome.
const BUSY_OUTCOME_WAIT: Duration = Duration::from_secs(300);
/// Ended ids that are remembered, so that a late mention does not list them again.
const REMEMBERED_ENDINGS: usize = 4096;

#[derive(Debug, PartialEq)]
pub enum Action {
    /// List it, or update it.
    Show(Box<Observation>),
    Write(String),
    Remark(String),
    /// It is over, and waits only for its last output.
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
    tracked: BTreeMap<NativeId, Tracked>,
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

struct Tracked {
    known: Observation,
    shown: Option<Observation>,
    first_seen: Instant,
    /// Output that waits for the next call of `actions`.
    unwritten: Vec<Action>,
    stitcher: Stitcher,
    on_lists: Vec<List>,
    delisted: bool,
    presence: Presence,
    reported: Option<ReportedEnding>,
    over_since: Option<Instant>,
    stop: Option<Stop>,
}

/// How the agent says that a piece ended.
struct ReportedEnding {
    outcome: Outcome,
    from: Option<Feed>,
}

struct Stop {
    outcome: Outcome,
    /// The agent has not answered yet.
    asking: bool,
    /// It was running when the stop reached it.
    was_running: bool,
}

impl Tracker {
    pub fn new(companion: bool, peeks_at_cells: bool) -> Self {
        Self {
            tracked: BTreeMap::new(),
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

    /// Whether the agent says that the work has ended, which only a look at its processes can confirm.
    pub fn is_in_doubt(&self, id: &str) -> bool {
        self.tracked.get(id).is_some_and(|piece| piece.reported.is_some() || piece.delisted)
    }

    /// Begins a stop, and says whether there is anything left to stop.
    pub fn begin_stop(&mut self, id: &str, outcome: Outcome) -> bool {
        let Some(piece) = self.tracked.get_mut(id) else { return false };
        let running = !piece.is_over();
        piece.stop = Some(Stop { outcome, asking: running, was_running: false });
        running
    }

    /// The agent has answered the stop, or was not asked. `was_running`: the piece was found running.
    pub fn stop_answered(&mut self, id: &str, was_running: bool) {
        self.with(id, |piece| {
            if let Some(stop) = &mut piece.stop {
                stop.asking = false;
                stop.was_running = was_running;
            }
        });
    }

    /// It is being ended along with the agent, so what the agent says of its ending from now on is not the cause.
    pub fn mark_shutdown(&mut self, id: &str, outcome: Outcome) {
        self.with(id, |piece| {
            if !piece.is_over() {
                piece.stop.get_or_insert(Stop { outcome, asking: false, was_running: true });
            }
        });
    }

    /// The process that reported the work has ended, so nothing more will be heard of any piece.
    pub fn lose_reporter(&mut self) {
        for piece in self.tracked.values_mut() {
            let own = piece.reported.take().map(|reported| reported.outcome);
            piece.reported =
                Some(ReportedEnding { outcome: own.unwrap_or(Outcome::AgentExit), from: Some(Feed::Tap) });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tracked.is_empty()
    }

    pub fn abandon_stop(&mut self, id: &str) {
        self.with(id, |piece| piece.stop = None);
    }

    pub fn learn(&mut self, fact: Fact, now: Instant) {
        match fact {
            Fact::Seen(observation) => self.see(*observation, now),
            Fact::Listed(list, ids) => {
                let ids: HashSet<_> = ids.into_iter().collect();
                for (id, piece) in &mut self.tracked {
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
                self.with(&id, |piece| piece.take_reported_ending(ReportedEnding { outcome, from }))
            }
            Fact::CannotPeek(id) => self.with(&id, |piece| piece.known.feed = Feed::Notices),
            Fact::Reused(id) => self.ended.retain(|ended| *ended != id),
        }
    }

    /// What follows from all that was learned. Call it after each batch of facts, and at `deadline`.
    pub fn actions(&mut self, now: Instant) -> Vec<(NativeId, Action)> {
        if self.busy {
            self.busy_at = Some(now);
        }
        let mut actions = Vec::new();
        let mut ended = Vec::new();
        for (id, piece) in &mut self.tracked {
            let mut act = |action| actions.push((id.clone(), action));
            let described = match piece.known.kind() {
                Kind::Eval => piece.known.command.is_some(),
                _ if self.companion => piece.known.announced,
                _ => piece.known.command.is_some(),
            };
            let due =
                now >= piece.first_seen + DESCRIPTION_WAIT || piece.is_over() || !piece.unwritten.is_empty();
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
            self.tracked.remove(&id);
            self.ended.truncate(REMEMBERED_ENDINGS - 1);
            self.ended.push_front(id);
        }
        actions
    }

    pub fn deadline(&self) -> Option<Instant> {
        let due = |piece: &Tracked| match piece.shown {
            None => Some(piece.first_seen + DESCRIPTION_WAIT),
            Some(_) => piece.ends_at(self.busy_at),
        };
        self.tracked.values().filter_map(due).min()
    }

    /// The agent is gone with all its processes. What had not ended by itself ends with `outcome`.
    pub fn finish(self, outcome: &Outcome) -> Vec<(NativeId, Action)> {
        let mut actions = Vec::new();
        for (id, mut piece) in self.tracked {
            let mut act = |action| actions.push((id.clone(), action));
            piece.flush(&mut act);
            // An agent that is ending kills its work, and calls that its own doing.
            let own = piece.outcome().filter(|own| *own != Outcome::Agent);
            act(Action::End(own.unwrap_or_else(|| outcome.clone())));
        }
        actions
    }

    fn with(&mut self, id: &str, change: impl FnOnce(&mut Tracked)) {
        if let Some(piece) = self.tracked.get_mut(id) {
            change(piece);
        }
    }

    fn see(&mut self, mut observation: Observation, now: Instant) {
        if let Some(piece) = self.tracked.get_mut(&observation.id) {
            piece.known = piece.known.clone().merged(observation);
        } else if !self.ended.contains(&observation.id) {
            if self.tracked.len() >= MAX_RUNNING {
                self.untracked = Some(observation);
                return;
            }
            if observation.kind() == Kind::Eval && self.peeks_at_cells {
                observation.feed = Feed::Peeks;
            }
            self.tracked.insert(observation.id.clone(), Tracked::new(observation, now));
        }
    }

    /// The monitors with this description, oldest first.
    fn monitors(&mut self, description: &str) -> Vec<&mut Tracked> {
        let matches = |piece: &&mut Tracked| {
            piece.known.kind() == Kind::Monitor
                && piece.known.details.description.as_deref() == Some(description)
        };
        let mut monitors: Vec<_> = self.tracked.values_mut().filter(matches).collect();
        monitors.sort_by_key(|piece| (piece.known.started_at, piece.first_seen));
        monitors
    }

    fn place_monitor(&mut self, description: &str, command: Option<String>, pid: i32) {
        if self.tracked.values().all(|piece| piece.known.pid != Some(pid)) {
            let fits = |piece: &&mut Tracked| piece.known.pid.is_none() && piece.known.command == command;
            if let Some(piece) = self.monitors(description).into_iter().find(fits) {
                piece.known.pid = Some(pid);
            }
        }
    }

    fn take_monitor_notice(&mut self, text: &str, ids: &[NativeId]) {
        let known: Vec<_> =
            self.tracked.values().filter_map(|piece| piece.known.details.description.clone()).collect();
        for event in notices::monitor_events(text, &known.iter().map(String::as_str).collect::<Vec<_>>()) {
            let mut candidates = self.monitors(event.description);
            candidates.retain(|piece| ids.is_empty() || ids.contains(&piece.known.id));
            // If the agent gives no ids, monitors with one description differ only in which of them is over.
            candidates.sort_by_key(|piece| piece.is_over() != event.outcome.is_some());
            let Some(piece) = candidates.into_iter().next().filter(|piece| piece.known.feed == Feed::Notices)
            else {
                continue;
            };
            piece.unwritten.push(Action::Write(event.lines));
            if let Some(outcome) = event.outcome {
                piece.take_reported_ending(ReportedEnding { outcome, from: Some(Feed::Notices) });
            }
        }
    }
}

impl Tracked {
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
            reported: None,
            over_since: None,
            stop: None,
        }
    }

    fn set_listed(&mut self, list: List, listed: bool) {
        let was_listed = self.on_lists.contains(&list);
        self.on_lists.retain(|other| *other != list);
        if listed {
            self.on_lists.push(list);
        }
        if listed != was_listed {
            self.delisted = was_listed;
        }
    }

    fn take_window(&mut self, from: Feed, text: &str, cut: bool) {
        if from >= self.known.feed {
            let (doubt, new) = self.stitcher.advance(text, cut);
            if let Some(doubt) = doubt {
                self.unwritten.push(Action::Remark(doubt.remark().to_owned()));
            }
            if !new.is_empty() {
                self.unwritten.push(Action::Write(new.to_owned()));
            }
        }
    }

    fn take_reported_ending(&mut self, reported: ReportedEnding) {
        if self.reported.as_ref().is_none_or(|earlier| earlier.from <= reported.from) {
            // A peek at a cell that ran out of time says only that it was cancelled.
            let timed_out = self.reported.as_ref().is_some_and(|earlier| earlier.outcome == Outcome::Timeout);
            self.reported = Some(if timed_out {
                ReportedEnding { outcome: Outcome::Timeout, ..reported }
            } else {
                reported
            });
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
        match (self.known.feed, self.known.kind()) {
            (Feed::Tap, _) | (Feed::Peeks, Kind::Eval) => None,
            (Feed::Nothing, _) => {
                Some("no output; this subagent runs where backroom's companion is not loaded")
            }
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
        let being_stopped = self.stop.as_ref().is_some_and(|stop| stop.was_running);
        match self.presence {
            _ if self.stop.as_ref().is_some_and(|stop| stop.asking) => false,
            Presence::Root => false,
            Presence::DescendantsOnly => !being_stopped,
            Presence::Nobody => true,
            Presence::Unknown => self.reported.is_some() || self.delisted,
        }
    }

    fn ends_at(&self, busy_at: Option<Instant>) -> Option<Instant> {
        let since = self.over_since?;
        Some(match &self.reported {
            Some(reported) if reported.from >= Some(self.known.feed) => since,
            _ if self.known.feed == Feed::Nothing => since,
            _ if self.stop.is_some() => since + STOPPED_LAST_OUTPUT_WAIT,
            Some(_) => since + LAST_OUTPUT_WAIT,
            None => {
                (busy_at.map_or(since, |at| at.max(since)) + LAST_OUTPUT_WAIT).min(since + BUSY_OUTCOME_WAIT)
            }
        })
    }

    fn outcome(&self) -> Option<Outcome> {
        let reported = self.reported.as_ref().map(|reported| reported.outcome.clone());
        self.stop.as_ref().filter(|stop| stop.was_running).map(|stop| stop.outcome.clone()).or(reported)
    }
}
