//! pi, senpi and OmO in the person's own terminal. Their link starts the server and passes on notes. Their commands
//! write to a socket or a terminal, so only output that goes to a file can be read.

use async_trait::async_trait;

use crate::agent::Error;
use crate::agent::shared::watch::mailbox::Mailbox;
use crate::agent::shared::watch::{
    AgentPart, FoundWork, Link, LinkFile, Sign, Task, TaskPlace, Watcher, file_name, folder, program_of,
};
use crate::process::Marks;
use crate::store::StateDir;
use crate::work::{Role, Work};

const SESSION_VARIABLE: &str = "PI_SESSION_ID";
const AGENT_VARIABLE: &str = "AI_AGENT";
const LINK: &str = include_str!("../../../../extensions/links/pi.mjs");

#[derive(Clone, Copy, PartialEq)]
pub enum PiWatcher {
    Pi,
    Senpi,
    Omo,
}

#[async_trait]
impl Watcher for PiWatcher {
    fn name(&self) -> &'static str {
        match self {
            Self::Pi => "pi",
            Self::Senpi => "senpi",
            Self::Omo => "omo",
        }
    }

    fn variables(&self) -> &'static [&'static str] {
        &[SESSION_VARIABLE, AGENT_VARIABLE]
    }

    fn sign(&self, marks: &Marks) -> Option<Sign> {
        let conversation = marks.get(SESSION_VARIABLE)?;
        let is_its_own = marks.get(AGENT_VARIABLE)?.eq_ignore_ascii_case(self.name());
        is_its_own.then(|| Sign { conversation: Some(conversation.to_owned()), ..Sign::default() })
    }

    /// Each of them gives its process its own name as a title.
    fn part(&self, arguments: &[String]) -> Option<AgentPart> {
        let (program, _) = program_of(arguments)?;
        file_name(program).eq_ignore_ascii_case(self.name()).then_some(AgentPart::Interface)
    }

    async fn task(&self, _: &FoundWork, work: &mut Work, _: &TaskPlace) -> Option<Box<dyn Task>> {
        // pi has no background commands.
        if *self == Self::Pi {
            work.role = Role::Foreground;
        }
        None
    }

    /// One link serves all three, and it knows only its session.
    async fn tell(&self, found: &FoundWork, note: &str, state: &StateDir) -> Result<(), Error> {
        let session = found.sign.conversation.as_ref();
        let session = session.ok_or_else(|| Error::Refused("its session is not known".to_owned()))?;
        Mailbox::of_conversation(state, "pi", session).post_note(note)
    }

    fn link_files(&self, link: &Link) -> Vec<LinkFile> {
        let name = self.name();
        let own = folder(&format!("{}_CODING_AGENT_DIR", name.to_uppercase()), &format!(".{name}/agent"));
        vec![LinkFile::script(own.join("extensions/backroom.ts"), LINK, link)]
    }

    fn tested_version(&self) -> Option<&'static str> {
        match self {
            Self::Pi => Some("1.10.0"),
            Self::Senpi => Some("2026.8.22"),
            Self::Omo => None,
        }
    }
}
