//! Renews the SDK and the WIT in a plugin's folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use toml_edit::DocumentMut;

use super::build::{MANIFEST, Manifest};
use super::starter;
use crate::cli::{print, read_file};
use crate::model::text::first_few;
use crate::plugins::replace_file;

/// These folders are feedweir's, and all else is the author's.
const RENEWED: [&str; 2] = ["sdk", "wit"];
/// A file that is replaced is kept below this folder, in case the author had changed it.
const BACKUP: &str = "build/before-upgrade";
/// `plugin new` once wrote these scripts, which cannot build today's SDK. The world's name is left out.
const EARLIER_SCRIPTS: [&str; 2] = [
    "jco componentize sdk/main.js --cwd . --wit wit --world-name \
     --backend quickjs --backend-qjs-disable-async --out \"$OUTPUT\" >/dev/null",
    "RUST_BACKTRACE=0 componentize-py --quiet --wit-path wit --world \
     componentize sdk.main --output \"$OUTPUT\" python3 -I sdk/mend.py \"$OUTPUT\"",
];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The plugin's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub(super) fn run(Arguments { dir }: &Arguments) -> Result<()> {
    let manifest = Manifest::read(dir)?;
    let lang = match manifest.source.extension().and_then(|suffix| suffix.to_str()) {
        _ if !dir.join("sdk").is_dir() => None,
        Some("rs") => Some("rust"),
        Some("py") => Some("python"),
        suffix => starter::languages().find(|lang| Some(*lang) == suffix),
    };
    let mut files = starter::files(&manifest.name, lang.unwrap_or("c"), manifest.kind);
    let renewed = if lang.is_some() { &RENEWED[..] } else { &RENEWED[1..] };
    let new_manifest = files.remove(Path::new(MANIFEST)).unwrap_or_default();
    files.retain(|path, _| renewed.iter().any(|folder| path.starts_with(folder)));
    if lang.is_some_and(|lang| ["js", "ts", "python"].contains(&lang)) {
        files.extend(with_new_script(dir, &new_manifest)?.map(|text| (MANIFEST.into(), text)));
    }
    files.retain(|path, text| std::fs::read(dir.join(path)).ok().as_deref() != Some(text.as_bytes()));
    if files.is_empty() {
        print::line("It is up to date.");
        return Ok(());
    }
    let numbered = (2..).map(|number| format!("{BACKUP}-{number}"));
    let mut backups = std::iter::once(BACKUP.into()).chain(numbered).map(|name| dir.join(name));
    let backup = backups.find(|folder| !folder.exists()).unwrap_or_default();
    for (path, text) in &files {
        if let Ok(earlier) = std::fs::read(dir.join(path)) {
            replace_file(&backup.join(path), &earlier)?;
        }
        replace_file(&dir.join(path), text.as_bytes())?;
    }
    print::line(format!("Renewed {}.", first_few(files.keys().map(|path| path.display()), 5)));
    print::line(format!("What they held is in {}. Next, run `feedweir plugin test`.", backup.display()));
    Ok(())
}

/// Returns the author's manifest with the script of a new one, if it still has an earlier starter's.
fn with_new_script(dir: &Path, new: &str) -> Result<Option<String>> {
    let (mut own, new): (DocumentMut, DocumentMut) = (read_file(&dir.join(MANIFEST))?.parse()?, new.parse()?);
    let script = own.get("build").and_then(|build| build.as_str()).context("plugin.toml has no `build`")?;
    let words = script.split_whitespace().filter(|word| *word != "\\" && !word.ends_with("-plugin"));
    if script.contains("sdk/build.") {
        return Ok(None);
    } else if !EARLIER_SCRIPTS.contains(&Vec::from_iter(words).join(" ").as_str()) {
        bail!(
            "nothing was changed, since the `build` in {MANIFEST} is your own. Have it run `{}`, and upgrade again",
            new["build"].as_str().unwrap_or_default().trim()
        );
    }
    own["build"] = new["build"].clone();
    Ok(Some(own.to_string()))
}
