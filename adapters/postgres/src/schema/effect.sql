-- An effect that commits with its outcome. Each procedure takes one piece of text and gives one, so that any driver can call
-- it. The library makes the arguments and reads the reply.

-- Passes the fence, locks the action without waiting, and reads its row.
CREATE PROCEDURE "{schema}".begin_effect(INOUT argument text) LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    -- The journal's name in hex and its id, the environment, the epoch, the idle timeout, the action and its lock.
    v text[] := string_to_array(argument, ',');
    journal_name text := convert_from(decode(v[1], 'hex'), 'UTF8');
    own_epoch bigint := v[4]::bigint;
    key bytea := decode(v[6], 'hex');
    done text := set_config('idle_in_transaction_session_timeout', v[5], true)
        || pg_advisory_xact_lock_shared(hashtextextended('tidegate fence {schema} ' || v[3] || journal_name, 0))::text
        || pg_advisory_xact_lock_shared(hashtextextended('tidegate member {schema} ' || v[3] || journal_name, own_epoch))::text
        || pg_advisory_xact_lock_shared(hashtextextended('tidegate seal {schema} ' || journal_name, 0))::text;
    is_locked boolean := pg_try_advisory_xact_lock(v[7]::bigint);
    j record;
    stored text;
BEGIN
    -- One statement makes the checks of `fence` and `live`, whose locks are held. They are called only to say what is wrong,
    -- or where the snapshot may be old.
    SELECT r.number, r.base, e.age IS NOT NULL OR r.retention IS NOT NULL AS forgets,
        EXISTS (SELECT FROM "{schema}".actions a WHERE a.action = key AND a.journal + 0 = r.number) AS is_stored,
        EXISTS (SELECT FROM "{schema}".members m WHERE m.journal = journal_name AND m.environment = v[3] AND m.epoch = own_epoch) AS is_member
    INTO j FROM "{schema}".registry r JOIN "{schema}".environments e ON e.journal = r.number AND e.environment = v[3]
    WHERE r.name = journal_name AND r.id = v[2] AND r.state = 'live';
    IF NOT FOUND THEN
        PERFORM "{schema}".live(journal_name, v[2]);
        RAISE 'journal % no longer knows environment %', quote_literal(journal_name), v[3] USING ERRCODE = 'TG011';
    ELSIF NOT j.is_member OR current_setting('transaction_isolation') <> 'read committed' THEN
        done := "{schema}".fence(journal_name, v[3], own_epoch, v[5]::integer);
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        done := set_config('synchronous_commit', 'on', true);
    END IF;
    IF j.is_stored THEN
        SELECT format('%s,%s,%s,%s,%s,%s,%s,%s,%s,%s,%s,%s,%s', a.environment, a.epoch, a.stage, a.strikes, a.holder, a.sequence,
            a.version, a.millis, a.expires, a.ran_twice, encode(a.record, 'hex'), a.is_held, a.age)
        INTO stored FROM "{schema}".attempts a WHERE a.action = key AND a.journal + 0 = j.number;
    END IF;
    argument := concat_ws(',', pg_current_xact_id(), j.number, j.base, is_locked, j.forgets, stored);
END $$;

-- Writes the action's row, or else fails, so that the transaction cannot commit without it.
CREATE PROCEDURE "{schema}".finish_effect(INOUT argument text) LANGUAGE plpgsql AS $$
DECLARE
    -- The transaction, the journal's number and base, the version to replace, and the row.
    v text[] := string_to_array(argument, ',', '');
BEGIN
    IF pg_current_xact_id() <> v[1]::xid8 THEN
        RAISE 'an effect must begin and finish in one transaction' USING ERRCODE = 'TG004';
    END IF;
    IF v[4] <> '0' THEN
        -- Planned afresh, for the table as large as it is now.
        EXECUTE 'DELETE FROM "{schema}".actions WHERE (action, journal, version) = ($1, $2, $3)'
        USING decode(v[5], 'hex'), v[2]::integer, v[4]::bigint;
    END IF;
    INSERT INTO "{schema}".actions (journal, action, environment, epoch, stage, strikes, sequence, version, millis, expires, ran_twice, record, bucket, due)
    VALUES (v[2]::integer, decode(v[5], 'hex'), v[6], v[7]::bigint, v[8], 0, v[3]::bigint + nextval('"{schema}".action_numbers'),
        v[9]::bigint, v[10]::bigint, v[11]::bigint, false, decode(v[12], 'hex'), v[13]::bigint, v[14]::bigint)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RAISE serialization_failure USING MESSAGE = 'the action has changed since this transaction read it';
    END IF;
    argument := '';
END $$;
