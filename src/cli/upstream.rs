//! Wires up `serve` for an upstream: one that runs at a URL, or one that we start.

use std::fs::{File, TryLockError};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::future::OptionFuture;

use super::password::secret;
use super::settings::UpstreamChoice;
use crate::board::Board;
use crate::events::Bus;
use crate::session::UpstreamSessions;
use crate::source::upstream::Mirror;
use crate::store::StateDir;
use crate::upstream::{Address, Supervisor, Upstream};
use crate::util::private_file;

/// How long the ready line waits for the upstream's frames, so that a first client misses none.
const CONTACT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Front {
    pub mirror: Mirror,
    supervisor: Option<Supervisor>,
    _claim: Option<File>,
}

impl Front {
    /// `password` is ours, and `listener` is where we listen.
    pub async fn new(
        choice: UpstreamChoice,
        password: &str,
        listener: SocketAddr,
        state: &StateDir,
        board: Board,
        bus: Bus,
    ) -> anyhow::Result<Self> {
        let (upstream, supervisor, claim) = match choice {
            UpstreamChoice::At { address, password: its_own } => {
                if address.leads_to(listener).await {
                    bail!(
                        "upstream: {address} is this server itself. Give OpenCode's URL, or another --port"
                    );
                }
                let claim = claim(state, &address).await?;
                (Upstream::at(address, its_own.as_deref().unwrap_or(password)), None, Some(claim))
            }
            UpstreamChoice::Started(command) => {
                let (supervisor, upstream) = Supervisor::start(command, secret(), state.path().to_owned());
                (upstream, Some(supervisor), None)
            }
        };
        let observer =
            UpstreamSessions { upstream: upstream.clone(), board: board.clone(), bus: bus.clone() };
        let mirror = Mirror::new(upstream, Arc::new(observer), board, bus, supervisor.is_some());
        Ok(Self { mirror, supervisor, _claim: claim })
    }

    pub async fn connect(&self) {
        let _ = tokio::time::timeout(CONTACT_TIMEOUT, self.mirror.start()).await;
    }

    /// Stops following the upstream's work at once. The future is ready when an upstream that we started is gone.
    pub fn shut_down(&mut self) -> impl Future<Output = Option<()>> + use<> {
        self.mirror.shut_down();
        OptionFuture::from(self.supervisor.take().map(Supervisor::shut_down))
    }
}

/// Two servers that mirrored one upstream into one state directory would write the same logs.
async fn claim(state: &StateDir, address: &Address) -> anyhow::Result<File> {
    let path = state.path().join(format!("upstream-{}.lock", address.key().await));
    let file = private_file().open(&path).with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!(
                "upstream: another backroom server already fronts {address}. Use it, or give another --state-dir"
            )
        }
        locked => Ok(locked.map(|()| file)?),
    }
}
