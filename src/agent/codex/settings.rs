//! A thread's model, effort and mode. Codex takes changes to them with a prompt, and keeps them over a restart.

use serde_json::{Value, json};

use super::PROVIDER;
use super::client::{Client, OpenThread};
use crate::agent::{Error, Mode};
use crate::json::Object;
use crate::opencode::ModelRef;

const PLAN_MODE: &str = "plan";

/// A mode that replaces the sandbox of the person's settings. When Codex asks for approval stays as they have set it.
struct PermissionMode {
    id: &'static str,
    /// Codex's name for it.
    profile: &'static str,
    name: &'static str,
    description: &'static str,
}

const PERMISSION_MODES: [PermissionMode; 3] = [
    PermissionMode {
        id: "read-only",
        profile: ":read-only",
        name: "Read only",
        description: "Codex's sandbox lets commands read files, and not change them",
    },
    PermissionMode {
        id: "workspace-write",
        profile: ":workspace",
        name: "Workspace write",
        description: "Codex's sandbox lets commands change the project's files",
    },
    PermissionMode {
        id: "full-access",
        profile: ":danger-full-access",
        name: "Full access",
        description: "Codex runs commands with no sandbox",
    },
];

/// The plan mode, and the permission modes whose profile is among the `allowed`.
pub fn modes(allowed: &[String]) -> Vec<Mode> {
    let mut modes =
        vec![Mode::new(PLAN_MODE, "Plan", "Explores and proposes a plan, without carrying it out")];
    for offered in PERMISSION_MODES.iter().filter(|mode| allowed.iter().any(|id| id == mode.profile)) {
        modes.push(Mode::new(offered.id, offered.name, offered.description));
    }
    modes
}

pub fn is_mode(id: &str) -> bool {
    id == PLAN_MODE || is_permission_mode(id)
}

pub fn is_permission_mode(id: &str) -> bool {
    PERMISSION_MODES.iter().any(|mode| mode.id == id)
}

#[derive(Clone, PartialEq)]
struct Choice {
    model: String,
    effort: Option<String>,
    plan: bool,
}

pub struct Settings {
    chosen: Choice,
    /// The effort that the thread was opened with.
    default_effort: Option<String>,
    /// Codex is known to have `chosen`.
    in_effect: bool,
    /// A permission mode was used in this thread at some time.
    pub used_permission_mode: bool,
    /// The sandbox may not be that of the person's settings.
    sandbox_differs: bool,
}

/// What to send with a prompt.
pub struct Changes {
    params: Object,
    /// The sandbox is to be what the person's settings now give.
    pub restores_sandbox: bool,
}

impl Settings {
    pub fn new(thread: &OpenThread, used_permission_mode: bool) -> Self {
        let plan = thread.collaboration_mode.as_ref().is_some_and(|current| current.mode == PLAN_MODE);
        Self {
            chosen: Choice { model: thread.model.clone(), effort: thread.reasoning_effort.clone(), plan },
            default_effort: thread.reasoning_effort.clone(),
            in_effect: true,
            used_permission_mode,
            sandbox_differs: used_permission_mode,
        }
    }

    pub fn model(&self) -> ModelRef {
        let Choice { model, effort, .. } = self.chosen.clone();
        ModelRef { id: model, provider: PROVIDER.to_owned(), variant: effort }
    }

    pub fn choose(&mut self, model: Option<ModelRef>, mode: Option<&str>) -> Changes {
        let mut wanted = Choice { plan: mode == Some(PLAN_MODE), ..self.chosen.clone() };
        if let Some(model) = model {
            wanted.effort = model.effort().map(str::to_owned).or(self.default_effort.clone());
            wanted.model = model.id;
        }
        let mut params = Object::new();
        if !self.in_effect || wanted != self.chosen {
            // Only this parameter can also unset the effort. Null instructions are Codex's own for the mode.
            let mode = json!({
                "mode": if wanted.plan { PLAN_MODE } else { "default" },
                "settings": {"model": wanted.model, "reasoning_effort": wanted.effort, "developer_instructions": null},
            });
            params.insert("collaborationMode".to_owned(), mode);
        }
        self.chosen = wanted;
        self.in_effect = true;

        let permissions = PERMISSION_MODES.iter().find(|offered| Some(offered.id) == mode);
        if let Some(permissions) = permissions {
            params.insert("permissions".to_owned(), permissions.profile.into());
            self.used_permission_mode = true;
        }
        let restores_sandbox = self.sandbox_differs && permissions.is_none();
        self.sandbox_differs = permissions.is_some();
        Changes { params, restores_sandbox }
    }

    /// Codex may not have what we last chose, so the next prompt says all of it again.
    pub fn mark_uncertain(&mut self) {
        self.in_effect = false;
        self.sandbox_differs = self.used_permission_mode;
    }
}

impl Changes {
    /// The parameters for `turn/start`.
    pub async fn into_params(mut self, client: &Client, directory: &str) -> Result<Object, Error> {
        if self.restores_sandbox {
            let (key, value) = configured_sandbox(client, directory).await?;
            self.params.insert(key.to_owned(), value);
        }
        Ok(self.params)
    }
}

/// The sandbox that the person's settings give in a directory. Only a new thread shows what they come to.
async fn configured_sandbox(client: &Client, directory: &str) -> Result<(&'static str, Value), Error> {
    let params =
        json!({"cwd": directory, "ephemeral": true, "config": client.hidden_config(directory).await?});
    let probe: OpenThread = client.call("thread/start", params).await?;
    client.ask("thread/unsubscribe", json!({"threadId": probe.thread.id})).await?;
    Ok(match probe.active_permission_profile {
        Some(profile) => ("permissions", profile.id.into()),
        None => ("sandboxPolicy", probe.sandbox),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened(used_permission_mode: bool) -> Settings {
        let thread =
            json!({"thread": {"id": "t"}, "model": "small", "reasoningEffort": "low", "sandbox": {}});
        Settings::new(&serde_json::from_value(thread).unwrap(), used_permission_mode)
    }

    #[test]
    fn nothing_is_sent_until_the_person_chooses_otherwise() {
        let mut settings = opened(false);
        let same = settings.choose(Some(settings.model()), None);
        assert!(same.params.is_empty() && !same.restores_sandbox);

        let high = ModelRef { variant: Some("high".to_owned()), ..settings.model() };
        let plan = Value::Object(settings.choose(Some(high), Some("plan")).params);
        assert_eq!(plan["collaborationMode"]["mode"], "plan");
        assert_eq!(plan["collaborationMode"]["settings"]["reasoning_effort"], "high");

        let back =
            Value::Object(settings.choose(Some(ModelRef { variant: None, ..settings.model() }), None).params);
        assert_eq!(back["collaborationMode"]["mode"], "default");
        assert_eq!(back["collaborationMode"]["settings"]["reasoning_effort"], "low");
    }

    #[test]
    fn a_wider_sandbox_lasts_only_as_long_as_its_mode_is_chosen() {
        let mut settings = opened(false);
        assert_eq!(settings.choose(None, Some("full-access")).params["permissions"], ":danger-full-access");
        assert!(settings.choose(None, Some("plan")).restores_sandbox);
        assert!(!settings.choose(None, None).restores_sandbox);
        settings.mark_uncertain();
        assert!(settings.choose(None, None).restores_sandbox);
        assert!(opened(true).choose(None, None).restores_sandbox, "also after a restart");
    }
}
