//! OpenCode in the person's own terminal. Its interface starts a service, which runs the commands. We join that
//! service as one more client, so it needs no link.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde::Deserialize;

use crate::agent::shared::watch::{
    AgentPart, FileTask, FoundWork, Link, LinkFile, Progress, RunningAgent, Sign, Task, TaskPlace, Watcher,
    file_name, folder, program_of,
};
use crate::agent::{Error, Finding};
use crate::board::WorkHandle;
use crate::json;
use crate::opencode::{Location, SessionId, ShellId, ShellInfo, ShellStatus};
use crate::process::Marks;
use crate::store::StateDir;
use crate::upstream::{self, Synthetic, Upstream};
use crate::util::read_limited;
use crate::work::{Outcome, Work};

const NAME: &str = "opencode";
const SESSION_VARIABLE: &str = "OPENCODE_SESSION_ID";
const MAX_SERVICE_FILE_BYTES: usize = 64 << 10;
/// How long the service may take to notice that a command has ended.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
const REPORT_INTERVAL: Duration = Duration::from_millis(50);
const TOOLS_PLUGIN: &str = include_str!("../../../../extensions/links/opencode.mjs");

pub struct OpenCodeWatcher;

#[async_trait]
impl Watcher for OpenCodeWatcher {
    fn name(&self) -> &'static str {
        NAME
    }

    fn variables(&self) -> &'static [&'static str] {
        &[SESSION_VARIABLE]
    }

    fn sign(&self, marks: &Marks) -> Option<Sign> {
        Some(Sign { conversation: Some(marks.get(SESSION_VARIABLE)?.to_owned()), ..Sign::default() })
    }

    fn part(&self, arguments: &[String]) -> Option<AgentPart> {
        let (_, rest) = program_of(arguments).filter(|(program, _)| file_name(program) == NAME)?;
        Some(if rest.first().is_some_and(|first| first == "serve") {
            AgentPart::Helper
        } else {
            AgentPart::Interface
        })
    }

    async fn ask_for_sign(&self, found: &FoundWork, _: &StateDir) -> Option<Sign> {
        let (_, shell) = find_shell(&service().ok()?, found).await?;
        Some(Sign { conversation: shell.metadata.get("sessionID"), ..Sign::default() })
    }

    async fn task(&self, found: &FoundWork, work: &mut Work, place: &TaskPlace) -> Option<Box<dyn Task>> {
        let service = service().ok()?;
        let (location, shell) = find_shell(&service, found).await?;
        // The service cannot have us open any file but one that is named for the shell.
        let file = Some(Path::new(&shell.file)).filter(|file| file.ends_with(format!("{}.out", shell.id)));
        let output = FileTask::new(File::open(file.filter(|file| file.is_file())?).ok()?, place);
        (work.command, work.shell) = (shell.command, shell.shell);
        Some(Box::new(Shell { service, location, id: shell.id, output }))
    }

    async fn tell(&self, found: &FoundWork, note: &str, _: &StateDir) -> Result<(), Error> {
        let session: Option<SessionId> = found.sign.conversation.as_ref().and_then(|id| id.parse().ok());
        let session = session.ok_or_else(|| Error::Refused("its session is not known".to_owned()))?;
        let description = Some("A note from backroom".to_owned());
        let message = Synthetic { text: note.to_owned(), description, ..Synthetic::default() };
        service()?.api.tell(&session, &message).await.map_err(refused)
    }

    fn link_files(&self, link: &Link) -> Vec<LinkFile> {
        let plugin = folder("XDG_CONFIG_HOME", ".config").join("opencode/plugins/backroom.js");
        Vec::from_iter(link.tools.then(|| LinkFile::script(plugin, TOOLS_PLUGIN, link)))
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("2.2.5")
    }

    async fn diagnose(&self, running: &[RunningAgent], _: &StateDir) -> Option<Finding> {
        running.first()?;
        let error = match service() {
            Ok(service) => service.api.locations().await.map_err(refused).err()?,
            Err(error) => error,
        };
        Some(Finding::Note(format!("it has only the scan, because its service cannot be joined: {error}")))
    }
}

fn service_file() -> PathBuf {
    folder("XDG_STATE_HOME", ".local/state").join("opencode/service.json")
}

/// The file is read each time, since the service may have been started anew.
fn service() -> Result<Upstream, Error> {
    #[derive(Deserialize)]
    struct Service {
        url: String,
        password: String,
    }
    let file = service_file();
    let bytes = read_limited(&file, MAX_SERVICE_FILE_BYTES)
        .map_err(|error| Error::Refused(format!("cannot read {}: {error}", file.display())))?;
    // A decoder's own error could quote the password.
    let service: Option<Service> = json::decode_request(&bytes).ok();
    let upstream =
        service.and_then(|Service { url, password }| Some(Upstream::at(url.parse().ok()?, &password)));
    upstream.ok_or_else(|| Error::Refused(format!("{} is not in a form that backroom knows", file.display())))
}

/// The service's shell for a command, and its location.
async fn find_shell(service: &Upstream, found: &FoundWork) -> Option<(Location, ShellInfo)> {
    let mut locations = service.api.locations().await.ok()??;
    locations.sort_by_key(|location| Path::new(&location.directory) != found.project());
    for location in locations {
        let shells = service.api.shells(&location).await.ok().flatten().unwrap_or_default();
        if let Some(shell) = shells.into_iter().find(|shell| shell.pid == Some(found.leader.pid)) {
            return Some((location, shell));
        }
    }
    None
}

fn refused(error: upstream::Error) -> Error {
    Error::Refused(error.to_string())
}

struct Shell {
    service: Upstream,
    location: Location,
    id: ShellId,
    output: FileTask,
}

impl Shell {
    async fn reported_outcome(&self) -> Outcome {
        let deadline = Instant::now() + REPORT_TIMEOUT;
        while let Ok(Some(shell)) = self.service.api.shell(&self.location, &self.id).await {
            match shell.status {
                ShellStatus::Running if Instant::now() < deadline => {
                    tokio::time::sleep(REPORT_INTERVAL).await
                }
                ShellStatus::Running => break,
                ShellStatus::Killed => return Outcome::Agent,
                ShellStatus::Timeout => return Outcome::Timeout,
                ShellStatus::Exited => {
                    return shell
                        .exit
                        .map(Outcome::Exit)
                        .or(shell.signal.map(Outcome::Signal))
                        .unwrap_or(Outcome::Lost);
                }
            }
        }
        Outcome::Lost
    }
}

#[async_trait]
impl Task for Shell {
    async fn copy(&mut self, work: &mut WorkHandle) -> Progress {
        self.output.copy(work).await
    }

    fn positions(&self) -> Vec<u64> {
        self.output.positions()
    }

    fn stop_wakes_model(&self) -> bool {
        true
    }

    async fn stop(&mut self) -> Result<(), Error> {
        self.service.api.delete_shell(&self.location, &self.id).await.map_err(refused)
    }

    async fn finish(&mut self, work: &mut WorkHandle) -> Outcome {
        let outcome = self.reported_outcome().await;
        self.output.finish(work).await;
        outcome
    }
}
