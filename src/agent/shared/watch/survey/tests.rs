//! The rules of the survey, on made-up process tables. Processes start in the order of their pids.

use super::*;
use crate::agent::claude::SHELL_MARK;
use crate::agent::watchers;
use crate::process::{MadeUp, StreamKind};

const HOME: &str = "/home/me";
const OWN_PID: i32 = 900;
const CLAUDE_SHELL: &str = r#"bash -c "source a && eval 'npm run dev' < /dev/null""#;

fn process(pid: i32, parent: i32, session: i32, command: &str) -> MadeUp {
    MadeUp::new(pid, parent, session).running(command).with("HOME", HOME).in_directory("/shop/web")
}

fn agent(pid: i32, command: &str) -> MadeUp {
    process(pid, 1, pid, command).in_directory("/shop")
}

/// One of Apple's own programs, whose environment macOS hides.
fn hidden(pid: i32, parent: i32, session: i32, command: &str) -> MadeUp {
    MadeUp::new(pid, parent, session).running(command).in_directory("/shop/web")
}

fn of_claude(process: MadeUp, agent: i32) -> MadeUp {
    let session = format!("session-{agent}");
    process
        .with("AI_AGENT", "claude-code_2_agent")
        .with("CLAUDE_PID", &agent.to_string())
        .with("CLAUDE_CODE_SESSION_ID", &session)
}

fn of_codex(process: MadeUp, call: &str) -> MadeUp {
    process.with("CODEX_TOOL_CALL_ID", call).with("CODEX_THREAD_ID", "thread")
}

fn of_opencode(process: MadeUp) -> MadeUp {
    process.with("OPENCODE_SESSION_ID", "ses_1")
}

fn writing(process: MadeUp, inode: u64) -> MadeUp {
    process.holding(STDOUT, Stream { kind: StreamKind::Socket, device: 1, inode })
}

fn new_survey() -> Survey {
    Survey::new(watchers(), HOME.to_owned(), OWN_PID)
}

/// A line for each piece of work: its agent, its command, its members, and what else is to be said of it.
fn rows_of(survey: &mut Survey, connected: &[&str], processes: &[MadeUp]) -> Vec<String> {
    let init = MadeUp::new(1, 0, 1).running("init").with("HOME", "/");
    survey.update(&MadeUp::table(processes.iter().cloned().chain([init])), connected);
    let mut tracked = Vec::from_iter(survey.tracked.values());
    tracked.sort_by_key(|tracked| tracked.found.leader);
    let describe = |Tracked { found, condition, members, .. }: &Tracked| {
        let mut pids = Vec::from_iter(members.iter().map(|member| member.pid));
        pids.sort_unstable();
        let flags = [(condition.stop_by_id_only, " by-id"), (condition.agent_gone, " agent-gone")];
        let flags: String = flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| *flag).collect();
        format!("{}: {} {pids:?}{flags}", found.watcher.name(), found.command)
    };
    tracked.into_iter().map(describe).collect()
}

fn update(survey: &mut Survey, processes: &[MadeUp]) -> Vec<String> {
    rows_of(survey, &["claude", "codex", "opencode", "pi", "gemini"], processes)
}

fn rows(processes: &[MadeUp]) -> Vec<String> {
    update(&mut new_survey(), processes)
}

#[test]
fn a_command_has_its_session_and_what_writes_to_its_output_and_is_in_its_agents_project() {
    let mut survey = new_survey();
    let processes = [
        agent(10, "opencode"),
        process(11, 10, 11, "opencode serve --service"),
        writing(of_opencode(process(20, 11, 20, "bash -c 'npm run dev'")), 1),
        of_opencode(process(21, 1, 20, "nohup")),
        writing(of_opencode(process(22, 1, 22, "detached")), 1),
        MadeUp::new(23, 22, 22).running("without an environment"),
        writing(of_opencode(process(30, 11, 30, "sleep 5")), 2),
        writing(of_opencode(process(31, 1, 31, "stray --port 1")), 3),
    ];
    let expected = [
        "opencode: npm run dev [20, 21, 22, 23]",
        "opencode: sleep 5 [30]",
        "opencode: stray --port 1 [31] by-id",
    ];
    assert_eq!(update(&mut survey, &processes), expected);
    let found = &survey.tracked[&MadeUp::process(20)].found;
    assert_eq!([found.project(), &found.cwd], ["/shop", "/shop/web"].map(std::path::Path::new));
}

#[test]
fn two_commands_that_append_to_one_file_or_to_nothing_stay_apart() {
    let null = NULL_DEVICE.unwrap();
    let processes = [
        agent(10, "opencode"),
        writing(of_opencode(process(20, 10, 20, "first")), 1).holding(STDERR, null),
        writing(of_opencode(process(30, 10, 30, "second")), 1),
        of_opencode(process(40, 1, 40, "quiet")).holding(STDOUT, null),
    ];
    assert_eq!(
        rows(&processes),
        ["opencode: first [20]", "opencode: second [30]", "opencode: quiet [40] by-id"]
    );
}

#[test]
fn a_command_with_a_member_that_only_a_mark_ties_to_it_is_stopped_by_its_id_only() {
    let claude = [
        agent(10, "claude"),
        of_claude(process(20, 10, 20, CLAUDE_SHELL), 10),
        of_claude(process(21, 1, 21, "tmux"), 10).with(SHELL_MARK, "20"),
    ];
    assert_eq!(rows(&claude[..2]), ["claude: npm run dev [20]"]);
    assert_eq!(rows(&claude), ["claude: npm run dev [20, 21] by-id"]);
    let codex = [
        agent(10, "codex"),
        process(11, 10, 11, "codex app-server --listen unix://"),
        of_codex(process(20, 11, 20, "codex-linux-sandbox --sandbox-policy x -- bash -lc make"), "call_1"),
        of_codex(process(21, 1, 21, "tmux"), "call_1"),
        of_codex(process(22, 1, 22, "earlier"), "call_0"),
    ];
    assert_eq!(rows(&codex), ["codex: make [20, 21] by-id", "codex: earlier [22] by-id"]);
}

#[test]
fn agents_their_helpers_and_backroom_are_never_work() {
    let processes = [
        agent(10, "claude"),
        process(11, 10, 11, "mcp-server").with("AI_AGENT", "claude-code_2_harness").with("CLAUDE_PID", "10"),
        agent(12, "node /usr/lib/gemini"),
        process(13, 12, 13, "mcp-server").with("GEMINI_CLI", "1"),
        // Claude Code's command has started Codex's daemon, and some of backroom.
        of_claude(process(20, 1, 20, "codex app-server"), 10),
        of_claude(process(21, 20, 21, "mcp-server"), 10),
        of_claude(process(30, 1, 30, "backroom __background"), 10),
        of_claude(process(31, 30, 31, "git status"), 10),
        of_claude(process(32, 10, 32, "/bin/backroom serve"), 10),
        of_claude(process(33, 1, 33, "kept"), 10).with("BACKROOM_SHELL", "sh_1"),
        of_claude(process(OWN_PID, 1, OWN_PID, "renamed"), 10),
        // backroom drives this one.
        agent(40, "claude").with("BACKROOM_SESSION", "ses_1"),
        of_claude(process(41, 40, 41, CLAUDE_SHELL), 40).with("BACKROOM_SESSION", "ses_1"),
    ];
    assert_eq!(rows(&processes), [""; 0]);
}

#[test]
fn only_connected_agents_with_our_home_count() {
    let processes = [
        agent(10, "codex"),
        of_codex(MadeUp::new(20, 10, 20).running("inherits nothing"), "call_1"),
        of_codex(MadeUp::new(30, 1, 30).running("foreign").with("HOME", "/home/you"), "call_2"),
        of_opencode(process(40, 1, 40, "unconnected")),
    ];
    assert_eq!(rows_of(&mut new_survey(), &["codex"], &processes), ["codex: inherits nothing [20]"]);
    assert_eq!(rows_of(&mut new_survey(), &[], &processes), [""; 0]);
}

#[test]
fn what_a_command_leaves_gets_a_row_for_each_tree_and_says_when_the_agent_has_gone() {
    let mut survey = new_survey();
    let (claude, other) = (agent(10, "claude"), agent(11, "claude"));
    let shell = of_claude(process(20, 10, 20, CLAUDE_SHELL), 10);
    let child = |pid, parent, command| of_claude(process(pid, parent, 20, command), 10);
    let running = [claude.clone(), shell, child(21, 20, "api"), child(22, 20, "web"), child(23, 22, "vite")];
    assert_eq!(update(&mut survey, &running), ["claude: npm run dev [20, 21, 22, 23]"]);
    let left = [child(21, 1, "api"), child(22, 1, "web"), child(23, 22, "vite"), other, claude];
    assert_eq!(update(&mut survey, &left), ["claude: api [21] by-id", "claude: web [22, 23] by-id"]);
    assert_eq!(update(&mut survey, &left[1..4]), ["claude: web [22, 23] by-id agent-gone"]);
}

#[test]
fn an_agent_that_gives_no_pid_has_gone_when_none_works_in_its_project() {
    let mut survey = new_survey();
    let elsewhere = agent(11, "codex").in_directory("/blog");
    let processes = [agent(10, "codex"), elsewhere, of_codex(process(20, 1, 20, "left"), "call_1")];
    assert_eq!(update(&mut survey, &processes), ["codex: left [20] by-id"]);
    assert_eq!(update(&mut survey, &processes[1..]), ["codex: left [20] by-id agent-gone"]);
}

#[test]
fn in_a_tmux_that_one_agent_left_the_work_of_another_is_that_others() {
    let inherited = |process| of_codex(process, "call_1");
    let processes = [
        inherited(process(20, 1, 20, "tmux")),
        inherited(process(21, 20, 21, "claude")),
        inherited(process(22, 21, 21, "mcp-server")),
        inherited(of_claude(process(30, 21, 30, CLAUDE_SHELL), 21)),
        inherited(of_claude(process(31, 1, 31, "left"), 21)),
    ];
    let expected = [
        "codex: tmux [20, 21, 22, 30] by-id agent-gone",
        "claude: npm run dev [30]",
        "claude: left [31] by-id",
    ];
    assert_eq!(rows(&processes), expected);
    let inherited = |process| of_claude(process, 10);
    let reversed = [inherited(agent(20, "codex")), inherited(of_codex(process(30, 1, 30, "left"), "call_1"))];
    assert_eq!(rows(&reversed), ["codex: left [30] by-id"]);
}

#[test]
fn the_command_of_an_agent_that_we_do_not_recognise_is_found_by_its_marks() {
    let processes = [agent(10, "renamed"), of_claude(process(20, 10, 20, CLAUDE_SHELL), 10)];
    assert_eq!(rows(&processes), ["claude: npm run dev [20] by-id"]);
}

#[test]
fn on_macos_a_shell_with_a_hidden_environment_is_known_by_its_children_or_its_arguments() {
    let mut survey = new_survey();
    let running = [
        agent(10, "claude"),
        hidden(11, 10, 11, "sh -c mcp-server"),
        hidden(20, 10, 20, CLAUDE_SHELL),
        hidden(21, 20, 20, "tail -f log"),
        hidden(30, 10, 30, "wrapper"),
        of_claude(process(31, 30, 30, "node"), 10),
        hidden(41, 1, 40, "make watch"),
        of_claude(process(42, 41, 40, "node"), 10),
        hidden(50, 1, 50, "unrelated"),
    ];
    let expected =
        ["claude: npm run dev [20, 21]", "claude: wrapper [30, 31]", "claude: make watch [41, 42] by-id"];
    assert_eq!(update(&mut survey, &running), expected);
    let left = [agent(10, "claude"), hidden(21, 1, 20, "tail -f log")];
    assert_eq!(update(&mut survey, &left), ["claude: tail -f log [21] by-id"]);
}

#[test]
fn on_macos_neither_a_hidden_mcp_server_nor_the_persons_own_shell_is_work() {
    let pipe = Stream { kind: StreamKind::Pipe, device: 1, inode: 1 };
    let processes = [
        hidden(2, 1, 2, "Terminal"),
        hidden(3, 2, 3, "login"),
        hidden(4, 3, 3, "-zsh"),
        agent(10, "opencode"),
        hidden(11, 10, 11, "sh -c mcp-server").holding(STDIN, pipe),
        hidden(20, 10, 20, "zsh -c 'tail -f log'"),
        of_opencode(process(30, 4, 3, "typed")),
    ];
    assert_eq!(rows(&processes), ["opencode: tail -f log [20]", "opencode: typed [30] by-id"]);
}

#[test]
fn in_codexs_sandbox_the_command_is_at_the_end_of_the_launchers_script() {
    let script = "A=\"${B-}\"\nif . 'snapshot'; then :; fi\n\nexec '/bin/bash' -c 'echo \"it'\"'\"'s\"\n\nexec '\"'\"'make'\"'\"";
    let launcher =
        format!("codex-linux-sandbox --sandbox-policy x -- bash -c {}", shell_words::quote(script));
    let processes = [agent(10, "codex"), of_codex(process(20, 10, 20, &launcher), "call_1")];
    assert_eq!(rows(&processes), ["codex: echo \"it's\"\n\nexec 'make' [20]"]);
}
