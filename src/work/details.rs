//! The kinds of work, and what is known of each. Clients get these fields as they are.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::util::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Terminal,
    Monitor,
    Eval,
    Command,
    Reported,
}

impl Kind {
    /// The name that the API uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Terminal => "terminal",
            Self::Monitor => "monitor",
            Self::Eval => "eval",
            Self::Command => "command",
            Self::Reported => "reported",
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Terminal => "terminal session",
            Self::Monitor => "monitor",
            Self::Eval => "eval cell",
            Self::Command => "command",
            Self::Reported => "reported command",
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Details {
    #[serde(flatten)]
    pub specifics: Specifics,
    pub description: Option<String>,
    pub deadline_at: Option<Millis>,
    pub takes_input: Option<bool>,
    /// It was stopped, and did not end within the grace period.
    pub needed_kill: Option<bool>,
}

/// The kind, with what only that kind has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Specifics {
    Terminal,
    Monitor(Matching),
    Eval(Evaluation),
    Command,
    Reported(Products),
}

impl Details {
    pub fn new(kind: Kind) -> Self {
        Self::with_filter(kind, None)
    }

    /// Only a monitor keeps the filter.
    pub fn with_filter(kind: Kind, filter: Option<String>) -> Self {
        Self::of(match kind {
            Kind::Terminal => Specifics::Terminal,
            Kind::Monitor => Specifics::Monitor(Matching { filter, ..Matching::default() }),
            Kind::Eval => Specifics::Eval(Evaluation::default()),
            Kind::Command => Specifics::Command,
            Kind::Reported => Specifics::Reported(Products::default()),
        })
    }

    pub fn of(specifics: Specifics) -> Self {
        Self { specifics, description: None, deadline_at: None, takes_input: None, needed_kill: None }
    }

    pub fn kind(&self) -> Kind {
        match self.specifics {
            Specifics::Terminal => Kind::Terminal,
            Specifics::Monitor(_) => Kind::Monitor,
            Specifics::Eval(_) => Kind::Eval,
            Specifics::Command => Kind::Command,
            Specifics::Reported(_) => Kind::Reported,
        }
    }

    pub fn monitor(&self) -> Option<&Matching> {
        if let Specifics::Monitor(monitor) = &self.specifics { Some(monitor) } else { None }
    }

    pub fn cell(&self) -> Option<&Evaluation> {
        if let Specifics::Eval(cell) = &self.specifics { Some(cell) } else { None }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Matching {
    pub filter: Option<String>,
    pub match_count: Option<u64>,
    /// For a monitor that we run: the offset in its log up to which matches have been reported. No client gets it.
    pub matched_to: Option<u64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Evaluation {
    pub language: Option<String>,
    pub queued: Option<bool>,
}

/// What reported work is written in, and what it has installed and made.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Products {
    pub language: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
}

/// A file that reported work says it made. The path is another machine's, so it is shown and never opened.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    pub path: String,
    pub mime_type: Option<String>,
    pub size_bytes: Option<u64>,
}
