//! The changes that concern nothing but a session's record and history.

use super::content::select_mode;
use super::io::Edit;
use crate::opencode::SessionEvent;
use crate::session::transcript::Transcript;

pub fn apply(transcript: &mut Transcript, edit: Edit) {
    match edit {
        Edit::Update { title, metadata, archived } => {
            if let Some(title) = title {
                transcript.record_mut().titled_by_user = !title.is_empty();
                transcript.emit(SessionEvent::Renamed { title });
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
        Edit::FileChanged { modified, resume } => {
            let record = transcript.record_mut();
            record.info.time.updated = record.info.time.updated.max(modified);
            record.resume = resume.or(record.resume.take());
        }
    }
}
