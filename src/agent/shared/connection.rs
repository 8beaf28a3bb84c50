//! A session's connection to a running agent, and the task that serves it.

use std::collections::VecDeque;

use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

use super::process::AgentOutput;
use crate::agent::{AgentEvent, Error, Request, ResumeToken};
use crate::opencode::ModelRef;
use crate::source::leftover::Leftovers;
use crate::util::{Jobs, spawn};
use crate::work::{Outcome, ProcessIdentity};

/// How many requests may wait for the driver to take them.
const MAX_QUEUED_REQUESTS: usize = 256;

pub struct Connection {
    pub requests: mpsc::Sender<Call>,
    /// Each batch is what one frame of the agent's gave.
    pub events: mpsc::Receiver<Vec<AgentEvent>>,
    /// Ends the agent, and gives its work this outcome. Dropping it does the same with `Outcome::AgentExit`.
    pub stop: oneshot::Sender<Outcome>,
    pub started: Started,
}

pub struct Call {
    pub request: Request,
    pub reply: Reply,
}

/// The session gets it after the events of all frames that had come by then. Dropping it unanswered means
/// `Error::Gone`, so do that only when the agent is ending.
pub type Reply = oneshot::Sender<Result<(), Error>>;

/// What is known of an agent once it is ready.
#[derive(Clone, Debug, Default)]
pub struct Started {
    pub capabilities: Capabilities,
    /// `None` until the agent has a conversation to resume. `AgentEvent::ResumeChanged` then gives it.
    pub resume: Option<ResumeToken>,
    /// The model that the agent is set to.
    pub model: Option<ModelRef>,
    /// The names of the slash commands that people may use.
    pub commands: Vec<String>,
    /// The identity of its process, so that a later server can end what a crash leaves.
    pub process: Option<ProcessIdentity>,
    /// Why the agent could not resume the conversation, and has started an empty one.
    pub lost_context: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    /// It takes `Request::MoveToBackground`.
    pub background: bool,
    /// It tells its model when a person stops work or a subagent of its own, so we send no note.
    pub announces_stops: bool,
}

/// One protocol's side of a connection. The methods add their events to `events`, and never wait for the agent.
pub trait Protocol: Send + 'static {
    type Frame: Send;

    /// Comes before `on_frame`, for a protocol that must read a file to understand a frame. The whole connection
    /// waits for it, so it needs a short deadline.
    fn before_frame(&mut self, _frame: &Self::Frame) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Work that the frame starts must be on the board when this returns, so that the session knows of it before it
    /// gets the frame's events. A card can then carry its shell's marker.
    fn on_frame(&mut self, frame: Self::Frame, events: &mut Vec<AgentEvent>);

    fn on_call(&mut self, call: Call, events: &mut Vec<AgentEvent>);

    /// Waits for one of the protocol's own timers, calls or pieces of work, and deals with it. It must be safe to
    /// cancel.
    fn step(&mut self, events: &mut Vec<AgentEvent>) -> impl Future<Output = ()> + Send;

    /// We are about to end the agent. What it says of its work from now on is only the effect of that.
    fn on_terminate(&mut self) {}

    /// The texts of the notes and wake-ups that the agent has taken, and that have not entered its context.
    fn queued_notes(&self) -> Vec<String>;

    /// The agent and all that it started are gone. `outcome` is that of the work which was still running.
    fn finish(self, outcome: Outcome) -> impl Future<Output = ()> + Send;
}

impl Connection {
    pub fn open<P: Protocol>(
        protocol: P,
        output: AgentOutput<P::Frame>,
        leftovers: Leftovers,
        started: Started,
    ) -> Self {
        let (requests, calls) = mpsc::channel(MAX_QUEUED_REQUESTS);
        let (batches, events) = mpsc::channel(1);
        let (stop, stop_requested) = oneshot::channel();
        spawn(serve(protocol, output, leftovers, calls, batches, stop_requested).in_current_span());
        Self { requests, events, stop, started }
    }
}

/// A reply that waits for the session to get the events of this many frames.
struct HeldReply {
    after_frames: usize,
    reply: Reply,
    result: Result<(), Error>,
}

/// A frame is read only when the session has taken the events of the one before. That pauses the agent when the
/// session cannot keep up, and keeps the board's events about work in order with the agent's own.
async fn serve<P: Protocol>(
    mut protocol: P,
    mut output: AgentOutput<P::Frame>,
    leftovers: Leftovers,
    mut calls: mpsc::Receiver<Call>,
    batches: mpsc::Sender<Vec<AgentEvent>>,
    mut stop_requested: oneshot::Receiver<Outcome>,
) {
    let mut events = Vec::new();
    let mut permit: Option<mpsc::Permit<_>> = None;
    let mut frames_read = 0;
    let mut unanswered = Jobs::default();
    let mut held = VecDeque::<HeldReply>::new();
    let mut stopped_with = None;
    loop {
        if let Some(permit) = permit.take_if(|_| !events.is_empty()) {
            leftovers.note_activity();
            // The session must know of leftovers before it takes its agent for idle, or a subagent for stopped.
            if stopped_with.is_none() && events.iter().any(ends_activity) {
                leftovers.sweep().await;
            }
            permit.send(std::mem::take(&mut events));
        }
        while let Some(due) = held.pop_front_if(|held| permit.is_some() && held.after_frames <= frames_read) {
            let _ = due.reply.send(due.result);
        }
        tokio::select! {
            reserved = batches.reserve(), if permit.is_none() => match reserved {
                Ok(reserved) => permit = Some(reserved),
                Err(_) => {
                    output.terminate();
                    break;
                }
            },
            frame = output.next(), if permit.is_some() => match frame {
                Some(frame) => {
                    frames_read += 1;
                    protocol.before_frame(&frame).await;
                    protocol.on_frame(frame, &mut events);
                }
                None => break,
            },
            Some(Call { request, reply }) = calls.recv() => {
                let (protocols_reply, result) = oneshot::channel();
                protocol.on_call(Call { request, reply: protocols_reply }, &mut events);
                unanswered.spawn(async move { (reply, result.await.unwrap_or(Err(Error::Gone))) });
            }
            (reply, result) = unanswered.next() => {
                held.push_back(HeldReply { after_frames: frames_read + output.unread_frames(), reply, result });
            }
            () = protocol.step(&mut events) => {}
            outcome = &mut stop_requested, if stopped_with.is_none() => {
                stopped_with = Some(outcome.unwrap_or(Outcome::AgentExit));
                protocol.on_terminate();
                leftovers.on_terminate();
                output.terminate();
            }
        }
    }
    drop(permit);
    let exit = output.exit().await;
    let outcome = if exit.keeper_lost { Outcome::Lost } else { stopped_with.unwrap_or(Outcome::AgentExit) };
    events.push(AgentEvent::NotesLost(protocol.queued_notes()));
    protocol.finish(outcome.clone()).await;
    leftovers.finish(outcome).await;
    events.push(AgentEvent::Exited(exit.account));
    let _ = batches.send(events).await;
}

fn ends_activity(event: &AgentEvent) -> bool {
    match event {
        AgentEvent::TurnEnded(_) => true,
        AgentEvent::Subagent(subagent) => !subagent.state.is_active(),
        _ => false,
    }
}
