//! Finds the tokens that a site must lose.

use std::path::Path;

use anyhow::{Context, Result};

use crate::journal::Journal;
use crate::model::TokenHash;
use crate::root_config::Reading;

/// Gives the `given` tokens and all that the site was ever seen to have, but for those that the files have now:
/// its new one, or one that it has taken along to a new name.
pub(crate) async fn former_tokens(
    main: &Path,
    journal: &Journal,
    site: &str,
    given: &[TokenHash],
) -> Result<Vec<TokenHash>> {
    let main = main.to_owned();
    let on_disk = tokio::task::spawn_blocking(move || Reading::of(&main).config).await?;
    let on_disk = on_disk.context("the configuration cannot be read")?;
    let mut tokens = journal.tokens_of(site).await?;
    tokens.extend(given);
    on_disk.clients.values().flat_map(|client| &client.tokens).for_each(|token| _ = tokens.remove(token));
    Ok(Vec::from_iter(tokens))
}
