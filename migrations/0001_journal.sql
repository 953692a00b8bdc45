-- docs/journal.md describes these tables.
PRAGMA user_version = 1;

CREATE TABLE runs (
    number     INTEGER PRIMARY KEY AUTOINCREMENT, -- "newest" means this, never a time
    id         TEXT NOT NULL UNIQUE,
    short_id   TEXT GENERATED ALWAYS AS (substr(id, -8)),
    workflow   TEXT NOT NULL,
    lock       TEXT NOT NULL,
    key        TEXT UNIQUE,
    parent     TEXT REFERENCES runs (id) ON DELETE CASCADE,
    start      TEXT NOT NULL,                     -- JSON: parameters, host, trace
    checksum   INTEGER NOT NULL,                  -- CRC-32 of the columns above
    machine_id TEXT NOT NULL,
    spans_sent INTEGER NOT NULL DEFAULT 0,        -- how many a collector has taken
    has_unsent INTEGER NOT NULL DEFAULT 0,
    end_number INTEGER UNIQUE,                    -- the order in which runs have ended
    ended_us   INTEGER,                           -- the last four copy the run_ended event
    ended_boot TEXT,
    ending     TEXT,
    ending_checksum INTEGER
) STRICT;

CREATE INDEX runs_by_short_id ON runs (short_id);
CREATE INDEX runs_by_workflow ON runs (workflow);
CREATE INDEX runs_by_parent ON runs (parent);
CREATE INDEX runs_by_end ON runs (ended_us);
CREATE INDEX runs_with_unsent ON runs (number) WHERE has_unsent;

CREATE TABLE definitions (
    run      INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    bundle   TEXT NOT NULL,                       -- JSON: the workflow and those that it calls
    checksum INTEGER NOT NULL
) STRICT;

CREATE TABLE events (
    run       INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    seq       INTEGER NOT NULL,
    time_us   INTEGER NOT NULL,
    uptime_ms INTEGER NOT NULL,
    boot_id   TEXT NOT NULL,
    step      TEXT,
    event     TEXT NOT NULL,                      -- JSON
    checksum  INTEGER NOT NULL,                   -- the CRC-32 of `event`, and above it that of the other columns
    PRIMARY KEY (run, seq)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER events_never_change BEFORE UPDATE ON events
BEGIN
    SELECT RAISE(ABORT, 'events are append-only');
END;

CREATE TABLE inbox (
    number  INTEGER PRIMARY KEY AUTOINCREMENT,
    run     INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    request TEXT NOT NULL                         -- JSON
) STRICT;

-- A trigger, so that appending is always one statement.
CREATE TRIGGER events_end_their_run AFTER INSERT ON events
WHEN NEW.step IS NULL AND NEW.event ->> 'event' = 'run_ended'
BEGIN
    UPDATE runs SET ended_us = NEW.time_us, ended_boot = NEW.boot_id, ending = NEW.event,
        ending_checksum = NEW.checksum & 0xffffffff, has_unsent = 1,
        end_number = (SELECT coalesce(max(end_number), 0) + 1 FROM runs)
    WHERE number = NEW.run;
    DELETE FROM inbox WHERE run = NEW.run;
END;
