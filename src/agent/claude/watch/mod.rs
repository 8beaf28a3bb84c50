//! Claude Code in the person's own terminal.
//!
//! A command's output is in the file that is its standard output. The link is a plugin, which starts a [`bridge`] to
//! learn of stops and notes.

mod bridge;
mod task;

use std::io;

use async_trait::async_trait;
use serde_json::json;

use super::SHELL_MARK;
use crate::agent::Finding;
use crate::agent::shared::watch::link::SIGNATURE;
use crate::agent::shared::watch::mailbox::Mailbox;
use crate::agent::shared::watch::{
    AgentPart, FoundWork, Link, LinkFile, RunningAgent, Sign, Task, TaskPlace, Watcher, file_name, folder,
    program_of, shell_script,
};
use crate::process::Marks;
use crate::store::StateDir;
use crate::work::Work;

const NAME: &str = "claude";
/// It ends in `_agent` for a command, and in `_harness` for an MCP server or a hook.
const AGENT_VARIABLE: &str = "AI_AGENT";
const PID_VARIABLE: &str = "CLAUDE_PID";
const SESSION_VARIABLE: &str = "CLAUDE_CODE_SESSION_ID";
const LINK: &str = include_str!("../../../../extensions/links/claude.mjs");

pub struct ClaudeWatcher;

#[async_trait]
impl Watcher for ClaudeWatcher {
    fn name(&self) -> &'static str {
        NAME
    }

    fn variables(&self) -> &'static [&'static str] {
        &[AGENT_VARIABLE, PID_VARIABLE, SESSION_VARIABLE]
    }

    fn sign(&self, marks: &Marks) -> Option<Sign> {
        let agent = marks.get(AGENT_VARIABLE)?;
        (agent.starts_with("claude-code") && agent.ends_with("agent")).then(|| Sign {
            conversation: marks.get(SESSION_VARIABLE).map(str::to_owned),
            agent_pid: marks.get(PID_VARIABLE).and_then(|pid| pid.parse().ok()),
            ..Sign::default()
        })
    }

    fn part(&self, arguments: &[String]) -> Option<AgentPart> {
        let (program, _) = program_of(arguments)?;
        let is_installed_copy =
            ["/claude/versions/", "/claude-code/cli"].iter().any(|path| program.contains(path));
        (file_name(program) == NAME || is_installed_copy).then_some(AgentPart::Interface)
    }

    /// The script prepares the shell, and then has `&& eval 'COMMAND'`.
    fn command_in(&self, arguments: &[String]) -> Option<String> {
        let script = shell_script(arguments)?;
        let words = shell_words::split(script).ok()?;
        match words.windows(3).rfind(|words| words[0] == "&&" && words[1] == "eval") {
            Some(found) => Some(found[2].clone()),
            // A sandbox, or `CLAUDE_CODE_SHELL_PREFIX`, has the whole script as one word.
            None => words
                .iter()
                .rev()
                .filter(|word| word.len() < script.len() && word.contains(" eval "))
                .find_map(|inner| self.command_in(&["sh".to_owned(), "-c".to_owned(), inner.clone()])),
        }
    }

    fn pid_mark(&self) -> Option<&'static str> {
        Some(SHELL_MARK)
    }

    fn has_sandbox(&self) -> bool {
        true
    }

    async fn task(&self, found: &FoundWork, work: &mut Work, place: &TaskPlace) -> Option<Box<dyn Task>> {
        Some(Box::new(task::ClaudeTask::find(found, work, place).await?))
    }

    fn link_files(&self, link: &Link) -> Vec<LinkFile> {
        let plugin = folder("CLAUDE_CONFIG_DIR", ".claude").join("skills/backroom");
        let mut manifest = json!({"name": "backroom", "version": "1.0.0", "description": SIGNATURE});
        // The text of that file runs in each command's shell. An agent that backroom runs has a mark already.
        let mark = format!(
            r#"[ -n "$BACKROOM_SESSION" ] || [ -z "$CLAUDE_ENV_FILE" ] || echo 'export {SHELL_MARK}=$$' >> "$CLAUDE_ENV_FILE""#
        );
        let hooks = json!({
            "description": SIGNATURE,
            "modules": ["./register.mjs"],
            "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": mark}]}]},
        });
        if link.tools {
            manifest["mcpServers"] =
                json!({"backroom": {"command": link.program, "args": link.mcp_arguments()}});
        }
        vec![
            LinkFile::script(plugin.join("hooks/register.mjs"), LINK, link),
            LinkFile::json(plugin.join("hooks/hooks.json"), &hooks),
            LinkFile::json(plugin.join(".claude-plugin/plugin.json"), &manifest),
        ]
    }

    fn serve_link(&self, state: &StateDir, arguments: &[String]) -> io::Result<()> {
        bridge::serve(state, arguments.first().map_or("", String::as_str))
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some("2.1.358")
    }

    async fn diagnose(&self, running: &[RunningAgent], state: &StateDir) -> Option<Finding> {
        let unlinked =
            running.iter().find(|agent| !Mailbox::of_process(state, NAME, agent.process).exists())?;
        Some(Finding::Note(format!(
            "the Claude Code with pid {} has not loaded the plugin, so it has only the scan, and takes a stop for a \
             failure. It began before `connect`, is too old, or has its hooks turned off",
            unlinked.process.pid
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_models_command_is_found_in_the_shells_script() {
        let command_in =
            |script: &str| ClaudeWatcher.command_in(&["/bin/zsh".into(), "-c".into(), script.into()]);
        let command = "echo \"it's\" && eval 'x'\n# y";
        let script = format!(
            "source a && {{ 'eval' 'b'; }} && eval {} < /dev/null && pwd",
            shell_words::quote(command)
        );
        assert_eq!(command_in(&script).as_deref(), Some(command));
        let wrapped = |script: &str| format!("launcher -- bash -c {}", shell_words::quote(script));
        assert_eq!(command_in(&wrapped(&wrapped(&script))).as_deref(), Some(command));
        assert_eq!([command_in("an MCP server"), command_in("' && eval ")], [None, None]);
    }
}
