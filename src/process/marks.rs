//! Marks: variables in the environment that tell whose a process is, because everything it starts inherits them.
//!
//! An environment also holds secrets, so only the variables that a caller names are ever kept.

use super::Process;

/// Each keeper sets this variable for its child, in place of any value that it inherited.
pub const KEEPER_VARIABLE: &str = "BACKROOM_KEEPER";

/// A variable with the value that one piece of work gives it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mark {
    pub name: &'static str,
    pub value: String,
}

impl Mark {
    pub fn new(name: &'static str, value: impl ToString) -> Self {
        Self { name, value: value.to_string() }
    }

    /// The mark of all that this keeper holds.
    pub fn of_keeper(keeper: Process) -> Self {
        Self::new(KEEPER_VARIABLE, format!("{}.{}", keeper.pid, keeper.start))
    }
}

/// The variables that were looked for in one process's environment, with the values of those that it has.
#[derive(Clone, Debug, Default)]
pub struct Marks(Vec<(&'static str, Option<String>)>);

impl Marks {
    /// Those of our own process.
    pub fn own(names: &[&'static str]) -> Self {
        Self(names.iter().map(|&name| (name, std::env::var(name).ok())).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| *known == name)?.1.as_deref()
    }

    pub fn has(&self, mark: &Mark) -> bool {
        self.get(mark.name) == Some(&mark.value)
    }

    /// Looks for those of `names` that were not looked for yet. `read` gives entries of the form `NAME=value`.
    pub(super) fn complete(&mut self, names: &[&'static str], read: impl FnOnce() -> Vec<String>) {
        let is_missing = |name: &&str| self.0.iter().all(|(known, _)| known != name);
        let missing: Vec<_> = names.iter().copied().filter(is_missing).collect();
        if missing.is_empty() {
            return;
        }
        let environment = read();
        for name in missing {
            let value = environment.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
            self.0.push((name, value.map(str::to_owned)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_variables_are_kept_and_each_is_read_once() {
        let mut marks = Marks::default();
        marks.complete(&["CALL", "ABSENT"], || {
            ["CALLS=2", "CALL=a=1", "TOKEN=secret"].map(String::from).into()
        });
        marks.complete(&["ABSENT"], || panic!("it was read again"));
        assert_eq!((marks.get("CALL"), marks.get("ABSENT")), (Some("a=1"), None));
        assert!(!format!("{marks:?}").contains("secret"));
    }
}
