//! A client of a schema registry that has Confluent's REST API.

use std::path::Path;

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::{Value as Json, json};

use super::web_service::{WebService, check_url};
use crate::avro::Schema;
use crate::credentials::{self, Credential, Tls};
use crate::kind::OptionError;
use crate::service::ServiceError;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// The most schemas that one schema may refer to, directly or not.
const MAX_REFERENCES: usize = 100;
const MAX_REFERENCE_BYTES: usize = 2 << 20;
/// How much of the registry's own message an error shows.
const MAX_MESSAGE_BYTES: usize = 400;

/// A schema registry with Confluent's API.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `url`")]
#[non_exhaustive]
pub struct SchemaRegistry {
    /// Its address, such as `https://registry:8081`.
    pub url: Credential,
    /// The user's name or API key, for basic authentication.
    pub username: Option<String>,
    /// The user's password or API secret.
    pub password: Option<Credential>,
    /// The certificates for an `https://` address, if the system's will not do.
    #[serde(default, deserialize_with = "credentials::tls")]
    pub tls: Option<Tls>,
}

impl SchemaRegistry {
    /// The registry at `url`, with no login.
    pub fn new(url: impl Into<Credential>) -> Self {
        Self { url: url.into(), username: None, password: None, tls: None }
    }

    /// Checks that there is a registry exactly if Avro is read or written.
    pub(super) fn check(registry: Option<&Self>, has_avro: bool) -> Result<(), OptionError> {
        let Some(registry) = registry else {
            let fault = OptionError::of_component(
                "Avro needs a schema registry",
                "add `registry: { url: ... }`",
            );
            return if has_avro { Err(fault) } else { Ok(()) };
        };
        if !has_avro {
            return Err(OptionError::at("registry", "it is for Avro", "add `format: avro`"));
        }
        if registry.password.is_some() && registry.username.is_none() {
            return Err(OptionError::at("registry", "it has a `password` alone", "add `username`"));
        }
        if registry.tls.is_some() && registry.url.0.starts_with("http://") {
            let cause = "it has `tls`, and an `http://` URL is not encrypted";
            return Err(OptionError::at("registry", cause, "write `https://`"));
        }
        check_url(&registry.url.0, "registry", "url")
    }
}

/// Reads an option that is a schema. One that is a map or a list becomes its JSON text.
pub fn schema<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<Json>::deserialize(from)?.map(|mut json| {
        type_defaults(&mut json);
        json.as_str().map_or_else(|| json.to_string(), String::from)
    }))
}

/// Within an option, a topology file gives `null` and `1.50` as text. A default is of the field's
/// type, or of its first branch, which shows what was meant.
fn type_defaults(json: &mut Json) {
    let kind = json["type"].get(0).unwrap_or(&json["type"]);
    let is_literal =
        ["null", "boolean", "int", "long", "float", "double"].iter().any(|it| kind == it);
    let text = json["default"].as_str().filter(|_| is_literal).map(|it| it.replace('~', "null"));
    if let Some(default) = text.and_then(|text| serde_json::from_str(&text.to_lowercase()).ok()) {
        json["default"] = default;
    }
    match json {
        Json::Array(items) => items.iter_mut().for_each(type_defaults),
        Json::Object(entries) => entries.values_mut().for_each(type_defaults),
        _ => {}
    }
}

/// The text of the option `schema`: JSON, the name of a primitive type, or a file of the resources.
pub fn schema_text(option: &str, value: &str, resources: &Path) -> Result<String, ServiceError> {
    let refused = |why: String| ServiceError::refused(why).of(format_args!("`{option}` is wrong"));
    let text = match is_written_out(value) {
        true => value.to_owned(),
        false => std::fs::read_to_string(resources.join(value))
            .map_err(|error| refused(format!("the file {value:?} cannot be read: {error}")))?,
    };
    Schema::parse(&text, &[]).map_err(refused)?;
    let text = text.trim_start_matches('\u{feff}').trim();
    Ok(if text.starts_with(['{', '[', '"']) { text.into() } else { Json::from(text).to_string() })
}

/// Checks the option `schema`, unless it names a file.
pub fn check_schema(option: &str, value: Option<&String>) -> Result<(), OptionError> {
    let Some(text) = value.filter(|value| is_written_out(value)) else { return Ok(()) };
    let fix = "give an Avro schema in JSON, or the name of a file that holds one";
    Schema::parse(text, &[]).map(drop).map_err(|why| OptionError::at(option, why, fix))
}

/// Reads the files that these options name, for `validate`.
pub fn check_files(schemas: &[(&str, &Option<String>)], resources: &Path) -> Result<(), String> {
    for (option, value) in schemas {
        if let Some(value) = value.as_ref().filter(|value| *value != "latest") {
            schema_text(option, value, resources).map_err(|failure| failure.cause)?;
        }
    }
    Ok(())
}

fn is_written_out(value: &str) -> bool {
    value.trim_start().starts_with(['{', '[', '"']) || Schema::parse(value, &[]).is_ok()
}

pub struct Registry {
    service: WebService,
    login: Option<(String, Option<Credential>)>,
}

/// A schema as the registry has it.
pub struct Registered {
    pub id: u32,
    pub text: String,
    /// The error says why it cannot be used.
    pub schema: Result<Schema, String>,
}

impl Registry {
    pub fn new(options: &SchemaRegistry, resources: &Path) -> Result<Self, ServiceError> {
        let SchemaRegistry { url, username, password, tls } = options;
        Ok(Self {
            service: WebService::new("the schema registry", &url.0, tls.as_ref(), resources)?,
            login: username.clone().map(|username| (username, password.clone())),
        })
    }

    /// Makes a request that changes nothing, for `validate`.
    pub fn probe(&self) -> Result<String, ServiceError> {
        self.by_id(i32::MAX as u32).map(|_| format!("{} answers", self.service))
    }

    /// The schema with this id, or `None` if the registry has none.
    pub fn by_id(&self, id: u32) -> Result<Option<Registered>, ServiceError> {
        if i32::try_from(id).is_err() {
            return Ok(None);
        }
        match self.ask(&["schemas", "ids", &id.to_string()], None)? {
            (StatusCode::OK, body) => self.registered(id, &body).map(Some),
            (StatusCode::NOT_FOUND, body) if is_unknown_schema(&body) => Ok(None),
            // Any web server says "not found" of a wrong URL, which is no fault of a record's.
            (StatusCode::NOT_FOUND, _) if self.ask(&["subjects"], None)?.1.is_array() => Ok(None),
            (status, body) => Err(self.refusal(status, &body)),
        }
    }

    /// A version of a subject, which may be `latest`. It is `None` if there is no such version.
    pub fn version(
        &self,
        subject: &str,
        version: &str,
    ) -> Result<Option<Registered>, ServiceError> {
        match self.ask(&["subjects", subject, "versions", version], None)? {
            (StatusCode::OK, body) => self.registered(self.id_in(&body)?, &body).map(Some),
            (StatusCode::NOT_FOUND, _) => Ok(None),
            (status, body) => Err(self.refusal(status, &body)),
        }
    }

    /// The numbers of a subject's versions, the newest first.
    pub fn versions(&self, subject: &str) -> Result<Vec<i64>, ServiceError> {
        let (_, body) = self.ask(&["subjects", subject, "versions"], None)?;
        let mut numbers: Vec<_> =
            body.as_array().into_iter().flatten().filter_map(Json::as_i64).collect();
        numbers.sort_unstable_by_key(|number| std::cmp::Reverse(*number));
        Ok(numbers)
    }

    /// The id of a schema under a subject. It is registered only if it is not there, since a user may
    /// have the right to read alone.
    pub fn register(&self, subject: &str, text: &str) -> Result<u32, ServiceError> {
        let schema = json!({ "schema": text });
        if let (StatusCode::OK, body) = self.ask(&["subjects", subject], Some(&schema))? {
            return self.id_in(&body);
        }
        match self.ask(&["subjects", subject, "versions"], Some(&schema))? {
            (status, body) if status.is_success() => self.id_in(&body),
            (status, body) => Err(self
                .refusal(status, &body)
                .of(format_args!("cannot register a schema for {subject:?}"))),
        }
    }

    fn registered(&self, id: u32, body: &Json) -> Result<Registered, ServiceError> {
        let text = self.text_in(body)?;
        let mut references = References::default();
        let schema = match body["schemaType"].as_str() {
            None | Some("AVRO") => self.gather(body, &mut references)?,
            Some("PROTOBUF") => Err("it is a schema of Protobuf, and not of Avro".into()),
            Some(_) => Err("it is not a schema of Avro".into()),
        };
        let schema = schema.and_then(|()| Schema::parse(&text, &references.texts));
        Ok(Registered { id, text, schema })
    }

    /// Adds the schemas to which `body` refers, each after those to which it refers itself.
    fn gather(
        &self,
        body: &Json,
        all: &mut References,
    ) -> Result<Result<(), String>, ServiceError> {
        for reference in body["references"].as_array().into_iter().flatten() {
            let subject = reference["subject"].as_str().unwrap_or_default();
            let version = reference["version"].as_i64().filter(|version| *version > 0);
            let version = version.map_or("latest".into(), |version| version.to_string());
            let name = (subject.to_owned(), version.clone());
            if all.names.contains(&name) {
                continue;
            }
            if all.names.len() == MAX_REFERENCES || all.bytes > MAX_REFERENCE_BYTES {
                return Ok(Err("it refers to too many other schemas".into()));
            }
            all.names.push(name);
            let found = match self.ask(&["subjects", subject, "versions", &version], None)? {
                (StatusCode::OK, found) => found,
                (StatusCode::NOT_FOUND, _) => {
                    let cause =
                        format!("it refers to version {version} of {subject:?}, which is gone");
                    return Ok(Err(cause));
                }
                (status, body) => return Err(self.refusal(status, &body)),
            };
            let text = self.text_in(&found)?;
            all.bytes += text.len();
            if let Err(why) = self.gather(&found, all)? {
                return Ok(Err(why));
            }
            all.texts.push(text);
        }
        Ok(Ok(()))
    }

    /// Posts the body if there is one.
    fn ask(&self, path: &[&str], body: Option<&Json>) -> Result<(StatusCode, Json), ServiceError> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let mut request = self.service.request(method, path);
        request = request.header(ACCEPT, format!("{MEDIA_TYPE}, application/json"));
        if let Some((username, password)) = &self.login {
            request = request.basic_auth(username, password.as_ref().map(|password| &password.0));
        }
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, MEDIA_TYPE).body(body.to_string());
        }
        self.service.send(request)
    }

    fn text_in(&self, body: &Json) -> Result<String, ServiceError> {
        body["schema"].as_str().map(String::from).ok_or_else(|| self.lacks("schema"))
    }

    fn id_in(&self, body: &Json) -> Result<u32, ServiceError> {
        body["id"].as_u64().and_then(|id| id.try_into().ok()).ok_or_else(|| self.lacks("id"))
    }

    fn lacks(&self, key: &str) -> ServiceError {
        ServiceError::down(format!(
            "{} sent an answer with no `{key}`: check its `url`",
            self.service
        ))
    }

    fn refusal(&self, status: StatusCode, body: &Json) -> ServiceError {
        let message = body["message"].as_str().unwrap_or_default();
        let advice = match status.as_u16() {
            401 | 403 => "check its `username` and `password`, and that user's rights",
            409 | 422 => &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)],
            _ => "check its `url`; redirects are not followed",
        };
        ServiceError::refused(format!("{} answered {status}: {advice}", self.service))
    }
}

#[derive(Default)]
struct References {
    /// Each subject and version that has been asked for.
    names: Vec<(String, String)>,
    texts: Vec<String>,
    bytes: usize,
}

fn is_unknown_schema(body: &Json) -> bool {
    body["error_code"].as_u64().is_some_and(|code| code / 100 == 404)
}
