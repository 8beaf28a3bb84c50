//! Applies a step's events to its assistant message, as clients do.

use std::sync::Arc;

use crate::json::Object;
use crate::opencode::{
    Assistant, Card, CardState, CardTime, Finish, MessageId, ModelRef, Part, Prose, StepEvent, StepTime,
};
use crate::util::Millis;

pub enum Changed {
    /// The message apart from its content.
    Head,
    Part(usize),
}

pub fn new_step(id: MessageId, agent: String, model: ModelRef, now: Millis) -> Assistant {
    Assistant {
        id,
        time: StepTime { created: now, streamed: None, completed: None },
        agent,
        model,
        content: Vec::new(),
        finish: None,
        cost: None,
        tokens: None,
        error: None,
        retry: None,
        snapshot: None,
    }
}

pub fn apply(step: &mut Assistant, event: &StepEvent, now: Millis) -> Option<Changed> {
    match event {
        StepEvent::Started { .. } | StepEvent::InputEnded { .. } | StepEvent::RetryScheduled(_) => None,
        StepEvent::ProseStarted { part } if part.reasoning => {
            add(step, Part::Reasoning { text: String::new() })
        }
        StepEvent::ProseStarted { .. } => add(step, Part::Text { text: String::new() }),
        StepEvent::ProseDelta { part, delta } => change_text(step, *part, |text| text.push_str(delta)),
        StepEvent::ProseEnded { part, text: whole } => {
            change_text(step, *part, |text| text.clone_from(whole))
        }
        StepEvent::InputStarted { id, name } => {
            let state = CardState::Streaming { input: String::new() };
            let time = CardTime { created: now, ran: None, completed: None };
            add(step, Part::Tool(Card { id: id.clone(), name: name.clone(), state, time }))
        }
        StepEvent::ToolCalled { id, input, .. } => change_card(step, id, |card| {
            card.state = CardState::Running { input: input.clone(), metadata: Object::new() };
            card.time.ran = Some(now);
        }),
        StepEvent::ToolProgress { id, metadata: new } => change_card(step, id, |card| {
            if let CardState::Running { metadata, .. } = &mut card.state {
                metadata.clone_from(new);
            }
        }),
        StepEvent::ToolSucceeded { id, content, metadata, .. } => change_card(step, id, |card| {
            let input = take_input(card);
            card.state = CardState::Completed { input, content: content.clone(), metadata: metadata.clone() };
            card.time.completed = Some(now);
        }),
        StepEvent::ToolFailed { id, error, metadata, .. } => change_card(step, id, |card| {
            let input = take_input(card);
            card.state = CardState::Error { input, error: error.clone(), metadata: metadata.clone() };
            card.time.completed = Some(now);
        }),
        StepEvent::Streamed {} => {
            step.time.streamed = Some(now);
            Some(Changed::Head)
        }
        StepEvent::Ended { finish, cost, tokens } => {
            step.finish = Some(*finish);
            step.cost = Some(*cost);
            step.tokens = Some(*tokens);
            step.time.completed = Some(now);
            Some(Changed::Head)
        }
        StepEvent::Failed { error } => {
            step.finish = Some(Finish::Error);
            step.error = Some(error.clone());
            step.time.completed = Some(now);
            Some(Changed::Head)
        }
    }
}

/// What has streamed of a part so far.
pub fn text(step: &Assistant, wanted: Prose) -> &str {
    match find_text(step, wanted).map(|number| &*step.content[number]) {
        Some(Part::Text { text } | Part::Reasoning { text }) => text,
        _ => "",
    }
}

fn add(step: &mut Assistant, part: Part) -> Option<Changed> {
    step.content.push(Arc::new(part));
    Some(Changed::Part(step.content.len() - 1))
}

fn find_text(step: &Assistant, wanted: Prose) -> Option<usize> {
    let is_of_its_kind = |part: &Part| match part {
        Part::Text { .. } => !wanted.reasoning,
        Part::Reasoning { .. } => wanted.reasoning,
        Part::Tool(_) => false,
    };
    (0..step.content.len()).filter(|&number| is_of_its_kind(&step.content[number])).nth(wanted.ordinal)
}

fn change_text(step: &mut Assistant, wanted: Prose, change: impl FnOnce(&mut String)) -> Option<Changed> {
    let number = find_text(step, wanted)?;
    if let Part::Text { text } | Part::Reasoning { text } = Arc::make_mut(&mut step.content[number]) {
        change(text);
    }
    Some(Changed::Part(number))
}

/// A settled card ignores any further event.
fn change_card(step: &mut Assistant, id: &str, change: impl FnOnce(&mut Card)) -> Option<Changed> {
    let is_wanted =
        |part: &Arc<Part>| matches!(&**part, Part::Tool(card) if card.id == id && !card.state.is_settled());
    let number = step.content.iter().position(is_wanted)?;
    if let Part::Tool(card) = Arc::make_mut(&mut step.content[number]) {
        change(card);
    }
    Some(Changed::Part(number))
}

fn take_input(card: &mut Card) -> Object {
    match &mut card.state {
        CardState::Running { input, .. } => std::mem::take(input),
        _ => Object::new(),
    }
}
