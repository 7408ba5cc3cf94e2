//! Reading JSON whose `version` says what the rest means.

use serde::Deserialize;
use serde::de::DeserializeOwned;

/// Reads the version alone, whatever the shape of the rest.
pub fn version_of(json: &[u8]) -> serde_json::Result<u32> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    serde_json::from_slice(json).map(|Header { version }| version)
}

/// Reads a document of version `known`. The version is read first, so that a later format is named
/// as such whatever its shape. An error is the rest of a sentence that starts with the document's
/// name.
pub fn decode<T: DeserializeOwned>(json: &[u8], known: u32) -> Result<T, String> {
    let damaged = |error| format!("is damaged: {error}");
    match version_of(json).map_err(damaged)? {
        version if version == known => serde_json::from_slice(json).map_err(damaged),
        version => Err(format!("has format {version}, and this release reads format {known}")),
    }
}

/// As [`decode`], for a document that has had the same shape in every version up to `latest`.
pub fn decode_up_to<T: DeserializeOwned>(json: &[u8], latest: u32) -> Result<T, String> {
    decode(json, version_of(json).map_or(latest, |version| version.clamp(1, latest)))
}
