//! The subcommands for the two views of work: `open` and `extension`.

use std::fs;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use clap::Subcommand;
use serde::Deserialize;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::client::Client;
use super::servers::Place;
use super::table::{complain, printable};
use crate::json;

macro_rules! embedded {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../extensions/work-status/", $name)))),*] };
}

/// The manifest is first, so that a folder that was half written is known for ours.
const EXTENSION: &[(&str, &str)] = &embedded![
    "package.json",
    "section/host.js",
    "section/index.html",
    "section/section.css",
    "section/section.js",
    "service/main.js",
    "service/servers.js",
    "view/actions.js",
    "view/plans.js",
    "view/dom.js",
    "view/journal.js",
    "view/log.js",
    "view/polling.js",
    "view/view.css",
    "view/format.js",
    "view/work.css",
    "view/work.js"
];

#[derive(Subcommand)]
pub enum Verb {
    /// Open the status page by a one-time link, and print the link
    Open {
        /// Only print the link
        #[arg(long)]
        print: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Write the Work Status extension for OpenChamber
    Extension {
        /// A folder, or a file whose name ends in .zip
        #[arg(long, value_name = "PATH")]
        out: PathBuf,
    },
}

pub async fn perform(verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::Open { print, place } => {
            let newest = place.servers().await?.clients().next().context("no server is running")?;
            let link = page_link(&newest).await?;
            writeln!(io::stdout(), "{link}")?;
            if !print && let Err(error) = browse(&link) {
                complain(&error.context("open the link yourself"));
            }
        }
        Verb::Extension { out } => {
            let out = std::path::absolute(out)?;
            write_extension(&out)?;
            // OpenChamber asks for an absolute path.
            writeln!(io::stdout(), "{}", printable(&out.to_string_lossy()))?;
        }
    }
    Ok(())
}

/// A new one-time link to a server's status page.
pub async fn page_link(client: &Client) -> anyhow::Result<String> {
    client.post("/backroom/link", &()).await
}

/// Does not wait, because a browser may be its own opener.
fn browse(link: &str) -> anyhow::Result<()> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let opener = match variable("BROWSER") {
        Some(browser) => browser,
        None if cfg!(target_os = "macos") => "open".into(),
        None => {
            // With no display, xdg-open would spend the link on a text browser.
            variable("DISPLAY").or_else(|| variable("WAYLAND_DISPLAY")).context("there is no display")?;
            "xdg-open".into()
        }
    };
    let mut command = Command::new(&opener);
    command.arg(link).process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().map(drop).with_context(|| format!("cannot start {}", opener.display()))
}

/// Writes the extension as a folder, or as a ZIP if the name ends in `.zip`.
pub fn write_extension(out: &Path) -> anyhow::Result<()> {
    let zipped = out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zip"));
    let written = if zipped { write_zip(out) } else { write_folder(out) };
    written.with_context(|| format!("cannot write the extension to {}", out.display()))
}

fn write_folder(folder: &Path) -> anyhow::Result<()> {
    #[derive(Deserialize, PartialEq)]
    struct Manifest {
        name: String,
    }
    let (name, ours) = EXTENSION[0];
    let found = fs::read(folder.join(name)).ok().and_then(|theirs| json::decode::<Manifest>(&theirs).ok());
    let taken = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
    ensure!(
        !taken || found == Some(json::decode(ours.as_bytes())?),
        "the folder holds something else. Name a new or an empty one"
    );
    for (name, source) in EXTENSION {
        write(&folder.join(name), source.as_bytes())?;
    }
    Ok(())
}

fn write_zip(file: &Path) -> anyhow::Result<()> {
    // A writer that can seek puts the sizes in each header. OpenChamber refuses data descriptors.
    let mut archive = ZipWriter::new(io::Cursor::new(Vec::new()));
    for (name, source) in EXTENSION {
        archive.start_file(*name, SimpleFileOptions::default())?;
        archive.write_all(source.as_bytes())?;
    }
    Ok(write(file, archive.finish()?.get_ref())?)
}

fn write(file: &Path, content: &[u8]) -> io::Result<()> {
    file.parent().map(fs::create_dir_all).transpose()?;
    fs::write(file, content)
}
