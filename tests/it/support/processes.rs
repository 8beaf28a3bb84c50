//! Finds the processes that a test has started. On Linux it reads `/proc`, which is quick. On macOS it runs `ps`, and
//! so it does with the feature `macos-limits`, so that CI tries that way too.

pub use system::*;

#[cfg(all(target_os = "linux", not(feature = "macos-limits")))]
mod system {
    use std::fs;

    /// Shell words that run the rest of a command in a new process session.
    pub const SETSID: &str = "setsid";
    /// A command that prints the shell's niceness.
    pub const PRINT_NICENESS: &str = "nice";

    pub fn pids() -> Vec<i32> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn pid_running(command: &str) -> Option<i32> {
        pids().into_iter().find(|&pid| command_line(pid) == command)
    }

    /// It is empty once the process has ended.
    pub fn command_line(pid: i32) -> String {
        let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&words).trim_end_matches('\0').replace('\0', " ")
    }

    pub fn try_parent_of(pid: i32) -> Option<i32> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
    }
}

#[cfg(any(target_os = "macos", feature = "macos-limits"))]
mod system {
    use std::process::Command;

    pub const SETSID: &str = "perl -MPOSIX -e 'setsid; exec @ARGV'";
    pub const PRINT_NICENESS: &str = "ps -o nice= -p $$";

    /// For each process that `selection` names, the number in one column, and the rest of the line.
    fn ps(column: &str, selection: &[&str]) -> Vec<(i32, String)> {
        let columns = ["stat=", column, "args="].map(|column| ["-o", column]);
        let output = Command::new("ps").arg("-ww").args(columns.concat()).args(selection).output().unwrap();
        let parse = |line: &str| {
            let mut words = line.split_whitespace();
            words.next().filter(|state| !state.starts_with('Z'))?;
            Some((words.next()?.parse().ok()?, Vec::from_iter(words).join(" ")))
        };
        String::from_utf8_lossy(&output.stdout).lines().filter_map(parse).collect()
    }

    pub fn pids() -> Vec<i32> {
        ps("pid=", &["-A"]).into_iter().map(|(pid, _)| pid).collect()
    }

    pub fn pid_running(command: &str) -> Option<i32> {
        ps("pid=", &["-A"]).into_iter().find(|(_, line)| line == command).map(|(pid, _)| pid)
    }

    pub fn command_line(pid: i32) -> String {
        ps("pid=", &["-p", &pid.to_string()]).pop().unwrap_or_default().1
    }

    pub fn try_parent_of(pid: i32) -> Option<i32> {
        Some(ps("ppid=", &["-p", &pid.to_string()]).pop()?.0)
    }
}

#[track_caller]
pub fn parent_of(pid: i32) -> i32 {
    try_parent_of(pid).unwrap()
}
