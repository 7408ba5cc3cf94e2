//! The cluster's token, and all that is derived from it.
//!
//! The read-only token holds a key of its own and the nodes' public key. So its holder can tell a
//! true node from a false one, and cannot pose as one. No error or `Debug` text shows a token.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use memchr::memmem;
use ring::digest::{SHA256, digest};
use storm_runtime::internal::tls::{self, KeyPair, PublicKey};
use subtle::ConstantTimeEq;

use crate::Invalid;

/// A token must be long, since whoever can connect sees the nodes' public key, and can test
/// guesses against it at leisure.
const MIN_CHARS: usize = 24;
const MIN_DISTINCT_CHARS: usize = 8;
const MAX_FILE_BYTES: usize = 4096;
const READ_ONLY_PREFIX: &str = "storm-read-only-";
const ADVICE: &str = "make one with `storm-node token FILE`";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Full,
}

/// Either of a cluster's tokens, as a client holds it.
pub enum Token {
    Full(ClusterToken),
    ReadOnly { seed: [u8; 32], nodes: PublicKey },
}

/// The token that allows everything.
#[derive(Clone)]
pub struct ClusterToken {
    text: String,
    read_only: String,
    node: KeyPair,
    reader: PublicKey,
}

impl Token {
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        let name = path.display();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| Invalid(format!("cannot read the token file {name}: {error}")))?;
        Self::parse(&bytes).map_err(|fault| Invalid(format!("the token file {name} {fault}")))
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(format!("has over {MAX_FILE_BYTES} bytes, so it is no token; {ADVICE}"));
        }
        let text = storm_topology::secrets::decode(bytes).unwrap_or_else(|| "\0".into());
        let text = text.trim();
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(format!("must hold one line of ASCII text with no spaces; {ADVICE}"));
        }
        if let Some(keys) = text.strip_prefix(READ_ONLY_PREFIX) {
            let mut bytes = [[0; 32]; 2];
            hex::decode_to_slice(keys, bytes.as_flattened_mut())
                .map_err(|_| "holds a damaged read-only token: copy it again, whole")?;
            return Ok(Self::ReadOnly { seed: bytes[0], nodes: bytes[1] });
        }
        let repeats = |period| text.as_bytes()[period..] == text.as_bytes()[..text.len() - period];
        if text.is_empty() {
            Err(format!("is empty; {ADVICE}"))
        } else if text.len() < MIN_CHARS {
            Err(format!("holds a weak token, of fewer than {MIN_CHARS} characters; {ADVICE}"))
        } else if BTreeSet::from_iter(text.bytes()).len() < MIN_DISTINCT_CHARS
            || (1..=MIN_CHARS / 2).any(repeats)
        {
            Err(format!("holds a weak token, which repeats itself; {ADVICE}"))
        } else {
            Ok(Self::Full(ClusterToken::new(text)))
        }
    }

    pub(super) fn client(&self) -> rustls::ClientConfig {
        match self {
            Self::Full(token) => token.node.client(token.node.public()),
            Self::ReadOnly { seed, nodes } => KeyPair::new(seed).client(*nodes),
        }
    }
}

impl ClusterToken {
    fn new(text: &str) -> Self {
        let node = KeyPair::new(&tls::derive(text.as_bytes(), &["node"]));
        let seed = tls::derive(text.as_bytes(), &["reader"]);
        let read_only = [READ_ONLY_PREFIX, &hex::encode([seed, node.public()].concat())].concat();
        Self { text: text.into(), read_only, node, reader: KeyPair::new(&seed).public() }
    }

    pub fn read(path: &Path) -> Result<Self, Invalid> {
        match Token::read(path)? {
            Token::Full(token) => Ok(token),
            Token::ReadOnly { .. } => Err(Invalid(format!(
                "{} holds a read-only token, and this needs the cluster's own",
                path.display()
            ))),
        }
    }

    /// The text of a new token.
    pub fn generate() -> anyhow::Result<String> {
        let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
        Ok(hex::encode(random.map_err(|_| anyhow::anyhow!("no source of randomness"))?.expose()))
    }

    pub fn read_only(&self) -> &str {
        &self.read_only
    }

    /// Whether either token is somewhere in the node's own `text`.
    pub fn is_in(&self, text: &[u8]) -> bool {
        [&self.text, &self.read_only].iter().any(|it| memmem::find(text, it.as_bytes()).is_some())
    }

    /// What one topology's workers prove to each other. It opens no node and no other topology.
    pub fn link_key(&self, cluster_id: &str, topology_id: &str) -> String {
        hex::encode(tls::derive(self.text.as_bytes(), &["workers", cluster_id, topology_id]))
    }

    pub(super) fn server(&self) -> rustls::ServerConfig {
        self.node.server(&[self.node.public(), self.reader])
    }

    /// The access of a caller that has proved in a handshake that it holds this key.
    pub(super) fn access_of_key(&self, key: PublicKey) -> Option<Access> {
        let known = [(self.node.public(), Access::Full), (self.reader, Access::Read)];
        known.into_iter().find_map(|(known, access)| (known == key).then_some(access))
    }

    /// The access that a text gives. A near miss takes as long as any other text of its length.
    pub(super) fn access_of_text(&self, shown: &[u8]) -> Option<Access> {
        let shown = digest(&SHA256, shown);
        let is = |token: &str| digest(&SHA256, token.as_bytes()).as_ref().ct_eq(shown.as_ref());
        match (is(&self.text).into(), is(&self.read_only).into()) {
            (true, _) => Some(Access::Full),
            (_, true) => Some(Access::Read),
            _ => None,
        }
    }
}

/// A readable token is only warned of, since Kubernetes and Docker mount secrets like this.
pub(super) fn warn_if_exposed(path: &Path) {
    if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o004 != 0) {
        tracing::warn!("other users may be able to read the token: `chmod 600 {}`", path.display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "3f9c1a7be2d04856a1c97e30b5d8f264";

    #[test]
    fn a_token_reads_alike_however_it_was_saved() {
        let wide = format!("\u{feff}{TEXT}\r\n");
        let little: Vec<u8> = wide.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = wide.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [TEXT.into(), format!(" {TEXT}\n\n").into(), wide.into(), little, big] {
            assert!(matches!(Token::parse(&bytes), Ok(Token::Full(token)) if token.text == TEXT));
        }
    }

    #[test]
    fn a_file_that_holds_no_good_token_is_refused_without_quoting_it() {
        for (text, cause) in [
            ("\n", "is empty"),
            ("hunter2", "fewer than 24"),
            ("aaaaabbbbbaaaaacccccaaaaabb", "repeats itself"),
            ("password12password12password12", "repeats itself"),
            ("3f9c1a7be2d04856\na1c97e30b5d8f264", "one line"),
            ("storm-read-only-3f9c", "damaged"),
            (&TEXT.repeat(200), "over 4096 bytes"),
        ] {
            let fault = Token::parse(text.as_bytes()).err().unwrap();
            assert!(fault.contains(cause) && !fault.contains(text), "{fault}");
        }
    }

    #[test]
    fn only_the_two_whole_tokens_give_access() {
        let token = ClusterToken::new(TEXT);
        assert_eq!(token.access_of_text(TEXT.as_bytes()), Some(Access::Full));
        assert_eq!(token.access_of_text(token.read_only.as_bytes()), Some(Access::Read));
        for other in ["", &TEXT[1..], &format!("{TEXT}0"), &token.link_key("c", "t")] {
            assert_eq!(token.access_of_text(other.as_bytes()), None);
        }
    }

    /// Nodes of different releases must derive the same keys. OpenSSL gives these too.
    #[test]
    fn derived_keys_keep_their_bytes() {
        let token = ClusterToken::new(TEXT);
        let keys = concat!(
            "03005a2990a0d6e2287e5ec345c46a21b6df5be1057bd340a9da402bec9e2913",
            "0b7c6ce596e83792576864d1f7ad9a5cafc4cbeb4c7578bda2fb436ba0cc7ee9",
        );
        assert_eq!(token.read_only.strip_prefix("storm-read-only-"), Some(keys));
        let link = "661aee19bbdcb2c2a282ab5815f433b6c6cfc8417b141dd36ab7bc63954df8b5";
        assert_eq!(token.link_key("c", "t"), link);
        assert_ne!(token.link_key("ct", ""), link);
    }
}
