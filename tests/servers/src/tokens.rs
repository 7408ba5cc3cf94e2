//! An OAuth service that gives signed tokens for client credentials, as RFC 6749 and RFC 7519 say.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use crate::web::{Request, WebServer};
use crate::{PASSWORD, USER};

pub(crate) const AUDIENCE: &str = "kafka";

/// The key that every broker of this process trusts.
static TRUSTED_KEY: LazyLock<Arc<EcdsaKeyPair>> = LazyLock::new(new_key);

/// Its one client is [`USER`], whose secret is [`PASSWORD`].
pub struct TokenService {
    server: WebServer,
    issued: Arc<AtomicUsize>,
}

impl TokenService {
    /// Its tokens last this many seconds, and less than one more.
    pub fn new(life_secs: u64) -> Self {
        Self::start(life_secs, TRUSTED_KEY.clone())
    }

    /// It signs with a key that no broker knows.
    pub fn untrusted() -> Self {
        Self::start(60, new_key())
    }

    fn start(life_secs: u64, key: Arc<EcdsaKeyPair>) -> Self {
        let issued = Arc::new(AtomicUsize::new(0));
        let count = issued.clone();
        let answer = move |request: &Request| {
            if request.login != Some((USER.into(), PASSWORD.into())) {
                // Like a careless service, it quotes what it was sent.
                let quoted = format!("{:?} {}", request.login, request.body);
                return (401, json!({ "error": "invalid_client", "error_description": quoted }));
            }
            if !request.body.split('&').any(|pair| pair == "grant_type=client_credentials") {
                return (400, json!({ "error": "unsupported_grant_type" }));
            }
            count.fetch_add(1, SeqCst);
            let token = signed(&key, Duration::from_secs(life_secs + 1));
            (200, json!({ "access_token": token, "token_type": "Bearer", "expires_in": life_secs }))
        };
        Self { server: WebServer::start(false, Arc::new(answer)), issued }
    }

    /// How many tokens it has given.
    pub fn issued(&self) -> usize {
        self.issued.load(SeqCst)
    }
}

impl Deref for TokenService {
    type Target = WebServer;

    fn deref(&self) -> &WebServer {
        &self.server
    }
}

/// The trusted key, as a JSON Web Key Set.
pub(crate) fn key_set() -> String {
    let (x, y) = TRUSTED_KEY.public_key().as_ref()[1..].split_at(32);
    let key = json!({ "kty": "EC", "crv": "P-256", "kid": "1", "x": BASE64.encode(x), "y": BASE64.encode(y) });
    json!({ "keys": [key] }).to_string()
}

fn new_key() -> Arc<EcdsaKeyPair> {
    let document = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new()).unwrap();
    Arc::new(EcdsaKeyPair::from_pkcs8(&ES256, document.as_ref(), &SystemRandom::new()).unwrap())
}

fn signed(key: &EcdsaKeyPair, life: Duration) -> String {
    let now = UNIX_EPOCH.elapsed().unwrap();
    let encode = |json: Value| BASE64.encode(json.to_string());
    let header = encode(json!({ "alg": "ES256", "kid": "1" }));
    let claims = json!({ "sub": USER, "aud": AUDIENCE, "iat": now.as_secs(), "exp": (now + life).as_secs() });
    let message = format!("{header}.{}", encode(claims));
    let signature = key.sign(&SystemRandom::new(), message.as_bytes()).unwrap();
    format!("{message}.{}", BASE64.encode(signature))
}
