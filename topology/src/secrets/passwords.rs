//! Finds the passwords that a user has written out, in place of a `${secret:NAME}`.
//!
//! A password is known by its place: under a name such as `db.password`, after a flag such as
//! `--token`, or in a URL. What holds a `${secret:NAME}` is no password yet.

use std::ops::Range;

use serde_json::Value;

use super::{MASK, OPENING, Redactor};
use crate::spec::TopologySpec;

/// A name that has a word with one of these endings is a password's.
const WORDS: &[&str] = &[
    "credential",
    "credentials",
    "passphrase",
    "passwd",
    "password",
    "passwords",
    "secret",
    "secrets",
];
/// So is a name that ends in one of these words, or pairs of words.
const ENDINGS: &[&[&str]] = &[
    &["access", "key"],
    &["account", "key"],
    &["api", "key"],
    &["apikey"],
    &["auth", "key"],
    &["auth", "payload"],
    &["auth"],
    &["authorization"],
    &["cookie"],
    &["encryption", "key"],
    &["jaas", "config"],
    &["key", "pem"],
    &["license", "key"],
    &["master", "key"],
    &["pass"],
    &["private", "key"],
    &["pw"],
    &["pwd"],
    &["sentry", "dsn"],
    &["signing", "key"],
    &["subscription", "key"],
    &["token"],
    &["x", "key"],
];
/// These words run together with `pass` or `token`, as in `dbpass`. A `bypass` is no password.
const OWNERS: &str = "access admin api auth db ftp key ldap mail my mysql pg proxy redis require \
    root smtp sql ssh store user";
/// The `key` of these services is a password. Most other keys sort or group records.
const SERVICES: &str = "anthropic datadog mailgun openai sendgrid stripe twilio";
/// After one of these words, `_KEY` ends the name of a variable that is no password.
const PLAIN_KEYS: &str = "cache composite dedupe foreign gpg group grouping hash id join message \
    object partition primary pub public range record routing row shard sort unique";
/// A flag that starts with one of these words takes no password, just as `--no-password` does not.
const SWITCHES: &str = "ask disable prompt skip use";
/// These values choose how to log in.
const MODES: &str = "anonymous auto aws basic bearer default digest disabled enabled env gssapi \
    iam jwt kerberos ldap mtls ntlm oauth oauth2 oidc optional password plain required sasl scram \
    ssl tls token";
/// One of these words in an address or in a name marks a webhook, whose path holds its token.
const HOOKS: &str = "hook hooks webhook webhooks";
const FLAG_VALUES: &str = "true false yes no on off none null 0 1";
const FILE_EXTENSIONS: &str = "cfg conf env ini json key p12 pem properties toml txt xml yaml yml";
/// A name that ends in one of these words says where a password is, or how it is used.
const ABOUT: &[&str] = &[
    "column",
    "dir",
    "env",
    "fd",
    "field",
    "file",
    "id",
    "length",
    "mechanism",
    "method",
    "ms",
    "name",
    "path",
    "provider",
    "secs",
    "source",
    "stdin",
    "type",
    "uri",
    "url",
    "user",
    "username",
];
/// These programs take a password after a short flag, or end the flags of `sshpass`.
const CLIENTS: &str = "curl mariadb mariadb-admin mariadb-dump mysql mysqladmin mysqldump \
    mysqlimport redis-cli rsync scp sftp ssh sshpass";
/// The options that hold scripts, expressions or the names of fields. A field may be called `token`.
const CODE: &[&str] = &["aggregates", "columns", "command", "set", "types", "until", "when"];
/// A shorter password is masked only under its name, since any text may hold its few characters.
const MIN_BYTES: usize = 4;
/// A key that a service has made up is at least this long, and a user's name is seldom so.
const MIN_KEY_BYTES: usize = 20;
/// A part of a webhook's path is a token from this length on. Shorter ones are words such as `api`.
const MIN_TOKEN_BYTES: usize = 12;
/// No name is longer, and the search for one must not take longer than reading its text.
const MAX_NAME_BYTES: usize = 100;

/// Whether a config key, an option, a flag or a variable of this name holds a password.
pub fn is_named(name: &str) -> bool {
    let words = words_of(name);
    let words: Vec<&str> = words.split_whitespace().collect();
    let is_switch =
        |first: &&str| *first == "no" || (name.starts_with("--") && lists(SWITCHES, first));
    // A shell keeps its working folder in `PWD`.
    let is_exempt = name == "PWD" || words.first().is_some_and(is_switch);
    let has_word = words.iter().any(|word| {
        let is_mistyped = strsim::osa_distance(word, "password") == 1;
        is_mistyped || WORDS.iter().any(|ending| word.ends_with(ending))
    });
    let has_ending = match words[..] {
        [.., service, "key"] if lists(SERVICES, service) => true,
        [.., last] if is_run_together(last) => true,
        _ => ENDINGS.iter().any(|ending| words.ends_with(ending)),
    };
    let is_about = words.last().is_some_and(|last| ABOUT.contains(last));
    !is_exempt && !is_about && (has_word || has_ending)
}

fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

fn is_webhook(name: &str) -> bool {
    words_of(name).split(' ').any(|word| lists(HOOKS, word))
}

fn is_run_together(word: &str) -> bool {
    let owner = ["pass", "pw", "pwd", "token"].iter().find_map(|end| word.strip_suffix(end));
    owner.is_some_and(|owner| lists(OWNERS, owner))
}

/// Whether `value` is a password under this name, and not a switch, a mode or the name of a file,
/// as in `--auth none` and `--credentials creds.json`.
pub(crate) fn is_password(name: &str, value: &str) -> bool {
    // What is called a password outright may be any word.
    let is_outright = ["pass", "pw"].iter().any(|it| name.to_lowercase().contains(it));
    is_named(name) && !lists(FLAG_VALUES, value) && (is_outright || !is_choice(value))
}

/// Whether `value` is a switch, a mode or the name of a file.
fn is_choice(value: &str) -> bool {
    let is_path = value.starts_with(['/', '.', '~'])
        && value.contains('/')
        && !value.contains(|it: char| it.is_ascii_uppercase());
    let has_extension = value.rsplit_once('.').is_some_and(|(_, it)| lists(FILE_EXTENSIONS, it));
    is_path || has_extension || lists(MODES, value) || lists(FLAG_VALUES, value)
}

/// Whether an environment variable is a password or holds one.
pub fn is_in_variable(name: &str, value: &str) -> bool {
    is_password_variable(name, value) || !in_text(value).is_empty()
}

/// Whether an environment variable is a password as a whole. One whose name ends in `_KEY` is,
/// unless it is of a kind that sorts or groups records.
pub(crate) fn is_password_variable(name: &str, value: &str) -> bool {
    let is_key = name.to_uppercase().strip_suffix("_KEY").is_some_and(|owner| {
        let is_plain = lists(PLAIN_KEYS, owner.rsplit('_').next().unwrap_or_default());
        !owner.contains("PUB") && (looks_generated(value) || (!is_plain && !is_choice(value)))
    });
    is_key || is_password(name, value)
}

/// Whether `text` has a long run of capitals, small letters and digits, as a service's keys have.
pub(crate) fn looks_generated(text: &str) -> bool {
    let kinds = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
    let is_mixed = |run: &str| kinds.iter().all(|is_of_kind| run.as_bytes().iter().any(is_of_kind));
    !text.contains(['/', '.', ' ', ','])
        && text.len() >= MIN_KEY_BYTES
        && is_mixed(text)
        && text.split(['-', '_', ':']).any(|run| run.len() >= MIN_TOKEN_BYTES && is_mixed(run))
}

/// The words of `db.password`, `DB_PASSWORD` or `dbPassword`, in lower case with spaces between.
fn words_of(name: &str) -> String {
    let mut words = String::new();
    let mut previous = ' ';
    for letter in name.chars() {
        if previous.is_ascii_lowercase() && letter.is_ascii_uppercase() {
            words.push(' ');
        }
        words.push(if letter.is_ascii_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
        previous = letter;
    }
    words
}

/// Where a text has passwords: in addresses, headers, JSON, and pairs such as `password=tiger`.
fn places_in_text(text: &str) -> Vec<Range<usize>> {
    let mut places = places_in_urls(text);
    places.extend(tokens_in_urls(text).map(|token| place_of(token, text)));
    places.extend(places_after(text, "=", |rest| rest.find([' ', '\t', '\n', '&', ';'])));
    let is_in_json = |place: &Range<usize>| {
        let before = text[..place.start].trim_end_matches(['"', '\'']).trim_end();
        before.trim_end_matches(':').trim_end().ends_with(['"', '\''])
    };
    // A value with no quotes is a password only if it is a number.
    let values = places_after(text, ":", |rest| rest.find(|it: char| !it.is_ascii_digit()));
    places.extend(values.into_iter().filter(is_in_json));
    let words = text.split_whitespace().filter_map(in_login);
    places.extend(words.chain(in_headers(text)).map(|part| place_of(part, text)));
    places
}

/// Where `text` has `part`, which is a slice of it.
fn place_of(part: &str, text: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// The host of each web address in `text`, and what follows its first `/`, `?` or `#`.
fn web_addresses(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split(|it: char| it.is_whitespace() || "\"'".contains(it)).filter_map(|word| {
        let (_, address) = word.split_once("https://").or_else(|| word.split_once("http://"))?;
        address.split_once(['/', '?', '#'])
    })
}

/// The tokens in the paths and queries of web addresses. Any long part of a webhook's address is
/// one, and elsewhere a part that looks generated.
fn tokens_in_urls(text: &str) -> impl Iterator<Item = &str> {
    web_addresses(text).flat_map(|(host, path)| {
        let is_hook = |word| lists(HOOKS, word);
        let is_webhook = host.split('.').chain(path.split('/')).any(is_hook);
        let is_token = move |part: &&str| {
            let is_word =
                part.bytes().all(|byte| byte.is_ascii_lowercase() || b"-_".contains(&byte));
            let is_long = part.len() >= MIN_TOKEN_BYTES && !part.contains(['{', '$', '.']);
            looks_generated(part) || (is_webhook && is_long && !is_word)
        };
        path.split(['/', '?', '#', '&', '=', ',']).filter(is_token)
    })
}

/// Where `text` has the paths of web addresses, with their queries. A token may be any part of one.
pub(crate) fn places_of_paths(text: &str) -> impl Iterator<Item = Range<usize>> {
    web_addresses(text).filter(|(_, path)| !path.is_empty()).map(|(_, path)| place_of(path, text))
}

/// Masks the whole path of each web address in `value`, which is a webhook's.
fn mask_paths(value: &mut Value) {
    walk(value, false, &mut |value, _| {
        let Value::String(text) = value else { return };
        for place in Vec::from_iter(places_of_paths(text)).into_iter().rev() {
            if is_written_out(&text[place.clone()]) {
                text.replace_range(place, MASK);
            }
        }
    });
}

/// The password of Go's `app:tiger@tcp(host)/db`, or of `jdbc:oracle:thin:scott/tiger@host`.
fn in_login(word: &str) -> Option<&str> {
    let (login, host) = word.rsplit_once('@').filter(|(login, _)| !login.contains("://"))?;
    let (_, password) = match login.split_once("jdbc:oracle:") {
        Some((_, login)) => login.split_once('/')?,
        None if ["tcp(", "unix(", "("].iter().any(|it| host.starts_with(it)) => {
            login.split_once(':')?
        }
        None => return None,
    };
    Some(password)
}

/// The values of headers such as `Authorization: Bearer tiger` and `X-Api-Key: tiger`.
fn in_headers(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '"', '\'']).filter_map(|line| {
        let Some((before, value)) = line.split_once(':') else {
            return line.strip_prefix("Bearer ").filter(|token| !token.contains(' '));
        };
        let name = before.rsplit([' ', '=']).next()?;
        let is_header = lists("authorization cookie", name)
            || (name.contains('-') && name.starts_with(|it: char| it.is_ascii_uppercase()))
            || name.starts_with("x-");
        let value = value.trim();
        let (scheme, token) = value.split_once(' ').unwrap_or((value, ""));
        let value = if lists("basic bearer token", scheme) { token } else { value };
        (is_header && !value.is_empty() && is_password(name, value)).then_some(value)
    })
}

/// Where a line of YAML or JSON has passwords, although it may not parse.
#[cfg(feature = "yaml")]
pub(crate) fn places_in_line(line: &str) -> Vec<Range<usize>> {
    let is_flow = line.contains('{');
    let mut places = places_in_text(line);
    places.extend(places_after(line, ":", |rest| {
        [", ", " }"].iter().filter_map(|end| rest.find(end)).min().filter(|_| is_flow)
    }));
    for (start, _) in line.match_indices("--") {
        let flag = line[start..].split([' ', ',', '"', '\'', '=']).next().unwrap_or_default();
        let value = line[start + flag.len()..].trim_start_matches([' ', ',', '"', '\'']);
        let length = value.find([' ', ',', '"', '\'', ']']).unwrap_or(value.len());
        if is_password(flag, &value[..length]) && !value.starts_with('=') {
            places.push(line.len() - value.len()..line.len() - value.len() + length);
        }
    }
    places.retain(|place| !line[place.clone()].contains("${"));
    places
}

/// The values that follow a password's name and `mark`. `end` says where one with no quotes ends.
fn places_after(text: &str, mark: &str, end: impl Fn(&str) -> Option<usize>) -> Vec<Range<usize>> {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    let mut places = Vec::<Range<usize>>::new();
    for (at, _) in text.match_indices(mark) {
        let before = text[..at].trim_end_matches(['"', '\'', ' ']);
        let length = before.bytes().rev().take(MAX_NAME_BYTES).take_while(is_in_name).count();
        let (before, name) = before.split_at(before.len() - length);
        // ODBC spells a password's name as `PWD`.
        let name = if name == "PWD" { "pwd" } else { name };
        let is_placeholder = before.ends_with("${");
        if !is_named(name) || is_placeholder || places.last().is_some_and(|last| at < last.end) {
            continue;
        }
        let rest = text[at + mark.len()..].trim_start_matches(' ');
        let (value, length) = match rest.chars().next() {
            Some(quote @ ('"' | '\'')) => (&rest[1..], closing(&rest[1..], quote)),
            _ => (rest, end(rest)),
        };
        let start = text.len() - value.len();
        let value = &value[..length.unwrap_or(value.len())];
        if is_password(name, value) {
            places.push(start..start + value.len());
        }
    }
    places
}

/// Where the first `quote` is that no backslash escapes.
fn closing(text: &str, quote: char) -> Option<usize> {
    let is_escaped = |at: usize| (at - text[..at].trim_end_matches('\\').len()) % 2 == 1;
    text.match_indices(quote).map(|(at, _)| at).find(|&at| !is_escaped(at))
}

/// A password that should have been escaped may hold `/`, `#` or `@`, so it ends at the last `@`.
fn places_in_urls(text: &str) -> Vec<Range<usize>> {
    let mut places = Vec::new();
    let mut start = 0;
    let mut is_web = false;
    for piece in text.split_inclusive("://") {
        let url = piece.split(char::is_whitespace).next().unwrap_or_default();
        if let (1.., Some(colon), Some(end)) = (start, url.find(':'), url.rfind('@'))
            && colon < end
            && !url[..colon].contains(['/', '[', '{'])
        {
            // A web address may have a port, and then an `@` in its path.
            let after_digits = url[colon + 1..].trim_start_matches(|c: char| c.is_ascii_digit());
            if !(is_web && after_digits.starts_with(['/', '?'])) {
                places.push(start + colon + 1..start + end);
            }
        }
        // A web address may have a key in the place of a user's name.
        let user = url.find(|it: char| !it.is_ascii_alphanumeric() && !"_-".contains(it));
        if let Some(end @ MIN_KEY_BYTES..) =
            user.filter(|&end| is_web && url[end..].starts_with('@'))
        {
            places.push(start..start + end);
        }
        is_web = piece.ends_with("http://") || piece.ends_with("https://");
        start += piece.len();
    }
    places
}

/// The passwords inside a text, such as a URL or a connection string.
pub fn in_text(text: &str) -> Vec<&str> {
    if text.contains("PRIVATE KEY-----") {
        return vec![text];
    }
    let found = places_in_text(text).into_iter().map(|place| &text[place]);
    found.filter(|password| is_written_out(password)).collect()
}

pub(crate) fn is_written_out(value: &str) -> bool {
    !value.is_empty() && !value.contains(OPENING)
}

/// Whether a password is written out, and long enough to be told from other text.
fn is_distinctive(password: &str) -> bool {
    password.len() >= MIN_BYTES && is_written_out(password)
}

/// The passwords in a program's arguments. An argument may be a script, whose variables and
/// assignments are no passwords.
pub fn in_command(command: &[String]) -> Vec<&str> {
    let mut found = Vec::new();
    let mut client = "";
    let mut previous = "";
    for argument in command {
        found.extend(in_headers(argument));
        for word in argument.split_whitespace() {
            let is_variable = word.starts_with(|first: char| first.is_ascii_uppercase());
            let may_be_pair = word == argument || word.starts_with('-') || is_variable;
            let word = word.trim_matches(['"', '\'']);
            let follows_flag = previous.starts_with("--") && !previous.contains('=');
            if follows_flag && !word.starts_with('-') && is_password(previous, word) {
                found.push(word);
            } else if may_be_pair || word.contains("://") || word.contains('@') {
                found.extend(in_text(word));
            }
            found.extend(for_client(client, previous, word).map(|it| it.trim_matches(['"', '\''])));
            let program = word.rsplit('/').next().unwrap_or_default();
            if lists(CLIENTS, program) && !follows_flag {
                client = program;
            } else if word.ends_with([';', '|', '&']) {
                client = "";
            }
            previous = word;
        }
    }
    found.retain(|it| is_distinctive(it) && !it.contains('$') && !it.starts_with(['{', '%']));
    found
}

/// The password in `word`, where one of the [`CLIENTS`] has a flag of its own for it.
fn for_client<'a>(client: &str, previous: &str, word: &'a str) -> Option<&'a str> {
    let value_of = |flag| if previous == flag { Some(word) } else { word.strip_prefix(flag) };
    match client {
        "curl" => {
            let login = ["-u", "-U", "--user", "--proxy-user"].into_iter().find_map(value_of)?;
            let is_agent = word.starts_with("--user-agent");
            login.split_once(':').filter(|_| !is_agent).map(|(_, password)| password)
        }
        "redis-cli" => value_of("-a"),
        "sshpass" => value_of("-p"),
        // After a lone `-p` comes the name of a database.
        _ if client.starts_with("mysql") || client.starts_with("mariadb") => {
            word.strip_prefix("-p")
        }
        _ => None,
    }
}

/// Calls `visit` with each text and number in `value`, and with whether it is a password as a whole.
fn walk(value: &mut Value, is_password: bool, visit: &mut dyn FnMut(&mut Value, bool)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, is_password, visit)),
        Value::Object(map) => {
            for (key, item) in map {
                // A map such as `credentials` may have a user's name beside its passwords.
                let is_inherited = is_password && !ABOUT.contains(&&*key.to_lowercase());
                walk(item, is_inherited || is_named(key), visit);
            }
        }
        Value::String(text) => {
            let is_password = is_password && is_written_out(text);
            visit(value, is_password);
        }
        Value::Number(_) => visit(value, is_password),
        Value::Null | Value::Bool(_) => {}
    }
}

/// Each config key and each option of a built-in, with its value.
fn settings(spec: &mut TopologySpec) -> impl Iterator<Item = (&String, &mut Value)> {
    let of_components = spec.components.iter_mut().flat_map(|component| {
        let options = component.builtin.iter_mut().flat_map(|builtin| &mut builtin.with);
        options.chain(&mut component.config)
    });
    spec.config.iter_mut().chain(of_components)
}

/// The text of a string, and the digits of a number.
pub(super) fn written(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl Redactor {
    /// Adds a password, unless it is too short to be told from other text.
    pub fn add_password(&mut self, password: &str) {
        let bare = ["Bearer ", "Basic "].iter().find_map(|scheme| password.strip_prefix(scheme));
        let password = bare.unwrap_or(password);
        let decoded = percent_encoding::percent_decode_str(password).decode_utf8_lossy();
        if is_distinctive(password) {
            self.add(password);
            self.add(&decoded);
        }
    }

    /// Adds the passwords that the config key or option `name` has in `value`.
    fn add_setting(&mut self, name: &str, value: &Value) {
        if CODE.contains(&name) {
            return;
        }
        walk(&mut value.clone(), is_named(name), &mut |value, is_password| {
            let text = written(value);
            let found = in_text(&text).into_iter().chain(is_password.then_some(&*text));
            found.for_each(|password| self.add_password(password));
            if is_webhook(name) {
                places_of_paths(&text)
                    .for_each(|path| self.add_password(&text[path.start - 1..path.end]));
            }
        });
    }

    /// Adds every password that is written out in `spec`.
    pub fn add_spec(&mut self, spec: &TopologySpec) {
        spec.passwords.iter().for_each(|password| self.add_password(password));
        settings(&mut spec.clone()).for_each(|(name, value)| self.add_setting(name, value));
    }
}

/// A copy of `spec` to show to a user, with [`MASK`] in the place of each password.
pub fn masked(spec: &TopologySpec) -> TopologySpec {
    let mut shown = spec.clone();
    let mut known = Redactor::new();
    known.add_spec(spec);
    // Config is short, so even a password that is too short for logs is masked in it.
    shown.passwords.drain(..).for_each(|password| known.add(&password));
    let builtins = shown.components.iter_mut().filter_map(|component| component.builtin.as_mut());
    let webhooks = builtins.filter(|builtin| builtin.kind == "webhook");
    webhooks.filter_map(|builtin| builtin.with.get_mut("url")).for_each(mask_paths);
    settings(&mut shown).for_each(|(name, value)| mask(name, value, &known));
    shown
}

/// Masks the passwords that the config key or option `name` has in `value`, and those that `known`
/// has been given.
pub fn mask(name: &str, value: &mut Value, known: &Redactor) {
    let is_code = CODE.contains(&name);
    if is_webhook(name) {
        mask_paths(value);
    }
    walk(value, is_named(name), &mut |value, is_password| {
        let text = written(value);
        let mut inside = Redactor::new();
        in_text(&text).into_iter().for_each(|password| inside.add(password));
        let shown = match (is_code, is_password) {
            (true, _) => known.redact(&text),
            (false, true) => MASK.into(),
            (false, false) => inside.redact(&known.redact(&text)),
        };
        if shown != text {
            *value = shown.into();
        }
    });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_is_a_passwords_however_it_is_spelled() {
        let passwords = "db.password PGPASSWORD dbPass DB_PASSWORD_2 ENV-PW --api-key X-Api-Key \
            Authorization client_secret AWS_SECRET_ACCESS_KEY GITHUB_TOKEN sasl.jaas.config db.pwd \
            dbpass SSHPASS STRIPE_KEY SENTRY_DSN passwrd";
        passwords.split_whitespace().for_each(|name| assert!(is_named(name), "{name}"));
        let others = "key topology.key.groups PWD OLDPWD tokenizer max.tokens api.token.url bypass \
            --password-file --no-password SSH_AUTH_SOCK secretary passengers author passport \
            SORT_KEY lowpass --use-default-credentials";
        others.split_whitespace().for_each(|name| assert!(!is_named(name), "{name}"));
    }

    #[test]
    fn a_password_is_masked_wherever_a_setting_has_it() {
        for (given, shown) in [
            (json!({ "password": 42, "user": "app" }), json!({ "password": "***", "user": "app" })),
            (
                json!({ "secrets": { "db": "x", "user": "app" } }),
                json!({ "secrets": { "db": "***", "user": "app" } }),
            ),
            (json!({ "token": "${secret:T}" }), json!({ "token": "${secret:T}" })),
            (json!(["redis://:p@ss/1#@host/0"]), json!(["redis://:***@host/0"])),
            (json!("db://app:${secret:PW}@host"), json!("db://app:${secret:PW}@host")),
            (json!("http://host:80/to/a@b"), json!("http://host:80/to/a@b")),
            (json!("https://h/?api_key=k3y&n=1"), json!("https://h/?api_key=***&n=1")),
            (json!("host=h password='x y' port=1"), json!("host=h password='***' port=1")),
            (json!("Uid=app;PWD=tiger;"), json!("Uid=app;PWD=***;")),
            (json!(r#"{"n":"u","password":"a\"b"}"#), json!(r#"{"n":"u","password":"***"}"#)),
            (json!(r#"{"pw": 4711, "auth": true}"#), json!(r#"{"pw": ***, "auth": true}"#)),
            (json!("app:ti@ger@tcp(h:3306)/db"), json!("app:***@tcp(h:3306)/db")),
            (json!("jdbc:oracle:thin:scott/tiger@h"), json!("jdbc:oracle:thin:scott/***@h")),
            (json!("jdbc:oracle:thin:@//h:1521/x"), json!("jdbc:oracle:thin:@//h:1521/x")),
            (json!("Authorization: Bearer tiger"), json!("Authorization: Bearer ***")),
            (json!("https://0123456789abcdef0123@h/1"), json!("https://***@h/1")),
            (json!("https://ann@h/?auth=none"), json!("https://ann@h/?auth=none")),
            (json!("https://h/bot1:AAF0x9Qb7LmZp2Kc4Rt/x"), json!("https://h/***/x")),
            (json!("https://hooks.h/catch/0f8fad5b-d9cb"), json!("https://hooks.h/catch/***")),
            (
                json!("https://h/Llama-3-8B-Instruct-GGUF"),
                json!("https://h/Llama-3-8B-Instruct-GGUF"),
            ),
            (json!("https://h/hooks/order-shipped"), json!("https://h/hooks/order-shipped")),
            (json!("auth:8080"), json!("auth:8080")),
            (json!("-----BEGIN PRIVATE KEY-----\nAAAA"), json!("***")),
            (json!("é=ü://ö:@ password="), json!("é=ü://ö:@ password=")),
        ] {
            let mut value = given;
            mask("setting", &mut value, &Redactor::new());
            assert_eq!(value, shown);
        }
    }

    #[test]
    fn a_field_that_is_named_like_a_password_makes_none_of_its_type_or_expression() {
        let mut redactor = Redactor::new();
        redactor.add_setting("types", &json!({ "token": "string" }));
        redactor.add_setting("when", &json!("token=='string'"));
        assert!(redactor.is_empty());
    }

    #[test]
    fn a_command_has_a_password_only_where_it_writes_one_out() {
        let found = |words: &[&str]| {
            in_command(&words.iter().map(|word| word.to_string()).collect::<Vec<_>>()).join(" ")
        };
        assert_eq!(found(&["tool", "--password", "tiger", "--token=lion"]), "tiger lion");
        assert_eq!(found(&["sh", "-c", "PGPASSWORD=tiger psql db://app:lion@h"]), "tiger lion");
        assert_eq!(found(&["sh", "-c", "tool --password \"$PW\" db://app:$PW@h"]), "");
        assert_eq!(found(&["python3", "-c", "token = read(); connect(password=token)"]), "");
        assert_eq!(found(&["tool", "--password-file", "/run/pw", "--token", "--quiet"]), "");
        for command in [
            &["/usr/bin/mysql", "-uroot", "-ptiger"][..],
            &["curl", "-u", "app:tiger"],
            &["sh", "-c", "curl -H 'Authorization: Bearer tiger' host"],
            &["sshpass", "-p", "tiger", "ssh", "-p", "2222"],
        ] {
            assert_eq!(found(command), "tiger", "{command:?}");
        }
        for command in [
            &["tool", "--auth", "none", "--auth=kerberos", "--credentials", "creds.json"][..],
            &["tool", "--use-default-credentials", "true", "-u", "1000:1000", "-port"],
            &["sh", "-c", "mysql -p shop && mkdir -pvvvv out"],
            &["sh", "-c", "curl -u app:$PW -H \"Authorization: Bearer $TOKEN\" host"],
            &["python3", "-c", "send('Authorization: Bearer ' + token)"],
        ] {
            assert_eq!(found(command), "", "{command:?}");
        }
    }

    #[test]
    fn a_variable_that_chooses_a_mode_or_names_a_file_holds_no_password() {
        for (name, value, holds_one) in [
            ("MAPS_KEY", "AIzaSy0123456789abcdefgh", true),
            ("MAPS_KEY", "k3y", true),
            ("ROUTING_KEY", "R0a1B2c3D4e5F6g7H8i9J0", true),
            ("SSL_KEY", "/etc/ssl/app.key", false),
            ("ALERTS", "https://hooks.example.com/services/T0/B0/0123456789abcdef", true),
            ("DB_PASSWORD", "default", true),
            ("PARTITION_KEY", "customer_id_and_region_2", false),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/Google/app.json", false),
            ("KAFKA_AUTH", "none", false),
        ] {
            assert_eq!(is_in_variable(name, value), holds_one, "{name}");
        }
    }
}
