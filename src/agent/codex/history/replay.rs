//! Reads Codex's session files as conversations.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::resume::{Resume, checkpoint_before, checkpoint_inside_turn, turn_of};
use super::rollbacks::Rollbacks;
use super::rollout::{self, Call, Line, Record};
use super::tool_results::Report;
use crate::agent::codex::PROVIDER;
use crate::agent::codex::cards::{self, Card};
use crate::agent::codex::inputs::is_note;
use crate::agent::codex::item::{self, Body, Item, Part};
use crate::agent::codex::steps::{CodexSteps, failure_of};
use crate::agent::codex::wire::PlanStep;
use crate::agent::shared::jsonl::{BATCH_BYTES, PROMPT_SEARCH_BYTES, next_line};
use crate::agent::{
    Batch, Checkpoint, Content, Error, FileIdentity, ResumeToken, Rewind, SHELL_CARD, SessionFiles,
    StoredEntry, Summary, list_jsonl_files,
};
use crate::json::{self, Object};
use crate::opencode::ModelRef;
use crate::store::AgentFile;
use crate::util::parse_millis;

/// More calls than this that wait for their results at once are not shown.
const MAX_OPEN_CALLS: usize = 1024;

/// An editor puts what it has open in front of the person's words, and then this line.
const AFTER_EDITOR_CONTEXT: &str = "## My request for Codex:";

pub struct CodexSessionFiles;

impl SessionFiles for CodexSessionFiles {
    /// A thread that was reverted has several files. Only the newest counts, and its name sorts last.
    fn list(&self, root: &Path) -> Vec<AgentFile> {
        let mut files = list_jsonl_files(root, rollout::FOLDER_DEPTH);
        files.sort_by(|a, b| b.path.cmp(&a.path));
        let mut threads = HashSet::new();
        files.retain(|file| {
            rollout::thread_of(&file.path).is_some_and(|thread| threads.insert(thread.to_owned()))
        });
        files
    }

    fn summarize(&self, path: &str) -> io::Result<Summary> {
        let header = rollout::header(Path::new(path))?;
        if header.source.get("subagent").or(header.source.get("internal")).is_some() {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it is not a person's own session"));
        }
        let title = rollout::name(Path::new(path), &header.id).or_else(|| first_words(Path::new(path)));
        Ok(Summary {
            resume: Resume::unread_thread(&header.id, path).token(),
            id: header.id,
            directory: header.cwd,
            created: header.timestamp.as_deref().and_then(parse_millis),
            title,
        })
    }

    fn identify(&self, resume: &ResumeToken) -> Option<FileIdentity> {
        let Resume { file, extra, .. } = Resume::decode(resume)?;
        Some(FileIdentity { path: file, id: extra.thread })
    }

    /// A file with another name continues the thread after a revert in Codex's own terminal. All its records are new.
    fn relocate(&self, token: &ResumeToken, path: &str) -> ResumeToken {
        let Some(mut resume) = Resume::decode(token) else { return token.clone() };
        if Path::new(&resume.file).file_name() != Path::new(path).file_name() {
            resume.read_bytes = resume.read_bytes.and(Some(0));
        }
        Resume { file: path.to_owned(), ..resume }.token()
    }

    fn mark_unread(&self, resume: &ResumeToken) -> ResumeToken {
        let from_start = |cursor: Resume| Resume::unread_thread(&cursor.extra.thread, &cursor.file).token();
        Resume::decode(resume).map_or_else(|| resume.clone(), from_start)
    }

    fn check_cut(&self, _: &ResumeToken, checkpoint: &Checkpoint) -> Result<Rewind, Error> {
        turn_of(checkpoint).map(|_| Rewind::InPlace)
    }

    fn read(&self, resume: &ResumeToken, send: &mut dyn FnMut(Batch) -> bool) -> io::Result<()> {
        let Some(mut resume) = Resume::decode(resume) else { return Ok(()) };
        let Some(read_bytes) = resume.read_bytes else { return Ok(()) };
        let path = Path::new(&resume.file).to_owned();
        let mut replay = Replay::default();
        if let Some(already_read) = resume.extra.read_inherited_bytes {
            let (parts, is_whole) = rollout::inherited(&path);
            if !is_whole && already_read == 0 {
                replay.add_notice("The beginning of this conversation is in a session file that is gone");
            }
            let mut start = 0u64;
            for (part, length) in parts {
                let wanted =
                    replay.read(&part, already_read.saturating_sub(start), length, |entries, offset| {
                        resume.extra.read_inherited_bytes = Some(start.saturating_add(offset));
                        send(Batch { entries, resume: resume.token() })
                    })?;
                if wanted.is_none() {
                    return Ok(());
                }
                start = start.saturating_add(length);
            }
            resume.extra.read_inherited_bytes = None;
        }
        let mut send_until = |entries, offset| {
            resume.read_bytes = Some(offset);
            send(Batch { entries, resume: resume.token() })
        };
        if let Some(end) = replay.read(&path, read_bytes, u64::MAX, &mut send_until)? {
            if replay.skipped > 0 {
                let content = Content::skipped_entries(replay.skipped, &path);
                replay.entries.push(StoredEntry { time: None, content });
            }
            send_until(replay.entries, end);
        }
        Ok(())
    }
}

/// The person's first words in a file, or in the oldest file that it continues.
fn first_words(path: &Path) -> Option<String> {
    let (parts, _) = rollout::inherited(path);
    let (oldest, length) = parts.into_iter().next().unwrap_or((path.to_owned(), u64::MAX));
    let mut reader = BufReader::new(File::open(oldest).ok()?.take(length.min(PROMPT_SEARCH_BYTES)));
    let mut replay = Replay::default();
    let mut line = Vec::new();
    loop {
        next_line(&mut reader, &mut line).ok()??;
        replay.add_line(&line);
        for entry in replay.entries.drain(..) {
            if let Content::Prompt { payload, .. } = entry.content {
                let request = payload.text.rsplit(AFTER_EDITOR_CONTEXT).next()?;
                return Some(request.trim().to_owned());
            }
        }
    }
}

/// Turns records into what a conversation shows.
#[derive(Default)]
pub struct Replay {
    pub entries: Vec<StoredEntry>,
    skipped: usize,
    steps: CodexSteps,
    model: Option<ModelRef>,
    turn: Option<String>,
    checkpoint: Option<Checkpoint>,
    /// The calls that have neither an item nor a result yet. An item says more, but not every call has one.
    calls: HashMap<String, Call>,
    /// The commands of this turn whose result said that they were still running. Their items come later.
    running: HashSet<String>,
    lines: u64,
}

impl Replay {
    /// Reads from `from` up to `until`, and passes full batches on with the offset that they reach. Returns the
    /// offset of the end, or `None` if `send` wants no more.
    fn read(
        &mut self,
        path: &Path,
        from: u64,
        until: u64,
        mut send: impl FnMut(Vec<StoredEntry>, u64) -> bool,
    ) -> io::Result<Option<u64>> {
        let open = || {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(from))?;
            io::Result::Ok(BufReader::new(file.take(until.saturating_sub(from))))
        };
        let rollbacks = Rollbacks::find(open()?, from)?;
        if rollbacks.earlier_turns > 0 {
            let count = rollbacks.earlier_turns;
            let content = Content::notice(&format!(
                "Codex has gone back, and its model lacks the last {count} of the turns above"
            ));
            self.entries.push(StoredEntry { time: None, content });
        }
        let mut reader = open()?;
        let mut line = Vec::new();
        let mut offset = from;
        let mut sent = from;
        while let Some(length) = next_line(&mut reader, &mut line)? {
            if !rollbacks.drops(offset) {
                self.add_line(&line);
            }
            offset += length;
            if offset - sent >= BATCH_BYTES {
                sent = offset;
                if !send(std::mem::take(&mut self.entries), offset) {
                    return Ok(None);
                }
            }
        }
        Ok(Some(offset))
    }

    pub fn add_line(&mut self, line: &[u8]) {
        self.lines += 1;
        let Ok(line) = json::decode::<Line>(line) else {
            self.skipped += usize::from(line != b"\n");
            return;
        };
        let time = line.timestamp.as_deref().and_then(parse_millis);
        match line.into_record() {
            Some(record) => self.add_record(record),
            None => self.skipped += 1,
        }
        self.entries.extend(self.steps.take().into_iter().map(|content| StoredEntry { time, content }));
    }

    fn add_notice(&mut self, text: &str) {
        self.steps.show(Content::notice(text));
    }

    fn add_record(&mut self, record: Record) {
        let id = self.lines.to_string();
        match record {
            Record::TaskStarted { turn_id } => {
                self.steps.end_step();
                self.checkpoint = turn_id.as_deref().map(checkpoint_before);
                self.turn = turn_id;
                self.calls.clear();
                self.running.clear();
            }
            Record::TaskComplete { error: Some(problem) } => self.steps.fail(failure_of(problem)),
            Record::TaskComplete { error: None } => self.steps.end_step(),
            Record::TurnAborted {} => self.steps.interrupt(),
            Record::TurnContext { model, effort } => {
                self.steps.model.clone_from(&model);
                let model = ModelRef { id: model, provider: PROVIDER.to_owned(), variant: effort };
                if self.model.replace(model.clone()).as_ref() != Some(&model) {
                    self.steps.show(Content::Model(model));
                }
            }
            Record::ItemCompleted { turn_id, item } => {
                let item = Item::from(item);
                let is_of_earlier_turn = self.turn.is_some() && turn_id != self.turn;
                if !is_of_earlier_turn && !self.running.remove(&item.id) {
                    self.add_item(item);
                }
            }
            Record::UserMessage { message, client_id, images } => {
                let mut content = vec![Part { text: Some(message), url: None }];
                content.extend(images.into_iter().map(|url| Part { text: None, url: Some(url) }));
                self.add_item(Item { id, body: Body::UserMessage { client_id, content } });
            }
            Record::AgentMessage { message } => {
                self.add_item(Item { id, body: Body::AgentMessage { text: message } })
            }
            Record::AgentReasoning { text } => {
                self.add_item(Item {
                    id,
                    body: Body::Reasoning { summary: vec![text], content: Vec::new() },
                });
            }
            Record::FunctionCall(call) if self.calls.len() < MAX_OPEN_CALLS => {
                self.calls.insert(call.call_id.clone(), call);
            }
            Record::FunctionCallOutput { call_id, output } => {
                if let Some(call) = self.calls.remove(&call_id) {
                    self.add_call(call, output.into_text());
                }
            }
            Record::TokenCount { info: Some(usage) } => {
                if let Some(tokens) = self.steps.count(&usage)
                    && self.steps.has_step()
                {
                    self.steps.add_usage(tokens);
                    self.steps.end_step();
                }
            }
            Record::Compacted { message } => {
                self.steps.end_step();
                self.steps.show(Content::CompactionStarted { manual: false });
                self.steps.show(Content::CompactionEnded(Ok(message)));
            }
            Record::Message { .. }
            | Record::ThreadRolledBack { .. }
            | Record::FunctionCall(_)
            | Record::TokenCount { info: None }
            | Record::Other => {}
        }
    }

    fn add_item(&mut self, item: Item) {
        if let Body::UserMessage { client_id, content } = &item.body {
            self.steps.end_step();
            match self.checkpoint.take() {
                checkpoint if !is_note(client_id.as_deref()) => {
                    let checkpoint = checkpoint.or_else(|| self.turn.is_some().then(checkpoint_inside_turn));
                    self.steps.show(Content::Prompt { payload: item::payload_of(content), checkpoint });
                }
                Some(checkpoint) => self.steps.show(Content::Checkpoint(checkpoint)),
                None => {}
            }
        } else if let Some(card) = Card::of(&item.body) {
            self.calls.remove(&item.id);
            self.steps.add_card(&item.id, card);
        } else {
            self.steps.complete_item(&item);
        }
    }

    /// Shows a call that had no item before its result.
    fn add_call(&mut self, Call { call_id, name, arguments }: Call, result: String) {
        let input: Option<Object> = json::decode(arguments.as_bytes()).ok();
        let card = match (&*name, input) {
            ("exec_command", Some(input)) => {
                let report = Report::parse(&result).unwrap_or(Report { output: result, ..Report::default() });
                if report.exit_code.is_none() && self.running.len() < MAX_OPEN_CALLS {
                    self.running.insert(call_id.clone());
                }
                let card = Card::new(SHELL_CARD, json!({"command": input.get("cmd")}));
                card.with_result(cards::shorten(&report.output), false)
            }
            ("shell" | "shell_command" | "container.exec", Some(input)) => {
                let Report { output, exit_code, .. } = Report::of_older_tool(result);
                let command = match input.get("command") {
                    Some(Value::Array(words)) => shell_words::join(words.iter().filter_map(Value::as_str)),
                    line => line.and_then(Value::as_str).unwrap_or_default().to_owned(),
                };
                let card = Card::new(SHELL_CARD, json!({"command": item::split_shell(&command).1}));
                let mut card = card.with_result(cards::shorten(&output), false);
                card.result.metadata.extend(exit_code.map(|code| ("exit".to_owned(), code.into())));
                card
            }
            ("update_plan", Some(input)) => {
                let plan = input.get("plan").and_then(|plan| Vec::<PlanStep>::deserialize(plan).ok());
                return self.steps.set_plan(plan.unwrap_or_default());
            }
            ("exec", None) => Card::new("execute", json!({"code": arguments})).with_result(result, false),
            ("apply_patch", None) => {
                Card::new("patch", json!({"patchText": arguments})).with_result(result, false)
            }
            (_, Some(input)) => Card::new(&name, Value::Object(input)).with_result(result, false),
            (_, None) => Card::new(&name, json!({"input": arguments})).with_result(result, false),
        };
        self.steps.add_card(&call_id, card);
    }
}
