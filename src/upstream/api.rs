//! Our own calls to the upstream, as opposed to those that we pass on.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use axum::body::Body;
use hyper::{HeaderMap, Method, Request, StatusCode, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::client::CALL_TIMEOUT;
use super::{Client, Error, Fault};
use crate::json::{self, Object, RawObject};
use crate::opencode::{Data, Located, Location, MessageId, OutputPage, SessionId, ShellId, ShellInfo};

const PAIRING_TIMEOUT: Duration = Duration::from_secs(30);
/// The upstream answers an interrupt only when the child's tools have ended.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(60);
const OUTPUT_PAGE_BYTES: u64 = 256 << 10;

/// A message for a session's agent.
#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Synthetic {
    pub id: Option<MessageId>,
    pub text: String,
    pub description: Option<String>,
    pub metadata: Option<RawObject>,
    /// Whether it starts a turn.
    pub resume: bool,
}

#[derive(Deserialize)]
struct Interrupted {
    interrupted: bool,
}

/// The calls that answer an `Option` give `None` for what the upstream does not know.
#[derive(Clone)]
pub struct Api {
    pub(super) client: Client,
}

impl Api {
    pub async fn info(&self) -> Result<Option<Object>, Error> {
        self.client.get("/api/info").await
    }

    /// The locations that it has loaded. Only those can have shells.
    pub async fn locations(&self) -> Result<Option<Vec<Location>>, Error> {
        self.client.get("/api/debug/location").await
    }

    pub async fn shells(&self, location: &Location) -> Result<Option<Vec<ShellInfo>>, Error> {
        self.get_located(&format!("/api/shell?{}", query(location))).await
    }

    pub async fn shell(&self, location: &Location, id: &ShellId) -> Result<Option<ShellInfo>, Error> {
        self.get_located(&format!("/api/shell/{id}?{}", query(location))).await
    }

    pub async fn output(
        &self,
        location: &Location,
        id: &ShellId,
        cursor: u64,
    ) -> Result<Option<OutputPage>, Error> {
        let page = format!("cursor={cursor}&limit={OUTPUT_PAGE_BYTES}");
        self.get_located(&format!("/api/shell/{id}/output?{}&{page}", query(location))).await
    }

    /// The upstream signals the shell's group, discards its output, and answers without waiting.
    pub async fn delete_shell(&self, location: &Location, id: &ShellId) -> Result<(), Error> {
        self.change(Method::DELETE, &format!("/api/shell/{id}?{}", query(location)), Body::empty()).await
    }

    pub async fn tell(&self, session: &SessionId, message: &Synthetic) -> Result<(), Error> {
        self.change(Method::POST, &format!("/api/session/{session}/synthetic"), json::encode(message).into())
            .await
    }

    /// Whether it accepts a client's pairing cookie or token. It judges a cookie by the host and the origin too.
    pub async fn accepts_pairing(&self, client: &HeaderMap) -> Result<bool, Error> {
        let mut credentials = HeaderMap::new();
        for name in [header::AUTHORIZATION, header::COOKIE, header::HOST, header::ORIGIN] {
            for value in client.get_all(&name) {
                credentials.append(&name, value.clone());
            }
        }
        // An upstream that asks nobody for a password proves nothing by accepting this client.
        let (with, without) =
            tokio::try_join!(self.status_for(credentials), self.status_for(HeaderMap::new()))?;
        Ok(with == StatusCode::OK && without == StatusCode::UNAUTHORIZED)
    }

    /// The status of its health check for a request with these headers, and without our password.
    async fn status_for(&self, headers: HeaderMap) -> Result<StatusCode, Error> {
        let mut request = Request::get("/api/info").body(Body::empty()).expect("the target is valid");
        *request.headers_mut() = headers;
        let call = async {
            let (head, body) = self.client.send(request, false).await?.into_parts();
            // The connection can be used again only once the body has been read.
            let _ = self.client.decode::<IgnoredAny>(body).await;
            Ok(head.status)
        };
        self.client.within(PAIRING_TIMEOUT, call).await
    }

    /// Whether it ended a turn.
    pub(super) async fn interrupt(&self, session: &SessionId, resume: bool) -> Result<Option<bool>, Error> {
        let target = format!("/api/session/{session}/interrupt?resume={resume}");
        let answer = self.client.call::<Interrupted>(Method::POST, &target, Body::empty(), INTERRUPT_TIMEOUT);
        Ok(answer.await?.map(|answer| answer.interrupted))
    }

    /// The sessions that have a turn running.
    pub(super) async fn running_sessions(&self) -> Result<HashSet<SessionId>, Error> {
        let active = self.client.get::<Data<HashMap<SessionId, IgnoredAny>>>("/api/session/active").await?;
        Ok(active.map(|active| active.data.into_keys().collect()).unwrap_or_default())
    }

    async fn get_located<T: DeserializeOwned>(&self, target: &str) -> Result<Option<T>, Error> {
        Ok(self.client.get::<Located<T>>(target).await?.map(|located| located.data))
    }

    async fn change(&self, method: Method, target: &str, body: Body) -> Result<(), Error> {
        let answer = self.client.call::<IgnoredAny>(method, target, body, CALL_TIMEOUT).await?;
        answer
            .map(drop)
            .ok_or_else(|| self.client.error(Fault::Unexpected(StatusCode::NOT_FOUND.to_string())))
    }
}

fn query(location: &Location) -> String {
    format!("location%5Bdirectory%5D={}", utf8_percent_encode(&location.directory, NON_ALPHANUMERIC))
}
