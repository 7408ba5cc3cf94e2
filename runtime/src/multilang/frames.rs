//! Cuts a child's stdout into messages and stray text. Pure.
//!
//! Text that a child prints by mistake is never fatal. A command that cannot be read always is:
//! to skip an emit and then take its ack would lose a record.

use memchr::{memchr, memmem, memrchr};

use super::message::Message;

/// The size limit of a tuple, too.
pub(super) const MAX_MESSAGE_BYTES: usize = 16 << 20;
const QUOTED_BYTES: usize = 200;

#[derive(Default)]
pub(super) struct Frames {
    buffer: Vec<u8>,
    /// Where the open frame and its last line start, and how far that line has been searched.
    frame: usize,
    line: usize,
    searched: usize,
}

impl Frames {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.frame);
        self.line -= self.frame;
        self.searched -= self.frame;
        self.frame = 0;
        if self.buffer.is_empty() {
            self.buffer.shrink_to(MAX_MESSAGE_BYTES / 64);
        }
        self.buffer.extend(bytes);
    }

    /// What has come since the last whole frame.
    pub fn unfinished(&self) -> &[u8] {
        &self.buffer[self.frame..]
    }

    /// The next message, if a whole one has come. An error says what the child did.
    pub fn next(&mut self, mut stray: impl FnMut(&[u8])) -> Result<Option<Message>, String> {
        loop {
            let newline = memchr(b'\n', &self.buffer[self.searched..]);
            self.searched = newline.map_or(self.buffer.len(), |at| self.searched + at + 1);
            if self.searched - self.frame > MAX_MESSAGE_BYTES {
                return Err(format!("sent a message of over {} MiB", MAX_MESSAGE_BYTES >> 20));
            }
            if newline.is_none() {
                return Ok(None);
            }
            let frame = &self.buffer[self.frame..self.line];
            let line = &self.buffer[self.line..self.searched];
            self.line = self.searched;
            if frame.is_empty() && !line.contains(&b'{') {
                self.frame = self.line;
                stray(line);
            } else if line.trim_ascii_end() == b"end" {
                self.frame = self.line;
                match Message::parse(frame) {
                    Some(message) => return Ok(Some(message)),
                    None if let Some(message) = salvage(frame, &mut stray)? => {
                        return Ok(Some(message));
                    }
                    None => {}
                }
            }
        }
    }
}

/// Finds the message in a frame that has stray text before or after it.
fn salvage(frame: &[u8], stray: &mut impl FnMut(&[u8])) -> Result<Option<Message>, String> {
    let parse = |start: usize, end: usize| Some((Message::parse(&frame[start..end])?, start, end));
    let at_the_end = memrchr(b'}', frame).and_then(|at| parse(opening(&frame[..=at])?, at + 1));
    let on_its_own_line = || {
        let mut end = 0;
        frame.split_inclusive(|byte| *byte == b'\n').find_map(|line| {
            end += line.len();
            parse(end - line.len(), end)
        })
    };
    let (message, rest) = match at_the_end.or_else(on_its_own_line) {
        Some((message, start, end)) => (Some(message), [&frame[..start], &frame[end..]]),
        None => (None, [frame, &[]]),
    };
    for text in rest {
        let holds = |word: &str| memmem::find(text, word.as_bytes()).is_some();
        if holds("\"command\"") && (message.is_none() || holds("\"emit\"")) {
            let start = String::from_utf8_lossy(&text[..text.len().min(QUOTED_BYTES)]);
            return Err(format!("sent a message that is not valid JSON: {}", start.trim()));
        }
        stray(text);
    }
    Ok(message)
}

/// Where the object starts that `text` ends with.
fn opening(text: &[u8]) -> Option<usize> {
    let mut depth = 0;
    let mut in_string = false;
    (0..text.len()).rev().find(|&at| {
        let backslashes = || text[..at].iter().rev().take_while(|byte| **byte == b'\\').count();
        match text[at] {
            b'"' if backslashes() % 2 == 0 => in_string = !in_string,
            b'}' if !in_string => depth += 1,
            b'{' if !in_string => depth -= 1,
            _ => {}
        }
        depth == 0
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &[u8], chunk: usize) -> Result<(Vec<Message>, String), String> {
        let mut frames = Frames::default();
        let mut messages = Vec::new();
        let mut stray = Vec::new();
        for chunk in text.chunks(chunk) {
            frames.push(chunk);
            while let Some(message) = frames.next(|text| stray.extend_from_slice(text))? {
                messages.push(message);
            }
        }
        let words: Vec<_> =
            String::from_utf8_lossy(&stray).split_whitespace().map(String::from).collect();
        Ok((messages, words.join(" ")))
    }

    #[test]
    fn messages_are_found_among_stray_text_however_it_is_cut() {
        let text = concat!(
            "hello\nend\n\n{\n  \"command\":\n\"sync\"\n}\r\nend\r\n",
            "{'a': \"}\n50%{\"command\":\"error\",\"msg\":\"\\\"{\"}\nend\n",
            "{\"pid\": 7}\n{late}\nend\n{\"printed\": 1}\nend\n",
        );
        for chunk in 1..text.len() {
            let (messages, stray) = read(text.as_bytes(), chunk).unwrap();
            assert_eq!(messages, [Message::Sync, Message::Error("\"{".into()), Message::Pid(7)]);
            assert_eq!(stray, "hello end {'a': \"} 50% {late} {\"printed\": 1}");
        }
    }

    #[test]
    fn a_garbled_command_is_never_taken_for_stray_text() {
        for rest in ["\nend\n", "\n{\"command\":\"ack\",\"id\":\"1\"}\nend\n"] {
            let text = format!("{{\"command\":\"emit\",\"tuple\":[oops]}}{rest}");
            assert!(read(text.as_bytes(), 100).unwrap_err().contains("oops"));
        }
    }

    #[test]
    fn an_oversized_message_is_refused_before_its_end() {
        let error = read(&vec![b'{'; MAX_MESSAGE_BYTES + 1], 1 << 16).unwrap_err();
        assert_eq!(error, "sent a message of over 16 MiB");
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn no_stray_text_hides_the_message_after_it(stray in r#"([{}\[\]"\\:, a1\n]|\nend\n){0,40}"#) {
            let text = format!("{stray}{{\"command\":\"sync\"}}\nend\n");
            prop_assert_eq!(read(text.as_bytes(), 7).unwrap().0, [Message::Sync]);
        }
    }
}
