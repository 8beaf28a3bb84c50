//! How a browser gets in without the password.
//!
//! A link's ticket works once, and is traded for a cookie and a key. A browser sends its cookies to every port
//! of a host, and so to any dev server there. The cookie therefore opens only the page's files, which hold no
//! data. The key opens the rest, and stays in storage that only the page's own origin can read.
//!
//! Neither is ever stored. A page that has lost its server goes on sending its key to that port, where any user of
//! the machine may be listening by then, so a later server must not accept it.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::{Method, header};
use rand::distr::{Alphanumeric, SampleString};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::paths::{PAGE, PAGE_SCRIPT, PAGE_STYLE};
use super::query::Query;
use crate::util::lock;

const TICKET_LIFETIME: Duration = Duration::from_secs(10 * 60);
/// Beyond this many unused tickets, the oldest is discarded.
const MAX_TICKETS: usize = 32;
/// That many letters and digits hold 256 bits.
const SECRET_CHARS: usize = 43;
/// The key opens GET and POST beneath these. It cannot start a new command, discard work, or make a link.
const KEY_PREFIXES: [&str; 3] = ["/backroom/page/", "/backroom/work/", "/backroom/work-status/"];

/// What admits a browser to this server.
pub struct Passes {
    /// Tells this run of the server from the next. It is no secret.
    pub(super) run: String,
    pub(super) secrets: Secrets,
    /// Some browser has the secrets.
    in_use: AtomicBool,
    /// With their deadlines, oldest first.
    tickets: Mutex<VecDeque<(String, Instant)>>,
}

/// They last as long as the server, unless it hands them over with its work.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secrets {
    /// The run of the server that made them, by which a page knows whether the key that it has kept is this one.
    pub(super) issuer: String,
    pub(super) cookie: String,
    pub(super) key: String,
}

/// Marks a request that has spent a ticket.
#[derive(Clone)]
pub struct SpentTicket;

impl Passes {
    pub fn new(inherited: Option<Secrets>) -> Self {
        let run = secret();
        let in_use = AtomicBool::new(inherited.is_some());
        let secrets =
            inherited.unwrap_or_else(|| Secrets { issuer: run.clone(), cookie: secret(), key: secret() });
        Self { run, secrets, in_use, tickets: Mutex::default() }
    }

    /// The secrets, once a browser has signed in with them.
    pub fn in_use(&self) -> Option<&Secrets> {
        self.in_use.load(Ordering::Relaxed).then_some(&self.secrets)
    }

    pub(super) fn issue(&self, now: Instant) -> String {
        let ticket = secret();
        let mut tickets = lock(&self.tickets);
        if tickets.len() == MAX_TICKETS {
            tickets.pop_front();
        }
        tickets.push_back((ticket.clone(), now + TICKET_LIFETIME));
        ticket
    }

    /// Admits a request for the page or one of its files, by a ticket or by the cookie.
    pub fn admit_visitor(&self, request: &mut Request) -> bool {
        let path = request.uri().path();
        if request.method() != Method::GET || ![PAGE, PAGE_STYLE, PAGE_SCRIPT].contains(&path) {
            return false;
        }
        let query = Query::of(request.uri());
        if path == PAGE && query.text("ticket").is_some_and(|ticket| self.spend(ticket, Instant::now())) {
            self.in_use.store(true, Ordering::Relaxed);
            request.extensions_mut().insert(SpentTicket);
            return true;
        }
        let cookies = request.headers().get_all(header::COOKIE).iter();
        cookies
            .flat_map(|cookie| cookie.as_bytes().split(|byte| b";=".contains(byte)))
            .any(|value| same(value, &self.secrets.cookie))
    }

    pub fn admit_key(&self, key: &str, request: &Request) -> bool {
        matches!(*request.method(), Method::GET | Method::POST)
            && KEY_PREFIXES.iter().any(|prefix| request.uri().path().starts_with(prefix))
            && same(key.as_bytes(), &self.secrets.key)
    }

    fn spend(&self, given: &str, now: Instant) -> bool {
        let mut tickets = lock(&self.tickets);
        let index = tickets.iter().position(|(ticket, _)| same(given.as_bytes(), ticket));
        index.and_then(|index| tickets.remove(index)).is_some_and(|(_, deadline)| now < deadline)
    }
}

/// Compares in constant time.
pub fn same(given: &[u8], secret: &str) -> bool {
    given.ct_eq(secret.as_bytes()).into()
}

fn secret() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), SECRET_CHARS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_ends_with_use_with_time_and_when_crowded_out() {
        let passes = Passes::new(None);
        let now = Instant::now();
        let tickets: Vec<_> = (0..=MAX_TICKETS).map(|_| passes.issue(now)).collect();
        assert!(!passes.spend(&tickets[0], now));
        assert!(passes.spend(&tickets[1], now) && !passes.spend(&tickets[1], now));
        assert!(!passes.spend(&tickets[2], now + TICKET_LIFETIME));
    }
}
