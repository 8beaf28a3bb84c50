//! What the agent tells the person beside the conversation: hooks' words, failed MCP servers and warnings.

use std::collections::HashSet;

use serde_json::Value;

use super::wire::{ClaudeFrame, HookResponse, McpServer, System};
use crate::json;

/// When a hook of these events blocks, its reason comes in another frame too.
const REPORTED_BLOCKS: [&str; 4] = ["UserPromptSubmit", "PreToolUse", "Stop", "SubagentStop"];
const BLOCKING_EXIT_CODE: i32 = 2;

#[derive(Default)]
pub struct Notices {
    /// The MCP servers that did not work when the agent last listed them. It lists them with each turn.
    broken_servers: HashSet<String>,
    is_near_limit: bool,
}

impl Notices {
    pub fn of(&mut self, frame: &ClaudeFrame) -> Vec<String> {
        let text = match frame {
            ClaudeFrame::System(System::Init { mcp_servers, .. }) => return self.of_servers(mcp_servers),
            ClaudeFrame::System(System::Informational(said)) if said.level.as_deref() != Some("info") => {
                Some(said.content.clone())
            }
            // The one about a hook only points to a key of the terminal, and the hook's own frame says more.
            ClaudeFrame::System(System::Notification { key, text, priority }) => {
                (key != "stop-hook-error" && priority != "low").then(|| text.clone())
            }
            ClaudeFrame::System(System::HookResponse(hook)) => of_hook(hook),
            ClaudeFrame::System(System::SessionWritesLost) => {
                Some("The disk is full, and Claude Code could not save all of this session".to_owned())
            }
            ClaudeFrame::User(user) if user.hook_feedback.is_some() && user.agent_id.is_none() => {
                Some(user.message.content.text())
            }
            ClaudeFrame::AuthStatus { error } => error.clone(),
            ClaudeFrame::RateLimitEvent { rate_limit_info: limit } => {
                let was_near = std::mem::replace(&mut self.is_near_limit, limit.status == "allowed_warning");
                let used =
                    limit.utilization.map_or("most".to_owned(), |share| format!("{:.0}%", share * 100.0));
                (self.is_near_limit && !was_near)
                    .then(|| format!("You have used {used} of Claude Code's usage limit"))
            }
            _ => None,
        };
        Vec::from_iter(text.filter(|text| !text.trim().is_empty()))
    }

    fn of_servers(&mut self, servers: &[McpServer]) -> Vec<String> {
        let known = std::mem::take(&mut self.broken_servers);
        let mut notices = Vec::new();
        for McpServer { name, status } in servers {
            let problem = match &**status {
                "failed" => "failed to start",
                "needs-auth" => "needs a login",
                _ => continue,
            };
            self.broken_servers.insert(name.clone());
            if !known.contains(name) {
                notices
                    .push(format!("The MCP server {name} {problem}. Use /mcp in Claude Code's own terminal"));
            }
        }
        notices
    }
}

fn of_hook(hook: &HookResponse) -> Option<String> {
    let is_reported =
        hook.exit_code == Some(BLOCKING_EXIT_CODE) && REPORTED_BLOCKS.contains(&&*hook.hook_event);
    if hook.outcome == "error" && !is_reported {
        return Some(format!("The hook {} failed. {}", hook.hook_name, hook.stderr));
    }
    // The warning of any later hook comes as information.
    let output: Value =
        json::decode(hook.stdout.as_bytes()).ok().filter(|_| hook.hook_event == "SessionStart")?;
    Some(format!("SessionStart says: {}", output["systemMessage"].as_str()?))
}
