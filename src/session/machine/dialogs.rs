//! The dialogs that wait for a person. Each is closed once: by an answer, a timeout, an interrupt or the agent's exit.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::agent::{self, Ask, Question, Request};
use crate::json::Object;
use crate::opencode::{
    Answer, Answers, Choice, Decision, DialogEvent, Field, FieldKind, Form, FormDetail, FormId, FormMetadata,
    FormState, PermissionId, PermissionRequest, ToolSource,
};
use crate::session::error::Error;
use crate::session::transcript::Transcript;

const MAX_OPEN: usize = 64;
/// Settled forms that are remembered, so that a second answer gets the right error.
const MAX_REMEMBERED_FORMS: usize = 64;
/// How long a notice of our own stays open. It keeps the session's agent from being ended as idle.
const NOTICE_TIME: Duration = Duration::from_secs(600);

#[derive(Clone, Default)]
pub struct Dialogs {
    open: Vec<Open>,
    settled: VecDeque<(Form, FormState)>,
    frames: Vec<DialogEvent>,
}

#[derive(Clone)]
struct Open {
    /// The agent's id for it. `None` for a notice of our own.
    ask: Option<String>,
    /// The id of the subagent that asks.
    subagent: Option<String>,
    shown: Shown,
    deadline: Option<Instant>,
}

#[derive(Clone)]
enum Shown {
    Permission(PermissionRequest),
    Form(Form),
}

impl Dialogs {
    pub fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn any_open_for(&self, subagent: &str) -> bool {
        self.open.iter().any(|open| open.subagent.as_deref() == Some(subagent))
    }

    pub fn has_room(&self) -> bool {
        self.open.len() < MAX_OPEN
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.open.iter().filter_map(|open| open.deadline).min()
    }

    pub fn take_frames(&mut self) -> Vec<DialogEvent> {
        std::mem::take(&mut self.frames)
    }

    pub fn permissions(&self) -> impl Iterator<Item = &PermissionRequest> {
        self.open.iter().filter_map(|open| match &open.shown {
            Shown::Permission(request) => Some(request),
            Shown::Form(_) => None,
        })
    }

    pub fn forms(&self) -> impl Iterator<Item = &Form> {
        self.open.iter().filter_map(|open| match &open.shown {
            Shown::Form(form) => Some(form),
            Shown::Permission(_) => None,
        })
    }

    /// An open form, or one that was lately settled.
    pub fn form(&self, id: &FormId) -> Option<FormDetail> {
        let open = self.forms().map(|form| (form, &FormState::Pending));
        let settled = self.settled.iter().map(|(form, state)| (form, state));
        let (form, state) = open.chain(settled).find(|(form, _)| form.id == *id)?;
        Some(FormDetail { form: form.clone(), state: state.clone() })
    }

    pub fn open(&mut self, transcript: &Transcript, ask: Ask, now: Instant) {
        let session = transcript.record().info.id.clone();
        // A subagent's call has its card in another session.
        let source = source_of(transcript, &ask.calls).filter(|_| ask.subagent.is_none());
        let shown = match ask.question {
            Question::Permission { action, mut resources, save, mut metadata, message } => {
                add_remarks(&mut resources, &mut metadata, &save, &message);
                let id = transcript.new_id().permission_id();
                let request =
                    PermissionRequest { id, session, action, resources, save, metadata, message, source };
                self.frames.push(DialogEvent::PermissionAsked(request.clone()));
                Shown::Permission(request)
            }
            Question::Form { title, fields } => {
                let id = transcript.new_id().form_id();
                let form = Form { id, session, title, metadata: FormMetadata { tool: source }, fields };
                self.frames.push(DialogEvent::FormCreated { form: form.clone() });
                Shown::Form(form)
            }
        };
        self.open.push(Open {
            ask: Some(ask.id),
            subagent: ask.subagent,
            shown,
            deadline: ask.timeout.and_then(|timeout| now.checked_add(timeout)),
        });
    }

    /// Shows a title and a text as a form, in place of any earlier notice. While a revert is staged, clients would hide
    /// a row in the conversation.
    pub fn set_notice(&mut self, transcript: &Transcript, notice: Option<(String, String)>, now: Instant) {
        if let Some(place) = self.open.iter().position(|open| open.ask.is_none()) {
            self.close(place, agent::Answer::Cancelled);
        }
        let Some((title, text)) = notice else { return };
        let field = Field {
            key: "seen".to_owned(),
            title: Some(title.clone()),
            description: Some(text),
            options: Some(vec![Choice::new("OK", None)]),
            ..Field::default()
        };
        let (id, session) = (transcript.new_id().form_id(), transcript.record().info.id.clone());
        let form = Form { id, session, title, metadata: FormMetadata { tool: None }, fields: vec![field] };
        self.frames.push(DialogEvent::FormCreated { form: form.clone() });
        self.open.push(Open {
            ask: None,
            subagent: None,
            shown: Shown::Form(form),
            deadline: Some(now + NOTICE_TIME),
        });
    }

    /// Returns the answer for the agent.
    pub fn decide(
        &mut self,
        id: PermissionId,
        decision: Decision,
        message: Option<String>,
    ) -> Result<Option<Request>, Error> {
        let is_wanted = |open: &Open| matches!(&open.shown, Shown::Permission(request) if request.id == id);
        let place = self.open.iter().position(is_wanted).ok_or(Error::UnknownPermission(id))?;
        Ok(self.close(place, agent::Answer::Permission { decision, message }))
    }

    /// With no answers, dismisses the form. Returns the answer for the agent.
    pub fn answer(&mut self, id: FormId, answers: Option<Answers>) -> Result<Option<Request>, Error> {
        let form = self.form(&id).ok_or_else(|| Error::UnknownForm(id.clone()))?.form;
        let is_wanted = |open: &Open| matches!(&open.shown, Shown::Form(form) if form.id == id);
        let place = self.open.iter().position(is_wanted).ok_or(Error::FormSettled(id))?;
        if let Some(answers) = &answers {
            check(&form, answers)?;
        }
        Ok(self.close(place, answers.map_or(agent::Answer::Cancelled, agent::Answer::Form)))
    }

    /// The agent no longer waits for this dialog.
    pub fn withdraw(&mut self, ask: &str) {
        if let Some(place) = self.open.iter().position(|open| open.ask.as_deref() == Some(ask)) {
            self.close(place, agent::Answer::Cancelled);
        }
    }

    pub fn expire(&mut self, now: Instant) {
        while let Some(place) = self.open.iter().position(|open| open.deadline.is_some_and(|at| at <= now)) {
            self.close(place, agent::Answer::Cancelled);
        }
    }

    /// Returns the answers for the agent.
    pub fn cancel_all(&mut self) -> Vec<Request> {
        (0..self.open.len()).filter_map(|_| self.close(0, agent::Answer::Cancelled)).collect()
    }

    /// Closes the dialogs of a subagent that has ended. Returns the answers for the agent.
    pub fn cancel_for(&mut self, subagent: &str) -> Vec<Request> {
        let mut answers = Vec::new();
        while let Some(place) = self.open.iter().position(|open| open.subagent.as_deref() == Some(subagent)) {
            answers.extend(self.close(place, agent::Answer::Cancelled));
        }
        answers
    }

    fn close(&mut self, place: usize, answer: agent::Answer) -> Option<Request> {
        let Open { ask, shown, .. } = self.open.remove(place);
        match shown {
            Shown::Permission(PermissionRequest { id, session, .. }) => {
                let reply = match answer {
                    agent::Answer::Permission { decision, .. } => decision,
                    _ => Decision::Reject,
                };
                self.frames.push(DialogEvent::PermissionReplied { session, id, reply });
            }
            Shown::Form(form) => {
                let answer = match &answer {
                    agent::Answer::Form(answers) => Some(answers.clone()),
                    _ => None,
                };
                let (id, session) = (form.id.clone(), form.session.clone());
                self.frames.push(DialogEvent::FormSettled { id, session, answer: answer.clone() });
                self.settled.truncate(MAX_REMEMBERED_FORMS - 1);
                self.settled.push_front((
                    form,
                    answer.map_or(FormState::Cancelled, |answer| FormState::Answered { answer }),
                ));
            }
        }
        Some(Request::Answer { id: ask?, answer })
    }
}

/// Clients draw a request's command or its resources, and few draw its message or what "always" allows. So those are
/// added to both, as comments.
fn add_remarks(resources: &mut Vec<String>, metadata: &mut Object, save: &[String], message: &str) {
    let is_wider = save.iter().any(|granted| !resources.contains(granted));
    let always = is_wider.then(|| format!("\"Always\" allows: {}", save.join(", ")));
    // A message may repeat the command or the path, behind a label.
    let is_new = |line: &&str| {
        let unlabelled = line.split_once(": ").map_or(*line, |(_, rest)| rest.trim_start_matches("$ "));
        let mut shown = resources.iter().flat_map(|resource| resource.lines());
        !line.trim().is_empty() && !shown.any(|shown| shown == *line || shown == unlabelled)
    };
    let lines = message.lines().filter(is_new).chain(always.iter().flat_map(|always| always.lines()));
    let remarks: Vec<_> = lines.map(|line| format!("# {line}")).collect();
    if let Some(Value::String(command)) = metadata.get_mut("command") {
        command.extend(remarks.iter().flat_map(|remark| ["\n", remark]));
    }
    resources.extend(remarks);
}

/// The card that the dialog names, or else the only one that is running.
fn source_of(transcript: &Transcript, calls: &[String]) -> Option<ToolSource> {
    let open: Vec<_> = transcript.open_cards().map(|card| &card.id).collect();
    let id = match open[..] {
        [only] => only,
        _ => open.into_iter().find(|id| calls.contains(id))?,
    };
    Some(ToolSource { message: transcript.open_message()?.id.clone(), id: id.clone() })
}

fn check(form: &Form, answers: &Answers) -> Result<(), Error> {
    let invalid =
        |key: &str, problem| Error::InvalidAnswer { form: form.id.clone(), key: key.to_owned(), problem };
    for (key, answer) in answers {
        let field = form.fields.iter().find(|field| field.key == *key);
        let field = field.ok_or_else(|| invalid(key, "the form has no such field"))?;
        match (field.kind, answer) {
            (FieldKind::String, Answer::Text(_))
            | (FieldKind::Boolean, Answer::Truth(_))
            | (FieldKind::Multiselect, Answer::Several(_)) => {}
            _ => return Err(invalid(key, "the answer has the wrong type")),
        }
        if !answer.texts().iter().all(|text| is_allowed(field, text)) {
            return Err(invalid(key, "it is not one of the options"));
        }
    }
    match form.fields.iter().find(|field| field.required == Some(true) && !answers.contains_key(&field.key)) {
        Some(missing) => Err(invalid(&missing.key, "it is required")),
        None => Ok(()),
    }
}

fn is_allowed(field: &Field, text: &str) -> bool {
    field.custom == Some(true)
        || field.options.as_ref().is_none_or(|options| options.iter().any(|option| option.value == text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::opencode::{EventId, SessionId};

    #[test]
    fn an_answer_must_fit_its_field() {
        let options = Some(vec![Choice::new("Red", None)]);
        let field = Field { key: "colour".into(), options, required: Some(true), ..Field::default() };
        let metadata = FormMetadata { tool: None };
        let form = Form {
            id: EventId::mint().form_id(),
            session: SessionId::mint(),
            title: String::new(),
            metadata,
            fields: vec![field],
        };
        let check = |json: &str| {
            check(&form, &serde_json::from_str(json).unwrap()).map_err(|error| error.to_string())
        };
        assert_eq!(check(r#"{"colour": "Red"}"#), Ok(()));
        for (json, error) in [
            (r#"{"colour": "Green"}"#, "colour: it is not one of the options"),
            (r#"{"colour": true}"#, "colour: the answer has the wrong type"),
            (r#"{"size": "Red"}"#, "size: the form has no such field"),
            ("{}", "colour: it is required"),
        ] {
            assert_eq!(check(json).unwrap_err(), error);
        }
    }
}
