//! The application's side of an outbox.

use std::path::Path;

use sqlx::{AssertSqlSafe, ConnectOptions, Connection, MySqlConnection, PgConnection, SqliteConnection};

use super::{Value, provided};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Sqlite,
    Postgres,
    MySql,
}

/// Makes a test of `async fn NAME(Engine)` for each database that is named, or for all three.
macro_rules! on {
    ($name:ident) => { on!($name: sqlite, postgres, mysql); };
    ($name:ident: $($engine:ident),+) => { mod $name { $(on!(@$engine $name);)+ } };
    (@sqlite $name:ident) => {
        #[tokio::test]
        async fn sqlite() { super::$name(crate::support::Engine::Sqlite).await }
    };
    (@postgres $name:ident) => {
        #[tokio::test]
        #[ignore = "needs PostgreSQL, which tests/run starts"]
        async fn postgres() { super::$name(crate::support::Engine::Postgres).await }
    };
    (@mysql $name:ident) => {
        #[tokio::test]
        #[ignore = "needs MariaDB or MySQL, which tests/run starts"]
        async fn mysql() { super::$name(crate::support::Engine::MySql).await }
    };
}

enum Driver {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
    MySql(MySqlConnection),
}

macro_rules! with_driver {
    ($database:expr, $db:ident => $body:expr) => {
        match &mut $database.driver {
            Driver::Sqlite($db) => $body,
            Driver::Postgres($db) => $body,
            Driver::MySql($db) => $body,
        }
    };
}

/// One session.
pub struct Database {
    pub engine: Engine,
    pub url: String,
    driver: Driver,
}

#[derive(Clone)]
pub struct Row {
    pub kind: String,
    pub action: String,
    pub uuid: Option<String>,
    pub subject: Option<String>,
    pub attributes: Option<String>,
}

impl Row {
    pub fn new(uuid: &str) -> Self {
        Self {
            kind: "Patient".into(),
            action: "CREATED".into(),
            uuid: Some(uuid.into()),
            subject: None,
            attributes: None,
        }
    }

    pub fn kind(self, kind: &str) -> Self {
        Self { kind: kind.into(), ..self }
    }

    pub fn action(self, action: &str) -> Self {
        Self { action: action.into(), ..self }
    }

    pub fn subject(self, subject: &str) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    pub fn with(self, attributes: Value) -> Self {
        self.raw(&attributes.to_string())
    }

    pub fn raw(self, attributes: &str) -> Self {
        Self { attributes: Some(attributes.into()), ..self }
    }

    pub fn trick(self, trick: &str) -> Self {
        self.with(serde_json::json!({"trick": trick}))
    }

    pub fn many(uuids: &[String]) -> Vec<Self> {
        uuids.iter().map(|uuid| Self::new(uuid)).collect()
    }
}

impl Database {
    /// A new and empty one.
    pub async fn create(engine: Engine, dir: &Path) -> Self {
        Self::create_with(engine, dir, "").await
    }

    pub async fn create_with(engine: Engine, dir: &Path, options: &str) -> Self {
        let server = match engine {
            Engine::Sqlite => {
                return Self::connect(engine, &format!("sqlite://{}/app.db", dir.display())).await;
            }
            Engine::Postgres => provided("FEEDWEIR_TEST_POSTGRES"),
            Engine::MySql => provided("FEEDWEIR_TEST_MYSQL"),
        };
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        Self::connect(engine, &server).await.run(&format!("create database {name} {options}")).await;
        Self::connect(engine, &format!("{}/{name}", server.rsplit_once('/').unwrap().0)).await
    }

    pub async fn connect(engine: Engine, url: &str) -> Self {
        let driver = match engine {
            Engine::Postgres => Driver::Postgres(PgConnection::connect(url).await.unwrap()),
            Engine::MySql => Driver::MySql(MySqlConnection::connect(url).await.unwrap()),
            Engine::Sqlite => {
                let options: sqlx::sqlite::SqliteConnectOptions = url.parse().unwrap();
                let options =
                    options.create_if_missing(true).busy_timeout(std::time::Duration::from_secs(60));
                Driver::Sqlite(options.pragma("synchronous", "off").connect().await.unwrap())
            }
        };
        Self { engine, url: url.into(), driver }
    }

    pub async fn session(&self) -> Self {
        Self::connect(self.engine, &self.url).await
    }

    pub async fn try_run(&mut self, sql: &str) -> Result<(), sqlx::Error> {
        with_driver!(self, db => sqlx::raw_sql(AssertSqlSafe(sql)).execute(db).await.map(drop))
    }

    pub async fn run(&mut self, sql: &str) {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{error}: {sql:.500}"));
    }

    pub async fn number(&mut self, sql: &str) -> i64 {
        with_driver!(self, db => sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(db).await.unwrap())
    }

    pub async fn texts(&mut self, sql: &str) -> Vec<String> {
        with_driver!(self, db => sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(db).await.unwrap())
    }

    pub async fn rows_left(&mut self) -> i64 {
        self.number("select count(*) from feedweir_outbox").await
    }

    pub async fn wait_for_rows_left(&mut self, count: i64) {
        super::eventually("the outbox to drain", async || match self.rows_left().await {
            left if left == count => Ok(()),
            left => Err(format!("{left} rows")),
        })
        .await;
    }

    /// In one statement, and so in one transaction.
    pub async fn insert(&mut self, rows: impl IntoIterator<Item = Row>) {
        let escape =
            |text: String| if self.engine == Engine::MySql { text.replace('\\', "\\\\") } else { text };
        let literal = |text: Option<String>| {
            text.map_or("null".into(), |text| format!("'{}'", escape(text).replace('\'', "''")))
        };
        let values = |row: Row| {
            [Some(row.kind), Some(row.action), row.uuid, row.subject, row.attributes].map(literal).join(", ")
        };
        let values: Vec<String> = rows.into_iter().map(values).collect();
        let columns = "kind, action, uuid, subject, attributes";
        self.run(&format!("insert into feedweir_outbox ({columns}) values ({})", values.join("), ("))).await;
    }

    /// An expression for so many x's.
    pub fn filler(&self, bytes: usize) -> String {
        match self.engine {
            Engine::Sqlite => format!("printf('%.*c', {bytes}, 'x')"),
            _ => format!("repeat('x', {bytes})"),
        }
    }
}
