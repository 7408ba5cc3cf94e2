//! Readers for the forms that the options of several kinds share. Most are for `deserialize_with`.

use std::path::PathBuf;
use std::time::Duration;

use encoding_rs::Encoding;
use regex::{Regex, RegexBuilder};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

use crate::kind::OptionError;

/// The longest that state is kept for, so that no sum of times overflows.
pub(crate) const LONGEST_SPAN: Duration = Duration::from_secs(3660 * 24 * 3600);
/// How often something may be done at intervals.
pub(crate) const INTERVALS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_secs(24 * 3600);

/// The most memory that a compiled pattern may take.
const MAX_PATTERN_BYTES: usize = 2 << 20;
/// The longest pattern. The limit on a compiled pattern is checked only after parsing, where each
/// `\w` already takes 6 KB.
const MAX_PATTERN_SOURCE_BYTES: usize = 32 << 10;

/// Stands for a duration in the schema: `#[schemars(with = "Time")]`.
#[derive(Debug)]
pub struct Time;

impl schemars::JsonSchema for Time {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "time".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": ["string", "number"], "format": "time-span" })
    }
}

/// Makes options from the required ones alone, so that each default is stated only once, for serde.
pub(crate) fn with_defaults<T: DeserializeOwned>(required: serde_json::Value) -> T {
    serde_json::from_value(required).expect("every required option is given, and takes any text")
}

pub(crate) fn yes() -> bool {
    true
}

pub(crate) fn one_second() -> Duration {
    Duration::from_secs(1)
}

pub(crate) fn path<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    let text = String::deserialize(from)?;
    if text.is_empty() || text.ends_with('/') || text.contains('\0') {
        return Err(Error::custom("it must name a file"));
    }
    Ok(text.into())
}

pub(crate) fn encoding<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let label = Option::<String>::deserialize(from)?;
    label.as_deref().map(find_encoding).transpose().map_err(Error::custom)?;
    Ok(label)
}

/// What the option `encoding` names.
pub(crate) fn declared_encoding(
    label: Option<&str>,
) -> Result<Option<&'static Encoding>, OptionError> {
    label
        .map(find_encoding)
        .transpose()
        .map_err(|why| OptionError::at("encoding", why, "correct it"))
}

fn find_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    let find = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    find(label)
        .or_else(|| find(&label.replace('-', "")))
        .ok_or("it must name an encoding, such as `utf-8`, `utf-16le` or `windows-1252`")
}

pub(crate) fn interval<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    (span(from).ok().filter(|interval| INTERVALS.contains(interval)))
        .ok_or_else(|| Error::custom("it must be a time from 10ms to 24h, such as `500ms` or `5s`"))
}

pub(crate) fn some_interval<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Duration>, D::Error> {
    interval(from).map(Some)
}

/// Any length of time. A bare number is seconds.
pub(crate) fn span<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let text = match serde_json::Value::deserialize(from)? {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    let span = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.trim().parse::<jiff::Span>().ok().and_then(|span| {
            span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
        }),
    };
    span.ok_or_else(|| Error::custom("it must be a time, such as `500ms` or `5s`"))
}

/// A length of time for which state is kept.
pub(crate) fn bounded_span<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    span(from).ok().filter(|span| *span <= LONGEST_SPAN).ok_or_else(|| {
        Error::custom("it must be a time of up to ten years, such as `500ms`, `5m` or `7d`")
    })
}

/// Reads an option that is a duration.
pub fn some_span<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    bounded_span(from).map(Some)
}

pub(crate) fn regex(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > MAX_PATTERN_SOURCE_BYTES {
        return Err(format!("it is longer than {} KiB", MAX_PATTERN_SOURCE_BYTES >> 10));
    }
    RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build().map_err(|error| {
        let error = error.to_string();
        let why = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("it is not a valid pattern: {why}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(all(
        feature = "cel",
        feature = "http",
        feature = "kafka",
        feature = "redis",
        feature = "sql"
    ))]
    fn a_constructor_takes_any_text_and_fills_in_the_defaults() {
        use crate::*;
        for text in ["", "\0/"] {
            assert!(FileSpoutOptions::new(text).resume);
            assert!(HttpSpoutOptions::new(text).header);
            assert_eq!(HttpRequestOptions::new(text).timeout.as_secs(), 10);
            assert_eq!(WebhookOptions::new(text).url.0, text);
            assert_eq!(KafkaSpoutOptions::new(text, "t").start, KafkaStart::Committed);
            assert_eq!(KafkaSinkOptions::new(text, "t").brokers, [text]);
            assert_eq!(RedisSpoutOptions::new(text, text).claim_after.as_secs(), 60);
            assert_eq!(RedisSinkOptions::hash(text, text, [text]).stream, None);
            assert_eq!(SqlSinkOptions::new(text, text).batch, 1000);
            assert_eq!(AlertOptions::new(text).after, 1);
            assert_eq!(JoinOptions::new(text, [text]).join_type, JoinType::Inner);
            assert_eq!(WindowOptions::new([(text, text)]).aggregates[text], text);
        }
        assert_eq!(ParseOptions::new(ParseFormat::Csv).format, ParseFormat::Csv);
    }

    #[test]
    fn a_long_pattern_is_refused_before_it_is_parsed() {
        assert!(regex(&"a".repeat(MAX_PATTERN_SOURCE_BYTES)).is_ok());
        assert_eq!(regex(&r"\w".repeat(300_000)).unwrap_err(), "it is longer than 32 KiB");
    }
}
