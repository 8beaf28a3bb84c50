//! The background server, which a subcommand starts when no server is running.
//!
//! It has no agent. It exits when it has been idle for a while, or when a `serve` or a newer version asks it to hand its
//! work over. Either way it first finishes each change that it has begun, so that no restart is left half done.
//!
//! A browser ties a page's permissions and settings to its port. So each background server takes the port of the last,
//! and a `serve` that takes the work over answers there too if a page has signed in.

use std::io::Read;
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::routing::get;
use http_body_util::BodyExt;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::client::Client;
use super::installation::is_older;
use crate::agent::{Watching, watchers};
use crate::board::Board;
use crate::http::{self, Changes, Passes, Secrets};
use crate::json;
use crate::process::KEEPER_VARIABLE;
use crate::process::children::{self, SESSION_VARIABLE, SHELL_VARIABLE};
use crate::source::service::Restarts;
use crate::store::{RunRecord, StateDir};
use crate::util::{lock, write_atomically};

/// The hidden subcommand.
pub const SUBCOMMAND: &str = "__background";
const HANDOVER_PATH: &str = "/backroom/handover";
const START_TIMEOUT: Duration = Duration::from_secs(30);
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The bounds on how long it stays with nothing to do. The lower one lets a subcommand make its next request.
const MIN_IDLE_TIME: Duration = Duration::from_secs(2);
const MAX_IDLE_TIME: Duration = Duration::from_secs(60);
/// How long it stays once a page has signed in. A tab that the browser has frozen makes no requests.
const PAGE_IDLE_TIME: Duration = Duration::from_secs(12 * 3600);
/// How long a `serve` waits for the port of a background server that is still finishing a stop, and how often it tries.
const PORT_TIMEOUT: Duration = Duration::from_secs(600);
const PORT_INTERVAL: Duration = Duration::from_millis(50);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Whether there is no server, or one of an older version for a new background server to replace.
pub fn is_needed(servers: &[RunRecord]) -> bool {
    servers.is_empty() || servers.iter().any(|server| server.background && is_older(&server.version))
}

/// Starts a background server if one is needed, and returns once none is.
pub async fn start(state: &StateDir) -> anyhow::Result<()> {
    // Many requests of one subcommand may lose their server together.
    static STARTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _starting = STARTING.lock().await;
    if !is_needed(&state.run().servers()) {
        return Ok(());
    }
    // This keeps our descriptors from the server, whose life must not hold the caller's pipes open.
    children::take_charge()?;
    let mut command = Command::new(std::env::current_exe().context("cannot find backroom's own program")?);
    command.arg0("backroom").args([SUBCOMMAND, "--state-dir"]).arg(state.path()).current_dir("/");
    command.env_remove(SESSION_VARIABLE).env_remove(SHELL_VARIABLE).env_remove(KEEPER_VARIABLE);
    // An agent's command may be starting it. With that command's marks, all that it runs would count as that command's.
    for watcher in watchers() {
        for mark in watcher.variables().iter().copied().chain(watcher.pid_mark()) {
            command.env_remove(mark);
        }
    }
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut server = children::spawn(&mut command).context("cannot start a background server")?;
    let deadline = Instant::now() + START_TIMEOUT;
    while is_needed(&state.run().servers()) {
        // It exits with success if another server came first.
        if server.exit.try_recv().is_ok_and(|status| !status.success()) {
            let mut said = String::new();
            if let Some(stderr) = server.stderr {
                std::fs::File::from(stderr).read_to_string(&mut said)?;
            }
            bail!("cannot start a background server: {}", said.trim().trim_start_matches("backroom: "));
        }
        if Instant::now() >= deadline {
            bail!("the background server did not start within {} s", START_TIMEOUT.as_secs());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// Listens on the port of the last background server, or else on any that is free. Gives the URL too.
pub async fn listen(state: &StateDir) -> anyhow::Result<(TcpListener, String)> {
    let last = last_port(state);
    let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, last.unwrap_or(0))).await {
        Ok(listener) => listener,
        Err(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on loopback")?,
    };
    let address = listener.local_addr()?;
    if last != Some(address.port())
        && let Err(error) = write_atomically(&state.background_port(), address.port().to_string().as_bytes())
    {
        tracing::warn!("the next background server will have another port: {error}");
    }
    Ok((listener, format!("http://{address}")))
}

fn last_port(state: &StateDir) -> Option<u16> {
    std::fs::read_to_string(state.background_port()).ok()?.trim().parse().ok()
}

/// What a `serve` needs to go on serving the pages that had signed in to the background server.
#[derive(Serialize, Deserialize)]
pub struct SignedIn {
    port: u16,
    pub secrets: Secrets,
}

impl SignedIn {
    /// Serves on the background server's port, from the moment that it is free.
    pub async fn serve(self, router: Router) {
        let deadline = Instant::now() + PORT_TIMEOUT;
        loop {
            match TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await {
                Ok(listener) => return http::serve_tcp(listener, router).await,
                Err(error) if Instant::now() >= deadline => {
                    return tracing::warn!("the page on port {} needs a new link: {error}", self.port);
                }
                Err(_) => tokio::time::sleep(PORT_INTERVAL).await,
            }
        }
    }
}

/// Has a background server leave its work and exit. Call it under the start-up lock.
pub async fn take_place_of_background_server(state: &StateDir) -> Option<SignedIn> {
    let mut signed_in = None;
    for server in state.run().servers().into_iter().filter(|server| server.background) {
        let name = server.name.clone();
        let client = Client::Socket { state: state.clone(), server };
        let hand_over = async {
            signed_in = client.get(HANDOVER_PATH).await.unwrap_or_default();
            // It may exit before it answers.
            let _ = client.post::<()>(HANDOVER_PATH, &()).await;
            while state.run().is_alive(&name) {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        if tokio::time::timeout(HANDOVER_TIMEOUT, hand_over).await.is_err() {
            tracing::warn!("{client} is still busy. Its work is taken over once it has exited");
        }
    }
    signed_in
}

/// Decides when a background server's life is over.
pub struct Lifetime {
    idle_time: Duration,
    /// When the server last had something to do. Each request that is being served holds a clone.
    activity: Arc<Mutex<Instant>>,
    handover: CancellationToken,
    passes: Arc<Passes>,
}

impl Lifetime {
    pub fn new(idle_time: Duration, passes: Arc<Passes>) -> Self {
        Self {
            idle_time: idle_time.clamp(MIN_IDLE_TIME, MAX_IDLE_TIME),
            activity: Arc::new(Mutex::new(Instant::now())),
            handover: CancellationToken::new(),
            passes,
        }
    }

    /// Counts each request as activity, until all of its answer has been sent.
    pub fn track(&self, router: Router) -> Router {
        let activity = Arc::downgrade(&self.activity);
        router.layer(from_fn(move |request: Request, next: Next| {
            let in_use = activity.upgrade().inspect(|activity| *lock(activity) = Instant::now());
            async move {
                let hold_until_dropped = move |frame| {
                    let _held = &in_use;
                    frame
                };
                next.run(request).await.map(|body| Body::new(body.map_frame(hold_until_dropped)))
            }
        }))
    }

    /// Adds the routes by which a `serve` asks for the pages and the work. They have no password, so they are for the
    /// Unix socket only.
    pub fn with_handover(&self, router: Router, port: u16) -> Router {
        let (handover, passes) = (self.handover.clone(), self.passes.clone());
        let signed_in =
            async move || json::encode(&passes.in_use().cloned().map(|secrets| SignedIn { port, secrets }));
        let hand_over = async move || {
            handover.cancel();
            StatusCode::NO_CONTENT
        };
        Router::new().route(HANDOVER_PATH, get(signed_in).post(hand_over)).fallback_service(router)
    }

    /// Waits until the server is asked for its work, or has had no work, no request and no connected agent for its
    /// idle time, and then until it is in the middle of no change.
    pub async fn over(&self, board: &Board, restarts: &Restarts, watching: &Watching, changes: &Changes) {
        let idle_time = || if self.passes.in_use().is_some() { PAGE_IDLE_TIME } else { self.idle_time };
        let idle = async {
            while lock(&self.activity).elapsed() < idle_time() {
                tokio::time::sleep(IDLE_CHECK_INTERVAL).await;
                if Arc::strong_count(&self.activity) > 1
                    || !board.running(|_| true).is_empty()
                    || watching.agent_runs()
                    || restarts.are_pending().await
                {
                    *lock(&self.activity) = Instant::now();
                }
            }
        };
        self.handover.run_until_cancelled(idle).await;
        changes.finish().await;
    }
}
