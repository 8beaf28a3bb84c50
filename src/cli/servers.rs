//! Finds the live servers of a state directory, and the work that a person names.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use futures_util::StreamExt;
use futures_util::future::join_all;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::background;
use super::client::{Client, Error, is_disconnect};
use super::settings::{self, Settings};
use super::table::complain;
use crate::http::backroom::work::Found;
use crate::log::LogDir;
use crate::opencode::{SessionId, ShellId};
use crate::store::{RunRecord, StateDir};

/// Where there are several servers, one that takes longer than this to answer is left out.
const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// When a server has gone, how long a `serve` is waited for before a background server is started.
const SUCCESSOR_WAIT: Duration = Duration::from_secs(2);
const REDISCOVERY_TIMEOUT: Duration = Duration::from_secs(30);
const REDISCOVERY_INTERVAL: Duration = Duration::from_millis(100);
/// Each request takes a descriptor, and its pings another.
const MAX_CONCURRENT_REQUESTS: usize = 100;

#[derive(Args)]
pub struct Place {
    /// The state directory of the servers to reach
    #[arg(long, value_name = "DIR", value_parser = settings::folder)]
    state_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Target {
    /// A name, an id, or a unique prefix or suffix of an id
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub id: String,
    #[command(flatten)]
    pub place: Place,
}

/// The live servers of one state directory that answer. There is at least one.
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
    pub async fn servers(self) -> anyhow::Result<Servers> {
        Servers::of(self.state()?).await
    }
}

impl Servers {
    /// If no server is running, this starts one in the background.
    pub async fn of(state: StateDir) -> anyhow::Result<Self> {
        if state.run().servers().is_empty() {
            background::start(&state).await?;
        }
        let records = state.run().servers();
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

    pub fn newest(&self) -> &Client {
        &self.clients[0]
    }

    pub fn log(&self, id: &ShellId) -> LogDir {
        self.state.log(id)
    }

    /// The work that a person means, and the server to ask about it.
    pub async fn find(&self, text: &str) -> anyhow::Result<(Client, ShellId)> {
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let directory = current_directory().unwrap_or_default();
        let path = format!("/backroom/work/{}?directory={}", encode(text), encode(&directory));
        let newest = self.newest();
        let Found { item, server, .. } = newest.get(&path).await?;
        let owner =
            self.state.run().servers().into_iter().find(|record| Some(&record.name) == server.as_ref());
        let client = match owner {
            Some(server) => Client::Socket { state: self.state.clone(), server },
            None => newest.clone(),
        };
        Ok((client, item.id))
    }

    /// Asks each server in turn until one accepts. A server refuses a session that is live in another.
    pub async fn first_to_accept<T>(
        &self,
        ask: impl AsyncFn(&Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<(Client, T)> {
        let mut refusal = anyhow!("no server answered");
        for client in &self.clients {
            match ask(client).await {
                Ok(answer) => return Ok((client.clone(), answer)),
                // After any other error the request may have been carried out, so it is not made again.
                Err(error)
                    if matches!(error.downcast_ref(), Some(Error::Refused(_) | Error::Unreachable(..))) =>
                {
                    refusal = error;
                }
                Err(error) => return Err(error),
            }
        }
        Err(refusal)
    }

    /// Acts on all the named work at once. One failure does not keep the others from being tried.
    pub async fn each(
        &self,
        names: &[String],
        act: impl AsyncFn(Client, ShellId) -> anyhow::Result<()>,
    ) -> ExitCode {
        let one = async |name: &String| {
            let (client, id) = self.find(name).await?;
            act(client, id).await
        };
        let mut code = ExitCode::SUCCESS;
        let mut results = futures_util::stream::iter(names).map(one).buffered(MAX_CONCURRENT_REQUESTS);
        while let Some(result) = results.next().await {
            if let Err(error) = result {
                complain(&error);
                code = ExitCode::FAILURE;
            }
        }
        code
    }
}

impl Target {
    pub fn state_dir(&self) -> anyhow::Result<StateDir> {
        self.place.state()
    }

    pub async fn find(self) -> anyhow::Result<(Client, ShellId)> {
        self.place.servers().await?.find(&self.id).await
    }
}

/// A server of another version could ignore a part of a request without a word.
fn ensure_same_version(RunRecord { url, pid, version, .. }: &RunRecord) -> anyhow::Result<()> {
    let ours = env!("CARGO_PKG_VERSION");
    ensure!(
        version == ours,
        "the server at {url} is backroom {version}, and this is {ours}. End it with `kill {pid}`, or quit the \
         OpenChamber that started it, and try again. Kept work runs on"
    );
    Ok(())
}

/// The server that has the work now, after `gone` went away or left it. One is started if none comes.
pub async fn rediscover(gone: &Client, id: &ShellId) -> anyhow::Result<Client> {
    let Client::Socket { state, .. } = gone else { bail!("{gone} went away") };
    let since = Instant::now();
    loop {
        tokio::time::sleep(REDISCOVERY_INTERVAL).await;
        if !state.path().is_dir() {
            bail!("the server went away, and its state directory was deleted");
        }
        if state.run().servers().is_empty() && since.elapsed() < SUCCESSOR_WAIT {
            continue;
        }
        match Servers::of(state.clone()).await?.find(id).await {
            Err(error) if is_disconnect(&error) && since.elapsed() < REDISCOVERY_TIMEOUT => {}
            found => return found.map(|(client, _)| client),
        }
    }
}

pub fn current_directory() -> anyhow::Result<String> {
    Ok(std::env::current_dir().context("cannot read the current directory")?.to_string_lossy().into_owned())
}

/// The session of the agent that started us, if one did.
pub fn own_session() -> Option<SessionId> {
    std::env::var(crate::process::children::SESSION_VARIABLE).ok()?.parse().ok()
}
