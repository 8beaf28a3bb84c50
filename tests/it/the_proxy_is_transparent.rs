//! The proxy between two mock peers that speak raw HTTP: one test for each corner of the protocol.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use crate::support::*;

/// `opencode:its-own`
const UPSTREAM_BASIC: &str = "Basic b3BlbmNvZGU6aXRzLW93bg==";
const TIMEOUT: Duration = Duration::from_secs(60);

/// One end of a connection.
struct Wire(BufReader<TcpStream>);

/// A start line and its headers.
#[derive(Debug)]
struct Head(Vec<String>);

impl Head {
    fn all(&self, name: &str) -> Vec<&str> {
        let headers = self.0[1..].iter().filter_map(|line| line.split_once(": "));
        headers.filter(|(given, _)| given.eq_ignore_ascii_case(name)).map(|(_, value)| value).collect()
    }

    fn lacks(&self, names: &[&str]) -> bool {
        names.iter().all(|name| self.all(name).is_empty())
    }
}

impl Wire {
    fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self(BufReader::new(stream))
    }

    fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    fn send_head(&mut self, lines: &[&str]) -> &mut Self {
        self.send(lines.join("\r\n") + "\r\n\r\n")
    }

    /// Sends a request's head, with our password.
    fn ask(&mut self, route: &str, headers: &[&str]) -> &mut Self {
        let first = [&*format!("{route} HTTP/1.1"), "host: front.test", &format!("authorization: {BASIC}")]
            .join("\r\n");
        self.send_head(&[&[&*first], headers].concat())
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        let _ = self.0.read_line(&mut line);
        line.trim_end().to_owned()
    }

    fn head(&mut self) -> Head {
        Head(std::iter::repeat_with(|| self.line()).take_while(|line| !line.is_empty()).collect())
    }

    fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    fn chunk(&mut self) -> String {
        let size = usize::from_str_radix(&self.line(), 16).unwrap();
        String::from_utf8(self.bytes(size + 2)[..size].to_vec()).unwrap()
    }

    /// All that comes until the other end closes.
    fn rest(&mut self) -> String {
        let mut rest = String::new();
        self.0.read_to_string(&mut rest).unwrap();
        rest
    }

    /// The message of the error that it answers with.
    fn refusal(&mut self, status: &str) -> String {
        let head = self.head();
        assert!(head.0[0].contains(status), "{head:?}");
        let body = self.bytes(head.all("content-length")[0].parse().unwrap());
        text(&serde_json::from_slice::<Value>(&body).unwrap()["message"])
    }
}

/// A server, and a mock upstream that gives each new connection to the test. It answers the server's own calls itself,
/// and knows them by their content type.
struct Peers {
    server: Server,
    arrivals: mpsc::Receiver<(Head, Wire)>,
}

impl Peers {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let home = fronting(&format!("http://{}", listener.local_addr().unwrap()));
        let (arrive, arrivals) = mpsc::channel();
        std::thread::spawn(move || {
            let mut streams = Vec::new();
            for mut wire in listener.incoming().flatten().map(Wire::new) {
                let head = wire.head();
                if head.all("content-type") != ["application/json"] {
                    let _ = arrive.send((head, wire));
                } else if head.0[0].starts_with("GET /api/event") {
                    wire.send("HTTP/1.1 200 OK\r\n\r\ndata: {\"type\":\"server.connected\"}\n\n");
                    streams.push(wire);
                } else {
                    let _ =
                        wire.0.get_mut().write_all(b"HTTP/1.1 404 Not Found\r\nconnection: close\r\n\r\n");
                }
            }
        });
        Self { server: home.with("BACKROOM_UPSTREAM_PASSWORD", "its-own").serve(), arrivals }
    }

    fn client(&self) -> Wire {
        client_of(&self.server)
    }

    fn arrival(&self) -> (Head, Wire) {
        self.arrivals.recv_timeout(TIMEOUT).unwrap()
    }

    /// Sends a head through: gives the client, what arrived, and the upstream's end.
    fn pass(&self, route: &str, headers: &[&str]) -> (Wire, Head, Wire) {
        let mut client = self.client();
        client.ask(route, headers);
        let (head, upstream) = self.arrival();
        (client, head, upstream)
    }
}

fn fronting(url: &str) -> Home {
    Home::new().with("BACKROOM_AGENT", "").with("BACKROOM_UPSTREAM", url)
}

fn client_of(server: &Server) -> Wire {
    Wire::new(TcpStream::connect(server.url.strip_prefix("http://").unwrap()).unwrap())
}

#[test]
fn hop_by_hop_headers_end_at_the_proxy_and_all_others_pass() {
    let peers = Peers::start();
    let hops = ["connection: keep-alive, X-Hop", "x-hop: 1", "keep-alive: timeout=5", "te: trailers"];
    let target = "GET /api/fs/a%2Fb/../c?location[directory]=%2Fp+q&&x";
    let (mut client, asked, mut upstream) =
        peers.pass(target, &[&hops[..], &["x-many: 1", "x-many: 2"]].concat());
    assert_eq!(asked.0[0], format!("{target} HTTP/1.1"));
    assert_eq!((asked.all("host"), asked.all("x-many")), (vec!["front.test"], vec!["1", "2"]));
    assert!(asked.lacks(&["connection", "x-hop", "keep-alive", "te"]), "{asked:?}");

    let ends = ["HTTP/1.1 418 Short And Stout", "set-cookie: a=1", "set-cookie: b=2", "content-length: 0"];
    upstream.send_head(&[&ends[..], &hops].concat());
    let answer = client.head();
    assert_eq!((&*answer.0[0], answer.all("set-cookie")), (ends[0], vec!["a=1", "b=2"]));
    assert!(answer.lacks(&["connection", "x-hop", "keep-alive", "te"]), "{answer:?}");
}

#[test]
fn chunked_bodies_stream_both_ways_at_once() {
    let peers = Peers::start();
    for route in ["POST /api/stream", "GET /api/stream"] {
        let (mut client, asked, mut upstream) = peers.pass(route, &["transfer-encoding: chunked"]);
        assert_eq!(asked.all("transfer-encoding"), ["chunked"]);
        client.send("4\r\nping\r\n");
        assert_eq!(upstream.chunk(), "ping");
        upstream
            .send_head(&["HTTP/1.1 200 OK", "transfer-encoding: chunked", "connection: close"])
            .send("4\r\npong\r\n");
        assert_eq!((client.head().all("transfer-encoding"), &*client.chunk()), (vec!["chunked"], "pong"));
        client.send("0\r\n\r\n");
        assert_eq!(upstream.chunk(), "");
        upstream.send("0\r\n\r\n");
        assert_eq!(client.chunk(), "");
    }
}

#[test]
fn empty_bodies_stay_empty() {
    let peers = Peers::start();
    for (route, length, status, answered_length) in [
        ("GET /api/a", None, "204 No Content", None),
        ("POST /api/a", Some("0"), "200 OK", Some("0")),
        ("DELETE /api/a", None, "304 Not Modified", None),
        ("HEAD /api/a", None, "200 OK", Some("1234")),
        ("PUT /api/info", None, "404 Not Found", Some("0")),
    ] {
        let header =
            |length: Option<&str>| length.map_or("x-none: 1".to_owned(), |n| format!("content-length: {n}"));
        let (mut client, asked, mut upstream) = peers.pass(route, &[&header(length), "connection: close"]);
        assert!(
            asked.all("content-length") == length.as_slice() && asked.lacks(&["transfer-encoding"]),
            "{asked:?}"
        );
        upstream.send_head(&[&format!("HTTP/1.1 {status}"), &header(answered_length), "connection: close"]);
        let answer = client.head();
        assert!(answer.0[0].ends_with(status) && answer.lacks(&["transfer-encoding"]), "{answer:?}");
        assert_eq!(
            (answer.all("content-length"), &*client.rest()),
            (Vec::from_iter(answered_length), ""),
            "{route}"
        );
    }
}

#[test]
fn compressed_bodies_are_not_touched() {
    const GZIPPED: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xab\xae\x05\0\x43\xbf\xa6\xa3\x02\0\0\0";
    let (peers, framing) = (Peers::start(), ["content-encoding: gzip", "content-length: 22"]);
    let mut client = peers.client();
    client
        .ask("POST /api/session/ses_a/synthetic", &[framing[0], framing[1], "accept-encoding: gzip, br"])
        .send(GZIPPED);
    let (asked, mut upstream) = peers.arrival();
    assert_eq!((asked.all("accept-encoding"), &*upstream.bytes(22)), (vec!["gzip, br"], GZIPPED));
    upstream.send_head(&["HTTP/1.1 200 OK", framing[0], framing[1]]).send(GZIPPED);
    assert_eq!((client.head().all("content-encoding"), &*client.bytes(22)), (vec!["gzip"], GZIPPED));
}

#[test]
fn an_upgrade_carries_bytes_both_ways_until_either_end_closes() {
    let (peers, upgrade) = (Peers::start(), ["connection: Upgrade", "upgrade: websocket"]);
    let (mut client, asked, mut upstream) = peers.pass("GET /api/pty/pty_a/connect", &upgrade);
    assert_eq!((asked.all("connection"), asked.all("upgrade")), (vec!["upgrade"], vec!["websocket"]));
    upstream.send(format!("HTTP/1.1 101 Switching Protocols\r\n{}\r\n\r\nearly", upgrade.join("\r\n")));
    assert_eq!((client.head().all("upgrade"), &*client.bytes(5)), (vec!["websocket"], &b"early"[..]));
    client.send("typed");
    drop(client);
    assert_eq!(upstream.rest(), "typed");

    let (mut client, _, mut upstream) = peers.pass("GET /api/pty/pty_a/connect", &upgrade);
    upstream.send_head(&["HTTP/1.1 403 Forbidden", "content-length: 2"]).send("no");
    assert_eq!((&*client.head().0[0], &*client.bytes(2)), ("HTTP/1.1 403 Forbidden", &b"no"[..]));
}

#[test]
fn a_client_that_hangs_up_frees_the_upstream() {
    let peers = Peers::start();
    let (client, _, mut upstream) = peers.pass("POST /api/experimental/session/ses_a/wait", &[]);
    drop(client);
    assert_eq!(upstream.rest(), "");

    let (mut client, _, mut upstream) = peers.pass("GET /api/endless", &[]);
    upstream.send_head(&["HTTP/1.1 200 OK", "transfer-encoding: chunked"]).send("1\r\na\r\n");
    assert_eq!((&*client.head().0[0], &*client.chunk()), ("HTTP/1.1 200 OK", "a"));
    drop(client);
    assert_eq!(upstream.rest(), "");
}

#[test]
fn an_answer_that_is_cut_short_is_not_made_to_look_whole() {
    let peers = Peers::start();
    let (mut client, _, mut upstream) = peers.pass("GET /api/big", &[]);
    upstream.send_head(&["HTTP/1.1 200 OK", "transfer-encoding: chunked"]).send("1\r\na\r\n");
    assert_eq!((&*client.head().0[0], &*client.chunk()), ("HTTP/1.1 200 OK", "a"));
    drop(upstream);
    assert_eq!(client.rest(), "");

    let (mut client, _, upstream) = peers.pass("GET /api/big", &[]);
    drop(upstream);
    assert!(client.refusal("503").contains("broke off"));
}

#[test]
fn connections_to_the_upstream_are_used_again() {
    let peers = Peers::start();
    let (mut client, _, mut upstream) = peers.pass("GET /api/first", &[]);
    upstream.send_head(&["HTTP/1.1 204 No Content"]);
    client.head();
    client.ask("GET /api/second", &[]);
    assert_eq!(upstream.head().0[0], "GET /api/second HTTP/1.1");
}

#[test]
fn the_upstream_gets_its_own_password_and_never_ours_or_the_token() {
    let peers = Peers::start();
    let token = format!("authorization: Bearer {}", text(&peers.server.run_record()["token"]));
    for refused in [
        &["GET /api/session HTTP/1.1"][..],
        &["GET /api/session HTTP/1.1", &token],
        &["GET / HTTP/1.1", &token],
    ] {
        assert_eq!(peers.client().send_head(refused).refusal("401"), "Authentication required");
    }
    for ours in ["GET /backroom/nothing", "GET /antechamber/nothing"] {
        assert!(peers.client().ask(ours, &[]).refusal("404").contains("backroom does not support"));
    }
    let by_query = format!("GET /api/a?x=1&auth%5Ftoken={}&y=%20", BASIC.strip_prefix("Basic ").unwrap());
    for (sent, arrives, credentials) in [
        (&*by_query, "GET /api/a?x=1&y=%20", vec![UPSTREAM_BASIC]),
        ("GET /assets/app.js", "GET /assets/app.js", vec![]),
        ("OPTIONS /api/session", "OPTIONS /api/session", vec![]),
        ("GET /api/pty/pty_a/connect?ticket=t", "GET /api/pty/pty_a/connect?ticket=t", vec![]),
    ] {
        let mut client = peers.client();
        client.send_head(&[&format!("{sent} HTTP/1.1")]);
        let (asked, _) = peers.arrival();
        assert_eq!((&asked.0[0], asked.all("authorization")), (&format!("{arrives} HTTP/1.1"), credentials));
    }
    let shell = peers.server.shell("env");
    peers.server.ended(&shell);
    assert!(!peers.server.output(&shell).contains("its-own"));
}

#[test]
fn a_wrong_upstream_password_is_not_blamed_on_the_client() {
    let peers = Peers::start();
    let (mut client, _, mut upstream) = peers.pass("GET /api/session", &[]);
    upstream.send_head(&["HTTP/1.1 401 Unauthorized", "www-authenticate: Basic", "content-length: 0"]);
    assert!(client.refusal("503").contains("upstream_password"));
}

#[test]
fn a_script_is_refused_with_no_challenge_and_a_navigation_with_one() {
    let peers = Peers::start();
    for (mode, challenges) in [("cors", 0), ("navigate", 1)] {
        let mode = format!("sec-fetch-mode: {mode}");
        let refusal = peers.client().send_head(&["GET /api/info HTTP/1.1", &mode]).head();
        assert!(refusal.0[0].contains("401"), "{refusal:?}");
        assert_eq!(refusal.all("www-authenticate").len(), challenges);
    }
    let (mut client, _, mut upstream) = peers.pass("GET /api/session", &["sec-fetch-mode: cors"]);
    upstream.send_head(&["HTTP/1.1 401 Unauthorized", "content-length: 0"]);
    assert!(client.refusal("503").contains("upstream_password"));
}

#[test]
fn an_upstream_that_accepts_everyone_cannot_vouch_for_a_cookie() {
    let peers = Peers::start();
    let mut client = peers.client();
    client.send_head(&["GET /api/shell HTTP/1.1", "cookie: opencode_session_1=invented"]);
    for _ in 0..2 {
        let (asked, mut upstream) = peers.arrival();
        assert!(asked.lacks(&["authorization"]), "{asked:?}");
        upstream.send_head(&["HTTP/1.1 200 OK", "content-length: 0", "connection: close"]);
    }
    assert_eq!(client.refusal("401"), "Authentication required");
}

#[test]
fn a_request_that_comes_round_again_is_refused() {
    let peers = Peers::start();
    let (_client, asked, _upstream) = peers.pass("GET /api/session", &[]);
    let via = format!("via: 1.1 other, {}", asked.all("via")[0]);
    assert!(peers.client().ask("GET /api/event", &[&via]).refusal("503").contains("leads back"));
}

#[test]
fn a_bad_upstream_setting_is_refused_with_its_cause() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    for (url, cause) in [
        (&*format!("http://127.0.0.1:{port}"), "is this server itself"),
        (&format!("localhost:{port}"), "is this server itself"),
        ("https://127.0.0.1:1", "https is not supported"),
        ("http://opencode:hunter2@127.0.0.1:1", "not in the URL"),
        ("http://127.0.0.1:1/api", "no path"),
        ("http://127.0.0.1:99999", "port"),
        ("not a URL", "expected a URL"),
    ] {
        let ran = fronting(url).cli(&["serve", "--port", &port]);
        assert!(
            ran.code == 1 && ran.stderr.contains(cause) && !ran.stderr.contains("hunter2"),
            "{url}: {ran:?}"
        );
    }
    let first = Peers::start();
    let second = first.server.home.cli(&["serve", "--port", "0"]);
    assert!(second.code == 1 && second.stderr.contains("already fronts"), "{second:?}");
}

#[test]
fn an_upstream_command_that_fails_is_named_and_our_own_work_runs_on() {
    for (command, cause) in [("no-such-opencode", "cannot run no-such-opencode"), (BINARY, "--stdio")] {
        let server = fronting("").with("BACKROOM_UPSTREAM_COMMAND", command).serve();
        let message = client_of(&server).ask("GET /api/session", &[]).refusal("503");
        assert!(message.contains(command) && message.contains(cause), "{message}");
        server.shows(&server.shell("echo here"), "here");
    }
}
