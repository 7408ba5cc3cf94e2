//! JSON, Base64 and hashes.

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use base64::{Engine, alphabet};
use cel::ExecutionError;
use cel::common::types::{CelBytes, CelInt};
use md5::{Digest, Md5};
use ring::digest;
use storm_runtime::Value;

use super::{made, text_at};
use crate::expression::functions::{Args, Outcome, charge, failure, text, wrong_arguments};
use crate::expression::numbers::is;
use crate::expression::values::{Exact, from_cel, to_cel_owned, weight};
use crate::kind::Use;
use crate::record::json;

/// Reads Base64 with or without its padding.
pub const BASE64_DECODER: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

#[derive(Debug, Clone, Copy)]
pub enum Hash {
    Md5,
    Sha1,
    Sha256,
    Sha512,
}

impl Hash {
    /// Lends the digest of `bytes` to `read`.
    pub fn digest<T>(self, bytes: &[u8], read: impl FnOnce(&[u8]) -> T) -> T {
        let algorithm = match self {
            Self::Md5 => return read(&Md5::digest(bytes)),
            Self::Sha1 => &digest::SHA1_FOR_LEGACY_USE_ONLY,
            Self::Sha256 => &digest::SHA256,
            Self::Sha512 => &digest::SHA512,
        };
        read(digest::digest(algorithm, bytes).as_ref())
    }
}

/// Reads JSON with every digit of its numbers. Empty text is a missing value.
pub fn read_json(text: &str) -> Result<Value, String> {
    if text.is_empty() { Ok(Value::Null) } else { json::value(text.trim_start_matches('\u{feff}')) }
}

/// Lends the first argument's bytes to `read`. An integer or a decimal has those of its digits, as
/// it would in a cell of CSV.
fn with_bytes<T>(
    function: &str,
    args: &Args<'_, '_>,
    read: impl FnOnce(&[u8]) -> T,
) -> Result<T, ExecutionError> {
    let value = args[0].as_ref();
    if let Some(text) = text(value) {
        Ok(read(text.as_bytes()))
    } else if let Some(bytes) = value.downcast_ref::<CelBytes<'_>>() {
        Ok(read(bytes.inner()))
    } else if is::<CelInt>(value) || is::<Exact>(value) {
        let number = from_cel(value, Use::Plain).map_err(|why| failure(function, why))?;
        Ok(read(number.to_string().as_bytes()))
    } else {
        Err(wrong_arguments(function, args))
    }
}

pub fn hash<'b, 'v>(hash: Hash, args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let name = match hash {
        Hash::Md5 => "md5",
        Hash::Sha1 => "sha1",
        Hash::Sha256 => "sha256",
        Hash::Sha512 => "sha512",
    };
    made(with_bytes(name, &args, |bytes| hash.digest(bytes, |digest| hex::encode(digest)))?)
}

pub fn base64_encode<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    made(with_bytes("base64.encode", &args, |bytes| BASE64_STANDARD.encode(bytes))?)
}

/// Also reads the alphabet for URLs, and passes over line breaks.
pub fn base64_decode<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    const NAME: &str = "base64.decode";
    let standard = text_at(NAME, &args, 0)?.bytes().filter_map(|byte| match byte {
        b'\r' | b'\n' => None,
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        byte => Some(byte),
    });
    let bytes = BASE64_DECODER.decode(standard.collect::<Vec<_>>());
    let bytes = bytes.map_err(|why| failure(NAME, format_args!("it is not Base64: {why}")))?;
    Ok(to_cel_owned(Value::Bytes(bytes)).into())
}

pub fn to_json<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    made(from_cel(args[0].as_ref(), Use::Plain).map_err(|why| failure("toJson", why))?.to_string())
}

pub fn from_json<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    const NAME: &str = "fromJson";
    let read = with_bytes(NAME, &args, |bytes| {
        read_json(str::from_utf8(bytes).map_err(|why| why.to_string())?)
    })?;
    let value = read.map_err(|why| failure(NAME, format_args!("it is not JSON: {why}")))?;
    let value = to_cel_owned(value);
    charge(weight(value.as_ref()))?;
    Ok(value.into())
}
