//! The shells of a real OpenCode, mirrored onto the board. All its other frames go to the bus as they came.

mod follower;
mod leftovers;
mod output;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use follower::{Bookmark, Follower};
use leftovers::UpstreamSigns;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::leftover::{Host, Leftovers};
use crate::board::{Board, MAX_RUNNING, WorkHandle, WorkObserver};
use crate::events::Bus;
use crate::json::Object;
use crate::opencode::{Folder, Location, SessionId, ShellId, ShellInfo};
use crate::upstream::{Call, Error, Event, Exit, Frames, Upstream};
use crate::util::{lock, spawn};
use crate::work::{Kind, Origin, Role, Work};

/// The pause before connecting again. It doubles while that keeps failing.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Mirror(Arc<Shared>);

pub struct Shared {
    pub upstream: Upstream,
    /// Speaks for all of the upstream's sessions.
    pub observer: Arc<dyn WorkObserver>,
    board: Board,
    bus: Bus,
    /// We started the upstream, so its work ends with us.
    supervised: bool,
    /// Whether its frames reach us. `None` until the first try is over.
    connected: watch::Sender<Option<bool>>,
    peer: Mutex<Peer>,
    /// For each running shell, its `shell.exited` once that has come. Any send has its follower look again.
    followers: Mutex<HashMap<ShellId, watch::Sender<Option<Exit>>>>,
    closing: CancellationToken,
}

/// What we learned of the upstream when we last connected.
#[derive(Default)]
struct Peer {
    info: Option<Object>,
    on_this_machine: bool,
    /// `None` unless its process is one of this machine's.
    local: Option<(Arc<UpstreamSigns>, Leftovers)>,
}

/// The commands that tool calls are waiting for. No shell frame says whether its shell is one of them.
type Awaited = HashMap<Call, String>;

impl std::ops::Deref for Mirror {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Mirror {
    pub fn new(
        upstream: Upstream,
        observer: Arc<dyn WorkObserver>,
        board: Board,
        bus: Bus,
        supervised: bool,
    ) -> Self {
        Self(Arc::new(Shared {
            upstream,
            observer,
            board,
            bus,
            supervised,
            connected: watch::Sender::new(None),
            peer: Mutex::default(),
            followers: Mutex::default(),
            closing: CancellationToken::new(),
        }))
    }

    /// Follows the upstream from now on. The future is ready once the first try to connect is over.
    pub fn start(&self) -> impl Future<Output = ()> + use<> {
        let mirror = self.clone();
        let mut connected = self.connected.subscribe();
        spawn(self.closing.clone().run_until_cancelled_owned(mirror.stay_connected()));
        async move { drop(connected.wait_for(Option::is_some).await) }
    }

    /// Lets go of the upstream's shells, or ends them if the upstream is ours.
    pub fn shut_down(&self) {
        self.closing.cancel();
    }

    pub fn is_connected(&self) -> bool {
        *self.connected.borrow() == Some(true)
    }

    /// The upstream's last answer to `GET /api/info`.
    pub fn info(&self) -> Option<Object> {
        lock(&self.peer).info.clone()
    }

    /// Takes up a shell that an earlier server mirrored.
    pub fn adopt(&self, work: Work) {
        let bookmark = Bookmark::read(&self.board.log(&work.id));
        let location = work.location.clone();
        let observer = self.observer_of(&work);
        let work = self.board.adopt(Work { role: Role::Background, ..work }, observer);
        self.follow(work, location, bookmark);
    }

    /// Mirrors what runs at a location, and gives the shells for which the board has no room.
    /// `None` if the upstream has no such location.
    pub async fn survey(&self, location: &Location) -> Result<Option<Vec<ShellInfo>>, Error> {
        let Some(running) = self.upstream.api.shells(location).await? else { return Ok(None) };
        let folder = location.resolve_or_assume().await;
        let mut unmirrored = Vec::new();
        for info in running {
            let recorded = matches!(self.board.find(&info.id).await, Ok(Some(_)));
            if !recorded && !self.open(folder.clone(), &info, Role::Background) {
                unmirrored.push(info);
            }
        }
        Ok(Some(unmirrored))
    }

    async fn stay_connected(self) {
        let mut pause = FIRST_PAUSE;
        loop {
            let Err(error) = self.relay().await;
            let was_connected = self.connected.send_replace(Some(false));
            if was_connected != Some(false) {
                tracing::warn!("{error}");
                self.recheck_all();
            }
            pause = if was_connected == Some(true) { FIRST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            tokio::time::sleep(pause).await;
        }
    }

    /// Serves one connection. Its `server.connected` goes on too, which has clients read again what they missed.
    async fn relay(&self) -> Result<std::convert::Infallible, Error> {
        let frames = Frames::open(&self.upstream).await;
        self.upstream.turns.end_abandoned(&self.bus).await;
        let mut frames = frames?;
        let on_this_machine = self.upstream.client.address().await?.is_on_this_machine().await;
        let info = self.upstream.api.info().await?;
        let local = info.as_ref().filter(|_| on_this_machine).and_then(|info| self.find_process(info));
        *lock(&self.peer) = Peer { info, on_this_machine, local };
        let mut awaited = Awaited::new();
        loop {
            let frame = frames.next().await?;
            let is_replaced = match frame.event {
                Some(event) => self.handle_event(event, &mut awaited).await,
                None => false,
            };
            if !is_replaced {
                self.bus.relay(&frame.name, &frame.json);
            }
            if self.connected.send_replace(Some(true)) != Some(true) {
                spawn(self.clone().reconcile());
            }
            tokio::task::consume_budget().await;
        }
    }

    /// Acts on an event, and says whether the board's own frames take the place of the upstream's.
    async fn handle_event(&self, event: Event, awaited: &mut Awaited) -> bool {
        match event {
            Event::ShellCreated(location, info) => {
                let session = session_of(&info);
                let waits = |(call, command): (&Call, &String)| {
                    Some(&call.session) == session.as_ref() && *command == info.command
                };
                let role = if awaited.iter().any(waits) { Role::Foreground } else { Role::Background };
                return self.open(location.resolve_or_assume().await, &info, role);
            }
            Event::ShellExited(exit) => {
                let mirrored = self.board.known(&exit.id).is_some();
                if let Some(follower) = lock(&self.followers).get(&exit.id) {
                    follower.send_replace(Some(exit));
                }
                return mirrored;
            }
            // The upstream has discarded its own record, not ours.
            Event::ShellDeleted(id) => {
                if let Some(follower) = lock(&self.followers).get(&id) {
                    follower.send_modify(|_| ());
                }
                return true;
            }
            Event::Awaited { call, command } => {
                if awaited.len() < MAX_RUNNING {
                    awaited.insert(call, command);
                }
            }
            Event::Settled { call, background } => {
                awaited.remove(&call);
                self.release(|work| background.as_ref() == Some(&work.id));
            }
            Event::LocationClosed => self.recheck_all(),
        }
        false
    }

    /// Catches up with what happened while we had no frames.
    async fn reconcile(self) {
        self.recheck_all();
        // The frame that moved one to the background may be among those missed.
        self.release(|_| true);
        for location in self.upstream.api.locations().await.ok().flatten().unwrap_or_default() {
            if let Err(error) = self.survey(&location).await {
                tracing::warn!("could not list the shells in {:?}: {error}", location.directory);
            }
        }
    }

    fn recheck_all(&self) {
        for follower in lock(&self.followers).values() {
            follower.send_modify(|_| ());
        }
    }

    fn release(&self, wanted: impl Fn(&Work) -> bool) {
        for work in self
            .board
            .running(|work| work.origin == Origin::Upstream && work.role == Role::Foreground && wanted(work))
        {
            self.board.release_as(&work.id, Role::Background);
        }
    }

    /// Says whether the shell is on the board now.
    fn open(&self, folder: Folder, info: &ShellInfo, role: Role) -> bool {
        if self.board.known(&info.id).is_some() {
            return true;
        }
        if self.closing.is_cancelled() {
            return false;
        }
        let work = Work {
            id: info.id.clone(),
            cwd: info.cwd.clone(),
            shell: info.shell.clone(),
            session: session_of(info),
            metadata: info.metadata.clone(),
            started_at: info.time.started,
            pid: info.pid,
            role,
            ..super::new_work(Origin::Upstream, Kind::Command, info.command.clone(), folder.clone())
        };
        let observer = self.observer_of(&work);
        let bookmark = Bookmark::at_start(info, lock(&self.peer).on_this_machine);
        if let Some((signs, leftovers)) = &lock(&self.peer).local
            && bookmark.is_local()
        {
            signs.remember(&work);
            leftovers.note_activity();
        }
        let Ok(work) = self.board.open(work, observer) else { return false };
        self.follow(work, folder.location, bookmark);
        true
    }

    fn observer_of(&self, work: &Work) -> Option<Arc<dyn WorkObserver>> {
        work.session.is_some().then(|| self.observer.clone())
    }

    fn follow(&self, work: WorkHandle, location: Location, bookmark: Bookmark) {
        let (sender, exit) = watch::channel(None);
        lock(&self.followers).insert(work.id().clone(), sender);
        let span = work.span();
        spawn(Follower::new(self.clone(), work, location, bookmark, exit).run().instrument(span));
    }

    /// Finds the upstream's process, and looks for what its shells leave running unless that is being done.
    fn find_process(&self, info: &Object) -> Option<(Arc<UpstreamSigns>, Leftovers)> {
        let signs =
            Arc::new(UpstreamSigns::of(info.get("pid")?.as_i64()?.try_into().ok()?, self.supervised)?);
        let known = lock(&self.peer).local.clone().filter(|(known, _)| known.host.root == signs.host.root);
        Some(known.unwrap_or_else(|| {
            let leftovers =
                Leftovers::start(self.board.clone(), signs.host, signs.clone(), self.observer.clone());
            (signs, leftovers)
        }))
    }

    /// The upstream's process, if it is on this machine.
    fn host(&self) -> Option<Host> {
        Some(lock(&self.peer).local.as_ref()?.0.host)
    }

    /// Lists at once what a shell has left running.
    async fn sweep(&self) {
        let local = lock(&self.peer).local.clone();
        if let Some((_, leftovers)) = local {
            leftovers.sweep().await;
        }
    }
}

fn session_of(info: &ShellInfo) -> Option<SessionId> {
    info.metadata.get("sessionID")
}
