//! The route that waits until a piece of work prints a line, listens on a port or ends.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use tokio::net::TcpStream;

use super::blocking::{Matchers, unreadable};
use crate::board::Item;
use crate::http::extract::Ids;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::log::{Excerpt, LastLine, Pattern, PatternOptions, Reader};
use crate::opencode::{ApiError, RequestPart, ShellId};
use crate::util::sleep_until;
use crate::work::Work;

const MATCH_INTERVAL: Duration = Duration::from_millis(50);
/// Longer, because each look lists processes.
const PORT_INTERVAL: Duration = Duration::from_millis(200);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// After this long at one look, a wait for a line lets the others have their turn.
const TURN: Duration = Duration::from_millis(10);
/// A wait with a shorter timeout still has this long to look at what is there already.
const FIRST_LOOK_TIMEOUT: Duration = Duration::from_millis(500);

/// Waits for a line do not queue behind searches.
static MATCHERS: Matchers = Matchers::new();

#[skip_serializing_none]
#[derive(Serialize, Deserialize)]
pub struct Waited {
    pub result: WaitResult,
    /// The line that matched.
    pub line: Option<Excerpt>,
    /// The ports that it listened on at the last look, in a wait for a port.
    pub ports: Option<Vec<u16>>,
    pub item: Item,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WaitResult {
    Matched,
    Listening,
    Ended,
    Timeout,
}

enum Condition {
    Line(Pattern, Reader),
    /// With no number, any port will do. `seen` has those of the last look.
    Port {
        wanted: Option<u16>,
        seen: Vec<u16>,
    },
    End,
}

/// What one look at a condition found.
enum Look {
    Matched(Excerpt),
    Listening,
    /// There is more output to look at.
    Behind,
    NotYet,
}

pub async fn until(State(app): App, Ids(id): Ids<ShellId>, query: Query) -> Answer<Json<Waited>> {
    let timeout = query.count("timeoutMillis")?.map(Duration::from_millis);
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let cut_off = deadline.map(|deadline| deadline.max(Instant::now() + FIRST_LOOK_TIMEOUT));
    let mut condition = Condition::End;
    let (result, line) = tokio::select! {
        biased;
        waited = async {
            condition = Condition::from_query(&app, &id, &query).await?;
            wait(&app, &id, &mut condition, deadline).await
        } => waited?,
        () = sleep_until(cut_off) => (WaitResult::Timeout, None),
    };
    let ports = if let Condition::Port { seen, .. } = condition { Some(seen) } else { None };
    Ok(Json(Waited { result, line, ports, item: app.board.item(&*app.board.get(&id).await?) }))
}

/// It heeds the deadline only when it has looked at all that there is.
async fn wait(
    app: &Services,
    id: &ShellId,
    condition: &mut Condition,
    deadline: Option<Instant>,
) -> Answer<(WaitResult, Option<Excerpt>)> {
    loop {
        // Work ends after its last output, so the state must be read first.
        let work = app.board.get(id).await?;
        match condition.look(app, &work).await? {
            Look::Matched(line) => return Ok((WaitResult::Matched, Some(line))),
            Look::Listening => return Ok((WaitResult::Listening, None)),
            Look::NotYet if work.ending.is_some() => return Ok((WaitResult::Ended, None)),
            Look::Behind => {}
            Look::NotYet if deadline.is_some_and(|deadline| deadline <= Instant::now()) => {
                return Ok((WaitResult::Timeout, None));
            }
            Look::NotYet => {
                let next_look = condition.interval().map(|interval| Instant::now() + interval);
                tokio::select! {
                    () = sleep_until(next_look.into_iter().chain(deadline).min()) => {}
                    ended = app.board.ended(id) => drop(ended?),
                }
            }
        }
    }
}

impl Condition {
    async fn from_query(app: &Services, id: &ShellId, query: &Query) -> Answer<Self> {
        let port = match query.text("port") {
            Some("any") => Some(None),
            _ => query.parse("port")?.map(|port: NonZeroU16| Some(port.get())),
        };
        match (query.parse::<String>("match")?, port) {
            (Some(_), Some(_)) => {
                Err(ApiError::malformed(RequestPart::Query, "Give match or port, not both"))
            }
            (Some(pattern), None) => {
                let reader = Reader::new(app.board.log(id), query.count("cursor")?.unwrap_or(0));
                Ok(Self::Line(MATCHERS.compile(pattern, PatternOptions::default()).await?, reader))
            }
            (None, Some(wanted)) => Ok(Self::Port { wanted, seen: Vec::new() }),
            (None, None) => Ok(Self::End),
        }
    }

    fn interval(&self) -> Option<Duration> {
        match self {
            Self::Line(..) => Some(MATCH_INTERVAL),
            Self::Port { .. } => Some(PORT_INTERVAL),
            Self::End => None,
        }
    }

    async fn look(&mut self, app: &Services, work: &Arc<Work>) -> Answer<Look> {
        match self {
            Self::Line(pattern, reader) => {
                let (owned, mut advanced) = (pattern.clone(), reader.clone());
                let job = move || look_for_line(&owned, &mut advanced).map(|look| (look, advanced));
                let (look, advanced) =
                    MATCHERS.run(pattern, job).await?.map_err(|error| unreadable(&work.id, error))?;
                *reader = advanced;
                Ok(look)
            }
            Self::Port { wanted, seen } => {
                // Another program on the port does not count, where we can tell them apart.
                *seen = match (ports_of(app, work).await, *wanted) {
                    (Some(ports), _) => ports,
                    (None, Some(port)) if accepts_connections(port).await => vec![port],
                    (None, _) => Vec::new(),
                };
                let listens = wanted.map_or(!seen.is_empty(), |port| seen.contains(&port));
                Ok(if listens { Look::Listening } else { Look::NotYet })
            }
            Self::End => Ok(Look::NotYet),
        }
    }
}

/// An unfinished line counts too, because a prompt has no newline.
fn look_for_line(pattern: &Pattern, reader: &mut Reader) -> std::io::Result<Look> {
    let chunk = reader.read(LastLine::Hold)?;
    let (began, text) = (Instant::now(), chunk.text + &chunk.held);
    let mut done = 0;
    while done < text.len() {
        let (slice, offset) = (pattern.slice(&text[done..]), chunk.start + done as u64);
        if done > 0 && began.elapsed() > TURN {
            reader.seek(offset);
            return Ok(Look::Behind);
        }
        if let Some(matched) = pattern.matches(slice).next() {
            return Ok(Look::Matched(Excerpt::of_match(slice, offset, &matched)));
        }
        done += slice.len();
    }
    Ok(if chunk.at_end { Look::NotYet } else { Look::Behind })
}

/// The ports that the work itself listens on, with the other leftovers of its command. `None` if we cannot see them.
async fn ports_of(app: &Services, work: &Arc<Work>) -> Option<Vec<u16>> {
    let is_of_run =
        |other: &Work| other.id == work.id || other.keeper().is_some() && other.keeper() == work.keeper();
    if work.ending.is_none() && app.board.lists.family(&work.id).is_some() {
        let mut ports = Vec::new();
        for family in app.board.running(is_of_run).iter().filter_map(|work| app.board.lists.family(&work.id))
        {
            ports.extend(family.ports().await);
        }
        return Some(ports);
    }
    let item = app.board.lists.sampled_items(vec![work.clone()]).await.pop()?;
    let has_exited = item.ended_at.is_some() || item.pid.is_some() && item.usage.memory_bytes.is_none();
    item.usage.ports.or(has_exited.then(Vec::new))
}

async fn accepts_connections(port: u16) -> bool {
    let loopback =
        [SocketAddr::from((Ipv4Addr::LOCALHOST, port)), SocketAddr::from((Ipv6Addr::LOCALHOST, port))];
    matches!(tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&loopback[..])).await, Ok(Ok(_)))
}
