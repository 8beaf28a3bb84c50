//! The lines of a report and of its answer. The events are those of Vakyartha's sandbox.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::json::{self, Object};

const MAX_EXECUTION_ID_BYTES: usize = 256;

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
    pub size_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Telemetry {
    pub elapsed_ms: Option<u64>,
    pub cpu_percent: Option<f64>,
    pub memory_bytes: Option<u64>,
}

#[derive(Deserialize)]
pub struct Finished {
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
    /// The error is for the reporter.
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            kind: String,
            execution_id: String,
        }
        if line.contains(&0) {
            return Err("it holds a NUL byte. Send UTF-8, not UTF-16".to_owned());
        }
        if !line.trim_ascii_start().starts_with(b"{") {
            return Err("expected one JSON object on each line".to_owned());
        }
        let Head { kind, execution_id: execution } = fields(line)?;
        if execution.len() > MAX_EXECUTION_ID_BYTES {
            return Err(format!("execution_id: it may have {MAX_EXECUTION_ID_BYTES} bytes"));
        }
        let event = match &*kind {
            "ExecutionStarted" => Event::Started(fields(line)?),
            "ExecutionFinished" => Event::Finished(fields(line)?),
            "Stdout" | "Stderr" => Event::Progress(Progress::Output(fields(line)?)),
            "OutputTruncated" => Event::Progress(Progress::Truncated),
            "PackageInstalled" => Event::Progress(Progress::Packages(fields(line)?)),
            "ArtifactGenerated" => Event::Progress(Progress::Artifact(fields(line)?)),
            "ProcessTelemetry" => Event::Progress(Progress::Telemetry(fields(line)?)),
            _ => Event::Progress(Progress::Other(fields(line)?)),
        };
        Ok(Self { kind, execution, event })
    }
}

/// The decoder sees one line at a time, so its own line number would mislead.
fn fields<T: DeserializeOwned>(line: &[u8]) -> Result<T, String> {
    json::decode(line).map_err(|error| error.to_string().replace(" at line 1 column ", " at column "))
}
