//! A command's keeper, driven through its protocol as a server drives it.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use crate::support::*;

const ID: &str = "sh_2ac9d06f3001ETVxtShVD8srUO";

struct Keeper {
    folder: tempfile::TempDir,
    process: Child,
    connection: Option<BufReader<UnixStream>>,
}

impl Keeper {
    /// The launch line is waiting for the keeper when it starts.
    fn launch(script: &str, options: Value, server_lives: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let launch = json!({
            "id": ID, "program": "/bin/sh", "arguments": ["-c", script], "cwd": folder.path(),
            "environment": [["PATH", "/usr/bin:/bin"]], "takes_input": true, "home": folder.path().join("home"),
            "logs": folder.path().join("logs"), "log_bytes": 1 << 20, "orphan_seconds": 0, "options": options,
        });
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        writeln!(ours, "{launch}").unwrap();
        if !server_lives {
            ours.shutdown(std::net::Shutdown::Both).unwrap();
        }
        let process = Command::new(BINARY).args(["__keeper", "command"]).stdin(OwnedFd::from(theirs)).spawn();
        Self { folder, process: process.unwrap(), connection: Some(BufReader::new(ours)) }
    }

    fn start(script: &str, options: Value) -> Self {
        Self::launch(script, options, true)
    }

    fn send(&mut self, request: Value) {
        writeln!(self.connection.as_mut().unwrap().get_mut(), "{request}").unwrap();
    }

    fn report(&mut self) -> Value {
        let mut line = String::new();
        self.connection.as_mut().unwrap().read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    /// Waits until this row has ended.
    fn ended(&mut self, row: usize) -> Value {
        loop {
            let row = &self.report()["status"]["rows"][row];
            if !row["ending"].is_null() {
                return row.clone();
            }
        }
    }

    fn reconnect(&mut self) {
        self.connection =
            Some(BufReader::new(UnixStream::connect(self.folder.path().join("home/socket")).unwrap()));
    }

    fn touch(&self, name: &str) {
        std::fs::write(self.folder.path().join(name), "").unwrap();
    }

    fn wait_for_file(&self, name: &str) {
        until_true(name, || self.folder.path().join(name).exists());
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if self.process.try_wait().unwrap().is_none() {
            kill(self.process.id() as i32, Signal::TERM);
            self.process.wait().unwrap();
        }
    }
}

/// A line of shell that waits until the test creates this file.
fn after(file: &str) -> String {
    format!("until [ -e {file} ]; do sleep 0.05; done")
}

#[test]
#[cfg_attr(any(target_os = "macos", feature = "macos-limits"), ignore = "it needs a subreaper")]
fn a_leftover_ends_with_its_own_exit_code_and_not_with_that_of_the_last_process() {
    let script =
        format!("( ({}; exit 9) & {}; echo >first-ends; exit 4 ) &", after("second"), after("first"));
    let mut keeper = Keeper::start(&script, json!({}));
    assert_eq!(keeper.ended(0)["ending"]["outcome"], json!({"exit": 0}));
    keeper.touch("first");
    keeper.wait_for_file("first-ends");
    keeper.touch("second");
    assert_eq!(keeper.ended(1)["ending"]["outcome"], json!({"exit": 4}));
}

#[test]
fn a_leftover_whose_parent_took_its_exit_code_is_lost() {
    let nap = Sleeper::new();
    let parent = format!("exec {SETSID} sh -c 'echo >detached; {nap}; :'");
    let script = format!("( ({}; exit 5) & {parent} ) & {}", after("end"), after("detached"));
    let mut keeper = Keeper::start(&script, json!({}));
    keeper.ended(0);
    keeper.touch("end");
    assert_eq!(keeper.ended(1)["ending"]["outcome"], "lost");
    nap.started();
}

#[test]
fn a_signal_to_the_keeper_is_recorded_as_that_signal() {
    let nap = Sleeper::new();
    let mut keeper = Keeper::start(&nap.to_string(), json!({}));
    nap.started();
    kill(keeper.process.id() as i32, Signal::HUP);
    assert_eq!(keeper.ended(0)["ending"]["outcome"], json!({"signal": "SIGHUP"}));
    assert!(!nap.is_alive());
}

#[test]
fn a_keeper_whose_server_died_during_the_launch_runs_nothing() {
    let mut keeper = Keeper::launch("echo >ran", json!({"keep": true}), false);
    assert!(keeper.process.wait().unwrap().success());
    assert_eq!(std::fs::read_dir(keeper.folder.path()).unwrap().count(), 0);
}

#[test]
fn kept_work_outlives_its_server_and_a_stop_for_a_shutdown() {
    let mut keeper = Keeper::start("read line; exit 7", json!({"keep": true}));
    keeper.report();
    keeper.send(json!({"stop": {"id": ID, "outcome": "shutdown"}}));
    keeper.send(json!({"input": {"text": "", "close": false}}));
    assert_eq!(keeper.report(), json!({"input": {"Ok": null}}));
    keeper.connection = None;
    keeper.reconnect();
    assert_eq!(keeper.report()["status"]["options"]["keep"], true);
    keeper.send(json!({"input": {"text": "\n", "close": false}}));
    assert_eq!(keeper.ended(0)["ending"]["outcome"], json!({"exit": 7}));
}

#[test]
fn the_grace_period_decides_whether_sigkill_is_needed() {
    let slow_to_end = "trap 'sleep 4; exit' TERM; echo >ready; while :; do sleep 0.1; done";
    let stops = [
        (json!({"stop": {"id": ID, "outcome": "user"}}), false),
        (json!({"stopwithgrace": {"id": ID, "outcome": "user", "grace_millis": 0}}), true),
    ];
    for (stop, needed_kill) in stops {
        let mut keeper = Keeper::start(slow_to_end, json!({"grace_millis": u64::MAX}));
        keeper.wait_for_file("ready");
        keeper.send(stop);
        let row = keeper.ended(0);
        assert_eq!((&row["ending"]["outcome"], &row["needed_kill"]), (&json!("user"), &json!(needed_kill)));
    }
}
