//! `serve`: wires the parts together, watches the server's own files, and shuts down in time.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use axum::Router;
use futures_util::future::{OptionFuture, join_all};
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;
use tokio_util::sync::DropGuard;
use tokio_util::task::AbortOnDropHandle;

use super::background::{self, Lifetime, SignedIn, take_place_of_background_server};
use super::notify::Notifier;
use super::password::{given_password, secret};
use super::settings::Settings;
use super::upstream::Front;
use crate::agent::{self, Watching};
use crate::board::{Board, WorkObserver};
use crate::events::Bus;
use crate::http::{self, Changes, Credentials, Passes, Services};
use crate::opencode::SessionId;
use crate::process::{children, keep_spare_memory, reachable_socket};
use crate::session::{Agents, SessionServices, Sessions};
use crate::source::command::{Commands, environment_warnings};
use crate::source::recovery::{Recovery, SessionRecovery};
use crate::source::service::{Restarts, ServiceManager};
use crate::store::{Health, Run, StateDir, Store};
use crate::util::spawn;
use crate::work::Stopper;

/// Tried in turn when no port is set.
const DEFAULT_PORTS: std::ops::Range<u16> = 4096..4196;
/// How long to wait for another server to finish starting.
const START_LOCK_TIMEOUT: Duration = Duration::from_secs(20);
const START_LOCK_INTERVAL: Duration = Duration::from_millis(10);
/// How often the server checks that its files are there.
const FILE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// OpenChamber sends SIGKILL 2.5 s after SIGTERM. A keeper that needs longer than this finishes alone.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(1700);
const FLUSH_TIMEOUT: Duration = Duration::from_millis(250);

pub struct Server {
    pub url: String,
    pub password: String,
    board: Board,
    sessions: Sessions,
    commands: Commands,
    restarts: Restarts,
    front: Option<Front>,
    watching: Watching,
    store: Store,
    stop_signals: [Signal; 3],
    /// Only a background server has one.
    lifetime: Option<Lifetime>,
    /// Those of the Unix socket, and in a background server those of the page too.
    changes: Changes,
    /// What the Unix socket serves, and the task that does so.
    local_router: Router,
    local_task: AbortOnDropHandle<()>,
    /// Recovery, restarts and notifications.
    tasks: Vec<AbortOnDropHandle<()>>,
    run: Run,
    _board_open: DropGuard,
}

#[derive(PartialEq)]
enum Standing {
    Background,
    Foreground,
}

pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    let given = given_password();
    let mut server = Server::start(&settings.complete()?, given.clone().unwrap_or_else(secret)).await?;
    // OpenChamber matches each chunk as it comes, so this is one write.
    let mut ready = format!("server listening on {}\n", server.url);
    if given.is_none() {
        ready += &format!("server password {}\n", server.password);
    }
    let _ = std::io::stdout().write_all(ready.as_bytes());
    let result = server.run().await;
    server.shut_down().await;
    result
}

/// Serves as the background server, unless another server has come first.
pub async fn serve_in_background(settings: Settings) -> anyhow::Result<()> {
    let settings = settings.complete()?.for_background();
    let state = settings.state()?;
    let starting_alone = lock_for_start(&state).await?;
    if !background::is_needed(&state.run().servers()) {
        return Ok(());
    }
    let signed_in = take_place_of_background_server(&state).await;
    match state.run().servers().first() {
        Some(older) if older.background => bail!("an older server (pid {}) has not made way yet", older.pid),
        Some(_) => return Ok(()),
        None => {}
    }
    let listener = background::listen(&state).await?;
    let mut server =
        Server::assemble(&settings, secret(), listener, starting_alone, signed_in, Standing::Background)
            .await?;
    let result = server.run().await;
    server.shut_down().await;
    result
}

impl Server {
    pub async fn start(settings: &Settings, password: String) -> anyhow::Result<Self> {
        // What can be wrong with the settings is found out before a background server is asked to go.
        settings.upstream()?;
        environment_warnings().for_each(|warning| tracing::warn!("{warning}"));
        let listener = listen(settings).await?;
        let state = settings.state()?;
        let starting_alone = lock_for_start(&state).await?;
        let signed_in = take_place_of_background_server(&state).await;
        Self::assemble(settings, password, listener, starting_alone, signed_in, Standing::Foreground).await
    }

    /// `signed_in` has the pages of the background server whose place this one has taken.
    async fn assemble(
        settings: &Settings,
        password: String,
        (listener, url): (TcpListener, String),
        starting_alone: File,
        signed_in: Option<SignedIn>,
        standing: Standing,
    ) -> anyhow::Result<Self> {
        let is_background = standing == Standing::Background;
        let passes = Arc::new(Passes::new(signed_in.as_ref().map(|pages| pages.secrets.clone())));
        let lifetime = is_background.then(|| Lifetime::new(settings.agent_limits().idle, passes.clone()));
        let stop_signals = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ];
        keep_spare_memory();
        children::take_charge()?;
        let state = settings.state()?;
        let mut run = Run::begin(&state).with_context(|| unusable(&state))?;
        let store = Store::open(&state, run.name.clone())?;
        let local = listen_locally(&state, &run).with_context(|| unusable(&state))?;

        let bus = Bus::default();
        let board = Board::start(store.clone(), bus.clone(), settings.retention());
        let board_open = board.close_on_drop();
        let sessions = start_sessions(settings, &store, &bus, &board, state.run().socket(&run.name));
        let commands =
            Commands::new(board.clone(), store.clone(), settings.orphan_seconds(), settings.keeps_work());
        let front = match settings.upstream()? {
            Some(choice) => Some(
                Front::new(choice, &password, listener.local_addr()?, &state, board.clone(), bus.clone())
                    .await?,
            ),
            None => None,
        };
        let mirror = front.as_ref().map(|front| front.mirror.clone());
        let recovery = Arc::new(Recovery {
            board: board.clone(),
            store: store.clone(),
            commands: commands.clone(),
            mirror: mirror.clone(),
            sessions: sessions.registry.clone(),
            leaves_upstream_work: lifetime.is_some(),
        });
        // It listens from before the takeover, which finds the failures that no server saw.
        let notifier = settings.notify.clone().map(|command| Notifier::new(command, board.clone()));
        recovery.take_over().await;
        let service_manager = ServiceManager::new(board.clone(), store.clone(), commands.clone());
        let restarts = Restarts::new(service_manager.clone());
        let tasks =
            [spawn(recovery.clone().run(board.takeover_requests())), spawn(restarts.clone().run(recovery))];
        let tasks = tasks.into_iter().chain(notifier.map(|notifier| spawn(notifier.run())));
        let tasks = tasks.map(AbortOnDropHandle::new).collect();
        let watching = Watching::start(agent::watchers(), board.clone(), store.clone());
        watching.refresh().await;

        let token = secret();
        run.announce(&url, &token, lifetime.is_some(), front.is_some()).with_context(|| unusable(&state))?;
        drop(starting_alone);
        let mut router = http::router(Services {
            board: board.clone(),
            bus,
            commands: commands.clone(),
            service_manager,
            sessions: sessions.clone(),
            mirror,
            watching: watching.clone(),
            store: store.clone(),
            credentials: Credentials::new(password.clone(), token, passes),
            cors_origins: settings.cors.clone(),
            url: url.clone(),
            directory: std::env::current_dir().unwrap_or_else(|_| "/".into()).to_string_lossy().into_owned(),
        });
        let changes = Changes::default();
        let mut local_router = changes.track(router.clone());
        if let Some(lifetime) = &lifetime {
            router = lifetime.track(local_router);
            local_router = lifetime.with_handover(router.clone(), listener.local_addr()?.port());
        }
        // A background server is on their port already.
        if let Some(signed_in) = signed_in.filter(|_| !is_background) {
            spawn(signed_in.serve(router.clone()));
        }
        spawn(http::serve_tcp(listener, router));
        let local_task = AbortOnDropHandle::new(spawn(http::serve_unix(local, local_router.clone())));
        if let Some(front) = &front {
            front.connect().await;
        }
        Ok(Self {
            url,
            password,
            board,
            sessions: sessions.registry,
            commands,
            restarts,
            front,
            watching,
            store,
            stop_signals,
            lifetime,
            changes,
            local_router,
            local_task,
            tasks,
            run,
            _board_open: board_open,
        })
    }

    /// Serves until it is time to call `shut_down`. It fails if the state directory was deleted.
    pub async fn run(&mut self) -> anyhow::Result<()> {
        let mut file_checks = tokio::time::interval(FILE_CHECK_INTERVAL);
        file_checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let [terminate, interrupt, hangup] = &mut self.stop_signals;
            let life_over = OptionFuture::from(
                self.lifetime
                    .as_ref()
                    .map(|life| life.over(&self.board, &self.restarts, &self.watching, &self.changes)),
            );
            tokio::select! {
                _ = terminate.recv() => return Ok(()),
                _ = interrupt.recv() => return Ok(()),
                _ = hangup.recv() => return Ok(()),
                Some(()) = life_over => {
                    self.commands.hand_over();
                    return Ok(());
                }
                health = next_trouble(&self.run, &mut file_checks) => self.repair(health).await?,
            }
        }
    }

    pub async fn shut_down(mut self) {
        self.tasks.clear();
        self.watching.shut_down();
        let front = OptionFuture::from(self.front.as_mut().map(Front::shut_down));
        let all_ended = async {
            tokio::join!(front, self.board.shut_down(), self.sessions.shut_down());
            self.changes.finish().await;
            // The last changes may have started work.
            self.board.shut_down().await;
            self.restarts.shut_down().await;
        };
        if timeout(SHUTDOWN_TIMEOUT, all_ended).await.is_err() {
            tracing::warn!("some work had not ended in time. Its keepers finish alone");
        }
        let stored = async {
            self.sessions.drain().await;
            self.store.database.flush().await;
        };
        let _ = timeout(FLUSH_TIMEOUT, stored).await;
    }

    async fn repair(&mut self, health: Health) -> anyhow::Result<()> {
        let state = &self.store.state;
        if health == Health::DatabaseGone {
            // No server could ever find kept work again, so it ends too. Its keepers ignore a shutdown's stop.
            let kept = self.board.running(|work| work.options().keep);
            let stops = join_all(kept.iter().map(|work| self.board.stop(&work.id, Stopper::Agent)));
            let _ = timeout(SHUTDOWN_TIMEOUT, stops).await;
            bail!(
                "the database in {} was deleted or replaced. Nothing more could be kept, so the server has \
                 ended its work and stopped",
                state.path().display()
            );
        }
        match self.run.restore().and_then(|()| listen_locally(state, &self.run)) {
            Ok(local) => {
                tracing::warn!("this server's files in run/ were deleted, and have been made again");
                let serving = http::serve_unix(local, self.local_router.clone());
                self.local_task = AbortOnDropHandle::new(spawn(serving));
            }
            Err(error) => {
                tracing::error!("this server's files in run/ were deleted, and cannot be made: {error}")
            }
        }
        Ok(())
    }
}

fn start_sessions(
    settings: &Settings,
    store: &Store,
    bus: &Bus,
    board: &Board,
    socket: PathBuf,
) -> SessionServices {
    let socket = settings.companion().then_some(socket);
    let driver = |words| agent::driver(words, store.state.clone(), socket.clone());
    let drivers = Vec::from_iter(settings.agents().into_iter().map(driver));
    // This would otherwise show only at the first prompt.
    for program in drivers.iter().map(|driver| driver.program()) {
        if let Err(error) = which::which(&program.words[0]) {
            tracing::warn!("the agent `{}` cannot be started: {error}", program.command_line());
        }
    }
    SessionServices::start(
        store.clone(),
        bus.clone(),
        board.clone(),
        Agents::new(drivers),
        settings.agent_limits(),
    )
}

impl SessionRecovery for Sessions {
    async fn settle_abandoned(&self) {
        self.recover_abandoned().await;
    }

    async fn observer(&self, session: &SessionId) -> Option<Arc<dyn WorkObserver>> {
        Some(self.find(session).await.ok()??.observer())
    }

    async fn move_to_background(&self, session: &SessionId) {
        self.release_foreground_work(session);
    }
}

async fn next_trouble(run: &Run, checks: &mut tokio::time::Interval) -> Health {
    loop {
        checks.tick().await;
        match run.health() {
            Health::Intact => {}
            trouble => return trouble,
        }
    }
}

/// Creates the state directory, and makes other servers wait with their start-up until the file is dropped.
async fn lock_for_start(state: &StateDir) -> anyhow::Result<File> {
    state.create().with_context(|| unusable(state))?;
    let deadline = Instant::now() + START_LOCK_TIMEOUT;
    loop {
        if let Some(lock) = state.try_lock().with_context(|| unusable(state))? {
            return Ok(lock);
        }
        if Instant::now() >= deadline {
            bail!(
                "another server has been starting in {} for {} s. It may be suspended: resume or end it",
                state.path().display(),
                START_LOCK_TIMEOUT.as_secs()
            );
        }
        tokio::time::sleep(START_LOCK_INTERVAL).await;
    }
}

fn unusable(state: &StateDir) -> String {
    format!("cannot use the state directory {}", state.path().display())
}

/// The listener and its URL.
async fn listen(settings: &Settings) -> anyhow::Result<(TcpListener, String)> {
    let host = settings.hostname.as_deref().unwrap_or("127.0.0.1").trim_matches(['[', ']']);
    let mut port = settings.port.unwrap_or(DEFAULT_PORTS.start);
    let listener = loop {
        let may_try_next = settings.port.is_none() && port < DEFAULT_PORTS.end;
        match TcpListener::bind((host, port)).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse && may_try_next => port += 1,
            bound => break bound.with_context(|| format!("cannot listen on {host}, port {port}"))?,
        }
    };
    let port = listener.local_addr()?.port();
    let url =
        if host.contains(':') { format!("http://[{host}]:{port}") } else { format!("http://{host}:{port}") };
    Ok((listener, url))
}

fn listen_locally(state: &StateDir, run: &Run) -> std::io::Result<UnixListener> {
    let socket = state.run().socket(&run.name);
    let _ = std::fs::remove_file(&socket);
    let listener = reachable_socket(&socket, |path| UnixListener::bind(path))?;
    std::fs::set_permissions(socket, std::fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}
