//! Reads a record's headers.
//!
//! The `rdkafka` crate panics at a name that is not UTF-8, and has no other way to a header. So that
//! panic is caught, and kept out of the log, where it would read as a crash.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};
use storm_runtime::Value;

use super::decode::text_or_bytes;

thread_local! {
    static IS_READING: Cell<bool> = const { Cell::new(false) };
}

/// A map of the headers, or `None` if a name is not UTF-8.
pub fn read(message: &BorrowedMessage<'_>) -> Option<Value> {
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_READING.get() {
                report(panic);
            }
        }));
    });
    IS_READING.set(true);
    let read = panic::catch_unwind(AssertUnwindSafe(|| {
        let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
        Value::Map(headers.map(|it| (it.key.to_string(), text_or_bytes(it.value).into())).collect())
    }));
    IS_READING.set(false);
    read.ok()
}
