//! How this program was installed. That decides how it is upgraded and removed, and which path of it may be recorded.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, anyhow};
use percent_encoding::percent_decode_str;
use semver::Version;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::settings::Settings;
use crate::store::StateDir;
use crate::util::{create_private_dir, read_limited};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const NPM_PACKAGE: &str = "backroom-cli";
/// The repository whose releases have this program. The workflow that builds a release sets it.
const REPOSITORY: Option<&str> = option_env!("BACKROOM_REPOSITORY");
const MAX_CARGO_RECORD_BYTES: usize = 1 << 20;

pub struct Installation {
    pub program: PathBuf,
    method: Method,
}

enum Method {
    /// `install.sh` put it in `~/.local/bin`.
    Script,
    Cargo {
        root: PathBuf,
        source: String,
    },
    NpmGlobal {
        prefix: PathBuf,
    },
    /// It is in the cache of `npx`, or is our copy of such a program.
    Npx,
    /// It is in some other `node_modules`, which is in `folder`.
    Package {
        folder: PathBuf,
    },
    /// Cargo has built it in a clone, or it was unpacked by hand.
    ByHand,
}

impl Installation {
    pub fn of_this_program(state: &StateDir) -> anyhow::Result<Self> {
        let program = own_program()?;
        let is_at = |path: PathBuf| path.canonicalize().is_ok_and(|path| path == program);
        let method = if is_at(state.program_copy()) {
            Method::Npx
        } else if let Some(method) = Method::of_package(&program).or_else(|| Method::of_cargo(&program)) {
            method
        } else if std::env::home_dir()
            .is_some_and(|home| is_own_file(&home.join(".local/bin/backroom"), &program))
        {
            Method::Script
        } else {
            Method::ByHand
        };
        Ok(Self { program, method })
    }

    /// A path of this program that outlasts an upgrade and a cleared cache. `secure` must be called before it is used.
    pub fn lasting_path(&self, state: &StateDir) -> PathBuf {
        if self.method.may_vanish() {
            return state.program_copy();
        }
        // A package manager keeps its link on `PATH`, and moves the program behind it with each version.
        let leads_here =
            |link: &PathBuf| link.is_absolute() && link.canonicalize().is_ok_and(|to| to == self.program);
        which::which("backroom").ok().filter(leads_here).unwrap_or_else(|| self.program.clone())
    }

    /// Makes sure that `lasting_path` has this program.
    pub fn secure(&self, state: &StateDir) -> anyhow::Result<()> {
        if !self.method.may_vanish() {
            return Ok(());
        }
        let copy = state.program_copy();
        copy_program(&self.program, &copy).with_context(|| format!("cannot write {}", copy.display()))
    }

    /// Whether the program is one file that nothing else keeps a record of.
    pub fn is_ours_to_delete(&self) -> bool {
        matches!(self.method, Method::Script)
    }

    /// What the person must do to remove the program, if anything.
    pub fn how_to_remove(&self) -> Option<String> {
        Some(match &self.method {
            Method::Script | Method::Npx => return None,
            Method::Cargo { root, .. } => format!("run `cargo uninstall --root {} backroom`", quoted(root)),
            Method::NpmGlobal { prefix } => {
                format!("run `npm uninstall -g --prefix {} {NPM_PACKAGE}`", quoted(prefix))
            }
            Method::Package { folder } => format!("remove {NPM_PACKAGE} from {}", folder.display()),
            Method::ByHand => format!("delete {}", self.program.display()),
        })
    }

    fn how_to_upgrade(&self) -> String {
        match (&self.method, REPOSITORY) {
            (Method::Script, Some(repository)) => {
                format!("Run `curl -fsSL {repository}/releases/latest/download/install.sh | sh`")
            }
            (Method::Script, None) => "Run `sh install.sh` with the files of the new release".to_owned(),
            (Method::Cargo { root, source }, _) => format!("Run `{}`", cargo_install(root, source)),
            (Method::NpmGlobal { prefix }, _) => {
                format!("Run `npm install -g --prefix {} {NPM_PACKAGE}@latest`", quoted(prefix))
            }
            (Method::Npx, _) => format!("Run `npx {NPM_PACKAGE}@latest version`"),
            (Method::Package { folder }, _) => {
                format!("Update {NPM_PACKAGE} in {}, and run `backroom version`", folder.display())
            }
            (Method::ByHand, _) => {
                format!("Build {} again, or move a new release's program over it", self.program.display())
            }
        }
    }
}

impl Method {
    fn of_package(program: &Path) -> Option<Self> {
        let outermost = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last()?;
        let folder = outermost.parent()?;
        Some(match folder.parent() {
            Some(cache) if cache.ends_with("_npx") => Self::Npx,
            Some(prefix) if folder.ends_with("lib") => Self::NpmGlobal { prefix: prefix.to_owned() },
            _ => Self::Package { folder: folder.to_owned() },
        })
    }

    /// Cargo lists what it has installed beside `bin/`, by keys such as `backroom 0.2.0 (git+URL#COMMIT)`.
    fn of_cargo(program: &Path) -> Option<Self> {
        #[derive(Deserialize)]
        struct Installed {
            v1: BTreeMap<String, IgnoredAny>,
        }
        let root = program.parent()?.parent()?;
        let record = read_limited(&root.join(".crates.toml"), MAX_CARGO_RECORD_BYTES).ok()?;
        let installed: Installed = toml::from_slice(&record).ok()?;
        let ours = format!("backroom {VERSION} (");
        let source = installed.v1.keys().find_map(|key| key.strip_prefix(&ours)?.strip_suffix(')'))?;
        Some(Self::Cargo { root: root.to_owned(), source: source.to_owned() })
    }

    /// Whether the program's path may be gone while backroom is still wanted.
    fn may_vanish(&self) -> bool {
        matches!(self, Self::Npx | Self::Package { .. })
    }
}

/// Whether `version` is that of an earlier release than this program's.
pub fn is_older(version: &str) -> bool {
    let ours = Version::parse(VERSION).expect("Cargo has checked the version");
    Version::parse(version).is_ok_and(|version| version < ours)
}

/// We cannot upgrade ourselves, and OpenChamber takes success to mean that we did.
pub fn upgrade() -> anyhow::Result<()> {
    let installation = Installation::of_this_program(&Settings::default().complete()?.state()?)?;
    Err(anyhow!(
        "this is backroom {VERSION}, which does not upgrade itself.\n{}.\n\
         Then restart OpenChamber or `backroom serve`, if you use one. Sessions, logs and kept work stay.",
        installation.how_to_upgrade()
    ))
}

/// A newer program from `npx` renews the copy that `setup` and `connect` have recorded, whatever it was asked to do.
pub fn renew_copy() -> anyhow::Result<()> {
    let Ok(program) = own_program() else { return Ok(()) };
    if !Method::of_package(&program).is_some_and(|method| method.may_vanish()) {
        return Ok(());
    }
    // What is wrong with the settings is for the subcommand to say.
    let Ok(state) = Settings::default().complete().and_then(|settings| settings.state()) else {
        return Ok(());
    };
    let copy = state.program_copy();
    if is_own_file(&copy, &program) {
        return Ok(());
    }
    let said = Command::new(&copy).arg("version").output().map(|output| output.stdout).unwrap_or_default();
    if String::from_utf8_lossy(&said).trim().strip_prefix("backroom ").is_some_and(is_older) {
        copy_program(&program, &copy).with_context(|| format!("cannot renew {}", copy.display()))?;
    }
    Ok(())
}

fn own_program() -> anyhow::Result<PathBuf> {
    std::env::current_exe().and_then(fs::canonicalize).context("cannot find backroom's own program")
}

/// A link at `path` is somebody else's way of installing.
fn is_own_file(path: &Path, program: &Path) -> bool {
    !path.is_symlink() && path.canonicalize().is_ok_and(|path| path == program)
}

/// A running program must not be written to, so the copy is renamed into place.
fn copy_program(program: &Path, to: &Path) -> std::io::Result<()> {
    let folder = to.parent().unwrap_or(to);
    create_private_dir(folder)?;
    let copy = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
    fs::copy(program, &copy)?;
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o700))?;
    Ok(copy.persist(to)?)
}

/// The command that installs from one of Cargo's sources again. A pinned tag or commit is left out.
fn cargo_install(root: &Path, source: &str) -> String {
    let install = format!("cargo install --locked --root {}", quoted(root));
    if let Some(folder) = source.strip_prefix("path+file://") {
        let folder = quoted(Path::new(&*percent_decode_str(folder).decode_utf8_lossy()));
        return format!("git -C {folder} pull && {install} --path {folder}");
    }
    let Some(address) = source.strip_prefix("git+").and_then(|address| address.split('#').next()) else {
        return format!("{install} backroom");
    };
    let (url, query) = address.split_once('?').unwrap_or((address, ""));
    let branch = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "branch");
    let branch =
        branch.map(|(_, name)| format!(" --branch {}", shell_words::quote(&name))).unwrap_or_default();
    format!("{install} --git {}{branch}", shell_words::quote(url))
}

fn quoted(path: &Path) -> String {
    shell_words::quote(&path.to_string_lossy()).into_owned()
}
