-- What a new schema shares with version 1. In these files, {schema} stands for the schema's name.

CREATE TABLE "{schema}".tidegate_version (
    version integer NOT NULL
);
CREATE UNIQUE INDEX tidegate_version_has_one_row ON "{schema}".tidegate_version ((true));
INSERT INTO "{schema}".tidegate_version VALUES (2);

CREATE TABLE "{schema}".fences (
    journal     text   NOT NULL,
    environment text   NOT NULL CHECK (environment ~ '^[0-9a-f]{32}$'),
    epoch       bigint NOT NULL CHECK (epoch > 0),
    PRIMARY KEY (journal, environment)
);
