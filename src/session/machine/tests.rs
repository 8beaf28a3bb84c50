//! Shuffles everything that can happen to a conversation, with a model of an agent that keeps the driver's contract.

use std::collections::{BTreeMap, VecDeque};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::agent::{
    self, AgentEvent, AgentName, Ask, Content, Question, Request, ResumeToken, Started, StepUpdate, TextKind,
    ToolResult, TurnEnding,
};
use crate::json::{self, Object, Raw};
use crate::opencode::{
    self, Created, DialogEvent, InboxMessage, Location, OutputPage, Payload, SessionData, SessionId,
    SessionInfo, ShellId,
};
use crate::store::{RevertedFiles, Snapshot};
use crate::work::{Ending, Kind, Role};

#[derive(Clone, Copy, Debug)]
enum Step {
    Submit {
        author: Author,
        delivery: opencode::Delivery,
        starts_run: bool,
    },
    TakeBack,
    Compact,
    Interrupt {
        resume: bool,
    },
    AnswerDialog,
    Revert,
    WorkEnds,
    Evict,
    Delete,
    TimePasses,
    /// The agent does the next thing that it has to do.
    AgentActs,
    AgentAsks,
    AgentStartsTurn,
    AgentRefuses,
    AgentDies,
}

const PROMPT: Step =
    Step::Submit { author: Author::User, delivery: opencode::Delivery::Steer, starts_run: true };

fn any_step() -> impl Strategy<Value = Step> {
    let author = prop_oneof![3 => Just(Author::User), 1 => Just(Author::Synthetic)];
    let delivery = prop_oneof![Just(opencode::Delivery::Steer), Just(opencode::Delivery::Queue)];
    let submit = (author, delivery, prop::bool::weighted(0.8));
    prop_oneof![
        20 => submit.prop_map(|(author, delivery, starts_run)| Step::Submit { author, delivery, starts_run }),
        3 => Just(Step::TakeBack),
        5 => Just(Step::Compact),
        8 => any::<bool>().prop_map(|resume| Step::Interrupt { resume }),
        3 => Just(Step::AnswerDialog),
        5 => Just(Step::Revert),
        4 => Just(Step::WorkEnds),
        5 => Just(Step::Evict),
        1 => Just(Step::Delete),
        5 => Just(Step::TimePasses),
        120 => Just(Step::AgentActs),
        4 => Just(Step::AgentAsks),
        3 => Just(Step::AgentStartsTurn),
        3 => Just(Step::AgentRefuses),
        4 => Just(Step::AgentDies),
    ]
}

/// What the session's task and the agent still have to do, in order.
#[derive(Debug)]
enum Duty {
    Import,
    Snapshot,
    Start,
    Answer(CallId, Request),
    Exit,
}

#[derive(Default)]
struct Agent {
    is_running: bool,
    /// What is left of its turn, if it has one.
    turn: Option<VecDeque<StepUpdate>>,
    /// The prompts that wait to enter its context.
    queue: VecDeque<(MessageId, String)>,
}

pub struct World {
    pub conversation: Conversation,
    now: Now,
    duties: VecDeque<Duty>,
    agent: Agent,
    /// The texts that have entered the model's context, in order.
    heard: Vec<String>,
    accepted: Vec<Arc<InboxItem>>,
    compactions: Vec<MessageId>,
    frames: Vec<(String, Value)>,
    open_dialogs: usize,
    /// The stored messages in their order, each with its parts, and the stored inbox.
    messages: Vec<(Value, BTreeMap<usize, Value>)>,
    inbox: Vec<MessageId>,
}

impl World {
    fn new() -> Self {
        let info = SessionInfo::new(SessionId::mint(), Location { directory: "/".into() }, "root".into(), 0);
        let stored = StoredSession {
            record: SessionRecord::new(info, "/".into()),
            inbox: Vec::new(),
            instructions: Instructions::new(),
            subagents: Vec::new(),
            open_message: None,
            abandoned: false,
        };
        let now = Now { millis: 0, instant: Instant::now() };
        Self {
            conversation: Conversation::new(stored, Duration::from_secs(60), EventId::mint, now),
            now,
            duties: VecDeque::new(),
            agent: Agent::default(),
            heard: Vec::new(),
            accepted: Vec::new(),
            compactions: Vec::new(),
            frames: Vec::new(),
            open_dialogs: 0,
            messages: Vec::new(),
            inbox: Vec::new(),
        }
    }

    /// A conversation whose agent has taken one prompt, and is in that turn.
    pub fn in_turn() -> Self {
        let mut world = Self::new();
        world.take(PROMPT);
        while world.heard.is_empty() {
            assert!(world.let_agent_act(false));
        }
        world
    }

    /// Starts a new agent, and lets it have a whole turn.
    pub fn resume(&mut self) {
        self.take(PROMPT);
        self.let_agent_finish();
    }

    /// The titles of the rows for people, in order.
    pub fn notices(&self) -> Vec<&str> {
        self.messages.iter().filter_map(|(message, _)| message["description"].as_str()).collect()
    }

    /// Returns whether the input was accepted.
    fn apply(&mut self, input: Input) -> bool {
        self.now.millis += 1;
        let Ok(Output { writes, effects }) = self.conversation.apply(input, self.now) else { return false };
        for write in writes {
            self.store(write);
        }
        for effect in effects {
            match effect {
                Effect::Frame(frame) => {
                    let data =
                        SessionData { session: &self.conversation.record().info.id, event: &frame.event };
                    let mut data = serde_json::to_value(data).unwrap();
                    data["frameMessage"] = json!(frame.id.message_id());
                    self.frames.push((frame.event.signature().0["session.".len()..].to_owned(), data));
                }
                Effect::DialogFrame(event) if matches!(*event, DialogEvent::FormCreated { .. }) => {
                    self.open_dialogs += 1
                }
                Effect::DialogFrame(_) => self.open_dialogs -= 1,
                Effect::Import(_) => self.duties.push_back(Duty::Import),
                Effect::TakeSnapshot => self.duties.push_back(Duty::Snapshot),
                Effect::StartAgent => self.duties.push_back(Duty::Start),
                Effect::Call(id, request) => self.duties.push_back(Duty::Answer(id, request)),
                Effect::StopAgent(_) if self.agent.is_running => self.duties.push_back(Duty::Exit),
                _ => {}
            }
        }
        true
    }

    fn store(&mut self, write: SessionWrite) {
        let place = |id: &MessageId| self.messages.iter().position(|(message, _)| message["id"] == **id);
        match write {
            SessionWrite::Message { id, body, .. } => match place(&id) {
                Some(place) => self.messages[place].0 = body.decode().unwrap(),
                None => self.messages.push((body.decode().unwrap(), BTreeMap::new())),
            },
            SessionWrite::Part { message, number, body } => {
                let place = place(&message).expect("a part is stored after its message");
                self.messages[place].1.insert(number, body.decode().unwrap());
            }
            SessionWrite::Truncate(first) => self.messages.truncate(place(&first).unwrap()),
            SessionWrite::InboxEntry { id, .. } if !self.inbox.contains(&id) => self.inbox.push(id),
            SessionWrite::RemoveInboxEntry(id) => self.inbox.retain(|waiting| *waiting != id),
            _ => {}
        }
    }

    pub fn event(&mut self, event: AgentEvent) {
        self.apply(Input::Agent(AgentInput::Event(event)));
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Submit { author, delivery, starts_run } => {
                let id = MessageId::mint();
                let message = InboxMessage {
                    author,
                    payload: Payload { text: id.to_string(), ..Payload::default() },
                    delivery,
                };
                let session = self.conversation.record().info.id.clone();
                let item = Arc::new(InboxItem { id, session, time: Created { created: 0 }, message });
                if self.apply(Input::Change(Change::Submit { item: item.clone(), starts_run })) {
                    self.accepted.push(item);
                }
            }
            Step::TakeBack => {
                if let Some(id) = self.inbox.last().cloned() {
                    self.apply(Input::Change(Change::Amend { id, delivery: None }));
                }
            }
            Step::Compact => {
                let id = MessageId::mint();
                if self.apply(Input::Change(Change::Compact(id.clone()))) {
                    self.compactions.push(id);
                }
            }
            Step::Interrupt { resume } => {
                self.apply(Input::Action(Action::Interrupt { resume }));
            }
            Step::AnswerDialog => {
                let form = self.conversation.dialogs().forms().next().map(|form| form.id.clone());
                if let Some(id) = form {
                    assert!(self.apply(Input::Action(Action::AnswerForm { id, answers: None })));
                }
            }
            Step::Revert => {
                let last_prompt = self.messages.iter().rfind(|(message, _)| message["type"] == "user");
                let Some(message) = last_prompt.map(|(message, _)| id_in(&message["id"])) else { return };
                if self.apply(Input::Action(Action::BeginRevertStep)) {
                    let (revert, files) = (
                        opencode::Revert { message: message.clone(), files: Vec::new() },
                        RevertedFiles::default(),
                    );
                    self.apply(Input::Change(Change::Revert(RevertChange::Stage { revert, files })));
                    // Nothing that happens meanwhile lets the agent go on.
                    let heard = self.heard.len();
                    self.take(Step::WorkEnds);
                    self.take(Step::AgentStartsTurn);
                    self.take(PROMPT);
                    self.let_agent_finish();
                    assert!(!self.conversation.is_busy());
                    assert!(self.heard[heard..].iter().all(|text| !text.starts_with("msg_")));
                    let committed = CommittedRevert {
                        message,
                        copy: None,
                        todo: None,
                        withdraws_title: false,
                        ended_work: Vec::new(),
                    };
                    self.apply(Input::Action(Action::CommitRevert(Box::new(committed))));
                    self.apply(Input::Action(Action::EndRevertStep));
                }
            }
            Step::WorkEnds => self.end_work(Outcome::Exit(0)),
            Step::Evict => {
                self.apply(Input::Action(Action::Evict));
            }
            Step::Delete => {
                self.apply(Input::Change(Change::Delete));
            }
            Step::TimePasses => self.pass_time(Duration::from_secs(40)),
            Step::AgentActs => {
                self.let_agent_act(false);
            }
            Step::AgentRefuses => {
                self.let_agent_act(true);
            }
            Step::AgentAsks if self.agent.turn.is_some() => {
                let question = Question::Form { title: String::new(), fields: Vec::new() };
                self.event(AgentEvent::Ask(Ask {
                    id: EventId::mint().to_string(),
                    subagent: None,
                    calls: Vec::new(),
                    timeout: None,
                    question,
                }));
            }
            Step::AgentStartsTurn if self.agent.is_running && self.agent.turn.is_none() => self.start_turn(),
            Step::AgentDies if self.agent.is_running => self.exit(),
            Step::AgentAsks | Step::AgentStartsTurn | Step::AgentDies => {}
        }
    }

    fn pass_time(&mut self, time: Duration) {
        self.now.instant += time;
        self.apply(Input::Tick { has_work: false, is_paused: false });
        assert!(
            self.conversation.deadline().is_none_or(|deadline| deadline > self.now.instant),
            "it would spin"
        );
    }

    fn end_work(&mut self, outcome: Outcome) {
        let id = ShellId::mint();
        let location = Location { directory: "/".into() };
        let origin = Origin::Command { keeper: id.clone(), options: Default::default() };
        let mut work = Work::new(id.clone(), origin, Kind::Command, "make".into(), location, "/".into(), 0);
        work.role = Role::Delegated;
        work.ending = Some(Ending { at: 0, outcome, discarded: 0 });
        let info = json!({
            "id": id, "status": "exited", "command": "", "cwd": "", "shell": "", "file": "", "metadata": {},
            "time": {"started": 0},
        });
        let info = Box::new(json::decode(info.to_string().as_bytes()).unwrap());
        self.apply(Input::Work(Arc::new(work), WorkUpdate::Ended { info, output: OutputPage::default() }));
    }

    fn start_turn(&mut self) {
        let id = EventId::mint().to_string();
        self.agent.turn = Some(VecDeque::from([
            StepUpdate::Text { index: 0, kind: TextKind::Answer, delta: "Half".into() },
            StepUpdate::ToolStarted { id: id.clone(), card: "read".into(), input: Object::new() },
            StepUpdate::TextEnded { index: 0, kind: TextKind::Answer, text: "Half and whole".into() },
            StepUpdate::ToolEnded { id, result: ToolResult::default() },
        ]));
        self.event(AgentEvent::TurnStarted);
    }

    pub fn exit(&mut self) {
        self.agent = Agent::default();
        self.duties.retain(|duty| matches!(duty, Duty::Snapshot));
        self.event(AgentEvent::Exited("has ended".into()));
    }

    /// Returns false if there is nothing left to do.
    fn let_agent_act(&mut self, refuse: bool) -> bool {
        match self.duties.pop_front() {
            Some(Duty::Import) => {
                self.apply(Input::Agent(AgentInput::ImportEnded));
            }
            Some(Duty::Snapshot) => {
                let snapshot =
                    Snapshot { tree: self.now.millis.to_string(), usual_mode: None, exceptions: None };
                self.apply(Input::Snapshot((!refuse).then_some(snapshot)));
            }
            Some(Duty::Start) => {
                self.agent.is_running = !refuse;
                let started = Started { resume: Some(ResumeToken(Raw::new(&0))), ..Started::default() };
                let name = AgentName { protocol: "model".into(), program: "model".into() };
                let result = if refuse { Err(StartError::TooManyAgents(1)) } else { Ok((name, started)) };
                self.apply(Input::Agent(AgentInput::Started(result)));
            }
            Some(Duty::Exit) => self.exit(),
            Some(Duty::Answer(id, request)) if refuse && request != Request::Interrupt => {
                self.apply(Input::Agent(AgentInput::Replied(id, Err(agent::Error::Refused("no".into())))));
            }
            Some(Duty::Answer(id, request)) => {
                self.carry_out(request);
                self.apply(Input::Agent(AgentInput::Replied(id, Ok(()))));
            }
            None => return self.continue_turn(),
        }
        true
    }

    fn carry_out(&mut self, request: Request) {
        match request {
            Request::Prompt(prompt) => self.agent.queue.push_back((prompt.id, prompt.text)),
            Request::Note(text) => self.heard.push(text),
            Request::Wake(_) if self.agent.turn.is_none() => self.start_turn(),
            Request::Interrupt if self.agent.turn.take().is_some() => {
                self.event(AgentEvent::TurnEnded(TurnEnding::Interrupted));
                while let Some((id, _)) = self.agent.queue.pop_front() {
                    self.event(AgentEvent::Returned(id));
                }
            }
            Request::Compact => {
                self.event(AgentEvent::Content(Content::CompactionStarted { manual: true }));
                self.event(AgentEvent::Content(Content::CompactionEnded(Ok("summary".into()))));
            }
            _ => {}
        }
    }

    fn continue_turn(&mut self) -> bool {
        let Some(turn) = &mut self.agent.turn else {
            let has_prompt = !self.agent.queue.is_empty();
            if has_prompt {
                self.start_turn();
            }
            return has_prompt;
        };
        if let Some((id, text)) = self.agent.queue.pop_front() {
            self.heard.push(text);
            self.event(AgentEvent::Accepted { id, checkpoint: None });
        } else if let Some(update) = turn.pop_front() {
            self.event(AgentEvent::Content(Content::Step(update)));
        } else {
            self.agent.turn = None;
            self.event(AgentEvent::TurnEnded(TurnEnding::Completed));
        }
        true
    }

    fn let_agent_finish(&mut self) {
        for _ in 0..10_000 {
            if !self.let_agent_act(false) {
                return;
            }
        }
        panic!("the conversation never comes to rest");
    }

    /// Lets all that is under way finish, sends one last prompt so that waiting messages go, and ends the agent.
    fn come_to_rest(&mut self) {
        self.pass_time(Duration::from_secs(100));
        self.let_agent_finish();
        assert!(!self.conversation.is_busy(), "the session is busy for ever");
        self.take(PROMPT);
        self.let_agent_finish();
        self.take(Step::AgentDies);
        self.let_agent_finish();
    }

    fn ids_in(&self, frame: &str, field: &str) -> Vec<MessageId> {
        let named = self.frames.iter().filter(|(name, data)| name == frame && !data[field].is_null());
        named.map(|(_, data)| id_in(&data[field])).collect()
    }

    /// The messages as a client that saw only the frames has them: each id, with its parts' texts and states.
    fn history_from_frames(&self) -> Vec<(Value, Vec<Value>)> {
        let mut messages: Vec<(Value, Vec<(Value, Value)>)> = Vec::new();
        let mut compaction = Value::Null;
        for (name, data) in &self.frames {
            let step = messages.iter().position(|(id, _)| *id == data["assistantMessageID"]);
            let mut set_part = |key: &Value, value: Value| {
                let parts = &mut messages[step.expect("a step's frames follow its start")].1;
                match parts.iter_mut().find(|(known, _)| known == key) {
                    Some((_, known)) => *known = value,
                    None => parts.push((key.clone(), value)),
                }
            };
            match &**name {
                "text.started" => set_part(&data["ordinal"], json!("")),
                "text.ended" => set_part(&data["ordinal"], data["text"].clone()),
                "tool.called" => set_part(&data["id"], json!("running")),
                "tool.success" => set_part(&data["id"], json!("completed")),
                "tool.failed" => set_part(&data["id"], json!("error")),
                "inbox.delivered" => messages.push((data["inboxID"].clone(), Vec::new())),
                "step.started" => messages.push((data["assistantMessageID"].clone(), Vec::new())),
                "compaction.started" => {
                    compaction = data.get("inputID").unwrap_or(&data["frameMessage"]).clone()
                }
                "compaction.ended" | "compaction.failed" => messages.push((compaction.take(), Vec::new())),
                "execution.succeeded" | "execution.failed" | "execution.interrupted" => {
                    messages.push((data["frameMessage"].clone(), Vec::new()));
                }
                "revert.committed" => {
                    messages.truncate(messages.iter().position(|(id, _)| *id == data["to"]).unwrap())
                }
                _ => {}
            }
        }
        messages
            .into_iter()
            .map(|(id, parts)| (id, parts.into_iter().map(|(_, value)| value).collect()))
            .collect()
    }

    fn stored_history(&self) -> Vec<(Value, Vec<Value>)> {
        let describe = |part: &Value| part.get("text").unwrap_or(&part["state"]["status"]).clone();
        let messages = self.messages.iter();
        messages
            .map(|(message, parts)| (message["id"].clone(), parts.values().map(describe).collect()))
            .collect()
    }
}

fn id_in(value: &Value) -> MessageId {
    value.as_str().unwrap().parse().unwrap()
}

proptest! {
    #![proptest_config(crate::util::seeded(400))]

    #[test]
    fn the_promises_of_a_conversation_hold_in_any_order_of_events(steps in prop::collection::vec(any_step(), 0..150)) {
        let mut world = World::new();
        for step in steps {
            world.take(step);
        }
        world.come_to_rest();

        // Every run that starts gets exactly one ending, and every dialog is closed.
        let runs: Vec<_> = world.frames.iter().filter_map(|(name, _)| name.strip_prefix("execution.")).collect();
        prop_assert!(runs.chunks(2).all(|run| run.len() == 2 && run[0] == "started" && run[1] != "started"), "{runs:?}");
        prop_assert_eq!(world.open_dialogs, 0);

        // No message reaches the model twice, or after it was taken back.
        let delivered = world.ids_in("inbox.delivered", "inboxID");
        let cancelled = world.ids_in("inbox.cancelled", "inboxID");
        for item in &world.accepted {
            let times_heard = world.heard.iter().filter(|text| text.contains(&*item.id)).count();
            prop_assert!(times_heard <= usize::from(!cancelled.contains(&item.id)), "{} was heard {times_heard} times", item.id);
        }
        if world.conversation.is_deleted() {
            return Ok(());
        }

        // Every accepted message is delivered once, or is visibly cancelled. Prompts of one delivery keep their order.
        for item in &world.accepted {
            prop_assert_eq!(delivered.iter().chain(&cancelled).filter(|id| **id == item.id).count(), 1);
        }
        for delivery in [opencode::Delivery::Steer, opencode::Delivery::Queue] {
            let prompts = world.accepted.iter().filter(|item| item.message.author == Author::User && item.message.delivery == delivery);
            let places: Vec<_> = prompts.filter_map(|item| world.heard.iter().position(|text| *text == *item.id)).collect();
            prop_assert!(places.is_sorted(), "{places:?}");
        }
        prop_assert_eq!(world.ids_in("compaction.started", "inputID"), world.compactions.clone());
        prop_assert!(world.inbox.is_empty());

        prop_assert_eq!(world.stored_history(), world.history_from_frames());
    }
}

#[test]
fn a_message_that_the_agent_takes_during_an_interrupt_is_answered_if_the_person_resumes() {
    for (resumes, ending, expected_runs) in [
        (&[true][..], TurnEnding::Interrupted, 2),
        (&[true], TurnEnding::Completed, 1),
        (&[false], TurnEnding::Interrupted, 1),
        (&[true, false], TurnEnding::Interrupted, 1),
    ] {
        let mut world = World::new();
        for _ in 0..2 {
            world.take(PROMPT);
        }
        while world.heard.is_empty() {
            assert!(world.let_agent_act(false));
        }
        world.take(Step::Interrupt { resume: resumes[0] });
        world.continue_turn();
        assert_eq!(world.heard.len(), 2, "the second message enters before the interrupt arrives");
        for &resume in &resumes[1..] {
            world.take(Step::Interrupt { resume });
        }
        world.agent.turn = None;
        world.event(AgentEvent::TurnEnded(ending));
        world.let_agent_finish();

        let runs = world.frames.iter().filter(|(name, _)| name == "execution.started").count();
        assert_eq!((runs, world.heard.len()), (expected_runs, 2), "{resumes:?}");
    }
}

#[test]
fn a_message_that_a_dead_agent_had_not_taken_waits_again_or_is_marked() {
    let mut world = World::in_turn();
    world.take(PROMPT);
    world.exit();
    assert_eq!((world.inbox.len(), world.notices().len()), (1, 0));
    world.take(PROMPT);
    world.let_agent_finish();
    assert_eq!(world.heard, Vec::from_iter(world.accepted.iter().map(|item| item.id.to_string())));

    world.take(PROMPT);
    // The prompt is sent when its snapshot has been taken.
    world.let_agent_act(false);
    world.exit();
    assert_eq!((world.inbox.len(), world.notices()), (0, vec!["Your message was not delivered"]));
}

#[test]
fn an_agent_that_ignores_an_interrupt_is_ended_unless_we_are_not_reading_it() {
    let is_stopping = |world: &World| matches!(world.conversation.agent_state(), AgentState::Stopping);
    for keeps_talking in [false, true] {
        let mut world = World::in_turn();
        world.take(PROMPT);
        world.take(Step::Interrupt { resume: true });
        world.now.instant += 2 * MAX_INTERRUPT_TIME;
        world.apply(Input::Tick { has_work: false, is_paused: true });
        let mut seconds = 0;
        while !is_stopping(&world) {
            if keeps_talking {
                world.event(AgentEvent::WakeSources(Default::default()));
            }
            world.pass_time(Duration::from_secs(1));
            seconds += 1;
        }
        assert_eq!(seconds, if keeps_talking { 45 } else { 12 });
        assert!(world.conversation.is_busy(), "the run lasts until the agent is gone");
        world.exit();
        world.let_agent_finish();
        assert_eq!(
            (world.heard.len(), world.notices()),
            (2, vec!["The agent did not stop, so it was ended"])
        );
    }
}

#[test]
fn a_goal_that_a_stop_would_leave_waiting_is_paused() {
    for (status, expected) in
        [("active", vec!["execution.started", "execution.interrupted"]), ("complete", Vec::new())]
    {
        let mut world = World::new();
        let metadata = Some(json::object(&json!({"openchamber": {"goal": {"status": status}}})).into());
        world.apply(Input::Change(Change::Edit(Edit::Update { title: None, metadata, archived: None })));
        world.end_work(Outcome::User);
        world.pass_time(Duration::from_secs(11));
        let names = world.frames.iter().map(|(name, _)| &**name);
        assert_eq!(names.filter(|name| name.starts_with("execution.")).collect::<Vec<_>>(), expected);
        assert!(world.duties.is_empty(), "no agent is started");
    }
}
