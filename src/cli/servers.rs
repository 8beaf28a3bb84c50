//! Finds the live servers of a state directory, and the work that a person names.
//!
//! A server can exit or hand its work over at any moment, so a request that it missed is made again to the next one.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use futures_util::future::join_all;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use super::background;
use super::client::{Client, Error, is_disconnect, was_missed};
use super::connect::ensure_outside_sandbox;
use super::installation::{VERSION, is_older};
use super::settings::{self, Settings};
use super::table::complain;
use crate::board::Item;
use crate::http::backroom::work::{Found, Scope};
use crate::log::LogDir;
use crate::opencode::{SessionId, ShellId};
use crate::store::{RunRecord, StateDir};

/// Where there are several servers, one that takes longer than this to answer is left out.
const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// When a `serve` has gone, how long the next is waited for before a background server is started.
const SUCCESSOR_WAIT: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// How often a request is made again. The pauses add up to more than a server takes to shut down.
const MAX_RETRIES: u32 = 100;

#[derive(Args)]
pub struct Place {
    /// The state directory of the servers to reach
    #[arg(long, value_name = "DIR", value_parser = settings::folder)]
    pub state_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Target {
    /// A name, :PORT, an id, or a unique prefix or suffix of an id
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub id: String,
    #[command(flatten)]
    pub place: Place,
}

/// The live servers of one state directory that answer. There is at least one.
#[derive(Clone)]
pub struct Servers {
    state: StateDir,
    /// Newest first.
    clients: Vec<Client>,
}

impl Place {
    pub fn state(&self) -> anyhow::Result<StateDir> {
        Settings::with_state_dir(self.state_dir.clone()).complete()?.state()
    }

    /// If no server is running, this starts one in the background.
    pub async fn servers(&self) -> anyhow::Result<Servers> {
        Servers::of(self.state()?).await
    }
}

impl Servers {
    /// If no server is running, this starts one in the background.
    pub async fn of(state: StateDir) -> anyhow::Result<Self> {
        let mut records = state.run().servers();
        ensure_outside_sandbox(&state, records.first())?;
        if background::is_needed(&records) {
            background::start(&state).await?;
            records = state.run().servers();
        }
        records.iter().try_for_each(ensure_same_version)?;
        let mut clients =
            Vec::from_iter(records.into_iter().map(|server| Client::Socket { state: state.clone(), server }));
        if clients.len() > 1 {
            let pings = join_all(clients.iter().map(|client| client.ping(PING_TIMEOUT))).await;
            let mut answering = Vec::new();
            for (client, ping) in clients.into_iter().zip(pings) {
                match ping {
                    Ok(()) => answering.push(client),
                    Err(error) => complain(&error.into()),
                }
            }
            clients = answering;
        }
        if clients.is_empty() {
            bail!("no server answers in {}", state.path().display());
        }
        Ok(Self { state, clients })
    }

    /// The servers that there are after `gone` went away or left its work. One is started if none comes.
    pub async fn after(gone: &Client) -> anyhow::Result<Self> {
        let Client::Socket { state, server } = gone else { bail!("{gone} went away") };
        let since = Instant::now();
        loop {
            tokio::time::sleep(RETRY_INTERVAL).await;
            ensure!(state.path().is_dir(), "the server went away, and its state directory was deleted");
            if server.background || since.elapsed() >= SUCCESSOR_WAIT || !state.run().servers().is_empty() {
                return Self::of(state.clone()).await;
            }
        }
    }

    /// Reads from the newest server, and gives that server too.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<(Client, T)> {
        let mut newest = self.newest().clone();
        for _ in 0..MAX_RETRIES {
            match newest.get(path).await {
                Err(error) if is_disconnect(&error) => newest = Self::after(&newest).await?.clients.remove(0),
                answer => return Ok((newest, answer?)),
            }
        }
        Ok((newest.clone(), newest.get(path).await?))
    }

    /// The running work of all servers, and the newest `endings`.
    pub async fn list(&self, scope: Scope, endings: u32) -> anyhow::Result<Vec<Item>> {
        Ok(self.get(&format!("/backroom/work?servers=all&ended={endings}&{}", within(scope))).await?.1)
    }

    /// One item for each service, which says how its newest run is doing.
    pub async fn services(&self, scope: Scope) -> anyhow::Result<Vec<Item>> {
        Ok(self.get(&format!("/backroom/services?{}", within(scope))).await?.1)
    }

    pub fn newest(&self) -> &Client {
        &self.clients[0]
    }

    pub fn log(&self, id: &ShellId) -> LogDir {
        self.state.log(id)
    }

    /// The work that a person means in the current directory, and the server to ask about it.
    pub async fn find(&self, text: &str, scope: Scope) -> anyhow::Result<(Client, Item)> {
        let (owner, Found { item, named_elsewhere, .. }) =
            self.look_up(text, &asking_directory(), scope).await?;
        if named_elsewhere {
            complain(&anyhow!(
                "no work of this project is named {text}, so this is {} in {}",
                item.id,
                item.directory
            ));
        }
        Ok((owner, item))
    }

    pub async fn look_up(
        &self,
        text: &str,
        directory: &str,
        scope: Scope,
    ) -> anyhow::Result<(Client, Found)> {
        let scope = if scope == Scope::Project { "project" } else { "all" };
        let path = format!("/backroom/work/{}?scope={scope}&directory={}", encode(text), encode(directory));
        let (asked, found) = self.get::<Found>(&path).await?;
        let owner =
            self.state.run().servers().into_iter().find(|record| Some(&record.name) == found.server.as_ref());
        Ok((owner.map_or(asked, |server| Client::Socket { state: self.state.clone(), server }), found))
    }

    /// Asks each server in turn until one accepts. A server refuses a session that is live in another.
    pub async fn first_to_accept<T>(
        &self,
        ask: impl AsyncFn(&Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<(Client, T)> {
        let (mut clients, mut retries) = (VecDeque::from(self.clients.clone()), 0..MAX_RETRIES);
        loop {
            let client = clients.pop_front().expect("the last server's error ends the loop");
            match ask(&client).await {
                Ok(answer) => return Ok((client, answer)),
                Err(error) if was_missed(&error) && clients.is_empty() && retries.next().is_some() => {
                    clients = Self::after(&client).await?.clients.into();
                }
                Err(error)
                    if !clients.is_empty()
                        && matches!(
                            error.downcast_ref(),
                            Some(Error::Refused(_) | Error::Unreachable(..))
                        ) => {}
                // After any other error the request may have been carried out, so it is not made again.
                Err(error) => return Err(error),
            }
        }
    }
}

impl Target {
    pub fn state_dir(&self) -> anyhow::Result<StateDir> {
        self.place.state()
    }

    pub async fn find(self, scope: Scope) -> anyhow::Result<(Client, ShellId)> {
        let (client, item) = self.place.servers().await?.find(&self.id, scope).await?;
        Ok((client, item.id))
    }
}

/// A server of another version could ignore a part of a request without a word.
fn ensure_same_version(RunRecord { url, pid, version, .. }: &RunRecord) -> anyhow::Result<()> {
    let fix = if is_older(version) {
        format!(
            "End it with `backroom shutdown {pid}`, or restart the OpenChamber that started it. Kept work runs on"
        )
    } else {
        "Use the newer program".to_owned()
    };
    ensure!(version == VERSION, "the server at {url} is backroom {version}, and this is {VERSION}. {fix}");
    Ok(())
}

/// The server that has the work now, after `gone` went away or left it.
pub async fn rediscover(gone: &Client, id: &ShellId) -> anyhow::Result<Client> {
    Ok(Servers::after(gone).await?.find(id, Scope::All).await?.0)
}

/// Asks the server that has the work, and the next one to have it whenever `may_repeat` says so of the error.
pub async fn ask_owner<T>(
    owner: &mut Client,
    id: &ShellId,
    may_repeat: fn(&anyhow::Error) -> bool,
    ask: impl AsyncFn(&Client) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    for _ in 0..MAX_RETRIES {
        match ask(owner).await {
            Err(error) if may_repeat(&error) => *owner = rediscover(owner, id).await?,
            answer => return answer,
        }
    }
    ask(owner).await
}

/// The scope that `--here` chooses.
pub fn scope_of(here: bool) -> Scope {
    if here { Scope::Project } else { Scope::All }
}

/// The query that limits a list to the scope.
fn within(scope: Scope) -> String {
    match scope {
        Scope::Project => format!("scope=project&directory={}", encode(&asking_directory())),
        Scope::All => String::new(),
    }
}

/// Makes text safe in a path or a query.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// With no directory, the server would take its own, and a name could reach into that project.
fn asking_directory() -> String {
    current_directory().or_else(|_| std::env::var("PWD")).unwrap_or_else(|_| "/".to_owned())
}

pub fn current_directory() -> anyhow::Result<String> {
    Ok(std::env::current_dir().context("cannot read the current directory")?.to_string_lossy().into_owned())
}

/// The session of the agent that started us, if one did.
pub fn own_session() -> Option<SessionId> {
    std::env::var(crate::process::children::SESSION_VARIABLE).ok()?.parse().ok()
}
