//! `serve`: wires the parts together, takes over from dead servers, and shuts down in time.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::OptionFuture;
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::DropGuard;

use super::password::{given_password, secret};
use super::settings::Settings;
use super::upstream::Front;
use crate::agent::pi::Launcher;
use crate::board::{Board, WorkObserver};
use crate::events::Bus;
use crate::http::{self, Credentials, Services};
use crate::process::children;
use crate::process::{keep_spare_memory, reachable_socket};
use crate::session::Sessions;
use crate::source::command::Commands;
use crate::source::upstream::Mirror;
use crate::store::{Run, StateDir, Store};
use crate::work::{Origin, Role, Work};

/// Tried in turn when no port is set.
const DEFAULT_PORTS: std::ops::Range<u16> = 4096..4196;
/// OpenChamber sends SIGKILL 2.5 s after SIGTERM. A keeper that needs longer than this finishes alone.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(1700);
const FLUSH_TIMEOUT: Duration = Duration::from_millis(250);

pub struct Server {
    pub url: String,
    pub password: String,
    board: Board,
    sessions: Sessions,
    front: Option<Front>,
    store: Store,
    stop_signals: [Signal; 3],
    _run: Run,
    _board_open: DropGuard,
}

pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    let given = given_password();
    let mut server = Server::start(&settings.complete()?, given.clone().unwrap_or_else(secret)).await?;
    // OpenChamber matches each chunk as it comes, so this is one write.
    let generated = given.map_or(format!("server password {}\n", server.password), |_| String::new());
    let _ =
        std::io::stdout().write_all(format!("server listening on {}\n{generated}", server.url).as_bytes());
    server.told_to_stop().await;
    server.shut_down().await;
    Ok(())
}

impl Server {
    pub async fn start(settings: &Settings, password: String) -> anyhow::Result<Self> {
        let stop_signals = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ];
        let upstream = settings.upstream()?;
        keep_spare_memory();
        children::take_charge()?;
        let (listener, url) = listen(settings).await?;
        let state = settings.state()?;
        let unusable = || format!("cannot use the state directory {}", state.path().display());
        let starting_alone = state.create().and_then(|()| state.lock()).with_context(unusable)?;
        let run = Run::begin(&state).with_context(unusable)?;
        let store = Store::open(&state, run.name.clone())?;
        let local = listen_locally(&state, &run).with_context(unusable)?;

        let bus = Bus::default();
        let board = Board::start(store.clone(), bus.clone(), settings.retention());
        let board_open = board.close_on_drop();
        let (companion, socket) = (settings.companion(), state.socket(&run.name));
        let launcher =
            settings.agent().map(|command| Launcher { command, companion, state: state.clone(), socket });
        let sessions =
            Sessions::new(store.clone(), bus.clone(), board.clone(), launcher, settings.agent_limits());
        let commands = Commands {
            board: board.clone(),
            store: store.clone(),
            orphan_seconds: settings.orphan_seconds(),
            launching: Arc::default(),
        };
        let front = match upstream {
            Some(choice) => Some(
                Front::new(choice, &password, listener.local_addr()?, &state, board.clone(), bus.clone())
                    .await?,
            ),
            None => None,
        };
        let mirror = front.as_ref().map(|front| front.mirror.clone());
        take_over(&store, &sessions, &commands, mirror.as_ref()).await;

        let token = secret();
        run.announce(&url, &token).with_context(unusable)?;
        drop(starting_alone);
        let router = http::router(Services {
            board: board.clone(),
            bus,
            commands,
            sessions: sessions.clone(),
            mirror,
            store: store.clone(),
            credentials: Credentials::new(password.clone(), token),
            url: url.clone(),
            directory: std::env::current_dir().unwrap_or_else(|_| "/".into()).to_string_lossy().into_owned(),
        });
        tokio::spawn(http::serve_tcp(listener, router.clone()));
        tokio::spawn(http::serve_unix(local, router));
        if let Some(front) = &front {
            front.connect().await;
        }
        Ok(Self {
            url,
            password,
            board,
            sessions,
            front,
            store,
            stop_signals,
            _run: run,
            _board_open: board_open,
        })
    }

    pub async fn told_to_stop(&mut self) {
        let [terminate, interrupt, hangup] = &mut self.stop_signals;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv() => {}
        }
    }

    pub async fn shut_down(mut self) {
        let front = OptionFuture::from(self.front.as_mut().map(Front::shut_down));
        let all_ended = async { tokio::join!(front, self.board.shut_down(), self.sessions.shut_down()) };
        if tokio::time::timeout(SHUTDOWN_TIMEOUT, all_ended).await.is_err() {
            tracing::warn!("some work had not ended in time. Its keepers finish alone");
        }
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, self.store.flush()).await;
    }
}

async fn listen(settings: &Settings) -> anyhow::Result<(TcpListener, String)> {
    let host = settings.hostname.as_deref().unwrap_or("127.0.0.1").trim_matches(['[', ']']);
    let mut port = settings.port.unwrap_or(DEFAULT_PORTS.start);
    let listener = loop {
        match TcpListener::bind((host, port)).await {
            Err(error)
                if error.kind() == ErrorKind::AddrInUse
                    && settings.port.is_none()
                    && port < DEFAULT_PORTS.end =>
            {
                port += 1
            }
            bound => break bound.with_context(|| format!("cannot listen on {host}, port {port}"))?,
        }
    };
    let port = listener.local_addr()?.port();
    Ok((
        listener,
        if host.contains(':') { format!("http://[{host}]:{port}") } else { format!("http://{host}:{port}") },
    ))
}

fn listen_locally(state: &StateDir, run: &Run) -> std::io::Result<UnixListener> {
    let socket = state.socket(&run.name);
    let listener = reachable_socket(&socket, |path| UnixListener::bind(path))?;
    std::fs::set_permissions(socket, std::fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// Settles the turns and the work that dead servers left, and adopts the commands that still run.
async fn take_over(store: &Store, sessions: &Sessions, commands: &Commands, mirror: Option<&Mirror>) {
    sessions.settle_abandoned().await;
    commands.sweep().await;
    let abandoned =
        store.claim_abandoned_work().await.inspect_err(|error| tracing::error!("cannot adopt work: {error}"));
    let mut by_keeper: BTreeMap<_, Vec<Work>> = BTreeMap::new();
    for work in abandoned.unwrap_or_default() {
        match mirror.filter(|_| work.origin == Origin::Upstream) {
            Some(mirror) => mirror.adopt(work),
            None => {
                by_keeper.entry(work.keeper().cloned().ok_or_else(|| work.id.clone())).or_default().push(work)
            }
        }
    }
    for (keeper, works) in by_keeper {
        let session = match works.iter().find_map(|work| work.session.as_ref()) {
            Some(id) => sessions.find(id).await.ok().flatten(),
            None => None,
        };
        let observer = session.clone().map(|session| session as Arc<dyn WorkObserver>);
        let observer = observer.or_else(|| mirror.map(|mirror| mirror.observer.clone()));
        let was_foreground = works.iter().any(|work| work.role == Role::Foreground);
        match keeper {
            Ok(keeper) => commands.adopt(&keeper, works, observer),
            Err(_) => works.into_iter().for_each(|work| commands.settle(work, observer.clone())),
        }
        session.filter(|_| was_foreground).inspect(|session| session.move_to_background());
    }
}
