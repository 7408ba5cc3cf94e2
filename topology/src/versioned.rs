//! Reading JSON whose `version` says what the rest means.

use serde::Deserialize;
use serde::de::DeserializeOwned;

/// The version is read alone first, so a later format is named as such whatever its shape. An
/// error is the rest of a sentence that starts with the document's name.
pub fn decode<T: DeserializeOwned>(json: &[u8], known: u32) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let damaged = |error| format!("is damaged: {error}");
    match serde_json::from_slice::<Header>(json).map_err(damaged)?.version {
        version if version == known => serde_json::from_slice(json).map_err(damaged),
        version => Err(format!("has format {version}, and this release reads format {known}")),
    }
}
