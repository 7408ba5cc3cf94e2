//! The values of placeholders, and how they go into one text.
//!
//! `${key}` and `${list[0]}` come from a properties file, and `${ENV-NAME}` from the environment.
//! A value goes in as typed, and is not searched for placeholders in its turn. `${secret:NAME}`
//! stays for the worker to fill in.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::parse;
use super::placeholder::{self, DOLLAR, OPENING, Piece, SECRET, VARIABLE};
use super::properties::Property;
use super::source::MAX_FILE_BYTES;
use super::tree::{Body, Node};
use crate::problem::{MAX_PROBLEMS, Path, Problem, Severity, nearest, quote};
use crate::secrets::passwords;

const FOR_TEXT: &str = "or write `${$}{` for the text `${`";

/// Where the values of a file's placeholders come from.
#[derive(Clone, Copy)]
pub enum Values<'a> {
    /// The values come from `-f` and `-e`, if those were given.
    Flags {
        properties: Option<&'a BTreeMap<String, Property>>,
        environment: Option<&'a BTreeMap<String, String>>,
    },
    /// Nothing can fill the placeholders in. The text says what to do instead.
    Unavailable(&'static str),
}

/// What reads a text, which decides what may stay in it.
#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Text,
    /// The key of a map, in which the worker fills in no secret.
    Key,
    /// An expression, which has quotes and escapes of its own.
    Expression,
    /// A command, which may have a shell fill in placeholders of its own.
    Command,
    /// Nothing reads the text.
    Unused,
}

/// A text with its placeholders filled in.
#[derive(Default)]
pub struct Filled {
    pub text: String,
    /// How many of the text's last bytes are the white space at the end of a property's line.
    pub padding: usize,
    pub problems: Vec<Problem>,
}

pub struct Substitution<'a> {
    values: Values<'a>,
    /// The values that have been read as YAML, by key, so that none is parsed twice.
    parsed: HashMap<String, Option<Rc<[Node]>>>,
    /// How many bytes have been filled in.
    spent: usize,
    /// How many keys were not found. Only those that can be reported are worth a spelling check.
    misses: usize,
    /// The passwords that were filled in, as for the key `db.password`.
    pub passwords: BTreeSet<String>,
}

impl<'a> Substitution<'a> {
    pub fn new(values: Values<'a>) -> Self {
        Self { values, parsed: HashMap::new(), spent: 0, misses: 0, passwords: BTreeSet::new() }
    }

    pub fn spend(&mut self, bytes: usize) {
        self.spent += bytes;
    }

    /// Whether more was filled in than a file may hold. Nothing is filled in from then on.
    pub fn is_past_limit(&self) -> bool {
        self.spent > MAX_FILE_BYTES
    }

    pub fn fill(&mut self, template: &str, usage: Usage) -> Filled {
        let mut filled = Filled::default();
        let mut quotes = Quotes::default();
        let mut previous_key = None;
        for piece in placeholder::pieces(template) {
            if self.is_past_limit() || filled.problems.len() >= MAX_PROBLEMS {
                break;
            }
            let is_padded = std::mem::take(&mut filled.padding) > 0;
            if let Some(key) = previous_key.filter(|_| is_padded && usage != Usage::Unused) {
                filled.problems.push(error(
                    format!(
                        "the value of {} ends in white space",
                        quote(&placeholder::written(key))
                    ),
                    "remove that from the properties file, or write a space as `\\ `",
                ));
            }
            let problem = match piece {
                Piece::Text(text) => {
                    quotes.read(text);
                    filled.text.push_str(text);
                    let is_secret = text.strip_prefix('{').is_some_and(|it| it.starts_with(SECRET));
                    (previous_key == Some(DOLLAR) && is_secret).then(|| {
                        error("`${secret:` always names a secret", "put the text in a secret")
                    })
                }
                Piece::Unclosed(text) => {
                    filled.text.extend([OPENING, text]);
                    let is_wrong = usage != Usage::Command && !text.starts_with(SECRET);
                    is_wrong
                        .then(|| error("`${` has no closing `}`", format!("add it, {FOR_TEXT}")))
                }
                Piece::Key(key) => self.fill_key(key, usage, &quotes, &mut filled),
            };
            filled.problems.extend(problem.filter(|_| usage != Usage::Unused));
            previous_key = if let Piece::Key(key) = piece { Some(key) } else { None };
        }
        filled
    }

    /// Adds the value of `key` to `filled`, or else the placeholder as it was written.
    fn fill_key(
        &mut self,
        key: &str,
        usage: Usage,
        quotes: &Quotes,
        filled: &mut Filled,
    ) -> Option<Problem> {
        let written = placeholder::written(key);
        let name = quote(&written);
        if key.starts_with(SECRET) {
            filled.text.push_str(&written);
            let cause = format!("{name} is in a key, where no secret is filled in");
            return (usage == Usage::Key).then(|| error(cause, "use it in a value"));
        }
        let (text, padding) = match self.value(key) {
            Ok(value) => value,
            Err(lack) => {
                filled.text.push_str(&written);
                return lack.problem(key, usage);
            }
        };
        self.spend(text.len());
        filled.text.push_str(&text);
        filled.padding = padding;
        let bare = &text[..text.len() - padding];
        let is_password = match key.strip_prefix(VARIABLE) {
            Some(variable) => passwords::is_password_variable(variable, bare),
            None => passwords::is_password(key, bare),
        };
        // A command may need an id that only looks like a key.
        let may_be_key = usage != Usage::Command && passwords::looks_generated(bare);
        let whole =
            Some(bare).filter(|it| (is_password || may_be_key) && passwords::is_written_out(it));
        self.passwords.extend(passwords::in_text(bare).into_iter().chain(whole).map(String::from));
        if usage == Usage::Command && is_password && !bare.is_empty() {
            return Some(error(
                format!(
                    "{name} is a password, and every user of a machine can read a command line"
                ),
                "pass it in `env` or `topology.environment`, and let the program read that variable",
            ));
        }
        (usage == Usage::Expression && quotes.would_change(&text)).then(|| {
            let cause = format!("the expression would misread a backslash or quote in {name}");
            error(cause, format!("write it as a raw text, `r'''{written}'''`"))
        })
    }

    /// The text of `key`, and how many of its last bytes are padding.
    fn value(&mut self, key: &str) -> Result<(String, usize), NoValue> {
        let (properties, environment) = match self.values {
            _ if key == DOLLAR => return Ok((DOLLAR.into(), 0)),
            Values::Unavailable(advice) => return Err(NoValue::Missing(advice.into())),
            Values::Flags { properties, environment } => (properties, environment),
        };
        let missing = |advice: &str| NoValue::Missing(advice.into());
        if let Some(name) = key.strip_prefix(VARIABLE) {
            let environment = environment.ok_or(missing("give `-e` to read the environment"))?;
            let text = environment.get(name).ok_or(missing("set that environment variable"))?;
            return Ok((text.clone(), 0));
        }
        if let Some(property) = properties.and_then(|properties| properties.get(key)) {
            return self.property(property).map(|(text, padding)| (text.into(), padding));
        }
        if let Some((list, index)) = key.strip_suffix(']').and_then(|key| key.rsplit_once('['))
            && let Some(property) = properties.and_then(|properties| properties.get(list))
        {
            let item = self.item(list, property, index)?;
            return Ok((item.ok_or(missing("give that property a list with such an item"))?, 0));
        }
        self.misses += 1;
        let to_search = properties.filter(|_| self.misses <= MAX_PROBLEMS);
        let near = to_search.and_then(|it| nearest(key, it.keys().map(String::as_str)));
        Err(NoValue::Missing(match (near, properties) {
            (Some(near), _) => {
                format!("the properties file has {}: spell the two alike", quote(near))
            }
            _ if is_variable_name(key) && !key.contains(char::is_lowercase) => {
                format!("for the environment variable, write `${{ENV-{key}}}` and give `-e`")
            }
            (None, Some(_)) => "add it to the properties file".into(),
            (None, None) => "give `-f FILE` to fill it in".into(),
        }))
    }

    fn property<'p>(&self, property: &'p Property) -> Result<(&'p str, usize), NoValue> {
        let (text, padding) = match property {
            Property::Known { text, padding } => (text, *padding),
            Property::Ambiguous(stray) => return Err(NoValue::StrayBackslash(*stray)),
        };
        let is_known = |key: &str| matches!(self.values, Values::Flags { properties: Some(all), .. } if all.contains_key(key));
        let nested = placeholder::pieces(text).find_map(|piece| match piece {
            Piece::Key(key) if key.starts_with(VARIABLE) || is_known(key) => Some(key),
            _ => None,
        });
        nested.map_or(Ok((text, padding)), |key| Err(NoValue::Nested(key.into())))
    }

    /// The item at `index` of the list that is the value of `key`.
    fn item(&mut self, key: &str, list: &Property, index: &str) -> Result<Option<String>, NoValue> {
        let parsed = match self.parsed.get(key) {
            Some(parsed) => parsed.clone(),
            None => self.as_items(key, self.property(list)?.0),
        };
        let Some([Node { body: Body::List(items), .. }]) = parsed.as_deref() else {
            return Ok(None);
        };
        let item = index.parse::<usize>().ok().and_then(|index| items.get(index));
        Ok(item.and_then(Node::text).map(String::from))
    }

    /// What `text`, the value of `key`, is to YAML between `[` and `]`. The brackets make sure that
    /// no comment takes its end away.
    pub fn as_items(&mut self, key: &str, text: &str) -> Option<Rc<[Node]>> {
        let parse = || match parse::parse(&format!("[{text}]"), 0).ok()?.body {
            Body::List(items) => Some(items.into()),
            _ => None,
        };
        self.parsed.entry(key.into()).or_insert_with(parse).clone()
    }
}

/// Why a placeholder has no value.
enum NoValue {
    /// No file or variable gives a value. The text says how to give one.
    Missing(String),
    StrayBackslash(char),
    /// The property holds a placeholder with this key.
    Nested(String),
}

impl NoValue {
    fn problem(self, key: &str, usage: Usage) -> Option<Problem> {
        let name = quote(&placeholder::written(key));
        Some(match self {
            NoValue::Missing(advice) => {
                let problem =
                    error(format!("{name} was not filled in"), format!("{advice}, {FOR_TEXT}"));
                if usage != Usage::Command || key.starts_with(VARIABLE) {
                    problem
                } else if key.contains(char::is_lowercase) {
                    let cause = format!("{name} is left for the command to fill in");
                    Problem { severity: Severity::Warning, cause, ..problem }
                } else {
                    return None;
                }
            }
            NoValue::StrayBackslash(stray) => error(
                format!("the value of {name} has `\\{stray}`, whose backslash Java would drop"),
                "in the properties file, write `\\\\` for a backslash, or else remove it",
            ),
            NoValue::Nested(inner) => error(
                format!(
                    "the value of {name} holds {}, and a properties file has no placeholders",
                    quote(&placeholder::written(&inner))
                ),
                "write the value out, or put both placeholders in the topology file",
            ),
        })
    }
}

/// Follows the quotes of an expression, as far as it has been read.
#[derive(Default)]
struct Quotes {
    /// The quote mark that opened the text which the expression is in.
    open: Option<char>,
    /// Whether that text has no escapes, as in `r"C:\temp"`.
    is_raw: bool,
    /// Whether that text is between three marks on each side.
    is_triple: bool,
}

impl Quotes {
    fn read(&mut self, text: &str) {
        let mut chars = text.char_indices();
        while let Some((at, c)) = chars.next() {
            let is_triple = text[at..].starts_with("'''") || text[at..].starts_with("\"\"\"");
            match self.open {
                None if matches!(c, '"' | '\'') => {
                    let is_raw = text[..at].ends_with(['r', 'R']);
                    *self = Self { open: Some(c), is_raw, is_triple };
                }
                Some(mark) if c == mark && (is_triple || !self.is_triple) => self.open = None,
                Some(_) if c == '\\' && !self.is_raw => {
                    chars.next();
                    continue;
                }
                _ => continue,
            }
            if self.is_triple {
                chars.nth(1);
            }
        }
    }

    /// Whether the expression would take `value`, between the open quotes, for something else.
    fn would_change(&self, value: &str) -> bool {
        let Some(mark) = self.open else { return false };
        let closing = mark.to_string().repeat(if self.is_triple { 3 } else { 1 });
        value.contains(&closing) || (value.contains('\\') && !self.is_raw)
    }
}

fn is_variable_name(key: &str) -> bool {
    !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn error(cause: impl Into<String>, suggestion: impl Into<String>) -> Problem {
    Problem::error(Path::default(), cause, suggestion)
}
