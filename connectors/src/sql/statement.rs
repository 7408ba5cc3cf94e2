//! The text of the statements. Names are quoted, and values are never part of it.

use std::fmt::Write;

/// Shows in the error that PostgreSQL gives when the guard of an upsert stops it.
pub const GUARD_MARK: &str = "storm-node-guard:";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    MySql,
}

#[derive(Debug, Clone, Default)]
pub struct Table {
    pub name: String,
    pub columns: Vec<String>,
    /// The positions of the key's columns among `columns`.
    pub key: Vec<usize>,
    /// Whether the sink has several tasks, among which keys are shared out by their spelling.
    pub has_several_writers: bool,
}

impl Dialect {
    pub fn quote(self, name: &str) -> String {
        match self {
            Self::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
            Self::MySql => format!("`{}`", name.replace('`', "``")),
        }
    }

    /// The table's name.
    pub fn name(self, table: &Table) -> String {
        table.name.split('.').map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    /// The columns of the table's key, as a list.
    pub fn key(self, table: &Table) -> String {
        table.key.iter().map(|&at| self.quote(&table.columns[at])).collect::<Vec<_>>().join(", ")
    }

    /// Writes this many rows. It fails rather than replace a row that differs in one of the
    /// `guarded` columns, whose index may take two values for one.
    pub fn upsert(self, table: &Table, rows: usize, guarded: &[usize]) -> String {
        let width = table.columns.len();
        let mut values = String::new();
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
        format!("{} VALUES ({values}){}", self.insert(table), self.on_conflict(table, guarded))
    }

    /// Fails as writing would, for a missing table, column or grant, but writes nothing.
    pub fn rehearsal(self, table: &Table) -> String {
        let insert = self.insert(table);
        let each = |value| vec![value; table.columns.len()].join(", ");
        match self {
            Self::Postgres => {
                let on_conflict = self.on_conflict(table, &[]);
                format!("EXPLAIN {insert} VALUES ({}){on_conflict}", each("DEFAULT"))
            }
            Self::MySql => format!("{insert} SELECT {} FROM DUAL WHERE FALSE", each("NULL")),
        }
    }

    fn insert(self, table: &Table) -> String {
        let columns: Vec<_> = table.columns.iter().map(|column| self.quote(column)).collect();
        let alias = if self == Self::Postgres { " AS stored" } else { "" };
        format!("INSERT INTO {}{alias} ({})", self.name(table), columns.join(", "))
    }

    /// Neither dialect has a statement that raises an error, so a guard provokes one.
    fn on_conflict(self, table: &Table, guarded: &[usize]) -> String {
        let column = |at: usize| self.quote(&table.columns[at]);
        let Some(first) = table.key.first().map(|&at| column(at)) else { return String::new() };
        let assign = |column: String| match self {
            Self::Postgres => format!("{column} = EXCLUDED.{column}"),
            // MariaDB has no other spelling.
            Self::MySql => format!("{column} = VALUES({column})"),
        };
        let is_same = |column: String| match self {
            Self::Postgres => {
                format!("stored.{column}::text COLLATE \"C\" = EXCLUDED.{column}::text")
            }
            Self::MySql => format!(
                "{column} <=> VALUES({column}) \
                 AND CAST({column} AS BINARY) <=> CAST(VALUES({column}) AS BINARY)"
            ),
        };
        let others = (0..table.columns.len()).filter(|at| !table.key.contains(at));
        let mut set: Vec<_> = others.map(column).map(assign).collect();
        let same: Vec<_> = guarded.iter().copied().map(column).map(is_same).collect();
        let same = same.join(" AND ");
        if self == Self::MySql {
            set.insert(0, format!("{first} = IF(EXP(1000 * (NOT ({same}))) = 1, {first}, NULL)"));
            return format!(" ON DUPLICATE KEY UPDATE {}", set.join(", "));
        }
        let action = match (set.is_empty(), guarded.is_empty()) {
            (true, true) => "NOTHING".into(),
            (false, true) => format!("UPDATE SET {}", set.join(", ")),
            (has_only_key, false) => format!(
                "UPDATE SET {} WHERE CASE WHEN {same} THEN {} \
                 ELSE ('{GUARD_MARK}' || stored.{first}::text)::boolean END",
                if has_only_key { assign(first.clone()) } else { set.join(", ") },
                !has_only_key,
            ),
        };
        format!(" ON CONFLICT ({}) DO {action}", self.key(table))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_names() {
        let table = Table {
            name: "s.t".into(),
            columns: vec!["a\"`".into(), "b".into()],
            key: vec![0],
            has_several_writers: false,
        };
        assert_eq!(
            Dialect::Postgres.upsert(&table, 2, &[]),
            r#"INSERT INTO "s"."t" AS stored ("a""`", "b") VALUES ($1, $2), ($3, $4) ON CONFLICT ("a""`") DO UPDATE SET "b" = EXCLUDED."b""#
        );
        assert_eq!(
            Dialect::MySql.upsert(&Table { key: Vec::new(), ..table }, 2, &[]),
            r#"INSERT INTO `s`.`t` (`a"```, `b`) VALUES (?, ?), (?, ?)"#
        );
    }
}
