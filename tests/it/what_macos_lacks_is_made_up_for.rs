//! What Linux does with means that macOS lacks. With the feature `macos-limits`, these tests run the code for macOS.

use std::fs;

use crate::support::*;

#[test]
fn a_server_starts_commands_after_an_upgrade_has_replaced_its_program() {
    let home = Home::new();
    let home = home.clone().with("TMPDIR", home.path("").to_str().unwrap());
    let server = home.clone().after(r#"cp "$1" ../installed; shift; set -- ../installed "$@""#).serve();
    fs::write(home.path("newer"), "not the same program").unwrap();
    fs::rename(home.path("newer"), home.path("installed")).unwrap();
    for _ in 0..2 {
        let id = server.shell("echo ran");
        assert_eq!((server.ended(&id)["exit"].as_i64(), server.output(&id)), (Some(0), "ran\n".into()));
    }
}

#[test]
fn the_state_directory_may_be_too_long_for_a_sockets_address() {
    let home = Home::new();
    let state = home.path(&"long".repeat(30));
    let server = home.with("BACKROOM_STATE_DIR", state.to_str().unwrap()).serve();
    let id = server.home.run(&["--tty", "read word; echo \"got $word\""]);
    let server = server.end_by(Signal::KILL).serve();
    assert_eq!(server.home.cli(&["send", &id, "it"]).code, 0);
    server.shows(&id, "got it");
    assert_eq!(server.ended(&id)["exit"], 0);
}

#[test]
fn what_a_command_leaves_on_its_terminal_can_still_print() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let late = format!("until [ -e go ]; do sleep 0.02; done; echo late; exec {nap}");
    let id = server.home.run(&["--tty", "--", "sh", "-c", &format!("trap '' HUP; ({late}) & exit 3")]);
    assert_eq!(server.ended(&id)["exit"], 3);
    let leftover = text(&server.get("/api/shell")[0]["id"]);
    fs::write(server.home.path("project/go"), "").unwrap();
    server.shows(&leftover, "late");
    nap.started();
    assert_eq!((server.stop(&leftover).status, nap.is_alive()), (204, false));
}

#[test]
fn an_orphan_with_no_environment_and_no_output_is_stopped_if_its_fork_was_seen() {
    let (server, orphan, nap) = (Home::new().serve(), Sleeper::new(), Sleeper::new());
    let launcher = format!("{SETSID} env -i {orphan} >/dev/null 2>&1 & sleep 1");
    let id = server.shell(&format!("({launcher}); {nap}"));
    orphan.started();
    nap.started();
    assert_eq!((server.stop(&id).status, orphan.is_alive()), (204, false));
}
