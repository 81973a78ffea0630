//! Stores the single values that the journal keeps of itself.

use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};

use crate::journal::db::sql::Executor;
use crate::journal::{Journal, JournalContext, Write, sql};

/// The names, and the JSON of each value, are part of the journal's format.
#[derive(Clone, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Fact {
    /// Ids are hashed and encrypted with this secret.
    Key,
    /// The journal had entries before this time, and no one recorded who got them.
    AccountedSince,
    /// The disclosures up to this time are in the journal.
    DisclosedThrough,
    /// Some disclosures were damaged, and are lost.
    LostDisclosures,
    /// The journal has gone back with no backup's folder to bring back its disclosures.
    UnloggedRestore,
    /// The decisions up to this id are in the backup's folder, or need not be.
    LoggedThrough,
    /// The journal has been backed up to this folder.
    BackupFolder,
    /// The backup's folder is this journal's if it names one of these.
    FolderTokens,
    /// The journal was last seen on this PostgreSQL server.
    Server,
    /// Several nodes may have written to the journal at once.
    WasShared,
    /// This sentence says that the journal was put back by hand, and comes with whether an epoch has begun for that.
    PutBack,
    /// Each of these sites was last retired at this time, in seconds.
    Retired,
    /// The node of this name last ran with these files and plugins, each with its digest.
    #[strum(to_string = "files:{0}")]
    Files(String),
}

impl Fact {
    pub(in crate::journal) async fn read<T: DeserializeOwned>(
        self,
        db: impl Into<Executor<'_>>,
    ) -> Result<Option<T>> {
        let query = sql("select value from facts where name = $1").bind(self.to_string());
        let json: Option<String> = query.fetch_optional(db).await.reading()?;
        json.map(|json| serde_json::from_str(&json).reading()).transpose()
    }
}

impl Journal {
    pub async fn fact<T: DeserializeOwned>(&self, fact: Fact) -> Result<Option<T>> {
        fact.read(self.readers()).await
    }

    /// With no value, the fact is deleted.
    pub async fn save_fact(&self, fact: Fact, value: Option<&(impl Serialize + Sync)>) -> Result<()> {
        let mut write = self.write().await?;
        write.save_fact(fact, value).await?;
        write.commit().await
    }
}

impl Write<'_> {
    pub async fn save_fact(&mut self, fact: Fact, value: Option<&(impl Serialize + Sync)>) -> Result<()> {
        let upsert =
            "insert into facts (name, value) values ($1, $2) on conflict (name) do update set value = $2";
        let statement = match value {
            Some(value) => sql(upsert).bind(fact.to_string()).bind(serde_json::to_string(value)?),
            None => sql("delete from facts where name = $1").bind(fact.to_string()),
        };
        statement.defer(&mut self.db).await.writing()
    }
}
