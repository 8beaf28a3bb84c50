//! Reads the logs that one argument of `logs` stands for: first from their files, and then as a server streams them.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use anyhow::Context;

use super::printer::Printer;
use crate::board::Item;
use crate::cli::client::{Client, is_disconnect};
use crate::cli::servers::{Servers, ask_owner, rediscover};
use crate::cli::{runs, table};
use crate::http::backroom::logs::Followed;
use crate::http::backroom::work::services::Next;
use crate::json;
use crate::lines::Line;
use crate::log::{LastLine, LogDir, Reader};
use crate::opencode::{OutputPage, ShellId};
use crate::util::Millis;

/// How often a service that has ended is looked for again, while others are still being followed.
const REVIVAL_INTERVAL: Duration = Duration::from_millis(500);

/// Which part of the logs is wanted.
#[derive(Clone, Copy)]
pub struct Extent {
    pub tail: Option<usize>,
    pub since: Option<Millis>,
    pub follows: bool,
}

pub struct Source {
    pub printer: Printer,
    servers: Servers,
    client: Client,
    /// Whether it goes on to the later runs of a name.
    is_service: bool,
    follows: bool,
    work: Item,
    /// The work whose logs are read after this one's.
    later: VecDeque<Item>,
    reader: Reader,
    /// Where the log ended when it was opened, however fast it grows meanwhile. `None` once all has been read.
    end: Option<u64>,
}

impl Source {
    /// `works` has at least one item, and the oldest first.
    pub fn open(
        servers: Servers,
        client: Client,
        mut works: Vec<Item>,
        is_service: bool,
        extent: Extent,
        mut printer: Printer,
    ) -> anyhow::Result<Self> {
        // The output of a command's leftovers goes to the first that runs.
        if let Some(running) = works.iter().position(|work| extent.follows && work.ended_at.is_none()) {
            works.truncate(running + 1);
        }
        let logs = Vec::from_iter(works.iter().map(|work| servers.log(&work.id)));
        let start = Start::of(&logs, extent).with_context(|| unreadable(&works[0].id))?;
        let mut later = VecDeque::from(works.split_off(start.log));
        let work = later.pop_front().expect("the start is in one of the logs");
        let log = servers.log(&work.id);
        printer.begin_log(log.clone(), work.started_at, None);
        if start.lacks_times {
            printer
                .remark("an earlier version wrote this log and kept no times, so older lines are shown too");
        }
        let end = Some(log.kept_range().with_context(|| unreadable(&work.id))?.end);
        let reader = Reader::new(log, start.offset);
        Ok(Self { printer, servers, client, is_service, follows: extent.follows, work, later, reader, end })
    }

    /// Gives the printer more of what the files hold, which spares the server. Says whether there was more.
    pub async fn read(&mut self) -> anyhow::Result<bool> {
        let Some(end) = self.end else { return Ok(false) };
        if self.reader.cursor() < end {
            let chunk = self.reader.read(LastLine::Take).with_context(|| unreadable(&self.work.id))?;
            if chunk.dropped > 0 {
                self.printer.report_gap();
            }
            self.end = Some(if chunk.at_end { 0 } else { end });
            self.printer.take(chunk.text, self.reader.cursor());
            return Ok(true);
        }
        self.end = None;
        if self.follows && self.later.is_empty() {
            return Ok(false);
        }
        self.printer.end_line();
        // Only the work's record knows of output that was lost after the log's last byte.
        let path = format!("/backroom/work/{}/output?cursor={}&limit=0", self.work.id, self.reader.cursor());
        let last_page = async |client: &Client| client.get::<OutputPage>(&path).await;
        if ask_owner(&mut self.client, &self.work.id, is_disconnect, last_page).await?.truncated {
            self.printer.report_gap();
        }
        if let Some(next) = self.later.pop_front() {
            let log = self.move_to(next);
            self.end = Some(log.kept_range().with_context(|| unreadable(&self.work.id))?.end);
        }
        Ok(true)
    }

    /// Prints what comes after all that `read` gave. `active` counts the sources whose work has not ended.
    pub async fn follow(&mut self, active: &Cell<usize>) -> anyhow::Result<()> {
        loop {
            let cursor = self.reader.cursor();
            self.work = follow_from(&mut self.client, &self.work.id, cursor, &mut self.printer).await?;
            let mut next = self.next().await?;
            active.update(|count| count - 1);
            while next.is_none() && self.is_service && active.get() > 0 {
                tokio::time::sleep(REVIVAL_INTERVAL).await;
                next = self.next().await?;
            }
            let Some(next) = next else { return Ok(()) };
            active.update(|count| count + 1);
            self.move_to(next);
            self.printer.print_all(&mut io::stdout())?;
        }
    }

    async fn next(&mut self) -> anyhow::Result<Option<Item>> {
        if self.is_service
            && let Next::Found { item } = runs::next(&mut self.client, &self.work.id, None).await?
        {
            return Ok(Some(*item));
        }
        Ok(None)
    }

    fn move_to(&mut self, next: Item) -> LogDir {
        let log = self.servers.log(&next.id);
        let (last, state) = (table::short_id(&self.work), table::state(&self.work));
        let remark = format!("{last}: {state}. The log of {} follows", table::short_id(&next));
        self.printer.begin_log(log.clone(), next.started_at, Some(remark));
        self.reader = Reader::new(log.clone(), 0);
        self.work = next;
        log
    }
}

/// A place in a list of logs.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Start {
    log: usize,
    offset: u64,
    /// It is earlier than was asked for, because the log has no time index.
    lacks_times: bool,
}

impl Start {
    fn of(logs: &[LogDir], extent: Extent) -> io::Result<Self> {
        let by_tail = extent.tail.map(|lines| Self::of_tail(logs, lines)).transpose()?;
        let by_time = extent.since.map(|time| Self::since(logs, time)).transpose()?;
        Ok(by_tail.max(by_time).unwrap_or_default())
    }

    fn of_tail(logs: &[LogDir], mut lines: usize) -> io::Result<Self> {
        for (index, log) in logs.iter().enumerate().rev() {
            let mut reader = Reader::new(log.clone(), log.kept_range()?.end);
            lines = reader.rewind_lines(lines)?;
            if lines == 0 {
                return Ok(Self { log: index, offset: reader.cursor(), lacks_times: false });
            }
        }
        Ok(Self::default())
    }

    fn since(logs: &[LogDir], time: Millis) -> io::Result<Self> {
        let mut start = Self::default();
        for (index, log) in logs.iter().enumerate() {
            let kept = log.kept_range()?;
            start = Self { log: index, offset: kept.end, lacks_times: false };
            match log.offset_since(time) {
                None => return Ok(Self { offset: 0, lacks_times: true, ..start }),
                // Some of what was dropped may be wanted, and reading from 0 says so.
                Some(offset) if offset == kept.start && offset < kept.end => {
                    return Ok(Self { offset: 0, ..start });
                }
                Some(offset) if offset < kept.end => {
                    // A line that was begun earlier is shown whole.
                    let mut reader = Reader::new(log.clone(), offset);
                    if !reader.clone().read_back(1)?.text.ends_with('\n') {
                        reader.rewind_lines(1)?;
                    }
                    return Ok(Self { offset: reader.cursor(), ..start });
                }
                Some(_) => {}
            }
        }
        Ok(start)
    }
}

fn unreadable(id: &ShellId) -> String {
    format!("cannot read the log of {id}")
}

/// Prints all the output of a piece of work as it comes, and returns the work once it has ended.
pub async fn follow(client: &Client, id: &ShellId) -> anyhow::Result<Item> {
    follow_from(&mut client.clone(), id, 0, &mut Printer::default()).await
}

/// If the server goes away, it goes on at the same byte with the server that has the work next.
async fn follow_from(
    client: &mut Client,
    id: &ShellId,
    mut cursor: u64,
    printer: &mut Printer,
) -> anyhow::Result<Item> {
    loop {
        match follow_one_server(client, id, &mut cursor, printer).await {
            Ok(Some(item)) => return Ok(item),
            Err(error) if !is_disconnect(&error) => return Err(error),
            Ok(None) | Err(_) => *client = rediscover(client, id).await?,
        }
    }
}

/// `None` if the stream stops before the work ends.
async fn follow_one_server(
    client: &Client,
    id: &ShellId,
    cursor: &mut u64,
    printer: &mut Printer,
) -> anyhow::Result<Option<Item>> {
    let mut lines = client.lines(&format!("/backroom/work/{id}/follow?cursor={cursor}")).await?;
    while let Some(Line::Whole(line)) = lines.next().await {
        if lines.was_cut() {
            break;
        }
        match json::decode(&line)? {
            Followed::Page(page) => {
                if page.truncated {
                    printer.report_gap();
                }
                *cursor = page.cursor;
                printer.take(page.output, page.cursor);
                printer.print_all(&mut io::stdout())?;
            }
            Followed::Ended(item) | Followed::Released(item) => {
                printer.end_line();
                printer.print_all(&mut io::stdout())?;
                return Ok(Some(*item));
            }
        }
    }
    Ok(None)
}
