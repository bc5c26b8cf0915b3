//! Every statement that a node runs. `schema.sql` describes the tables.

use std::time::Duration;

use bytes::Bytes;
use mqhook_core::{secret::Secret, time::UnixMillis};
use mqhook_store::{FORMAT, Parts, Position};

use crate::{
    error::{Error, Result},
    rules::{History, LEASE, LeaseState},
    session::{LONG, SHORT, Session, application_name},
    state::{Node, Role, Shared},
};

/// The serial number of the last commit, in a statement that reads `mqhook_group`.
macro_rules! last_serial {
    () => {
        "greatest(snapshot_serial, (SELECT max(serial) FROM mqhook_journal))"
    };
}

/// The group's row, and what a standby needs beside it.
pub struct Group {
    pub history: History,
    pub lease: LeaseState,
    holder: Option<String>,
    pub snapshot: Snapshot,
    pub admin_token: Option<Secret>,
}

#[derive(Clone, Copy)]
pub struct Snapshot {
    id: i64,
    pub parts: i32,
    pub position: Position,
}

/// A running node, as it last reported.
pub struct Peer {
    pub node: Node,
    pub serial: i64,
}

impl Session {
    pub fn create_tables(&mut self) -> Result<()> {
        let exists = "SELECT WHERE to_regclass('mqhook_group') IS NOT NULL";
        if !self.query(SHORT, exists, &[])?.is_empty() {
            return Ok(());
        }
        self.run(LEASE, async |connection| {
            let schema = include_str!("schema.sql");
            Ok(connection.client.batch_execute(schema).await?)
        })
    }

    /// `own_term` is the term that this node's copy is in.
    pub fn read_group(&mut self, own_term: i64) -> Result<Group> {
        let sql = concat!(
            "SELECT *, expires_at > now() AS is_held, ",
            last_serial!(),
            " AS last_serial,
                coalesce((SELECT min(serial) FROM mqhook_journal), snapshot_serial + 1) AS first_serial,
                (SELECT coalesce(min(term), 0) FROM mqhook_terms) AS oldest_term,
                (SELECT last_serial FROM mqhook_terms WHERE term = $1) AS end_of_own_term
            FROM mqhook_group"
        );
        let row = self.query(SHORT, sql, &[&own_term])?.pop();
        let row = row.ok_or_else(|| Error::Postgres("mqhook_group has lost its row".into()))?;
        let format = row.try_get("format")?;
        if format > FORMAT.cast_signed() {
            return Err(Error::NewerFormat(format));
        }
        let group: Option<i64> = row.try_get("id")?;
        let holder: Option<String> = row.try_get("holder")?;
        let lease = if row.try_get("is_held")? {
            LeaseState::Held
        } else if group.is_some() && holder.is_none() {
            LeaseState::Released
        } else {
            LeaseState::Expired
        };
        Ok(Group {
            history: History {
                group,
                term: row.try_get("term")?,
                first_serial: row.try_get("first_serial")?,
                last_serial: row.try_get("last_serial")?,
                oldest_term: row.try_get("oldest_term")?,
                end_of_own_term: row.try_get("end_of_own_term")?,
            },
            lease,
            holder,
            snapshot: Snapshot {
                id: row.try_get("snapshot")?,
                parts: row.try_get("snapshot_parts")?,
                position: Position {
                    group: group.unwrap_or(0),
                    term: row.try_get("snapshot_term")?,
                    serial: row.try_get("snapshot_serial")?,
                },
            },
            admin_token: row
                .try_get::<_, Option<String>>("admin_token")?
                .map(Secret::from),
        })
    }

    /// Says that this node runs and how far it is. Shows the running nodes and the alerts in `status`.
    pub fn report(
        &mut self,
        limit: Duration,
        shared: &Shared,
        serial: i64,
        problem: Option<String>,
    ) -> Result<Vec<Peer>> {
        let sql = "INSERT INTO mqhook_nodes VALUES ($1, $2, $3, $4, $5, now())
            ON CONFLICT (id) DO UPDATE SET serial = $4, problem = $5, seen_at = now()";
        let version = env!("CARGO_PKG_VERSION");
        let name = &shared.config.name;
        self.query(limit, sql, &[&shared.id, name, &version, &serial, &problem])?;

        let sql = concat!(
            "SELECT node.*, coalesce(holder = node.id AND expires_at > now(), false) AS is_active, ",
            last_serial!(),
            " AS last_serial
            FROM mqhook_nodes node, mqhook_group WHERE seen_at > now() - make_interval(secs => $1)
            ORDER BY name, node.id"
        );
        let mut peers = Vec::new();
        for row in self.query(limit, sql, &[&LEASE.as_secs_f64()])? {
            let serial: i64 = row.try_get("serial")?;
            let behind = row.try_get::<_, i64>("last_serial")? - serial;
            let (role, behind) = match row.try_get("is_active")? {
                true => (Role::Active, 0),
                false => (Role::Standby, behind.try_into().unwrap_or(0)),
            };
            let node = Node {
                name: row.try_get("name")?,
                role,
                is_this_node: row.try_get::<_, &str>("id")? == shared.id,
                version: row.try_get("version")?,
                behind,
                problem: row.try_get("problem")?,
            };
            peers.push(Peer { node, serial });
        }

        let sql = "SELECT * FROM mqhook_alerts WHERE noticed_at > now() - interval '7 days'
            ORDER BY noticed_at DESC LIMIT 5";
        let mut alerts = Vec::new();
        for row in self.query(limit, sql, &[])? {
            let description: &str = row.try_get("description")?;
            let at = UnixMillis::from(row.try_get::<_, std::time::SystemTime>("noticed_at")?);
            alerts.push(format!("{description} (noticed at {at})"));
        }
        shared.state.send_modify(|state| {
            state.group.nodes = peers.iter().map(|peer| peer.node.clone()).collect();
            state.alerts = alerts;
        });
        Ok(peers)
    }

    /// Logs `description`, and has every node show it in `status`. Trying again adds no second row.
    pub fn alert(&mut self, description: &str) -> Result<()> {
        let sql = "INSERT INTO mqhook_alerts (description) SELECT $1
            WHERE NOT EXISTS (SELECT FROM mqhook_alerts WHERE description = $1 AND noticed_at > now() - interval '1 hour')
            RETURNING 1";
        if !self.query(SHORT, sql, &[&description])?.is_empty() {
            tracing::error!("{description}");
        }
        Ok(())
    }

    /// The records that follow the commit numbered `serial`, with their numbers: a few megabytes of them at most.
    pub fn records_after(&mut self, serial: i64) -> Result<Vec<(i64, Bytes)>> {
        let sql = "SELECT serial, record FROM (
                SELECT *, sum(length(record)) OVER (ORDER BY serial) - length(record) AS bytes_before
                FROM mqhook_journal WHERE serial > $1 ORDER BY serial LIMIT 1000
            ) next WHERE bytes_before < 2000000 ORDER BY serial";
        let rows = self.query(LEASE, sql, &[&serial])?;
        rows.iter()
            .map(|row| Ok((row.try_get(0)?, Bytes::from(row.try_get::<_, Vec<u8>>(1)?))))
            .collect()
    }

    pub fn read_part(&mut self, snapshot: &Snapshot, part: i32) -> Result<Bytes> {
        let sql = "SELECT record FROM mqhook_snapshots WHERE snapshot = $1 AND part = $2";
        let row = self.query(LEASE, sql, &[&snapshot.id, &part])?.pop();
        let row = row.ok_or_else(|| Error::Postgres("a part of the snapshot is gone".into()))?;
        Ok(row.try_get::<_, Vec<u8>>(0)?.into())
    }

    /// Stores a snapshot, which counts only once the group's row names it. `between` runs after each part.
    pub fn write_snapshot(
        &mut self,
        parts: &Parts,
        mut between: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<Snapshot> {
        let mut snapshot = Snapshot {
            id: getrandom::u64()
                .map_err(std::io::Error::other)?
                .cast_signed(),
            parts: 0,
            position: parts.position,
        };
        for record in parts.iter() {
            let sql = "INSERT INTO mqhook_snapshots VALUES ($1, $2, $3)";
            self.query(10 * LEASE, sql, &[&snapshot.id, &snapshot.parts, &record?])?;
            snapshot.parts += 1;
            between(self)?;
        }
        Ok(snapshot)
    }

    /// Takes the lease and gives its term, unless the group has changed since `seen` was read.
    ///
    /// With `refill`, that snapshot replaces all that PostgreSQL has.
    pub fn take_over(
        &mut self,
        shared: &Shared,
        seen: &Group,
        refill: Option<Snapshot>,
    ) -> Result<Option<i64>> {
        let History {
            term, last_serial, ..
        } = seen.history;
        // If the holder was cut off in the middle of a statement, its connection would keep the row locked.
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity, mqhook_group
            WHERE application_name = $1 AND usename = current_user AND pid <> pg_backend_pid()
                AND term = $2 AND expires_at <= now()";
        if let Some(holder) = &seen.holder {
            self.query(SHORT, sql, &[&application_name(holder), &term])?;
        }
        let own_term = refill.map_or(0, |snapshot| snapshot.position.term);
        let token = shared.config.generated_token.as_ref().map(Secret::expose);
        self.run(LEASE, async |connection| {
            let transaction = connection.client.transaction().await?;
            // A term is the time of its start, so that a database that has gone back never repeats one.
            let sql = "UPDATE mqhook_group
                SET term = greatest(term + 1, $2::bigint + 1, (extract(epoch FROM now()) * 1e6)::bigint),
                    holder = $3, expires_at = now() + make_interval(secs => $4), format = $5,
                    admin_token = coalesce(admin_token, $6)
                WHERE term = $1 AND expires_at <= now() RETURNING term";
            let (lease, format) = (LEASE.as_secs_f64(), FORMAT.cast_signed());
            let taken = transaction
                .query_opt(sql, &[&term, &own_term, &shared.id, &lease, &format, &token])
                .await?;
            // Only a later statement sees a commit that the update has waited for.
            let sql = concat!("SELECT FROM mqhook_group WHERE $1 = ", last_serial!());
            let is_unchanged = transaction.execute(sql, &[&last_serial]).await? == 1;
            let Some(taken) = taken.filter(|_| is_unchanged) else {
                transaction.rollback().await?;
                return Ok(None);
            };

            let end_term = "INSERT INTO mqhook_terms VALUES ($1, $2) ON CONFLICT (term) DO UPDATE SET last_serial = $2";
            if seen.history.group.is_some() {
                transaction.execute(end_term, &[&term, &last_serial]).await?;
            }
            if let Some(Snapshot { id, parts, position }) = refill {
                let Position { group, term, serial } = position;
                let sql = "UPDATE mqhook_group
                    SET id = $1, snapshot = $2, snapshot_parts = $3, snapshot_term = $4, snapshot_serial = $5";
                transaction.execute(sql, &[&group, &id, &parts, &term, &serial]).await?;
                transaction.execute(end_term, &[&term, &serial]).await?;
                transaction.batch_execute("TRUNCATE mqhook_journal").await?;
            }
            let forget = "
                DELETE FROM mqhook_terms WHERE term IN (SELECT term FROM mqhook_terms ORDER BY term DESC OFFSET 1000);
                DELETE FROM mqhook_alerts WHERE noticed_at < now() - interval '7 days'";
            transaction.batch_execute(forget).await?;
            transaction.commit().await?;
            Ok(Some(taken.try_get(0)?))
        })
    }

    /// False if another node has taken over, or PostgreSQL lacks the commit numbered `confirmed`.
    pub fn renew(&mut self, limit: Duration, term: i64, confirmed: i64) -> Result<bool> {
        let sql = concat!(
            "WITH gone AS (DELETE FROM mqhook_nodes WHERE seen_at < now() - interval '1 hour')
            UPDATE mqhook_group SET expires_at = now() + make_interval(secs => $3)
            WHERE term = $1 AND holder IS NOT NULL AND $2 <= ",
            last_serial!(),
            " RETURNING 1"
        );
        let renewed = self.query(limit, sql, &[&term, &confirmed, &LEASE.as_secs_f64()])?;
        Ok(!renewed.is_empty())
    }

    /// Adds a commit to the journal. False if another node has taken over, or PostgreSQL lacks the commit before.
    ///
    /// It may be repeated when its outcome is not known. It then writes the row again, so that it waits for the
    /// synchronous standby like the first try.
    pub fn append(
        &mut self,
        limit: Duration,
        term: i64,
        serial: i64,
        record: &[u8],
    ) -> Result<bool> {
        let sql = concat!(
            "INSERT INTO mqhook_journal SELECT $2, $3 FROM mqhook_group
            WHERE term = $1 AND ",
            last_serial!(),
            " IN ($2::bigint - 1, $2) FOR SHARE
            ON CONFLICT (serial) DO UPDATE SET record = excluded.record RETURNING 1"
        );
        let appended = self.query(limit, sql, &[&term, &serial, &record])?;
        Ok(!appended.is_empty())
    }

    /// About how many bytes of the journal follow the snapshot.
    pub fn journal_bytes(&mut self) -> Result<u64> {
        let sql = "SELECT coalesce(sum(length(record)), 0) FROM mqhook_journal, mqhook_group WHERE serial > snapshot_serial";
        let rows = self.query(LONG, sql, &[])?;
        Ok(rows[0].try_get::<_, i64>(0)?.cast_unsigned())
    }

    /// Deletes what the current snapshot has made unnecessary, and lets PostgreSQL use its room again.
    pub fn trim(&mut self, term: i64) -> Result<()> {
        let sql = "WITH own AS (SELECT * FROM mqhook_group WHERE term = $1),
                records AS (DELETE FROM mqhook_journal WHERE serial <= (SELECT snapshot_serial FROM own))
            DELETE FROM mqhook_snapshots WHERE snapshot <> (SELECT snapshot FROM own)";
        self.query(LONG, sql, &[&term])?;
        // Giving the room back to the file system would lock the journal.
        let sql = "VACUUM (TRUNCATE false) mqhook_journal, mqhook_snapshots";
        self.query(LONG, sql, &[]).map(drop)
    }

    /// Makes `snapshot` the current one, unless another node has taken over.
    pub fn publish(&mut self, term: i64, snapshot: Snapshot) -> Result<()> {
        let Snapshot {
            id,
            parts,
            position,
        } = snapshot;
        let sql = "UPDATE mqhook_group SET snapshot = $2, snapshot_parts = $3, snapshot_term = $4, snapshot_serial = $5
            WHERE term = $1";
        self.query(
            SHORT,
            sql,
            &[&term, &id, &parts, &position.term, &position.serial],
        )
        .map(drop)
    }

    /// Takes this node off the list, and releases the lease if it has that.
    pub fn leave(&mut self, node: &str) -> Result<()> {
        let sql = "WITH gone AS (DELETE FROM mqhook_nodes WHERE id = $1)
            UPDATE mqhook_group SET holder = NULL, expires_at = '-infinity' WHERE holder = $1";
        self.query(SHORT, sql, &[&node]).map(drop)
    }
}
