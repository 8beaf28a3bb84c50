//! The flags in the person's command for Codex. They are made for its terminal, and its app server ignores most of
//! them in silence. So each is repeated as a setting, or refused.

use std::path::Path;

use crate::json::Object;

/// The flags that the app server obeys, or that only concern the terminal's look.
const HARMLESS: [&str; 7] =
    ["-c", "--config", "--enable", "--disable", "--strict-config", "--no-alt-screen", "--no-daemon"];
/// The long flags that no setting stands for. A wrapper's own flags are told from Codex's by this list.
const UNSUPPORTED: [&str; 11] = [
    "--add-dir",
    "--approve-for-me",
    "--cd",
    "--cloud",
    "--dangerously-bypass-hook-trust",
    "--full-auto",
    "--local-provider",
    "--oss",
    "--profile",
    "--remote",
    "--worktree",
];

/// Each is a key of `config.toml` with its value.
#[derive(Debug, Default, PartialEq)]
pub struct Overrides(Vec<(&'static str, String)>);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FlagError {
    #[error(
        "Codex's app server does not obey {0}. Put the setting in config.toml, or pass it as -c KEY=VALUE"
    )]
    Unsupported(String),
    #[error("{0} needs a value")]
    NoValue(String),
}

impl Overrides {
    /// The flags after the word that names Codex are its own. With no such word, only the long flags that we know are.
    pub fn of_command(words: &[String]) -> Result<Self, FlagError> {
        let named_at = words.iter().position(|word| names_codex(word));
        let mut words = words[named_at.unwrap_or(0)..].iter();
        let mut settings = Vec::new();
        while let Some(word) = words.next() {
            let is_long = word.starts_with("--");
            if !is_long && (named_at.is_none() || !word.starts_with('-')) {
                continue;
            }
            let (flag, attached) = match word.split_once('=') {
                Some(parts) if is_long => parts,
                _ if is_long => (&**word, ""),
                _ => word.split_at(word.ceil_char_boundary(2)),
            };
            let mut value = || {
                let given =
                    if attached.is_empty() { words.next().map(String::as_str) } else { Some(attached) };
                let given = given.ok_or_else(|| FlagError::NoValue(flag.to_owned()));
                given.map(|value| value.trim_start_matches('=').to_owned())
            };
            match flag {
                "-m" | "--model" => settings.push(("model", value()?)),
                "-s" | "--sandbox" => settings.push(("sandbox_mode", value()?)),
                "-a" | "--ask-for-approval" => settings.push(("approval_policy", value()?)),
                "--search" => settings.push(("web_search", "live".to_owned())),
                "--yolo" | "--dangerously-bypass-approvals-and-sandbox" => settings.extend([
                    ("sandbox_mode", "danger-full-access".to_owned()),
                    ("approval_policy", "never".to_owned()),
                ]),
                _ if flag == "--" || HARMLESS.contains(&flag) => {}
                _ if named_at.is_none() && !UNSUPPORTED.contains(&flag) => {}
                _ => return Err(FlagError::Unsupported(flag.to_owned())),
            }
        }
        Ok(Self(settings))
    }

    /// The arguments to put before a subcommand.
    pub fn arguments(&self) -> impl Iterator<Item = String> {
        let assignment = |(key, value): &(&str, String)| format!("{key}={}", crate::json::encode(value));
        self.0.iter().flat_map(move |setting| ["-c".to_owned(), assignment(setting)])
    }

    /// A resumed thread keeps the permissions that it had, unless the request has these parameters.
    pub fn resume_params(&self) -> Object {
        let param = |(key, value): &(&str, String)| match *key {
            "sandbox_mode" => Some(("sandbox".to_owned(), value.clone().into())),
            "approval_policy" => Some(("approvalPolicy".to_owned(), value.clone().into())),
            _ => None,
        };
        self.0.iter().filter_map(param).collect()
    }
}

/// It may be a path, or a package with its version.
fn names_codex(word: &str) -> bool {
    let name = Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.split(['.', '@']).next() == Some("codex")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments(command: &str) -> Result<String, FlagError> {
        let overrides = Overrides::of_command(&shell_words::split(command).unwrap())?;
        Ok(Vec::from_iter(overrides.arguments()).join(" "))
    }

    #[test]
    fn a_flag_becomes_a_setting_however_it_is_written() {
        for command in [
            "codex -m small -s read-only",
            "/bin/codex --model=small -c a=b --sandbox read-only --no-alt-screen",
            "npx -y @openai/codex@latest -msmall -s=read-only",
            "wrapper -p 80 --rm --model small --sandbox read-only",
        ] {
            assert_eq!(arguments(command).unwrap(), r#"-c model="small" -c sandbox_mode="read-only""#);
        }
    }

    #[test]
    fn any_other_flag_is_refused_by_name() {
        for (command, flag) in
            [("codex -p work", "-p"), ("codex --new=1", "--new"), ("wrapper --profile work", "--profile")]
        {
            assert_eq!(arguments(command), Err(FlagError::Unsupported(flag.to_owned())));
        }
        assert_eq!(arguments("codex -m"), Err(FlagError::NoValue("-m".to_owned())));
    }
}
