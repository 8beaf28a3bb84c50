//! Runs the built binary in a scratch home, with its own scripted agent, and talks to it over HTTP.

mod processes;

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use processes::*;
use rustix::process::Pid;
pub use rustix::process::Signal;
pub use serde_json::{Value, json};

pub const BINARY: &str = match option_env!("BACKROOM_BIN") {
    Some(other) => other,
    None => env!("CARGO_BIN_EXE_backroom"),
};
pub const PASSWORD: &str = "test-password";
/// `opencode:test-password`
pub const BASIC: &str = "Basic b3BlbmNvZGU6dGVzdC1wYXNzd29yZA==";
const TIMEOUT: Duration = Duration::from_secs(60);

#[track_caller]
pub fn until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn until_true(what: &str, mut probe: impl FnMut() -> bool) {
    until(what, || probe().then_some(()));
}

pub fn kill(pid: i32, signal: Signal) {
    let _ = rustix::process::kill_process(Pid::from_raw(pid).unwrap(), signal);
}

/// A `sleep` that no other process runs, so that it can be found. It ends by itself in two minutes.
pub struct Sleeper(String);

impl Sleeper {
    pub fn new() -> Self {
        Self::of(120)
    }

    /// For a test that runs for longer.
    pub fn lasting() -> Self {
        Self::of(1200)
    }

    fn of(seconds: u32) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Self(format!("sleep {seconds}.{:07}{:05}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn pid(&self) -> Option<i32> {
        pid_running(&self.0)
    }

    pub fn is_alive(&self) -> bool {
        self.pid().is_some()
    }

    #[track_caller]
    pub fn started(&self) -> i32 {
        until(&self.0, || self.pid())
    }
}

impl std::fmt::Display for Sleeper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// A command line that listens on `port`, which may be a variable.
pub fn listener(port: impl std::fmt::Display) -> String {
    format!("'{BINARY}' serve --no-agent --state-dir \"$HOME/$BACKROOM_SHELL\" --port {port}")
}

/// A home directory, and the environment of all that runs in it.
#[derive(Clone)]
pub struct Home {
    folder: Arc<tempfile::TempDir>,
    variables: Vec<(String, String)>,
    /// A shell line to run in the process that then becomes the binary.
    prelude: Option<String>,
    program: PathBuf,
}

/// What a subcommand did.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Home {
    pub fn new() -> Self {
        let home = Self {
            folder: Arc::new(tempfile::tempdir().unwrap()),
            variables: Vec::new(),
            prelude: None,
            program: BINARY.into(),
        };
        fs::create_dir(home.path("project")).unwrap();
        home.with("OPENCODE_PASSWORD", PASSWORD)
            .with("BACKROOM_AGENT", &format!("'{BINARY}' __scripted-agent"))
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn after(self, prelude: &str) -> Self {
        Self { prelude: Some(prelude.to_owned()), ..self }
    }

    /// Puts the binary at a path in the home, and runs it from there.
    pub fn installed_at(self, inside: &str) -> Self {
        // A file that this process had open for writing could not be run while another test forks.
        let program = self.path(inside);
        fs::create_dir_all(program.parent().unwrap()).unwrap();
        assert!(Command::new("cp").arg(BINARY).arg(&program).status().unwrap().success());
        Self { program, ..self }
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(inside)
    }

    pub fn state(&self, inside: &str) -> PathBuf {
        self.path(".local/share/backroom").join(inside)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command =
            Command::new(if self.prelude.is_some() { "sh".as_ref() } else { self.program.as_path() });
        if let Some(prelude) = &self.prelude {
            command.args(["-c", &format!("{prelude}\nexec \"$@\""), "-"]).arg(&self.program);
        }
        command.args(arguments).current_dir(self.path("project")).stdin(Stdio::null()).env_clear();
        command
            .env("HOME", self.path(""))
            .env("PATH", "/usr/bin:/bin")
            .env("SHELL", "/bin/bash")
            .envs(self.variables.clone());
        command
    }

    pub fn cli(&self, arguments: &[&str]) -> Ran {
        self.cli_in("project", arguments)
    }

    pub fn cli_in(&self, folder: &str, arguments: &[&str]) -> Ran {
        let output = self.command(arguments).current_dir(self.path(folder)).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), stdout, stderr }
    }

    /// A subcommand that must succeed. Gives its output.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        let ran = self.cli(arguments);
        assert_eq!(ran.code, 0, "{ran:?}");
        ran.stdout
    }

    /// Writes a file, and makes its folder.
    pub fn put(&self, inside: &str, content: &str) {
        fs::create_dir_all(self.path(inside).parent().unwrap()).unwrap();
        fs::write(self.path(inside), content).unwrap();
    }

    /// Runs a script in the project, where git can commit. It must succeed, and its output is returned.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(self.path("project")).env("HOME", self.path(""));
        for name in ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"] {
            command.env(name, "test");
        }
        let output = command.output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Calls `backroom run`, which must succeed, and gives the id.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        self.ok(&[&["run"], arguments].concat()).trim().to_owned()
    }

    /// The records of the servers in `run/`.
    pub fn run_records(&self) -> Vec<Value> {
        let files = fs::read_dir(self.state("run")).unwrap().map(|file| file.unwrap().path());
        let records = files.filter(|path| path.extension().is_some_and(|extension| extension == "json"));
        records.filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok()).collect()
    }

    /// The work as `ps` lists it.
    #[track_caller]
    pub fn item(&self, id: &str) -> Value {
        let items: Vec<Value> = serde_json::from_str(&self.cli(&["ps", "--all", "--json"]).stdout).unwrap();
        items.into_iter().find(|item| item["id"] == id).unwrap()
    }

    /// Starts a server whose default location is `project`, and subscribes to its frames.
    pub fn serve(&self) -> Server {
        let mut child = self.command(&["serve", "--port", "0"]).stdout(Stdio::piped()).spawn().unwrap();
        let mut ready = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut ready).unwrap();
        let url = ready.trim().strip_prefix("server listening on ").expect("the ready line").to_owned();
        let http = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_idle_connections(0)
            .build()
            .new_agent();
        let stream = http.get(format!("{url}/api/event")).header("authorization", BASIC).call().unwrap();
        let server = Server { home: self.clone(), child, url, http, frames: Arc::default() };
        let frames = server.frames.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(stream.into_body().into_reader()).lines().map_while(Result::ok) {
                frames
                    .lock()
                    .unwrap()
                    .extend(line.strip_prefix("data: ").map(|json| serde_json::from_str(json).unwrap()));
            }
        });
        server
    }
}

pub struct Server {
    pub home: Home,
    pub url: String,
    child: Child,
    http: ureq::Agent,
    frames: Arc<Mutex<Vec<Value>>>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub json: Value,
}

impl Answer {
    #[track_caller]
    pub fn assert_refused(&self, status: u16, words: &str) {
        assert!(self.status == status && self.json["message"].as_str().unwrap().contains(words), "{self:?}");
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}

impl Server {
    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn end_by(mut self, signal: Signal) -> Home {
        kill(self.pid(), signal);
        self.child.wait().unwrap();
        self.home.clone()
    }

    pub fn run_record(&self) -> Value {
        serde_json::from_slice(&fs::read(self.home.state(&format!("run/{}.json", self.pid()))).unwrap())
            .unwrap()
    }

    /// `route` is a method and a path. `headers` replace the usual ones.
    pub fn raw(&self, route: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let (method, path) = route.split_once(' ').unwrap();
        let mut request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let usual = [("authorization", BASIC), ("content-type", "application/json")];
        for (name, value) in
            usual.iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name)).chain(headers)
        {
            request = request.header(*name, *value);
        }
        let response = match body {
            "" => self.http.run(request.body(()).unwrap()),
            body => self.http.run(request.body(body).unwrap()),
        };
        let (parts, body) = response.unwrap().into_parts();
        let mut bytes = Vec::new();
        body.into_reader().read_to_end(&mut bytes).unwrap();
        Answer { status: parts.status.as_u16(), json: serde_json::from_slice(&bytes).unwrap_or_default() }
    }

    pub fn ask(&self, route: &str, body: Value) -> Answer {
        self.raw(route, &[], &if body.is_null() { String::new() } else { body.to_string() })
    }

    /// A request that must succeed. Gives its `data`, or its bare body.
    #[track_caller]
    pub fn ok(&self, route: &str, body: Value) -> Value {
        let answer = self.ask(route, body);
        assert!(answer.status < 300, "{route}: {answer:?}");
        answer.json.get("data").unwrap_or(&answer.json).clone()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null)
    }

    /// The frames, also after the server has gone.
    pub fn frames_handle(&self) -> Arc<Mutex<Vec<Value>>> {
        self.frames.clone()
    }

    pub fn frames(&self) -> Vec<Value> {
        self.frames.lock().unwrap().clone()
    }

    /// The data of the frames of this type so far.
    pub fn seen(&self, name: &str) -> Vec<Value> {
        self.frames()
            .into_iter()
            .filter(|frame| frame["type"] == name)
            .map(|frame| frame["data"].clone())
            .collect()
    }

    #[track_caller]
    pub fn frame(&self, name: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        until(name, || self.seen(name).into_iter().find(&wanted))
    }

    /// The id of the shell whose command has these words.
    #[track_caller]
    pub fn created(&self, words: &impl ToString) -> String {
        text(
            &self.frame("shell.created", |data| text(&data["info"]["command"]).contains(&words.to_string()))
                ["info"]["id"],
        )
    }

    /// Waits for its `shell.exited`, and gives its `Shell.Info`.
    #[track_caller]
    pub fn ended(&self, id: &str) -> Value {
        self.frame("shell.exited", |data| data["id"] == id);
        self.info(id)
    }

    #[track_caller]
    pub fn info(&self, id: &str) -> Value {
        self.get(&format!("/api/shell/{id}"))
    }

    #[track_caller]
    pub fn cause(&self, id: &str) -> String {
        until("an ending", || self.info(id)["metadata"]["backroom"]["cause"].as_str().map(str::to_owned))
    }

    #[track_caller]
    pub fn shell(&self, command: &str) -> String {
        text(&self.ok("POST /api/shell", json!({"command": command}))["id"])
    }

    pub fn stop(&self, id: &str) -> Answer {
        self.ask(&format!("DELETE /api/shell/{id}"), Value::Null)
    }

    pub fn stop_note(&self, session: &str, ids: &[&str]) -> Answer {
        let metadata = json!({"openchamberShellCancellation": {"shellIDs": ids}});
        self.ask(
            &format!("POST /api/session/{session}/synthetic"),
            json!({"text": "Stopped.", "resume": false, "metadata": metadata}),
        )
    }

    /// The first MiB.
    #[track_caller]
    pub fn output(&self, id: &str) -> String {
        text(&self.get(&format!("/api/shell/{id}/output?limit=1048576"))["output"])
    }

    #[track_caller]
    pub fn shows(&self, id: &str, words: &str) {
        until_true(words, || self.output(id).contains(words));
    }

    #[track_caller]
    pub fn session(&self) -> String {
        text(&self.ok("POST /api/session", json!({"title": "Test"}))["id"])
    }

    #[track_caller]
    pub fn prompt(&self, session: &str, prompt: &str) {
        self.ok(&format!("POST /api/session/{session}/prompt"), json!({"text": prompt}));
    }

    /// Prompts, and waits until the session is idle.
    #[track_caller]
    pub fn turn(&self, session: &str, prompt: &str) {
        self.prompt(session, prompt);
        self.ok(&format!("POST /api/experimental/session/{session}/wait"), json!({}));
    }

    /// Oldest first.
    #[track_caller]
    pub fn messages(&self, session: &str) -> Vec<Value> {
        self.get(&format!("/api/session/{session}/message?order=asc&limit=1000")).as_array().unwrap().clone()
    }

    /// What the scripted agent has heard, in order, as a kind and a text.
    pub fn heard(&self, session: &str) -> Vec<(String, String)> {
        let context = fs::read_to_string(self.home.state(&format!("scripted/{session}/context.txt")))
            .unwrap_or_default();
        context.split('\n').filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            kill(self.pid(), Signal::TERM);
            let _ = self.child.wait();
        }
    }
}
