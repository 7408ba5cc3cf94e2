//! A URL with `{field}` in its path or query. A value is always data: it can reach no other host,
//! path segment or parameter.

use std::fmt::Write;

use reqwest::Url;
use storm_runtime::{Error, OwnedTuple, Result, ValueRef};

/// The longest URL that the HTTP library takes.
const MAX_URL_BYTES: usize = 65_534;

#[derive(Debug, Clone, Default)]
pub struct Template {
    /// The texts around the fields, of which there is one more than there are fields.
    texts: Vec<String>,
    pub fields: Vec<String>,
}

impl Template {
    /// Parses a URL. The error never shows it, since it may be a credential.
    pub fn new(url: &str) -> Result<Self, &'static str> {
        let mut template = Self::default();
        let mut text = String::new();
        let mut rest = url.trim();
        while let Some((before, after)) = rest.split_once('{') {
            let (name, after) = after.split_once('}').ok_or("it has a `{` that is not closed")?;
            text.push_str(before);
            if before.ends_with('$') {
                write!(text, "{{{name}}}").expect("writing to memory cannot fail");
            } else {
                template.texts.push(std::mem::take(&mut text));
                template.fields.push(name.trim().into());
            }
            rest = after;
        }
        template.texts.push(text + rest);
        if !template.texts[0].contains("${") {
            template.origin()?;
        }
        Ok(template)
    }

    /// The scheme, host and port alone.
    pub fn origin(&self) -> Result<Url, &'static str> {
        let start = &self.texts[0];
        let has_path = start.split_once("://").is_some_and(|(_, rest)| rest.contains(['/', '?']));
        if !self.fields.is_empty() && !has_path {
            return Err("a field may stand only in its path or query");
        }
        let url = Url::parse(start).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let origin = url.and_then(|url| Url::parse(&url.origin().ascii_serialization()).ok());
        origin.ok_or("it is not an http:// or https:// URL")
    }

    pub fn fill(&self, input: &OwnedTuple) -> Result<Url> {
        let mut url = self.texts[0].clone();
        for (field, after) in self.fields.iter().zip(&self.texts[1..]) {
            let value = match input.get(field)? {
                ValueRef::String(text) => text.to_owned(),
                ValueRef::Timestamp(instant) => instant.to_string(),
                ValueRef::Null => String::new(),
                other => other.to_string(),
            };
            if matches!(&*value, "" | "." | "..") && !url.contains('?') {
                return Err(Error::reject(format_args!(
                    "field {field:?} holds {value:?}, which would change the URL's path"
                )));
            }
            for byte in value.bytes() {
                match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
                    true => url.push(byte.into()),
                    false => write!(url, "%{byte:02X}").expect("writing to memory cannot fail"),
                }
            }
            url.push_str(after);
        }
        let url = Url::parse(&url)
            .map_err(|error| Error::reject(format_args!("it makes no URL: {error}")))?;
        match url.as_str().len() {
            ..=MAX_URL_BYTES => Ok(url),
            length => Err(Error::reject(format_args!(
                "it makes a URL of {length} bytes, which is too long: the limit is {MAX_URL_BYTES}"
            ))),
        }
    }
}
