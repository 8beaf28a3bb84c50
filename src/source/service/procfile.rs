//! Reads a Procfile, and the `.env` beside it.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::env_file;
use crate::util::{decode_text, read_limited};
use crate::work::check_name;

const MAX_FILE_BYTES: usize = 1 << 20;
/// How far apart the ports of a Procfile's lines are, when `PORT` is set.
const PORT_STEP: usize = 100;

pub struct Procfile {
    /// In the file's order. There is at least one.
    pub entries: Vec<Entry>,
    /// What `.env` sets.
    pub variables: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub name: String,
    pub command: String,
    /// Its place in the series that begins with `PORT`, if that is set.
    pub port: Option<u16>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {reason}", file.display())]
pub struct BadFile {
    file: PathBuf,
    reason: String,
}

/// The message does not quote the line, which may hold a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {0}: {1}")]
pub struct BadLine(pub usize, pub String);

impl BadFile {
    fn new(file: &Path, reason: impl ToString) -> Self {
        Self { file: file.to_owned(), reason: reason.to_string() }
    }
}

impl Procfile {
    /// `environment` is that of whoever runs `up`. It blocks.
    pub fn read(file: &Path, environment: &BTreeMap<String, String>) -> Result<Self, BadFile> {
        let text = read_text(file).map_err(|error| BadFile::new(file, error))?;
        let mut entries = parse(&text).map_err(|error| BadFile::new(file, error))?;
        if entries.is_empty() {
            return Err(BadFile::new(file, "it has no line such as `web: npm run dev`"));
        }
        let env_file = file.with_file_name(".env");
        let variables = match read_text(&env_file) {
            Ok(text) => {
                env_file::parse(&text, environment).map_err(|error| BadFile::new(&env_file, error))?
            }
            // That includes a folder: `.env` is also a usual name for Python's virtual environment.
            Err(error) if error.kind() == io::ErrorKind::NotFound => BTreeMap::new(),
            Err(error) => return Err(BadFile::new(&env_file, error)),
        };
        let first_port = variables.get("PORT").or(environment.get("PORT")).map(|port| port.trim());
        if let Some(first) = first_port.filter(|port| !port.is_empty()) {
            let blamed = if variables.contains_key("PORT") { &env_file } else { file };
            number_ports(&mut entries, first).map_err(|reason| BadFile::new(blamed, reason))?;
        }
        Ok(Self { entries, variables })
    }

    /// `file` is where it was read from.
    pub fn entry(&self, name: &str, file: &Path) -> Result<&Entry, BadFile> {
        self.entries.iter().find(|entry| entry.name == name).ok_or_else(|| {
            let names = Vec::from_iter(self.entries.iter().map(|entry| &*entry.name)).join(", ");
            BadFile::new(file, format!("it has no service named {name}. It has {names}"))
        })
    }
}

fn read_text(file: &Path) -> io::Result<String> {
    decode_text(&read_limited(file, MAX_FILE_BYTES)?)
}

fn parse(text: &str) -> Result<Vec<Entry>, BadLine> {
    let mut entries = Vec::new();
    let mut lines_by_name = BTreeMap::new();
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let bad = |reason: &str| BadLine(number, reason.to_owned());
        let (name, command) = split(line).ok_or_else(|| bad("expected a name, a colon and a command"))?;
        check_name(name).map_err(|error| bad(&error.to_string()))?;
        if command.is_empty() {
            return Err(bad(&format!("{name} has no command")));
        }
        if command.contains('\0') {
            return Err(bad("it holds a NUL character"));
        }
        if let Some(earlier) = lines_by_name.insert(name, number) {
            return Err(bad(&format!("{name} is already defined in line {earlier}")));
        }
        entries.push(Entry { name: name.to_owned(), command: command.to_owned(), port: None });
    }
    Ok(entries)
}

/// The name may have colons of its own, as in `watch:css: npm run css`.
fn split(line: &str) -> Option<(&str, &str)> {
    let first_word = line.split_whitespace().next()?;
    let colon = if first_word.ends_with(':') { first_word.len() - 1 } else { line.find(':')? };
    Some((line[..colon].trim_end(), line[colon + 1..].trim_start()))
}

fn number_ports(entries: &mut [Entry], first: &str) -> Result<(), String> {
    let number = first.parse::<u16>().ok().filter(|&port| port > 0);
    let mut ports =
        (number.ok_or(format!("PORT is {first:?}, which is no port"))?..=u16::MAX).step_by(PORT_STEP);
    for entry in entries {
        entry.port =
            Some(ports.next().ok_or(format!("PORT is {first}, which leaves no port for {}", entry.name))?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(procfile: &[u8], env_file: &str, environment: &[(&str, &str)]) -> Result<Procfile, String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("Procfile"), procfile).unwrap();
        std::fs::write(folder.path().join(".env"), env_file).unwrap();
        let environment = environment.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Procfile::read(&folder.path().join("Procfile"), &environment)
            .map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
    }

    #[test]
    fn a_procfile_reads_the_same_however_it_was_saved() {
        let plain = "# Stack\nweb: serve --bind a:1 # é\n\nwatch:css: make\nworker:work a:b\n  db :\tpg  ";
        let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [plain.as_bytes(), windows.as_bytes(), &utf16] {
            let entries = read(bytes, "", &[]).unwrap().entries;
            assert_eq!(
                Vec::from_iter(entries.iter().map(|entry| (&*entry.name, &*entry.command))),
                [
                    ("web", "serve --bind a:1 # é"),
                    ("watch:css", "make"),
                    ("worker", "work a:b"),
                    ("db", "pg")
                ]
            );
        }
    }

    #[test]
    fn a_fault_is_named_with_its_file_and_line() {
        for (procfile, env_file, start) in [
            ("a: x\n\nnpm start", "", "Procfile: line 3: expected a name, a colon and a command"),
            ("my web: x", "", "Procfile: line 1: \"my web\" will not do"),
            ("a:", "", "Procfile: line 1: a has no command"),
            ("a: x\na: y", "", "Procfile: line 2: a is already defined in line 1"),
            ("# nothing", "", "Procfile: it has no line"),
            ("a: x", "A=1\nB", ".env: line 2: "),
            ("a: x", "PORT=http", ".env: PORT is \"http\", which is no port"),
            ("a: x\nb: y", "PORT=65500", ".env: PORT is 65500, which leaves no port for b"),
        ] {
            let error = read(procfile.as_bytes(), env_file, &[]).err().unwrap();
            assert!(error.starts_with(start), "{error}");
        }
    }

    #[test]
    fn a_port_that_is_set_begins_a_series() {
        let ports = |env_file, environment| {
            let entries = read(b"a: x\nb: y", env_file, environment).unwrap().entries;
            Vec::from_iter(entries.into_iter().flat_map(|entry| entry.port))
        };
        assert_eq!(ports("PORT=3000", &[("PORT", "5000")]), [3000, 3100]);
        assert_eq!(ports("", &[("PORT", "5000")]), [5000, 5100]);
        assert!(ports("PORT=", &[("PORT", "5000")]).is_empty() && ports("", &[]).is_empty());
    }
}
