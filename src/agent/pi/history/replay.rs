//! Reads the agent's session files as conversations. Notices in them start and end no work.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use super::files::{self, Cut, Resume};
use crate::agent::pi::prompts::is_notice;
use crate::agent::pi::steps::{self, PiSteps};
use crate::agent::pi::wire::{Entry, EntryBody, Event, Message};
use crate::agent::shared::jsonl::{BATCH_BYTES, PROMPT_SEARCH_BYTES, mentions};
use crate::agent::{
    Batch, Checkpoint, Content, Error, FileIdentity, ResumeToken, Rewind, SessionFiles, StepUpdate,
    StoredEntry, Summary,
};
use crate::json;
use crate::opencode::{ModelRef, Payload};
use crate::util::{parse_millis, read_limited};

/// How much of the end of a file is searched for its name.
const NAME_SEARCH_BYTES: u64 = 128 << 10;
const PROJECT_SETTINGS: [&str; 3] = [".pi/settings.json", ".senpi/settings.json", ".omo/settings.json"];
const MAX_SETTINGS_BYTES: usize = 1 << 20;

pub struct PiSessionFiles;

impl SessionFiles for PiSessionFiles {
    fn may_have_own_root(&self, project: &Path) -> bool {
        let names_one = |file: &&str| {
            read_limited(&project.join(file), MAX_SETTINGS_BYTES)
                .is_ok_and(|settings| mentions(&settings, "sessionDir"))
        };
        PROJECT_SETTINGS.iter().any(names_one)
    }

    fn summarize(&self, path: &str) -> io::Result<Summary> {
        let header = files::header(Path::new(path))?;
        Ok(Summary {
            id: header.id,
            directory: header.cwd,
            created: header.timestamp.as_deref().and_then(parse_millis),
            title: title(File::open(path)?)?,
            resume: Resume::unread(path).token(),
        })
    }

    /// A file is named `<time>_<id>.jsonl`.
    fn identify(&self, resume: &ResumeToken) -> Option<FileIdentity> {
        let path = Resume::decode(resume)?.file;
        let id = Path::new(&path).file_stem()?.to_str()?.rsplit('_').next()?.to_owned();
        Some(FileIdentity { path, id })
    }

    fn check_cut(&self, resume: &ResumeToken, checkpoint: &Checkpoint) -> Result<Rewind, Error> {
        if let Some(file) = Resume::decode(resume).and_then(|resume| self.find(Path::new(&resume.file))) {
            files::locate(&file, Cut::decode(checkpoint)?)?;
        }
        Ok(Rewind::InPlace)
    }

    fn read(&self, resume: &ResumeToken, send: &mut dyn FnMut(Batch) -> bool) -> io::Result<()> {
        let Some(mut resume) = Resume::decode(resume) else { return Ok(()) };
        let Some(read_bytes) = resume.read_bytes else { return Ok(()) };
        let path = Path::new(&resume.file).to_owned();
        let is_first_format = files::header(&path).is_ok_and(|header| header.version.unwrap_or(1) == 1);
        let (from, already_shown) = match resume.extra.read_entries {
            Some(entries) => (0, entries),
            None => (read_bytes, 0),
        };
        let mut steps = PiSteps::default();
        let mut entries = Vec::new();
        let mut count = 0;
        let mut sent_bytes = from;
        let mut batch_until = |entries, offset, count| {
            resume.read_bytes = Some(offset);
            resume.extra.read_entries = (is_first_format && from == 0).then_some(count);
            Batch { entries, resume: resume.token() }
        };
        let end = files::read_branch(&path, from, |entry, offset| {
            count += 1;
            if count <= already_shown {
                return true;
            }
            let time = entry.time();
            entries
                .extend(replay(entry, &mut steps).into_iter().map(|content| StoredEntry { time, content }));
            if offset - sent_bytes < BATCH_BYTES {
                return true;
            }
            sent_bytes = offset;
            send(batch_until(std::mem::take(&mut entries), offset, count))
        })?;
        if end.skipped > 0 && already_shown == 0 {
            entries.push(StoredEntry { time: None, content: Content::skipped_entries(end.skipped, &path) });
        }
        send(batch_until(entries, end.offset, count));
        Ok(())
    }
}

/// What an entry shows, as the agent's own terminal would show it.
fn replay(entry: Entry, steps: &mut PiSteps) -> Vec<Content> {
    let time = entry.time();
    match entry.body {
        EntryBody::Message { message: Message::User { content, timestamp } } => {
            let text = content.text();
            let checkpoint = timestamp.map(|time| Cut::Prompt(time).checkpoint());
            if is_notice(&text) {
                return Vec::from_iter(checkpoint.map(Content::Checkpoint));
            }
            let payload = Payload { text: text.into_owned(), files: content.images(), ..Payload::default() };
            vec![Content::Prompt { payload, checkpoint }]
        }
        EntryBody::Message { message: Message::ToolResult { tool_call_id, result } } => {
            // In a file that is followed while it grows, an earlier read may have had the call.
            steps.assume_call(&tool_call_id);
            Vec::from_iter(steps.end_tool(tool_call_id, result, false))
        }
        EntryBody::Message { message: Message::BashExecution { command, output, exit_code } } => {
            vec![Content::UserCommand { command, output, exit: exit_code }]
        }
        EntryBody::Message { message } => steps.translate(Event::MessageEnd { message }),
        EntryBody::CustomMessage { content, display } => {
            let checkpoint = time.map(|time| Content::Checkpoint(Cut::Notice(time).checkpoint()));
            display.then(|| steps::notice(&content.text())).into_iter().chain(checkpoint).collect()
        }
        EntryBody::BranchSummary { summary } => {
            vec![Content::Notice { title: "Summary of a branch that was left".to_owned(), text: summary }]
        }
        EntryBody::Compaction { summary } => vec![
            Content::Step(StepUpdate::Ended),
            Content::CompactionStarted { manual: false },
            Content::CompactionEnded(Ok(summary)),
        ],
        EntryBody::ModelChange { provider, model_id } => {
            vec![Content::Model(ModelRef { id: model_id, provider, variant: None })]
        }
        EntryBody::SessionInfo { name } => Vec::from_iter(name.map(Content::Title)),
        body => steps.translate(Event::EntryAppended { entry: Entry { body, ..entry } }),
    }
}

/// The name that the session was last given, or else the person's first words.
fn title(mut file: File) -> io::Result<Option<String>> {
    let decode = |line: &[u8]| json::decode::<Entry>(line).ok().map(|entry| entry.body);
    let mut name = None;
    let mut first_words = None;
    for line in io::BufRead::split(io::BufReader::new((&mut file).take(PROMPT_SEARCH_BYTES)), b'\n') {
        match decode(&line?) {
            Some(EntryBody::SessionInfo { name: given }) => name = given,
            Some(EntryBody::Message { message: Message::User { content, .. } }) => {
                first_words = own_words(&content.text());
            }
            _ => {}
        }
        if first_words.is_some() {
            break;
        }
    }
    // An agent names a session soon after its first prompt, and a person at any time.
    let size = file.metadata()?.len();
    for start in [0, size.saturating_sub(NAME_SEARCH_BYTES)] {
        let mut part = Vec::new();
        file.seek(SeekFrom::Start(start))?;
        (&mut file).take(NAME_SEARCH_BYTES).read_to_end(&mut part)?;
        let candidates = part.split(|&byte| byte == b'\n');
        for line in candidates.filter(|line| mentions(line, "session_info")) {
            if let Some(EntryBody::SessionInfo { name: given }) = decode(line) {
                name = given;
            }
        }
    }
    Ok(name.or(first_words))
}

/// A prompt without the skills, files and notices that the agent put in front of the person's words.
fn own_words(prompt: &str) -> Option<String> {
    let mut rest = prompt.trim();
    let mut first_name = None;
    while let Some(tag) = rest.strip_prefix('<')
        && let Some((opening, _)) = tag.split_once('>')
        && let Some(name) = opening.split_whitespace().next()
        && let Some((_, after)) = rest.split_once(&format!("</{name}>"))
    {
        first_name = first_name.or(opening.split('"').nth(1));
        rest = after.trim_start();
    }
    // With no words of the person's, the name of the skill or the file is the best title.
    if rest.is_empty() { first_name.map(str::to_owned) } else { Some(rest.to_owned()) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn prompt(text: &str) -> Value {
        json!({"type": "message", "message": {"role": "user", "content": text, "timestamp": 5}})
    }

    fn write(path: &Path, version: Option<u32>, entries: &[Value]) {
        let mut lines =
            vec![json!({"type": "session", "id": "s", "cwd": "/", "version": version}).to_string()];
        for (number, mut entry) in entries.iter().cloned().enumerate() {
            if version.is_some() {
                entry["id"] = json!(format!("e{number}"));
                entry["parentId"] = json!(number.checked_sub(1).map(|parent| format!("e{parent}")));
            }
            lines.push(entry.to_string());
        }
        // The last line has no newline.
        std::fs::write(path, lines.join("\n")).unwrap();
    }

    /// Reads what is unread, and describes each thing that it shows.
    fn read(resume: &mut ResumeToken) -> Vec<String> {
        let unread = resume.clone();
        let mut shown = Vec::new();
        let mut receive = |batch: Batch| {
            shown.extend(batch.entries.into_iter().filter_map(|entry| match entry.content {
                Content::Prompt { payload, .. } => Some(format!("prompt: {}", payload.text)),
                Content::Notice { title, .. } => Some(format!("notice: {title}")),
                Content::UserCommand { command, exit, .. } => Some(format!("command: {command} {exit:?}")),
                _ => None,
            }));
            *resume = batch.resume;
            true
        };
        PiSessionFiles.read(&unread, &mut receive).unwrap();
        shown
    }

    #[test]
    fn a_file_of_the_first_format_is_not_shown_twice_after_the_agent_rewrites_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        write(file.path(), None, &[prompt("one"), prompt("two")]);
        let mut resume = Resume::unread(file.path().to_str().unwrap()).token();
        assert_eq!(read(&mut resume), ["prompt: one", "prompt: two"]);
        write(file.path(), Some(3), &[prompt("one"), prompt("two"), prompt("three")]);
        assert_eq!(read(&mut resume), ["prompt: three"]);
        assert!(!PiSessionFiles.has_unread(&resume));
    }

    #[test]
    fn every_kind_of_entry_that_the_agent_shows_is_shown_and_skipped_ones_are_counted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let message = |message: Value| json!({"type": "message", "message": message});
        let entries = [
            message(json!({"role": "bashExecution", "command": "ls", "output": "a", "exitCode": 2})),
            message(
                json!({"role": "hookMessage", "customType": "x", "content": "Old hook", "display": true}),
            ),
            json!({"type": "custom_message", "customType": "x", "content": "Shown", "display": true}),
            json!({"type": "custom_message", "customType": "x", "content": "Hidden", "display": false}),
            json!({"type": "branch_summary", "summary": "Tried A."}),
            message(json!({"role": "user", "content": 7})),
            prompt("last"),
        ];
        write(file.path(), Some(2), &entries);
        let shown = read(&mut Resume::unread(file.path().to_str().unwrap()).token());
        let expected = [
            "command: ls Some(2)",
            "notice: Old hook",
            "notice: Shown",
            "notice: Summary of a branch that was left",
            "prompt: last",
            "notice: 1 entry of the agent's session file could not be read",
        ];
        assert_eq!(shown, expected);
    }

    #[test]
    fn a_title_is_the_persons_own_words() {
        for (prompt, words) in [
            ("<skill name=\"tidy\" location=\"/s\">\nRemove.\n</skill>\n\nthe parser", Some("the parser")),
            ("<file name=\"a\">\n<b>\n</file>\n<file name=\"c\"></file>\nExplain", Some("Explain")),
            ("<skill name=\"tidy\" location=\"/s\">\nRemove.\n</skill>", Some("tidy")),
            ("<system-reminder>It ended.</system-reminder>", None),
            ("<div> is not closed", Some("<div> is not closed")),
        ] {
            assert_eq!(own_words(prompt).as_deref(), words);
        }
    }
}
