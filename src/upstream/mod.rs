//! The client for a real OpenCode: the requests that we pass on, our own calls, and its frames.

mod address;
mod api;
mod client;
mod frames;
mod proxy;
mod sessions;
mod subagents;
mod supervisor;
mod turns;

use std::sync::Arc;

pub use address::Address;
use api::Api;
pub use api::Synthetic;
use client::{Availability, Client, Fault};
pub use client::{Error, is_from_a_script};
pub use frames::{Call, Event, Exit, Frames};
use proxy::Proxy;
use sessions::Sessions;
pub use subagents::NoteError;
use subagents::SubagentStops;
pub use supervisor::Supervisor;
use turns::Turns;

/// The parts that deal with one upstream. They share one client.
#[derive(Clone)]
pub struct Upstream {
    pub client: Client,
    pub api: Api,
    pub proxy: Proxy,
    pub sessions: Arc<Sessions>,
    pub subagents: Arc<SubagentStops>,
    pub turns: Arc<Turns>,
}

impl Upstream {
    /// An upstream that someone else runs.
    pub fn at(address: Address, password: &str) -> Self {
        Self::new(Client::new(format!("at {address}"), Availability::Listening(address), password))
    }

    fn new(client: Client) -> Self {
        let api = Api { client: client.clone() };
        let sessions = Arc::new(Sessions::new(client.clone()));
        Self {
            proxy: Proxy { client: client.clone() },
            subagents: Arc::new(SubagentStops::new(api.clone(), sessions.clone())),
            turns: Arc::new(Turns::new(api.clone())),
            client,
            api,
            sessions,
        }
    }
}
