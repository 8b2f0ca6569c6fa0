-- Drops the tables of version 1 once every journal in them has been migrated. If somebody is still reading them, or this
-- role does not own them, they are left for a later opening.
DO $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM "{schema}".journals j LEFT JOIN "{schema}".registry r USING (name) WHERE coalesce(r.state, 'migrating') = 'migrating'
    ) THEN
        PERFORM set_config('lock_timeout', '200ms', true);
        DROP TABLE "{schema}".journals, "{schema}".batches;
        DROP FUNCTION "{schema}".refuse_version_1, "{schema}".await_lease;
        UPDATE "{schema}".tidegate_version SET version = 2;
    END IF;
EXCEPTION WHEN lock_not_available OR insufficient_privilege OR undefined_table OR dependent_objects_still_exist OR deadlock_detected THEN
    NULL;
END $$;
