//! Embeds the folders of `config/`, from which `init` and `demo` make a configuration.

use include_dir::{Dir, include_dir};

use crate::model::Secret;

static PRESETS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/config");

/// The demo's folder is no starting point: it has a public feed and a made-up clinic.
pub(crate) const DEMO: &str = "demo";

pub(crate) fn names() -> Vec<&'static str> {
    PRESETS.dirs().filter_map(|dir| dir.path().to_str()).filter(|name| *name != DEMO).collect()
}

/// Returns the relative paths and the texts of a preset's files, with a fresh token in place of `@TOKEN@`.
pub(crate) fn files(preset: &str) -> Vec<(&'static str, String)> {
    let files = PRESETS
        .get_dir(preset)
        .into_iter()
        .flat_map(|folder| folder.dirs().chain([folder]))
        .flat_map(Dir::files);
    let fill = |text: &str| {
        let mut parts = text.split("@TOKEN@");
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |filled, part| filled + Secret::new_token().expose() + part)
    };
    files
        .filter_map(|file| {
            Some((file.path().strip_prefix(preset).ok()?.to_str()?, fill(file.contents_utf8()?)))
        })
        .collect()
}
