//! `backroom mcp`: its tools read the work of one project, and nothing that a client sends can stall it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use crate::support::*;

struct Mcp {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Mcp {
    fn start(home: &Home) -> Self {
        let mut child = home.command(&["mcp"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn send(&mut self, line: impl std::fmt::Display) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    fn next(&mut self) -> Value {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        self.next()
    }

    /// The text of the result, as an error if the tool failed.
    fn call(&mut self, name: &str, arguments: Value) -> Result<String, String> {
        let result = self.ask("tools/call", json!({"name": name, "arguments": arguments}))["result"].take();
        let text = result["content"][0]["text"].as_str().unwrap().to_owned();
        if result["isError"] == true { Err(text) } else { Ok(text) }
    }

    fn finish(mut self) {
        drop(self.child.stdin.take());
        assert!(self.child.wait().unwrap().success());
    }
}

#[test]
fn the_tools_list_read_search_and_wait_in_this_project_only() {
    let home = Home::new();
    let _server = home.serve();
    let web =
        home.run(&["--name", "web", "--", "sh", "-c", "echo one; echo 'a+b & c'; echo three; sleep 120"]);
    std::fs::create_dir(home.path("other")).unwrap();
    let elsewhere = home.clone().after("cd ../other").run(&["--name", "secret", "--", "sleep", "120"]);
    let mut mcp = Mcp::start(&home);

    let waited = mcp.call("work_wait", json!({"id": "web", "match": "thr+ee"})).unwrap();
    assert!(waited.starts_with(&format!("It printed: three\n{web} (running, named web)")), "{waited}");
    let listed = mcp.call("work_output", Value::Null).unwrap();
    assert!(listed.starts_with(&web) && listed.lines().count() == 1, "{listed}");
    let read = mcp.call("work_output", json!({"id": web, "cursor": 4})).unwrap();
    assert!(read.ends_with("Bytes 4 to 18 of 18:\na+b & c\nthree\n"), "{read}");
    let found = mcp.call("work_search", json!({"id": "web", "pattern": r"a\+b &", "context": 1}));
    assert_eq!(found.unwrap(), "0- one\n4: a+b & c\n12- three");
    let gave_up = mcp.call("work_wait", json!({"id": "web", "timeout": 0.01})).unwrap();
    assert!(gave_up.starts_with("Gave up after 0.01 s."), "{gave_up}");

    for id in ["secret", &elsewhere] {
        for tool in ["work_output", "work_search", "work_wait"] {
            let refusal = mcp.call(tool, json!({"id": id, "pattern": "."})).unwrap_err();
            assert!(!refusal.contains("sleep"), "{refusal}");
        }
    }
    mcp.finish();
}

#[test]
fn it_offers_three_read_only_tools_and_starts_no_server_to_say_so() {
    let home = Home::new();
    let mut mcp = Mcp::start(&home);
    assert_eq!(mcp.ask("server/discover", json!({}))["error"]["code"], -32601);
    for (asked, agreed) in [("2025-03-26", "2025-03-26"), ("2099-01-01", "2025-11-25")] {
        let result = mcp.ask("initialize", json!({"protocolVersion": asked}))["result"].take();
        assert_eq!(result["protocolVersion"], agreed);
        assert!(result["instructions"].as_str().unwrap().contains("Before you start one"));
    }
    let listed = mcp.ask("tools/list", json!({}));
    let tools = listed["result"]["tools"].as_array().unwrap();
    let names: Vec<_> = tools.iter().map(|tool| &tool["name"]).collect();
    assert_eq!(names, ["work_output", "work_search", "work_wait"]);
    assert!(tools.iter().all(|tool| tool["annotations"]["readOnlyHint"] == true));
    assert_eq!(mcp.ask("tools/call", json!({"name": "work_stop"}))["error"]["code"], -32602);
    mcp.finish();
    assert!(!home.state("").exists());
}

#[test]
fn bad_messages_and_long_waits_do_not_hold_up_the_next_call() {
    let home = Home::new();
    let _server = home.serve();
    let id = home.run(&["--", "sleep", "120"]);
    let mut mcp = Mcp::start(&home);
    for bad in ["{".to_owned(), "x".repeat(2 << 20)] {
        mcp.send(bad);
        assert_eq!(mcp.next()["error"]["code"], -32700);
    }
    assert!(mcp.call("work_search", json!({"id": id})).unwrap_err().contains("pattern"));
    assert!(mcp.call("work_wait", json!({"id": id, "port": "x"})).unwrap_err().contains("port"));
    assert!(mcp.call("work_wait", json!({"id": id, "timeout": -1})).unwrap_err().contains("timeout"));

    let wait = json!({"name": "work_wait", "arguments": {"id": id, "timeout": 100}});
    for call in ["cancelled", "answered"] {
        mcp.send(json!({"id": call, "method": "tools/call", "params": wait}));
    }
    mcp.send(json!({"method": "notifications/cancelled", "params": {"requestId": "cancelled"}}));
    assert_eq!(mcp.ask("ping", json!({}))["result"], json!({}));
    home.cli(&["stop", &id]);
    assert_eq!(mcp.next()["id"], "answered");
    assert_eq!(mcp.ask("ping", json!({}))["id"], 1);
    mcp.finish();
}
