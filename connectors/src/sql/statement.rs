//! The text of the statements. Names are quoted, and values are never part of it.

use std::fmt::Write;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    MySql,
}

#[derive(Debug, Clone)]
pub struct Table {
    pub name: String,
    pub columns: Vec<String>,
    /// Positions among `columns`.
    pub key: Vec<usize>,
}

impl Dialect {
    fn quote(self, name: &str) -> String {
        match self {
            Self::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
            Self::MySql => format!("`{}`", name.replace('`', "``")),
        }
    }

    /// Writes this many rows.
    pub fn upsert(self, table: &Table, rows: usize) -> String {
        let (mut values, width) = (String::new(), table.columns.len());
        for at in 0..rows * width {
            values.push_str(match at {
                0 => "",
                _ if at % width == 0 => "), (",
                _ => ", ",
            });
            let _ = match self {
                Self::Postgres => write!(values, "${}", at + 1),
                Self::MySql => write!(values, "?"),
            };
        }
        self.around(table, &values)
    }

    /// Fails as writing would, for a missing table, column or grant, but writes nothing.
    pub fn rehearsal(self, table: &Table) -> String {
        match self {
            Self::Postgres => {
                let defaults = vec!["DEFAULT"; table.columns.len()].join(", ");
                format!("EXPLAIN {}", self.around(table, &defaults))
            }
            // It is only prepared.
            Self::MySql => self.upsert(table, 1),
        }
    }

    fn around(self, table: &Table, values: &str) -> String {
        let name: Vec<_> = table.name.split('.').map(|part| self.quote(part)).collect();
        let columns: Vec<_> = table.columns.iter().map(|column| self.quote(column)).collect();
        let insert =
            format!("INSERT INTO {} ({}) VALUES ({values})", name.join("."), columns.join(", "));
        let key: Vec<_> = table.key.iter().map(|&at| columns[at].as_str()).collect();
        let others = columns.iter().filter(|column| !key.contains(&column.as_str()));
        let assign = |column: &String| match self {
            Self::Postgres => format!("{column} = EXCLUDED.{column}"),
            // MariaDB has no other spelling.
            Self::MySql => format!("{column} = VALUES({column})"),
        };
        let set = others.map(assign).collect::<Vec<_>>().join(", ");
        match (self, &key[..], set.is_empty()) {
            (_, [], _) => insert,
            (Self::Postgres, _, true) => {
                format!("{insert} ON CONFLICT ({}) DO NOTHING", key.join(", "))
            }
            (Self::Postgres, _, false) => {
                format!("{insert} ON CONFLICT ({}) DO UPDATE SET {set}", key.join(", "))
            }
            (Self::MySql, [first, ..], true) => {
                format!("{insert} ON DUPLICATE KEY UPDATE {first} = {first}")
            }
            (Self::MySql, _, false) => format!("{insert} ON DUPLICATE KEY UPDATE {set}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_names() {
        let table =
            Table { name: "s.t".into(), columns: vec!["a\"`".into(), "b".into()], key: vec![0] };
        assert_eq!(
            Dialect::Postgres.upsert(&table, 2),
            r#"INSERT INTO "s"."t" ("a""`", "b") VALUES ($1, $2), ($3, $4) ON CONFLICT ("a""`") DO UPDATE SET "b" = EXCLUDED."b""#
        );
        assert_eq!(
            Dialect::MySql.upsert(&table, 2),
            r#"INSERT INTO `s`.`t` (`a"```, `b`) VALUES (?, ?), (?, ?) ON DUPLICATE KEY UPDATE `b` = VALUES(`b`)"#
        );
    }
}
