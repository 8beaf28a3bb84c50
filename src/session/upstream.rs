//! The upstream's sessions as the observer of their work.
//!
//! Their history is the upstream's own, and whatever we put in it reaches the agent. So only stops go there.

use std::sync::Arc;

use serde_json::json;

use super::wording;
use crate::board::{Board, WorkEvent, WorkObserver};
use crate::events::Bus;
use crate::opencode::{Durable, Frame, MessageId, Payload, SessionId};
use crate::upstream::{Synthetic, Upstream};
use crate::util::spawn;
use crate::work::{Origin, Role, Work};

pub struct UpstreamSessions {
    pub upstream: Upstream,
    pub board: Board,
    pub bus: Bus,
}

impl WorkObserver for UpstreamSessions {
    fn notify(self: Arc<Self>, work: &Work, event: WorkEvent) {
        let Some(session) = work.session.clone() else { return };
        let (message, told) = match event {
            WorkEvent::Listed if work.origin != Origin::Upstream && work.role != Role::Foreground => {
                return self.mark(&session, work);
            }
            WorkEvent::Stopping(told) => (self.stop_note(work), Some(told)),
            WorkEvent::NotStopped(why) => {
                let description = Some("The stop did not end the command".to_owned());
                (
                    Synthetic { text: wording::correction(work, &why), description, ..Synthetic::default() },
                    None,
                )
            }
            WorkEvent::EndedAfterFailedStop => {
                let description = Some("The command has ended after all".to_owned());
                let text = wording::ended_after_failed_stop(work);
                (Synthetic { text, description, ..Synthetic::default() }, None)
            }
            WorkEvent::Restarted(previous) => {
                let description = Some("Background command restarted by the user".to_owned());
                let text = wording::restarted(work, &previous);
                (Synthetic { text, description, ..Synthetic::default() }, None)
            }
            _ => return,
        };
        spawn(async move {
            if let Err(error) = self.upstream.api.tell(&session, &message).await {
                tracing::warn!("the agent of {session} did not get a note: {error}");
            }
            drop(told);
        });
    }
}

impl UpstreamSessions {
    /// One message serves as the agent's note and as the stop note in history.
    fn stop_note(&self, work: &Work) -> Synthetic {
        let note = self.board.stop_note(&work.id).unwrap_or_default();
        let id = note.id.clone();
        let Payload { text, description, metadata, .. } = wording::stop_note(work, note);
        Synthetic { id, text, description, metadata, resume: false }
    }

    /// Sends the marker that puts our work in OpenChamber's strip. It names a call that no card has.
    fn mark(&self, session: &SessionId, work: &Work) {
        let data = json!({
            "sessionID": session,
            "assistantMessageID": MessageId::mint(),
            "id": format!("call_{}", work.id),
            "content": [{"type": "text", "text": format!("It runs in the background (shell ID: {}).", work.id)}],
            "metadata": {"status": "running", "shellID": work.id},
            "executed": false,
        });
        // The numbers are the upstream's. A higher one would have clients drop its next frames.
        let durable = Some(Durable { session, seq: 0, version: 2 });
        self.bus
            .publish(&Frame { durable, ..Frame::new("session.tool.success", Some(&work.location), data) });
    }
}
