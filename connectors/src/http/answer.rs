//! Reads a response's headers and body as RFC 9110 has it.

use std::io::Read;
use std::time::{Duration, SystemTime};

use encoding_rs::{Encoding, UTF_8};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use reqwest::StatusCode;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, DATE, HeaderMap, RETRY_AFTER};
use storm_runtime::{Error, Result, Value};

use crate::record::json;

/// The limit on a body, both as it is sent and once it is unpacked.
pub const MAX_BODY_BYTES: usize = 4 << 20;
/// The codings that [`unpack`] knows.
pub const CODINGS: &str = "gzip, deflate";

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The body, unpacked.
    pub body: Vec<u8>,
}

/// Why a body cannot be had.
pub enum Unreadable {
    TooLarge,
    /// The body is cut short or damaged, or packed in an unknown way.
    Broken(String),
}

impl Answer {
    /// Gives the body as a value if it is JSON, else as text, or else as bytes.
    pub fn into_value(self) -> Result<Value> {
        let kind = self.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let (essence, _) =
            kind.map(|it| it.split_once(';').unwrap_or((it, ""))).unwrap_or_default();
        let is_json = essence.trim().to_ascii_lowercase().ends_with("json");
        let kind = kind.and_then(|kind| kind.parse::<mime::Mime>().ok());
        let charset = kind.as_ref().and_then(|kind| kind.get_param(mime::CHARSET));
        let encoding = charset.and_then(|name| Encoding::for_label(name.as_str().as_bytes()));
        match encoding.unwrap_or(UTF_8).decode(&self.body) {
            (_, _, true) => Ok(Value::Bytes(self.body)),
            (text, ..) if is_json && !text.is_empty() => json::value(&text)
                .map_err(|why| Error::reject(format_args!("the answer is not valid JSON: {why}"))),
            (text, ..) => Ok(Value::String(text.into_owned())),
        }
    }
}

/// Undoes each coding that `Content-Encoding` lists, the last one first.
pub fn unpack(headers: &HeaderMap, mut body: Vec<u8>) -> Result<Vec<u8>, Unreadable> {
    let lines = headers.get_all(CONTENT_ENCODING).iter();
    for coding in lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).rev() {
        let coding = String::from_utf8_lossy(coding.trim_ascii()).to_ascii_lowercase();
        let decoder: Box<dyn Read> = match coding.as_str() {
            _ if body.is_empty() => break,
            "" | "identity" => continue,
            "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(&body[..])),
            "deflate" => Box::new(ZlibDecoder::new(&body[..])),
            _ => return Err(Unreadable::Broken(format!("it is packed with {coding:?}"))),
        };
        let mut unpacked = Vec::new();
        (decoder.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut unpacked))
            .map_err(|error| Unreadable::Broken(error.to_string()))?;
        if unpacked.len() > MAX_BODY_BYTES {
            return Err(Unreadable::TooLarge);
        }
        body = unpacked;
    }
    Ok(body)
}

/// The pause that `Retry-After` asks for. A date counts from the server's own, if it gives one.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    if let Ok(seconds) = text(RETRY_AFTER)?.parse() {
        return Some(Duration::from_secs(seconds));
    }
    Some(date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or(now)).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_may_be_given_in_seconds_or_as_a_date_of_any_form() {
        let now = httpdate::parse_http_date("Sun, 01 Mar 2026 10:00:00 GMT").unwrap();
        for (asked, servers_date, seconds) in [
            ("7", "", Some(7)),
            ("Sun, 01 Mar 2026 10:00:07 GMT", "", Some(7)),
            ("Sunday, 01-Mar-26 10:00:07 GMT", "", Some(7)),
            ("Sun Mar  1 10:00:07 2026", "", Some(7)),
            ("Sun, 01 Mar 2026 09:00:07 GMT", "Sun, 01 Mar 2026 09:00:00 GMT", Some(7)),
            ("Sun, 01 Mar 2026 09:00:07 GMT", "", Some(0)),
            ("soon", "", None),
        ] {
            let headers = [(RETRY_AFTER, asked), (DATE, servers_date)];
            let headers =
                headers.into_iter().map(|(name, it)| (name, it.parse().unwrap())).collect();
            assert_eq!(retry_after(&headers, now), seconds.map(Duration::from_secs), "{asked}");
        }
    }
}
