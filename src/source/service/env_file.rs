//! Parses `.env`, in the form that the dotenv libraries of Node, Ruby and Python agree on.
//!
//! The `dotenvy` crate does not serve: it refuses `TITLE=My app`, reads `$API_HOST` as `$API` and `_HOST`, and gives no
//! line numbers.

use std::collections::BTreeMap;

use super::procfile::BadLine;

/// Values that refer to each other could otherwise double with each line.
const MAX_EXPANDED_BYTES: usize = 2 << 20;

/// A value may refer to the variables of earlier lines, and then to those of `environment`.
pub fn parse(
    text: &str,
    environment: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>, BadLine> {
    let mut variables = BTreeMap::<String, String>::new();
    let (mut rest, mut room) = (text.trim_start(), MAX_EXPANDED_BYTES);
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        let bad = |reason: &str| BadLine(text[..start].matches('\n').count() + 1, reason.to_owned());
        if rest.starts_with('#') {
            rest = split_line(rest).1.trim_start();
            continue;
        }
        let (name, after_name) = take_name(rest).ok_or_else(|| bad("expected NAME=value"))?;
        let (quote, raw, after_value) = take_value(after_name).map_err(bad)?;
        let look_up = |name: &str| variables.get(name).or(environment.get(name)).map(String::as_str);
        let value = match quote {
            None | Some('"') => expand(raw, quote.is_some(), room, look_up).map_err(bad)?,
            Some(_) => raw.to_owned(),
        };
        if value.contains('\0') {
            return Err(bad("it holds a NUL character"));
        }
        room = room.saturating_sub(value.len());
        variables.insert(name.to_owned(), value);
        rest = after_value.trim_start();
    }
    Ok(variables)
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_at(text.find('\n').unwrap_or(text.len()))
}

/// The name, and all that follows its `=`.
fn take_name(text: &str) -> Option<(&str, &str)> {
    let (left, _) = split_line(text).0.split_once('=')?;
    let name = match Vec::from_iter(left.split_whitespace())[..] {
        [name] | ["export", name] => name,
        _ => return None,
    };
    let is_valid = name.chars().all(|character| character.is_alphanumeric() || "_.-".contains(character));
    is_valid.then_some((name, &text[left.len() + 1..]))
}

/// The value's quotation mark, its text without the marks or a comment, and the lines that follow it.
fn take_value(text: &str) -> Result<(Option<char>, &str, &str), &'static str> {
    let (line, next_lines) = split_line(text);
    let Some(quote) = line.trim_start().chars().next().filter(|first| "\"'`".contains(*first)) else {
        let comment = line.match_indices('#').find(|(at, _)| line[..*at].ends_with(char::is_whitespace));
        return Ok((None, line[..comment.map_or(line.len(), |(at, _)| at)].trim(), next_lines));
    };
    let quoted = &text.trim_start()[1..];
    let mut is_escaped = false;
    let closes = |character| {
        let closes = character == quote && !is_escaped;
        is_escaped = quote == '"' && character == '\\' && !is_escaped;
        closes
    };
    let (value, after) = quoted.split_once(closes).ok_or("the quotation mark is never closed")?;
    let (rest_of_line, next_lines) = split_line(after);
    if !matches!(rest_of_line.trim_start().chars().next(), None | Some('#')) {
        return Err("there is text after the closing quotation mark");
    }
    Ok((Some(quote), value, next_lines))
}

/// Replaces `${NAME}`, `${NAME:-default}`, a `$NAME` that is set, and escapes. Any other `$` stays, as in a password.
fn expand<'a>(
    mut raw: &'a str,
    is_quoted: bool,
    room: usize,
    look_up: impl Fn(&str) -> Option<&'a str>,
) -> Result<String, &'static str> {
    let mut value = String::new();
    while let Some(at) = raw.find(['$', '\\']) {
        value += &raw[..at];
        let (mark, after) = raw[at..].split_at(1);
        let (replacement, length) = match (mark, after.chars().next()) {
            ("\\", Some('$')) => ("$", 1),
            ("\\", Some('"' | '\\')) if is_quoted => (&after[..1], 1),
            ("\\", Some('n')) if is_quoted => ("\n", 1),
            ("\\", Some('r')) if is_quoted => ("\r", 1),
            ("\\", Some('t')) if is_quoted => ("\t", 1),
            ("\\", _) => (mark, 0),
            (_, Some('{')) => {
                let (inside, _) = after[1..].split_once('}').ok_or("a ${ is never closed")?;
                let (name, default) = inside.split_once(":-").unwrap_or((inside, ""));
                if !name.chars().all(is_in_name) || default.contains("${") {
                    return Err("expected ${NAME} or ${NAME:-text}. Single quotes keep a value as it is");
                }
                (look_up(name).filter(|set| !set.is_empty()).unwrap_or(default), inside.len() + 2)
            }
            _ => {
                let name = after.split(|character| !is_in_name(character)).next().unwrap_or_default();
                look_up(name).map_or((mark, 0), |set| (set, name.len()))
            }
        };
        value += replacement;
        if value.len() > room {
            return Err("the values are too large for an environment");
        }
        raw = &after[length..];
    }
    Ok(value + raw)
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn value_of_a(text: &str) -> Result<String, BadLine> {
        let environment = BTreeMap::from([("API_HOST".to_owned(), "outer".to_owned())]);
        Ok(parse(text, &environment)?["A"].clone())
    }

    #[test]
    fn values_are_read_as_people_write_them() {
        for (text, expected) in [
            ("A=My app", "My app"),
            ("# it's a comment\n\n  export A = 1  # one\nB=2", "1"),
            ("A=\nB=2", ""),
            ("A= # nothing", ""),
            ("A=#fff", "#fff"),
            ("A=it's a=b#c", "it's a=b#c"),
            (r"A=C:\new\tools", r"C:\new\tools"),
            ("A=1\nA=2", "2"),
            (r#"A="a # \"b\"\n\\" # c"#, "a # \"b\"\n\\"),
            ("A=\"two\n# lines\"\nB=2", "two\n# lines"),
            (r"A='$API_HOST\n'", r"$API_HOST\n"),
            ("A=`it's \"so\"`", "it's \"so\""),
            (r"A=$API_HOST/${API_HOST}/\$API_HOST", "outer/outer/$API_HOST"),
            ("API_HOST=inner\nA=\"$API_HOST\"", "inner"),
            ("A=${UNSET}${UNSET:-5}", "5"),
            ("A=pa$$w0rd$2b$", "pa$$w0rd$2b$"),
        ] {
            assert_eq!(value_of_a(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        let doubling = format!("A=x\n{}", "A=$A$A\n".repeat(99));
        for (text, start) in [
            ("A=\"1\n2\"\nB: 3", "line 3: expected NAME=value"),
            ("A B=1", "line 1: expected NAME=value"),
            ("\nA=\"open\nB=2", "line 2: the quotation mark is never closed"),
            ("A='1' 2", "line 1: there is text after"),
            ("A=${B:?}", "line 1: expected ${NAME}"),
            (&doubling, "line 22: the values are too large"),
        ] {
            let error = value_of_a(text).unwrap_err().to_string();
            assert!(error.starts_with(start), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::util::seeded(512))]

        #[test]
        fn no_text_panics_and_single_quotes_keep_any_value(text in "[Aé= \n#$\\\\{}\"`:-]{0,16}") {
            let _ = parse(&format!("A={text}"), &BTreeMap::new());
            prop_assert_eq!(value_of_a(&format!("A='{text}'\n")), Ok(text));
        }
    }
}
