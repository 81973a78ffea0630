use std::path::PathBuf;

use indexmap::IndexMap;

use super::Journal;
use super::readers::{Format, Outlets, Reader};
use super::table::Table;
use super::values::{FromToml, Value};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sink {
    pub reads: Reader,
    pub destination: Destination,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Destination {
    File(PathBuf),
}

#[derive(Clone, Copy)]
enum Type {
    File,
}

impl FromToml for Type {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        value.one_of(&[("file", Self::File)])
    }
}

pub(super) fn read_all(
    root: &mut Table<'_>,
    outlets: &Outlets<'_>,
    journal: &Journal,
) -> IndexMap<String, Sink> {
    let mut files = IndexMap::from([(journal.file.clone(), "the journal".to_owned())]);
    root.each("sinks", |name, mut table| {
        let reads = outlets.read(&mut table, Format::FOR_READERS);
        let destination = match table.need("type") {
            Some(Type::File) => {
                let path: PathBuf = table.need("path")?;
                if let Some(other) = files.insert(path.clone(), format!("sink \"{name}\"")) {
                    return table.refuse("path", format!("is already the file of {other}"));
                }
                Destination::File(path)
            }
            None => {
                table.allow_other_keys();
                return None;
            }
        };
        Some(Sink { reads: reads?, destination })
    })
}
