//! Makes a plugin's folder from `plugin-sdk/starters`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use include_dir::{Dir, DirEntry, include_dir};

use crate::cli::print;
use crate::config::{NAME_RULE, is_name};
use crate::model::Role;
use crate::plugins::{WIT, world};

/// Each language has a folder here, as has `any`. Each of those holds `common/` and a folder for each kind.
static STARTERS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/plugin-sdk/starters");
static RUST_SDK: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/plugin-sdk/rust");
const ANY_LANGUAGE: &str = "any";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The folder to make; its last part is the plugin's name
    name: PathBuf,
    #[arg(long, value_name = "L", value_parser = PossibleValuesParser::new(languages()))]
    lang: String,
    #[arg(long, value_name = "K")]
    kind: Role,
}

fn languages() -> impl Iterator<Item = &'static str> {
    STARTERS.dirs().filter_map(|dir| dir.path().to_str()).filter(|name| *name != ANY_LANGUAGE)
}

pub(super) fn run(Arguments { name: dir, lang, kind }: &Arguments) -> Result<()> {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    ensure!(is_name(&name), "\"{name}\" {NAME_RULE}");
    let is_free = dir.read_dir().map_or(!dir.exists(), |mut files| files.next().is_none());
    ensure!(is_free, "{} exists already, and is left as it is", dir.display());

    let mut files = BTreeMap::from([(PathBuf::from("wit/plugin.wit"), WIT)]);
    for lang in [ANY_LANGUAGE, lang] {
        for layer in ["common", kind.as_str()].map(|part| Path::new(lang).join(part)) {
            if let Some(dir) = STARTERS.get_dir(&layer) {
                collect(dir, &layer, Path::new(""), &mut files);
            }
        }
    }
    if lang == "rust" {
        collect(&RUST_SDK, Path::new(""), Path::new("sdk/rust"), &mut files);
    }

    let identifier = format!("plugin_{}", name.to_lowercase().replace(['.', '-'], "_"));
    for (path, text) in &files {
        // Some files end in `.in`: under their real names, cargo would leave the starter out of the package.
        let is_disguised = path.extension().is_some_and(|suffix| suffix == "in");
        let path = dir.join(if is_disguised { path.with_extension("") } else { path.clone() });
        let text = text
            .replace("@NAME@", &name)
            .replace("@IDENTIFIER@", &identifier)
            .replace("@KIND@", kind.as_str())
            .replace("@WORLD@", &world(*kind, true));
        let written =
            std::fs::create_dir_all(path.parent().unwrap_or(dir)).and_then(|()| std::fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }

    let source = dir.join(super::build::Manifest::read(dir)?.source);
    let (program, dir) = (print::program(), print::shell_word(&dir.to_string_lossy()));
    print::line(format!("Made a {kind}. Edit {}, then:\n", source.display()));
    print::line(format!("  {program} plugin test {dir}\n  {program} plugin build {dir} --out plugins"));
    Ok(())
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
