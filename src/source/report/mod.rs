//! Work that another program tells us about, as a stream of execution events.

mod execution;
mod rejection;
pub mod wire;

use std::collections::HashMap;

use bytes::Bytes;
use execution::Execution;
use futures_util::{Stream, TryStreamExt};
use rejection::Rejection;
use tokio::sync::mpsc;
pub use wire::Reply;
use wire::{Entry, Event, Started};

use super::Owner;
use crate::board::{Board, Control, MAX_RUNNING, next_control};
use crate::lines::{BodyLines, Line};
use crate::opencode::{Folder, SessionId};
use crate::util::spawn;
use crate::work::Outcome;

pub const MAX_LINE_BYTES: usize = 1 << 20;
/// How many rejections may wait for a reporter that is not reading yet. Further ones are counted.
const MAX_UNREAD_REJECTIONS: usize = 1024;
/// A rejection may quote its line, and is cut here.
const MAX_MESSAGE_BYTES: usize = 500;

/// What holds for all the work of one report.
pub struct Terms {
    pub owner: Option<Owner>,
    /// Where work with no session is listed.
    pub folder: Folder,
    /// The reporter reads our replies, and obeys a stop.
    pub stoppable: bool,
}

/// Finds the session that a start names.
pub trait Owners: Send + Sync + 'static {
    type Error: std::error::Error + Send + Sync;

    fn open(&self, session: &SessionId) -> impl Future<Output = Result<Owner, Self::Error>> + Send;
}

struct Report<O> {
    board: Board,
    owners: O,
    terms: Terms,
    replies: mpsc::Sender<Reply>,
    open: HashMap<String, Execution>,
    /// The first line whose rejection found no room, and how many there were.
    unanswered: Option<(u64, u64)>,
}

/// Turns a report's bytes into UTF-8. They are that already, unless they start with a byte-order mark of UTF-16.
pub fn decode<E>(chunks: impl Stream<Item = Result<Bytes, E>>) -> impl Stream<Item = Result<Bytes, E>> {
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    chunks.map_ok(move |chunk| {
        let capacity = decoder.max_utf8_buffer_length(chunk.len()).expect("a chunk fits in memory");
        let mut text = String::with_capacity(capacity);
        let _ = decoder.decode_to_string(&chunk, &mut text, false);
        text.into()
    })
}

/// Follows a report to its end, and gives the replies to it. Reading never waits for them to be taken.
pub fn follow(board: Board, owners: impl Owners, terms: Terms, lines: BodyLines) -> mpsc::Receiver<Reply> {
    let (replies, answer) = mpsc::channel(MAX_UNREAD_REJECTIONS + MAX_RUNNING);
    let report = Report { board, owners, terms, replies, open: HashMap::new(), unanswered: None };
    spawn(report.run(lines));
    answer
}

impl<O: Owners> Report<O> {
    async fn run(mut self, mut lines: BodyLines) {
        let mut number = 0;
        loop {
            let next_line = async {
                self.board.wait_for_store().await;
                lines.next().await
            };
            tokio::select! {
                line = next_line => {
                    let Some(line) = line else { break };
                    number += 1;
                    if let Err(rejection) = self.read(line).await {
                        self.reject(number, &rejection);
                    }
                    tokio::task::consume_budget().await;
                }
                (name, control) = next_control(&mut self.open) => self.handle_control(name, control),
            }
        }
        for execution in self.open.into_values() {
            execution.end(Outcome::Lost);
        }
        if let Some((line, count)) = self.unanswered {
            let message =
                format!("{count} rejections, from this line on, were left out: the answer was not read");
            let _ = self.replies.send(Reply::Rejected { line, message }).await;
        }
    }

    async fn read(&mut self, line: Line) -> Result<(), Rejection> {
        let Line::Whole(line) = line else {
            return Err(Rejection::TooLong);
        };
        // Files that were joined may each start with a byte-order mark.
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii_end();
        if line.is_empty() {
            return Ok(());
        }
        let Entry { kind, execution: name, event } = Entry::parse(line)?;
        let not_open = || Rejection::NotOpen(name.clone());
        match event {
            Event::Started(started) => self.start(name, started).await,
            Event::Progress(progress) => {
                self.open.get_mut(&name).ok_or_else(not_open)?.advance(&kind, progress)
            }
            Event::Finished(finished) => self.open.remove(&name).ok_or_else(not_open)?.finish(finished),
        }
    }

    async fn start(&mut self, name: String, started: Started) -> Result<(), Rejection> {
        if self.open.contains_key(&name) {
            return Err(Rejection::AlreadyStarted(name));
        }
        let owner = match started.owner_session_id.as_deref() {
            None | Some("") => self.terms.owner.clone(),
            Some(id) => Some(self.owner(id).await?),
        };
        let mut work = execution::describe(started, self.terms.folder.clone());
        work.unstoppable = (!self.terms.stoppable).then(|| "its reporter takes no stops".to_owned());
        let observer = owner.map(|owner| owner.take_on(&mut work));
        let execution = Execution::open(self.board.clone(), work, observer).map_err(|_| Rejection::Full)?;
        self.open.insert(name, execution);
        Ok(())
    }

    async fn owner(&self, id: &str) -> Result<Owner, Rejection> {
        let id = id.parse().map_err(|error| Rejection::Owner(Box::new(error)))?;
        self.owners.open(&id).await.map_err(|error| Rejection::Owner(Box::new(error)))
    }

    fn handle_control(&mut self, name: String, control: Control) {
        let Control::Stop(outcome) = control else { return };
        let Some(execution) = self.open.get_mut(&name) else { return };
        if outcome == Outcome::Shutdown {
            // It runs on elsewhere, and we will not see it end.
            if let Some(execution) = self.open.remove(&name) {
                execution.end(Outcome::Lost);
            }
        } else if self.replies.try_send(Reply::Stop { execution_id: name }).is_ok() {
            execution.await_stop(outcome);
        } else {
            execution.handle.stop_failed("its reporter is not reading the answer");
        }
    }

    fn reject(&mut self, line: u64, rejection: &Rejection) {
        let mut message = rejection.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        // The rest of the room is kept for stops.
        if self.replies.capacity() > MAX_RUNNING {
            let _ = self.replies.try_send(Reply::Rejected { line, message });
        } else {
            self.unanswered.get_or_insert((line, 0)).1 += 1;
        }
    }
}
