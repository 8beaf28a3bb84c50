//! A log on disk: a folder of append-only segments, each named by the offset of its first byte.
//!
//! Dropping the oldest output unlinks a segment, so a byte at an offset never changes. Readers share nothing
//! with the writer but the files, and segments are cut between characters.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use super::ignore_missing;
use crate::opencode::OutputPage;
use crate::util::{Millis, create_private_dir, millis_of, private_file};

pub const MAX_PAGE_BYTES: u64 = 1 << 20;
const MAX_SEGMENT_BYTES: u64 = 8 << 20;
const MIN_SEGMENT_BYTES: u64 = 64;
/// The longest run of continuation bytes in UTF-8.
const MAX_CONTINUATION: usize = 3;

#[derive(Clone, Debug)]
pub struct LogDir(PathBuf);

/// The segments as they were at one moment.
struct Extent {
    starts: Vec<u64>,
    size: u64,
}

impl LogDir {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// A link to the newest segment.
    pub fn latest(&self) -> PathBuf {
        self.0.join("latest.log")
    }

    pub fn last_written(&self) -> Option<Millis> {
        let file = fs::metadata(self.latest()).ok().filter(|file| file.len() > 0)?;
        file.modified().ok().map(millis_of).filter(|&millis| millis > 0)
    }

    /// Reads about `limit` bytes from `cursor`. The page holds whole characters, at least one if any is left.
    pub fn page(&self, cursor: u64, limit: u64) -> io::Result<OutputPage> {
        // The writer may drop a segment between our listing it and opening it.
        for _ in 0..4 {
            match self.try_page(cursor, limit.min(MAX_PAGE_BYTES)) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => return result,
            }
        }
        Ok(OutputPage { truncated: true, ..OutputPage::default() })
    }

    /// The last `bytes` or so. The page is `truncated` if there is more before it.
    pub fn tail(&self, bytes: u64) -> io::Result<OutputPage> {
        let start = self.page(0, 0)?.size.saturating_sub(bytes);
        let page = self.page(start, bytes)?;
        Ok(OutputPage { truncated: page.truncated || start > 0, ..page })
    }

    /// How many bytes are on disk.
    pub fn kept(&self) -> u64 {
        self.extent().map_or(0, |extent| extent.size - extent.starts[0])
    }

    /// Drops the oldest segments until at most `limit` bytes, or just the newest segment, are left.
    pub fn shrink(&self, limit: u64) {
        let Ok(Extent { starts, size }) = self.extent() else { return };
        for &start in starts[..starts.len() - 1].iter().take_while(|&&start| size - start > limit) {
            ignore_missing(fs::remove_file(self.segment(start)), &self.0);
        }
    }

    pub fn remove(&self) {
        ignore_missing(fs::remove_dir_all(&self.0), &self.0);
    }

    fn segment(&self, start: u64) -> PathBuf {
        self.0.join(segment_name(start))
    }

    fn extent(&self) -> io::Result<Extent> {
        let start =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".log")?.parse::<u64>().ok();
        let mut starts: Vec<u64> = fs::read_dir(&self.0)?.flatten().filter_map(start).collect();
        starts.sort_unstable();
        let newest = *starts.last().ok_or(ErrorKind::NotFound)?;
        Ok(Extent { starts, size: newest.saturating_add(fs::metadata(self.segment(newest))?.len()) })
    }

    fn try_page(&self, cursor: u64, limit: u64) -> io::Result<OutputPage> {
        let Extent { starts, size } = self.extent()?;
        let from = cursor.clamp(starts[0], size);
        let mut page =
            OutputPage { output: String::new(), cursor: from, size, truncated: cursor < starts[0] };
        if limit == 0 {
            return Ok(page);
        }
        // Read enough to step over a cut character at the start, and to finish one at the end.
        let to = size.min(from.saturating_add(limit + 2 * MAX_CONTINUATION as u64));
        let mut bytes = vec![0; (to - from) as usize];
        for (&start, &end) in starts.iter().zip(starts[1..].iter().chain([&size])) {
            let (first, last) = (start.max(from), end.min(to));
            if first < last {
                let part = &mut bytes[(first - from) as usize..(last - from) as usize];
                File::open(self.segment(start))?.read_exact_at(part, first - start)?;
            }
        }
        let skipped = bytes.iter().take(MAX_CONTINUATION).take_while(|&&byte| byte & 0xc0 == 0x80).count();
        bytes.drain(..skipped);
        let (text, used) = whole_characters(bytes, limit as usize);
        page.output = text;
        page.cursor += (skipped + used) as u64;
        Ok(page)
    }
}

/// The characters that fit in `limit` bytes, or the first alone, and how many bytes they use up.
fn whole_characters(bytes: Vec<u8>, limit: usize) -> (String, usize) {
    let mut text = match String::from_utf8(bytes) {
        Ok(text) => text,
        Err(error) => match (error.utf8_error().valid_up_to(), error.utf8_error().error_len()) {
            // Only a damaged file has invalid bytes. A page must still get past them.
            (0, Some(invalid)) => return ("\u{fffd}".to_owned(), invalid),
            (valid, _) => String::from_utf8_lossy(&error.as_bytes()[..valid]).into_owned(),
        },
    };
    let end = text.floor_char_boundary(limit).max(text.ceil_char_boundary(1));
    text.truncate(end);
    (text, end)
}

fn segment_name(start: u64) -> String {
    format!("{start:016}.log")
}

/// The one writer of a log.
pub struct Appender {
    dir: LogDir,
    limit: u64,
    /// The newest segment, and the offset at which it starts.
    segment: Option<(File, u64)>,
    size: u64,
    mid_line: bool,
    /// Bytes that the disk refused, and that the log does not mention yet.
    discarded: u64,
}

impl Appender {
    pub fn create(dir: LogDir, limit: u64) -> Self {
        // A log that an earlier server began goes on from its end.
        let OutputPage { output: last, size, .. } = dir.tail(1).unwrap_or_default();
        let mid_line = size > 0 && last != "\n";
        let mut appender = Self { dir, limit, segment: None, size, mid_line, discarded: 0 };
        if let Err(error) = appender.start_segment() {
            tracing::warn!("could not create {}: {error}", appender.dir.0.display());
        }
        appender
    }

    pub fn append(&mut self, text: &str) {
        if !text.is_empty() {
            let written = if self.write_gap_marker() == 0 { self.write(text) } else { 0 };
            self.discarded += (text.len() - written) as u64;
        }
    }

    pub fn remark(&mut self, remark: &str) {
        self.write_gap_marker();
        // The file's time is that of the work's last output, and a remark is not output.
        let last_output =
            self.dir.last_written().map_or(Duration::ZERO, |millis| Duration::from_millis(millis as u64));
        self.append(&self.remark_line(remark));
        let _ = self.segment.as_ref().map(|(file, _)| file.set_modified(UNIX_EPOCH + last_output));
    }

    /// Tries to say in the log that output was discarded. Returns how many bytes it still does not mention.
    pub fn write_gap_marker(&mut self) -> u64 {
        if self.discarded > 0 {
            let line = self.remark_line(&format!("{} bytes were lost: the disk was full", self.discarded));
            if self.write(&line) == line.len() {
                self.discarded = 0;
            }
        }
        self.discarded
    }

    fn remark_line(&self, remark: &str) -> String {
        format!("{}[backroom: {remark}]\n", if self.mid_line { "\n" } else { "" })
    }

    /// Returns how many bytes of `text` reached the disk.
    fn write(&mut self, text: &str) -> usize {
        let segment_bytes = (self.limit / 8).clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES);
        let mut rest = text;
        while !rest.is_empty() {
            let fits = |start: u64| rest.floor_char_boundary((start + segment_bytes - self.size) as usize);
            let Some((file, start)) = self.segment.as_ref().filter(|(_, start)| fits(*start) > 0) else {
                if self.start_segment().is_err() {
                    break;
                }
                self.dir.shrink(self.limit.saturating_sub(segment_bytes));
                continue;
            };
            let written = file.write_at(&rest.as_bytes()[..fits(*start)], self.size - start).unwrap_or(0);
            let whole = rest.floor_char_boundary(written);
            self.size += whole as u64;
            if whole < written {
                // No reader was served the cut character, so taking it back changes nothing.
                let _ = file.set_len(self.size - start);
            }
            if whole == 0 {
                break;
            }
            self.mid_line = !rest[..whole].ends_with('\n');
            rest = &rest[whole..];
        }
        text.len() - rest.len()
    }

    fn start_segment(&mut self) -> io::Result<()> {
        create_private_dir(&self.dir.0)?;
        self.segment = Some((private_file().open(self.dir.segment(self.size))?, self.size));
        let link = self.dir.0.join("latest.new");
        std::os::unix::fs::symlink(segment_name(self.size), &link)?;
        fs::rename(link, self.dir.latest())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn log(limit: u64) -> (tempfile::TempDir, LogDir, Appender) {
        let folder = tempfile::tempdir().unwrap();
        let dir = LogDir::new(folder.path().join("log"));
        (folder, dir.clone(), Appender::create(dir, limit))
    }

    #[test]
    fn a_full_log_keeps_its_newest_part_and_flags_the_rest() {
        let (_folder, dir, mut appender) = log(1024);
        let text: String = (0..1000).map(|number| format!("{number}\n")).collect();
        appender.append(&text);
        let page = dir.page(0, u64::MAX).unwrap();
        assert!(page.truncated && text.ends_with(&page.output));
        assert!((896..=1024).contains(&page.output.len()));
        assert_eq!((page.cursor, page.size), (3890, 3890));
        assert!(fs::read_to_string(dir.latest()).unwrap().ends_with("999\n"));
    }

    #[test]
    fn a_cursor_past_the_end_and_a_zero_limit_give_empty_pages() {
        let (_folder, dir, mut appender) = log(1024);
        appender.append("abc");
        assert_eq!(
            dir.page(u64::MAX, 9).unwrap(),
            OutputPage { cursor: 3, size: 3, ..OutputPage::default() }
        );
        assert_eq!(dir.page(1, 0).unwrap(), OutputPage { cursor: 1, size: 3, ..OutputPage::default() });
    }

    #[test]
    fn what_the_disk_refused_is_counted_and_then_mentioned() {
        let (_folder, dir, mut appender) = log(1 << 20);
        appender.append("before");
        let read_only = (File::open(dir.latest()).unwrap(), 0);
        let writable = appender.segment.replace(read_only);
        appender.append("refused");
        assert_eq!(appender.write_gap_marker(), 7);
        appender.segment = writable;
        appender.append("after\n");
        let expected = "before\n[backroom: 7 bytes were lost: the disk was full]\nafter\n";
        assert_eq!(dir.page(0, 999).unwrap().output, expected);
    }

    #[test]
    fn a_remark_does_not_count_as_output() {
        let (_folder, dir, mut appender) = log(1024);
        appender.remark("no live output");
        assert_eq!(dir.last_written(), None);
        appender.append("text");
        assert!(dir.last_written().is_some());
    }

    #[test]
    fn a_removed_log_reads_as_dropped() {
        let (_folder, dir, _) = log(1024);
        dir.remove();
        assert!(dir.page(5, 9).unwrap().truncated);
    }

    proptest! {
        #![proptest_config(crate::util::seeded(24))]

        #[test]
        fn a_page_from_any_byte_holds_whole_characters_and_advances(text in "[aé€🙂\n]{0,100}", limit in 1..9u64) {
            let (_folder, dir, mut appender) = log(640);
            appender.append(&text);
            for cursor in 0..text.len() {
                let page = dir.page(cursor as u64, limit).unwrap();
                prop_assert!(page.cursor > cursor as u64);
                prop_assert_eq!(&page.output, &text[text.ceil_char_boundary(cursor)..page.cursor as usize]);
            }
        }
    }
}
