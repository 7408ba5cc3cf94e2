//! Refuses a `path` that another tool would take for more than the name of a local file.
//!
//! Taken as it stands, `gs://bucket/x` or `~/out` would be a local folder of that very name.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::kind::OptionError;

/// A way to write a path that is not understood here.
struct Notation {
    pattern: Regex,
    cause: &'static str,
    suggestion: &'static str,
}

static NOTATIONS: LazyLock<[Notation; 7]> = LazyLock::new(|| {
    let notation =
        |pattern, cause, suggestion| Notation { pattern: regex(pattern), cause, suggestion };
    [
        notation(
            r"^([A-Za-z][A-Za-z0-9+.:-]*://|(file|hdfs|dbfs|s3[an]?|gs):/)",
            "it is a URL, and only `s3://` is understood",
            "write `s3://BUCKET/...`, or give the path of a folder where the store is mounted",
        ),
        notation(
            r"^([A-Za-z]:[\\/]|\.{0,2}\\)",
            "it is a Windows path",
            "give a path of this system, with `/` between its folders",
        ),
        notation(
            r"[\t\n\r]",
            "it holds a tab or a line break",
            "remove that; between double quotes, YAML reads `\\t` and `\\n` so",
        ),
        notation(
            r"^~([A-Za-z0-9_.-]*/|$)",
            "no shell reads it, to turn `~` into a home folder",
            "write the folder out, or write `${ENV-HOME}` and give `-e`",
        ),
        notation(
            r"(^|/)\$[A-Za-z_]|\$[A-Z({]|%[A-Z_]{3,}%",
            "no shell reads it, to fill in a variable or run a command",
            "write the value out, or write `${ENV-NAME}` and give `-e`",
        ),
        notation(
            r"\{.*\}",
            "nothing is filled in between `{` and `}`",
            "a sink takes a field, as in `{seller}`, and a spout takes `*` for any part of a name",
        ),
        // The end of the pattern tells `%d` from the `%d0` of a name that was part of a URL.
        notation(
            r"%(Y|-?[ymdHMSFTjsb]([^A-Za-z0-9]|$))",
            "no date is filled in for a pattern such as `%Y`",
            "a sink takes a time, as in `{at:%Y}`, and a spout takes `*` for any part of a name",
        ),
    ]
});

/// What has braces and still stands for a plain name: a secret, which is filled in before the path
/// is used, and a GUID.
static PLAIN_NAMES: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\$\{secret:[^}]*\}|\{[0-9A-Fa-f-]{36}\}"));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns of this module are valid")
}

/// Checks the option `path` of a spout or sink.
pub(crate) fn check(path: &Path) -> Result<(), OptionError> {
    let path = path.to_string_lossy();
    let path = PLAIN_NAMES.replace_all(&path, "_");
    match NOTATIONS.iter().find(|notation| notation.pattern.is_match(&path)) {
        Some(notation) => Err(OptionError::at("path", notation.cause, notation.suggestion)),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use crate::kind::Kind;
    use crate::{FileSinkOptions, FileSpoutOptions};

    fn kinds(path: &str) -> [Box<dyn Kind>; 3] {
        [
            Box::new(FileSinkOptions::new(path)),
            Box::new(FileSinkOptions::parts(path)),
            Box::new(FileSpoutOptions::new(path)),
        ]
    }

    #[test]
    fn a_path_that_means_more_than_a_name_is_refused() {
        let cases: [(&[&str], &str); 7] = [
            (&["gs://bucket/x", "HDFS://nn:8020/x", "file:///x", "file:/x", "https://h/x"], "URL"),
            (&[r"C:\out\x", "c:/out", r"\\server\share", r".\out"], "Windows"),
            (&["C:\temp\new", "out\n"], "line break"),
            (&["~", "~/out", "~ann/out"], "home folder"),
            (&["$HOME/x", "/d/$day", "out-$DAY", "$(date)", "${HOME}/x", "%TEMP%/x"], "variable"),
            (&["{{ ds }}", "%{+yyyy}", "{a,b}.csv"], "between `{`"),
            (&["%Y/x", "out-%Y%m%d.jsonl", "%F.log", "hour=%H", "%-d/x"], "no date"),
        ];
        for (paths, expected) in cases {
            for path in paths {
                for kind in kinds(path) {
                    let cause = kind.check().unwrap_err().cause;
                    assert!(cause.contains(expected), "{path}: {cause}");
                }
            }
        }
    }

    #[test]
    fn an_odd_name_is_still_a_name() {
        let paths = [
            "seller=ann/x",
            "a%20b",
            "%d0%b0",
            "50%done",
            "100%",
            "12:30/x",
            "a:b",
            "~lock",
            "x~",
            "./~/x",
            "./s3://x",
            "US$/x",
            "a$b",
            "report [1].csv",
            "${secret:DIR}/x",
            "{3F2504E0-4F89-11D3-9A0C-0305E82C3301}.csv",
        ];
        for path in paths {
            assert!(kinds(path).iter().all(|kind| kind.check().is_ok()), "{path}");
        }
    }

    #[test]
    fn a_sink_takes_neither_a_pattern_nor_standard_output() {
        for (path, expected) in [("out/*.jsonl", "`mode: parts`"), ("-", "`kind: stdout`")] {
            assert!(FileSinkOptions::new(path).check().unwrap_err().suggestion.contains(expected));
            assert!(FileSpoutOptions::new(path).check().is_ok());
        }
    }
}
