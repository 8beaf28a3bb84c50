//! What an OmO agent says about its background work, whichever way it said it.

use crate::util::Millis;
use crate::work::{Details, Evaluation, Kind, Matching, Outcome, Specifics};

/// The agent's own id for a piece of work, such as `bash_1` or a cell's tool call id.
pub type NativeId = String;

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Seen(Box<Observation>),
    /// The whole of one of the agent's lists. What was on it and is not has ended.
    Listed(List, Vec<NativeId>),
    /// The manifest names a monitor's process, but not its id.
    MonitorProcess {
        description: String,
        command: Option<String>,
        pid: i32,
    },
    /// New output, exactly.
    Output(NativeId, String),
    /// So many characters were lost before they reached us.
    Dropped(NativeId, u64),
    /// The latest output, overlapping what came before by an unknown amount. `cut`: it is not all there is.
    Window {
        id: NativeId,
        from: Feed,
        text: String,
        cut: bool,
    },
    /// A notice with the lines of one or more monitors. Older agents do not give `ids`.
    MonitorNotice {
        text: String,
        ids: Vec<NativeId>,
    },
    /// `from` is the feed that has now said its last, if this came with the last output.
    Ended {
        id: NativeId,
        outcome: Outcome,
        from: Option<Feed>,
    },
    /// It cannot be peeked at after all.
    CannotPeek(NativeId),
    /// A new cell has this id, which an earlier one may have had.
    Reused(NativeId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum List {
    Terminals,
    Monitors,
    Cells,
    Manifest,
}

/// Where a piece's output comes from, worst first.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Eq, Ord)]
pub enum Feed {
    /// Only a manifest tells of it.
    Nothing,
    #[default]
    Notices,
    /// Polled: a cell's tail, or a terminal's screen.
    Peeks,
    Tap,
}

/// Something learned of a running piece. Observations of one piece add up.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub id: NativeId,
    pub command: Option<String>,
    pub cwd: Option<String>,
    pub shell: Option<String>,
    pub started_at: Option<Millis>,
    pub pid: Option<i32>,
    pub details: Details,
    pub feed: Feed,
    /// The companion announced it, and so can stop it.
    pub announced: bool,
    /// A tool call is waiting for it.
    pub foreground: bool,
}

impl Observation {
    pub fn new(id: impl Into<NativeId>, kind: Kind) -> Self {
        Self {
            id: id.into(),
            command: None,
            cwd: None,
            shell: None,
            started_at: None,
            pid: None,
            details: Details::new(kind),
            feed: Feed::Notices,
            announced: false,
            foreground: false,
        }
    }

    /// Keeps what identifies the piece as first learned, and takes what can change from `later`.
    pub fn merged(self, later: Self) -> Self {
        let known = self.details;
        let new = later.details;
        let specifics = match (known.specifics, new.specifics) {
            (Specifics::Monitor(known), Specifics::Monitor(new)) => Specifics::Monitor(Matching {
                filter: known.filter.or(new.filter),
                match_count: new.match_count.or(known.match_count),
                ..known
            }),
            (Specifics::Eval(known), Specifics::Eval(new)) => Specifics::Eval(Evaluation {
                language: known.language.or(new.language),
                queued: new.queued.or(known.queued),
            }),
            (known, _) => known,
        };
        Self {
            command: self.command.or(later.command),
            cwd: self.cwd.or(later.cwd),
            shell: self.shell.or(later.shell),
            started_at: self.started_at.or(later.started_at),
            pid: self.pid.or(later.pid),
            feed: self.feed.max(later.feed),
            announced: self.announced || later.announced,
            // Work can move to the background, but never back.
            foreground: self.foreground && later.foreground,
            details: Details {
                takes_input: new.takes_input.or(known.takes_input),
                description: known.description.or(new.description),
                deadline_at: new.deadline_at.or(known.deadline_at),
                specifics,
                ..known
            },
            ..self
        }
    }

    pub fn kind(&self) -> Kind {
        self.details.kind()
    }

    /// What to list it as.
    pub fn title(&self) -> String {
        let known = self.command.clone().or_else(|| self.details.description.clone());
        known.unwrap_or_else(|| format!("{} {}", self.kind().noun(), self.id))
    }
}

impl From<Observation> for Fact {
    fn from(observation: Observation) -> Self {
        Self::Seen(Box::new(observation))
    }
}
