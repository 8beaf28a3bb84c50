//! A stand-in for OmO, for the demo and the tests. It has no model: each line of a prompt is an instruction.
//!
//! Its work is real processes. Given `-e`, it also plays the companion's part; otherwise it has only a manifest.
//! What enters its context is appended to its session file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::subagents::ScriptedSubagents;
use crate::process::{Process, Signal};
use crate::util::{Millis, create_private_dir, lock, now_millis, private_file, tail, write_atomically};

const HELP: &str = "I am scripted. Start a line with `terminal`, `monitor` or `cell` and a shell command, \
    or with `watch` and a path, and I start that in the background.";
const KEPT_OUTPUT_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    Bash,
    Monitor,
    Eval,
}

struct Job {
    tool: Tool,
    /// `None` for a file watch.
    process: Option<Process>,
    command: String,
    started_at: Millis,
    output: String,
    cancelled: bool,
    exit: Option<i32>,
}

struct Agent {
    session_file: PathBuf,
    companion: bool,
    jobs: BTreeMap<String, Job>,
    subagents: ScriptedSubagents,
    /// A run that stays open until it is aborted.
    hanging: bool,
    /// How often it has gone back, which stands for its place in the conversation.
    rewinds: usize,
}

type Shared = Arc<Mutex<Agent>>;

pub fn main(arguments: &[OsString]) -> ExitCode {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    let session_file = PathBuf::from(variable("BACKROOM_STATE_DIR"))
        .join("scripted")
        .join(variable("BACKROOM_SESSION"))
        .join("context.txt");
    let companion = arguments.iter().any(|argument| argument == "-e");
    let shared = Arc::new(Mutex::new(Agent {
        session_file,
        companion,
        jobs: BTreeMap::new(),
        subagents: ScriptedSubagents::default(),
        hanging: false,
        rewinds: 0,
    }));
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        lock(&shared).handle(&serde_json::from_str(&line).unwrap_or_default(), &shared);
    }
    ExitCode::SUCCESS
}

fn emit(frame: Value) {
    print_line(&frame.to_string());
}

fn print_line(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}

fn emit_extension_event(name: &str, data: Value) {
    emit(json!({"type": "extension_event", "name": name, "data": data}));
}

fn assistant_message() -> Value {
    json!({"role": "assistant", "provider": "demo", "model": "scripted", "content": []})
}

/// Streams a message with one block. With the reason `pending`, the message stays open.
fn reply(block: Value, stop_reason: &str) {
    let mut message = assistant_message();
    emit(json!({"type": "message_start", "message": message}));
    for delta in block["text"].as_str().unwrap_or_default().split_inclusive(' ') {
        emit(
            json!({"type": "message_update", "assistantMessageEvent": {"type": "text_delta", "contentIndex": 0, "delta": delta}}),
        );
    }
    if stop_reason != "pending" {
        message["content"] = json!([block]);
        message["stopReason"] = json!(stop_reason);
        emit(json!({"type": "message_end", "message": message}));
    }
}

/// One step that reads `count` files of about `bytes` each.
fn emit_large_results(count: usize, bytes: usize) {
    let call = |number| json!({"type": "toolCall", "id": format!("read_{number}"), "name": "read", "arguments": {"path": format!("{number}.txt")}});
    let calls: Vec<_> = (0..count).map(call).collect();
    let mut message = assistant_message();
    emit(json!({"type": "message_start", "message": message}));
    message["content"] = json!(calls);
    message["stopReason"] = json!("toolUse");
    emit(json!({"type": "message_end", "message": message}));
    for call in &calls {
        let id = &call["id"];
        let line = format!("a line of {id} at {}\n", now_millis());
        let result = json!({"content": line.repeat(bytes.div_ceil(line.len()))});
        emit(
            json!({"type": "tool_execution_start", "toolCallId": id, "toolName": "read", "args": call["arguments"]}),
        );
        emit(json!({"type": "tool_execution_end", "toolCallId": id, "toolName": "read", "result": result}));
    }
    emit(json!({"type": "turn_end"}));
}

fn end_run(text: &str, stop_reason: &str) {
    reply(json!({"type": "text", "text": text}), stop_reason);
    emit(json!({"type": "turn_end"}));
    emit(json!({"type": "agent_settled"}));
}

impl Agent {
    fn handle(&mut self, command: &Value, shared: &Shared) {
        let kind = command["type"].as_str().unwrap_or_default();
        let data = &command["data"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let model = json!({"id": "scripted", "name": "Scripted (no model)", "provider": "demo", "input": ["text"], "contextWindow": 100_000});
        // A request for the companion has a name of its own.
        let request = if self.companion { command["name"].as_str().unwrap_or(kind) } else { kind };
        let answer = match request {
            "get_state" => Some(
                json!({"model": model, "sessionFile": self.session_file, "sessionId": "demo", "isStreaming": self.hanging}),
            ),
            "get_protocol_info" => Some(json!({"capabilities": ["eval_cells"]})),
            "get_available_models" => Some(json!({"models": [model]})),
            "prompt" | "abort" | "backroom.hello" => Some(Value::Null),
            "get_entries" => Some(json!({"leafId": self.rewinds.to_string()})),
            "navigate_tree" => {
                self.rewinds += 1;
                Some(Value::Null)
            }
            "send_custom_message" => {
                self.record("note", &text(&command["content"]));
                Some(Value::Null)
            }
            "extension_ui_response" => return self.record("dialog", &command.to_string()),
            "eval_cells.peek" => self.jobs.get(&text(&command["cellId"])).map(Job::as_cell),
            "eval_cells.stop" => self.stop(&text(&command["cellId"]), Signal::KILL).map(|job| job.as_cell()),
            "backroom.terminal.stop" => {
                self.stop(&text(&data["id"]), Signal::TERM).map(|job| json!({"running": job.cancelled}))
            }
            "omo.task.cancel" => self.subagents.cancel(&text(&data["task_id"])).map(|snapshot| {
                emit_extension_event("omo.task.updated", snapshot);
                json!({"kind": "cancelled"})
            }),
            _ => None,
        };
        let error = format!("The scripted agent cannot do this {kind}");
        emit(
            json!({"id": command["id"], "type": "response", "success": answer.is_some(), "data": answer, "error": error}),
        );
        match kind {
            "prompt" => self.run(&text(&command["message"]), shared),
            "abort" if std::mem::take(&mut self.hanging) => {
                emit(
                    json!({"type": "message_end", "message": {"role": "assistant", "stopReason": "aborted"}}),
                );
                emit(json!({"type": "agent_settled"}));
            }
            _ => {}
        }
    }

    /// Appends to the session file, where tests read what the agent was told.
    fn record(&self, kind: &str, text: &str) {
        self.append(&json!([kind, text]));
    }

    fn append(&self, entry: &Value) {
        let _ = create_private_dir(self.session_file.parent().unwrap_or(&self.session_file))
            .and_then(|()| private_file().append(true).open(&self.session_file))
            .and_then(|mut file| file.write_all(crate::json::line(entry).as_bytes()));
    }

    fn run(&mut self, prompt: &str, shared: &Shared) {
        self.record("prompt", prompt);
        let mut message = json!({"role": "user", "content": prompt});
        // A revert can cut only before a prompt that has its time, and an entry in OmO's own format.
        if prompt.starts_with("undoable") {
            message["timestamp"] = now_millis().into();
            self.append(&json!({"type": "message", "message": message}));
        }
        emit(json!({"type": "agent_start"}));
        emit(json!({"type": "message_end", "message": message}));
        let mut answer = HELP;
        for line in prompt.lines() {
            let (instruction, rest) = line.split_once(' ').unwrap_or((line, ""));
            match instruction {
                "terminal" => self.call(Tool::Bash, rest, true, shared),
                "monitor" => self.call(Tool::Monitor, rest, true, shared),
                "watch" => self.call(Tool::Monitor, &format!("wait for {rest}"), false, shared),
                "cell" => self.call(Tool::Eval, rest, true, shared),
                "results" => {
                    let mut numbers = rest.split(' ').filter_map(|word| word.parse().ok());
                    emit_large_results(numbers.next().unwrap_or(1), numbers.next().unwrap_or(1));
                }
                "subagents" => {
                    for snapshot in self.subagents.start(rest.parse().unwrap_or(1)) {
                        emit_extension_event("omo.task.updated", snapshot);
                    }
                }
                "raw" => print_line(rest),
                "hang" => {
                    self.hanging = true;
                    return reply(json!({"text": "Thinking it over "}), "pending");
                }
                "crash" => {
                    eprintln!("{rest}");
                    std::process::exit(3);
                }
                _ => continue,
            }
            answer = "Started. It runs on after this turn.";
        }
        end_run(answer, "stop");
    }

    fn call(&mut self, tool: Tool, command: &str, runs: bool, shared: &Shared) {
        let call = format!("call_{}", self.jobs.len() + 1);
        let id = if tool == Tool::Eval { call.clone() } else { format!("bash_{}", self.jobs.len() + 1) };
        let (name, arguments, details) = match tool {
            Tool::Bash => (
                "bash",
                json!({"command": command, "run_in_background": true}),
                json!({"bash_id": id, "background": true}),
            ),
            Tool::Monitor => (
                "monitor",
                json!({"description": command, "command": runs.then_some(command)}),
                json!({"bash_id": id, "monitor": true}),
            ),
            Tool::Eval => (
                "eval",
                json!({"summary": command}),
                json!({"cells": [{"status": "detached", "summary": command, "language": "sh"}]}),
            ),
        };
        reply(json!({"type": "toolCall", "id": call, "name": name, "arguments": arguments}), "toolUse");
        emit(
            json!({"type": "tool_execution_start", "toolCallId": call, "toolName": name, "args": arguments}),
        );
        let process = if runs { spawn(&id, command, shared.clone()).ok() } else { None };
        if let Some(process) = process
            && self.companion
            && tool != Tool::Eval
        {
            let kind = if tool == Tool::Bash { "terminal" } else { "monitor" };
            emit_extension_event(
                "backroom.terminal.started",
                json!({"id": id, "kind": kind, "tapped": true, "command": command, "pid": process.pid}),
            );
        }
        let command = command.to_owned();
        let started_at = now_millis();
        self.jobs.insert(
            id.clone(),
            Job { tool, process, command, started_at, output: String::new(), cancelled: false, exit: None },
        );
        self.write_manifest();
        let result = json!({"content": format!("Started with ID: {id}"), "details": details});
        emit(json!({"type": "tool_execution_end", "toolCallId": call, "toolName": name, "result": result}));
        emit(json!({"type": "turn_end"}));
    }

    /// Refuses a command that has "# unstoppable" in it, as a kernel that does not answer would.
    fn stop(&mut self, id: &str, signal: Signal) -> Option<&Job> {
        self.record("stop", id);
        let job = self.jobs.get_mut(id).filter(|job| !job.command.contains("# unstoppable"))?;
        job.cancelled |= job.exit.is_none();
        if job.exit.is_none() {
            job.process?.signal_group(signal);
        }
        Some(job)
    }

    fn on_output(&mut self, id: &str, text: &str) {
        let Some(job) = self.jobs.get_mut(id) else { return };
        job.output = tail(&(std::mem::take(&mut job.output) + text), KEPT_OUTPUT_BYTES).to_owned();
        if self.companion && job.tool != Tool::Eval {
            emit_extension_event("backroom.terminal.output", json!({"id": id, "text": text, "dropped": 0}));
        }
    }

    fn on_exit(&mut self, id: &str, code: i32) {
        let Some(job) = self.jobs.get_mut(id) else { return };
        job.exit = Some(code);
        if self.companion && job.tool != Tool::Eval {
            emit_extension_event(
                "backroom.terminal.exited",
                json!({"id": id, "exitCode": code, "cancelled": job.cancelled, "timedOut": false}),
            );
        }
        let status =
            if job.cancelled { "killed".to_owned() } else { format!("exited_{code} (exit code {code})") };
        let output = tail(&job.output, 2000);
        let (kind, notice) = match job.tool {
            Tool::Bash => (
                "terminal",
                format!("Background terminal session {id} finished: {status}.\nFinal output:\n{output}"),
            ),
            Tool::Monitor => ("monitor", format!("Monitor event({}): {output}watcher {status}", job.command)),
            Tool::Eval => {
                ("codemode", format!("Detached eval cell {id} (sh) {}.\n{output}", job.cell_state()))
            }
        };
        self.write_manifest();
        self.record("notice", &notice);
        let kind = format!("senpi-{kind}:notification");
        let content = format!("<system-reminder>{notice}</system-reminder>");
        emit(json!({"type": "agent_start"}));
        emit(
            json!({"type": "message_end", "message": {"role": "custom", "customType": kind, "content": content}}),
        );
        if !self.hanging {
            end_run(&format!("I heard that {id} has ended."), "stop");
        }
    }

    fn write_manifest(&self) {
        let entries = |tool: Tool| -> Vec<Value> {
            let running = self.jobs.iter().filter(|(_, job)| job.tool == tool && job.exit.is_none());
            let entry = |(id, job): (&String, &Job)| {
                let argv = ["/bin/sh", "-c", &job.command];
                let runtime = job
                    .process
                    .map(|process| json!({"pid": process.pid, "startedAtMs": job.started_at, "argv": argv}));
                json!({"id": id, "command": job.command, "description": job.command, "startedAtMs": job.started_at, "runtime": runtime})
            };
            running.map(entry).collect()
        };
        let manifest = json!({"backgroundSessions": entries(Tool::Bash), "monitors": entries(Tool::Monitor)});
        let folder = self.session_file.with_file_name("extensions/terminal");
        let _ = create_private_dir(&folder)
            .and_then(|()| write_atomically(&folder.join("demo.json"), manifest.to_string().as_bytes()));
    }
}

impl Job {
    fn cell_state(&self) -> &'static str {
        match self.exit {
            _ if self.cancelled => "cancelled",
            None => "detached",
            Some(0) => "completed",
            Some(_) => "failed",
        }
    }

    fn as_cell(&self) -> Value {
        json!({"state": self.cell_state(), "outputTail": self.output})
    }
}

fn spawn(id: &str, line: &str, shared: Shared) -> io::Result<Process> {
    let (mut output, writer) = io::pipe()?;
    let mut child = Command::new("/bin/sh")
        .args(["-c", line])
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let process = Process::of(child.id() as i32).ok_or(io::ErrorKind::NotFound)?;
    let id = id.to_owned();
    std::thread::spawn(move || {
        let mut chunk = [0; 4096];
        while let Ok(length @ 1..) = output.read(&mut chunk) {
            lock(&shared).on_output(&id, &String::from_utf8_lossy(&chunk[..length]));
        }
        let code = child.wait().ok().and_then(|status| status.code()).unwrap_or(1);
        lock(&shared).on_exit(&id, code);
    });
    Ok(process)
}
