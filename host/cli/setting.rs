//! Reads the flag `--set`.

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// Gives the plugin, the key and the value.
pub(super) fn setting(text: &str) -> Result<(String, String, Value)> {
    let parts =
        text.split_once('=').and_then(|(name, value)| Some((name.trim().rsplit_once('.')?, value.trim())));
    let ((plugin, key), value) = parts.context("write it like catchment.pattern='KE%Kisumu%*%*%*'")?;
    let value = match value.parse::<toml::Value>() {
        Ok(toml::Value::Datetime(_)) => value.into(),
        Ok(value) => json!(value),
        Err(error) if value.starts_with(['[', '{', '"', '\'']) => {
            anyhow::bail!("not valid TOML: {}", error.message())
        }
        Err(_) => value.into(),
    };
    Ok((plugin.to_owned(), key.to_owned(), value))
}
