//! Finds the live servers of a state directory, and the work that a person names.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use clap::Args;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::client::Client;
use super::settings::{self, Settings};
use super::table::complain;
use crate::http::backroom::work::Found;
use crate::log::LogDir;
use crate::opencode::{SessionId, ShellId};
use crate::store::{RunRecord, StateDir};

#[derive(Args)]
pub struct Place {
    /// The state directory of the servers to reach
    #[arg(long, value_name = "DIR", value_parser = settings::folder)]
    state_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Target {
    /// An id, or a unique prefix or suffix of one
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
pub struct Targets {
    /// Ids, or a unique prefix or suffix of each
    #[arg(required = true, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    ids: Vec<String>,
    #[command(flatten)]
    place: Place,
}

/// The live servers of one state directory. There is at least one.
pub struct Servers {
    state: StateDir,
    /// Newest first.
    records: Vec<RunRecord>,
}

impl Place {
    pub fn servers(self) -> anyhow::Result<Servers> {
        let state = Settings::with_state_dir(self.state_dir).complete()?.state()?;
        let records = state.servers();
        if records.is_empty() {
            bail!("no server is running in {}. Start one with `backroom serve`", state.path().display());
        }
        Ok(Servers { state, records })
    }
}

impl Servers {
    pub fn clients(&self) -> impl Iterator<Item = Client> {
        self.records.iter().map(|record| Client::Socket(self.state.socket(&record.name)))
    }

    pub fn log(&self, id: &ShellId) -> LogDir {
        self.state.log(id)
    }

    /// The work that a person means, and the server to ask about it.
    pub async fn find(&self, part: &str) -> anyhow::Result<(Client, ShellId)> {
        let newest = &self.records[0].name;
        let path = format!("/backroom/work/{}", utf8_percent_encode(part, NON_ALPHANUMERIC));
        let Found { item, server } = Client::Socket(self.state.socket(newest)).get(&path).await?;
        let owner = server.as_ref().filter(|server| self.state.is_alive(server)).unwrap_or(newest);
        Ok((Client::Socket(self.state.socket(owner)), item.id))
    }
}

impl Target {
    pub async fn find(self) -> anyhow::Result<(Client, ShellId)> {
        self.place.servers()?.find(&self.id).await
    }
}

impl Targets {
    /// Acts on all at once. One failure does not keep the others from being tried.
    pub async fn each(
        self,
        act: impl AsyncFn(Client, ShellId) -> anyhow::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        let servers = self.place.servers()?;
        let one = async |part: &String| {
            let (client, id) = servers.find(part).await?;
            act(client, id).await
        };
        let results = futures_util::future::join_all(self.ids.iter().map(one)).await;
        let failures = results.into_iter().filter_map(Result::err).inspect(complain).count();
        Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// The session of the agent that started us, if one did.
pub fn own_session() -> Option<SessionId> {
    std::env::var(crate::process::children::SESSION_VARIABLE).ok()?.parse().ok()
}
