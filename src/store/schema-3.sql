-- Work names its origin, which holds what only a command of ours has. Its kind moves into its details.
-- json_patch leaves out each key whose value is null.
UPDATE work SET body = json_patch(body, json_object(
    'origin', CASE
        WHEN body ->> 'kind' = 'reported' THEN json_object('type', 'reported')
        WHEN body ->> 'keeper' IS NOT NULL THEN json_object(
            'type', 'command',
            'keeper', body -> 'keeper',
            'options', json_object(
                'name', body -> '$.details.name',
                'tty', body -> '$.details.tty',
                'keep', body -> '$.details.keep',
                'restartable', body -> '$.details.restartable',
                'graceMillis', body -> '$.details.graceMillis'))
        WHEN body ->> 'mirrored' THEN json_object('type', 'upstream')
        ELSE json_object('type', 'agent', 'identity', body -> 'identity')
    END,
    'details', json_object(
        'kind', body -> 'kind', 'matchedTo', body -> 'matchedTo',
        'name', NULL, 'tty', NULL, 'keep', NULL, 'restartable', NULL, 'graceMillis', NULL),
    'kind', NULL, 'keeper', NULL, 'identity', NULL, 'mirrored', NULL, 'matchedTo', NULL))
WHERE json_valid(body);

DELETE FROM cache WHERE key = 'project ids updated';

-- Each root session's tree of subagents. It is made from what the subagents' own sessions say.
CREATE TABLE subagents (
    session TEXT PRIMARY KEY,
    root TEXT NOT NULL,
    parent TEXT NOT NULL,
    failed_at INTEGER,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX subagents_by_root ON subagents (root);
CREATE INDEX subagents_by_parent ON subagents (parent);
CREATE INDEX subagents_by_failure ON subagents (failed_at) WHERE failed_at IS NOT NULL;
INSERT INTO subagents
SELECT id, body ->> '$.task.parent', parent, iif(state = 'failed', updated, NULL), json_patch('{}', json_object(
    'session', id, 'id', body ->> '$.task.id', 'parent', parent,
    'title', coalesce(body ->> '$.info.title', ''), 'kind', coalesce(body ->> '$.info.agent', ''),
    'state', state, 'isLost', json(iif(state = 'failed' AND NOT ended, 'true', 'false')),
    'startedAt', body ->> '$.info.time.created',
    'endedAt', iif(state IN ('running', 'paused'), NULL, updated)))
FROM (
    SELECT *, CASE
        WHEN body ->> 'running' THEN 'running'
        WHEN body ->> '$.info.outcome' = 'failed' THEN 'failed'
        WHEN NOT ended THEN 'paused'
        WHEN body ->> '$.info.outcome' = 'interrupted' THEN 'cancelled'
        ELSE 'completed'
    END AS state
    FROM (
        SELECT rowid AS place, *, coalesce(body ->> '$.task.ended', 0) AS ended FROM sessions
        WHERE parent IS NOT NULL AND iif(json_valid(body), body ->> '$.task.parent', NULL) IS NOT NULL
    )
) ORDER BY place;
UPDATE sessions SET body = json_remove(body, '$.task.ended') WHERE id IN (SELECT session FROM subagents);

-- Work that a person stopped is among the endings, also if a tool call was waiting for it.
UPDATE work SET foreground = 0 WHERE foreground AND iif(json_valid(body), body ->> '$.ending.outcome', NULL) = 'user';

-- Each earlier run of a name says that it was replaced. The index finds the rest, which are each name's newest run.
UPDATE work SET body = json_set(body, '$.service.replacedBy', runs.newest)
FROM (
    SELECT id, body ->> '$.origin.keeper' AS run, first_value(body ->> '$.origin.keeper') OVER (
        PARTITION BY body ->> '$.origin.options.name', body ->> 'realDirectory'
        ORDER BY ended_at IS NULL DESC, body ->> 'startedAt' DESC, id DESC
    ) AS newest
    FROM work WHERE iif(json_valid(body), body ->> '$.origin.options.name', NULL) IS NOT NULL
) AS runs
WHERE work.id = runs.id AND runs.run != runs.newest AND work.ended_at IS NOT NULL;
CREATE INDEX work_by_service ON work (
    iif(json_valid(body), iif(body ->> '$.service.replacedBy' IS NULL, body ->> '$.origin.options.name', NULL), NULL)
);

-- A snapshot is more than its tree.
UPDATE snapshots SET
    before = iif(json_valid(before), json_object('tree', before ->> '$'), 'null'),
    after = iif(json_valid(after), json_object('tree', after ->> '$'), NULL);
