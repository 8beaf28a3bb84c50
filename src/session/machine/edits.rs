//! The changes to a session itself, which send nothing to the model.

use super::content::{select_mode, select_model};
use super::io::{Edit, Effect};
use super::lifecycle::{AgentState, Lifecycle};
use crate::agent::{AgentName, Request, ResumeToken};
use crate::opencode::SessionEvent;
use crate::session::error::Error;
use crate::session::transcript::Transcript;
use crate::work::Outcome;

pub fn apply(
    transcript: &mut Transcript,
    agent: &mut Lifecycle,
    edit: Edit,
    is_busy: bool,
) -> Result<(), Error> {
    match edit {
        Edit::Update { title, metadata, archived } => {
            if let Some(title) = title {
                rename(transcript, agent, title);
            }
            if let Some(metadata) = metadata {
                transcript.emit(SessionEvent::MetadataUpdated { metadata });
            }
            match archived {
                Some(true) => transcript.emit(SessionEvent::Archived {}),
                Some(false) => transcript.emit(SessionEvent::Unarchived {}),
                None => {}
            }
        }
        Edit::SuggestTitle(title) => transcript.suggest_title(&title),
        Edit::Viewed(idle) => transcript.emit(SessionEvent::Viewed { idle }),
        Edit::SelectMode(mode) => select_mode(transcript, mode),
        Edit::SelectModel { model, agent: other_agent } => {
            if let Some(other_agent) = other_agent {
                leave_agent(transcript, agent, other_agent, is_busy)?;
            }
            select_model(transcript, model);
        }
        Edit::Move { .. } if is_busy || !matches!(agent.state, AgentState::Dormant) => {
            return Err(Error::Busy(transcript.record().info.id.clone()));
        }
        Edit::Move { location, real_directory, project, resume } => {
            transcript.record_mut().real_directory = real_directory;
            set_resume(transcript, agent, resume);
            transcript.emit(SessionEvent::Moved { location, project });
        }
        Edit::FileChanged { modified, resume } => {
            let time = &mut transcript.record_mut().info.time;
            time.updated = time.updated.max(modified);
            set_resume(transcript, agent, resume);
        }
    }
    Ok(())
}

/// With no token, the one that the session has stays.
pub fn set_resume(transcript: &mut Transcript, agent: &mut Lifecycle, resume: Option<ResumeToken>) {
    if let Some(resume) = resume {
        agent.push(Effect::RegisterFile(resume.clone()));
        transcript.record_mut().resume = Some(resume);
    }
}

/// An empty title may be replaced by a generated one.
fn rename(transcript: &mut Transcript, agent: &mut Lifecycle, title: String) {
    transcript.record_mut().titled_by_user = !title.is_empty();
    if !title.is_empty() {
        // The agent is told too, so that its own list of sessions agrees.
        agent.send(Request::Rename(title.clone()));
    }
    transcript.emit(SessionEvent::Renamed { title });
}

/// Only a session with no conversation can be given to another agent.
fn leave_agent(
    transcript: &mut Transcript,
    agent: &mut Lifecycle,
    theirs: AgentName,
    is_busy: bool,
) -> Result<(), Error> {
    let record = transcript.record();
    let Some(ours) = record.agent.clone() else { return Ok(()) };
    let has_run = record.info.time.busy.is_some();
    // A fork, or a session from the agent's own terminal, has a conversation before any agent of ours has run.
    let began_with_conversation =
        record.resume.is_some() && (record.agent_process.is_none() || record.info.fork.is_some());
    if is_busy || has_run || began_with_conversation {
        return Err(Error::OtherAgentsModel { ours, theirs });
    }
    agent.stop(Outcome::AgentExit);
    let record = transcript.record_mut();
    record.agent = None;
    record.resume = None;
    Ok(())
}
