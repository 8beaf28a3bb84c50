//! The lines of a report and of its answer. The events are those of Vakyartha's sandbox.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Number, Value};

use super::rejection::{MAX_EXECUTION_ID_BYTES, Rejection};
use crate::json::{self, Object};

const KINDS: [&str; 8] = [
    "ExecutionStarted",
    "ExecutionFinished",
    "Stdout",
    "Stderr",
    "OutputTruncated",
    "PackageInstalled",
    "ArtifactGenerated",
    "ProcessTelemetry",
];

/// One line of a report.
pub struct Entry {
    pub kind: String,
    /// The reporter's own name for the piece of work.
    pub execution: String,
    pub event: Event,
}

pub enum Event {
    Started(Started),
    Progress(Progress),
    Finished(Finished),
}

/// What happens between a start and a finish.
pub enum Progress {
    Output(Output),
    Truncated,
    Packages(Packages),
    Artifact(Generated),
    Telemetry(Telemetry),
    /// An event of a kind that we do not know, with all its fields.
    Other(Object),
}

#[derive(Deserialize)]
pub struct Started {
    pub owner_session_id: Option<String>,
    pub tool: Option<String>,
    pub code_preview: String,
    pub language: Option<String>,
    pub scratch_dir: Option<String>,
}

#[derive(Deserialize)]
pub struct Output {
    pub chunk: String,
}

#[derive(Serialize, Deserialize)]
pub struct Packages {
    pub packages: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Generated {
    pub path: String,
    pub mime_type: Option<String>,
    #[serde(default, deserialize_with = "whole")]
    pub size_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Telemetry {
    pub elapsed_ms: Option<Number>,
    pub cpu_percent: Option<f64>,
    #[serde(default, deserialize_with = "whole")]
    pub memory_bytes: Option<u64>,
}

#[derive(Deserialize)]
pub struct Finished {
    #[serde(deserialize_with = "whole")]
    pub exit_code: i32,
    pub artifacts: Option<Vec<String>>,
}

/// One line of the answer.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Reply {
    /// `line` counts from 1, blank lines included.
    Rejected {
        line: u64,
        message: String,
    },
    Stop {
        execution_id: String,
    },
}

impl Entry {
    pub fn parse(line: &[u8]) -> Result<Self, Rejection> {
        #[derive(Deserialize)]
        struct Head {
            kind: String,
            execution_id: String,
        }
        if !line.trim_ascii_start().starts_with(b"{") {
            return Err(Rejection::NotAnObject);
        }
        let Head { kind, execution_id: execution } = json::decode_request(line)?;
        if execution.len() > MAX_EXECUTION_ID_BYTES {
            return Err(Rejection::IdTooLong);
        }
        let event = match &*kind {
            "ExecutionStarted" => Event::Started(json::decode_request(line)?),
            "ExecutionFinished" => Event::Finished(json::decode_request(line)?),
            "Stdout" | "Stderr" => Event::Progress(Progress::Output(json::decode_request(line)?)),
            "OutputTruncated" => Event::Progress(Progress::Truncated),
            "PackageInstalled" => Event::Progress(Progress::Packages(json::decode_request(line)?)),
            "ArtifactGenerated" => Event::Progress(Progress::Artifact(json::decode_request(line)?)),
            "ProcessTelemetry" => Event::Progress(Progress::Telemetry(json::decode_request(line)?)),
            _ => match misspelled(&kind) {
                Some(meant) => return Err(Rejection::Misspelled { kind, meant }),
                None => Event::Progress(Progress::Other(json::decode_request(line)?)),
            },
        };
        Ok(Self { kind, execution, event })
    }
}

/// The kind that was probably meant. Taken for an unknown one, `stdout` would lose its output in silence.
fn misspelled(kind: &str) -> Option<&'static str> {
    let letters: String = kind.chars().filter(|character| character.is_alphanumeric()).collect();
    KINDS.into_iter().find(|known| known.eq_ignore_ascii_case(&letters))
}

/// Reads an integer, which some languages write as `3.0`.
fn whole<'de, D: Deserializer<'de>, T: DeserializeOwned>(field: D) -> Result<T, D::Error> {
    let value = Value::deserialize(field)?;
    let integer = value.as_f64().filter(|number| value.is_f64() && *number == *number as i64 as f64);
    T::deserialize(integer.map_or(value, |number| (number as i64).into())).map_err(D::Error::custom)
}
