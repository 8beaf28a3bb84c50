//! Reads the agent's session files as conversations. Notices in them start and end no work.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::files::{self, Cut, Resume};
use crate::agent::claude::steps::ClaudeSteps;
use crate::agent::claude::todos::{TODO_TOOLS, Todos};
use crate::agent::claude::wire::{Assistant, Block, Body, User};
use crate::agent::shared::jsonl::{BATCH_BYTES, PROMPT_SEARCH_BYTES, mentions, next_line, read_end};
use crate::agent::{
    Batch, Checkpoint, Content, Error, FileIdentity, ResumeToken, Rewind, SessionFiles, StoredEntry, Summary,
};
use crate::json::{self, lenient};
use crate::opencode::{Attachment, FileSource, Payload};
use crate::util::parse_millis;

/// How much of the end of a file is searched for its title, which the agent repeats there.
const TITLE_SEARCH_BYTES: u64 = 128 << 10;
/// How the messages begin that the agent writes in the person's place.
const NOT_THE_PERSON: [&str; 5] =
    ["<system-reminder>", "<task-notification>", "<local-command-", "<bash-std", "[Request interrupted"];
/// How a slash command and a shell command of the person's begin.
const COMMANDS: [&str; 2] = ["<command-", "<bash-input>"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    timestamp: Option<String>,
    cwd: Option<String>,
    #[serde(default)]
    is_meta: bool,
    /// It belongs to a subagent.
    #[serde(default)]
    is_sidechain: bool,
    /// It is one of our notes.
    #[serde(default)]
    queue_transcript_only: bool,
    #[serde(default)]
    is_compact_summary: bool,
    #[serde(flatten)]
    body: EntryBody,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case", rename_all_fields = "camelCase")]
enum EntryBody {
    User(User),
    Assistant(Assistant),
    Attachment {
        #[serde(deserialize_with = "lenient")]
        attachment: Option<Attached>,
    },
    System {
        #[serde(default)]
        subtype: String,
        #[serde(default, deserialize_with = "lenient")]
        content: String,
    },
    CustomTitle {
        custom_title: String,
    },
    AiTitle {
        ai_title: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum Attached {
    HookSystemMessage {
        hook_name: String,
        content: String,
    },
    HookNonBlockingError {
        hook_name: String,
        stderr: String,
    },
    /// A prompt that entered in the middle of a turn.
    #[serde(untagged)]
    Steer {
        #[serde(rename = "source_uuid")]
        source_uuid: String,
        prompt: Body,
    },
}

pub struct ClaudeSessionFiles;

impl SessionFiles for ClaudeSessionFiles {
    fn summarize(&self, path: &str) -> io::Result<Summary> {
        let resume = Resume::unread(path);
        let mut reader = files::open(Path::new(path))?.take(PROMPT_SEARCH_BYTES);
        let mut text = Vec::new();
        let mut request = None;
        while next_line(&mut reader, &mut text)?.is_some() {
            let Ok(entry @ Entry { is_sidechain: false, is_meta: false, .. }) = json::decode(&text) else {
                continue;
            };
            // A command, such as /clear, is a request only if the model answers it.
            let is_request = match entry.body {
                EntryBody::User(User { message, .. }) => {
                    let Some((words, directory)) = own_words(&message.content).zip(entry.cwd) else {
                        continue;
                    };
                    request = Some((words, directory, entry.timestamp));
                    !message.content.texts().any(|text| COMMANDS.iter().any(|start| text.starts_with(start)))
                }
                EntryBody::Assistant(reply) => !reply.message.is_synthetic(),
                _ => false,
            };
            if let Some((words, directory, timestamp)) = request.take_if(|_| is_request) {
                return Ok(Summary {
                    id: resume.id().unwrap_or_default().to_owned(),
                    directory,
                    created: timestamp.as_deref().and_then(parse_millis),
                    title: Some(title(Path::new(path))?.unwrap_or(words)),
                    resume: resume.token(),
                });
            }
        }
        Err(io::Error::other("it has no request of a person's"))
    }

    fn identify(&self, resume: &ResumeToken) -> Option<FileIdentity> {
        let resume = Resume::decode(resume)?;
        Some(FileIdentity { id: resume.id()?.to_owned(), path: resume.file })
    }

    fn find(&self, file: &Path) -> Option<PathBuf> {
        files::find(file)
    }

    fn check_cut(&self, resume: &ResumeToken, checkpoint: &Checkpoint) -> Result<Rewind, Error> {
        // Without its file the agent starts anew, and so has nothing to forget.
        let Some(file) = Resume::decode(resume).and_then(|resume| files::find(Path::new(&resume.file)))
        else {
            return Ok(Rewind::InPlace);
        };
        let place = files::locate(&file, &Cut::decode(checkpoint)?)?;
        Ok(if place.is_within_reach { Rewind::InPlace } else { Rewind::ByRestart })
    }

    fn read(&self, resume: &ResumeToken, send: &mut dyn FnMut(Batch) -> bool) -> io::Result<()> {
        let Some(resume @ Resume { read_bytes: Some(from), .. }) = Resume::decode(resume) else {
            return Ok(());
        };
        let path = Path::new(&resume.file);
        let token_at = |offset| Resume { read_bytes: Some(offset), ..resume.clone() }.token();
        let mut reader = files::open(path)?;
        let branch = files::branch(&mut reader, from)?;
        let mut steps = ClaudeSteps::default();
        if from > 0 {
            steps.todos = todos_before(path, from)?;
        }
        let mut skipped = branch.skipped;
        let mut entries = Vec::new();
        let mut sent_bytes = from;
        let mut text = Vec::new();
        for line in &branch.lines {
            if line.offset - sent_bytes >= BATCH_BYTES {
                sent_bytes = line.offset;
                if !send(Batch { entries: std::mem::take(&mut entries), resume: token_at(line.offset) }) {
                    return Ok(());
                }
            }
            reader.seek(SeekFrom::Start(line.offset))?;
            next_line(&mut reader, &mut text)?;
            match replay_line(&text, &mut steps) {
                Ok(shown) => entries.extend(shown),
                Err(_) => skipped += 1,
            }
        }
        let mut last = Vec::new();
        steps.close(&mut last);
        last.extend(title(path)?.map(Content::Title));
        if skipped > 0 {
            last.push(Content::skipped_entries(skipped, path));
        }
        entries.extend(last.into_iter().map(|content| StoredEntry { time: None, content }));
        send(Batch { entries, resume: token_at(branch.end) });
        Ok(())
    }
}

/// The todo list as the conversation has it up to an offset. The list that the agent stores also has the todos of turns
/// that were reverted.
pub fn todos_before(path: &Path, end: u64) -> io::Result<Todos> {
    let (mut reader, mut steps, mut text) = (files::open(path)?, ClaudeSteps::default(), Vec::new());
    for line in files::branch(&mut reader, 0)?.lines.iter().take_while(|line| line.offset < end) {
        reader.seek(SeekFrom::Start(line.offset))?;
        next_line(&mut reader, &mut text)?;
        if steps.running_calls().next().is_some() || TODO_TOOLS.iter().any(|tool| mentions(&text, tool)) {
            let _ = replay_line(&text, &mut steps);
        }
    }
    Ok(steps.todos)
}

/// What a line shows, as the agent's own terminal would show it.
pub fn replay_line(line: &[u8], steps: &mut ClaudeSteps) -> Result<Vec<StoredEntry>, json::Error> {
    let entry: Entry = json::decode(line)?;
    let mut shown = Vec::new();
    match entry.body {
        // The agent adds such a reply to a turn that was cut short, when it resumes.
        EntryBody::Assistant(reply) if reply.message.is_synthetic() && reply.error.is_none() => {}
        EntryBody::Assistant(reply) => steps.assistant(reply, &mut shown),
        EntryBody::User(user) if user.message.content.has_tool_result() => {
            steps.tool_results(user, &mut shown)
        }
        EntryBody::User(user) if entry.is_compact_summary => {
            steps.close(&mut shown);
            shown.push(Content::CompactionStarted { manual: false });
            shown.push(Content::CompactionEnded(Ok(user.message.content.text())));
        }
        EntryBody::User(user) if !entry.is_meta && !entry.queue_transcript_only => {
            replay_prompt(user.message.content, user.uuid, steps, &mut shown);
        }
        EntryBody::User(user) if user.hook_feedback.is_some() => {
            shown.push(Content::notice(&user.message.content.text()))
        }
        EntryBody::Attachment { attachment: Some(Attached::Steer { source_uuid, prompt }) } => {
            replay_prompt(prompt, Some(source_uuid), steps, &mut shown);
        }
        EntryBody::Attachment { attachment: Some(Attached::HookSystemMessage { hook_name, content }) } => {
            shown.push(Content::notice(&format!("{hook_name} says: {content}")));
        }
        EntryBody::Attachment { attachment: Some(Attached::HookNonBlockingError { hook_name, stderr }) } => {
            shown.push(Content::notice(&format!("The hook {hook_name} failed. {stderr}")));
        }
        EntryBody::System { subtype, content } if subtype == "informational" => {
            shown.push(Content::notice(&content))
        }
        EntryBody::System { content, .. } => {
            if let Some(output) = element(&content, "local-command-stdout") {
                steps.command_output(output, &mut shown);
            }
        }
        _ => {}
    }
    let time = entry.timestamp.as_deref().and_then(parse_millis);
    Ok(shown.into_iter().map(|content| StoredEntry { time, content }).collect())
}

fn replay_prompt(body: Body, uuid: Option<String>, steps: &mut ClaudeSteps, shown: &mut Vec<Content>) {
    steps.close(shown);
    let checkpoint = uuid.map(|uuid| Cut::Before(uuid).checkpoint());
    if let Some(text) = own_words(&body) {
        let files = body.0.into_iter().filter_map(attachment).collect();
        return shown
            .push(Content::Prompt { payload: Payload { text, files, ..Payload::default() }, checkpoint });
    }
    let text = body.text();
    if text.starts_with("<task-notification>") {
        shown.extend(element(&text, "summary").map(Content::notice));
        shown.extend(checkpoint.map(Content::Checkpoint));
    } else if let Some(output) = element(&text, "local-command-stdout") {
        steps.command_output(output, shown);
    } else {
        shown.extend(element(&text, "bash-stdout").map(Content::notice));
    }
}

/// What the person typed. `None` if the agent wrote the whole message.
fn own_words(body: &Body) -> Option<String> {
    let is_own =
        |text: &&str| !text.is_empty() && !NOT_THE_PERSON.iter().any(|start| text.starts_with(start));
    let text = body.texts().map(without_editor_context).filter(is_own).collect::<Vec<_>>().join("\n");
    if text.starts_with("<command-") {
        let arguments = element(&text, "command-args").unwrap_or_default();
        return Some(format!("{} {arguments}", element(&text, "command-name")?).trim_end().to_owned());
    }
    if text.starts_with("<bash-input>") {
        return Some(format!("!{}", element(&text, "bash-input")?));
    }
    let has_image = body.0.iter().any(|block| matches!(block, Block::Image { .. }));
    (has_image || !text.is_empty()).then_some(text)
}

/// An editor puts elements such as `<ide_opened_file>` in front of the person's words.
fn without_editor_context(mut text: &str) -> &str {
    while let Some((name, rest)) = text.strip_prefix("<ide_").and_then(|tag| tag.split_once('>'))
        && let Some((_, after)) = rest.split_once(&format!("</ide_{name}>"))
    {
        text = after.trim_start();
    }
    text
}

/// The text between `<name>` and `</name>`, if there is any.
fn element<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let (inside, _) = text.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?;
    (!inside.trim().is_empty()).then_some(inside)
}

fn attachment(block: Block) -> Option<Attachment> {
    let Block::Image { source } = block else { return None };
    Some(Attachment {
        data: source.data,
        mime: source.media_type,
        source: FileSource::Inline,
        name: None,
        description: None,
        mention: None,
    })
}

/// The name that a person gave the session, or else the one that the agent gave it.
fn title(path: &Path) -> io::Result<Option<String>> {
    let end = read_end(path, TITLE_SEARCH_BYTES)?;
    let mut generated = None;
    for line in end.rsplit(|&byte| byte == b'\n').filter(|line| mentions(line, "-title")) {
        match json::decode(line) {
            Ok(EntryBody::CustomTitle { custom_title }) => return Ok(Some(custom_title)),
            Ok(EntryBody::AiTitle { ai_title }) => generated = generated.or(Some(ai_title)),
            _ => {}
        }
    }
    Ok(generated)
}
