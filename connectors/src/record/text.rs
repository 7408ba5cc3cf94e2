//! Bytes as UTF-8, a piece at a time.
//!
//! A byte order mark wins over the declared encoding, and with neither the text is UTF-8. Whatever
//! cannot be decoded comes out as invalid UTF-8, so that it spoils its own record and no other.

use std::borrow::Cow;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

/// This byte is never part of valid UTF-8.
const UNDECODABLE: u8 = 0xff;

/// `bytes` as text, if they are UTF-8. Unlike `str::from_utf8`, it uses vector instructions.
#[inline]
pub fn utf8(bytes: &[u8]) -> Option<&str> {
    match UTF_8.decode_without_bom_handling_and_without_replacement(bytes)? {
        Cow::Borrowed(text) => Some(text),
        Cow::Owned(_) => str::from_utf8(bytes).ok(),
    }
}

pub struct Text {
    pub encoding: &'static Encoding,
    is_declared: bool,
    /// The first bytes, until there are enough to tell the encoding.
    head: Option<Vec<u8>>,
    /// The decoder is `None` for UTF-8.
    decoder: Option<Decoder>,
    buffer: Vec<u8>,
    start: usize,
    pub at_end: bool,
    /// Whether the input starts with NUL bytes, and nothing says that it is UTF-16.
    pub is_binary: bool,
}

impl Text {
    pub fn new(declared: Option<&'static Encoding>) -> Self {
        Self {
            encoding: declared.unwrap_or(UTF_8),
            is_declared: declared.is_some(),
            head: Some(Vec::new()),
            decoder: None,
            buffer: Vec::new(),
            start: 0,
            at_end: false,
            is_binary: false,
        }
    }

    /// What has been pushed and not consumed.
    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// What `rest` returns, or the first bytes while they are held back.
    pub fn unconsumed(&self) -> &[u8] {
        self.head.as_deref().unwrap_or(self.rest())
    }

    /// Consumes `length` bytes, and lends them.
    #[inline]
    pub fn take(&mut self, length: usize) -> &[u8] {
        self.start += length;
        &self.buffer[self.start - length..self.start]
    }

    /// Puts back the last `length` bytes that were consumed since the last push.
    pub fn put_back(&mut self, length: usize) {
        self.start -= length;
    }

    /// Whether a byte of the input is a byte of the text.
    pub fn is_verbatim(&self) -> bool {
        self.head.is_none() && self.decoder.is_none()
    }

    pub fn push(&mut self, bytes: &[u8], is_last: bool) {
        self.at_end = is_last;
        self.buffer.drain(..std::mem::take(&mut self.start));
        let Some(mut head) = self.head.take() else { return self.decode(bytes) };
        head.extend_from_slice(bytes);
        if head.len() < 4 && !is_last && !head.contains(&b'\n') {
            self.head = Some(head);
            return;
        }
        let marked = Encoding::for_bom(&head).filter(|_| !head.starts_with(b"\xff\xfe\0\0"));
        self.is_binary =
            marked.is_none() && !self.is_declared && head.iter().take(4).any(|&byte| byte == 0);
        let (encoding, mark) = marked.unwrap_or((self.encoding, 0));
        self.encoding = encoding;
        self.decoder = (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling());
        self.decode(&head[mark..]);
    }

    fn decode(&mut self, mut bytes: &[u8]) {
        let Some(decoder) = &mut self.decoder else { return self.buffer.extend_from_slice(bytes) };
        let mut out = [0; 4096];
        loop {
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(bytes, &mut out, self.at_end);
            self.buffer.extend_from_slice(&out[..written]);
            bytes = &bytes[read..];
            match result {
                DecoderResult::InputEmpty => break,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => self.buffer.push(UNDECODABLE),
            }
        }
    }
}
