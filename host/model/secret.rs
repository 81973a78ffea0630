use secrecy::{ExposeSecret, SecretString};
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
