-- An effect that commits with its outcome. Each function takes one piece of text and gives one, so that any driver can call
-- it. The library makes the arguments and reads the reply.

-- Passes the fence, locks the action without waiting, and reads its row.
CREATE FUNCTION "{schema}".begin_effect(argument text) RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    -- The journal's name and id, the environment, the epoch, the idle timeout, the action and its lock.
    v text[] := argument;
    done text := "{schema}".fence(v[1], v[3], v[4]::bigint, v[5]::integer);
    j "{schema}".registry := "{schema}".live(v[1], v[2]);
    is_locked boolean := pg_try_advisory_xact_lock(v[7]::bigint);
    key bytea := decode(v[6], 'hex');
    forgets boolean;
    is_stored boolean;
    stored text;
BEGIN
    SELECT e.age IS NOT NULL OR j.retention IS NOT NULL,
        EXISTS (SELECT FROM "{schema}".actions a WHERE a.action = key AND a.journal = j.number)
    INTO STRICT forgets, is_stored FROM "{schema}".environments e WHERE e.journal = j.number AND e.environment = v[3];
    IF is_stored THEN
        SELECT format('%s,%s,%s,%s,%s,%s,%s,%s,%s,%s,%s,%s,%s', a.environment, a.epoch, a.stage, a.strikes, a.holder, a.sequence,
            a.version, a.millis, a.expires, a.ran_twice, encode(a.record, 'hex'), a.is_held, a.age)
        INTO stored FROM "{schema}".attempts a WHERE a.action = key AND a.journal = j.number;
    END IF;
    RETURN concat_ws(',', pg_current_xact_id(), j.number, j.base, is_locked, forgets, stored);
END $$;

-- Writes the action's row, or else fails, so that the transaction cannot commit without it.
CREATE FUNCTION "{schema}".finish_effect(argument text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    -- The transaction, the journal's number and base, the version to replace, and the row.
    v text[] := argument;
BEGIN
    IF pg_current_xact_id() <> v[1]::xid8 THEN
        RAISE 'an effect must begin and finish in one transaction' USING ERRCODE = 'TG004';
    END IF;
    INSERT INTO "{schema}".actions AS a (
        journal, action, environment, epoch, stage, strikes, holder, sequence, version, millis, expires, ran_twice, record)
    VALUES (v[2]::integer, decode(v[5], 'hex'), v[6], v[7]::bigint, v[8], 0, NULL, v[3]::bigint + nextval('"{schema}".action_numbers'),
        v[9]::bigint, v[10]::bigint, v[11]::bigint, false, decode(v[12], 'hex'))
    ON CONFLICT (action, journal) DO UPDATE SET
    (environment, epoch, stage, strikes, holder, sequence, version, millis, expires, ran_twice, record) = (
        excluded.environment, excluded.epoch, excluded.stage, excluded.strikes, excluded.holder, excluded.sequence,
        excluded.version, excluded.millis, excluded.expires, excluded.ran_twice, excluded.record)
    WHERE a.version = v[4]::bigint;
    IF NOT FOUND THEN
        RAISE serialization_failure USING MESSAGE = 'the action has changed since this transaction read it';
    END IF;
    RETURN '';
END $$;
