//! Finds a login by OAuth's client credentials in the option `sasl`, and in the properties by which
//! librdkafka and Java's client know it. This module does no I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::web_service::check_url;
use super::{Sasl, SaslMechanism};
use crate::credentials::Credential;
use crate::kind::OptionError;

const PREFIX: &str = "sasl.oauthbearer.";
const TOKEN_URL: &[&str] = &["sasl.oauthbearer.token.endpoint.url"];
const CLIENT_ID: &[&str] =
    &["sasl.oauthbearer.client.id", "sasl.oauthbearer.client.credentials.client.id"];
const CLIENT_SECRET: &[&str] =
    &["sasl.oauthbearer.client.secret", "sasl.oauthbearer.client.credentials.client.secret"];
const SCOPE: &[&str] = &["sasl.oauthbearer.scope"];
const CA: &[&str] = &["https.ca.pem", "https.ca.location"];
const JAAS: &str = "sasl.jaas.config";
const GRANT_TYPE: &str = "sasl.oauthbearer.grant.type";
/// These only choose the other clients' code for this very login.
const CHOICES: &[&str] = &[
    GRANT_TYPE,
    "sasl.oauthbearer.method",
    "sasl.oauthbearer.jwt.retriever.class",
    "sasl.oauthbearer.header.urlencode",
    "sasl.login.callback.handler.class",
];

/// It has no `Debug`, since it holds the secret.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ClientCredentials {
    pub token_url: String,
    pub client_id: String,
    pub client_secret: String,
    pub scope: Option<String>,
    pub audience: Option<String>,
    /// The certificates to trust, and the client's own chain and key. Each is PEM text or a path.
    pub ca: Option<String>,
    pub identity: Option<(String, String)>,
}

/// Whether a property is part of such a login, and so is not for librdkafka.
pub fn is_part_of_login(key: &str) -> bool {
    let lists = [TOKEN_URL, CLIENT_ID, CLIENT_SECRET, SCOPE, CA, CHOICES, &[JAAS]];
    lists.iter().any(|names| names.contains(&key))
}

/// Gives `None` if the options ask for another login, or for none.
pub fn find(
    sasl: Option<&Sasl>,
    properties: &BTreeMap<String, Credential>,
) -> Result<Option<ClientCredentials>, OptionError> {
    let property = |names: &[&str]| {
        names.iter().find_map(|name| properties.get(*name)).map(|value| value.0.clone())
    };
    let is_chosen = match sasl {
        Some(sasl) => sasl.mechanism == SaslMechanism::OAuthBearer,
        None => property(TOKEN_URL).is_some(),
    };
    if !is_chosen {
        return Ok(None);
    }
    let jaas = property(&[JAAS]).unwrap_or_default();
    check_properties(properties, &jaas)?;
    let option = if sasl.is_some() { "sasl" } else { "properties" };
    let required = |found: Option<String>, key: &str, names: &[&str]| {
        let key = if sasl.is_some() { key } else { names[0] };
        let cause = format!("a login by OAuth needs `{key}`");
        found
            .filter(|text| !text.is_empty())
            .ok_or_else(|| OptionError::at(option, cause, "add it"))
    };
    let blank = Sasl::new(SaslMechanism::OAuthBearer, "", "");
    let own = sasl.unwrap_or(&blank).clone();
    let token_url = required(own.token_url.or(property(TOKEN_URL)), "token_url", TOKEN_URL)?;
    check_url(&token_url, option, if sasl.is_some() { "token_url" } else { TOKEN_URL[0] })?;
    let client_id = (own.client_id.or(property(CLIENT_ID)))
        .or(jaas_option(&jaas, "clientId"))
        .or(Some(own.username));
    let client_secret = (own.client_secret.map(|secret| secret.0).or(property(CLIENT_SECRET)))
        .or(jaas_option(&jaas, "clientSecret"))
        .or(Some(own.password.0));
    let tls = own.tls.unwrap_or_default();
    Ok(Some(ClientCredentials {
        token_url,
        client_id: required(client_id, "client_id", CLIENT_ID)?,
        client_secret: required(client_secret, "client_secret", CLIENT_SECRET)?,
        scope: own.scope.or(property(SCOPE)).or(jaas_option(&jaas, "scope")),
        audience: own.audience,
        ca: tls.ca.or(property(CA).filter(|ca| ca != "probe")),
        identity: tls.certificate.zip(tls.key.map(|key| key.0)),
    }))
}

fn check_properties(
    properties: &BTreeMap<String, Credential>,
    jaas: &str,
) -> Result<(), OptionError> {
    let is_unknown = |(key, value): &(&String, &Credential)| match key.as_str() {
        GRANT_TYPE => value.0 != "client_credentials",
        JAAS => jaas.contains(" extension_"),
        _ => key.starts_with(PREFIX) && !is_part_of_login(key),
    };
    properties.iter().find(is_unknown).map_or(Ok(()), |(key, _)| {
        let cause = "OAuth is supported with client credentials only, and without SASL extensions";
        Err(OptionError::at("properties", cause, "leave it out").within(key))
    })
}

/// The value of `name="value"` in a JAAS entry. An entry that is a secret may yet have any.
fn jaas_option(jaas: &str, name: &str) -> Option<String> {
    if jaas.trim().starts_with("${secret:") {
        return Some(jaas.into());
    }
    let mut rest = jaas;
    while let Some((before, after)) = rest.split_once('=') {
        let mut characters = after.trim_start().chars();
        let mut value = String::new();
        let quote = characters.clone().next().filter(|first| ['"', '\''].contains(first));
        if quote.is_some() {
            characters.next();
        }
        while let Some(character) = characters.next() {
            match (character, quote) {
                ('\\', Some(_)) => value.extend(characters.next()),
                (_, Some(quote)) if character == quote => break,
                (_, None) if character == ';' || character.is_whitespace() => break,
                _ => value.push(character),
            }
        }
        if before.split_whitespace().next_back() == Some(name) {
            return Some(value);
        }
        rest = characters.as_str();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(properties: &[(&str, &str)]) -> Result<[String; 3], String> {
        let url = [("sasl.oauthbearer.token.endpoint.url", "https://login.test/token")];
        let all =
            properties.iter().chain(&url).map(|(key, value)| (key.to_string(), (*value).into()));
        let login = find(None, &all.collect()).map_err(|fault| fault.cause)?.unwrap();
        Ok([login.client_id, login.client_secret, login.scope.unwrap_or_default()])
    }

    #[test]
    fn the_properties_of_librdkafka_and_of_java_give_the_same_login() {
        let expected = Ok(["app", "a=\"b\" c;", "kafka"].map(String::from));
        let native = [
            ("sasl.oauthbearer.method", "oidc"),
            ("sasl.oauthbearer.client.id", "app"),
            ("sasl.oauthbearer.client.secret", "a=\"b\" c;"),
            ("sasl.oauthbearer.scope", "kafka"),
        ];
        assert_eq!(of(&native), expected);
        let jaas = r#"a.OAuthBearerLoginModule required clientSecret="a=\"b\" c;" clientId = 'app' scope=kafka;"#;
        assert_eq!(of(&[(JAAS, jaas)]), expected);
        assert!(of(&native[..2]).unwrap_err().contains("needs `sasl.oauthbearer.client.secret`"));
        assert!(of(&[("sasl.oauthbearer.extensions", "a=b")]).unwrap_err().contains("extensions"));
    }
}
