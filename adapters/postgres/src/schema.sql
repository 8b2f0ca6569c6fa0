-- Version 1 of the stored format. {schema} stands for the schema's name.

CREATE TABLE "{schema}".tidegate_version (
    version integer NOT NULL
);
CREATE UNIQUE INDEX tidegate_version_has_one_row ON "{schema}".tidegate_version ((true));
INSERT INTO "{schema}".tidegate_version VALUES (1);

CREATE TABLE "{schema}".journals (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name     text   NOT NULL UNIQUE,
    -- The tail.
    sequence bigint NOT NULL DEFAULT 0,
    head     bytea  NOT NULL DEFAULT decode(repeat('00', 32), 'hex'),
    -- The part that holds the snapshot, and the last event that it stands for.
    snapshot bigint NOT NULL DEFAULT 0,
    cut      bigint NOT NULL DEFAULT 0,
    -- The only part that may still become the snapshot.
    draft    bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);

CREATE TABLE "{schema}".batches (
    journal  bigint NOT NULL,
    -- 0 is the log.
    part     bigint NOT NULL,
    sequence bigint NOT NULL,
    bytes    bytea  NOT NULL CHECK (octet_length(bytes) <= 4194304),
    PRIMARY KEY (journal, part, sequence)
);
-- Batches are mostly hashes, which do not compress.
ALTER TABLE "{schema}".batches ALTER bytes SET STORAGE EXTERNAL;

CREATE TABLE "{schema}".fences (
    journal     text   NOT NULL,
    environment text   NOT NULL CHECK (environment ~ '^[0-9a-f]{32}$'),
    epoch       bigint NOT NULL CHECK (epoch > 0),
    PRIMARY KEY (journal, environment)
);

-- Writers and raisers queue on an advisory lock, because a stream of shared row locks can starve an update.
CREATE FUNCTION "{schema}".fence(journal text, environment text, epoch bigint, idle_timeout_ms integer DEFAULT 2000)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    raised bigint;
BEGIN
    IF (idle_timeout_ms > 0) IS NOT TRUE THEN
        RAISE invalid_parameter_value
            USING MESSAGE = format('idle_timeout_ms is %s, but must be at least 1', coalesce(idle_timeout_ms::text, 'null'));
    END IF;
    PERFORM set_config('idle_in_transaction_session_timeout', idle_timeout_ms::text, true);
    PERFORM pg_advisory_xact_lock_shared(hashtextextended('tidegate fence {schema} ' || environment || journal, 0));
    IF current_setting('transaction_isolation') = 'read committed' THEN
        SELECT f.epoch INTO raised FROM "{schema}".fences f
        WHERE f.journal = fence.journal AND f.environment = fence.environment;
    ELSE
        -- The transaction's snapshot may be older than the last raising, and then locking the row fails.
        SELECT f.epoch INTO raised FROM "{schema}".fences f
        WHERE f.journal = fence.journal AND f.environment = fence.environment FOR SHARE;
    END IF;
    IF raised > epoch THEN
        RAISE 'epoch % of environment % is superseded by epoch %', epoch, environment, raised
            USING ERRCODE = 'TG001', DETAIL = raised;
    ELSIF (raised = epoch) IS NOT TRUE THEN
        RAISE 'the fence of environment % in journal % has not been raised to epoch %',
            quote_nullable(environment), quote_nullable(journal), epoch
            USING ERRCODE = 'TG002';
    END IF;
END $$;

CREATE FUNCTION "{schema}".raise_fence(journal text, environment text, epoch bigint, idle_timeout_ms integer DEFAULT 2000)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    key bigint := hashtextextended('tidegate fence {schema} ' || environment || journal, 0);
    callers_timeout text := current_setting('lock_timeout');
    patience_ms integer := idle_timeout_ms;
    overdue boolean := false;
    denied boolean := false;
    holder integer;
BEGIN
    -- A raising that a crash could undo would let the old owner back in.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    LOOP
        -- Then whoever is past the fence is no predecessor, and must be left alone.
        IF EXISTS (
            SELECT FROM "{schema}".fences f
            WHERE f.journal = raise_fence.journal AND f.environment = raise_fence.environment AND f.epoch >= raise_fence.epoch
        ) THEN
            PERFORM "{schema}".fence(journal, environment, epoch, idle_timeout_ms);
            EXIT;
        END IF;
        -- Idle timeouts add up along a queue for a row, and never strike a session that is blocked in sending.
        IF overdue THEN
            FOR holder IN
                SELECT l.pid FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                WHERE d.datname = current_database() AND l.locktype = 'advisory' AND l.objsubid = 1
                    AND (l.classid::bigint << 32 | l.objid::bigint) = key AND l.granted AND l.pid <> pg_backend_pid()
                -- A rival that is raising the fence is no predecessor either.
                GROUP BY l.pid HAVING bool_and(l.mode = 'ShareLock')
            LOOP
                BEGIN
                    PERFORM pg_terminate_backend(holder);
                EXCEPTION WHEN insufficient_privilege THEN
                    denied := true;
                END;
            END LOOP;
            patience_ms := least(patience_ms, 250);
        END IF;
        BEGIN
            -- Leaving the queue lets more writers in, so a role that cannot end them keeps its place.
            PERFORM set_config('lock_timeout', CASE WHEN denied THEN '0' ELSE patience_ms::text END, true);
            PERFORM pg_advisory_xact_lock(key);
            PERFORM set_config('lock_timeout', callers_timeout, true);
            EXIT;
        EXCEPTION
            WHEN lock_not_available THEN
                overdue := true;
            WHEN query_canceled THEN
                IF NOT denied THEN
                    RAISE;
                END IF;
                RAISE query_canceled USING MESSAGE = format(
                    '%s: an earlier owner''s transaction is still past the fence, and role %I may not end it, '
                    'which takes membership of its role or of pg_signal_backend, or a superuser if it is one',
                    SQLERRM, current_user);
        END;
    END LOOP;
    INSERT INTO "{schema}".fences AS f VALUES (journal, environment, epoch)
    ON CONFLICT ON CONSTRAINT fences_pkey DO UPDATE SET epoch = greatest(f.epoch, excluded.epoch);
    PERFORM "{schema}".fence(journal, environment, epoch, idle_timeout_ms);
END $$;

-- Whether the lease with this key is free, or becomes free in time.
CREATE FUNCTION "{schema}".await_lease(key bigint, limit_ms integer)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('lock_timeout', limit_ms::text, true);
    PERFORM pg_advisory_xact_lock_shared(key);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;
