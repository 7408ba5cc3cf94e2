//! Numbers, names and commands as findings spell them.

/// An excerpt is long enough for an error's gist. `status` and the log have the rest.
const EXCERPT_CHARS: usize = 300;

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share.clamp(0.0, 1.0) * 100.0)
}

/// A rounded number, such as `0.4`, `12` or `1,000`.
pub fn number(value: f64) -> String {
    if value < 9.95 && (value * 10.0).round() % 10.0 != 0.0 {
        return format!("{value:.1}");
    }
    let mut digits = (value.round() as u64).to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

pub fn time(secs: f64) -> String {
    let (value, unit) = match secs {
        ..0.001 => (secs * 1e6, "µs"),
        ..1.0 => (secs * 1e3, "ms"),
        ..120.0 => (secs, "s"),
        ..7200.0 => (secs / 60.0, "min"),
        ..172_800.0 => (secs / 3600.0, "h"),
        _ => (secs / 86_400.0, "days"),
    };
    format!("{} {unit}", number(value))
}

pub fn megabytes(bytes: f64) -> String {
    format!("{} MB", number(bytes / f64::from(1 << 20)))
}

/// A user's text on one line, so that it cannot pass for a line of the finding.
pub fn excerpt(text: &str) -> String {
    let mut line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some((end, _)) = line.char_indices().nth(EXCERPT_CHARS) {
        line.replace_range(end.., "…");
    }
    line
}

/// The excerpt of a worker's death. One that is too long keeps its last line, which follows any stack
/// trace and names the cause.
pub fn excerpt_of_death(text: &str) -> String {
    let mut lines = text.lines();
    match (lines.next(), lines.next_back()) {
        (Some(first), Some(last)) if excerpt(text).ends_with('…') => {
            excerpt(&format!("{first} … {last}"))
        }
        _ => excerpt(text),
    }
}

/// One argument, as a POSIX shell reads it back.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=.,:/+@".contains(c);
    if !text.is_empty() && !text.starts_with('=') && text.chars().all(is_plain) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn command(verb: &str, subject: &str) -> String {
    format!("storm-node {verb} {}", shell_word(subject))
}

pub fn rebalance<'a>(
    topology: &str,
    workers: Option<usize>,
    executors: impl IntoIterator<Item = (&'a str, u32)>,
) -> String {
    let mut line = command("rebalance", topology);
    line.extend(workers.map(|workers| format!(" -n {workers}")));
    for (component, count) in executors {
        // On its own, an id that starts with a dash would read as a flag.
        line += if component.starts_with('-') { " --executor=" } else { " -e " };
        line += &shell_word(&format!("{component}={count}"));
    }
    line
}
