//! `GET /backroom/work`: running work, of this server or of all, and pages of endings.

use std::collections::{HashMap, HashSet};
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::State;
use futures_util::future::join_all;
use serde::Deserialize;

use super::find::{Project, Scope};
use crate::board::Item;
use crate::http::peers;
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::opencode::{SessionId, ShellId};
use crate::util::Millis;

const MAX_LISTED_ENDINGS: u64 = 10_000;

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Servers {
    Own,
    All,
}

/// `ENDED_AT,ID` of the last ending of the page before.
struct Before(Millis, ShellId);

impl FromStr for Before {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once(',').and_then(|(at, id)| Some(Self(at.parse().ok()?, id.parse().ok()?)));
        parts.ok_or("expected the endedAt and the id of an item, with a comma between them")
    }
}

/// Running work, and then the `ended` newest endings. A page that follows another has endings only.
pub async fn list(State(app): App, query: Query) -> Answer<Json<Vec<Item>>> {
    let session: Option<SessionId> = query.parse("session")?;
    let limit = query.count("ended")?.unwrap_or(0).min(MAX_LISTED_ENDINGS) as u32;
    let before = query.parse("before")?.map(|Before(at, id)| (at, id));
    let all_servers = query.choice("servers")? == Some(Servers::All);

    let mut elsewhere = Vec::new();
    let mut works = Vec::new();
    if before.is_none() {
        app.watching.refresh().await;
        if all_servers {
            elsewhere = running_elsewhere(&app).await?;
        }
        works = app.board.running(|work| session.is_none() || work.session == session);
    }
    let sessions = session.as_ref().map(std::slice::from_ref);
    works.extend(app.store.endings.before(sessions, before, limit).await?.into_iter().map(Arc::new));
    let own = app.board.lists.sampled_items(works).await;

    // What was taken over or has ended in the meantime is listed once, as it is now.
    let listed: HashSet<_> = own.iter().map(|item| &item.id).collect();
    elsewhere.retain(|item| !listed.contains(&item.id) && (session.is_none() || item.session == session));
    let mut items = elsewhere;
    items.extend(own);
    if limit == 0 {
        items.retain(|item| item.ended_at.is_none());
    }
    keep_those_asked_for(&app, &query, &mut items).await?;
    name_subagents(&app, &mut items).await?;
    Ok(Json(items))
}

/// Keeps the items in the project of the query's `directory`, if it has one.
pub(super) async fn keep_those_asked_for(app: &Services, query: &Query, items: &mut Vec<Item>) -> Answer<()> {
    let Some(directory) = query.text("directory") else { return Ok(()) };
    let (project, scope) = (Project::of(app, directory).await, query.choice("scope")?.unwrap_or(Scope::All));
    let if_inside = async |directory: String| project.has(&directory, scope).await.then_some(directory);
    let directories: HashSet<_> = items.iter().map(|item| item.directory.clone()).collect();
    let inside: HashSet<_> =
        join_all(directories.into_iter().map(if_inside)).await.into_iter().flatten().collect();
    items.retain(|item| inside.contains(&item.directory));
    Ok(())
}

async fn name_subagents(app: &Services, items: &mut [Item]) -> Answer<()> {
    let mut titles = HashMap::new();
    for item in items {
        let Some(session) = &item.session else { continue };
        if !titles.contains_key(session) {
            let record = app.store.sessions.get(session).await?.filter(|record| record.subagent.is_some());
            titles.insert(session.clone(), record.and_then(|record| record.info.title));
        }
        item.subagent = titles[session].clone();
    }
    Ok(())
}

/// The running work of all other servers. That of a dead or silent server is listed without its usage.
pub async fn running_elsewhere(app: &Services) -> Answer<Vec<Item>> {
    let mut items = Vec::new();
    let mut answered = vec![app.store.server().clone()];
    let mut silent = HashMap::new();
    for (server, answer) in peers::ask_others::<Vec<Item>>(&app.store, "/backroom/work").await {
        if let Some(listed) = answer {
            items.extend(listed.into_iter().map(|item| Item { server: Some(server.url.clone()), ..item }));
            answered.push(server.name);
        } else {
            silent.insert(server.name, server.url);
        }
    }
    for (work, owner) in app.store.work.running_except(&answered).await? {
        let server = silent.get(&owner).cloned();
        items.push(Item { server, server_silent: Some(true), ..app.board.item(&work) });
    }
    Ok(items)
}
