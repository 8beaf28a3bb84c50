use proptest::prelude::*;

use super::*;
use crate::opencode::{Location, MessageId};
use crate::work::Kind;

const MOMENT: Duration = Duration::from_millis(1);

struct Bench {
    ledger: Ledger,
    session: SessionId,
    now: Instant,
}

impl Bench {
    fn new() -> Self {
        Self { ledger: Ledger::default(), session: SessionId::mint(), now: Instant::now() }
    }

    fn work(&self, unstoppable: bool) -> Work {
        let origin = Origin::Agent { identity: None };
        let location = Location { directory: "/".into() };
        let work =
            Work::new(ShellId::mint(), origin, Kind::Terminal, "serve".into(), location, "/".into(), 0);
        Work {
            session: Some(self.session.clone()),
            unstoppable: unstoppable.then(|| "no process".into()),
            ..work
        }
    }

    fn start(&mut self, unstoppable: bool) -> ShellId {
        let work = self.work(unstoppable);
        self.apply(Input::Started(work.clone().into()));
        work.id
    }

    fn apply(&mut self, input: Input) -> Vec<Effect> {
        self.ledger.apply(input, self.now)
    }

    fn end(&mut self, id: &ShellId, outcome: Outcome) -> Vec<Effect> {
        self.apply(Input::Ended(id.clone(), Ending { at: 1, outcome, discarded: 0 }))
    }

    fn wait(&mut self, time: Duration) -> Vec<Effect> {
        self.now += time;
        self.apply(Input::Tick)
    }

    fn note(&mut self, ids: &[&ShellId], note: Note) -> Result<(), NoteRefusal> {
        let ids: Vec<_> = ids.iter().copied().cloned().collect();
        self.ledger.hold_note(&self.session, &ids, &[], note, self.now).0
    }

    /// Stops work as a person would, and returns the note that history gets.
    fn stop(&mut self, id: &ShellId) -> Note {
        assert!(matches!(self.apply(Input::Stop(id.clone(), Stopper::User))[..], [Effect::Tell(_)]));
        assert_eq!(self.apply(Input::Told(id.clone())), [Effect::Kill(id.clone(), Outcome::User)]);
        match &self.end(id, Outcome::User)[..] {
            [Effect::Record(_, note), Effect::Exited(_), Effect::Answer(_, Ok(()))] => note.clone(),
            other => panic!("{other:?}"),
        }
    }
}

fn client_note() -> Note {
    Note { id: Some(MessageId::mint()), description: Some("Stopped".into()), ..Note::default() }
}

#[test]
fn work_that_the_agent_ends_with_a_stopped_subagent_was_stopped_by_the_user() {
    for (pause, reported, expected) in [
        (MOMENT, Outcome::Agent, Outcome::User),
        (MOMENT, Outcome::Exit(1), Outcome::Exit(1)),
        (KILL_TIMEOUT, Outcome::Agent, Outcome::Agent),
    ] {
        let mut bench = Bench::new();
        let id = bench.start(false);
        assert_eq!(bench.apply(Input::OwnerStopping(id.clone())), []);
        bench.wait(pause);
        bench.end(&id, reported);
        assert_eq!(bench.ledger.get(&id).unwrap().outcome(), Some(&expected));
    }
}

#[test]
fn each_shell_of_a_note_gets_its_own_and_ended_work_is_left_out() {
    let mut bench = Bench::new();
    let [ended, first, second] = [(); 3].map(|()| bench.start(false));
    bench.end(&ended, Outcome::Exit(0));
    let note = client_note();
    assert_eq!(bench.note(&[&ended], note.clone()), Err(NoteRefusal::AllEnded));
    assert_eq!(bench.note(&[&ended, &first, &second], note.clone()), Ok(()));
    assert_eq!(bench.stop(&first), note);
    assert_eq!(bench.stop(&second), Note { id: None, ..note });
}

#[test]
fn a_refused_note_names_each_unfit_id_and_holds_nothing() {
    let mut bench = Bench::new();
    let foreign = bench.start(false);
    bench.session = SessionId::mint();
    let (fit, unstoppable, unknown) = (bench.start(false), bench.start(true), ShellId::mint());
    let refusal = bench.note(&[&fit, &unstoppable, &unknown, &foreign], client_note()).unwrap_err();
    let reasons = format!(
        "{unstoppable} cannot be stopped: no process. {unknown} is unknown. {foreign} does not belong to this session."
    );
    assert_eq!(refusal.to_string(), format!("Nothing was stopped. {reasons}"));
    assert_eq!(bench.stop(&fit), Note::default());
}

#[test]
fn a_note_with_no_stop_is_dropped_after_thirty_seconds() {
    let mut bench = Bench::new();
    let ([in_time, late], note) = ([(); 2].map(|()| bench.start(false)), client_note());
    bench.note(&[&in_time, &late], note.clone()).unwrap();
    assert_eq!(bench.wait(Duration::from_secs(30) - MOMENT), []);
    assert_eq!(bench.stop(&in_time), note);
    assert_eq!(bench.wait(MOMENT), []);
    assert_eq!(bench.stop(&late), Note::default());
}

#[test]
fn a_silent_agent_delays_the_kill_by_one_second_and_a_survivor_is_corrected() {
    let mut bench = Bench::new();
    let id = bench.start(false);
    bench.apply(Input::Stop(id.clone(), Stopper::User));
    assert_eq!(bench.ledger.deadline(), Some(bench.now + Duration::from_secs(1)));
    assert_eq!(bench.wait(Duration::from_secs(1) - MOMENT), []);
    assert_eq!(bench.wait(MOMENT), [Effect::Kill(id, Outcome::User)]);
    assert_eq!(bench.wait(Duration::from_secs(10) - MOMENT), []);
    let effects = bench.wait(MOMENT);
    assert!(matches!(effects[..], [Effect::Correct(_, NotStopped::Failed(_)), Effect::Answer(_, Err(_))]));
}

#[test]
fn work_that_is_already_over_is_not_called_stopped() {
    let mut bench = Bench::new();
    let id = bench.start(true);
    bench.apply(Input::Over(id.clone()));
    assert_eq!(bench.note(&[&id], client_note()), Err(NoteRefusal::AllEnded));
    assert_eq!(
        bench.apply(Input::Stop(id.clone(), Stopper::User)),
        [Effect::Kill(id.clone(), Outcome::User)]
    );
    assert!(matches!(bench.end(&id, Outcome::Lost)[..], [Effect::Exited(_), Effect::Answer(_, Ok(()))]));
}

#[derive(Clone, Debug)]
enum Move {
    Start,
    Note,
    Stop(Stopper),
    Told,
    /// The source ends the work as it was last asked to, if it was.
    Obey,
    Fail,
    Over,
    End(Outcome),
    Wait(u64),
}

fn moves() -> impl Strategy<Value = Vec<(usize, Move)>> {
    let by_itself = [Outcome::Exit(0), Outcome::Timeout, Outcome::AgentExit, Outcome::Lost];
    let one = prop_oneof![
        4 => Just(Move::Start),
        3 => Just(Move::Note),
        6 => Just(Move::Stop(Stopper::User)),
        1 => Just(Move::Stop(Stopper::Agent)),
        1 => Just(Move::Stop(Stopper::Shutdown)),
        4 => Just(Move::Told),
        3 => Just(Move::Obey),
        2 => Just(Move::Fail),
        1 => Just(Move::Over),
        2 => proptest::sample::select(by_itself.to_vec()).prop_map(Move::End),
        3 => (0..12_000u64).prop_map(Move::Wait),
    ];
    proptest::collection::vec((0..3usize, one), 0..60)
}

/// What clients and the agent have been led to believe about one piece of work.
#[derive(Default)]
struct Witness {
    created: u32,
    exited: u32,
    believes_stopped: bool,
    believes_running: bool,
    recorded: bool,
    asking: bool,
    asked_outcome: Option<Outcome>,
}

impl Witness {
    fn see(&mut self, effect: Effect) {
        match effect {
            Effect::Created(_) => self.created += 1,
            Effect::Tell(work) => {
                assert!(
                    self.asking && !self.believes_stopped && work.unstoppable.is_none() && self.exited == 0
                );
                self.believes_stopped = true;
                self.believes_running = false;
            }
            Effect::Kill(_, outcome) => self.asked_outcome = Some(outcome),
            Effect::Correct(_, why) => {
                assert!(std::mem::take(&mut self.believes_stopped));
                self.believes_running = matches!(why, NotStopped::Failed(_));
            }
            Effect::EndedAfterFailedStop(_) => assert!(std::mem::take(&mut self.believes_running)),
            Effect::Record(..) => self.recorded = true,
            Effect::Exited(work) => {
                self.exited += 1;
                let stopped = work.outcome() == Some(&Outcome::User);
                assert_eq!(self.recorded, stopped, "history has a note, before the exit, of real stops only");
                assert!(stopped || !self.believes_stopped, "the agent was left believing in a stop");
                assert!(
                    !stopped || !self.believes_running,
                    "the agent was left believing that the stop failed"
                );
            }
            Effect::Answer(_, answer) => {
                assert!(std::mem::take(&mut self.asking));
                assert_eq!(
                    answer.is_ok(),
                    self.created == self.exited,
                    "Stop succeeds when the work is gone"
                );
                assert!(answer.is_ok() || !self.believes_stopped);
            }
            Effect::Changed(_) | Effect::Refused(_) => {}
        }
        assert!(self.exited <= self.created && self.created <= 1);
    }
}

fn subject(effect: &Effect) -> &ShellId {
    match effect {
        Effect::Kill(id, _) | Effect::Answer(id, _) => id,
        Effect::Created(work) | Effect::Changed(work) | Effect::Tell(work) | Effect::Refused(work) => {
            &work.id
        }
        Effect::Correct(work, _)
        | Effect::Record(work, _)
        | Effect::EndedAfterFailedStop(work)
        | Effect::Exited(work) => &work.id,
    }
}

proptest! {
    #![proptest_config(crate::util::seeded(2000))]

    #[test]
    fn the_promises_hold_in_any_order_of_events(mut moves in moves()) {
        let mut bench = Bench::new();
        let works = [false, false, true].map(|unstoppable| bench.work(unstoppable));
        let mut witnesses: [Witness; 3] = Default::default();
        moves.extend([(0, Move::Wait(1_000)), (0, Move::Wait(10_000))]);
        for (index, step) in moves {
            let id = works[index].id.clone();
            let effects = match step {
                Move::Start => bench.apply(Input::Started(works[index].clone().into())),
                Move::Note => bench.ledger.hold_note(&bench.session, &[id], &[], client_note(), bench.now).1,
                Move::Stop(by) => {
                    witnesses[index].asking = true;
                    bench.apply(Input::Stop(id, by))
                }
                Move::Told => bench.apply(Input::Told(id)),
                Move::Obey => witnesses[index].asked_outcome.clone().map_or(Vec::new(), |asked| bench.end(&id, asked)),
                Move::Fail => bench.apply(Input::KillFailed(id, "refused".into())),
                Move::Over => bench.apply(Input::Over(id)),
                Move::End(outcome) => bench.end(&id, outcome),
                Move::Wait(millis) => bench.wait(Duration::from_millis(millis)),
            };
            for effect in effects {
                let index = works.iter().position(|work| work.id == *subject(&effect)).unwrap();
                witnesses[index].see(effect);
            }
            for (work, witness) in works.iter().zip(&witnesses) {
                let listed = bench.ledger.running().any(|running| running.id == work.id);
                prop_assert_eq!(listed, witness.created > witness.exited);
            }
        }
        prop_assert!(witnesses.iter().all(|witness| !witness.asking), "every Stop is answered");
    }
}
