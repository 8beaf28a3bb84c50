//! The table of `ps`. A command's text is data: no control character of it reaches the terminal.

use std::io::Write;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::board::Item;
use crate::opencode::ShellStatus;
use crate::util::Millis;

const HEADINGS: [&str; 9] = ["ID", "KIND", "STATE", "TIME", "QUIET", "CPU", "MEM", "PORTS", "COMMAND"];
const STATE_COLUMN: usize = 2;
/// The random end of an id, which serves as the id.
const SHORT_ID_CHARS: usize = 6;
const MIN_COMMAND_COLUMNS: usize = 20;

#[derive(Clone, Copy)]
pub struct Terminal {
    columns: usize,
    colour: bool,
}

impl Terminal {
    pub fn detect() -> Self {
        let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { columns: crate::process::terminal_columns().unwrap_or(usize::MAX), colour: !plain && !dumb }
    }
}

pub fn render(items: &[Item], now: Millis, terminal: Option<Terminal>) -> String {
    let rows: Vec<_> =
        [HEADINGS.map(str::to_owned)].into_iter().chain(items.iter().map(|item| cells(item, now))).collect();
    let widths: [usize; 8] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let taken: usize = widths.iter().map(|width| width + 2).sum();
    let room = terminal
        .map_or(usize::MAX, |terminal| terminal.columns.saturating_sub(taken).max(MIN_COMMAND_COLUMNS));
    let mut table = String::new();
    for (row, item) in rows.iter().zip([None].into_iter().chain(items.iter().map(Some))) {
        for (column, (cell, width)) in row.iter().zip(widths).enumerate() {
            table += &match item
                .filter(|_| column == STATE_COLUMN && terminal.is_some_and(|terminal| terminal.colour))
            {
                Some(item) => format!("\x1b[{}m{cell:width$}\x1b[0m  ", colour(item)),
                None => format!("{cell:width$}  "),
            };
        }
        table += &shorten(&row[widths.len()], room);
        table.push('\n');
    }
    table
}

/// How it is doing, in a word or two.
pub fn state(item: &Item) -> String {
    match (item.cause.as_deref(), item.exit, &item.signal) {
        (None, ..) if item.usage.waiting_for_input == Some(true) => "needs input".to_owned(),
        (None, ..) if item.details.queued == Some(true) => "queued".to_owned(),
        (None, ..) => "running".to_owned(),
        (_, Some(code), _) => format!("exit {code}"),
        (_, _, Some(signal)) => printable(signal),
        (Some("user"), ..) => "stopped".to_owned(),
        (Some("agent"), ..) => "stopped by agent".to_owned(),
        (Some("agent-exit"), ..) => "agent ended".to_owned(),
        (Some(cause), ..) => cause.to_owned(),
    }
}

/// Text with its control characters written out.
pub fn printable(text: &str) -> String {
    text.chars()
        .flat_map(
            |character| {
                if character.is_control() { character.escape_default().collect() } else { vec![character] }
            },
        )
        .collect()
}

/// JSON leaves DEL and the C1 controls as they are, and a terminal would obey them.
pub fn escape_json(json: &str) -> String {
    let escape = |character: char| {
        if character.is_control() { format!("\\u{:04x}", character as u32) } else { character.into() }
    };
    json.chars().map(escape).collect()
}

fn cells(item: &Item, now: Millis) -> [String; 9] {
    let or_dash =
        |cell: Option<String>| cell.filter(|cell| !cell.is_empty()).unwrap_or_else(|| "-".to_owned());
    let quiet_since = item.last_output_at.filter(|_| item.ended_at.is_none());
    let ports =
        item.usage.ports.as_ref().map(|ports| ports.iter().map(u16::to_string).collect::<Vec<_>>().join(","));
    [
        crate::util::tail(&item.id, SHORT_ID_CHARS).to_owned(),
        item.kind.name().to_owned(),
        state(item),
        duration(item.ended_at.unwrap_or(now).saturating_sub(item.started_at)),
        or_dash(quiet_since.map(|since| duration(now - since))),
        or_dash(item.usage.cpu_percent.map(|percent| format!("{percent:.0}%"))),
        or_dash(item.usage.memory_bytes.map(size)),
        or_dash(ports),
        printable(&(item.command.clone() + &products(item))),
    ]
}

/// What reported work has installed and made.
fn products(item: &Item) -> String {
    let packages = item.details.packages.iter().flatten().map(String::as_str).collect::<Vec<_>>();
    let artifacts = item.details.artifacts.iter().flatten().map(|artifact| &*artifact.path).collect();
    let lists =
        [("packages", packages), ("artifacts", artifacts)].into_iter().filter(|(_, list)| !list.is_empty());
    lists.map(|(name, list)| format!("  [{name}: {}]", list.join(", "))).collect()
}

fn colour(item: &Item) -> u8 {
    match item.status {
        ShellStatus::Running if item.usage.waiting_for_input == Some(true) => 33,
        ShellStatus::Running => 32,
        ShellStatus::Killed => 2,
        ShellStatus::Exited if item.exit == Some(0) => 2,
        ShellStatus::Exited | ShellStatus::Timeout => 31,
    }
}

fn duration(millis: Millis) -> String {
    match millis.max(0) / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

fn size(bytes: u64) -> String {
    match bytes as f64 / f64::from(1 << 20) {
        mebibytes @ ..1000.0 => format!("{}M", mebibytes.ceil()),
        mebibytes => format!("{:.1}G", mebibytes / 1024.0),
    }
}

fn shorten(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.to_owned();
    }
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used < columns
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// Prints an error to standard error. Control characters in it cannot reach the terminal.
pub fn complain(error: &anyhow::Error) {
    let lines: Vec<_> = format!("{error:#}").lines().map(printable).collect();
    let _ = writeln!(std::io::stderr(), "backroom: {}", lines.join("\n"));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items() -> Vec<Item> {
        let common = r#""kind":"command","directory":"/","stoppable":true,"startedAt":0"#;
        let json = format!(
            r#"[{{"id":"sh_0aBcDeF",{common},"status":"running","command":"npm run dev","lastOutputAt":3655000,
                  "cpuPercent":2.4,"memoryBytes":91226112,"ports":[5173]}},
                {{"id":"sh_0gHiJkL",{common},"status":"exited","command":"echo \u001b[2J\nls 日本語日本語日本語",
                  "endedAt":61000,"exit":2,"cause":"exit"}}]"#
        );
        crate::json::decode(json.as_bytes()).unwrap()
    }

    #[test]
    fn a_piped_table_is_plain_and_whole() {
        let expected = "\
ID      KIND     STATE    TIME   QUIET  CPU  MEM  PORTS  COMMAND
aBcDeF  command  running  1h01m  5s     2%   87M  5173   npm run dev
gHiJkL  command  exit 2   1m01s  -      -    -    -      echo \\u{1b}[2J\\nls 日本語日本語日本語
";
        assert_eq!(render(&items(), 3_660_000, None), expected);
    }

    #[test]
    fn no_row_wraps_on_a_terminal() {
        let table = render(&items(), 3_660_000, Some(Terminal { columns: 82, colour: false }));
        assert!(table.ends_with("ls 日本…\n") && table.lines().all(|line| line.width() <= 82), "{table}");
    }
}
