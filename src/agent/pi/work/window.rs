//! Rebuilds a stream from overlapping windows on its end. It is a guess, and says when it may be wrong.

/// A shorter overlap is taken for chance, unless it is all of one window.
const MIN_OVERLAP: usize = 16;
const ANCHOR_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    Gap,
    /// The windows fit together in more than one way.
    Repeats,
}

impl Doubt {
    pub fn remark(self) -> &'static str {
        match self {
            Self::Gap => "output may be missing here; the agent gives only its latest part",
            Self::Repeats => {
                "repeated lines may be missing from here on; the agent gives only the latest output"
            }
        }
    }
}

#[derive(Default)]
pub struct Stitcher {
    last: String,
    repeating: bool,
}

impl Stitcher {
    /// What is new in `window`, and any doubt that the log must mention before it. `cut`: the window is not all there is.
    pub fn advance<'a>(&mut self, window: &'a str, cut: bool) -> (Option<Doubt>, &'a str) {
        // A window that starts inside a character starts with replacements.
        let window = if cut { window.trim_start_matches('\u{fffd}') } else { window };
        if self.last.ends_with(window) && (!cut || window.len() < self.last.len()) {
            return (None, "");
        }
        let (doubt, known) = match self.overlap(window, cut) {
            Some(known) if cut && is_periodic(&window[..known]) => (Some(Doubt::Repeats), known),
            Some(known) => (None, known),
            None => (Some(Doubt::Gap), 0),
        };
        let already_said = self.repeating && doubt == Some(Doubt::Repeats);
        self.repeating = doubt == Some(Doubt::Repeats);
        window.clone_into(&mut self.last);
        (if already_said { None } else { doubt }, &window[known..])
    }

    /// How much of the window's start we have had.
    fn overlap(&self, window: &str, cut: bool) -> Option<usize> {
        if self.last.is_empty() {
            return (!cut).then_some(0);
        }
        let slid = |last: &str| {
            let length = border(window.as_bytes(), last.as_bytes());
            (length > 0 && length >= MIN_OVERLAP.min(last.len())).then_some(length)
        };
        // A cell's final output can reach further back than its live tail did.
        let anchor = crate::util::tail(&self.last, ANCHOR_BYTES);
        let widened =
            || if anchor.len() < MIN_OVERLAP { None } else { Some(window.rfind(anchor)? + anchor.len()) };
        // A screen's last row may have been redrawn.
        let redrawn = || match self.last.trim_end().rfind('\n') {
            Some(newline) => slid(&self.last[..=newline]),
            None => (!cut).then_some(0),
        };
        slid(&self.last).or_else(widened).or_else(redrawn)
    }
}

/// The length of the longest prefix of `head` that is a suffix of `tail`, by Knuth, Morris and Pratt.
fn border(head: &[u8], tail: &[u8]) -> usize {
    let mut fallback = vec![0; head.len()];
    let step = |mut matched: usize, byte: u8, fallback: &[usize]| {
        while matched > 0 && head.get(matched) != Some(&byte) {
            matched = fallback[matched - 1];
        }
        matched + usize::from(head.get(matched) == Some(&byte))
    };
    for at in 1..head.len() {
        fallback[at] = step(fallback[at - 1], head[at], &fallback);
    }
    tail.iter().fold(0, |matched, &byte| step(matched, byte, &fallback))
}

fn is_periodic(text: &str) -> bool {
    text.len() > 1 && border(text.as_bytes(), &text.as_bytes()[1..]) * 2 >= text.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn stitch(windows: &[(&str, bool)]) -> String {
        let mut stitcher = Stitcher::default();
        let piece = |&(window, cut): &(&str, bool)| match stitcher.advance(window, cut) {
            (Some(doubt), text) => format!("<{doubt:?}>{text}"),
            (None, text) => text.to_owned(),
        };
        windows.iter().map(piece).collect()
    }

    #[test]
    fn repeated_lines_are_kept() {
        assert_eq!(stitch(&[("a\n", false), ("a\n", false), ("a\na\na\n", false)]), "a\na\na\n");
    }

    #[test]
    fn each_gap_is_marked() {
        let windows = [("line 7\nline 8\n", true), ("line 20\nline 21\n", true)];
        assert_eq!(stitch(&windows), "<Gap>line 7\nline 8\n<Gap>line 20\nline 21\n");
    }

    #[test]
    fn a_full_window_of_repeats_is_doubted_once() {
        let same = "tick\n".repeat(8);
        let windows = [(&same[..20], false), (&same, true), (&same, true)];
        assert_eq!(stitch(&windows), format!("{}<Repeats>{}", &same[..20], &same[20..]));
    }

    #[test]
    fn a_redrawn_last_row_is_a_new_line() {
        assert_eq!(stitch(&[("build\n10%\n", false), ("build\n90%\n", false)]), "build\n10%\n90%\n");
    }

    proptest! {
        #![proptest_config(crate::util::seeded(200))]

        #[test]
        fn windows_that_overlap_rebuild_the_stream(steps in proptest::collection::vec(0..60usize, 1..30)) {
            let stream: String = (0..400).map(|number| format!("ré {number}\n")).collect();
            let mut end = 0;
            let windows = steps.iter().map(|step| {
                end = stream.floor_char_boundary(end + step);
                (crate::util::tail(&stream[..end], 100), end > 100)
            });
            let windows: Vec<_> = windows.collect();
            prop_assert_eq!(stitch(&windows), &stream[..end]);
        }
    }
}
