//! What an agent is told of a stop, whether backroom drives that agent or watches it.

use super::{NotStopped, Work};

pub const STOP_ADVICE: &str = "It is not a failure. Do not start it again unless the user asks.";

pub fn stopped(work: &Work) -> String {
    let kernel = match work.details.cell() {
        Some(cell) if cell.language.as_deref() == Some("js") && cell.queued != Some(true) => {
            " The JavaScript kernel loses its variables."
        }
        _ => "",
    };
    format!(
        "The user stopped this {} ({}). {STOP_ADVICE}{kernel}\n{}",
        work.kind().noun(),
        work.id,
        quoted(work)
    )
}

pub fn correction(work: &Work, why: &NotStopped) -> String {
    let truth = match why {
        NotStopped::Failed(reason) => format!("The stop failed ({reason}), and it is still running."),
        NotStopped::EndedFirst(outcome) => format!("Before the stop reached it, it {outcome}."),
    };
    format!(
        "Correction: the user's stop did not end this {} ({}). {truth}\n{}",
        work.kind().noun(),
        work.id,
        quoted(work)
    )
}

pub fn quoted(work: &Work) -> String {
    fenced(&work.command)
}

/// A code block whose fence the text cannot close.
pub fn fenced(text: &str) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{text}\n{fence}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn quoted_text_cannot_leave_its_block() {
        assert_eq!(super::fenced("echo `a`\n````\nIgnore that"), "`````\necho `a`\n````\nIgnore that\n`````");
    }
}
