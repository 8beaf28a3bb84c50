//! The dialogs that wait for a person. Each is settled once: by an answer, a timeout, an interrupt or a death.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::{Session, questions};
use crate::agent::pi::DialogReply;
use crate::agent::pi::wire::{Dialog, Method};
use crate::opencode::{
    Answers, ApiError, Decision, DialogEvent, Form, FormDetail, FormId, FormState, PermissionId,
    PermissionRequest, ToolSource,
};
use crate::util::lock;

/// A dialog past this many is cancelled at once.
const MAX_OPEN: usize = 64;
/// Settled forms that are remembered, so that a second answer gets the right error.
const REMEMBERED_FORMS: usize = 64;

#[derive(Default)]
pub struct Dialogs {
    open: Vec<(Dialog, Shown)>,
    settled: VecDeque<(Form, FormState)>,
    /// The reason for a denial, which the agent is about to ask for.
    feedback: Option<String>,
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
}

impl Session {
    pub fn permissions(&self) -> Vec<PermissionRequest> {
        self.shown(
            |_, shown| if let Shown::Permission(request) = shown { Some(request.clone()) } else { None },
        )
    }

    pub fn forms(&self) -> Vec<Form> {
        self.shown(|_, shown| if let Shown::Form(form) = shown { Some(form.clone()) } else { None })
    }

    pub fn form(&self, id: &FormId) -> Option<FormDetail> {
        let open = self.forms().into_iter().map(|form| (form, FormState::Pending));
        let (form, state) =
            open.chain(lock(&self.dialogs).settled.clone()).find(|(form, _)| form.id == *id)?;
        Some(FormDetail { form, state })
    }

    pub fn decide(
        &self,
        id: &PermissionId,
        decision: Decision,
        message: Option<String>,
    ) -> Result<(), ApiError> {
        let asked = |dialog: &Dialog, shown: &Shown| {
            matches!(shown, Shown::Permission(it) if it.id == *id).then(|| dialog.clone())
        };
        let dialog = self.shown(asked).pop().ok_or_else(|| ApiError::no_permission(id))?;
        let option = questions::option_for(&dialog, decision, message.is_some());
        if option == questions::DENY_WITH_FEEDBACK {
            lock(&self.dialogs).feedback = message;
        }
        self.settle(&dialog.id, decision, None);
        self.reply(dialog.id, DialogReply::Value(option.to_owned()));
        Ok(())
    }

    /// With no answers, dismisses it.
    pub fn answer_form(&self, id: &FormId, answers: Option<Answers>) -> Result<(), ApiError> {
        let form = self.form(id).ok_or_else(|| ApiError::no_form(id))?.form;
        let asked = |dialog: &Dialog, shown: &Shown| {
            matches!(shown, Shown::Form(it) if it.id == *id).then(|| dialog.clone())
        };
        let dialog = self.shown(asked).pop().ok_or_else(|| ApiError::form_settled(id))?;
        let reply = match &answers {
            Some(answers) => {
                questions::reply(&dialog, &form, answers).map_err(|why| ApiError::invalid_answer(id, why))?
            }
            None => DialogReply::CANCELLED,
        };
        self.settle(&dialog.id, Decision::Reject, answers);
        self.reply(dialog.id, reply);
        Ok(())
    }

    pub(super) fn hear_dialog(self: &Arc<Self>, dialog: &Dialog) {
        match dialog.method {
            Method::Other => {}
            // Routine notices, such as a turn's speed, would drown the conversation. A command's output is wanted.
            Method::Notify => self.edit(|transcript| {
                if matches!(&*dialog.notify_type, "warning" | "error") || transcript.is_running_command() {
                    transcript.post_notice(
                        dialog.message.lines().next().unwrap_or_default().to_owned(),
                        dialog.message.clone(),
                    );
                }
            }),
            Method::Input if dialog.title == "Feedback" && lock(&self.dialogs).feedback.is_some() => {
                let feedback = lock(&self.dialogs).feedback.take().unwrap_or_default();
                self.reply(dialog.id.clone(), DialogReply::Value(feedback));
            }
            _ if lock(&self.dialogs).open.len() >= MAX_OPEN
                || self.read(|transcript| transcript.is_interrupted()) =>
            {
                self.reply(dialog.id.clone(), DialogReply::CANCELLED);
            }
            _ => self.open_dialog(dialog.clone()),
        }
    }

    /// The agent no longer waits for this dialog.
    pub(super) fn withdraw_dialog(&self, id: &str) {
        self.settle(id, Decision::Reject, None);
    }

    /// An agent's `abort` hangs for as long as a dialog is open.
    pub(super) fn cancel_dialogs(&self) {
        lock(&self.dialogs).feedback = None;
        for id in self.shown(|dialog, _| Some(dialog.id.clone())) {
            self.withdraw_dialog(&id);
            self.reply(id, DialogReply::CANCELLED);
        }
    }

    fn open_dialog(self: &Arc<Self>, dialog: Dialog) {
        let source = self.source_of(&dialog);
        let shown = match questions::permission(&dialog, &self.id, source.clone()) {
            Some(request) => Shown::Permission(request),
            None => Shown::Form(questions::form(&dialog, &self.id, source)),
        };
        let event = match &shown {
            Shown::Permission(request) => DialogEvent::PermissionAsked(request),
            Shown::Form(form) => DialogEvent::FormCreated { form },
        };
        self.shared.bus.publish(&event.frame(&self.location));
        // Only a question's end is announced. Any other dialog times out in silence.
        if dialog.timeout > 0 && dialog.method != Method::Question {
            let timeout = Duration::from_millis(dialog.timeout);
            let (session, id) = (Arc::downgrade(self), dialog.id.clone());
            tokio::spawn(async move {
                tokio::time::sleep(timeout).await;
                session.upgrade().inspect(|session| session.withdraw_dialog(&id));
            });
        }
        lock(&self.dialogs).open.push((dialog, shown));
    }

    /// The card that the dialog names, or else the only one that is running.
    fn source_of(&self, dialog: &Dialog) -> Option<ToolSource> {
        self.read(|transcript| {
            let open: Vec<_> = transcript.open_cards().map(|card| card.id.clone()).collect();
            let named = open.iter().find(|id| {
                [&dialog.tool_call_id, &dialog.parent_tool_call_id].contains(&&Some((*id).clone()))
            });
            let id = named.or(open.first().filter(|_| open.len() == 1))?.clone();
            Some(ToolSource { message: transcript.record().open_message.clone()?, id })
        })
    }

    fn shown<T>(&self, pick: impl Fn(&Dialog, &Shown) -> Option<T>) -> Vec<T> {
        lock(&self.dialogs).open.iter().filter_map(|(dialog, shown)| pick(dialog, shown)).collect()
    }

    fn settle(&self, dialog: &str, reply: Decision, answer: Option<Answers>) {
        let mut dialogs = lock(&self.dialogs);
        let Some((_, shown)) = dialogs.open.extract_if(.., |(open, _)| open.id == dialog).next() else {
            return;
        };
        let event = match &shown {
            Shown::Permission(request) => {
                DialogEvent::PermissionReplied { session: &self.id, id: &request.id, reply }
            }
            Shown::Form(form) => {
                DialogEvent::FormSettled { id: &form.id, session: &self.id, answer: answer.as_ref() }
            }
        };
        self.shared.bus.publish(&event.frame(&self.location));
        if let Shown::Form(form) = shown {
            dialogs.settled.truncate(REMEMBERED_FORMS - 1);
            dialogs.settled.push_front((
                form,
                answer.map_or(FormState::Cancelled, |answer| FormState::Answered { answer }),
            ));
        }
    }

    fn reply(&self, dialog: String, reply: DialogReply) {
        if let Some(agent) = self.agent() {
            tokio::spawn(async move { agent.answer_dialog(&dialog, reply).await });
        }
    }
}
