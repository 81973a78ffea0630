//! Gives the files of a plugin's folder, from `plugin-sdk/starters`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use include_dir::{Dir, DirEntry, include_dir};

use crate::model::Role;
use crate::plugins::{WIT, described_world};

/// Each language has a folder here, as has `any`. Each of those holds `common/` and a folder for each kind.
static STARTERS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/plugin-sdk/starters");
static RUST_SDK: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/plugin-sdk/rust");
const ANY_LANGUAGE: &str = "any";

pub(super) fn languages() -> impl Iterator<Item = &'static str> {
    STARTERS.dirs().filter_map(|dir| dir.path().to_str()).filter(|name| *name != ANY_LANGUAGE)
}

/// Returns each file's text by its path in the plugin's folder.
pub(super) fn files(name: &str, lang: &str, kind: Role) -> BTreeMap<PathBuf, String> {
    let mut files = BTreeMap::from([(PathBuf::from("wit/plugin.wit"), WIT)]);
    // TypeScript is JavaScript's starter, with another name for the author's file.
    let is_typescript = lang == "ts";
    for lang in [ANY_LANGUAGE, if is_typescript { "js" } else { lang }, lang] {
        for layer in ["common", kind.as_str()].map(|part| Path::new(lang).join(part)) {
            if let Some(dir) = STARTERS.get_dir(&layer) {
                collect(dir, &layer, Path::new(""), &mut files);
            }
        }
    }
    if lang == "rust" {
        collect(&RUST_SDK, Path::new(""), Path::new("sdk/rust"), &mut files);
    } else if is_typescript {
        files.remove(Path::new("jsconfig.json"));
        files.remove(Path::new("plugin.js")).map(|text| files.insert("plugin.ts".into(), text));
    }

    let identifier = format!("plugin_{}", name.to_lowercase().replace(['.', '-'], "_"));
    let fill = |(path, text): (PathBuf, &str)| {
        // Some files end in `.in`: under their real names, cargo would leave the starter out of the package.
        let is_disguised = path.extension().is_some_and(|suffix| suffix == "in");
        let text = text
            .replace("@NAME@", name)
            .replace("@IDENTIFIER@", &identifier)
            .replace("@KIND@", kind.as_str())
            .replace("@LANG@", lang)
            .replace("@WORLD@", &described_world(kind));
        (if is_disguised { path.with_extension("") } else { path }, text)
    };
    files.into_iter().map(fill).collect()
}

fn collect(dir: &Dir<'static>, from: &Path, to: &Path, files: &mut BTreeMap<PathBuf, &'static str>) {
    for entry in dir.entries() {
        match entry {
            DirEntry::Dir(dir) => collect(dir, from, to, files),
            DirEntry::File(file) => {
                let path = to.join(file.path().strip_prefix(from).unwrap_or(file.path()));
                files.extend(file.contents_utf8().map(|text| (path, text)));
            }
        }
    }
}
