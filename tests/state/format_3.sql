PRAGMA application_id = 2004055408;
PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE files (path BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE job (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        settings TEXT,                      -- JSON: by table and key, each call and a digest of each argument
        is_replacing INTEGER NOT NULL,      -- the sink writes beside an earlier output
        acknowledges INTEGER NOT NULL,
        finished_at INTEGER,                -- the position at which a run last completed
        code TEXT NOT NULL                  -- JSON: the CRC-32 of each of the user's modules in that run
    );
INSERT INTO "job" VALUES(1,'{"stage 1": {"call": "jobs:fail_at_3"}, "stage 2": {"call": "jobs:fail_at_6"}, "stage 3": {"call": "jobs:tagged", "kwargs.tag": "ac8d8342"}, "source": {}, "sink": {}}',1,0,NULL,'{}');
CREATE TABLE kept_calls (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        verdict TEXT NOT NULL,              -- 'skipped' or 'failed'
        stage TEXT,                         -- null for a malformed line
        position INTEGER NOT NULL,
        failure TEXT NOT NULL               -- JSON, as in a report
    , at TEXT, fate TEXT, is_earlier INTEGER NOT NULL DEFAULT 0, run INTEGER, part BLOB, file BLOB, line INTEGER);
INSERT INTO "kept_calls" VALUES(1,'skipped','fail_at_3',3,'{"process": "worker process 0", "stage": "fail_at_3", "rank": null, "host": "host", "pid": 5611, "kind": "exception", "type": "ValueError", "message": "oops\n<0>READY=1", "traceback": "Traceback (most recent call last):\n  File \"/srv/job/jobs.py\", line 116, in fail_at_3\n    raise ValueError(\"oops\\n<0>READY=1\")\nValueError: oops\n<0>READY=1\n", "item_index": 3, "item": "3", "exit_code": null, "signal": null, "log_tail": [], "error_lines": [], "consequence": false, "ray_node": null, "place": null}','2026-12-30T04:34:02Z',NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "kept_calls" VALUES(2,'failed','fail_at_6',6,'{"process": "worker process 1", "stage": "fail_at_6", "rank": null, "host": "host", "pid": 5612, "kind": "exception", "type": "KeyError", "message": "''item 6''", "traceback": "Traceback (most recent call last):\n  File \"/srv/job/jobs.py\", line 122, in fail_at_6\n    raise KeyError(f\"item {supervisor.current().item_index}\")\nKeyError: ''item 6''\n", "item_index": 6, "item": "6", "exit_code": 1, "signal": null, "log_tail": [], "error_lines": [], "consequence": false, "ray_node": null, "place": null}','2026-12-30T04:34:02Z',NULL,0,NULL,NULL,NULL,NULL);
CREATE TABLE kept_files (               -- those that a kept call comes from, if the source moves files
        call INTEGER NOT NULL REFERENCES kept_calls ON DELETE CASCADE,
        position INTEGER NOT NULL,
        path BLOB NOT NULL,                 -- as an item spells it
        place BLOB NOT NULL,                -- where it is
        done_place BLOB,                    -- where it goes once it is redone
        has_moved INTEGER NOT NULL,
        PRIMARY KEY (call, position)
    );
CREATE TABLE kept_parts (
        call INTEGER NOT NULL REFERENCES kept_calls ON DELETE CASCADE,
        item INTEGER NOT NULL,              -- within the call's batch
        part INTEGER NOT NULL,              -- 0 is a pickle, and the others are its out-of-band buffers
        origin INTEGER NOT NULL,            -- the source's index, or its complement for a generator's later results
        data BLOB NOT NULL,
        PRIMARY KEY (call, item, part)
    );
INSERT INTO "kept_parts" VALUES(1,0,0,3,X'80044B032E');
INSERT INTO "kept_parts" VALUES(2,0,0,6,X'80044B062E');
CREATE TABLE landmarks (                -- of a call source, whose progress.source_lines counts items
        count INTEGER PRIMARY KEY,
        checksum INTEGER NOT NULL           -- of so many items
    );
INSERT INTO "landmarks" VALUES(1,3523407757);
INSERT INTO "landmarks" VALUES(2,920527465);
INSERT INTO "landmarks" VALUES(3,139757951);
INSERT INTO "landmarks" VALUES(4,2344191507);
INSERT INTO "landmarks" VALUES(5,1364906956);
INSERT INTO "landmarks" VALUES(6,820760394);
CREATE TABLE moves (                    -- committed, and perhaps not yet made
        origin BLOB NOT NULL,
        target BLOB NOT NULL,
        size INTEGER NOT NULL,
        modified INTEGER NOT NULL,
        position INTEGER                    -- of its item, if that was skipped
    );
CREATE TABLE owed_alerts (
        event TEXT PRIMARY KEY,
        count INTEGER NOT NULL,
        failures TEXT NOT NULL              -- JSON, as in a report
    ) WITHOUT ROWID;
INSERT INTO "owed_alerts" VALUES('failure',1,'[{"process": "worker process 1", "stage": "fail_at_6", "rank": null, "host": "host", "pid": 5612, "kind": "exception", "type": "KeyError", "message": "''item 6''", "traceback": "Traceback (most recent call last):\n  File \"/srv/job/jobs.py\", line 122, in fail_at_6\n    raise KeyError(f\"item {supervisor.current().item_index}\")\nKeyError: ''item 6''\n", "item_index": 6, "item": "6", "exit_code": null, "signal": null, "log_tail": [], "error_lines": [], "consequence": false, "ray_node": null, "place": null}]');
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
CREATE TABLE progress (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        identity TEXT,
        position INTEGER NOT NULL,
        source_lines INTEGER NOT NULL,
        source_checksum INTEGER NOT NULL,   -- CRC-32 of those lines in UTF-8, each with a newline
        sink_size INTEGER NOT NULL,
        sink_checksum INTEGER NOT NULL,     -- CRC-32 of the 4096 bytes before sink_size
        checksum INTEGER NOT NULL           -- CRC-32 of the six above, joined by spaces
    , sink_rows INTEGER);
INSERT INTO "progress" VALUES(1,'call 3342a0dc to shard file',6,6,820760394,3298534883328,0,628348319,0);
CREATE TABLE read_files (               -- of a source of rows. While it is empty, progress.source_lines counts
        name BLOB PRIMARY KEY,
        lines INTEGER NOT NULL,             -- up to its last committed item
        checksum INTEGER NOT NULL,          -- as progress.source_checksum
        first_line INTEGER,                 -- the same, of the first line that is not blank
        version INTEGER                     -- a digest of its size and times, if it has nothing more
    ) WITHOUT ROWID;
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
INSERT INTO "runs" VALUES(1,'job','host',5597,'2026-12-30T04:34:02Z','2026-12-30T04:34:02Z','failed',5,1,'["KeyError: ''item 6''", "ValueError: oops"]','{
  "version": 1,
  "name": "job",
  "outcome": "failed",
  "started_at": "2026-12-30T04:34:02Z",
  "ended_at": "2026-12-30T04:34:02Z",
  "root_cause": {
    "process": "worker process 1",
    "stage": "fail_at_6",
    "rank": null,
    "host": "host",
    "pid": 5612,
    "kind": "exception",
    "type": "KeyError",
    "message": "''item 6''",
    "traceback": "Traceback (most recent call last):\n  File \"/srv/job/jobs.py\", line 122, in fail_at_6\n    raise KeyError(f\"item {supervisor.current().item_index}\")\nKeyError: ''item 6''\n",
    "item_index": 6,
    "item": "6",
    "exit_code": 1,
    "signal": null,
    "log_tail": [],
    "error_lines": [],
    "consequence": false,
    "ray_node": null,
    "place": null
  },
  "failures": [
    {
      "process": "worker process 1",
      "stage": "fail_at_6",
      "rank": null,
      "host": "host",
      "pid": 5612,
      "kind": "exception",
      "type": "KeyError",
      "message": "''item 6''",
      "traceback": "Traceback (most recent call last):\n  File \"/srv/job/jobs.py\", line 122, in fail_at_6\n    raise KeyError(f\"item {supervisor.current().item_index}\")\nKeyError: ''item 6''\n",
      "item_index": 6,
      "item": "6",
      "exit_code": 1,
      "signal": null,
      "log_tail": [],
      "error_lines": [],
      "consequence": false,
      "ray_node": null,
      "place": null
    }
  ],
  "skipped": [
    {
      "process": "worker process 0",
      "stage": "fail_at_3",
      "rank": null,
      "host": "host",
      "pid": 5611,
      "kind": "exception",
      "type": "ValueError",
      "message": "oops\n<0>READY=1",
      "traceback": "Traceback (most recent call last):\n  File \"/srv/job/jobs.py\", line 116, in fail_at_3\n    raise ValueError(\"oops\\n<0>READY=1\")\nValueError: oops\n<0>READY=1\n",
      "item_index": 3,
      "item": "3",
      "exit_code": null,
      "signal": null,
      "log_tail": [],
      "error_lines": [],
      "consequence": false,
      "ray_node": null,
      "place": null
    }
  ],
  "processes": [
    {
      "name": "dispatching process",
      "pid": 5610,
      "ended": "stopped",
      "exit_code": 0,
      "signal": null,
      "stack": null,
      "host": null
    },
    {
      "name": "worker process 0",
      "pid": 5611,
      "ended": "stopped",
      "exit_code": null,
      "signal": "SIGTERM",
      "stack": null,
      "host": null
    },
    {
      "name": "worker process 1",
      "pid": 5612,
      "ended": "failed",
      "exit_code": 1,
      "signal": null,
      "stack": null,
      "host": null
    },
    {
      "name": "worker process 2",
      "pid": 5613,
      "ended": "stopped",
      "exit_code": null,
      "signal": "SIGTERM",
      "stack": null,
      "host": null
    },
    {
      "name": "sink process",
      "pid": 5615,
      "ended": "stopped",
      "exit_code": null,
      "signal": "SIGTERM",
      "stack": null,
      "host": null
    }
  ],
  "suspects": []
}');
CREATE TABLE shards (                   -- committed
        number INTEGER PRIMARY KEY,
        size INTEGER NOT NULL,
        checksum INTEGER NOT NULL           -- as progress.sink_checksum
    );
INSERT INTO "shards" VALUES(0,16,2823471025);
INSERT INTO "shards" VALUES(1,16,1391731079);
INSERT INTO "shards" VALUES(2,8,197774282);
CREATE TABLE signed_files (             -- as `files`, which now has only the paths of format 1
        path BLOB PRIMARY KEY,
        size INTEGER NOT NULL,
        modified INTEGER NOT NULL           -- nanoseconds
    ) WITHOUT ROWID;
CREATE INDEX kept_calls_by_file ON kept_calls (file) WHERE file IS NOT NULL;
CREATE INDEX kept_calls_in_order ON kept_calls (verdict, position);
CREATE INDEX kept_files_by_place ON kept_files (place);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
INSERT INTO "sqlite_sequence" VALUES('kept_calls',2);
COMMIT;
