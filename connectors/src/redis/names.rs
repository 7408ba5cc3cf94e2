//! The name of a hash, which no two keys share.
//!
//! The values of the key follow the prefix, each after a colon. In all but the last, a backslash
//! goes before each colon and backslash. A timestamp is left as it is, since its start shows that
//! two colons are to come.

/// Appends a value that is not the key's last.
pub fn write_inner(value: &[u8], name: &mut Vec<u8>) {
    let parts = || value.split(|&byte| byte == b':');
    let starts_with_hour = parts().next().is_some_and(is_date_and_hour);
    if starts_with_hour && parts().count() == 3 && !value.contains(&b'\\') {
        return name.extend_from_slice(value);
    }
    // An hour alone must not pass for the start of a timestamp.
    name.extend(is_date_and_hour(value).then_some(b'\\'));
    for &byte in value {
        name.extend(matches!(byte, b':' | b'\\').then_some(b'\\'));
        name.push(byte);
    }
}

fn is_date_and_hour(text: &[u8]) -> bool {
    let shape = text.iter().map(|&byte| if byte.is_ascii_digit() { b'0' } else { byte });
    shape.eq(*b"0000-00-00T00")
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn name(key: &[String; 3]) -> Vec<u8> {
        let mut name = Vec::new();
        for value in &key[..2] {
            write_inner(value.as_bytes(), &mut name);
            name.push(b':');
        }
        [&name, key[2].as_bytes()].concat()
    }

    #[test]
    fn no_two_keys_have_one_name() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut value = || -> String {
            let pieces = [":", ":", "\\", "a", "2026-03-01T01"];
            (0..random.usize(..4)).map(|_| pieces[random.usize(..pieces.len())]).collect()
        };
        let mut seen = HashMap::new();
        for _ in 0..50_000 {
            let key = [value(), value(), value()];
            assert_eq!(*seen.entry(name(&key)).or_insert(key.clone()), key);
        }
    }

    #[test]
    fn timestamps_and_the_last_value_stay_as_they_are() {
        let key = ["2026-03-01T01:02:03Z", "a:b", "c:d"].map(String::from);
        assert_eq!(name(&key), br"2026-03-01T01:02:03Z:a\:b:c:d");
    }
}
