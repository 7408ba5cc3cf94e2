//! Flux's placeholders, filled in as text before parsing.
//!
//! `${key}` and `${list[0]}` come from a properties file, and `${ENV-NAME}` from the environment.
//! Any other placeholder stays as it is, and `${secret:NAME}` always does.

use std::collections::BTreeMap;

use super::source::{MAX_FILE_BYTES, Span};
use super::tree::{self, Body};

/// Longer text between `${` and `}` is not a placeholder.
const MAX_KEY_BYTES: usize = 256;

/// The items of the properties that have been read as lists, so that none is parsed twice.
type Lists = BTreeMap<String, Vec<Option<String>>>;

#[derive(Default)]
pub struct Substitutions {
    pub properties: Option<BTreeMap<String, String>>,
    pub environment: Option<BTreeMap<String, String>>,
}

/// A placeholder that was surely meant to be filled in, and was not.
pub struct Unresolved {
    pub span: Span,
    pub placeholder: String,
    pub suggestion: &'static str,
}

impl Substitutions {
    /// Returns `None` if the text grows past the size of a file.
    pub fn apply(&self, text: &str, source: usize) -> Option<(String, Vec<Unresolved>)> {
        let (mut done, mut unresolved, mut lists) = (String::new(), Vec::new(), Lists::new());
        for (index, line) in text.split_inclusive('\n').enumerate() {
            if line.trim_start().starts_with('#') {
                done.push_str(line);
                continue;
            }
            let mut column = 0;
            for (number, piece) in line.split("${").enumerate() {
                let start = done.len();
                let split = piece.split_once('}').filter(|(key, _)| key.len() <= MAX_KEY_BYTES);
                match split.map(|(key, rest)| (key, self.value(key, &mut lists), rest)) {
                    _ if number == 0 => done.push_str(piece),
                    Some((_, Ok(value), rest)) => done.extend([&value, rest]),
                    other => {
                        if let Some((key, Err(Some(suggestion)), _)) = other {
                            let span =
                                Span { source, line: index + 1, column, width: key.len() + 3 };
                            let placeholder = format!("${{{key}}}");
                            unresolved.push(Unresolved { span, placeholder, suggestion });
                        }
                        done.extend(["${", piece]);
                    }
                }
                column += done[start..].chars().count();
                if done.len() > MAX_FILE_BYTES {
                    return None;
                }
            }
        }
        Some((done, unresolved))
    }

    /// The error is advice, or `None` where the text may well be meant as it stands.
    fn value(&self, key: &str, lists: &mut Lists) -> Result<String, Option<&'static str>> {
        if key.starts_with("secret:") {
            return Err(None);
        }
        if let Some(name) = key.strip_prefix("ENV-") {
            let environment =
                self.environment.as_ref().ok_or("give `-e` to read the environment")?;
            return Ok(environment.get(name).ok_or("set that environment variable")?.clone());
        }
        // A name such as `HOME` is for a shell to fill in.
        let advice = key.contains(char::is_lowercase).then_some("give `-f FILE` to fill it in");
        let properties = self.properties.as_ref().ok_or(advice)?;
        let element = || {
            let (list, index) = key.strip_suffix(']')?.rsplit_once('[')?;
            let text = properties.get(list)?;
            let items = lists.entry(list.into()).or_insert_with(|| items_of(text));
            items.get(index.parse::<usize>().ok()?)?.clone()
        };
        properties.get(key).cloned().or_else(element).ok_or(Some("add it to the properties file"))
    }
}

fn items_of(list: &str) -> Vec<Option<String>> {
    match tree::parse(list, 0).map(|tree| tree.body) {
        Ok(Body::List(items)) => items.iter().map(|item| item.text().map(String::from)).collect(),
        _ => Vec::new(),
    }
}

/// Reads Java's properties format: `key=value`, `key: value` or `key value`, with `\` escapes.
pub fn parse_properties(text: &str) -> BTreeMap<String, String> {
    let mut properties = BTreeMap::new();
    let mut lines = text.lines().map(str::trim_start);
    while let Some(mut line) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let mut whole = String::new();
        while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
            whole.push_str(&line[..line.len() - 1]);
            line = lines.next().unwrap_or_default();
        }
        whole.push_str(line);
        let mut escaped = false;
        let end = whole.find(|c: char| {
            let ends = !escaped && matches!(c, '=' | ':' | ' ' | '\t');
            escaped = !escaped && c == '\\';
            ends
        });
        let (key, rest) = whole.split_at(end.unwrap_or(whole.len()));
        let rest = rest.trim_start();
        let value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start();
        properties.insert(unescape(key), unescape(value));
    }
    properties
}

fn unescape(text: &str) -> String {
    // As UTF-16, since two `\u` escapes can make one character.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            let hex = chars.as_str().strip_prefix('u').and_then(|rest| rest.get(..4));
            if let Some(unit) = hex.and_then(|hex| u16::from_str_radix(hex, 16).ok()) {
                units.push(unit);
                chars.nth(4);
                continue;
            }
            c = match chars.next().unwrap_or('\\') {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'f' => '\x0c',
                other => other,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16_lossy(&units)
}
