//! What we have for an agent's link, as files in the state directory. So a link needs no server to fetch a note, and
//! a note waits for a conversation that is resumed later.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::FoundWork;
use crate::agent::Error;
use crate::opencode::ShellId;
use crate::process::Process;
use crate::store::StateDir;
use crate::util::{create_private_dir, write_atomically};

const NOTE: &str = "note";
/// A mailbox in which nothing has changed for this long is removed, unless its process lives.
const KEEP_TIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// The most files of one kind in a mailbox.
const MAX_LETTERS: usize = 256;
const MAX_ADDRESS_CHARS: usize = 128;
const PROCESS_SEPARATOR: char = '@';

pub struct Mailbox(PathBuf);

impl Mailbox {
    /// For one running process of an agent. Its link creates it, so it exists only if there is a link.
    pub fn of_process(state: &StateDir, agent: &str, process: Process) -> Self {
        Self(
            state.mail().join(format!(
                "{agent}{PROCESS_SEPARATOR}{}",
                process.identity().to_string().replace('/', "_")
            )),
        )
    }

    /// The id comes from another process's environment, so it is made safe as a file's name.
    pub fn of_conversation(state: &StateDir, agent: &str, id: &str) -> Self {
        let safe = id.chars().filter(|character| character.is_ascii_alphanumeric() || *character == '-');
        Self(state.mail().join(format!("{agent}-{}", String::from_iter(safe.take(MAX_ADDRESS_CHARS)))))
    }

    /// For whichever agent works in this directory next.
    pub fn of_project(state: &StateDir, agent: &str, directory: &Path) -> Self {
        let mut hasher = DefaultHasher::new();
        directory.hash(&mut hasher);
        Self::of_conversation(state, agent, &format!("{:016x}", hasher.finish()))
    }

    /// The most exact address of the model that started `found`.
    pub fn nearest(state: &StateDir, agent: &str, found: &FoundWork) -> Self {
        Self::of_link(state, found).unwrap_or_else(|| match &found.sign.conversation {
            Some(id) => Self::of_conversation(state, agent, id),
            None => Self::of_project(state, agent, found.project()),
        })
    }

    /// That of the process which started `found`, if it still runs and has a link.
    pub fn of_link(state: &StateDir, found: &FoundWork) -> Option<Self> {
        let interface = found.interface.filter(|interface| interface.is_alive())?;
        Some(Self::of_process(state, found.watcher.name(), interface)).filter(Self::exists)
    }

    pub fn exists(&self) -> bool {
        self.0.is_dir()
    }

    /// Creates it, and removes the mailboxes that nobody will read.
    pub fn open(&self) -> io::Result<()> {
        if self.exists() {
            return Ok(());
        }
        let others = self.0.parent().and_then(|mail| fs::read_dir(mail).ok());
        for other in others.into_iter().flatten().flatten().filter(is_abandoned) {
            let _ = fs::remove_dir_all(other.path());
        }
        create_private_dir(&self.0)
    }

    pub fn post(&self, kind: &str, text: &str) -> io::Result<()> {
        self.open()?;
        for oldest in self.letters(kind).iter().rev().skip(MAX_LETTERS - 1) {
            let _ = fs::remove_file(oldest);
        }
        // Ids sort by time.
        let file = self.0.join(format!("{}.{kind}", ShellId::mint()));
        write_atomically(&file, text.as_bytes())
    }

    pub fn post_note(&self, note: &str) -> Result<(), Error> {
        let posted = self.post(NOTE, note);
        posted.map_err(|error| Error::Refused(format!("cannot write in {}: {error}", self.0.display())))
    }

    /// Removes the letters of one kind, and gives their texts, oldest first. Of several readers, one gets each.
    pub fn take(&self, kind: &str) -> Vec<String> {
        let take = |file: PathBuf| fs::read_to_string(&file).ok().filter(|_| fs::remove_file(&file).is_ok());
        self.letters(kind).into_iter().filter_map(take).collect()
    }

    pub fn take_notes(&self) -> Vec<String> {
        self.take(NOTE)
    }

    /// The files of one kind, oldest first.
    pub fn letters(&self, kind: &str) -> Vec<PathBuf> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut letters: Vec<_> =
            files.filter(|file| file.extension().is_some_and(|found| found == kind)).collect();
        letters.sort();
        letters
    }
}

fn is_abandoned(mailbox: &fs::DirEntry) -> bool {
    match mailbox.file_name().to_string_lossy().split_once(PROCESS_SEPARATOR) {
        Some((_, identity)) => {
            let identity = identity.replace('_', "/").try_into().ok();
            !identity.as_ref().and_then(Process::from_identity).is_some_and(Process::is_alive)
        }
        None => {
            let changed = mailbox.metadata().and_then(|metadata| metadata.modified());
            changed.is_ok_and(|changed| changed.elapsed().is_ok_and(|age| age > KEEP_TIME))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::{MadeUp, own_pid};

    #[test]
    fn letters_stay_in_their_mailbox_are_bounded_and_are_taken_once_in_order() {
        let scratch = tempfile::tempdir().unwrap();
        let state = StateDir::new(scratch.path().into());
        let mailbox = Mailbox::of_conversation(&state, "agent", "../../x");
        assert_eq!(mailbox.0, state.mail().join("agent-x"));
        for number in 0..MAX_LETTERS + 2 {
            mailbox.post_note(&number.to_string()).unwrap();
        }
        assert_eq!(
            mailbox.take_notes(),
            Vec::from_iter((2..MAX_LETTERS + 2).map(|number| number.to_string()))
        );
        assert!(mailbox.take_notes().is_empty());
    }

    #[test]
    fn the_mailbox_of_a_dead_process_is_removed() {
        let scratch = tempfile::tempdir().unwrap();
        let state = StateDir::new(scratch.path().into());
        let living = Mailbox::of_process(&state, "agent", Process::of(own_pid()).unwrap());
        let dead = Mailbox::of_process(&state, "agent", MadeUp::process(i32::MAX));
        for mailbox in [&living, &dead, &Mailbox::of_conversation(&state, "agent", "new")] {
            mailbox.open().unwrap();
        }
        assert_eq!((living.exists(), dead.exists()), (true, false));
    }
}
