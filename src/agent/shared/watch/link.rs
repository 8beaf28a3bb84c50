//! Which agents the person has connected, and what their links are made of.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::json;
use crate::store::StateDir;
use crate::util::{create_private_dir, write_atomically};

/// The hidden subcommand that links run.
pub const LINK_SUBCOMMAND: &str = "__link";
/// Every file of a link has this text. A file without it is the person's, and is never replaced or removed.
pub const SIGNATURE: &str = "Written by backroom connect";
/// The scripts in `extensions/links/` have this in place of their `Link`.
const PLACEHOLDER: &str = r#"{ program: "", state: "", tools: false }"#;

/// How a link reaches backroom.
#[derive(Clone, Serialize, Deserialize)]
pub struct Link {
    pub program: String,
    pub state: String,
    /// It also gives the agent the tools of `backroom mcp`.
    pub tools: bool,
}

pub struct LinkFile {
    pub path: PathBuf,
    pub content: String,
}

/// `connected/NAME.json`
#[derive(Serialize, Deserialize)]
pub struct LinkRecord {
    pub link: Link,
    pub files: BTreeSet<PathBuf>,
    /// The folders that were created for the files.
    pub folders: BTreeSet<PathBuf>,
}

impl Link {
    /// The arguments of the MCP server. An agent may give it none of the variables that name the state directory.
    pub fn mcp_arguments(&self) -> [&str; 3] {
        ["mcp", "--state-dir", &self.state]
    }
}

impl LinkFile {
    pub fn script(path: PathBuf, source: &str, link: &Link) -> Self {
        Self { path, content: source.replacen(PLACEHOLDER, &json::encode(link), 1) }
    }

    pub fn json(path: PathBuf, value: &serde_json::Value) -> Self {
        Self { path, content: format!("{value:#}\n") }
    }
}

impl LinkRecord {
    pub fn exists(state: &StateDir, agent: &str) -> bool {
        Self::file(state, agent).exists()
    }

    /// The names of the connected agents.
    pub fn all(state: &StateDir) -> Vec<String> {
        let files = fs::read_dir(state.connected()).into_iter().flatten().flatten();
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".json")?.to_owned())).collect()
    }

    pub fn read(state: &StateDir, agent: &str) -> Option<Self> {
        json::decode(&fs::read(Self::file(state, agent)).ok()?).ok()
    }

    pub fn save(&self, state: &StateDir, agent: &str) -> io::Result<()> {
        create_private_dir(&state.connected())?;
        write_atomically(&Self::file(state, agent), json::line(self).as_bytes())
    }

    pub fn file(state: &StateDir, agent: &str) -> PathBuf {
        state.connected().join(format!("{agent}.json"))
    }
}
