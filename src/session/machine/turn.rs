//! Where a session is in its run. A run is one OpenCode execution, and may span several turns of the agent.

use crate::opencode::Failure;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Turn {
    #[default]
    Idle,
    /// A run is open and the agent has no turn: a prompt is on its way, or the run is about to end.
    /// `failure` is why the last turn went badly, if it did.
    Prompting {
        failure: Option<Failure>,
    },
    Running,
    /// The person has interrupted the run. It ends when the agent has stopped and has returned its prompts.
    Interrupting {
        agent_in_turn: bool,
    },
    /// The run is the compaction that a person asked for.
    Compacting,
}

impl Turn {
    pub fn agent_in_turn(&self) -> bool {
        matches!(self, Self::Running | Self::Interrupting { agent_in_turn: true })
    }

    pub fn is_interrupting(&self) -> bool {
        matches!(self, Self::Interrupting { .. })
    }

    /// Whether the agent may be given more to do.
    pub fn takes_input(&self) -> bool {
        matches!(self, Self::Idle | Self::Prompting { .. } | Self::Running)
    }

    pub fn agent_started(&mut self) {
        match self {
            Self::Idle | Self::Prompting { .. } | Self::Running => *self = Self::Running,
            Self::Interrupting { agent_in_turn } => *agent_in_turn = true,
            // Some agents run a compaction as a turn. The reply to the request says when it is over.
            Self::Compacting => {}
        }
    }

    pub fn agent_ended(&mut self, failure: Option<Failure>) {
        match self {
            Self::Running | Self::Prompting { .. } => *self = Self::Prompting { failure },
            Self::Interrupting { agent_in_turn } => *agent_in_turn = false,
            Self::Idle | Self::Compacting => {}
        }
    }

    /// Returns whether there was a run to interrupt.
    pub fn interrupt(&mut self) -> bool {
        if *self != Self::Idle {
            *self = Self::Interrupting { agent_in_turn: self.agent_in_turn() };
        }
        self.is_interrupting()
    }
}
