//! The ids of the core's rows.

use anyhow::Result;

/// Declares types for the ids of rows, so that one kind of id cannot be passed for another.
#[macro_export]
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $name(pub i64);

        impl $crate::sql::ToSql for $name {
            fn to_sql(&self) -> anyhow::Result<$crate::sql::Value<'_>> {
                Ok($crate::sql::Value::Int(self.0))
            }
        }

        impl $crate::sql::FromSql for $name {
            fn from_sql(cells: &mut $crate::sql::Cells) -> anyhow::Result<Self> {
                <i64 as $crate::sql::FromSql>::from_sql(cells).map(Self)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = std::num::ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    )*};
}

ids! {
    SessionId,
    InputId,
    CallId,
    DeliveryId,
    /// Names one run of one node. Each start takes a new one.
    Epoch,
}
