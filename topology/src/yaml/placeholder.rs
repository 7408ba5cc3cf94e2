//! The syntax of placeholders: how `${key}` is found in a text, and kept whole through parsing.

pub const OPENING: &str = "${";

/// The key that stands for a dollar sign, so that `${$}{a}` gives the text `${a}`.
pub const DOLLAR: &str = "$";

/// How the key of a secret starts. The worker fills those in.
pub const SECRET: &str = "secret:";

/// How the key of an environment variable starts.
pub const VARIABLE: &str = "ENV-";

/// The characters at which YAML would cut a placeholder, each with its stand-in. The stand-ins
/// are noncharacters, which Unicode sets aside for use inside a program.
const STAND_INS: [(char, char); 6] = [
    ('{', '\u{fdd0}'),
    ('}', '\u{fdd1}'),
    ('[', '\u{fdd2}'),
    (']', '\u{fdd3}'),
    (',', '\u{fdd4}'),
    (':', '\u{fdd5}'),
];

pub enum Piece<'a> {
    Text(&'a str),
    Key(&'a str),
    /// What follows a `${` that has no `}`.
    Unclosed(&'a str),
}

/// Divides `text` into placeholders and what lies between them.
pub fn pieces(text: &str) -> impl Iterator<Item = Piece<'_>> {
    let mut parts = text.split(OPENING);
    let first = parts.next().map(Piece::Text);
    let others = parts.flat_map(|part| match part.split_once('}') {
        Some((key, after)) => [Piece::Key(key), Piece::Text(after)],
        None => [Piece::Unclosed(part), Piece::Text("")],
    });
    first.into_iter().chain(others).filter(|piece| !matches!(piece, Piece::Text("")))
}

/// The key of the placeholder that is all of `text`.
pub fn sole_key(text: &str) -> Option<&str> {
    let mut pieces = pieces(text);
    match (pieces.next(), pieces.next()) {
        (Some(Piece::Key(key)), None) => Some(key),
        _ => None,
    }
}

/// Hides the punctuation of each placeholder from YAML. Every line and column stays where it is.
pub fn mask(file: &str) -> String {
    let stand_in = |c| STAND_INS.iter().find(|(own, _)| *own == c).map_or(c, |pair| pair.1);
    let mut masked = String::with_capacity(file.len());
    for piece in pieces(file) {
        match piece {
            Piece::Text(text) => masked.push_str(text),
            Piece::Unclosed(text) => masked.extend([OPENING, text]),
            // The closing `}` of such a key may lie past the end of the scalar, and close a map.
            Piece::Key(key) if key.contains(['\n', '"', '\'']) => {
                masked.extend([OPENING, key, "}"])
            }
            Piece::Key(key) => masked.extend(written(key).chars().map(stand_in)),
        }
    }
    masked
}

/// Undoes [`mask`] in one scalar.
pub fn unmask(scalar: &str) -> String {
    let own = |c| STAND_INS.iter().find(|(_, stand_in)| *stand_in == c).map_or(c, |pair| pair.0);
    scalar.chars().map(own).collect()
}

pub fn written(key: &str) -> String {
    format!("{OPENING}{key}}}")
}
