//! The subcommands for the two views of work: `open` and `extension`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Subcommand;
use include_dir::{Dir, include_dir};
use serde::Deserialize;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::client::Client;
use super::servers::Place;
use super::table::{complain, printable};
use crate::json;

/// The repository is itself the extension, so the files keep the paths that they have there.
const MANIFEST: (&str, &[u8]) = ("package.json", include_bytes!("../../package.json"));
static FOLDERS: [(&str, Dir); 2] = [
    ("extensions/work-status", include_dir!("$CARGO_MANIFEST_DIR/extensions/work-status")),
    ("extensions/view", include_dir!("$CARGO_MANIFEST_DIR/extensions/view")),
];
/// The others are for the type checker.
const NEEDED_KINDS: [&str; 3] = ["html", "css", "js"];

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
            let (newest, link) = place.servers().await?.first_to_accept(page_link).await?;
            writeln!(io::stdout(), "{link}")?;
            if !print && let Err(error) = browse(&newest, &link).await {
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

/// Does not wait for the browser to exit.
async fn browse(client: &Client, link: &str) -> anyhow::Result<()> {
    match std::env::var("BROWSER") {
        Ok(browser) if !browser.is_empty() => {
            open::with_detached(link, &browser).with_context(|| format!("cannot start {browser}"))
        }
        // With no display, the system's opener may start a text browser. It must not spend the printed link.
        _ => open::that_detached(page_link(client).await?).context("cannot start a browser"),
    }
}

/// Writes the extension as a folder, or as a ZIP if the name ends in `.zip`.
pub fn write_extension(out: &Path) -> anyhow::Result<()> {
    let zipped = out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zip"));
    let written = if zipped { write_zip(out) } else { write_folder(out) };
    written.with_context(|| format!("cannot write the extension to {}", out.display()))
}

/// The files that OpenChamber needs. The manifest is first, so that a half-written folder is known to be ours.
fn extension_files() -> impl Iterator<Item = (PathBuf, &'static [u8])> {
    let in_folder = |(name, folder): &'static (&str, Dir)| {
        let files = folder.files().chain(folder.dirs().flat_map(Dir::files));
        files.map(move |file| (Path::new(name).join(file.path()), file.contents()))
    };
    let is_needed = |path: &Path| NEEDED_KINDS.iter().any(|kind| path.extension() == Some(kind.as_ref()));
    let others = FOLDERS.iter().flat_map(in_folder).filter(move |(path, _)| is_needed(path));
    std::iter::once((MANIFEST.0.into(), MANIFEST.1)).chain(others)
}

fn write_folder(folder: &Path) -> anyhow::Result<()> {
    let is_empty = !fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
    let (name, ours) = MANIFEST;
    let is_ours = fs::read(folder.join(name)).is_ok_and(|found| package_name(&found) == package_name(ours));
    ensure!(is_empty || is_ours, "the folder holds something else. Name a new or an empty one");
    for (path, content) in extension_files() {
        write(&folder.join(path), content)?;
    }
    Ok(())
}

fn package_name(manifest: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Manifest {
        name: String,
    }
    json::decode(manifest).ok().map(|Manifest { name }| name)
}

fn write_zip(out: &Path) -> anyhow::Result<()> {
    // A writer that can seek puts the sizes in each header. OpenChamber refuses data descriptors.
    let mut archive = ZipWriter::new(io::Cursor::new(Vec::new()));
    for (path, content) in extension_files() {
        archive.start_file(path.to_string_lossy(), SimpleFileOptions::default())?;
        archive.write_all(content)?;
    }
    Ok(write(out, archive.finish()?.get_ref())?)
}

fn write(file: &Path, content: &[u8]) -> io::Result<()> {
    if let Some(folder) = file.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::write(file, content)
}
