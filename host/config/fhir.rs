use std::time::Duration;

use super::Remote;
use super::table::Table;
use super::values::{FromToml, Value};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fhir {
    pub from: Remote,
    pub to: Remote,
    /// The name of the entry's link that leads to the resource.
    pub link: String,
    pub on_conflict: OnConflict,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OnConflict {
    Park,
    Overwrite,
}

impl FromToml for OnConflict {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        value.one_of(&[("park", Self::Park), ("overwrite", Self::Overwrite)])
    }
}

impl Fhir {
    pub(super) fn read(table: &mut Table<'_>) -> Option<Self> {
        let [from, to] =
            ["from", "to"].map(|key| Remote::read(&mut table.table(key), Duration::from_secs(60)));
        let link = table.get("link").unwrap_or_else(|| "fhir".to_owned());
        let on_conflict = table.get("on_conflict").unwrap_or(OnConflict::Park);
        let fhir = Self { from: from?, to: to?, link, on_conflict };
        let [from, to] = fhir.servers();
        if from == to { table.refuse("to", "is the same server as `from`") } else { Some(fhir) }
    }

    /// Names the two servers. A sink for the other direction has the same name for them.
    pub fn pair(&self) -> String {
        let mut servers = self.servers();
        servers.sort_unstable();
        servers.join(" ")
    }

    /// The places of `from` and of `to` in the pair.
    pub fn sides(&self) -> [usize; 2] {
        let [from, to] = self.servers();
        if from < to { [0, 1] } else { [1, 0] }
    }

    /// A query may hold a secret, and is left out.
    fn servers(&self) -> [&str; 2] {
        [&self.from, &self.to].map(|remote| remote.url[..url::Position::AfterPath].trim_end_matches('/'))
    }
}
