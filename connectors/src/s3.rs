//! A bucket of S3, or of a store that speaks its protocol, behind calls that block.
//!
//! Each call ends within a stated time, and its caller tries again. The machine's own role is asked
//! for only if the options say so, since that calls a cloud's metadata address.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::{HttpClient, HttpConnector};
use object_store::path::Path as ObjectPath;
use object_store::{
    ClientOptions, Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutPayload,
    RetryConfig,
};
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::runtime::Runtime;

use crate::credentials::{self, Credential, Tls};
use crate::kind::OptionError;
use crate::service::ServiceError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a call may take, beside the time for its bytes.
const TIMEOUT: Duration = Duration::from_secs(15);
/// A transfer that is slower than this, in bytes a second, has failed.
const MIN_RATE: u64 = 512 << 10;
/// No call takes longer, so that a task which waits for a store does not count as hung.
const MAX_TIMEOUT: Duration = Duration::from_secs(240);
/// How many objects are written or deleted at a time.
const CONCURRENCY: usize = 8;
/// An object of this size is written with no other beside it.
const LARGE_UPLOAD_BYTES: usize = 8 << 20;

/// How to reach the store of an `s3://` path. What is not given here is taken from the worker's
/// `AWS_*` variables.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct S3Options {
    /// The address of a store other than Amazon's, such as `http://localhost:9000`.
    pub endpoint: Option<String>,
    /// The bucket's region. `us-east-1` by default.
    pub region: Option<String>,
    /// The id of the access key.
    pub access_key_id: Option<Credential>,
    /// The secret of the access key.
    pub secret_access_key: Option<Credential>,
    /// The token that goes with a temporary key.
    pub session_token: Option<Credential>,
    /// `true` takes keys from the role of the machine, the container or the pod.
    pub role: bool,
    /// `true` signs no request, as for a public bucket.
    pub anonymous: bool,
    /// The certificates for an `https` endpoint.
    #[serde(deserialize_with = "credentials::tls")]
    pub tls: Option<Tls>,
}

impl S3Options {
    /// Checks the option `s3` of a spout or sink with this `path`.
    pub(crate) fn check(&self, path: &Path) -> Result<(), OptionError> {
        let wrong = |cause, fix| Err(OptionError::at("s3", cause, fix));
        let has_keys = self.access_key_id.is_some();
        if *self != Self::default() && !crate::location::is_in_bucket(path) {
            return wrong("`path` is not in a bucket", "start `path` with `s3://`, or remove it");
        }
        if has_keys != self.secret_access_key.is_some() {
            return wrong("`access_key_id` and `secret_access_key` go together", "give both");
        }
        if [has_keys, self.role, self.anonymous].into_iter().filter(|is_set| *is_set).count() > 1 {
            return wrong("keys, `role` and `anonymous` exclude each other", "keep one of them");
        }
        let endpoint = self.endpoint.as_deref().filter(|it| !it.contains("${secret:"));
        endpoint.map(parse_endpoint).transpose().map(drop).map_err(|why| {
            OptionError::at("s3", why, "write it as `https://HOST:PORT`").within("endpoint")
        })
    }
}

fn parse_endpoint(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or("the endpoint must start with `http://` or `https://`")?;
    if url.password().is_some() || !url.username().is_empty() || url.query().is_some() {
        return Err("the endpoint can hold no user, password or query");
    }
    Ok(url)
}

/// Gives `object_store` a client that is set up as the other connectors' are.
#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

fn http_client(
    options: &S3Options,
    endpoint: Option<&str>,
    resources: &Path,
) -> Result<reqwest::Client, String> {
    let mut origin = parse_endpoint(endpoint.unwrap_or("https://s3.amazonaws.com"))?;
    if options.role {
        // A role's keys may come over TLS, whatever the store speaks.
        let _ = origin.set_scheme("https");
    }
    let builder = crate::web::client_for(&origin, options.tls.as_ref(), resources)?;
    builder.connect_timeout(CONNECT_TIMEOUT).build().map_err(crate::web::root_cause)
}

/// Says whether a sink's folder can be reached from this machine, and writes nothing.
pub fn probe(
    url: String,
    options: S3Options,
    resources: PathBuf,
) -> Option<Result<String, String>> {
    crate::service::probe(move || {
        let (name, folder) = crate::location::in_bucket(&url).unwrap_or_default();
        let bucket = Bucket::new(name, &options, &resources).map_err(ServiceError::refused)?;
        bucket.list(folder, |_| false)?;
        Ok(format!("{url} can be listed from this machine"))
    })
}

/// An object to write, and the key of an empty one to write after it.
pub struct Upload<'a> {
    pub key: String,
    pub content: &'a [Arc<[u8]>],
    pub receipt: String,
}

pub struct Bucket {
    name: String,
    store: AmazonS3,
    runtime: Runtime,
}

impl Bucket {
    /// Sets the client up, and calls nobody.
    pub fn new(name: &str, options: &S3Options, resources: &Path) -> Result<Self, String> {
        let retry = RetryConfig { max_retries: 2, retry_timeout: TIMEOUT, ..Default::default() };
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retry);
        if let Some(region) = &options.region {
            builder = builder.with_region(region);
        }
        if let Some(endpoint) = &options.endpoint {
            builder = builder.with_config(Key::S3Endpoint, endpoint);
        }
        if let (Some(id), Some(secret)) = (&options.access_key_id, &options.secret_access_key) {
            // The token of the environment belongs to another key.
            let credential = object_store::aws::AwsCredential {
                key_id: id.0.clone(),
                secret_key: secret.0.clone(),
                token: options.session_token.as_ref().map(|token| token.0.clone()),
            };
            let provider = object_store::StaticCredentialProvider::new(credential);
            builder = builder.with_credentials(Arc::new(provider));
        } else if options.anonymous {
            builder = builder.with_skip_signature(true);
        } else if !options.role && builder.get_config_value(&Key::SecretAccessKey).is_none() {
            return Err(format!(
                "it has no keys for the bucket {name:?}: give `s3` an `access_key_id` and a \
                 `secret_access_key`, such as `${{secret:AWS_SECRET_ACCESS_KEY}}`, or `role: true`"
            ));
        }
        let endpoint = [Key::S3Endpoint, Key::Endpoint].map(|key| builder.get_config_value(&key));
        let endpoint = endpoint.into_iter().flatten().next();
        let client = http_client(options, endpoint.as_deref(), resources)?;
        let builder = builder.with_http_connector(Connector(client));
        let store = builder.build().map_err(|error| error.to_string())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self { name: name.into(), store, runtime: runtime.map_err(|it| it.to_string())? })
    }

    pub fn url(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    /// Writes the objects, and calls `done` with the index of each that is written with its receipt.
    /// Small ones go several at a time and large ones alone, and each turn has a deadline of its own.
    pub fn put(&self, all: &[Upload<'_>], mut done: impl FnMut(usize)) -> Result<(), ServiceError> {
        let is_small = |upload: &&Upload<'_>| {
            upload.content.iter().map(|chunk| chunk.len()).sum::<usize>() < LARGE_UPLOAD_BYTES
        };
        let mut first = 0;
        while first < all.len() {
            let count = all[first..].iter().take(CONCURRENCY).take_while(is_small).count().max(1);
            self.put_together(&all[first..first + count], |index| done(first + index))?;
            first += count;
        }
        Ok(())
    }

    fn put_together(
        &self,
        all: &[Upload<'_>],
        mut done: impl FnMut(usize),
    ) -> Result<(), ServiceError> {
        let bytes = all.iter().flat_map(|it| it.content).map(|chunk| chunk.len() as u64).sum();
        let put = async |(index, upload): (usize, &Upload<'_>)| {
            let content = upload.content.iter().cloned().map(Bytes::from_owner).collect();
            self.store.put(&ObjectPath::parse(&upload.key)?, content).await?;
            self.store.put(&ObjectPath::parse(&upload.receipt)?, PutPayload::new()).await?;
            Ok::<_, Error>(index)
        };
        let puts = all.iter().enumerate().map(put);
        let mut puts = stream::iter(puts).buffer_unordered(CONCURRENCY);
        let put_all = async {
            while let Some(index) = puts.try_next().await? {
                done(index);
            }
            Ok(())
        };
        let key = all.first().map_or("", |upload| &upload.key);
        self.run(bytes, put_all).map_err(|error| self.explain("write", key, &error))
    }

    pub fn delete(&self, keys: &[String]) -> Result<(), ServiceError> {
        let paths: Vec<_> = keys.iter().map(|key| Ok(ObjectPath::parse(key)?)).collect();
        let deleted = self.store.delete_stream(stream::iter(paths).boxed());
        let key = keys.first().map_or("", String::as_str);
        let deleted = self.run(0, deleted.try_collect::<Vec<_>>());
        deleted.map(drop).map_err(|error| self.explain("delete", key, &error))
    }

    /// Describes an object, if there is one.
    pub fn head(&self, key: &str) -> Result<Option<ObjectMeta>, ServiceError> {
        match self.run(0, async { self.store.head(&ObjectPath::parse(key)?).await }) {
            Err(Error::NotFound { .. }) => Ok(None),
            found => found.map(Some).map_err(|error| self.explain("read", key, &error)),
        }
    }

    /// Shows each object below a folder, until `see` returns false.
    pub fn list(
        &self,
        folder: &str,
        mut see: impl FnMut(ObjectMeta) -> bool,
    ) -> Result<(), ServiceError> {
        let failed = |error: Error| self.explain("list", folder, &error);
        let prefix = ObjectPath::parse(folder).map_err(|error| failed(error.into()))?;
        let mut objects = self.store.list(Some(&prefix));
        while self.run(0, objects.try_next()).map_err(failed)?.is_some_and(&mut see) {}
        Ok(())
    }

    /// Reads part of an object, or gives `None` if that is gone or has another ETag by now.
    pub fn get(
        &self,
        key: &str,
        e_tag: Option<&str>,
        range: Range<u64>,
    ) -> Result<Option<Bytes>, ServiceError> {
        let bytes = range.end - range.start;
        let if_match = e_tag.map(String::from);
        let options = GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() };
        let get = async {
            let answer = self.store.get_opts(&ObjectPath::parse(key)?, options).await?;
            answer.bytes().await
        };
        match self.run(bytes, get) {
            Err(Error::NotFound { .. } | Error::Precondition { .. }) => Ok(None),
            found => found.map(Some).map_err(|error| self.explain("read", key, &error)),
        }
    }

    fn run<T>(&self, bytes: u64, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let limit = MAX_TIMEOUT.min(TIMEOUT + Duration::from_secs(bytes / MIN_RATE));
        let answer = self.runtime.block_on(async { tokio::time::timeout(limit, call).await });
        answer.unwrap_or_else(|_| {
            let source = format!("the store did not answer within {} s", limit.as_secs()).into();
            Err(Error::Generic { store: "S3", source })
        })
    }

    fn explain(&self, action: &str, key: &str, error: &Error) -> ServiceError {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        let whole = error.to_string();
        // The rest of the store's answer may repeat the request, with its key's id and token.
        let element = |name: &str| {
            let (_, rest) = whole.split_once(&format!("<{name}>"))?;
            Some(rest.split_once('<')?.0)
        };
        let code = element("Code");
        let why = match (code, element("Message")) {
            (Some(code), Some(message)) => format!("{code}: {message}"),
            (Some(code), None) => code.into(),
            _ if matches!(error, Error::PermissionDenied { .. }) => {
                "403 Forbidden: the key is wrong, or lacks the right".into()
            }
            _ => cause.trim_end_matches([':', ' ']).into(),
        };
        let is_refusal = code.is_some_and(|code| REFUSALS.contains(&code))
            || whole.contains("incorrectly configured region")
            || !matches!(error, Error::Generic { .. } | Error::JoinError { .. });
        let cause = format!("cannot {action} {}: {why}", self.url(key));
        if is_refusal { ServiceError::refused(cause) } else { ServiceError::down(cause) }
    }
}

/// The store's answers that waiting does not mend.
const REFUSALS: [&str; 9] = [
    "AccessDenied",
    "AuthorizationHeaderMalformed",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidBucketName",
    "InvalidToken",
    "NoSuchBucket",
    "PermanentRedirect",
    "SignatureDoesNotMatch",
];
