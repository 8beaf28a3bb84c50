//! The tree of subagents at its limit, and when their agent dies.

use super::subagent_tree::MAX_SUBAGENTS;
use super::tests::World;
use crate::agent::{AgentEvent, Subagent, SubagentState};

fn report(world: &mut World, id: &str, parent: Option<&str>, state: SubagentState) {
    world.event(AgentEvent::Subagent(Subagent {
        id: id.to_owned(),
        parent: parent.map(str::to_owned),
        call: None,
        title: id.to_owned(),
        kind: "explore".to_owned(),
        state,
        result: None,
        cost: None,
        activity: None,
        waits_for: Vec::new(),
        transcript: None,
    }));
}

fn state_of(world: &World, id: &str) -> Option<SubagentState> {
    world.conversation.subagents().iter().find(|known| known.id == id).map(|known| known.state)
}

#[test]
fn the_oldest_ended_subagent_makes_room_and_the_person_is_told_when_none_has_ended() {
    let mut world = World::in_turn();
    report(&mut world, "parent", None, SubagentState::Completed);
    report(&mut world, "ended", None, SubagentState::Completed);
    for number in 0..MAX_SUBAGENTS - 1 {
        report(&mut world, &number.to_string(), Some("parent"), SubagentState::Running);
    }
    assert_eq!(
        [state_of(&world, "parent"), state_of(&world, "ended")],
        [Some(SubagentState::Completed), None]
    );
    for id in ["one too many", "two too many"] {
        report(&mut world, id, None, SubagentState::Running);
    }
    assert_eq!(world.conversation.subagents().iter().len(), MAX_SUBAGENTS);
    assert_eq!(world.notices(), ["parent", "ended", "Not shown: one too many"]);
}

#[test]
fn a_subagent_ends_once_unless_its_ending_was_not_seen() {
    let mut world = World::in_turn();
    for id in ["seen", "lost"] {
        report(&mut world, id, None, SubagentState::Running);
    }
    report(&mut world, "paused", None, SubagentState::Paused);
    report(&mut world, "seen", None, SubagentState::Completed);
    world.exit();
    let states = ["seen", "lost", "paused"].map(|id| state_of(&world, id).unwrap());
    assert_eq!(states, [SubagentState::Completed, SubagentState::Failed, SubagentState::Paused]);
    assert_eq!(world.notices(), ["seen", "lost"]);

    world.resume();
    for id in ["seen", "lost", "lost"] {
        report(&mut world, id, None, SubagentState::Completed);
    }
    assert_eq!(world.notices(), ["seen", "lost", "lost"]);
}
