PRAGMA journal_mode = WAL;
-- Only checkpoints sync, since the store's log holds each change until one has finished. On macOS only
-- F_FULLFSYNC reaches the disk.
PRAGMA synchronous = NORMAL;
PRAGMA fullfsync = ON;
PRAGMA wal_autocheckpoint = 0;
PRAGMA foreign_keys = ON;
-- The catalog is read only when a core starts, so it needs little cache: 512 KiB.
PRAGMA cache_size = -512;
-- A transaction writes nothing before its commit, so one that is rolled back works on a full disk.
PRAGMA cache_spill = OFF;
-- A large change would otherwise need a temporary directory, which a read-only container lacks.
PRAGMA temp_store = MEMORY;
