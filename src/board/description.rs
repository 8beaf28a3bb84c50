//! Work as clients see it: OpenCode's `Shell.Info`, and our own item with its CPU, memory and ports.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::log::LogDir;
use crate::opencode::{SessionId, ShellId, ShellInfo, ShellStatus, ShellTime};
use crate::process::Usage;
use crate::util::Millis;
use crate::work::{
    CommandOptions, Details, Kind, Outcome, RestartPolicy, SeriesEnd, Specifics, Watched, Work,
};

/// A row of the work-status snapshot and of `backroom ps`. What we do not know is left out.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub id: ShellId,
    #[serde(rename = "sessionID")]
    pub session: Option<SessionId>,
    /// The title of that session, if it is a subagent's. Only `GET /backroom/work` gives it.
    pub subagent: Option<String>,
    pub command: String,
    pub directory: String,
    pub status: ShellStatus,
    pub stoppable: bool,
    /// A stop is under way. Only lists give it.
    pub stopping: Option<bool>,
    pub pid: Option<i32>,
    pub started_at: Millis,
    pub ended_at: Option<Millis>,
    pub exit: Option<i32>,
    pub signal: Option<String>,
    pub cause: Option<String>,
    pub failed: Option<bool>,
    pub last_output_at: Option<Millis>,
    /// The URL of the server that runs it, if that is another live server.
    pub server: Option<String>,
    /// Its server did not answer, so this is only what was last stored.
    pub server_silent: Option<bool>,
    #[serde(flatten)]
    pub options: CommandOptions,
    #[serde(flatten)]
    pub service: ServiceFields,
    #[serde(flatten)]
    pub watched: Option<Watched>,
    #[serde(flatten)]
    pub details: Details,
    #[serde(flatten)]
    pub usage: Usage,
}

/// The place of a piece of work among the runs of its service.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceFields {
    pub procfile: Option<String>,
    pub assigned_port: Option<u16>,
    pub restart: Option<RestartPolicy>,
    pub restarts: Option<u32>,
    pub restart_at: Option<Millis>,
    pub restart_error: Option<String>,
    pub replaced_by: Option<ShellId>,
}

/// `metadata.backroom`
#[skip_serializing_none]
#[derive(Serialize)]
struct OwnMetadata<'a> {
    kind: Kind,
    stoppable: bool,
    cause: Option<&'static str>,
    #[serde(flatten)]
    watched: Option<&'a Watched>,
}

pub fn shell_info(work: &Work, log: &LogDir) -> ShellInfo {
    let ours = OwnMetadata {
        kind: work.kind(),
        stoppable: is_stoppable(work),
        cause: work.outcome().map(Outcome::cause),
        watched: work.watched(),
    };
    let mut metadata = work.metadata.with("backroom", &ours);
    if let Some(session) = &work.session {
        metadata = metadata.with("sessionID", session);
    }
    ShellInfo {
        id: work.id.clone(),
        status: work.status(),
        command: work.command.clone(),
        cwd: work.cwd.clone(),
        shell: work.shell.clone(),
        file: log.latest().to_string_lossy().into_owned(),
        pid: work.pid,
        exit: work.exit(),
        signal: work.signal(),
        metadata,
        time: ShellTime { started: work.started_at, completed: work.ending.as_ref().map(|ending| ending.at) },
    }
}

impl Item {
    /// The item without what has to be read from the disk or from processes.
    pub(super) fn of(work: &Work) -> Self {
        let mut details = work.details.clone();
        if work.ending.is_some() {
            details.takes_input = None;
        }
        if let Specifics::Monitor(monitor) = &mut details.specifics {
            monitor.matched_to = None;
        }
        Self {
            id: work.id.clone(),
            session: work.session.clone(),
            subagent: None,
            command: work.command.clone(),
            directory: work.location.directory.clone(),
            status: work.status(),
            stoppable: is_stoppable(work),
            stopping: None,
            pid: work.pid,
            started_at: work.started_at,
            ended_at: work.ending.as_ref().map(|ending| ending.at),
            exit: work.exit(),
            signal: work.signal(),
            cause: work.outcome().map(|outcome| outcome.cause().to_owned()),
            failed: work.ending.is_some().then(|| work.has_failed()),
            last_output_at: None,
            server: None,
            server_silent: None,
            options: work.options().clone(),
            service: ServiceFields::of(work),
            watched: work.watched().cloned(),
            details,
            usage: Usage::default(),
        }
    }
}

impl ServiceFields {
    fn of(work: &Work) -> Self {
        let series = work.service.series.as_ref();
        Self {
            procfile: work.service.procfile.clone(),
            assigned_port: work.service.port,
            restart: series.map(|series| series.policy),
            restarts: series.map(|series| series.restarts).filter(|&restarts| restarts > 0),
            restart_at: work.restart_at(),
            restart_error: match series.and_then(|series| series.end.as_ref()) {
                Some(SeriesEnd::Abandoned(reason)) => Some(reason.clone()),
                Some(SeriesEnd::Stopped) | None => None,
            },
            replaced_by: work.service.replaced_by.clone(),
        }
    }
}

fn is_stoppable(work: &Work) -> bool {
    work.ending.is_none() && work.unstoppable.is_none()
}
