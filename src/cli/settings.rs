//! Settings. Each is a flag, a `BACKROOM_` variable and a key of `config.toml`, in that order of precedence.
//!
//! They are declared once, as flags. A variable or a key is read as the flag of the same name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use axum::http::{HeaderValue, Uri};
use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use clap::{Args, CommandFactory, Parser};
use toml::Spanned;

use crate::agent::{installed, known_programs};
use crate::board::Retention;
use crate::session::AgentLimits;
use crate::store::StateDir;
use crate::upstream::Address;
use crate::util::decode_text;

/// The keys that may be a list in the file.
const LIST_KEYS: [&str; 2] = ["agent", "cors"];
const MIN_LOG_BYTES: u64 = 1024;

#[derive(Args, Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, value_name = "HOST")]
    pub hostname: Option<String>,
    /// The port to listen on; 0 takes any free one [default: 4096, or the next that is free]
    #[arg(long)]
    pub port: Option<u16>,
    /// A web origin, such as https://app.example, whose pages may call this server. Repeat it for several
    #[arg(long, value_name = "ORIGIN", value_parser = origin, value_delimiter = ',')]
    pub cors: Vec<HeaderValue>,
    /// An agent's command, in shell-style words. Repeat it for several [default: the first of omo, senpi, pi, claude
    /// and codex on PATH]
    #[arg(long, value_name = "CMD", value_parser = agent_words, conflicts_with_all = ["no_agent", "upstream", "upstream_command"])]
    agent: Vec<Words>,
    /// Front the OpenCode server at this URL, in place of an agent
    #[arg(long, value_name = "URL", conflicts_with_all = ["no_agent", "upstream_command"])]
    upstream: Option<String>,
    /// That server's password. Prefer the variable or the key: other users can see a flag [default: our own]
    #[arg(long, value_name = "PASSWORD")]
    upstream_password: Option<String>,
    /// Start `CMD serve`, keep it running and front it, in place of an agent. CMD is usually `opencode`
    #[arg(long, value_name = "CMD", value_parser = words, conflicts_with = "no_agent")]
    upstream_command: Option<Words>,
    /// Serve commands only, and refuse prompts
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    no_agent: Option<bool>,
    /// Do not load backroom's extension into the agent
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    no_companion: Option<bool>,
    /// Where records and logs are kept [default: ~/.local/share/backroom]
    #[arg(long, value_name = "DIR", value_parser = folder)]
    state_dir: Option<PathBuf>,
    /// How much of each log is kept [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    log_bytes: Option<u64>,
    /// How much all logs may take together [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    total_log_bytes: Option<u64>,
    /// How long ended work is kept [default: 7]
    #[arg(long, value_name = "DAYS")]
    keep_days: Option<u32>,
    /// Let the commands of agents and clients outlive the server, as a person's `run` does
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    keep_work: Option<bool>,
    /// How long a command runs on after a crash, waiting for a new server [default: 60]
    #[arg(long, value_name = "SECONDS")]
    orphan_seconds: Option<u64>,
    /// How long an agent with nothing to do is kept running [default: 900]
    #[arg(long, value_name = "SECONDS")]
    idle_seconds: Option<u64>,
    /// How many agents may run at once [default: 8]
    #[arg(long, value_name = "COUNT")]
    max_agents: Option<std::num::NonZeroUsize>,
    /// A line for sh that is run when work fails or starts to wait for input. BACKROOM_MESSAGE says what happened
    #[arg(long, value_name = "CMD")]
    pub notify: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
struct Words(Vec<String>);

pub enum UpstreamChoice {
    At {
        address: Address,
        password: Option<String>,
    },
    /// The program and its own arguments.
    Started(Vec<String>),
}

/// Parses settings alone.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Flags {
    #[command(flatten)]
    settings: Settings,
}

impl Settings {
    /// Only the state directory, as the subcommands that talk to a server take it.
    pub fn with_state_dir(state_dir: Option<PathBuf>) -> Self {
        Self { state_dir, ..Self::default() }
    }

    /// Fills what the flags left open from the variables, and then from the file.
    pub fn complete(self) -> anyhow::Result<Self> {
        let settings = self.or(Self::from_variables()?);
        let Some(config) = base_dir("XDG_CONFIG_HOME", ".config") else { return Ok(settings) };
        let file = config.join("backroom/config.toml");
        let from_file = match std::fs::read(&file) {
            Ok(bytes) => Self::from_file(&bytes),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(settings),
            Err(error) => Err(error.into()),
        };
        Ok(settings.or(from_file.with_context(|| file.display().to_string())?))
    }

    pub fn state(&self) -> anyhow::Result<StateDir> {
        let usual = || base_dir("XDG_DATA_HOME", ".local/share").map(|data| data.join("backroom"));
        let path = self.state_dir.clone().or_else(usual).context("HOME is not set, so give --state-dir")?;
        let path = std::path::absolute(path)?;
        path.to_str().context("the state directory's name is not UTF-8")?;
        Ok(StateDir::new(path))
    }

    /// The program and arguments of each agent. A first word keeps its `protocol:` prefix.
    pub fn agents(&self) -> Vec<Vec<String>> {
        if !self.wants_agent() {
            return Vec::new();
        }
        if !self.agent.is_empty() {
            return self.agent.iter().map(|Words(words)| words.clone()).collect();
        }
        Vec::from_iter(installed().next().map(|name| vec![name.to_owned()]))
    }

    pub fn wants_agent(&self) -> bool {
        self.no_agent != Some(true) && !self.chooses_upstream()
    }

    /// The URL is read here and not with the flags, whose errors would quote a password in it.
    pub fn upstream(&self) -> anyhow::Result<Option<UpstreamChoice>> {
        let Some(url) = &self.upstream else {
            return Ok(self.upstream_command.clone().map(|Words(words)| UpstreamChoice::Started(words)));
        };
        let address = url.parse::<Address>().context("upstream")?;
        Ok(Some(UpstreamChoice::At { address, password: self.upstream_password.clone() }))
    }

    pub fn companion(&self) -> bool {
        self.no_companion != Some(true)
    }

    pub fn retention(&self) -> Retention {
        Retention {
            log_bytes: self.log_bytes.unwrap_or(64 << 20),
            total_log_bytes: self.total_log_bytes.unwrap_or(2 << 30),
            keep_days: self.keep_days.unwrap_or(7),
        }
    }

    pub fn agent_limits(&self) -> AgentLimits {
        let idle = std::time::Duration::from_secs(self.idle_seconds.unwrap_or(900));
        AgentLimits { idle, count: self.max_agents.map_or(8, Into::into) }
    }

    pub fn orphan_seconds(&self) -> u64 {
        self.orphan_seconds.unwrap_or(60)
    }

    pub fn keeps_work(&self) -> bool {
        self.keep_work == Some(true)
    }

    /// The settings of a background server: no agent, and no other site's pages.
    pub fn for_background(self) -> Self {
        let fixed = Self { no_agent: Some(true), ..Self::default() };
        Self { cors: Vec::new(), ..fixed.or(self) }
    }

    /// The settings of the demo: its own agent and state, and a free port.
    pub fn for_demo(agent: Vec<String>, state_dir: &Path) -> Self {
        Self { port: Some(0), agent: vec![Words(agent)], ..Self::with_state_dir(Some(state_dir.to_owned())) }
    }

    fn from_variables() -> anyhow::Result<Self> {
        let mut settings = Self::default();
        for name in names() {
            let variable = format!("BACKROOM_{}", name.to_uppercase());
            if let Some(value) = std::env::var(&variable).ok().filter(|value| !value.is_empty()) {
                settings = settings.join(Self::parse(&name, &value).context(variable)?)?;
            }
        }
        Ok(settings)
    }

    fn from_file(bytes: &[u8]) -> anyhow::Result<Self> {
        let text = decode_text(bytes)?;
        let line_of = |offset: usize| text[..text.floor_char_boundary(offset)].matches('\n').count() + 1;
        let entries: BTreeMap<Spanned<String>, toml::Value> =
            toml::from_str(&text).map_err(|error: toml::de::Error| {
                anyhow!("line {}: {}", line_of(error.span().map_or(0, |span| span.start)), error.message())
            })?;
        let mut settings = Self::default();
        for (key, value) in entries {
            let name = key.get_ref().replace('-', "_");
            let place = format!("line {}", line_of(key.span().start));
            if !names().contains(&name) {
                bail!("{place}: unknown key `{}`. The keys are {}", key.get_ref(), names().join(", "));
            }
            let joined = Self::from_key(&name, value).and_then(|one| settings.join(one));
            settings = joined.with_context(|| format!("{place}: {name}"))?;
        }
        Ok(settings)
    }

    fn from_key(name: &str, value: toml::Value) -> anyhow::Result<Self> {
        match value {
            toml::Value::String(text) => Self::parse(name, &text),
            toml::Value::Integer(number) => Self::parse(name, &number.to_string()),
            toml::Value::Boolean(truth) => Self::parse(name, &truth.to_string()),
            toml::Value::Array(items) if items.is_empty() && name == "agent" => {
                bail!("the list is empty. For no agent, set no_agent = true")
            }
            toml::Value::Array(items) if LIST_KEYS.contains(&name) => {
                let mut all = Self::default();
                for item in items {
                    let one = Self::parse(name, item.as_str().context("expected a list of strings")?)?;
                    all.agent.extend(one.agent);
                    all.cors.extend(one.cors);
                }
                Ok(all)
            }
            other => {
                bail!("expected a string, a whole number, true or false, and found {}", other.type_str())
            }
        }
    }

    /// Reads one value as the flag of that name.
    fn parse(name: &str, value: &str) -> anyhow::Result<Self> {
        let flag = format!("--{}={}", name.replace('_', "-"), value.trim());
        Flags::try_parse_from([flag]).map(|flags| flags.settings).map_err(|error| {
            let why =
                std::error::Error::source(&error).map_or("it is not valid".to_owned(), ToString::to_string);
            anyhow!("{value:?} will not do: {why}")
        })
    }

    fn chooses_agent(&self) -> bool {
        !self.agent.is_empty() || !self.wants_agent()
    }

    fn chooses_upstream(&self) -> bool {
        self.upstream.is_some() || self.upstream_command.is_some()
    }

    /// Joins two settings of equal rank.
    fn join(self, other: Self) -> anyhow::Result<Self> {
        if self.chooses_agent() && other.chooses_agent() {
            bail!("only one of agent, no_agent, upstream and upstream_command may be set");
        }
        Ok(self.or(other))
    }

    /// Fills what is open from settings of a lower rank.
    fn or(self, lower: Self) -> Self {
        let chooser = if self.chooses_agent() { &self } else { &lower };
        Self {
            agent: chooser.agent.clone(),
            upstream: chooser.upstream.clone(),
            upstream_command: chooser.upstream_command.clone(),
            no_agent: self.no_agent.or(chooser.no_agent),
            cors: if self.cors.is_empty() { lower.cors } else { self.cors },
            keep_work: self.keep_work.or(lower.keep_work),
            hostname: self.hostname.or(lower.hostname),
            upstream_password: self.upstream_password.or(lower.upstream_password),
            port: self.port.or(lower.port),
            no_companion: self.no_companion.or(lower.no_companion),
            state_dir: self.state_dir.or(lower.state_dir),
            log_bytes: self.log_bytes.or(lower.log_bytes),
            total_log_bytes: self.total_log_bytes.or(lower.total_log_bytes),
            idle_seconds: self.idle_seconds.or(lower.idle_seconds),
            max_agents: self.max_agents.or(lower.max_agents),
            notify: self.notify.or(lower.notify),
            keep_days: self.keep_days.or(lower.keep_days),
            orphan_seconds: self.orphan_seconds.or(lower.orphan_seconds),
        }
    }
}

fn names() -> Vec<String> {
    Flags::command().get_arguments().map(|flag| flag.get_id().to_string()).collect()
}

/// An XDG base directory.
pub fn base_dir(variable: &str, under_home: &str) -> Option<PathBuf> {
    let set = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    set.or_else(|| Some(std::env::home_dir()?.join(under_home)))
}

pub fn folder(text: &str) -> anyhow::Result<PathBuf> {
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        _ if text.is_empty() => bail!("it is empty"),
        (Some(rest), Some(home)) => Ok(home.join(rest)),
        _ => Ok(text.into()),
    }
}

fn words(text: &str) -> anyhow::Result<Words> {
    // A path with spaces needs no quotes.
    let mut words = if folder(text)?.is_file() { vec![text.to_owned()] } else { shell_words::split(text)? };
    let program = words.first_mut().context("it is empty")?;
    // The agent starts in each session's directory, where a relative path would mean something else.
    if program.contains('/') {
        *program = std::path::absolute(folder(program)?)?.to_string_lossy().into_owned();
    }
    Ok(Words(words))
}

/// The same, after any prefix that names the protocol. The prefix stays on the first word.
fn agent_words(text: &str) -> anyhow::Result<Words> {
    let Some((protocol, command)) =
        text.split_once(':').filter(|(prefix, _)| known_programs().any(|name| name == *prefix))
    else {
        return words(text);
    };
    let Words(mut words) = words(command.trim_start())?;
    words[0] = format!("{protocol}:{}", words[0]);
    Ok(Words(words))
}

fn size(text: &str) -> anyhow::Result<u64> {
    let bytes = text.parse::<ByteSize>().ok().map(|size| size.as_u64());
    bytes
        .filter(|bytes| *bytes >= MIN_LOG_BYTES)
        .context("expected at least 1KiB, in bytes or with KiB, MiB or GiB")
}

/// An origin as a browser sends it.
fn origin(text: &str) -> anyhow::Result<HeaderValue> {
    let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_origin = |uri: Uri| {
        uri.scheme().zip(uri.authority()).is_some_and(|(scheme, host)| format!("{scheme}://{host}") == origin)
    };
    if origin.contains(['*', '@']) || !origin.parse().is_ok_and(is_origin) {
        bail!("expected a scheme and a host, with a port if need be, such as http://localhost:3000");
    }
    Ok(origin.parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../fixtures/config.toml");

    #[test]
    fn a_file_saved_on_windows_reads_like_any_other() {
        let plain = Settings::from_file(SAMPLE.as_bytes()).unwrap();
        assert_eq!((plain.port, plain.log_bytes), (Some(4200), Some(16 << 20)));
        assert_eq!(plain.agents(), [["omo", "--permission-preset", "workspace"]]);
        let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [windows.as_bytes(), &utf16] {
            assert_eq!(Settings::from_file(bytes).unwrap(), plain);
        }
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        for (text, start) in [
            ("port = 1\n\nprot = 2", "line 3: unknown key `prot`. The keys are hostname, port, cors,"),
            ("# ports\nport = 70000", "line 2: port: \"70000\" will not do"),
            ("log_bytes = '5 pages'", "line 1: log_bytes: \"5 pages\" will not do: expected at least 1KiB"),
            ("port = [1]", "line 1: port: expected a string"),
            ("port = 1\nagent = \"omo", "line 2: "),
            ("agent = 'omo'\nno_agent = true", "line 2: no_agent: only one of"),
        ] {
            let error = format!("{:#}", Settings::from_file(text.as_bytes()).unwrap_err());
            assert!(error.starts_with(start), "{error}");
        }
    }

    #[test]
    fn agents_and_origins_may_be_lists_and_a_protocol_prefix_is_no_part_of_a_path() {
        let text =
            "agent = ['pi', 'codex:npx @openai/codex', 'claude:bin/wrap -x']\ncors = ['http://A.test:3/']";
        let settings = Settings::from_file(text.as_bytes()).unwrap();
        let wrapper = format!("claude:{}", std::path::absolute("bin/wrap").unwrap().display());
        assert_eq!(settings.agents(), [vec!["pi"], vec!["codex:npx", "@openai/codex"], vec![&wrapper, "-x"]]);
        assert_eq!(settings.cors, ["http://a.test:3"]);
        let flags = Flags::parse_from(["--agent", "a", "--agent", "b"]).settings;
        assert_eq!(flags.or(settings).agents(), [["a"], ["b"]]);
        for bad in [
            "agent = []",
            "agent = [1]",
            "agent = 'pi:'",
            "cors = '*'",
            "cors = 'a.test'",
            "cors = 'http://a/b'",
        ] {
            assert!(Settings::from_file(bad.as_bytes()).is_err(), "{bad}");
        }
    }

    #[test]
    fn sizes_are_in_bytes_or_binary_units() {
        for (text, bytes) in [("1024", 1024), ("2kib", 2048), ("64 MiB", 64 << 20), ("3GIB", 3 << 30)] {
            assert_eq!(size(text).unwrap(), bytes);
        }
        assert!(["1023", "-1KiB", "MiB"].iter().all(|text| size(text).is_err()));
    }

    #[test]
    fn the_higher_rank_chooses_the_agent() {
        let (named, none) =
            (Settings::parse("agent", "pi").unwrap(), Settings::parse("no_agent", "1").unwrap());
        assert_eq!(named.clone().or(none.clone()).agents(), [["pi"]]);
        let front = Settings::parse("upstream", "http://127.0.0.1:1").unwrap();
        assert!(named.clone().or(front.clone()).upstream().unwrap().is_none());
        assert!(front.clone().or(named.clone()).upstream().unwrap().is_some());
        assert!(front.or(named.clone()).agents().is_empty() && none.or(named).agents().is_empty());
    }
}
