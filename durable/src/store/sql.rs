//! The seam between transactions and databases: statements go in, and integers and text come out.
//!
//! Statements are written once, in SQL that both databases read, with `?1` for parameters. A locking clause stands
//! in a comment, `/* FOR UPDATE */`, which SQLite skips because its one writer locks everything.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub trait Connection {
    /// Goes through a result of any size, cell by cell and one row after another.
    fn scan(&mut self, sql: &str, params: &[Value], take: &mut Take) -> Result<()>;

    fn query(&mut self, sql: &str, params: &[Value]) -> Result<Vec<Value<'static>>> {
        let mut cells = Vec::new();
        self.scan(sql, params, &mut |cell| {
            cells.push(cell);
            Ok(())
        })?;
        Ok(cells)
    }

    /// Returns how many rows changed.
    fn execute(&mut self, sql: &str, params: &[Value]) -> Result<usize>;

    /// Runs statements that define tables, and keeps other processes from doing so until the transaction ends.
    fn define(&mut self, schema: &str) -> Result<()>;

    /// A query for the time by the database's clock.
    fn clock(&self) -> &'static str;

    /// Has the bytes of all that is deleted wiped from the disk once this transaction commits. False if it cannot.
    fn wipe_after_commit(&mut self) -> bool {
        false
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Int(i64),
    Text(Cow<'a, str>),
}

pub type Params<'a> = &'a [&'a dyn ToSql];

pub type Take<'a> = dyn FnMut(Value<'static>) -> Result<()> + 'a;

pub type Cells = std::vec::IntoIter<Value<'static>>;

pub trait ToSql {
    fn to_sql(&self) -> Result<Value<'_>>;
}

/// A value that is read from one cell, or from several in a row.
pub trait FromSql: Sized {
    fn from_sql(cells: &mut Cells) -> Result<Self>;
}

/// What one database runs of a migration. A line `-- Only SQLite:` or `-- Only PostgreSQL:` begins a part that the other
/// one skips, and a line `-- Both:` ends it.
pub(crate) fn statements_for(database: &str, migration: &str) -> String {
    let mut applies = true;
    let is_ours = |line: &&str| {
        let only = line.trim_end().strip_prefix("-- Only ").and_then(|rest| rest.strip_suffix(':'));
        applies = only.map_or(applies || line.trim_end() == "-- Both:", |only| only == database);
        applies
    };
    migration.split_inclusive('\n').filter(is_ours).collect()
}

/// A column that holds JSON.
pub struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self) -> Result<Value<'_>> {
        Ok(Value::Text(serde_json::to_string(&self.0)?.into()))
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn from_sql(cells: &mut Cells) -> Result<Self> {
        serde_json::from_str(&String::from_sql(cells)?).map(Json).context("a stored row is damaged")
    }
}

impl ToSql for str {
    fn to_sql(&self) -> Result<Value<'_>> {
        Ok(Value::Text(self.into()))
    }
}

impl ToSql for String {
    fn to_sql(&self) -> Result<Value<'_>> {
        self.as_str().to_sql()
    }
}

impl FromSql for String {
    fn from_sql(cells: &mut Cells) -> Result<Self> {
        let Some(Value::Text(text)) = cells.next() else { bail!("a stored row lacks a text") };
        Ok(text.into_owned())
    }
}

impl ToSql for bool {
    fn to_sql(&self) -> Result<Value<'_>> {
        Ok(Value::Int((*self).into()))
    }
}

impl FromSql for bool {
    fn from_sql(cells: &mut Cells) -> Result<Self> {
        Ok(i64::from_sql(cells)? != 0)
    }
}

impl<T: ToSql + ?Sized> ToSql for &T {
    fn to_sql(&self) -> Result<Value<'_>> {
        (**self).to_sql()
    }
}

impl<T: ToSql> ToSql for Option<T> {
    fn to_sql(&self) -> Result<Value<'_>> {
        self.as_ref().map_or(Ok(Value::Null), T::to_sql)
    }
}

impl<T: FromSql> FromSql for Option<T> {
    fn from_sql(cells: &mut Cells) -> Result<Self> {
        if cells.as_slice().first() == Some(&Value::Null) {
            cells.next();
            return Ok(None);
        }
        T::from_sql(cells).map(Some)
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl ToSql for $integer {
            fn to_sql(&self) -> Result<Value<'_>> {
                Ok(Value::Int(i64::try_from(*self)?))
            }
        }

        impl FromSql for $integer {
            fn from_sql(cells: &mut Cells) -> Result<Self> {
                let Some(Value::Int(number)) = cells.next() else { bail!("a stored row lacks a number") };
                Ok(number.try_into()?)
            }
        }
    )*};
}

integers!(i64, u32, u64, usize);

macro_rules! tuples {
    ($(($($part:ident),*)),*) => {$(
        impl<$($part: FromSql),*> FromSql for ($($part,)*) {
            fn from_sql(cells: &mut Cells) -> Result<Self> {
                Ok(($($part::from_sql(cells)?,)*))
            }
        }
    )*};
}

tuples!((A, B), (A, B, C), (A, B, C, D), (A, B, C, D, E), (A, B, C, D, E, F), (A, B, C, D, E, F, G));

/// Declares a struct that is read from columns in the order of its fields.
#[macro_export]
macro_rules! row {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($(#[$doc:meta])* $field_vis:vis $field:ident: $type:ty,)* }) => {
        $(#[$meta])* $vis struct $name { $($(#[$doc])* $field_vis $field: $type,)* }

        impl $crate::sql::FromSql for $name {
            fn from_sql(cells: &mut $crate::sql::Cells) -> anyhow::Result<Self> {
                Ok(Self { $($field: $crate::sql::FromSql::from_sql(cells)?,)* })
            }
        }
    };
}

/// Stores enums without fields as the words that serde gives them.
#[macro_export]
macro_rules! words {
    ($($name:ty),*) => {$(
        impl $crate::sql::ToSql for $name {
            fn to_sql(&self) -> anyhow::Result<$crate::sql::Value<'_>> {
                let word: String = serde_json::from_value(serde_json::to_value(self)?)?;
                Ok($crate::sql::Value::Text(word.into()))
            }
        }

        impl $crate::sql::FromSql for $name {
            fn from_sql(cells: &mut $crate::sql::Cells) -> anyhow::Result<Self> {
                Ok(serde_json::from_value(String::from_sql(cells)?.into())?)
            }
        }
    )*};
}
