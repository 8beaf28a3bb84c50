use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::*;
use crate::process::{MadeUp, StreamKind};

fn pids(family: &Family, processes: impl IntoIterator<Item = MadeUp>) -> Vec<i32> {
    let mut pids: Vec<_> =
        family.members(&MadeUp::table(processes)).iter().map(|member| member.pid).collect();
    pids.sort_unstable();
    pids
}

/// A process whose parent has gone, in a session of its own.
fn detached(pid: i32) -> MadeUp {
    MadeUp::new(pid, 1, pid)
}

#[test]
fn a_descendant_that_was_seen_stays_a_member_after_it_detaches() {
    let family = Family::led_by(MadeUp::process(10));
    let before = [MadeUp::new(10, 2, 10), MadeUp::new(11, 10, 11), MadeUp::new(12, 1, 10), detached(20)];
    assert_eq!(pids(&family, before), [10, 11, 12]);
    assert_eq!(pids(&family.clone(), [detached(11), MadeUp::new(13, 11, 11), detached(20)]), [11, 13]);
    assert_eq!(pids(&family, [MadeUp::new(14, 1, 11), detached(20)]), [14], "a member once led its session");
}

#[test]
fn a_reused_pid_brings_nobody_in() {
    let family = Family::led_by(MadeUp::process(10));
    assert!(pids(&family, [detached(10).started_at(90), MadeUp::new(11, 10, 10).started_at(91)]).is_empty());
}

#[test]
fn an_orphan_belongs_if_a_member_forked_it() {
    let family = Family::led_by(MadeUp::process(10));
    assert_eq!(pids(&family, [detached(10).forked_by(2), MadeUp::new(11, 10, 10).forked_by(10)]), [10, 11]);
    let later = [detached(12).forked_by(11), detached(13).forked_by(12), detached(14).forked_by(2)];
    assert_eq!(pids(&family, later), [12, 13]);
}

#[test]
fn a_process_needs_all_the_marks_and_brings_its_descendants() {
    let marks = vec![Mark::new("THREAD", "a"), Mark::new("CALL", 1)];
    let family = Family::new(Evidence { marks, ..Evidence::default() });
    let call = |pid, thread, call| detached(pid).with("THREAD", thread).with("CALL", call);
    let processes = [call(10, "a", "1"), MadeUp::new(11, 10, 11), call(20, "a", "12"), call(30, "b", "1")];
    assert_eq!(pids(&family, processes), [10, 11]);
}

#[test]
fn a_mark_may_name_the_shell_beneath_a_wrapper() {
    let leader = Some(MadeUp::process(10));
    let family = Family::new(Evidence { leader, pid_mark: Some("SHELL_PID"), ..Evidence::default() });
    let marked = |pid, shell| detached(pid).with("SHELL_PID", shell);
    let processes = [detached(10), MadeUp::new(11, 10, 10), marked(12, "11"), detached(20), marked(21, "20")];
    assert_eq!(pids(&family, processes), [10, 11, 12]);
}

#[test]
fn a_later_process_that_writes_to_the_output_belongs() {
    let [output, other] = [1, 2].map(|inode| Stream { kind: StreamKind::File, device: 1, inode });
    let leader = Some(MadeUp::process(10));
    let family = Family::new(Evidence { leader, output: Some(output), ..Evidence::default() });
    let holder = |pid, descriptor, stream| detached(pid).holding(descriptor, stream);
    let processes =
        [holder(5, 1, output), holder(11, 2, output), holder(12, 0, output), holder(13, 1, other)];
    assert_eq!(pids(&family, processes), [11]);
}

#[test]
fn the_mark_of_another_keeper_outweighs_the_marks_of_the_work() {
    let [keeper, other] = [5, 6].map(MadeUp::process);
    let held =
        |pid, keeper| detached(pid).with("CALL", "1").with(KEEPER_VARIABLE, &Mark::of_keeper(keeper).value);
    let processes = [held(10, keeper), held(11, other)];
    let marks = vec![Mark::new("CALL", 1)];
    let call = Family::new(Evidence { keeper: Keeper::Shared(keeper), marks, ..Evidence::default() });
    assert_eq!(pids(&call, processes.clone()), [10]);
    assert_eq!(pids(&Family::new(Evidence::kept(other, None, Part::Whole)), processes), [11]);
}

#[test]
fn what_a_keeper_holds_is_split_by_the_commands_session() {
    let part = |part| Family::new(Evidence::kept(MadeUp::process(5), Some(MadeUp::process(10)), part));
    let processes = [detached(5), MadeUp::new(11, 5, 10), MadeUp::new(12, 5, 12), detached(20)];
    let parts = [Part::Whole, Part::Session, Part::Detached].map(|name| pids(&part(name), processes.clone()));
    assert_eq!(parts, [vec![11, 12], vec![11], vec![12]]);
}

#[tokio::test]
async fn a_real_tree_that_ignores_sigterm_is_ended_and_its_sibling_is_not() {
    let start = |script| {
        let mut command = Command::new("sh");
        sys::in_new_session(command.args(["-c", script]).stdout(Stdio::piped()), None);
        let mut child = command.spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        (Family::led_by(Process::of(child.id() as i32).unwrap()), child)
    };
    let (stubborn, mut first) = start("trap '' TERM; (sleep 60 &); echo; exec sleep 60");
    let (sibling, mut second) = start("echo; exec sleep 60");
    let members = stubborn.scan().await;
    assert_eq!(members.len(), 2);
    let timeout = Duration::from_secs(60);
    let ended = stubborn.end(Termination::new(Duration::from_millis(50)), timeout).await;
    assert_eq!(ended, Ok(Ended { needed_kill: true }));
    assert!(!members.iter().any(|member| member.is_alive()));
    assert_eq!(sibling.scan().await.len(), 1);
    assert_eq!(sibling.end(Termination::new(timeout), timeout).await, Ok(Ended { needed_kill: false }));
    first.wait().unwrap();
    second.wait().unwrap();
}
