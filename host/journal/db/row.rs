//! Converts values on their way into and out of either database.

use std::borrow::Cow;

use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Result, Row as _};

/// PostgreSQL's text cannot hold a NUL, so there this noncharacter stands for it.
pub(crate) const NUL: &str = "\u{10ffff}";

#[derive(Clone)]
pub(crate) enum Value<'a> {
    Integer(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Cow<'a, [u8]>),
}

impl Value<'_> {
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Integer(number) => Value::Integer(number),
            Self::Text(text) => text.map(Cow::into_owned).into(),
            Self::Bytes(bytes) => bytes.into_owned().into(),
        }
    }
}

/// Makes one row for `insert_all` from values of different types.
macro_rules! values {
    ($($value:expr),*) => { vec![$($crate::journal::db::row::Value::from($value)),*] };
}
pub(crate) use values;

macro_rules! conversions {
    ($($value:ident: $type:ty => $made:expr),* $(,)?) => {$(
        impl<'a> From<$type> for Value<'a> {
            fn from($value: $type) -> Self {
                $made
            }
        }
    )*};
}

conversions! {
    number: i64 => Self::Integer(Some(number)),
    number: u32 => Self::Integer(Some(number.into())),
    number: Option<i64> => Self::Integer(number),
    flag: bool => Self::Integer(Some(flag.into())),
    text: &'a str => Self::Text(Some(text.into())),
    text: &'a String => Self::Text(Some(text.into())),
    text: String => Self::Text(Some(text.into())),
    text: Option<&'a str> => Self::Text(text.map(Into::into)),
    text: &'a Option<String> => Self::Text(text.as_ref().map(Into::into)),
    text: Option<String> => Self::Text(text.map(Into::into)),
    bytes: &'a [u8] => Self::Bytes(bytes.into()),
    bytes: &'a Vec<u8> => Self::Bytes(bytes.into()),
    bytes: Vec<u8> => Self::Bytes(bytes.into()),
}

pub(crate) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub fn get<T: Cell>(&self, column: usize) -> Result<T> {
        T::read(self, column)
    }
}

pub(crate) trait Cell: Sized {
    fn read(row: &Row, column: usize) -> Result<Self>;
}

macro_rules! cells {
    ($($type:ty: $from_postgres:expr),*) => {$(
        impl Cell for $type {
            fn read(row: &Row, column: usize) -> Result<Self> {
                match row {
                    Row::Sqlite(row) => row.try_get(column),
                    Row::Postgres(row) => row.try_get(column).map($from_postgres),
                }
            }
        }
    )*};
}

cells! {
    i64: std::convert::identity,
    Option<i64>: std::convert::identity,
    Vec<u8>: std::convert::identity,
    Option<Vec<u8>>: std::convert::identity,
    String: |text: &str| text.replace(NUL, "\0"),
    Option<String>: |text: Option<&str>| text.map(|text| text.replace(NUL, "\0"))
}

pub(crate) trait FromRow: Sized {
    fn from_row(row: &Row) -> Result<Self>;
}

impl<T: Cell> FromRow for T {
    fn from_row(row: &Row) -> Result<Self> {
        row.get(0)
    }
}

macro_rules! tuples {
    ($(($($name:ident $column:literal),+))*) => {$(
        impl<$($name: Cell),+> FromRow for ($($name,)+) {
            fn from_row(row: &Row) -> Result<Self> {
                Ok(($(row.get::<$name>($column)?,)+))
            }
        }
    )*};
}

tuples! {
    (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6) (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
