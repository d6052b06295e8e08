"""From what an earlier release has stored to what this one reads. Nothing here that was released may change."""

from typing import Any

# The state's format is the number of steps that it has had. A new one may add tables and columns.
STATE_STEPS = (
    """
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL,
        host TEXT NOT NULL,
        pid INTEGER NOT NULL,
        started_at TEXT NOT NULL,
        ended_at TEXT,
        outcome TEXT,                       -- null while it lasts
        results INTEGER NOT NULL DEFAULT 0,
        skipped INTEGER NOT NULL DEFAULT 0,
        errors TEXT NOT NULL DEFAULT '[]',  -- JSON: one line for each distinct error
        report TEXT                         -- JSON, as --report writes it; only of the last run that failed
    );
    CREATE TABLE progress (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        identity TEXT,
        position INTEGER NOT NULL,
        source_lines INTEGER NOT NULL,
        source_checksum INTEGER NOT NULL,   -- CRC-32 of those lines in UTF-8, each with a newline
        sink_size INTEGER NOT NULL,
        sink_checksum INTEGER NOT NULL,     -- CRC-32 of the 4096 bytes before sink_size
        checksum INTEGER NOT NULL           -- CRC-32 of the six above, joined by spaces
    );
    CREATE TABLE files (path BLOB PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE kept_calls (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        verdict TEXT NOT NULL,              -- 'skipped' or 'failed'
        stage TEXT,                         -- null for a malformed line
        position INTEGER NOT NULL,
        failure TEXT NOT NULL               -- JSON, as in a report
    );
    CREATE TABLE kept_parts (
        call INTEGER NOT NULL REFERENCES kept_calls ON DELETE CASCADE,
        item INTEGER NOT NULL,              -- within the call's batch
        part INTEGER NOT NULL,              -- 0 is a pickle, and the others are its out-of-band buffers
        origin INTEGER NOT NULL,            -- the source's index, or its complement for a generator's later results
        data BLOB NOT NULL,
        PRIMARY KEY (call, item, part)
    );
    """,
    """
    CREATE TABLE signed_files (             -- as `files`, which now has only the paths of format 1
        path BLOB PRIMARY KEY,
        size INTEGER NOT NULL,
        modified INTEGER NOT NULL           -- nanoseconds
    ) WITHOUT ROWID;
    CREATE TABLE moves (                    -- committed, and perhaps not yet made
        origin BLOB NOT NULL,
        target BLOB NOT NULL,
        size INTEGER NOT NULL,
        modified INTEGER NOT NULL,
        position INTEGER                    -- of its item, if that was skipped
    );
    ALTER TABLE kept_calls ADD COLUMN at TEXT;
    ALTER TABLE kept_calls ADD COLUMN fate TEXT;      -- in the source: 'acknowledged', 'rejected', 'moved' or null
    ALTER TABLE kept_calls ADD COLUMN is_earlier INTEGER NOT NULL DEFAULT 0;  -- its position is not of today's count
    ALTER TABLE kept_calls ADD COLUMN run INTEGER;    -- whose report needs it; until then, the verdict may be 'gone'
    CREATE INDEX kept_calls_in_order ON kept_calls (verdict, position);
    CREATE TABLE kept_files (               -- those that a kept call comes from, if the source moves files
        call INTEGER NOT NULL REFERENCES kept_calls ON DELETE CASCADE,
        position INTEGER NOT NULL,
        path BLOB NOT NULL,                 -- as an item spells it
        place BLOB NOT NULL,                -- where it is
        done_place BLOB,                    -- where it goes once it is redone
        has_moved INTEGER NOT NULL,
        PRIMARY KEY (call, position)
    );
    CREATE INDEX kept_files_by_place ON kept_files (place);
    """,
    """
    ALTER TABLE progress ADD COLUMN sink_rows INTEGER;  -- in the open shard
    ALTER TABLE kept_calls ADD COLUMN part BLOB;        -- the name of its part, if the job runs in parts
    ALTER TABLE kept_calls ADD COLUMN file BLOB;        -- of a malformed line, or of the first of a damaged file's rest
    ALTER TABLE kept_calls ADD COLUMN line INTEGER;     -- its number in that
    CREATE INDEX kept_calls_by_file ON kept_calls (file) WHERE file IS NOT NULL;
    CREATE TABLE read_files (               -- of a source of rows. While it is empty, progress.source_lines counts
        name BLOB PRIMARY KEY,
        lines INTEGER NOT NULL,             -- up to its last committed item
        checksum INTEGER NOT NULL,          -- as progress.source_checksum
        first_line INTEGER,                 -- the same, of the first line that is not blank
        version INTEGER                     -- a digest of its size and times, if it has nothing more
    ) WITHOUT ROWID;
    UPDATE progress SET sink_rows = sink_size % (1 << 40) != 0;
    CREATE TABLE job (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        settings TEXT,                      -- JSON: by table and key, each call and a digest of each argument
        is_replacing INTEGER NOT NULL,      -- the sink writes beside an earlier output
        acknowledges INTEGER NOT NULL,
        finished_at INTEGER,                -- the position at which a run last completed
        code TEXT NOT NULL                  -- JSON: the CRC-32 of each of the user's modules in that run
    );
    INSERT INTO job VALUES (1, NULL, 0, 0, NULL, '{}');
    CREATE TABLE landmarks (                -- of a call source, whose progress.source_lines counts items
        count INTEGER PRIMARY KEY,
        checksum INTEGER NOT NULL           -- of so many items
    );
    CREATE TABLE shards (                   -- committed
        number INTEGER PRIMARY KEY,
        size INTEGER NOT NULL,
        checksum INTEGER NOT NULL           -- as progress.sink_checksum
    );
    CREATE TABLE owed_alerts (
        event TEXT PRIMARY KEY,
        count INTEGER NOT NULL,
        failures TEXT NOT NULL              -- JSON, as in a report
    ) WITHOUT ROWID;
    CREATE TABLE totals (                   -- of the committed items
        kind TEXT NOT NULL,                 -- 'dropped' or 'counts'
        stage TEXT NOT NULL,
        name TEXT NOT NULL,
        total INTEGER NOT NULL,
        PRIMARY KEY (kind, stage, name)
    ) WITHOUT ROWID;
    CREATE TABLE memories (                 -- as they were after the committed items
        stage TEXT NOT NULL,
        worker INTEGER NOT NULL,
        shape TEXT NOT NULL,                -- the stage's workers and key
        state BLOB NOT NULL,                -- a pickle, which only a worker opens
        PRIMARY KEY (stage, worker)
    );
    CREATE TABLE leftovers (                -- of the last standstill
        id INTEGER PRIMARY KEY CHECK (id = 1),
        data BLOB NOT NULL                  -- a pickled dict of built-in values
    );
    """,
)

# Where a release had something public, and where that is now.
MOVED_MODULES = {
    "supervisor._runtime.launch": "supervisor._api.launch",
    "supervisor._runtime.pipeline": "supervisor._api.pipeline",
    "supervisor._runtime.pool.pool": "supervisor._api.pool",
    "supervisor._runtime.pool.service": "supervisor._runtime.requests.pool_runner",
    "supervisor._runtime.stats": "supervisor._runtime.pipeline.stats",
    "supervisor._runtime.supervisor": "supervisor._api.supervisor",
}

_OLDER_BAD_BYTES = {0xDC00 + byte: 0xDD00 + byte for byte in range(128, 256)}  # in other encodings than UTF-8


def csv_line_as_it_was(line: str) -> str:
    """For the checksum of a source with an `encoding`, up to state 2."""
    return line if line.isascii() else line.translate(_OLDER_BAD_BYTES)


def parquet_line_as_it_was(line: str) -> str:
    """For a source's checksum, which up to state 2 covered only the file's shape."""
    return line.partition("/")[0]


def is_plain_output(identity: str | None) -> bool:
    """Whether the sink's file was begun as plain JSON lines. With state 1 it always was, whatever its suffix."""
    return identity is not None and identity.endswith(" to file")


def loader_state_as_it_is(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had none of the generators that a dataset holds or that `worker_init_fn` seeds."""
    if state["format"] > 1:
        return state
    if (epoch := state["epoch"]) and state["is_iterable"]:
        places = [place and place | {"earlier_passes": 0} for place in epoch["places"]]
        epoch = epoch | {"shuffle_seed": None, "places": places}
    elif epoch:
        epoch = epoch | {"of_workers": [], "share": None}
    added: dict[str, Any] = {"rank": epoch and epoch.get("rank"), "world_size": None, "origins": [], "held": []}
    return state | {"format": 2, "epoch": epoch, **added}
