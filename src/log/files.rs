//! A log on disk: a folder of append-only segments, each named by the offset of its first byte.
//!
//! Dropping the oldest output unlinks a segment, so a byte at an offset never changes. Readers share nothing
//! with the writer but the files, and segments are cut between characters.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::times::{Index, IndexWriter, OFFSET_BITS, Stamp, index_of};
use crate::opencode::OutputPage;
use crate::util::{Millis, create_private_dir, millis_of, now_millis, private_file};

pub const MAX_PAGE_BYTES: u64 = 1 << 20;
/// 8 MiB, so that an offset within a segment fits in its time index.
const MAX_SEGMENT_BYTES: u64 = 1 << (OFFSET_BITS - 1);
const MIN_SEGMENT_BYTES: u64 = 64;
/// The longest run of continuation bytes in UTF-8.
const MAX_CONTINUATION: usize = 3;
/// How often a read is tried when the writer drops a segment between our listing it and opening it.
const READ_ATTEMPTS: usize = 4;

#[derive(Clone, Debug)]
pub struct LogDir(PathBuf);

/// The segments as they were at one moment.
struct Segments {
    /// In order. There is at least one.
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

    /// When the work last printed something.
    pub fn last_written(&self) -> Option<Millis> {
        let file = fs::metadata(self.latest()).ok()?;
        let millis = millis_of(file.modified().ok()?);
        // A file that has only remarks is dated 0.
        (file.len() > 0 && millis > 0).then_some(millis)
    }

    /// Reads about `limit` bytes from `cursor`. The page holds whole characters, at least one if any is left.
    pub fn page(&self, cursor: u64, limit: u64) -> io::Result<OutputPage> {
        for _ in 0..READ_ATTEMPTS {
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

    /// The offsets that are on disk. A removed log has none.
    pub fn kept_range(&self) -> io::Result<Range<u64>> {
        let page = self.page(0, 0)?;
        Ok(page.cursor..page.size)
    }

    /// When the text in `range` was written, in order. Text before the first stamp has no known time.
    pub fn stamps(&self, range: Range<u64>) -> Vec<Stamp> {
        let Ok(Segments { starts, .. }) = self.segments() else { return Vec::new() };
        let first = starts.partition_point(|&start| start <= range.start).saturating_sub(1);
        let starts = starts[first..].iter().take_while(|&&start| start < range.end);
        let indexes = starts.filter_map(|&start| Index::open(&self.segment(start), start));
        indexes.flat_map(|index| index.stamps(range.clone())).collect()
    }

    /// Where the text begins that was written at `time` or later. `None` if some of it may have no known time.
    pub fn offset_since(&self, time: Millis) -> Option<u64> {
        let Ok(Segments { starts, size }) = self.segments() else { return Some(0) };
        for start in starts.into_iter().filter(|&start| start < size) {
            let segment = self.segment(start);
            match Index::open(&segment, start).map(|index| index.first_since(time)) {
                Some(Some(stamp)) => return Some(stamp.offset),
                Some(None) => {}
                None => {
                    let written = fs::metadata(segment).and_then(|file| file.modified());
                    if written.is_ok_and(|written| millis_of(written) >= time) {
                        return None;
                    }
                }
            }
        }
        Some(size)
    }

    /// How many bytes are on disk.
    pub fn kept(&self) -> u64 {
        self.segments().map_or(0, |segments| segments.size - segments.starts[0])
    }

    /// Drops the oldest segments until at most `limit` bytes, or just the newest segment, are left.
    pub fn shrink(&self, limit: u64) {
        let Ok(Segments { starts, size }) = self.segments() else { return };
        for &start in starts[..starts.len() - 1].iter().take_while(|&&start| size - start > limit) {
            warn_unless_removed(fs::remove_file(self.segment(start)), &self.0);
            warn_unless_removed(fs::remove_file(index_of(&self.segment(start))), &self.0);
        }
    }

    pub fn remove(&self) {
        warn_unless_removed(fs::remove_dir_all(&self.0), &self.0);
    }

    fn segment(&self, start: u64) -> PathBuf {
        self.0.join(segment_name(start))
    }

    fn segments(&self) -> io::Result<Segments> {
        let entries = fs::read_dir(&self.0)?.flatten();
        let mut starts: Vec<u64> = entries.filter_map(|entry| segment_start(&entry.file_name())).collect();
        starts.sort_unstable();
        let newest = *starts.last().ok_or(ErrorKind::NotFound)?;
        Ok(Segments { starts, size: newest.saturating_add(fs::metadata(self.segment(newest))?.len()) })
    }

    fn try_page(&self, cursor: u64, limit: u64) -> io::Result<OutputPage> {
        let segments = self.segments()?;
        let oldest = segments.starts[0];
        let from = cursor.clamp(oldest, segments.size);
        let mut page = OutputPage {
            output: String::new(),
            cursor: from,
            size: segments.size,
            truncated: cursor < oldest,
        };
        if limit == 0 {
            return Ok(page);
        }
        // Read enough to step over a cut character at the start, and to finish one at the end.
        let length = (segments.size - from).min(limit + 2 * MAX_CONTINUATION as u64) as usize;
        let mut buffer = vec![0; length];
        self.read_exact(&segments, from, &mut buffer)?;
        let skipped = buffer.iter().take(MAX_CONTINUATION).take_while(|&&byte| byte & 0xc0 == 0x80).count();
        buffer.drain(..skipped);
        page.output = whole_characters(buffer, limit as usize);
        page.cursor += (skipped + page.output.len()) as u64;
        Ok(page)
    }

    /// Fills `bytes` from offset `from`, across segments.
    fn read_exact(&self, segments: &Segments, from: u64, bytes: &mut [u8]) -> io::Result<()> {
        let to = from + bytes.len() as u64;
        let ends = segments.starts[1..].iter().chain([&segments.size]);
        for (&start, &end) in segments.starts.iter().zip(ends) {
            let first = start.max(from);
            let last = end.min(to);
            if first < last {
                let part = &mut bytes[(first - from) as usize..(last - from) as usize];
                File::open(self.segment(start))?.read_exact_at(part, first - start)?;
            }
        }
        Ok(())
    }
}

/// The characters that fit in `limit` bytes, or the first alone.
#[expect(unsafe_code, reason = "copying the bytes can take longer than searching them")]
fn whole_characters(bytes: Vec<u8>, limit: usize) -> String {
    // This check is many times faster than the standard library's on text that is not ASCII.
    let mut text = match simdutf8::basic::from_utf8(&bytes) {
        // SAFETY: The bytes have just been checked to be UTF-8.
        Ok(_) => unsafe { String::from_utf8_unchecked(bytes) },
        Err(_) => repair(&bytes),
    };
    text.truncate(text.floor_char_boundary(limit).max(text.ceil_char_boundary(1)));
    text
}

/// Leaves out a character that is cut at the end. Other invalid bytes, which only a damaged file has, each become
/// one question mark, so that offsets in the text are still offsets in the log.
fn repair(mut bytes: &[u8]) -> String {
    let mut text = String::new();
    loop {
        let error = match simdutf8::compat::from_utf8(bytes) {
            Ok(rest) => return text + rest,
            Err(error) => error,
        };
        let (valid, rest) = bytes.split_at(error.valid_up_to());
        text += simdutf8::basic::from_utf8(valid).expect("it was just validated");
        let Some(invalid) = error.error_len() else { return text };
        text += &"?".repeat(invalid);
        bytes = &rest[invalid..];
    }
}

/// A file that was missing already counts as removed.
fn warn_unless_removed(removal: io::Result<()>, path: &Path) {
    if let Err(error) = removal
        && error.kind() != ErrorKind::NotFound
    {
        tracing::warn!("could not remove {}: {error}", path.display());
    }
}

fn segment_name(start: u64) -> String {
    format!("{start:016}.log")
}

fn segment_start(name: &OsStr) -> Option<u64> {
    name.to_str()?.strip_suffix(".log")?.parse().ok()
}

/// The one writer of a log.
pub struct Appender {
    dir: LogDir,
    limit: u64,
    /// The newest segment, and the offset at which it starts.
    segment: Option<(File, u64)>,
    index: IndexWriter,
    size: u64,
    mid_line: bool,
    /// Bytes that could not be written, and that the log does not mention yet.
    discarded: u64,
    /// Why the first of those bytes could not be written.
    failure: Option<io::Error>,
}

impl Appender {
    pub fn create(dir: LogDir, limit: u64) -> Self {
        // A log that an earlier server began goes on from its end.
        let OutputPage { output: last, size, .. } = dir.tail(1).unwrap_or_default();
        let mid_line = size > 0 && last != "\n";
        let index = IndexWriter::default();
        let mut appender =
            Self { dir, limit, segment: None, index, size, mid_line, discarded: 0, failure: None };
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
        let last_output = self.dir.last_written().unwrap_or(0);
        self.append(&self.remark_line(remark));
        // The file's time is that of the work's last output, and a remark is not output.
        if let Some((file, _)) = &self.segment {
            let _ = file.set_modified(UNIX_EPOCH + Duration::from_millis(last_output as u64));
        }
    }

    /// Tries to say in the log that output was discarded. Returns how many bytes it still does not mention.
    pub fn write_gap_marker(&mut self) -> u64 {
        if let Some(failure) = &self.failure {
            let cause = match failure.kind() {
                ErrorKind::StorageFull => "the disk was full".to_owned(),
                _ => format!("the log could not be written: {failure}"),
            };
            let line = self.remark_line(&format!("{} bytes were lost: {cause}", self.discarded));
            if self.write(&line) == line.len() {
                self.discarded = 0;
                self.failure = None;
            }
        }
        self.discarded
    }

    fn remark_line(&self, remark: &str) -> String {
        format!("{}[backroom: {remark}]\n", if self.mid_line { "\n" } else { "" })
    }

    /// Returns how many bytes of `text` reached the disk.
    fn write(&mut self, text: &str) -> usize {
        let mut written = 0;
        while written < text.len() {
            match self.write_part(&text[written..]) {
                Ok(length) => written += length,
                Err(error) => {
                    self.failure.get_or_insert(error);
                    break;
                }
            }
        }
        written
    }

    /// Writes the characters that fit in the newest segment, or starts another. Returns how many bytes it wrote.
    fn write_part(&mut self, text: &str) -> io::Result<usize> {
        let segment_bytes = (self.limit / 8).clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES);
        if let Some((file, start)) = &self.segment {
            let offset = self.size - start;
            let part = &text[..text.floor_char_boundary((segment_bytes - offset) as usize)];
            if !part.is_empty() {
                self.index.stamp(|| self.dir.segment(*start), offset, now_millis());
                let written = write_whole_characters(file, part, offset)?;
                self.size += written as u64;
                self.mid_line = !part[..written].ends_with('\n');
                return Ok(written);
            }
        }
        self.start_segment()?;
        self.dir.shrink(self.limit.saturating_sub(segment_bytes));
        Ok(0)
    }

    fn start_segment(&mut self) -> io::Result<()> {
        create_private_dir(&self.dir.0)?;
        self.segment = Some((private_file().open(self.dir.segment(self.size))?, self.size));
        self.index = IndexWriter::default();
        let link = self.dir.0.join("latest.new");
        // An earlier attempt may have stopped before its rename.
        warn_unless_removed(fs::remove_file(&link), &link);
        std::os::unix::fs::symlink(segment_name(self.size), &link)?;
        fs::rename(link, self.dir.latest())
    }
}

/// Writes at least one character of `text`, and never leaves a part of one. Returns how many bytes it wrote.
fn write_whole_characters(file: &File, text: &str, offset: u64) -> io::Result<usize> {
    let written = file.write_at(text.as_bytes(), offset)?;
    let whole = text.ceil_char_boundary(written.max(1));
    // A short write gives no reason. Finishing its last character either succeeds or gives one.
    if let Err(error) = file.write_all_at(&text.as_bytes()[written..whole], offset + written as u64) {
        // No reader was served the cut character, so taking it back changes nothing.
        let kept = text.floor_char_boundary(written);
        let _ = file.set_len(offset + kept as u64);
        return if kept > 0 { Ok(kept) } else { Err(error) };
    }
    Ok(whole)
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;

    pub fn scratch_log(limit: u64) -> (tempfile::TempDir, LogDir, Appender) {
        let folder = tempfile::tempdir().unwrap();
        let dir = LogDir::new(folder.path().join("log"));
        (folder, dir.clone(), Appender::create(dir, limit))
    }

    #[test]
    fn a_full_log_keeps_its_newest_part_and_flags_the_rest() {
        let (_folder, dir, mut appender) = scratch_log(1024);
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
        let (_folder, dir, mut appender) = scratch_log(1024);
        appender.append("abc");
        assert_eq!(
            dir.page(u64::MAX, 9).unwrap(),
            OutputPage { cursor: 3, size: 3, ..OutputPage::default() }
        );
        assert_eq!(dir.page(1, 0).unwrap(), OutputPage { cursor: 1, size: 3, ..OutputPage::default() });
    }

    /// The log after one write went to `broken` instead of the log's own file.
    fn log_after_failed_write(broken: File) -> String {
        let (_folder, dir, mut appender) = scratch_log(1 << 20);
        appender.append("before");
        let writable = appender.segment.replace((broken, 0));
        appender.append("refused");
        assert_eq!(appender.write_gap_marker(), 7);
        appender.segment = writable;
        appender.append("after\n");
        dir.page(0, 999).unwrap().output
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn what_a_full_disk_refused_is_counted_and_then_mentioned() {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let expected = "before\n[backroom: 7 bytes were lost: the disk was full]\nafter\n";
        assert_eq!(log_after_failed_write(full), expected);
    }

    #[test]
    fn any_other_failed_write_is_mentioned_with_its_own_cause() {
        let read_only = File::open("/dev/null").unwrap();
        let cause = "the log could not be written: Bad file descriptor (os error 9)";
        let expected = format!("before\n[backroom: 7 bytes were lost: {cause}]\nafter\n");
        assert_eq!(log_after_failed_write(read_only), expected);
    }

    #[test]
    fn damaged_bytes_keep_their_offsets() {
        let (_folder, dir, _) = scratch_log(1024);
        fs::write(dir.latest(), b"a\xff\xe2\x82b\xe2").unwrap();
        let page = dir.page(0, 99).unwrap();
        assert_eq!((&*page.output, page.cursor), ("a???b", 5));
    }

    #[test]
    fn a_remark_does_not_count_as_output() {
        let (_folder, dir, mut appender) = scratch_log(1024);
        appender.remark("no live output");
        assert_eq!(dir.last_written(), None);
        appender.append("text");
        assert!(dir.last_written().is_some());
    }

    #[test]
    fn a_removed_log_reads_as_dropped() {
        let (_folder, dir, _) = scratch_log(1024);
        dir.remove();
        assert!(dir.page(5, 9).unwrap().truncated);
    }

    proptest! {
        #![proptest_config(crate::util::seeded(24))]

        #[test]
        fn a_page_from_any_byte_holds_whole_characters_and_advances(text in "[aé€🙂\n]{0,100}", limit in 1..9u64) {
            let (_folder, dir, mut appender) = scratch_log(640);
            appender.append(&text);
            for cursor in 0..text.len() {
                let page = dir.page(cursor as u64, limit).unwrap();
                prop_assert!(page.cursor > cursor as u64);
                prop_assert_eq!(&page.output, &text[text.ceil_char_boundary(cursor)..page.cursor as usize]);
            }
        }
    }
}
