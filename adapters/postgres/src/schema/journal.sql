-- The journal's own statements. They are routines so that their plans are kept without a prepared statement, which a
-- pooler would lose. The busiest are procedures, since a CALL is not planned. Programs do not call them.
--
-- TG010 is a journal that is sealed, TG011 one that has been lost, and TG012 one that is not empty.

-- The journal's row, if it can be written to. No seal is set until this transaction ends.
CREATE FUNCTION "{schema}".live(journal text, journal_id text)
RETURNS "{schema}".registry LANGUAGE plpgsql AS $$
DECLARE
    done text := pg_advisory_xact_lock_shared(hashtextextended('tidegate seal {schema} ' || journal, 0));
    j "{schema}".registry;
BEGIN
    SELECT * INTO j FROM "{schema}".registry r WHERE r.name = journal AND r.id = journal_id;
    IF NOT FOUND THEN
        RAISE 'journal % with the id % is not in this schema: it has been deleted or replaced, or is elsewhere',
            quote_literal(journal), journal_id USING ERRCODE = 'TG011';
    ELSIF j.state <> 'live' THEN
        RAISE 'the journal is sealed' USING ERRCODE = 'TG010', DETAIL = j.state;
    END IF;
    -- An acknowledged commit must survive a crash of the server, or an effect could run twice.
    IF current_setting('synchronous_commit') = 'off' THEN
        done := set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN j;
END $$;

-- Checks each owner, and writes each row whose owner passes and whose version is as expected.
--
-- Whoever writes to an action first takes its lock without waiting. So two transactions cannot deadlock, and a slow one
-- holds up nothing but its own actions. It is sent with no BEGIN, unless the session's default isolation level makes it
-- raise TG013.
CREATE PROCEDURE "{schema}".write(
    journal_name text, journal_id text, limit_ms integer,
    owner_environments text[], owner_epochs bigint[], owner_commits bigint[], owner_forgets boolean[],
    owners integer[], locks bigint[], previous bigint[],
    actions bytea[], environments text[], epochs bigint[], stages text[], strike_counts smallint[], holders bigint[],
    sequences bigint[], versions bigint[], times bigint[], expiries bigint[], twice boolean[], records bytea[],
    buckets bigint[], dues bigint[],
    OUT passed boolean[], OUT busy integer[], OUT written bigint[], OUT numbers bigint[], OUT now bigint, OUT flushed boolean
) LANGUAGE plpgsql
-- Plans are kept, and one made while the table was small must not scan it when it is large.
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_mergejoin = off SET enable_hashjoin = off SET jit = off AS $$
DECLARE
    j "{schema}".registry;
    done text;
    e record;
    is_member boolean[];
    has_written boolean[];
    inserts integer[] := '{}';
    updates integer[] := '{}';
    o integer;
    n integer;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'the journal writes at read committed' USING ERRCODE = 'TG013';
    END IF;
    done := set_config('lock_timeout', limit_ms::text, true);
    j := "{schema}".live(journal_name, journal_id);
    passed := '{}'; busy := '{}'; written := '{}'; numbers := '{}';
    FOR o IN 1..cardinality(owner_epochs) LOOP
        SELECT v.mode = 'shared' AS is_shared, v.age IS NOT NULL OR j.retention IS NOT NULL AS forgets,
            CASE
                WHEN v.mode = 'owned' AND v.epoch = owner_epochs[o] THEN v.commits
                WHEN v.mode = 'shared' AND v.floor < owner_epochs[o] THEN (
                    SELECT l.commits FROM "{schema}".leases l
                    WHERE l.journal = j.name AND l.environment = v.environment AND l.epoch = owner_epochs[o] AND l.holder IS NULL
                )
            END AS commits
        INTO e FROM "{schema}".environments v WHERE v.journal = j.number AND v.environment = owner_environments[o];
        IF e.commits < owner_commits[o] THEN
            RAISE 'journal % has lost acknowledged commits, as after a restore or a failover to an asynchronous replica; '
                'a writer that starts now cannot tell, so record the lost actions before clients repeat them',
                quote_literal(j.name) USING ERRCODE = 'TG011';
        END IF;
        passed[o] := e.commits IS NOT NULL AND (owner_forgets[o] OR NOT e.forgets);
        is_member[o] := e.is_shared;
    END LOOP;

    FOR n IN 1..cardinality(actions) LOOP
        CONTINUE WHEN NOT passed[owners[n]];
        IF NOT pg_try_advisory_xact_lock(locks[n]) THEN
            busy := busy || n;
        ELSIF previous[n] = 0 THEN
            inserts := inserts || n;
        ELSE
            updates := updates || n;
        END IF;
    END LOOP;
    IF updates <> '{}' THEN
        WITH stored AS (
            UPDATE "{schema}".actions a
            SET (environment, epoch, stage, strikes, holder, sequence, version, millis, expires, ran_twice, record, bucket, due) = (
                environments[i], epochs[i], stages[i], strike_counts[i], holders[i],
                coalesce(nullif(sequences[i], 0), j.base + nextval('"{schema}".action_numbers')),
                versions[i], times[i], expiries[i], twice[i], records[i], buckets[i], dues[i])
            -- The sum keeps the planner from going through the whole journal by its other index.
            FROM unnest(updates) i WHERE a.action = actions[i] AND a.journal + 0 = j.number AND a.version IN (previous[i], versions[i])
            RETURNING a.version, a.sequence
        ) SELECT written || array_agg(version), numbers || array_agg(sequence) INTO written, numbers FROM stored;
        -- The others may have no row.
        IF cardinality(written) < cardinality(updates) THEN
            inserts := inserts || ARRAY(SELECT i FROM unnest(updates) i WHERE versions[i] <> ALL (written));
        END IF;
    END IF;
    -- A repeat of a stored action writes nothing, not even a lock on its row.
    IF inserts <> '{}' THEN
        WITH stored AS (
            INSERT INTO "{schema}".actions AS a (
                journal, action, environment, epoch, stage, strikes, holder, sequence, version, millis, expires, ran_twice, record, bucket, due)
            SELECT j.number, actions[i], environments[i], epochs[i], stages[i], strike_counts[i], holders[i],
                coalesce(nullif(sequences[i], 0), j.base + nextval('"{schema}".action_numbers')),
                versions[i], times[i], expiries[i], twice[i], records[i], buckets[i], dues[i]
            FROM unnest(inserts) i
            ON CONFLICT DO NOTHING RETURNING a.version, a.sequence
        ) SELECT written || array_agg(version), numbers || array_agg(sequence) INTO written, numbers FROM stored;
    END IF;

    -- Each owner counts the transaction in a row of its own. That also orders it with a claim or a removal.
    FOREACH n IN ARRAY inserts || updates LOOP
        o := owners[n];
        CONTINUE WHEN o IS NULL OR has_written[o] IS TRUE OR versions[n] <> ALL (written);
        has_written[o] := true;
        IF is_member[o] THEN
            UPDATE "{schema}".leases l SET commits = greatest(l.commits, owner_commits[o] + 1)
            WHERE l.journal = j.name AND l.environment = owner_environments[o] AND l.epoch = owner_epochs[o];
        ELSE
            UPDATE "{schema}".environments v SET commits = greatest(v.commits, owner_commits[o] + 1)
            WHERE v.journal = j.number AND v.environment = owner_environments[o] AND v.epoch = owner_epochs[o] AND v.mode = 'owned';
        END IF;
        IF NOT FOUND THEN
            RAISE serialization_failure USING MESSAGE = 'an owner was replaced during its write';
        END IF;
    END LOOP;
    now := floor(extract(epoch FROM clock_timestamp()) * 1000);
    flushed := current_setting('fsync') = 'on';
END $$;

CREATE FUNCTION "{schema}".read(number integer, actions bytea[]) RETURNS SETOF "{schema}".attempts LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT * FROM "{schema}".attempts a WHERE a.action = ANY (actions) AND a.journal + 0 = number;
END $$;

-- A plain scan of the index marks the entries of settled actions as dead, which a bitmap scan does not.
CREATE FUNCTION "{schema}".read_unsettled(number integer, only_environment text) RETURNS SETOF "{schema}".attempts LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT * FROM "{schema}".attempts a
    WHERE a.journal = number AND a.bucket = 0 AND NOT a.ran_twice AND (only_environment IS NULL OR a.environment = only_environment);
END $$;

-- Replaces an environment's row if its version is as expected. With `lease_ms`, its epoch becomes a member.
CREATE FUNCTION "{schema}".put_environment(
    journal_name text, journal_id text, previous bigint, new "{schema}".environments, lease_ms integer, idle_timeout_ms integer
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    j "{schema}".registry := "{schema}".live(journal_name, journal_id);
    old "{schema}".environments;
    raised bigint;
BEGIN
    new.journal := j.number;
    SELECT * INTO old FROM "{schema}".environments e WHERE e.journal = j.number AND e.environment = new.environment FOR UPDATE;
    IF NOT FOUND AND previous = 0 THEN
        INSERT INTO "{schema}".environments VALUES (new.*) ON CONFLICT DO NOTHING;
    ELSE
        UPDATE "{schema}".environments e
        SET (name, epoch, floor, mode, age, millis, version) = (new.name, new.epoch, new.floor, new.mode, new.age, new.millis, new.version),
            commits = CASE WHEN e.epoch = new.epoch THEN e.commits ELSE 0 END
        WHERE e.journal = j.number AND e.environment = new.environment AND e.version IN (previous, new.version);
    END IF;
    IF NOT FOUND OR lease_ms IS NULL THEN
        RETURN FOUND;
    END IF;

    IF old.mode IS DISTINCT FROM 'shared' THEN
        SELECT f.epoch INTO raised FROM "{schema}".fences f WHERE f.journal = j.name AND f.environment = new.environment;
        IF raised > coalesce(old.epoch, 0) THEN
            RAISE 'the fence of environment % is at epoch %, ahead of the journal at epoch %: the journal has lost events, or is not the one that raised it',
                new.environment, raised, coalesce(old.epoch, 0);
        ELSIF new.floor > 0 THEN
            PERFORM "{schema}".raise_fence(j.name, new.environment, new.floor, idle_timeout_ms);
        END IF;
    END IF;
    INSERT INTO "{schema}".members VALUES (j.name, new.environment, new.epoch) ON CONFLICT DO NOTHING;
    INSERT INTO "{schema}".leases VALUES (j.name, new.environment, new.epoch, NULL, clock_timestamp() + lease_ms * interval '1 ms')
    ON CONFLICT ON CONSTRAINT leases_pkey DO UPDATE SET holder = NULL, expires = excluded.expires;
    RETURN true;
END $$;

-- Does to a row that nobody sees what is done to an action's.
CREATE FUNCTION "{schema}".probe(journal_name text, journal_id text) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    j "{schema}".registry := "{schema}".live(journal_name, journal_id);
    place tid;
BEGIN
    INSERT INTO "{schema}".actions (journal, action, environment, epoch, stage, strikes, sequence, version, millis, ran_twice, record, bucket, due)
    VALUES (j.number, int4send(pg_backend_pid()), '', 0, '', 0, nextval('"{schema}".action_numbers'), 0, 0, false, repeat('x', 1000)::bytea, 0, 0)
    RETURNING ctid INTO place;
    UPDATE "{schema}".actions a SET due = 1 WHERE a.ctid = place RETURNING a.ctid INTO place;
    DELETE FROM "{schema}".actions a WHERE a.ctid = place;
END $$;

-- Deletes some of what is to be forgotten, and says whether there may be more.
CREATE FUNCTION "{schema}".sweep(journal_name text, journal_id text, now bigint)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    j "{schema}".registry := "{schema}".live(journal_name, journal_id);
    at_once constant integer := 5000;
    doomed tid[];
    e record;
BEGIN
    doomed := ARRAY(
        SELECT a.ctid FROM "{schema}".actions a WHERE a.journal = j.number AND a.bucket = 1 AND a.due < now
        LIMIT at_once FOR UPDATE SKIP LOCKED
    );
    FOR e IN SELECT * FROM "{schema}".environments v WHERE v.journal = j.number AND v.age < now LOOP
        EXIT WHEN cardinality(doomed) >= at_once;
        doomed := doomed || ARRAY(
            SELECT a.ctid FROM "{schema}".actions a
            WHERE a.journal = j.number AND a.bucket = ('x' || right(e.environment, 16))::bit(64)::bigint | 2 AND a.due < now - e.age
                AND a.environment = e.environment COLLATE "C"
            LIMIT at_once FOR UPDATE SKIP LOCKED
        );
    END LOOP;
    -- Finding the oldest by count reads every row, so more of them go at once.
    IF doomed = '{}' AND j.retention < 4294967295 THEN
        doomed := ARRAY(
            SELECT a.ctid FROM "{schema}".actions a
            WHERE a.journal = j.number AND a.bucket <> 0 AND a.sequence <= (
                SELECT b.sequence FROM "{schema}".actions b WHERE b.journal = j.number AND b.bucket <> 0
                ORDER BY b.sequence DESC OFFSET j.retention LIMIT 1
            )
            ORDER BY a.sequence LIMIT 20 * at_once FOR UPDATE SKIP LOCKED
        );
    END IF;
    DELETE FROM "{schema}".actions a WHERE a.ctid = ANY (doomed);
    RETURN FOUND;
END $$;

CREATE FUNCTION "{schema}".seal(journal_name text, new_state text, new_transfer bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    done text := pg_advisory_xact_lock(hashtextextended('tidegate seal {schema} ' || journal_name, 0));
    j "{schema}".registry;
BEGIN
    SELECT * INTO STRICT j FROM "{schema}".registry r WHERE r.name = journal_name FOR UPDATE;
    IF new_state = 'arriving' AND (
        j.state NOT IN ('live', 'arriving') OR j.imported > 0
        OR EXISTS (SELECT FROM "{schema}".environments e WHERE e.journal = j.number)
        OR EXISTS (SELECT FROM "{schema}".actions a WHERE a.journal = j.number)
    ) THEN
        RAISE 'the journal is not empty' USING ERRCODE = 'TG012';
    ELSIF j.state <> 'live' AND (j.state, j.transfer) <> (new_state, new_transfer) THEN
        RAISE 'the journal is sealed' USING ERRCODE = 'TG010', DETAIL = j.state;
    END IF;
    UPDATE "{schema}".registry r SET state = new_state, transfer = new_transfer WHERE r.number = j.number;
END $$;

-- Gives how far any importer has got, or null if the import has ended.
CREATE FUNCTION "{schema}".import(
    journal_number integer, through bigint,
    actions bytea[], environments text[], epochs bigint[], stages text[], strike_counts smallint[], holders bigint[],
    sequences bigint[], versions bigint[], times bigint[], expiries bigint[], twice boolean[], records bytea[],
    buckets bigint[], dues bigint[]
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    j "{schema}".registry;
BEGIN
    UPDATE "{schema}".registry r SET imported = greatest(r.imported, through)
    WHERE r.number = journal_number AND r.state IN ('migrating', 'arriving') RETURNING * INTO j;
    IF FOUND THEN
        INSERT INTO "{schema}".actions AS a (
            journal, action, environment, epoch, stage, strikes, holder, sequence, version, millis, expires, ran_twice, record, bucket, due)
        SELECT j.number, * FROM unnest(
            actions, environments, epochs, stages, strike_counts, holders, sequences, versions, times, expiries, twice, records, buckets, dues)
        ON CONFLICT (action, journal) DO UPDATE SET
        (environment, epoch, stage, strikes, holder, sequence, version, millis, expires, ran_twice, record, bucket, due) = (
            excluded.environment, excluded.epoch, excluded.stage, excluded.strikes, excluded.holder, excluded.sequence,
            excluded.version, excluded.millis, excluded.expires, excluded.ran_twice, excluded.record, excluded.bucket, excluded.due)
        WHERE a.sequence < excluded.sequence;
    END IF;
    RETURN j.imported;
END $$;
