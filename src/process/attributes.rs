//! What a process inherits besides its environment: its umask, its niceness and its resource limits.
//!
//! A command gets those of whoever asked for it. Any process may give a child less than it has itself, but more takes
//! a privilege, so a keeper first finds out what it can give.

use std::collections::BTreeMap;
use std::process::Command;

use rustix::fs::{Mode, RawMode};
use rustix::process::{
    Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit, umask,
};
use serde::{Deserialize, Serialize};

use super::sys;

/// By the names that `prlimit` uses.
const RESOURCES: &[(&str, Resource)] = &[
    ("as", Resource::As),
    ("core", Resource::Core),
    ("cpu", Resource::Cpu),
    ("data", Resource::Data),
    ("fsize", Resource::Fsize),
    ("memlock", Resource::Memlock),
    ("nofile", Resource::Nofile),
    ("nproc", Resource::Nproc),
    ("stack", Resource::Stack),
    #[cfg(target_os = "linux")]
    ("locks", Resource::Locks),
    #[cfg(target_os = "linux")]
    ("msgqueue", Resource::Msgqueue),
    #[cfg(target_os = "linux")]
    ("nice", Resource::Nice),
    #[cfg(target_os = "linux")]
    ("rss", Resource::Rss),
    #[cfg(target_os = "linux")]
    ("rtprio", Resource::Rtprio),
    #[cfg(target_os = "linux")]
    ("rttime", Resource::Rttime),
    #[cfg(target_os = "linux")]
    ("sigpending", Resource::Sigpending),
];

/// Whatever is left out is inherited from the server.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attributes {
    umask: Option<RawMode>,
    niceness: Option<i32>,
    limits: BTreeMap<String, Limit>,
}

/// `None` is unlimited.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Limit {
    soft: Option<u64>,
    hard: Option<u64>,
}

impl Attributes {
    /// Those of this process. Reading the umask changes it for a moment, so no other thread may be creating a file.
    pub fn own() -> Self {
        let mask = umask(Mode::empty());
        umask(mask);
        let limits = RESOURCES.iter().map(|&(name, resource)| {
            let Rlimit { current, maximum } = getrlimit(resource);
            (name.to_owned(), Limit { soft: current, hard: maximum })
        });
        Self {
            umask: Some(mask.as_raw_mode()),
            niceness: getpriority_process(None).ok(),
            limits: limits.collect(),
        }
    }

    /// Raises this process's own priority and hard limits as far as needed. What the system refuses is cut to what
    /// this process has, with a sentence for each.
    pub(super) fn make_attainable(&mut self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let (Some(wanted), Ok(own)) = (self.niceness, getpriority_process(None))
            && wanted < own
            && setpriority_process(None, wanted).is_err()
        {
            warnings
                .push(format!("its niceness is {own}, not {wanted}: the server may not go below its own"));
            self.niceness = None;
        }
        for (name, limit) in &mut self.limits {
            let Some(resource) = resource_named(name) else {
                warnings.push(format!("this system has no limit named {name}"));
                continue;
            };
            let own = getrlimit(resource);
            if let Some(most) = own.maximum
                && limit.hard.is_none_or(|hard| hard > most)
                && setrlimit(resource, Rlimit { maximum: limit.hard, ..own }).is_err()
            {
                let soft_fits = limit.soft.is_some_and(|soft| soft <= most);
                let (which, wanted) =
                    if soft_fits { ("hard limit", limit.hard) } else { ("limit", limit.soft) };
                let wanted = wanted.map_or("unlimited".to_owned(), |wanted| wanted.to_string());
                warnings.push(format!(
                    "its {which} `{name}` is {most}, not {wanted}: the server may not go above its own"
                ));
                limit.hard = Some(most);
            }
        }
        warnings
    }

    pub(super) fn give_to(&self, command: &mut Command) {
        let limits = self.limits.iter().filter_map(|(name, &Limit { soft, hard })| {
            let limit = Rlimit { current: soft.into_iter().chain(hard).min(), maximum: hard };
            resource_named(name).filter(|&resource| getrlimit(resource) != limit).zip(Some(limit))
        });
        sys::with_attributes(
            command,
            self.umask.map(Mode::from_bits_truncate),
            self.niceness,
            limits.collect(),
        );
    }
}

fn resource_named(name: &str) -> Option<Resource> {
    RESOURCES.iter().find(|(known, _)| *known == name).map(|&(_, resource)| resource)
}
