//! One piece of reported work, from its start to its finish.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::rejection::{MAX_LISTED, MAX_NAME_BYTES, Rejection};
use super::wire::{Finished, Generated, Progress, Started, Telemetry};
use crate::board::{self, Board, OWN_ENTRY_KINDS, WorkHandle, WorkObserver};
use crate::json::{self, Object};
use crate::opencode::Folder;
use crate::process::Usage;
use crate::source::new_work;
use crate::work::{Artifact, Change, KILL_TIMEOUT, Kind, Origin, Outcome, Products, Specifics, Work};

/// The command, and each other text of a start, is cut here.
const MAX_PREVIEW_CHARS: usize = 2000;
/// Telemetry comes often, and would push all else out of the journal.
const TELEMETRY_JOURNAL_INTERVAL: Duration = Duration::from_secs(10);

pub struct Execution {
    board: Board,
    work: Work,
    pub handle: WorkHandle,
    /// The outcome of the stop that the reporter was asked for, and when the board gives that stop up.
    stopping: Option<(Outcome, Instant)>,
    telemetry_journalled_at: Option<Instant>,
    /// Events of unknown kinds, for which work with no session has no journal.
    unknown_events: u64,
}

/// The work that a start describes.
pub fn describe(started: Started, folder: Folder) -> Work {
    let cut = |text: String| text.chars().take(MAX_PREVIEW_CHARS).collect::<String>();
    let given = |text: Option<String>| text.filter(|text| !text.is_empty()).map(cut);
    let mut work = new_work(Origin::Reported, Kind::Reported, cut(started.code_preview), folder);
    work.cwd = given(started.scratch_dir).unwrap_or(work.cwd);
    work.shell = given(started.tool).unwrap_or_default();
    work.details.specifics =
        Specifics::Reported(Products { language: given(started.language), ..Products::default() });
    work
}

impl AsMut<WorkHandle> for Execution {
    fn as_mut(&mut self) -> &mut WorkHandle {
        &mut self.handle
    }
}

impl Execution {
    pub fn open(
        board: Board,
        work: Work,
        observer: Option<Arc<dyn WorkObserver>>,
    ) -> Result<Self, board::Error> {
        let handle = board.open(work.clone(), observer)?;
        Ok(Self { board, work, handle, stopping: None, telemetry_journalled_at: None, unknown_events: 0 })
    }

    pub fn advance(&mut self, kind: &str, progress: Progress) -> Result<(), Rejection> {
        match progress {
            Progress::Output(output) => self.handle.write(output.chunk.as_bytes()),
            Progress::Truncated => {
                self.handle.log().remark("the reporter dropped output here");
                self.journal(kind, Object::new());
            }
            Progress::Packages(installed) => {
                self.journal(kind, json::object(&installed));
                self.list(installed.packages, add_package)?;
            }
            Progress::Artifact(generated) => {
                self.journal(kind, json::object(&generated));
                let Generated { path, mime_type, size_bytes } = generated;
                self.list([Artifact { path, mime_type, size_bytes }], add_artifact)?;
            }
            Progress::Telemetry(telemetry) => self.measure(kind, &telemetry),
            Progress::Other(_) if OWN_ENTRY_KINDS.contains(&kind) => {
                return Err(Rejection::ReservedKind(kind.to_owned()));
            }
            Progress::Other(_) if self.work.session.is_none() => self.unknown_events += 1,
            Progress::Other(fields) => self.journal(kind, fields),
        }
        Ok(())
    }

    /// The reporter has been asked to stop it.
    pub fn await_stop(&mut self, outcome: Outcome) {
        self.stopping = Some((outcome, Instant::now() + KILL_TIMEOUT));
    }

    /// Ends the work, even if not all of its artifacts can be listed.
    pub fn finish(mut self, finished: Finished) -> Result<(), Rejection> {
        let paths = finished.artifacts.into_iter().flatten();
        let listed = self.list(paths.map(|path| Artifact { path, ..Artifact::default() }), add_artifact);
        let stop = self.stopping.take().filter(|(_, given_up_at)| Instant::now() < *given_up_at);
        self.end(stop.map_or(Outcome::Exit(finished.exit_code), |(outcome, _)| outcome));
        listed.map_err(|reason| Rejection::EndedAnyway(Box::new(reason)))
    }

    pub fn end(mut self, outcome: Outcome) {
        if self.unknown_events > 0 {
            self.handle.log().remark(&format!(
                "events of unknown kinds, not kept for lack of a session: {}",
                self.unknown_events
            ));
        }
        self.handle.end(outcome);
    }

    /// Adds all that fit, and gives the reason why the last of the others did not.
    fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        add: fn(&mut Products, T) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let Specifics::Reported(products) = &mut self.work.details.specifics else { return Ok(()) };
        let refusal = items.into_iter().filter_map(|item| add(products, item).err()).last();
        self.handle.change(Change::Described(self.work.details.clone()));
        refusal.map_or(Ok(()), Err)
    }

    fn measure(&mut self, kind: &str, telemetry: &Telemetry) {
        let Telemetry { cpu_percent, memory_bytes, .. } = *telemetry;
        self.handle.report_usage(Usage { cpu_percent, memory_bytes, ..Usage::default() });
        if self.telemetry_journalled_at.is_none_or(|at| at.elapsed() >= TELEMETRY_JOURNAL_INTERVAL) {
            self.telemetry_journalled_at = Some(Instant::now());
            self.journal(kind, json::object(telemetry));
        }
    }

    fn journal(&self, kind: &str, fields: Object) {
        self.board.journal(&self.work, kind, fields);
    }
}

fn add_package(Products { packages, .. }: &mut Products, package: String) -> Result<(), Rejection> {
    if !packages.contains(&package) {
        ensure_room("packages", packages.len(), &package)?;
        packages.push(package);
    }
    Ok(())
}

/// What is said of a path later adds to what was said before.
fn add_artifact(Products { artifacts, .. }: &mut Products, new: Artifact) -> Result<(), Rejection> {
    ensure_room("mime_type", 0, new.mime_type.as_deref().unwrap_or_default())?;
    match artifacts.iter_mut().find(|known| known.path == new.path) {
        Some(known) => {
            known.mime_type = new.mime_type.or(known.mime_type.take());
            known.size_bytes = new.size_bytes.or(known.size_bytes);
        }
        None => {
            ensure_room("artifacts", artifacts.len(), &new.path)?;
            artifacts.push(new);
        }
    }
    Ok(())
}

fn ensure_room(field: &'static str, listed: usize, name: &str) -> Result<(), Rejection> {
    if listed >= MAX_LISTED {
        return Err(Rejection::ListFull(field));
    }
    if name.len() > MAX_NAME_BYTES {
        return Err(Rejection::NameTooLong(field));
    }
    Ok(())
}
