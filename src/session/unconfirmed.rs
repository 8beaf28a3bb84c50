//! Finds the messages that an agent took as it ended, and so could not confirm. Its session file has them.

use std::sync::Arc;
use std::time::Duration;

use super::attachments;
use crate::agent::{AgentEvent, Content, ResumeToken, SessionFiles, StoredEntry};
use crate::opencode::InboxItem;
use crate::util::blocking;

/// If the file takes longer to read, the messages count as not taken, and are sent again.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the confirmation that the agent owes for each of `sent` that its model has.
pub async fn find(
    files: Arc<dyn SessionFiles>,
    resume: ResumeToken,
    mut sent: Vec<Arc<InboxItem>>,
) -> Vec<AgentEvent> {
    if sent.is_empty() {
        return Vec::new();
    }
    let search = move || {
        let mut accepted = Vec::new();
        let _ = files.read(&files.mark_unread(&resume), &mut |batch| {
            for StoredEntry { time, content } in batch.entries {
                let Content::Prompt { payload, checkpoint } = content else { continue };
                let is_same = |item: &Arc<InboxItem>| {
                    time >= Some(item.time.created)
                        && attachments::for_agent(&item.message.payload).0 == payload.text
                };
                if let Some(place) = sent.iter().position(is_same) {
                    accepted.push(AgentEvent::Accepted { id: sent.remove(place).id.clone(), checkpoint });
                }
            }
            !sent.is_empty()
        });
        accepted
    };
    tokio::time::timeout(READ_TIMEOUT, blocking(search)).await.unwrap_or_default()
}
