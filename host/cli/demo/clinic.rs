//! Plays the application in the demo. The clinic knows nothing of feedweir but the outbox table.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteJournalMode};
use sqlx::{ConnectOptions, Connection};
use uuid::Uuid;

const ADDRESSES: [&str; 4] = [
    "KE%Kisumu%Nyando%Ahero%40101",
    "KE%Siaya%Bondo%Usenge%40609",
    "KE%Kisumu%Seme%Kombewa%40102",
    "KE%Nairobi%Kibra%Lindi%00100",
];

const TABLES: &str = "create table if not exists patient (uuid text primary key, address text not null);
             create table if not exists person_name (uuid text primary key, patient text not null, name text not null);
             create table if not exists obs (uuid text primary key, patient text not null, pulse integer not null);";

pub(super) struct Clinic {
    db: SqliteConnection,
    step: usize,
    patient: String,
}

impl Clinic {
    pub async fn open(file: &Path) -> Result<Self> {
        let options = SqliteConnectOptions::new().filename(file).journal_mode(SqliteJournalMode::Wal);
        let mut db = options.connect().await?;
        sqlx::raw_sql(TABLES).execute(&mut db).await?;
        Ok(Self { db, step: 0, patient: String::new() })
    }

    /// Raises a name's event that does not say whose the name is, so that its link cannot be built.
    pub async fn commit_faulty_event(&mut self) -> Result<()> {
        let insert = "insert into feedweir_outbox (kind, action, uuid, attributes) values ('org.openmrs.PersonName', 'UPDATED', $1, $2)";
        let insert = sqlx::query(insert)
            .bind(Uuid::new_v4().to_string())
            .bind(json!({"catchment": ADDRESSES[1]}).to_string());
        Ok(insert.execute(&mut self.db).await.map(drop)?)
    }

    /// Commits a record with its outbox row. Each patient is registered, then named, then examined.
    pub async fn commit_next_record(&mut self) -> Result<()> {
        let (visit, stage) = (self.step / 3, self.step % 3);
        let address = ADDRESSES[visit % ADDRESSES.len()];
        let uuid = Uuid::new_v4().to_string();
        if stage == 0 {
            self.patient.clone_from(&uuid);
        }
        let patient = &self.patient;
        let (kind, insert, attributes) = match stage {
            0 => {
                let insert = sqlx::query("insert into patient values ($1, $2)").bind(&uuid).bind(address);
                ("Patient", insert, json!({"catchment": address}))
            }
            1 => {
                let insert = sqlx::query("insert into person_name values ($1, $2, $3)");
                let insert = insert.bind(&uuid).bind(patient).bind(format!("Demo patient {}", visit + 1));
                ("PersonName", insert, json!({"catchment": address, "parent-uuid": patient}))
            }
            _ => {
                let insert = sqlx::query("insert into obs values ($1, $2, $3)");
                let insert = insert.bind(&uuid).bind(patient).bind(rand::random_range(55..110));
                ("Obs", insert, json!({"catchment": address, "concept": "pulse"}))
            }
        };
        let mut transaction = self.db.begin_with("begin immediate").await?;
        insert.execute(&mut *transaction).await?;
        sqlx::query("insert into feedweir_outbox (kind, action, uuid, subject, attributes) values ($1, 'CREATED', $2, $3, $4)")
            .bind(format!("org.openmrs.{kind}"))
            .bind(&uuid)
            .bind(patient)
            .bind(attributes.to_string())
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        self.step += 1;
        Ok(())
    }
}
