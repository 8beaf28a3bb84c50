//! The request that `wait --http` makes.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::body::Body;
use futures_util::FutureExt;
use futures_util::future::select_ok;
use hyper::http::uri::{Authority, PathAndQuery};
use hyper::{Request, StatusCode, Uri, header};
use tokio::net::TcpStream;

use crate::http::peers::exchange;

/// A dev server may compile a page when it is first asked for it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const LOOPBACK: [&str; 2] = ["127.0.0.1", "::1"];

#[derive(Clone)]
pub struct HttpTarget {
    /// With none, it is a path on one of the work's ports.
    authority: Option<Authority>,
    path: PathAndQuery,
}

impl FromStr for HttpTarget {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        ensure!(
            text.starts_with('/') || text.starts_with("http://"),
            "expected a path such as /health, or a URL that starts with http://. For https, use --port"
        );
        let uri: Uri = text.parse()?;
        let path =
            format!("{}{}", uri.path(), uri.query().map_or(String::new(), |query| format!("?{query}")));
        Ok(Self { authority: uri.authority().cloned(), path: path.parse()? })
    }
}

impl fmt::Display for HttpTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.authority {
            Some(authority) => write!(f, "http://{authority}{}", self.path),
            None => self.path.fmt(f),
        }
    }
}

impl HttpTarget {
    pub fn needs_port(&self) -> bool {
        self.authority.is_none()
    }

    /// Gives a URL that answered with a status below 400, or else what happened instead. A path is tried on all of
    /// `ports` at once.
    pub async fn probe(&self, ports: &[u16]) -> Result<String, String> {
        let places = match &self.authority {
            Some(authority) => vec![(authority.host(), authority.port_u16().unwrap_or(80))],
            None => ports.iter().map(|&port| ("localhost", port)).collect(),
        };
        let tries = places.into_iter().map(|(host, port)| {
            let url = format!("http://{host}:{port}{}", self.path);
            let judge = |answer| match answer {
                Ok(Ok(status)) if status < StatusCode::BAD_REQUEST => Ok(url),
                Ok(Ok(status)) => Err(format!("{url} last answered {status}")),
                Ok(Err(error)) => Err(format!("{url}: {error:#}")),
                Err(_) => Err(format!("{url} did not answer within {} s", ANSWER_TIMEOUT.as_secs())),
            };
            Box::pin(tokio::time::timeout(ANSWER_TIMEOUT, self.get(host, port)).map(judge))
        });
        select_ok(tries).await.map(|(url, _)| url)
    }

    async fn get(&self, host: &str, port: u16) -> anyhow::Result<StatusCode> {
        // A server that was told "localhost" may listen on either address, whichever of them the name has here.
        let hosts = if host == "localhost" { &LOOPBACK[..] } else { &[host.trim_matches(['[', ']'])] };
        let connections = hosts.iter().map(|&host| Box::pin(TcpStream::connect((host, port))));
        let (stream, _) = select_ok(connections).await.ok().context("it took no connection")?;
        let request = Request::get(self.path.as_str())
            .header(header::HOST, format!("{host}:{port}"))
            .header(header::ACCEPT, "text/html, */*");
        Ok(exchange(stream, request.body(Body::empty())?).await?.status())
    }
}
