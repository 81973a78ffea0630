use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// Text that cannot be printed by accident, and compares in constant time.
#[derive(Clone, Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
#[schemars(description = "")]
pub(crate) struct Secret(#[schemars(with = "String")] SecretString);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    pub fn new_token() -> Self {
        Self::new(hex::encode(rand::random::<[u8; 24]>()))
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    pub fn is(&self, candidate: &str) -> bool {
        self.expose().as_bytes().ct_eq(candidate.as_bytes()).into()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.is(other.expose())
    }
}

/// A token is known by its SHA-256, so that no file and no journal need hold the token itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TokenHash([u8; 32]);

impl TokenHash {
    pub fn of(token: &str) -> Self {
        Self(Sha256::digest(token).into())
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        hex::decode(text).ok()?.try_into().ok().map(Self)
    }

    pub fn to_hex(self) -> String {
        hex::encode(self.0)
    }
}

/// A weak token can be guessed from its hash.
impl std::fmt::Debug for TokenHash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TokenHash")
    }
}
