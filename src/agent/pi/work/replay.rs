//! Replays agents' traffic through `Parser` and the `Tracker`, as for an agent with no companion.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};

use super::facts::{Fact, Feed, List, Observation};
use super::parser::Parser;
use super::tracker::{Action, Presence, Tracker};
use crate::agent::pi::wire::Event;
use crate::work::{Kind, Outcome};

#[derive(Deserialize)]
struct Recorded {
    t: u64,
    dir: String,
    #[serde(default)]
    msg: Value,
}

#[derive(Debug)]
struct Shell {
    known: Observation,
    log: String,
    outcome: Option<Outcome>,
}

struct Replay {
    tracker: Tracker,
    start: Instant,
    shells: Vec<Shell>,
}

impl Replay {
    fn new(companion: bool) -> Self {
        Self { tracker: Tracker::new(companion, false), start: Instant::now(), shells: Vec::new() }
    }

    fn at(&mut self, millis: u64, facts: Vec<Fact>) {
        let now = self.start + Duration::from_millis(millis);
        for fact in facts {
            self.tracker.learn(fact, now);
        }
        for (id, action) in self.tracker.actions(now) {
            match (
                self.shells.iter_mut().find(|shell| shell.known.id == id && shell.outcome.is_none()),
                action,
            ) {
                (None, Action::Show(known)) => {
                    self.shells.push(Shell { known: *known, log: String::new(), outcome: None })
                }
                (None, action) => panic!("{action:?} for {id}, which is not listed"),
                (Some(shell), Action::Write(text)) => shell.log += &text,
                (Some(shell), Action::Remark(remark)) => {
                    shell.log += if remark.contains("missing") { "<gap>" } else { "" }
                }
                (Some(shell), Action::End(outcome)) => shell.outcome = Some(outcome),
                (Some(_), Action::Show(_) | Action::Over) => {}
            }
        }
    }

    fn outcome(&self) -> Option<Outcome> {
        self.shells[0].outcome.clone()
    }
}

fn replay(traffic: &str) -> Vec<Shell> {
    let (mut replayed, mut parser) = (Replay::new(false), Parser::default());
    for line in traffic.lines().map(|line| crate::json::decode::<Recorded>(line.as_bytes()).unwrap()) {
        if line.dir == "out" {
            replayed.at(line.t, parser.facts(&Event::deserialize(line.msg).unwrap()));
        }
    }
    replayed.at(3_600_000, Vec::new());
    replayed.shells
}

#[test]
fn starts_output_and_endings_come_from_results_and_notices() {
    let shells = replay(include_str!("../../../../fixtures/omo-without-companion.jsonl"));
    let seen: Vec<_> =
        shells.iter().map(|shell| json!([shell.known.title(), shell.log, shell.outcome])).collect();
    let expected = [
        json!(["make site", "compiling\nerror: no theme\n", {"exit": 2}]),
        json!(["make serve", "", "agent"]),
        json!(["df-watch", "91%\n91%\n95%\n", "timeout"]),
        json!(["Sum rows", "1\n1\n1\n", {"exit": 0}]),
        json!(["Plot rows", "", "timeout"]),
        json!(["wait for out.txt", "created out.txt\n", {"exit": 0}]),
        json!(["terminal session bash_9", "<gap>late part\n", {"signal": "SIGSEGV"}]),
    ];
    assert_eq!(seen, expected);
    assert_eq!(shells[4].known.details.cell().unwrap().queued, Some(true));
}

/// Recordings of a real senpi hold its wording, so they are not kept in the project.
#[test]
#[ignore = "needs SENPI_RECORDINGS, a folder of recordings of senpi 2026.8.22"]
fn recordings_of_senpi_give_the_right_shells_and_endings() {
    use Kind::{Eval, Monitor, Terminal};
    use Outcome::{Agent, Exit, Timeout};
    let folder = std::env::var_os("SENPI_RECORDINGS").expect("SENPI_RECORDINGS is set");
    let mut paths: Vec<_> = std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    assert!(!paths.is_empty(), "the folder has no recordings");
    for path in paths {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let expected: &[(Kind, Option<Outcome>)] = match name {
            "background-exit-0" | "bash-auto-detach" => &[(Terminal, Some(Exit(0)))],
            "background-exit-nonzero" => &[(Terminal, Some(Exit(3)))],
            "background-killed" | "companion-background-stop" | "companion-stop-during-turn" => {
                &[(Terminal, Some(Agent))]
            }
            "companion-stop-permission" => &[(Terminal, Some(Agent))],
            "monitor-exit" => &[(Monitor, Some(Exit(0)))],
            "monitor-timeout" => &[(Monitor, Some(Timeout))],
            "monitor-killed" | "companion-monitor-stop" => &[(Monitor, Some(Agent))],
            "eval-detached-complete" => &[(Eval, Some(Exit(0)))],
            "eval-detached-fail" => &[(Eval, Some(Exit(1)))],
            "eval-detached-stopped" | "companion-eval-stop" => &[(Eval, Some(Agent))],
            "eval-nested-background" => &[(Terminal, Some(Exit(0))), (Monitor, Some(Exit(0)))],
            "companion-nested-and-detach" => {
                &[(Terminal, Some(Exit(3))), (Monitor, Some(Exit(0))), (Terminal, Some(Exit(0)))]
            }
            "abort" | "goal-timer" | "companion-goal-timer" => &[(Terminal, Some(Exit(0)))],
            _ if name.starts_with("exit-with-live-work") => {
                &[(Terminal, None), (Monitor, None), (Eval, None)]
            }
            _ => &[],
        };
        let shells = replay(&std::fs::read_to_string(&path).unwrap());
        let seen: Vec<_> = shells.iter().map(|shell| (shell.known.kind(), shell.outcome.clone())).collect();
        assert_eq!(seen, expected, "{name}: {shells:#?}");
        assert!(shells.iter().all(|shell| !shell.log.contains("<gap>")), "{name}: {shells:#?}");
    }
}

fn tapped_terminal() -> Replay {
    let mut replayed = Replay::new(true);
    let observation =
        Observation { feed: Feed::Tap, announced: true, ..Observation::new("bash_1", Kind::Terminal) };
    replayed.at(0, vec![observation.into(), Fact::Listed(List::Terminals, vec!["bash_1".into()])]);
    replayed.tracker.set_presence("bash_1", Presence::Root);
    replayed
}

fn exit(outcome: Outcome) -> Vec<Fact> {
    vec![
        Fact::Ended { id: "bash_1".into(), outcome, from: Some(Feed::Tap) },
        Fact::Listed(List::Terminals, Vec::new()),
    ]
}

#[test]
fn the_agents_word_ends_nothing_while_the_process_lives() {
    let mut replayed = tapped_terminal();
    replayed.at(60_000, exit(Outcome::Agent));
    assert_eq!(replayed.outcome(), None);
    replayed.tracker.set_presence("bash_1", Presence::DescendantsOnly);
    replayed.at(60_001, Vec::new());
    assert_eq!(replayed.outcome(), Some(Outcome::Agent));
}

#[test]
fn a_stop_ends_only_when_the_descendants_are_gone_too() {
    let mut replayed = tapped_terminal();
    assert!(replayed.tracker.begin_stop("bash_1", Outcome::User));
    replayed.tracker.stop_answered("bash_1", true);
    replayed.tracker.set_presence("bash_1", Presence::DescendantsOnly);
    replayed.at(5000, exit(Outcome::Agent));
    assert_eq!(replayed.outcome(), None);
    replayed.tracker.set_presence("bash_1", Presence::Nobody);
    replayed.at(5001, Vec::new());
    assert_eq!(replayed.outcome(), Some(Outcome::User));
}

#[test]
fn work_that_ends_just_before_its_stop_keeps_its_own_outcome() {
    let mut replayed = tapped_terminal();
    replayed.tracker.begin_stop("bash_1", Outcome::User);
    replayed.tracker.set_presence("bash_1", Presence::Nobody);
    replayed.at(1, exit(Outcome::Exit(4)));
    replayed.tracker.stop_answered("bash_1", false);
    replayed.at(2, Vec::new());
    assert_eq!(replayed.outcome(), Some(Outcome::Exit(4)));
}

#[test]
fn an_ending_that_nobody_explains_is_lost_but_a_busy_agent_gets_time() {
    let mut replayed = tapped_terminal();
    replayed.tracker.set_busy(true);
    replayed.tracker.set_presence("bash_1", Presence::Nobody);
    replayed.at(0, Vec::new());
    replayed.at(60_000, Vec::new());
    assert_eq!(replayed.outcome(), None);
    replayed.tracker.set_busy(false);
    replayed.at(68_000, Vec::new());
    assert_eq!(replayed.outcome(), Some(Outcome::Lost));
}

#[test]
fn work_that_there_is_no_room_to_track_is_handed_back() {
    let mut replayed = Replay::new(false);
    let terminal = |number| Observation::new(format!("bash_{number}"), Kind::Terminal).into();
    replayed.at(0, (1..=1024).map(terminal).collect());
    assert_eq!(replayed.tracker.take_untracked(), None);
    replayed.at(1, vec![terminal(1025)]);
    assert_eq!(replayed.tracker.take_untracked().unwrap().id, "bash_1025");
}
