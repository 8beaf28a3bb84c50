//! The agents that this server is configured to run.

use std::sync::Arc;
use std::time::Duration;

use super::error::StartError;
use crate::agent::{AgentName, Driver, HOW_TO_INSTALL, SessionFiles};
use crate::store::SessionRecord;

#[derive(Clone, Copy)]
pub struct AgentLimits {
    /// How long an agent with nothing to do is kept running.
    pub idle: Duration,
    /// How many agents may run at once.
    pub count: usize,
}

/// In the order in which the person named them.
#[derive(Clone)]
pub struct Agents(Arc<[Arc<dyn Driver>]>);

impl Agents {
    pub fn new(drivers: Vec<Arc<dyn Driver>>) -> Self {
        Self(drivers.into())
    }

    pub fn all(&self) -> &[Arc<dyn Driver>] {
        &self.0
    }

    pub fn first(&self) -> Result<&Arc<dyn Driver>, StartError> {
        self.0.first().ok_or(StartError::NoAgent(HOW_TO_INSTALL))
    }

    /// The agent of this name, or else another that speaks its protocol.
    pub fn named(&self, name: &AgentName) -> Result<&Arc<dyn Driver>, StartError> {
        self.first()?;
        let exact = self.0.iter().find(|driver| driver.program().name == *name);
        let related = || self.0.iter().find(|driver| driver.program().name.protocol == name.protocol);
        exact.or_else(related).ok_or_else(|| StartError::AgentNotConfigured(name.to_string()))
    }

    /// `None` if the session has no agent, or has one that this server does not run.
    pub fn files_of(&self, record: &SessionRecord) -> Option<Arc<dyn SessionFiles>> {
        self.named(record.agent.as_ref()?).ok()?.session_files()
    }
}
